"""What a task set's notes say about where its tasks came from."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from metabench.cards import counted
from metabench.tasks.task import Task

_DERIVED = re.compile(r"The \w+ set of [\d,]+ tasks? includes ")


def shared_note(tasks: Sequence[Task]) -> str:
    """What a benchmark says when these, a family's whole task space, are on both its sides."""
    return f"Train and test share all {len(tasks)} tasks of {tasks[0].family}: it has too few to split."


def is_shared(task: Task, notes: Iterable[str]) -> bool:
    """Whether the notes say that `task` may be on both sides. Stored files have no other record."""
    declarations = (f" tasks of {task.family}: it has too few", "Meta-World, train and test share ")
    return any(declaration in note for note in notes for declaration in declarations)


def current_notes(
    notes: Iterable[str], tasks: Sequence[Task], split: str | None
) -> tuple[str, ...]:
    """`notes`, with those that follow from the tasks written anew, so that a slice's are true."""
    current = [note for note in notes if not _DERIVED.match(note)]
    origins = Counter(task.split for task in tasks)
    for origin, word in (("train", "training"), ("validation", "validation"), ("test", "test")):
        if origins[origin] and origin != (split or "train"):
            current.append(
                f"The {split or 'task'} set of {counted(len(tasks), 'task')} includes "
                f"{counted(origins[origin], f'{word} task')}, by the split that they came from."
            )
    return tuple(current)
