"""From an experiment file, or a run's folder, to a checked experiment and its learner."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from metabench import arguments, files, learners
from metabench.config.experiment import Experiment
from metabench.config.reading import Resolved, resolve
from metabench.errors import ConfigError
from metabench.learners.base import Learner
from metabench.runs.folder import PLACEMENT, RunFolder, flatten

LEARNERS: dict[str, type[Learner[Any]]] = {
    name.lower(): getattr(learners, name) for name in learners.__all__
}


def read_experiment(path: files.PathLike, overrides: Sequence[str]) -> Resolved:
    """An experiment file whose `learner` has been checked, and filled with its defaults."""
    # The learner finds typing errors itself, so its options need no + to be added.
    resolved = resolve(path, [f"+{o}" if o.startswith("learner.") else o for o in overrides])
    given = dict(resolved.settings["learner"])
    name = given.pop("name", None)
    try:
        arguments.one_of("learner.name", name, LEARNERS)
        options = LEARNERS[name].options_class.checked(given).model_dump(mode="json")
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    if resolved.settings["sampler"]["total_steps"] not in (None, options["total_steps"]):
        raise ConfigError(f"{path}: set the step budget as learner.total_steps, not in sampler")
    settings = resolved.settings | {"learner": {"name": name, **options}}
    return dataclasses.replace(resolved, settings=settings)


def read_run(folder: RunFolder, overrides: Sequence[str] = ()) -> Resolved:
    """A run's experiment, on the tasks of its own manifest, so that the folder can be moved."""
    folder.check_exists()
    manifest = json.dumps(str(folder.manifest.resolve()), ensure_ascii=False)
    resolved = read_experiment(folder.config, [f"benchmark={manifest}", *overrides])
    as_written = {"benchmark": folder.read_settings()["benchmark"]}
    return dataclasses.replace(resolved, settings=resolved.settings | as_written)


def new_learner(experiment: Experiment) -> Learner[Any]:
    options = experiment.learner
    return LEARNERS[options.pop("name")](experiment.sampler, **options)


def continued(path: files.PathLike, overrides: Sequence[str], folder: RunFolder) -> Resolved:
    """An experiment file, if it describes the stored run. Under `seed: null` it takes that seed."""
    stored = read_run(folder)
    if files.location(path).resolve() == folder.config.resolve():
        given = read_run(folder, overrides)
    else:
        given = read_experiment(path, overrides)
    if given.seed_was_drawn:
        settings = given.settings | {"seed": stored.settings["seed"]}
        given = dataclasses.replace(given, settings=settings)
    now, then = _identity(given), _identity(stored)
    if changed := [name for name in now | then if now.get(name) != then.get(name)]:
        listed = "; ".join(
            f"{n} was {then.get(n)!r} and is now {now.get(n)!r}" for n in changed[:5]
        )
        raise ConfigError(
            f"these settings would not continue the run in {folder.path}: {listed}. Repeat the "
            f"first command with --resume, or give {folder.config} as the file."
        )
    return given


def _identity(resolved: Resolved) -> dict[str, Any]:
    """The settings that a resumed run must share with its start, by their dotted names."""
    free = (*PLACEMENT, "format", "evaluation", "learner.total_steps", "sampler.total_steps")
    return dict(flatten(resolved.settings | {"benchmark": resolved.benchmark.fingerprint}, free))
