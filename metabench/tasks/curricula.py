"""Curricula: lessons that change a randomized parameter's distribution as a learner improves."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from metabench._util import arguments
from metabench._util.pickling import PickledByKind
from metabench.errors import ConfigError
from metabench.tasks.distributions import Distribution, as_distribution

MEASURES = ("reward", "progress", "success")
SMOOTHING = 0.25
"""The weight of the previous measurement."""


@dataclass(frozen=True)
class CompletionCriteria(PickledByKind):
    """A lesson ends once it has had `min_lesson_length` episodes and `measure` exceeds `threshold`.

    "reward" is the mean return, and "success" the success rate, of the lesson's last
    `min_lesson_length` episodes or of the last collect, whichever has more. "progress" is the share
    of the step budget that has been used, and is never smoothed.

    Attributes:
        measure: what is measured: "reward", "success" or "progress".
        threshold: the value that the measure must exceed.
        min_lesson_length: the least number of episodes in the lesson.
        signal_smoothing: whether each measurement is mixed with a quarter of the previous value.
    """

    measure: str = "reward"
    threshold: float = 0.0
    min_lesson_length: int = 0
    signal_smoothing: bool = True

    def __post_init__(self) -> None:
        arguments.one_of("measure", self.measure, MEASURES)
        arguments.integer("min_lesson_length", self.min_lesson_length, minimum=0)
        arguments.flag("signal_smoothing", self.signal_smoothing)
        if not (arguments.is_number(self.threshold) and abs(self.threshold) <= sys.float_info.max):
            raise ConfigError(f"threshold must be a finite number, got {self.threshold!r}")
        if self.measure != "reward" and not 0 <= self.threshold <= 1:
            raise ConfigError(
                f"a threshold of {self.measure} must be between 0 and 1, got {self.threshold!r}"
            )


@dataclass(frozen=True)
class Lesson(PickledByKind):
    """A named distribution, and when to leave it. `seed` selects another stream of its draws.

    Attributes:
        name: the name under which it is reported.
        value: the distribution of the parameter during this lesson.
        completion_criteria: when to move on. The last lesson needs none.
        seed: selects another stream of draws, which still depends on the run's seed.
    """

    name: str
    value: Distribution
    completion_criteria: CompletionCriteria | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise ConfigError(f"a Lesson takes a name and then a value, got the name {self.name!r}")
        if not isinstance(self.completion_criteria, CompletionCriteria | None):
            raise ConfigError(
                f"the lesson {self.name!r} needs mb.CompletionCriteria(...) or None as its "
                f"completion_criteria, got {self.completion_criteria!r}"
            )
        if self.seed is not None:
            arguments.integer(f"the seed of the lesson {self.name!r}", self.seed, minimum=0)
        value = as_distribution(f"the value of the lesson {self.name!r}", self.value)
        object.__setattr__(self, "value", value)


@dataclass(frozen=True)
class Curriculum(PickledByKind):
    """One parameter's lessons, in order. All but the last need completion criteria.

    Attributes:
        lessons: the `Lesson`s, in the order in which they are taken.
    """

    lessons: Sequence[Lesson]

    def __post_init__(self) -> None:
        lessons = tuple(self.lessons) if isinstance(self.lessons, Iterable) else ()
        if not lessons or not all(isinstance(lesson, Lesson) for lesson in lessons):
            raise ConfigError(
                f"a curriculum needs a list of one or more Lessons, got {self.lessons!r}"
            )
        object.__setattr__(self, "lessons", lessons)
        for lesson in self.lessons[:-1]:
            if lesson.completion_criteria is None:
                raise ConfigError(
                    f"the lesson {lesson.name!r} has no completion_criteria, so the lessons after "
                    "it could never begin"
                )

    @property
    def measures(self) -> set[str]:
        """The measures that can end one of the lessons."""
        criteria = (lesson.completion_criteria for lesson in self.lessons[:-1])
        return {each.measure for each in criteria if each}


@dataclass
class LessonProgress:
    """How far a learner has come in one curriculum."""

    lesson: int = 0
    episodes: int = 0
    recent: list[float] = field(default_factory=list)
    smoothed: float | None = None

    def after(self, curriculum: Curriculum, measured: dict[str, list[float]]) -> LessonProgress:
        """The progress after a collect that gave each measure these values, one per episode."""
        criteria = curriculum.lessons[self.lesson].completion_criteria
        if criteria is None or self.lesson == len(curriculum.lessons) - 1:
            return self
        values = measured[criteria.measure]
        episodes = self.episodes + len(values)
        recent = (self.recent + values)[-max(criteria.min_lesson_length, len(values)) :]
        if episodes < criteria.min_lesson_length:
            return LessonProgress(self.lesson, episodes, recent)
        if criteria.measure == "progress":
            measure = values[-1]
        else:
            measure = math.fsum(recent) / len(recent)
            if criteria.signal_smoothing and self.smoothed is not None:
                measure = SMOOTHING * self.smoothed + (1 - SMOOTHING) * measure
        if measure > criteria.threshold:
            return LessonProgress(self.lesson + 1)
        return LessonProgress(self.lesson, episodes, recent, measure)
