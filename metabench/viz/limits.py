"""What is said beside a score, wherever it is shown: its floor, and what limits it."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from metabench.evaluation.caveats import caveats
from metabench.evaluation.references import References
from metabench.evaluation.result import Result, Scores

FLOOR_NOTE = (
    "the floor is the highest success that a policy without memory can reach, and the rl2 wrapper "
    "counts as memory"
)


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
    if all(run.trial and run.protocol["adaptation"] in ("trial", "agent") for run in runs):
        return "episode", 1
    return "adaptation steps", 0


def notes(runs: Sequence[Result]) -> list[str]:
    """The caveats of comparable runs, and the notes on their tasks."""
    on_tasks = (f"{note}".removesuffix(".") for run in runs for note in run.report["notes"])
    return list(dict.fromkeys([*caveats(runs), *on_tasks]))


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
