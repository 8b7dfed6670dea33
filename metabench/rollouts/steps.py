"""Checking the identity columns of `Rollouts`, which hold one entry for every step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from metabench.arrays import Array, Bools
from metabench.errors import ConfigError
from metabench.rollouts.goals import Goal
from metabench.rollouts.ledger import Ledger, Sighting

IDENTITY = ("task_id", "goal", "start_id")


def check_arrays(
    ledger: Ledger,
    sent: Sequence[int],
    valid: Bools,
    columns: Mapping[str, Array],
    source: str,
    first_row: int = 0,
) -> None:
    """Check `columns` `(tasks, episodes, horizon, ...)`, whose rows were sent the ids `sent`.

    Only an episode's first step and the steps at which something changes are looked at singly.
    """
    for name, values in columns.items():
        if values.shape[:3] != valid.shape or len(values) != len(sent):
            raise ConfigError(
                f"env_info[{name!r}] has the shape {values.shape}, which does not fit "
                f"{len(sent)} tasks and `valid` of the shape {valid.shape}"
            )
    if not valid.size:
        return
    chosen = np.zeros(valid.shape, bool)
    chosen[..., 0] = True
    for values in columns.values():
        changes = values[:, :, 1:] != values[:, :, :-1]
        if changes.any():
            chosen[..., 1:] |= changes.any(axis=tuple(range(3, changes.ndim)))
    chosen &= valid
    places = np.unravel_index(np.flatnonzero(chosen), valid.shape)
    count = len(places[0])
    if not count:
        return
    ids, starts = (
        columns[name][places].tolist() if name in columns else [None] * count
        for name in ("task_id", "start_id")
    )
    goals = (
        columns["goal"][places].reshape(count, -1).tolist() if "goal" in columns else [()] * count
    )
    if "task_id" in columns:
        ledger.checked.add("assignment")
    if columns.keys() & {"task_id", "goal"}:
        ledger.checked.add("episode")

    opening, repeated = Sighting(None, None), None
    rows = zip(*(axis.tolist() for axis in places), ids, goals, starts, strict=True)
    for row, episode, step, task, goal, start in rows:
        if (shown := (row, step, task, goal, start)) == repeated and step == 0:
            continue
        repeated = shown
        where = f"{source}, row {first_row + row}, episode {episode}"
        sighting = Sighting(task, Goal(tuple(goal)) if goal else None, start)
        if step == 0:
            opening = sighting
            if task is not None and task != sent[row]:
                ledger.breach("assignment", wrong_task(sent[row], task, where))
        else:
            where += f", step {step + 1}"
            if sighting.same_task(opening) is False:
                ledger.breach("episode", changed_task(opening, sighting, where))
                sighting = sighting._replace(start=None)
        ledger.see(sighting, where)


def wrong_task(sent: object, reported: object, where: str) -> str:
    """The message for a breach of `assignment`."""
    return f"task {sent} was sent, but task {reported} was reported at {where}"


def changed_task(opening: Sighting, later: Sighting, where: str) -> str:
    """The message for a breach of `episode`."""
    return f"an episode that began with {opening.subject()} shows {later.subject()} at {where}"
