"""What a task set's notes say about its tasks and rules."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from metabench._util.display import counted
from metabench.tasks.family import BaseFamily
from metabench.tasks.task import Task

_DERIVED = re.compile(r"The \w+ set of [\d,]+ tasks? includes |Not the standard rules: ")


def shared_note(tasks: Sequence[Task]) -> str:
    """What a benchmark says when these, a family's whole task space, are on both its sides."""
    return f"Train and test share all {len(tasks)} tasks of {tasks[0].family}: it has too few to split."


def is_shared(task: Task, notes: Iterable[str]) -> bool:
    """Whether the notes say that `task` may be on both sides. Stored files have no other record."""
    declarations = (f" tasks of {task.family}: it has too few", "Meta-World, train and test share ")
    return any(declaration in note for note in notes for declaration in declarations)


def changed_rules(families: Iterable[BaseFamily], rules: Mapping[str, Any]) -> list[str]:
    """The rules that depart from the families' own, such as "horizon=500"."""
    stretched = any(family.horizon != rules["horizon"] for family in families)
    changed = {"horizon": stretched, "random_init": rules["random_init"]}
    return [f"{rule}={rules[rule]}" for rule in changed if changed[rule]]


def current_notes(
    notes: Iterable[str], tasks: Sequence[Task], split: str | None, changed: Sequence[str]
) -> tuple[str, ...]:
    """`notes`, with those that follow from the tasks and the `changed` rules written anew."""
    current = [note for note in notes if not _DERIVED.match(note)]
    if changed and tasks:
        current.append(f"Not the standard rules: {', '.join(changed)}.")
    origins = Counter(task.split for task in tasks)
    for origin, word in (("train", "training"), ("validation", "validation"), ("test", "test")):
        if origins[origin] and origin != (split or "train"):
            current.append(
                f"The {split or 'task'} set of {counted(len(tasks), 'task')} includes "
                f"{counted(origins[origin], f'{word} task')}, by the split that they came from."
            )
    return tuple(current)
