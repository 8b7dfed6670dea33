"""Scoring held-out tasks during training, since a training curve cannot tell adaptation from look-up."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from metabench.config import schema
from metabench.config.experiment import Experiment
from metabench.errors import ConfigError
from metabench.evaluation.result import estimates
from metabench.learners.base import Learner, Metrics
from metabench.runs.folder import DIVERGED, VALIDATION
from metabench.tasks.task_set import TaskSet, first_of_each_family

DEFAULT_POINTS = 10


class Validation:
    """An experiment's `validation` section.

    Attributes:
        tasks: those that are scored; None if there are none.
        note: why the benchmark has none, if it has none.
    """

    def __init__(self, experiment: Experiment, learner: Learner[Any]) -> None:
        self._experiment, self._learner = experiment, learner
        given = experiment.to_dict().get("validation", {})
        self.settings = settings = schema.Validation(**given)
        self.tasks: TaskSet | None = None
        self.note: str | None = None
        wanted = [name for name in ("interval", "stop_at") if given.get(name)]
        if wanted and not settings.max_tasks:
            raise ConfigError(f"validation.max_tasks is 0, so validation.{wanted[0]} has no effect")
        if settings.stop_at and not experiment.benchmark.train_tasks.has_success:
            raise ConfigError("validation.stop_at is a success rate, and these tasks have none")
        if not settings.max_tasks:
            return
        try:
            tasks = experiment.benchmark.validation_tasks
        except ConfigError as error:
            if wanted:
                raise ConfigError(f"validation.{wanted[0]} is set, but {error}") from None
            self.note = f"{error}"
        else:
            self.tasks = first_of_each_family(tasks, settings.max_tasks)

    def is_solved(self, row: Mapping[str, Any]) -> bool:
        """Whether a row of metrics reaches `stop_at`. A sweep can achieve success at any step."""
        stop_at = self.settings.stop_at
        return stop_at is not None and row.get(f"{VALIDATION}final_success", 0) >= stop_at

    def measure(self, steps_before: int) -> Metrics:
        """The metrics of an iteration that began at `steps_before`, if it is due for any."""
        steps, budget = self._learner.steps, self._learner.options.total_steps
        interval = self.settings.interval or budget / DEFAULT_POINTS
        if self.tasks is None or (steps // interval == steps_before // interval and steps < budget):
            return {}
        options = (self._experiment.evaluation or {}) | {"control": False}
        threads = self._experiment.sampler_options["threads"]
        result = self._learner.evaluate(self.tasks, threads=threads, **options)
        first, *later = result.curve
        points = {"": later[-1], "before/": first} if later else {"": first}
        metrics = {
            prefix + name: value
            for prefix, scores in points.items()
            for name, (value, _, _) in estimates(scores).items()
        }
        metrics[DIVERGED] = result.diverged
        if result.floor is not None:
            metrics["floor"] = result.floor
        return {VALIDATION + name: value for name, value in metrics.items()}
