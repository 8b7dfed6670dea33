"""Rollouts without their tasks, as `adapt` is given them."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any, NoReturn

from metabench._util.arrays import Array
from metabench.errors import ConfigError
from metabench.runtime.rollouts import Rollouts

_VISIBLE = ("success", "repeat_success", "step", "diverged")


class HiddenError(ConfigError, AttributeError, KeyError):
    """`adapt` asked for what is hidden. `hasattr` and `except KeyError` work as usual."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} is hidden from adapt. Adapt from the rollouts' observations, actions, "
            "rewards and success, or pass hide_tasks=False, which the result then states."
        )


class HiddenTask:
    """Takes a task's place, so that rollouts keep their length and their rows."""

    def __getattr__(self, name: str) -> NoReturn:
        raise HiddenError(f"a task's {name}")

    def __repr__(self) -> str:
        return "<a task that is hidden from adapt, unless evaluate is given hide_tasks=False>"


class _VisibleInfo(dict[str, Array]):
    def __missing__(self, name: str) -> NoReturn:
        raise HiddenError(f"env_info[{name!r}]")


class HiddenRollouts(Rollouts):
    """Its parts are of this class too, so each of them explains a missing `env_info` entry."""

    def __init__(self, *, env_info: dict[str, Array], **fields: Any) -> None:
        super().__init__(env_info=_VisibleInfo(env_info), **fields)

    def save(self, path: object) -> NoReturn:
        raise HiddenError("the list of tasks, which a file of rollouts needs,")


def without_tasks(rollouts: Rollouts) -> Rollouts:
    """A copy with only what the policy experienced. No array is a view of the original's."""
    fields = {field.name: getattr(rollouts, field.name) for field in dataclasses.fields(rollouts)}
    fields["env_info"] = {k: v for k, v in rollouts.env_info.items() if k in _VISIBLE}
    fields["tasks"] = [HiddenTask()] * len(rollouts)
    return HiddenRollouts(**copy.deepcopy(fields))
