"""What `metabench collect` runs on: a benchmark, an experiment file or a trained run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from metabench._util import yaml_files
from metabench.benchmarks.manifest import YAML_SUFFIXES
from metabench.cli import common
from metabench.config.experiment import parse_config
from metabench.errors import ConfigError
from metabench.runs.folder import RunFolder
from metabench.tasks.task_set import TaskSet

if TYPE_CHECKING:
    from metabench.learners.collecting import TrainedRun


class Source(NamedTuple):
    """The tasks of one split, and how to run them.

    Attributes:
        options: the Sampler's.
        collection: how an experiment's `dataset` section says to collect, if it does.
    """

    tasks: TaskSet
    options: dict[str, Any]
    run: TrainedRun | None = None
    collection: Mapping[str, Any] = MappingProxyType({})


def open_source(
    name: str,
    split: str,
    *,
    sampling: Mapping[str, Any],
    overrides: Sequence[str] | None,
    seed: int | None,
    benchmark_options: Sequence[str] | None,
    given: set[str],
) -> Source:
    """Combine a source with the command's flags.

    Args:
        sampling: the options of the Sampler that flags set.
        given: the names of all flags that were typed.
    """
    if RunFolder(name).exists:
        from metabench.learners.collecting import TrainedRun

        common.check_flags_of_run(given)
        run = TrainedRun(name, split, sampling)
        return Source(run.tasks, run.options, run)
    if _is_experiment(name):
        changes = [*(overrides or ()), *(f"benchmark.{each}" for each in benchmark_options or ())]
        changes += [f"{k if k == 'seed' else f'sampler.{k}'}={v}" for k, v in sampling.items()]
        changes += [] if seed is None else [f"benchmark.seed={seed}"]
        experiment = parse_config(name, changes)
        tasks = getattr(experiment.benchmark, f"{split}_tasks")
        section = experiment.to_dict().get("dataset")
        collection = section if isinstance(section, dict) else {}
        return Source(tasks, experiment.sampler_options, None, collection)
    if overrides:
        raise ConfigError(
            f"{overrides[0]!r} would override an experiment file, but {name} is a benchmark. Use "
            "options such as --workers 2 or --option horizon=500."
        )
    return Source(common.load_tasks(name, split, seed, benchmark_options), dict(sampling))


def _is_experiment(source: str) -> bool:
    """A custom benchmark is YAML too, but lists what it trains on."""
    if Path(source).suffix.lower() not in YAML_SUFFIXES:
        return False
    root = yaml_files.read_as_written(source, "file")
    return root.has("benchmark") or not root.has("train", "test")
