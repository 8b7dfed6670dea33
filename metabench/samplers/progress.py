"""Everything that a Sampler carries from one collect to the next."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from metabench._util import files
from metabench._util.arrays import Bools
from metabench.errors import ConfigError, FormatError
from metabench.runtime.randomization import Randomization
from metabench.runtime.rollouts import Rollouts
from metabench.runtime.wrapping import Memory, Wrapper, WrapperStack
from metabench.runtime.wrapping.interface import held_out
from metabench.runtime.wrapping.state import (
    check_for_sampler,
    check_trained,
    learn_after_collect,
    saved_state,
)
from metabench.samplers.calls import TaskScheduler
from metabench.tasks.curricula import LessonProgress
from metabench.tasks.keyed import key_of
from metabench.tasks.meta_batches import TaskStream
from metabench.tasks.task_set import TaskSet
from metabench.verification.verifier import Verifier

FORMAT = 2
KIND = "sampler state"


@dataclass
class Progress:
    """The task stream, the counters, wrapper statistics, lessons and the verifier's tally.

    Workers hold none of it, so a run resumes exactly with any number of them.
    """

    tasks: TaskSet
    seed: int
    layout: dict[str, int]
    """The Sampler's settings on which its random streams depend."""
    wrappers: tuple[Wrapper, ...]
    randomization: Randomization
    total_steps: int | None
    collects: int = 0
    steps: int = 0

    def __post_init__(self) -> None:
        for wrapper in self.wrappers:
            check_for_sampler(wrapper)
        tasks = self.tasks
        self._deferred: list[list[Memory]] | None = None
        """Inside `fixed_statistics`, the wrappers' memories of each collect."""
        self.scheduler = TaskScheduler(self._open_stream(self.seed))
        self.verifier = Verifier(tasks)
        for name, curriculum in self.randomization.curricula.items():
            if "progress" in curriculum.measures and self.total_steps is None:
                raise ConfigError(
                    f"the curriculum of {name!r} advances by progress, so the Sampler needs "
                    "total_steps=, the run's step budget"
                )
            if "success" in curriculum.measures and not tasks.has_success:
                raise ConfigError(
                    f"the curriculum of {name!r} advances by success, of which "
                    f"{', '.join(tasks.families)} has no notion"
                )

    def learn(self, rollouts: Rollouts, memories: list[Memory]) -> None:
        """Take a training collect into the statistics and the curricula."""
        if self.wrappers:
            self._update_wrappers(rollouts, memories)
        self.steps += int(rollouts.valid.sum())
        if self.randomization.curricula:
            measured = {"reward": rollouts.returns.ravel().tolist()}
            if (success := rollouts.success) is not None:
                measured["success"] = success.ravel().astype(float).tolist()
            if self.total_steps:
                measured["progress"] = [self.steps / self.total_steps] * rollouts.returns.size
            self.randomization.advance(measured)

    def _update_wrappers(self, rollouts: Rollouts, memories: list[Memory]) -> None:
        """They learn from the slots that ran neither a test nor a validation task."""
        if self._held_out.all():
            check_trained(self.wrappers)
        learning = ~self._held_out[self.tasks.positions(rollouts.tasks)]
        slots = np.repeat(learning, self.layout["envs_per_task"])
        slots &= ~rollouts.diverged.reshape(len(slots), -1).any(axis=1)
        if not slots.any():
            return
        memories = [{name: rows[slots] for name, rows in each.items()} for each in memories]
        if self._deferred is None:
            for wrapper, memory in zip(self.wrappers, memories, strict=True):
                learn_after_collect(wrapper, memory)
        else:
            self._deferred.append(memories)

    @functools.cached_property
    def _held_out(self) -> Bools:
        return held_out(self.tasks)

    def defer_learning(self) -> None:
        self._check_not_deferring("begin another such block")
        self._deferred = []

    def resume_learning(self, catch_up: bool) -> None:
        """With `catch_up`, the wrappers learn as if the deferred collects had been one."""
        collects, self._deferred = self._deferred or [], None
        if collects and catch_up:
            for wrapper, parts in zip(self.wrappers, zip(*collects, strict=True), strict=True):
                joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
                learn_after_collect(wrapper, joined)

    def _check_not_deferring(self, action: str) -> None:
        if self._deferred is not None:
            raise ConfigError(f"a Sampler cannot {action} inside `with fixed_statistics()`")

    def state_dict(self) -> dict[str, Any]:
        self._check_not_deferring("give its state")
        progress = self.randomization.progress
        return {
            "format": FORMAT,
            "tasks": self.tasks.fingerprint,
            "settings": self._settings(),
            "seed": self.seed,
            "collects": self.collects,
            "steps": self.steps,
            "stream": self.scheduler.state_dict(),
            "wrappers": [saved_state(wrapper) for wrapper in self.wrappers],
            "lessons": {name: asdict(each) for name, each in progress.items()},
            "verifier": self.verifier.state_dict(),
        }

    def load_state_dict(self, state: Any, source: str) -> None:
        """Take over a state whole, or change nothing."""
        self._check_not_deferring("load a state")
        files.check_format(state, source, KIND, FORMAT)
        if "stream" not in state:  # A manifest, say.
            raise FormatError(f"{source} is not a {KIND}, as `Sampler.save` writes it")
        from metabench._util.schemas import SamplerState

        saved = files.validated(SamplerState, state, source)
        try:
            self._check_same_run(state, source)
            stream, verifier = self._open_stream(saved["seed"]), Verifier(self.tasks)
            stream.load_state_dict(state["stream"])
            verifier.load_state_dict(state["verifier"])
            progress = {}
            for name, curriculum in self.randomization.curricula.items():
                progress[name] = LessonProgress(**saved["lessons"][name])
                if progress[name].lesson >= len(curriculum.lessons):
                    raise ValueError(f"{name} has no lesson {progress[name].lesson}")
            trial = copy.deepcopy(self.wrappers)
            for wrapper, statistics in zip(trial, state["wrappers"], strict=True):
                wrapper.load_state_dict(copy.deepcopy(statistics))
            WrapperStack(trial, self.tasks)  # Refuses statistics of another shape.
        except ConfigError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise FormatError(f"{source} is a damaged {KIND} ({error!r})") from None
        self.seed, self.collects, self.steps = saved["seed"], saved["collects"], saved["steps"]
        self.verifier, self.randomization.progress = verifier, progress
        self.scheduler.restart(stream)
        for wrapper, statistics in zip(self.wrappers, state["wrappers"], strict=True):
            wrapper.load_state_dict(copy.deepcopy(statistics))

    def _open_stream(self, seed: int) -> TaskStream:
        size = self.layout["meta_batch_size"] * self.layout["world_size"]
        return TaskStream(self.tasks.members, key_of("meta-batches", seed), size)

    def _settings(self) -> dict[str, Any]:
        curricula = self.randomization.curricula
        return {
            **self.layout,
            "wrappers": [repr(wrapper) for wrapper in self.wrappers],
            "lessons": {
                name: [_described(lesson.value) for lesson in each.lessons]
                for name, each in curricula.items()
            },
        }

    def _check_same_run(self, state: Mapping[str, Any], source: str) -> None:
        if state["tasks"] != self.tasks.fingerprint:
            raise ConfigError(
                f"{source} belongs to another task set, with the fingerprint {state['tasks']}; this "
                f"Sampler has {self.tasks.describe()}"
            )
        theirs = {"action_repeat": 1, **state["settings"]}  # Older states have none.
        for name, mine in self._settings().items():
            if (saved := theirs[name]) != mine:
                raise ConfigError(
                    f"{source} was saved with {name}={saved}, but this Sampler has {name}={mine}, "
                    f"so it would not continue the same run. If the change is meant, make it in the "
                    f'state too, under "settings".'
                )


def _described(value: object) -> str:
    """Its repr, unless that is the default one, whose address differs between runs."""
    return type(value).__name__ if " at 0x" in (text := repr(value)) else text
