"""Which of a log's columns mean what."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from metabench import arguments
from metabench.errors import ConfigError, FormatError


def _numbered(*stems: str) -> tuple[str, ...]:
    endings = ("_id", "", "_index", "_idx", "_number", "_num")
    return tuple(stem + ending for stem in stems for ending in endings)


# In order of preference.
TASK = ("task_id", "taskid", "task_hash", "task_index", "task_idx", "goal_id", "task", "task_name")
VAGUE_TASK = ("task", "task_name")
"""These may as well hold an environment's name, or the goal itself."""
GOAL = (
    *("goal", "task_goal", "desired_goal", "goal_pos", "goal_position", "target_pos"),
    *("target_position", "goal_vel", "goal_velocity", "target_vel", "target_velocity"),
)
FAMILY = ("family", "env_name")
_MAYBE_FAMILY = (*FAMILY, *VAGUE_TASK, "env", "env_id", "environment")
_SENT = ("sent_task_id", "sent_task", "assigned_task_id", "assigned_task")
_STEP = ("episode_step", "step_in_episode", "step", "t", "timestep", "time_step")
_EPISODE = _numbered("episode", "ep", "trajectory", "traj", "rollout")
_SLOT = _numbered("env", "slot", "worker", "rank", "actor", "process", "run", "seed")
_ROUND = _numbered("iteration", "iter", "itr", "epoch", "batch", "meta_batch", "trial", "phase")
_DONE = ("done", "terminated", "truncated", "terminal")
_INFO = re.compile(r"^(env_)?infos?_")
_PLURAL = re.compile(r"(?<=[a-z]{2})s$")


class Chosen(NamedTuple):
    """The column names that the user gave."""

    task: str | None = None
    goal: str | Sequence[str] | None = None

    def check(self) -> Chosen:
        """Itself, if the names are text."""
        goals = self.goal if isinstance(self.goal, list | tuple) and self.goal else [self.goal]
        for name in (self.task, *goals):
            if name is not None and not (isinstance(name, str) and name.strip()):
                raise ConfigError(f"a column is chosen by its name, got {name!r}")
        return self


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """The positions of a log's columns by meaning. Each is empty if the log has no such column.

    Attributes:
        goal: one column with whole goals, or one for each coordinate.
        slot: the columns that together tell apart streams of steps that may be interleaved.
        vague_task: whether the task column was found under one of `VAGUE_TASK`.
        missing: the chosen names that match no column.
    """

    names: tuple[str, ...]
    task: tuple[int, ...]
    goal: tuple[int, ...]
    start: tuple[int, ...]
    sent: tuple[int, ...]
    family: tuple[int, ...]
    split: tuple[int, ...]
    step: tuple[int, ...]
    episode: tuple[int, ...]
    slot: tuple[int, ...]
    done: tuple[int, ...]
    valid: tuple[int, ...]
    vague_task: bool
    missing: tuple[str, ...]

    @property
    def usable(self) -> bool:
        """Whether there is something to verify, and all that the user asked for."""
        return bool(self.task or self.goal) and not self.missing

    @functools.cached_property
    def identity(self) -> tuple[int, ...]:
        """The columns that say which task a row is of."""
        return (*self.family, *self.split, *self.sent, *self.start, *self.task, *self.goal)

    @functools.cached_property
    def used(self) -> frozenset[int]:
        """All columns with a meaning."""
        return frozenset(
            self.identity + self.step + self.episode + self.slot + self.done + self.valid
        )

    def complaint(self, path: str) -> FormatError:
        """The error for a log whose layout is not usable."""
        shown = arguments.quoted(name[:40] for name in self.names[:20])
        has = f"It has {shown}{', ...' if len(self.names) > 20 else ''}."
        if self.missing:
            near = arguments.did_you_mean(self.missing[0], self.names)
            return FormatError(f"the log {path} has no column {self.missing[0]!r}.{near} {has}")
        return FormatError(
            f"the log {path} has no column of task ids or goals, such as 'task_id', 'goal' or "
            f"'goal_x'. {has} Name one with --task-column or --goal-column (in Python, "
            "task_column= or goal_column=)."
        )


