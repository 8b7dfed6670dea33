"""Wrappers that change when an episode ends."""

from __future__ import annotations

from typing import Any

from gymnasium import Space

from metabench.episodes.wrapper import Memory, Transition, Wrapper
from metabench.errors import ConfigError
from metabench.tasks.task_set import TaskSet


class EndOnSuccess(Wrapper):
    """Terminates an episode at its first success. List it before wrappers that look at endings."""

    def observation_space(self, space: Space[Any], tasks: TaskSet) -> Space[Any]:
        for family in tasks.definitions:
            if not family.has_success:
                raise ConfigError(f"{family.name} has no notion of success to end an episode on")
        return space

    def apply(self, transition: Transition, memory: Memory) -> None:
        transition.terminated = transition.terminated | transition.success

    def __repr__(self) -> str:
        return "EndOnSuccess()"
