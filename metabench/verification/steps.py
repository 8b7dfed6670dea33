"""The table of steps that the rules read, and how `Rollouts` and `info` dicts fill it."""

from __future__ import annotations

import functools
import itertools
import math
import numbers
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from metabench._util.arrays import Array, Bools
from metabench.errors import ConfigError, FormatError
from metabench.tasks.keyed import HALF_BITS
from metabench.verification.goals import Goal, is_id
from metabench.verification.members import NO_START, START_MODULUS, TaskRows

Name: TypeAlias = int | str
"""A task's id in metabench, or its label in another library."""
IDS = "metabench's ids"
NO_TASK = "no task id and no goal"
IN_HALVES = (
    'its task ids seem to be the pairs of info="numeric". Log high * 2**24 + low, or read '
    "task_index and the goals with --task-column task_index"
)
_KEYS = ("task_id", "goal", "start_id", "step")
_IDS = ("task_id", "start_id")


class Record(NamedTuple):
    """What a step shows of its task. It has a task or a goal; anything else may be missing.

    Attributes:
        sent: the task that the slot was sent.
        split: the split that the data claims for the task.
    """

    task: Name | None
    goal: Goal | None
    start: Name | None = None
    sent: Name | None = None
    split: str | None = None

    def differs(self, other: Record) -> bool:
        """Whether the two are known to show different tasks, by id or else by goal."""
        if self.task is not None and other.task is not None:
            return self.task != other.task
        return bool(self.goal and other.goal and not self.goal.matches(other.goal))

    def plain(self) -> list[Any]:
        """The task, the goal and the start state as JSON keeps them."""
        finite = self.goal and all(map(math.isfinite, self.goal.values))
        return [self.task, [*map(list, self.goal or ())] if finite else None, self.start]

    @classmethod
    def from_plain(cls, plain: Sequence[Any]) -> Record:
        """The reverse of `plain`."""
        task, goal, start = plain
        return cls(as_name(task), goal and Goal(tuple(goal[0]), tuple(goal[1])), as_name(start))

    def __str__(self) -> str:
        return f"the goal {self.goal}" if self.task is None else f"task {self.task}"


class Steps(NamedTuple):
    """Some rows of the table, by column. Each slot's rows are in the order of time.

    Attributes:
        episodes: each row's episode number or None, followed by whatever tells its slot apart.
        counters: the step's number, or NaN.
        ends: whether the row is known to end its episode.
        where: a row's place in the data, for messages.
    """

    records: Sequence[Record]
    episodes: Iterable[tuple[Hashable, ...]]
    counters: Iterable[float]
    ends: Iterable[bool]
    where: Callable[[int], str]


def as_name(value: Name | None) -> Name | None:
    """The text of a whole number as that number, so that `7` is one name in every source."""
    whole = isinstance(value, str) and re.fullmatch(r"0|-?[1-9][0-9]{0,30}", value)
    return int(str(value)) if whole else value


def label_kind(label: Name) -> str:
    """How a label names its task. One task has another label in each kind."""
    if isinstance(label, int):
        return IDS if is_id(label, None) else "numbers"
    return "numbers within groups" if re.fullmatch(r".*/\d+", label) else "names"


def check_comparable(kinds: Mapping[str, set[str]], advice: str) -> None:
    """Refuse sources, each given with its kinds of labels, whose tasks would be counted twice."""
    for (one, ours), (other, theirs) in itertools.combinations(kinds.items(), 2):
        if ours and theirs and ours.isdisjoint(theirs):
            raise FormatError(
                f"{one} has {' and '.join(sorted(ours))}, but {other} has "
                f"{' and '.join(sorted(theirs))}, so a task in both would count twice. {advice}"
            )


