"""Which parameters are randomized, and with which of their lessons."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Array, Floats
from metabench.errors import ConfigError, warn
from metabench.tasks.curricula import Curriculum, Lesson, LessonProgress
from metabench.tasks.distributions import Distribution, as_distribution
from metabench.tasks.family import BaseFamily, Parameter
from metabench.tasks.keyed import Draws
from metabench.tasks.kind import TaskKind
from metabench.tasks.physics import QUANTILES
from metabench.tasks.task_set import TaskSet

Randomize: TypeAlias = Mapping[str, Distribution | Curriculum | float]


class Varied(NamedTuple):
    """What a worker needs in order to draw one parameter."""

    name: str
    distribution: Distribution
    purpose: str

    def draw(self, family: BaseFamily, draws: Draws) -> Floats:
        """One value for each slot, clipped to the family's limits."""
        values = np.asarray(self.distribution.sample(draws, self.purpose), float)
        if values.shape != (len(draws),) or not np.isfinite(values).all():
            raise ConfigError(
                f"{self.distribution!r} must draw one finite {self.name!r} for each slot, got {values}"
            )
        allowed = _parameters(family)[self.name]
        return values.clip(allowed.low, allowed.high)


class Randomization:
    """A checked `randomize=` argument, and the current lesson of each of its parameters."""

    def __init__(self, randomize: Randomize | None, tasks: TaskSet) -> None:
        if randomize is not None and not isinstance(randomize, Mapping):
            raise ConfigError(
                "randomize must map parameter names to distributions, such as "
                f"{{'mass': mb.Uniform(0.5, 2)}} or the result of mb.load_parameters, got {randomize!r}"
            )
        given = {name: _as_curriculum(name, value) for name, value in (randomize or {}).items()}
        for name, kind in itertools.product(given, tasks.kinds):
            _check(name, given[name], kind)
        self.curricula = dict(sorted(given.items()))
        self.progress = {name: LessonProgress() for name in self.curricula}
        self._visual = [name for name in self.curricula if name in _visual(tasks.definitions[0])]
        self.warn_of_clipping(tasks)

    def check_seen(self, drawn: bool) -> None:
        """Refuse visual parameters if no picture will be `drawn`."""
        if self._visual and not drawn:
            raise ConfigError(
                f"randomizing {arguments.quoted(self._visual)} changes only pictures, and none is "
                'drawn. Add the wrapper "pixels", or for an environment a render_mode.'
            )

    def state_dict(self) -> dict[str, Any]:
        """Each parameter's curriculum and lesson. An environment measures no progress."""
        return {name: (self.curricula[name], at.lesson) for name, at in self.progress.items()}

    @classmethod
    def from_state_dict(cls, saved: Mapping[str, Any], tasks: TaskSet) -> Randomization:
        """Nothing is refused here, since the limits may have been wider when it was saved."""
        made = cls(None, tasks)
        for name, (curriculum, lesson) in saved.items():
            made.curricula[name], made.progress[name] = curriculum, LessonProgress(lesson)
        made.warn_of_clipping(tasks)
        return made

    def warn_of_clipping(self, tasks: TaskSet) -> None:
        """Warn of every lesson that can draw a value beyond the limits."""
        for family, name in itertools.product(tasks.definitions, self.curricula):
            low, high = _parameters(family)[name].low, _parameters(family)[name].high
            for lesson in self.curricula[name].lessons:
                reach = lesson.value.quantile(QUANTILES)
                if reach.min() < low or reach.max() > high:
                    warn(
                        f"{name!r} must lie between {low:g} and {high:g}, so the draws of "
                        f"{lesson.value!r} beyond that are clipped. Narrow it to those limits."
                    )

    @property
    def lessons(self) -> dict[str, Lesson]:
        """Each parameter's current lesson."""
        return {name: self.curricula[name].lessons[at.lesson] for name, at in self.progress.items()}

    def current(self) -> tuple[Varied, ...]:
        """The current lessons. No two parameters or lessons share a stream."""
        return tuple(
            Varied(name, each.value, f"randomize/{name}/{self.progress[name].lesson}/{each.seed}")
            for name, each in self.lessons.items()
        )

    def set_lesson(self, name: str, lesson: int) -> None:
        """Jump to a parameter's `lesson`-th lesson, counted from 0."""
        lessons = self.curricula[arguments.one_of("the parameter", name, self.curricula)].lessons
        if arguments.integer("lesson", lesson, minimum=0) >= len(lessons):
            raise ConfigError(f"{name!r} has lessons 0 to {len(lessons) - 1}, not {lesson}")
        self.progress[name] = LessonProgress(int(lesson))

    def advance(self, measured: dict[str, list[float]]) -> None:
        """Move each curriculum on by at most one lesson."""
        for name, curriculum in self.curricula.items():
            self.progress[name] = self.progress[name].after(curriculum, measured)


def _parameters(family: BaseFamily) -> Mapping[str, Parameter]:
    """The physical ones, and those that only pictures show."""
    return {**family.parameters, **_visual(family)}


def _visual(family: BaseFamily) -> Mapping[str, Parameter]:
    return family.pixel_support.parameters if family.pixel_support else {}


def _as_curriculum(name: str, value: object) -> Curriculum:
    if isinstance(value, Curriculum):
        return value
    if isinstance(value, Lesson):
        return Curriculum([value])
    return Curriculum([Lesson(name, as_distribution(f"randomize[{name!r}]", value))])


def _check(name: str, curriculum: Curriculum, kind: TaskKind) -> None:
    family = kind.family
    if name in kind.added_physics:
        raise ConfigError(
            f"{name!r} is in both physics= and randomize=. Keep it in physics= to fix it for each "
            "task, or in randomize= to draw it for each episode."
        )
    if name in family.task_space:
        raise ConfigError(
            f"{name!r} defines the tasks of {family.name}, so randomizing it would change the task "
            "behind the verifier's back"
        )
    if name not in _parameters(family):
        raise ConfigError(
            f"{family.name} has no parameter {name!r} to randomize."
            f"{arguments.did_you_mean(name, _parameters(family))} "
            f"Its parameters are: {', '.join(_parameters(family)) or 'none'}."
        )
    allowed = _parameters(family)[name]
    for lesson in curriculum.lessons:
        if lesson.value.shape:
            raise ConfigError(f"{name!r} is one number, but {lesson.value!r} draws vectors")
        reach = lesson.value.quantile(QUANTILES)
        if reach.max() < allowed.low or reach.min() > allowed.high:
            raise ConfigError(
                f"{name!r} ({allowed.description}) must lie between {allowed.low:g} and "
                f"{allowed.high:g} in {family.name}, and {lesson.value!r} never does"
            )


def add_noise(values: Array, name: str, std: Floats, draws: Draws, space: Any) -> Array:
    """Actions or observations `(n, ...)` with noise of `std` `(n,)`, kept within their `space`."""
    if values.dtype.kind != "f":  # A discrete action is replaced, with that probability.
        random = space.start + draws.integers(name, space.n)
        return np.where(draws.uniform(f"{name}/whether") < std, random, values)
    # With the slots on the last axis, NumPy's inner loops run over all of them at once.
    noisy = draws.noise(name, math.prod(values.shape[1:])).reshape(values.T.shape)
    noisy *= std.astype(np.float32)
    noisy += values.T.astype(np.float32)
    np.maximum(noisy, space.low.T[..., None], out=noisy)
    return np.asarray(np.minimum(noisy, space.high.T[..., None], out=noisy).T)
