"""The command that collects rollouts or a data set."""

from __future__ import annotations

import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from metabench._util import arguments
from metabench._util.progress import track
from metabench._util.resources import check_fits
from metabench._util.text import counted
from metabench.cli import common
from metabench.cli.batches import collect_one, joined
from metabench.cli.common import JsonFlag, Options, emit, table
from metabench.cli.sources import Source, open_source
from metabench.datasets.collecting import (
    LABELLERS,
    Collected,
    Collection,
    checked_noise,
    collect_dataset,
)
from metabench.datasets.totals import Totals
from metabench.errors import ConfigError, warn
from metabench.runtime import minari_datasets
from metabench.runtime.rollouts import FIELDS, Rollouts, size_of
from metabench.samplers.sampler import Sampler
from metabench.tasks.task_set import runnable
from metabench.verification.sources import verify
from metabench.wrappers import NormalizeObservation
from metabench.wrappers.names import as_wrappers

_ONLY_WITH_DATASET = ("trials", "noise", "labels", "resume")
_NOT_WITH_DATASET = {
    "out": "the trials are stored in one place",
    "minari": "the trials are stored in one place",
    "force": "a data set is never replaced. Delete it yourself, or complete it with --resume",
    "batches": "say how many trials you want with --trials",
    "envs_per_task": "the trials are spread evenly over the tasks, --meta-batch-size at a time",
}


def _unless_in_file(text: str, default: int | str) -> Any:
    return typer.Option(help=f"{text}  [default: {default}, or the experiment's]")


def collect(
    context: typer.Context,
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A benchmark such as ML1:pick-place, its file, an experiment file, or a trained run.",
        ),
    ],
    overrides: common.Overrides = None,
    out: Annotated[Path | None, typer.Option(help="The .npz file for the rollouts.")] = None,
    minari: Annotated[
        str | None, typer.Option(metavar="ID", help="A new Minari dataset, such as lab/push-v0.")
    ] = None,
    dataset: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new folder for a data set of trials.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace --out or --minari if it exists.")
    ] = False,
    split: common.Split = "train",
    policy: common.PolicyName = "expert",
    batches: common.Batches = 1,
    trials: Annotated[
        int | None,
        common.checked(
            arguments.integer, help="The trials of --dataset.  [default: one for each task]"
        ),
    ] = None,
    noise: Annotated[
        str,
        typer.Option(
            metavar="P[,P]",
            help="For --dataset, the probability of a random action. With two, such as 1,0, it "
            "changes from each trial's first episode to its last.",
        ),
    ] = "0",
    labels: Annotated[
        str | None,
        common.checked(
            arguments.one_of,
            (*LABELLERS, "none"),
            help="For --dataset, whose action to store at every step: expert, explorer or none.  "
            "[default: an expert or explorer's own]",
        ),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Complete --dataset.")] = False,
    meta_batch_size: Annotated[
        int | None, _unless_in_file("Tasks in each meta-batch.", "20, up to 1,000 for --dataset")
    ] = None,
    envs_per_task: Annotated[int | None, _unless_in_file("Environments for each task.", 10)] = None,
    episodes: Annotated[
        int,
        common.checked(
            arguments.integer,
            help="Episodes for each environment. --dataset defaults to a puzzle or lockbox's trial.",
        ),
    ] = 1,
    workers: Annotated[
        int | None, _unless_in_file("Worker processes; 0 runs on threads.", 0)
    ] = None,
    threads: common.Threads = None,
    seed: common.Seed = None,
    sampler_seed: Annotated[
        int | None, _unless_in_file("The seed of all but the tasks.", 0)
    ] = None,
    action_repeat: Annotated[int | None, _unless_in_file(common.HOLD, 1)] = None,
    option: Options = None,
    as_json: JsonFlag = False,
) -> None:
    """Collect episodes with a built-in policy or a trained one, verify them, and save them.

    --out and --minari hold all meta-batches in memory. --dataset streams trials to disk, with
    action noise and labels.

    A trained run's episodes come without its wrappers, and by default in trials of its own length.
    """
    given = common.given_flags(context)
    _check_destination(given, out, minari, force)
    sampling = {
        "meta_batch_size": meta_batch_size,
        "envs_per_task": 1 if dataset and meta_batch_size is not None else envs_per_task,
        "workers": workers,
        "threads": threads,
        "action_repeat": action_repeat,
        "seed": sampler_seed,
    }
    opened = open_source(
        source,
        split,
        sampling={name: value for name, value in sampling.items() if value is not None},
        overrides=overrides,
        seed=seed,
        benchmark_options=option,
        given=given,
    )
    opened.options["verify"] = False  # The report and the exit status show a violation instead.
    if "episodes" not in given and opened.run and opened.run.learner.trial_episodes:
        episodes, given = opened.run.learner.trial_episodes, given | {"episodes"}
    places = {"out": out, "minari": minari, "dataset": dataset}
    if dataset:
        chosen = {"policy": policy, "labels": labels, "trials": trials, "episodes": episodes}
        flags: dict[str, Any] = {name: value for name, value in chosen.items() if name in given}
        flags |= {"noise": _read_noise(noise)} if "noise" in given else {}
        outcome = _stream(opened, _collection(opened, flags), dataset, resume)
    else:
        kept: list[Rollouts] | None = [] if out or minari else None
        outcome = _collect_batches(opened, source, policy, batches, episodes, kept)
        if out and kept:
            joined(kept).save(out)
        if minari and kept:
            name, tasks = opened.run.name if opened.run else policy, opened.tasks.describe()
            joined(kept).to_minari(minari, overwrite=force, algorithm_name=name, description=tasks)
    _show(outcome, opened, places, as_json)


