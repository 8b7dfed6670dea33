"""Choosing tasks of a set by their positions, by a mask or by their family's name."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence

import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Bools, Ints
from metabench.errors import ConfigError
from metabench.tasks.family import BaseFamily
from metabench.tasks.registry import versioned


def select_family(name: str, definitions: Sequence[BaseFamily], family_indices: Ints) -> Bools:
    """A mask `(tasks,)` of the family called `name`, with whatever options."""
    names = [family.name for family in definitions]
    if versioned(name) not in names:
        held = arguments.quoted(dict.fromkeys(names)) or "no tasks"
        hint = arguments.did_you_mean(name, dict.fromkeys(names))
        raise ConfigError(f"the task set has no family {name!r}.{hint} It holds {held}.")
    return np.isin(family_indices, [n for n, each in enumerate(names) if each == versioned(name)])


def select_positions(index: object, size: int) -> Ints:
    """The distinct positions that a list, an array or a mask chooses among `size` tasks."""
    kinds = set(map(type, index)) if isinstance(index, list) else set()
    try:
        chosen = np.asarray(index)
    except ValueError:  # Ragged.
        chosen = np.array(None)
    is_mask = chosen.dtype == bool
    is_numbers = chosen.dtype.kind in "iu" and kinds.isdisjoint((bool, np.bool_))
    if (
        isinstance(index, tuple)
        or chosen.ndim != 1
        or not (is_mask or is_numbers or not chosen.size)
    ):
        raise ConfigError(
            "a task set is indexed by an integer, a slice, a family's name, or a flat list or array "
            f"of integers or of booleans, got the {type(index).__name__} {reprlib.repr(index)}"
        )
    if is_mask:
        if len(chosen) != size:
            raise IndexError(
                f"the task set has {size} tasks, but the mask has {len(chosen)} entries"
            )
        return np.flatnonzero(chosen)
    for end in (chosen.min(), chosen.max()) if chosen.size else ():
        check_position(int(end), size)
    positions = chosen.astype(np.intp) % max(size, 1)
    if (np.diff(np.sort(positions)) == 0).any():
        raise ConfigError(
            f"a task set holds each task once, but position {np.bincount(positions).argmax()} was "
            "chosen more often. For a list with repeats, write [tasks[i] for i in positions]."
        )
    return positions


def check_position(position: int, size: int) -> int:
    """`position` counted from the start, if there is such a task."""
    if not -size <= position < size:
        raise IndexError(f"the task set has {size} tasks, so there is no position {position}")
    return position % size