@functools.lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """A column's name without its case, punctuation, unit or plural."""
    name = re.sub(r"\s+[(\[]\D*[)\]]\s*$", "", name)
    name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z]|[A-Z]+$)", "_", name.strip())
    name = re.sub(r"[\W_]+", "_", name.lower()).strip("_")
    return name if name.endswith("_pos") or name == "process" else _PLURAL.sub("", name)


def find_layout(names: Sequence[str], chosen: Chosen, path: str) -> Layout:
    """The meaning of the columns called `names`."""
    header = _Header(names, path)
    missing = []
    task = header.named(chosen.task) if chosen.task else header.first(TASK, alone=True)
    goal = header.chosen_goal(chosen.goal) if chosen.goal else header.goal((*GOAL, "target"))
    if chosen.task and not task:
        missing.append(chosen.task)
    if chosen.goal and not goal:
        missing.append(chosen.goal if isinstance(chosen.goal, str) else ", ".join(chosen.goal))
    if set(task) & set(goal):
        task, goal = (task, ()) if chosen.task else ((), goal)
    vague = bool(task) and not chosen.task and header.short[task[0]] in VAGUE_TASK

    def others(found: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(column for column in found if column not in task + goal)

    return Layout(
        names=tuple(names),
        task=task,
        goal=goal,
        start=others(header.first(("start_id",))),
        sent=others(header.first(_SENT)),
        family=others(header.every(_MAYBE_FAMILY)),
        split=others(header.first(("split",))),
        step=others(header.first(_STEP)),
        episode=others(header.first(_EPISODE)),
        slot=others(header.every(_SLOT + _ROUND)),
        done=others(header.every(_DONE)),
        valid=others(header.first(("valid",))),
        vague_task=vague,
        missing=tuple(missing),
    )


class _Header:
    def __init__(self, names: Sequence[str], path: str) -> None:
        self.names = names
        self.path = path
        # Gymnasium's mask for the key "goal" is "_goal", which is no second goal column.
        masks = {re.sub(r"([^./]*)$", r"_\1", name, count=1) for name in names if name}
        self.full = ["" if name in masks else plain_name(name) for name in names]
        self.short = [_INFO.sub("", name) for name in self.full]

    def every(self, wanted: Sequence[str]) -> tuple[int, ...]:
        return tuple(column for column, name in enumerate(self.short) if name in wanted)

    def first(self, wanted: Sequence[str], alone: bool = False) -> tuple[int, ...]:
        for name in wanted:
            if name in self.short:
                found = self.every([name])
                # What the environment reported outranks what the logger wrote beside it.
                found = tuple(c for c in found if self.full[c] != name) or found
                return self._only(found) if alone else found[:1]
        return ()

    def named(self, name: str) -> tuple[int, ...]:
        plain = plain_name(name) or None
        for spellings, wanted in ((self.names, name), (self.full, plain), (self.short, plain)):
            if found := tuple(c for c, spelling in enumerate(spellings) if spelling == wanted):
                return self._only(found)
        return ()

    def chosen_goal(self, names: str | Sequence[str]) -> tuple[int, ...]:
        if isinstance(names, str):
            if found := self.named(names) or self._coordinates(_INFO.sub("", plain_name(names))):
                return found
            names = names.split(",")
        columns = [self.named(name.strip()) for name in names]
        return tuple(column for (column,) in columns) if all(columns) else ()

    def goal(self, stems: Sequence[str]) -> tuple[int, ...]:
        for stem in stems:
            whole = self.first([stem], alone=True) if stem in GOAL else ()
            if whole and f"{stem}_1" in self.short and f"{stem}_0" not in self.short:
                self._only(whole + self.every([f"{stem}_1"]))
            if found := whole or self._coordinates(stem):
                return found
        return ()

    def _coordinates(self, stem: str) -> tuple[int, ...]:
        pattern = re.compile(rf"{re.escape(stem)}_?([xyz]|\d{{1,6}})")
        matches = {match[0]: match[1] for name in self.short if (match := pattern.fullmatch(name))}
        in_order = sorted(matches, key=lambda name: matches[name].zfill(6))
        return tuple(self.first([name], alone=True)[0] for name in in_order)

    def _only(self, found: tuple[int, ...]) -> tuple[int, ...]:
        if len(found) > 1:
            names = arguments.quoted(self.names[column] for column in found)
            raise FormatError(
                f"the log {self.path} has the columns {names}, which could mean the same. "
                "Rename one, or choose with --task-column or --goal-column."
            )
        return found
