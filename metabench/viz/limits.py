"""What is said beside a score, wherever it is shown: its floor, and what limits it."""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from metabench.benchmarks.splitting import SHARED_NOTE
from metabench.evaluation.caveats import caveats
from metabench.evaluation.references import References
from metabench.evaluation.result import Result, Scores

FLOOR_NOTE = (
    "the floor is the highest success that a policy without memory can reach, and the rl2 wrapper "
    "counts as memory"
)
_ON_TRAIN_SIZE = re.compile("Not the standard benchmark: it (has train_size=|trains on the first)")


def reference_notes(runs: Sequence[Any]) -> list[str]:
    """What the floor and the other references of results, or of an aggregate, mean."""
    shown = References.of(runs).shown()
    applies = {
        FLOOR_NOTE: all(run.floor is not None for run in runs),
        "an explorer's score is its final success, and then its solved episodes in the whole trial": (
            "solved episodes" in shown
        ),
        "the optimum is the most episodes that any policy solves, on average over all small lockboxes": (
            "optimum" in shown
        ),
    }
    return [note for note in applies if applies[note]]


def floor(runs: Sequence[Result], family: str | None = None) -> float | None:
    """The floor of comparable runs, on all their tasks or on one family's."""
    each = [run.floor if family is None else run.floors.get(family) for run in runs]
    known = [value for value in each if value is not None]
    return statistics.mean(known) if len(known) == len(runs) else None


def headline(scores: Scores) -> str:
    """The final success or, without a notion of it, the mean return; with its interval."""
    return scores.cells()[1 if scores.final_success is not None else 2]


def is_trial(runs: Sequence[Result]) -> bool:
    """Whether the runs' curves have a point for each of a trial's several episodes."""
    return all((run.trial or 0) > 1 for run in runs)


def curve_axis(runs: Sequence[Result]) -> tuple[str, int]:
    """What the points of the runs' curves count, and the number of the first."""
    has_trial = any(
        is_trial([run]) or run.protocol["adaptation"] in ("trial", "agent") for run in runs
    )
    if has_trial and all(_has_a_point_for_each_episode(run.protocol) for run in runs):
        return "episode", 1
    return "adaptation steps", 0


def _has_a_point_for_each_episode(protocol: dict[str, Any]) -> bool:
    """Scored episodes that all start from the same memory are repeats of a trial's last one."""
    are_repeats = protocol["episodes"] == 1 or protocol.get("restore_memory") is not False
    return protocol["adaptation_episodes"] <= 1 and are_repeats and not protocol["demonstrations"]


def notes(runs: Sequence[Result]) -> list[str]:
    """The caveats of comparable runs, and those notes on their tasks that repeat no caveat."""
    on_tasks = [f"{note}".removesuffix(".") for run in runs for note in run.report["notes"]]
    if runs[0].shared_families or runs[0].trained_on:
        on_tasks = [note for note in on_tasks if not note.startswith(SHARED_NOTE)]
    return list(dict.fromkeys([*caveats(runs), *on_tasks]))


def without_train_size(notes: Iterable[str]) -> list[str]:
    """For where the number of training tasks is shown anyway."""
    shorter = (re.sub(r"(?<=it has )train_size=\d+ and ", "", note) for note in notes)
    return [note for note in shorter if not _ON_TRAIN_SIZE.match(note)]


def by_label(labelled: Iterable[tuple[str | None, Sequence[str]]]) -> list[str]:
    """Each distinct note as a sentence, after the labels that it is about, unless it is about all."""
    groups, sentences = list(labelled), []
    for note in dict.fromkeys(note for _, own in groups for note in own):
        labels = [f"{label}" for label, own in groups if note in own]
        if len(labels) < len(groups):
            sentences.append(f"{', '.join(labels)}: {note}.")
        else:
            sentences.append(f"{note[:1].upper()}{note[1:]}.")
    return sentences
