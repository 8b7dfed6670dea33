"""Physical parameters as part of a task: those that `randomize=` would draw for each episode."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from metabench._util import arguments
from metabench.errors import ConfigError
from metabench.tasks.curricula import Curriculum, Lesson
from metabench.tasks.distributions import Distribution, as_distribution
from metabench.tasks.family import BaseFamily

QUANTILES = np.linspace(1e-9, 1 - 1e-9, 101)
"""Where a distribution is evaluated, to compare its range with a parameter's limits."""


def as_physics(family: BaseFamily, given: object) -> dict[str, Distribution]:
    """A `physics=` argument, checked against the family's parameters and their limits."""
    if not isinstance(given, Mapping):
        raise ConfigError(
            "physics must map parameter names to distributions, such as "
            f"{{'mass': mb.LogUniform(0.2, 5)}}, got {given!r}"
        )
    physics = {}
    for name, value in given.items():
        if name in family.task_space:
            raise ConfigError(
                f"{name!r} is in the task space of {family.name} already, so physics= cannot add "
                'it. To narrow it, use "task_space" in mb.Benchmark.from_families.'
            )
        if family.pixel_support and name in family.pixel_support.parameters:
            raise ConfigError(
                f"{name!r} shows in every picture, so it cannot be a task's hidden physics. Pass it "
                "to randomize=."
            )
        if name not in family.parameters:
            raise ConfigError(
                f"{family.name} has no parameter {name!r} for physics=."
                f"{arguments.did_you_mean(name, family.parameters)} "
                f"Its parameters are: {', '.join(family.parameters) or 'none'}."
            )
        if isinstance(value, Curriculum | Lesson):
            raise ConfigError(
                f"physics[{name!r}] is drawn once for each task, so it takes a distribution and no "
                "curriculum. Pass a curriculum to randomize=."
            )
        physics[name] = as_distribution(f"physics[{name!r}]", value)
        check_limits(family, name, physics[name])
    return dict(sorted(physics.items()))


def check_limits(family: BaseFamily, name: str, values: Distribution) -> None:
    """Refuse a distribution that can leave the limits. Clipping would change tasks unannounced."""
    if values.shape:
        raise ConfigError(f"{name!r} of {family.name} is one number, but {values!r} draws vectors")
    allowed, reach, listed = family.parameters[name], values.quantile(QUANTILES), values.support()
    reach = reach if listed is None else listed
    if not allowed.low <= reach.min() <= reach.max() <= allowed.high:
        raise ConfigError(
            f"{name!r} ({allowed.description}) must lie between {allowed.low:g} and "
            f"{allowed.high:g} in {family.name}, but {values!r} reaches from {reach.min():g} to "
            f"{reach.max():g}. Narrow it to those limits."
        )