def steady_rows(sent: Sequence[Any], valid: Bools, columns: Mapping[str, Array]) -> TaskRows | None:
    """What each row of `columns` `(tasks, episodes, horizon, ...)` shows throughout.

    None unless each shows the task that it was sent, and one goal and one start state.
    """
    for name, values in columns.items():
        if values.shape[:3] != valid.shape or len(values) != len(sent):
            raise ConfigError(
                f"env_info[{name!r}] has the shape {values.shape}, which does not fit "
                f"{len(sent)} tasks and `valid` of the shape {valid.shape}"
            )
    first, count = {name: values[:, 0, 0] for name, values in columns.items()}, len(sent)
    ids = first.get("task_id", np.zeros(0))
    goals = first.get("goal", np.zeros((count, 0))).reshape(count, -1)
    starts = first.get("start_id", np.zeros(count, int))
    whole = all(each.dtype.kind in "iu" and each.shape == (count,) for each in (ids, starts))
    if not (whole and ids.tolist() == list(sent) and valid[:, 0, 0].all()):
        return None
    for values in columns.values():
        differs = values != values[:, :1, :1]
        if differs.any() and differs[valid].any():
            return None
    starts = starts % START_MODULUS if "start_id" in first else np.full(count, NO_START)
    return TaskRows(ids.astype(int), goals, np.full(count, "goal" in first), starts.astype(int))


def array_steps(
    sent: Sequence[int | None],
    valid: Bools,
    columns: Mapping[str, Array],
    source: str,
    first_row: int = 0,
) -> Steps:
    """The steps of `columns` `(tasks, episodes, horizon, ...)`, whose rows were sent the ids `sent`.

    Steps that only repeat the one before are left out. A row's number follows `source` in messages.
    """
    chosen = np.ones(valid.shape, bool)
    chosen[:, :, 1:] = ~valid[:, :, :-1]
    for values in columns.values():
        changes = values[:, :, 1:] != values[:, :, :-1]
        chosen[:, :, 1:] |= changes.any(axis=tuple(range(3, values.ndim)))
    places = np.nonzero(chosen & valid)
    rows, episodes, steps = (axis.tolist() for axis in places)
    ids, goals, starts = (
        columns[name][places].tolist() if name in columns else [None] * len(rows)
        for name in ("task_id", "goal", "start_id")
    )
    exact = [None if goal is None else Goal(tuple(np.ravel(goal).tolist())) for goal in goals]
    records = list(map(Record, ids, exact, starts, (sent[row] for row in rows)))

    def where(at: int) -> str:
        step = f", step {steps[at] + 1}" if steps[at] else ""
        return f"{source} {first_row + rows[at]}, episode {episodes[at]}{step}"

    slots = zip(episodes, rows, strict=True)
    return Steps(records, slots, itertools.repeat(math.nan), itertools.repeat(False), where)