def _check_destination(given: set[str], out: Path | None, minari: str | None, force: bool) -> None:
    """Refuse the flags that would have no effect, and a place that cannot be written."""
    if "dataset" in given:
        for flag in sorted(given & _NOT_WITH_DATASET.keys()):
            reason = _NOT_WITH_DATASET[flag]
            raise ConfigError(f"--{flag.replace('_', '-')} cannot go with --dataset: {reason}")
        return
    for flag in sorted(given.intersection(_ONLY_WITH_DATASET)):
        raise ConfigError(f"--{flag} applies only to a data set, but there is no --dataset")
    if out is not None or minari is None:
        common.check_out(out, force)
    if minari is not None:
        minari_datasets.check_new(minari, overwrite=force)


def _read_noise(text: str) -> float | tuple[float, float]:
    try:
        levels = [float(each) for each in text.split(",")]
    except ValueError:
        raise ConfigError(f"--noise must be like 0.2 or 1,0, got {text!r}") from None
    return checked_noise(levels if len(levels) > 1 else levels[0], "--noise")


def _collection(source: Source, flags: dict[str, Any]) -> Collection:
    """The flags, and where there is none, what an experiment's `dataset` section says."""
    settings = {"trials": len(runnable(source.tasks)), **source.collection}
    if "policy" in flags and settings.get("labels") == settings.get("policy"):
        settings.pop("labels", None)  # They are the policy's own, so they change with it.
    if source.run:
        settings["labels"] = None
    return Collection.model_validate(settings | flags)


def _stream(source: Source, collection: Collection, path: Path, resume: bool) -> Collected:
    tasks = source.tasks
    try:
        collected = collect_dataset(path, tasks, collection, source.options, resume, source.run)
    except (KeyboardInterrupt, OSError):
        if path.is_dir():
            print(f"To complete {path}, repeat the command with --resume.", file=sys.stderr)
        raise
    if tasks.split != "train":
        warn(
            f"{path} holds {tasks.split} tasks. Do not score a learner on those that it trained on."
        )
    return collected._replace(report=collected.report or verify(path, tasks))


def _collect_batches(
    source: Source, name: str, policy: str, batches: int, episodes: int, kept: list[Rollouts] | None
) -> Collected:
    """Run whole meta-batches, and add them to `kept` unless that is None."""
    tasks, options, run, _ = source
    normalised = any(
        isinstance(w, NormalizeObservation) for w in as_wrappers(options.get("wrappers"))
    )
    if normalised and policy in LABELLERS and not run:
        raise ConfigError(
            f"{name} normalises observations, which an {policy} cannot read. Use --policy random, or "
            "leave the wrappers out with the override wrappers=[]."
        )
    totals = Totals()
    with Sampler(tasks, **options) as sampler:
        began = time.perf_counter()
        for number in track(range(batches), "Collecting"):
            if run:
                rollouts = run.collect(sampler, number, episodes)
            else:
                rollouts = collect_one(sampler, policy, episodes, training=tasks.split == "train")
            totals = totals.plus(rollouts)
            if kept is not None:
                kept.append(rollouts)
                size = sum(size_of(getattr(rollouts, field), copied=False) for field in FIELDS)
                remedy = "Lower --batches, or stream the trials to disk with --dataset."
                check_fits(2 * size * batches, f"saving {batches:,} batches", remedy)
        seconds = time.perf_counter() - began
    lessons = {name: lesson.name for name, lesson in sampler.lessons.items()}
    return Collected(totals, totals.steps, seconds, lessons, sampler.report())


def _show(collected: Collected, source: Source, places: dict[str, Any], as_json: bool) -> None:
    totals, steps, seconds, reached, report = collected
    assert report
    seed = source.options.get("seed", 0)
    lessons = {
        name: reached[name]
        for name, curriculum in (source.options.get("randomize") or {}).items()
        if len(getattr(curriculum, "lessons", ())) > 1
    }
    data = {
        "trials": totals.trials,
        "steps": totals.steps,
        "steps_per_second": steps / seconds,
        "mean_return": totals.mean(totals.returns),
        "success": totals.mean(totals.successes),
        "final_success": totals.mean(totals.final_successes),
        "diverged_episodes": totals.diverged,
        "seed": seed,
        "lessons": lessons,
        **{name: place and str(place) for name, place in places.items()},
        "report": report.to_dict(),
    }
    pace = f"{steps:,} in {seconds:.1f} s, {steps / seconds:,.0f} per second"
    rows = {
        "steps" if source.options.get("action_repeat", 1) == 1 else "decisions": (
            pace if steps == totals.steps else f"{totals.steps:,}, of which {steps:,} are new"
        ),
        "trials": places["dataset"]
        and f"{totals.trials:,} of {counted(totals.episodes // totals.trials, 'episode')}",
        "sampler seed": str(seed),
        "mean return": f"{data['mean_return']:.2f}",
        "success at any step": _percent(data["success"]),
        "success at the last step": _percent(data["final_success"]),
        "diverged episodes": totals.diverged,
        **{f"lesson of {name}": lesson for name, lesson in lessons.items()},
        "saved to": places["out"] or places["dataset"],
        "Minari dataset": places["minari"],
    }
    shown = table(row for row in rows.items() if row[1])
    emit(data, f"{shown}\n\n{report}", as_json, failed=not report.ok)


def _percent(share: float | None) -> str:
    """A success rate; None stands for a family that has no notion of success."""
    return "not defined" if share is None else f"{share:.1%}"