def info_steps(info: Any, sent: Sequence[int], source: str) -> Steps:
    """The steps of an info, or of a list with one per slot. `sent` has an id per group of slots."""
    if isinstance(info, Mapping):
        info = with_whole_ids(info)
        parts = [info] if (size := _slot_count(info)) is None else _by_slot(info, size)
    else:
        parts = list(map(with_whole_ids, info))
    if sent and len(parts) % len(sent):
        raise ConfigError(
            f"{len(sent)} tasks cannot have been sent to {len(parts)} slots: give one task, one "
            "per slot, or one per equal group of slots"
        )
    slots, records, counters = [], [], []
    for slot, part in enumerate(parts):
        wanted = sent[slot * len(sent) // len(parts)] if sent else None
        for each in filter(None, (part.get("final_info"), part)):  # An episode's end comes first.
            task, goal, start, step = (_listed(each.get(key)) for key in _KEYS)
            if (goal := _numbers(goal)) or task is not None:
                slots.append((None, slot))
                records.append(_record(_name(task), goal, _name(start), wanted))
                counters.append(step if isinstance(step, int) else math.nan)

    def where(row: int) -> str:
        return f"{source}, slot {slots[row][1]}" if len(parts) > 1 else source

    return Steps(records, slots, counters, itertools.repeat(False), where)


def with_whole_ids(info: Mapping[str, Any]) -> Mapping[str, Any]:
    """An info in which the ids that `info="numeric"` gives in halves are joined again."""
    joined: dict[str, Any] = {}
    for name in _IDS if "family" not in info else ():
        if _is_in_halves(info, name):
            joined[name] = np.array(_listed(info[name]), np.int64) @ (2**HALF_BITS, 1)
    if isinstance(final := info.get("final_info"), Mapping):
        joined["final_info"] = with_whole_ids(final)
    return {**info, **joined} if joined else info


def _is_in_halves(info: Mapping[str, Any], name: str) -> bool:
    ids = np.array(_listed(info.get(name)), object)
    if ids.shape[-1:] != (2,) or not all(type(half) is int for half in ids.flat):
        return False
    for other in ("task_index", "step", f"_{name}"):
        if info.get(other) is not None:
            return bool(np.shape(_listed(info[other])) == ids.shape[:-1])
    if ids.ndim == 1 and may_be_halves(ids):
        raise ConfigError(
            f'info[{name!r}] may be two slots\' labels, or the one id that info="numeric" gives in '
            "halves. Pass its 'task_index' or 'step' too."
        )
    return ids.ndim == 2


def may_be_halves(numbers: Any) -> bool:
    """Whether whole numbers `(..., 2)` are in the range of an id's halves, and too large for labels."""
    return bool(np.min(numbers) >= 0 and 2**16 <= np.max(numbers) < 2**HALF_BITS)


def names_under(key: str, info: Any) -> Iterator[str]:
    """The names that the entry `key` holds: the keys of a dict, or else its values."""
    for part in [info] if isinstance(info, Mapping) else info:
        value = _listed(part.get(key, []))
        names = value if isinstance(value, Mapping | list) else [value]
        yield from (name for name in names if isinstance(name, str) and not name.startswith("_"))


@functools.lru_cache(maxsize=4096)
def _record(task: Name | None, goal: tuple[float, ...], *rest: Any) -> Record:
    return Record(task, Goal.rounded(goal) if goal else None, *rest)


def _slot_count(info: Mapping[str, Any]) -> int | None:
    """None for a single environment's info."""
    for key in (*_KEYS, "final_info"):
        if f"_{key}" in info:
            return len(info[f"_{key}"])
    for key, rank in (("task_id", 0), ("step", 0), ("goal", 1)):
        if info.get(key) is not None:
            return len(info[key]) if np.ndim(info[key]) > rank else None
    return None


def _by_slot(info: Mapping[str, Any], size: int) -> list[dict[str, Any]]:
    """A vector environment's info as one for each slot, without what its masks leave out."""
    parts: list[dict[str, Any]] = [{} for _ in range(size)]
    for key in [key for key in (*_KEYS, "final_info") if info.get(key) is not None]:
        values = _by_slot(info[key], size) if isinstance(info[key], Mapping) else _listed(info[key])
        if not isinstance(values, Sequence) or len(values) != size:
            raise ConfigError(f"info[{key!r}] must have one entry for each of the {size} slots")
        mask = _listed(info.get(f"_{key}", [True] * size))
        for part, value, there in zip(parts, values, mask, strict=True):
            part[key] = value if there else None
    return parts


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _name(value: Any) -> Name | None:
    if value is None or type(value) is int:
        return value
    if isinstance(value, str):
        return as_name(str(value))
    if isinstance(value, numbers.Real) and float(value).is_integer():
        return int(float(value))
    raise ConfigError(f"an id in an info must be a whole number or a string, got {value!r}")


def _numbers(goal: Any) -> tuple[float, ...]:
    if type(goal) is list and goal and type(goal[0]) is float:
        return tuple(goal)
    try:
        return () if goal is None else tuple(np.asarray(goal, float).ravel().tolist())
    except (TypeError, ValueError):
        raise ConfigError(f"info['goal'] must hold numbers, got {goal!r}") from None
