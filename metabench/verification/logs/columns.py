"""Which of a log's columns mean what: the options that say so, and the ambiguities they resolve."""

from __future__ import annotations

import dataclasses
import functools
import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from metabench._util import arguments
from metabench.errors import ConfigError, FormatError


class CellError(ValueError):
    """A cell cannot be read. The reader adds where it stands."""


class LogOptions(NamedTuple):
    """`mb.verify`'s options for logs. What is None or empty is left to the reader."""

    task_column: tuple[str, ...] = ()
    goal_column: tuple[str, ...] = ()
    ignore_column: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    goal_size: int | None = None
    labels: str | None = None

    def given(self, **options: Any) -> LogOptions:
        """These options with some more, checked."""
        fields = self._asdict()
        for name, value in options.items():
            names = tuple(value) if isinstance(value, list | tuple) else (value,)
            if value is None:
                continue
            if name == "goal_size":
                fields[name] = arguments.integer(name, value)
            elif name == "labels":
                fields[name] = arguments.one_of(name, value, ("exact", "normalized"))
            elif not all(isinstance(part, str) and part.strip() for part in names):
                raise ConfigError(f"{name}: a column is chosen by its name, got {value!r}")
            elif name == "where" and not all("=" in part for part in names):
                raise ConfigError(f"where takes COLUMN=VALUE or COLUMN!=VALUE, got {value!r}")
            else:
                fields[name] += names
        return LogOptions(**fields)


class Ambiguity(NamedTuple):
    """Something that could be read in two ways: the options for the one taken, and for the other."""

    cause: str
    taken: Mapping[str, Any]
    other: Mapping[str, Any]


@dataclasses.dataclass
class Source:
    """A log that is being read.

    Attributes:
        ambiguities: the first of each kind in the whole job.
        left_out: how many rows, by reason.
        typed: whether a list in it is known to be a list, as in JSON.
        place: that of the row being read.
    """

    path: str
    reading: LogOptions
    ambiguities: dict[str, Ambiguity]
    left_out: Counter[str] = dataclasses.field(default_factory=Counter)
    typed: bool = False
    place: str = ""

    def add_ambiguity(
        self, kind: str, cause: str, taken: dict[str, Any], other: dict[str, Any]
    ) -> None:
        self.ambiguities.setdefault(
            kind, Ambiguity(f"{self.place or self.path} {cause}", taken, other)
        )


def flags(options: Mapping[str, Any]) -> str:
    """Options as the command line takes them."""
    spelled = {k: ",".join(v) if isinstance(v, tuple) else f"{v}" for k, v in options.items()}
    return " ".join(f"--{k.replace('_', '-')} {shlex.quote(v)}" for k, v in spelled.items())


MAX_COLUMNS = 50_000
Columns = tuple[int, ...]


def _numbered(*stems: str) -> tuple[str, ...]:
    endings = ("_id", "", "_index", "_idx", "_number", "_num")
    return tuple(stem + ending for stem in stems for ending in endings)


# Each is in order of preference.
TASK_IDS = (
    *("task_id", "taskid", "task_hash", "task_index", "task_idx"),
    *("goal_id", "goal_idx", "goal_index"),
)
VAGUE_TASK = ("task", "task_name")
"""These may as well hold an environment's name, or the goal itself."""
GOAL = (
    *("goal", "task_goal", "desired_goal", "goal_pos", "goal_position", "target_pos"),
    *("target_position", "goal_vel", "goal_velocity", "target_vel", "target_velocity"),
)
ENVIRONMENT = ("env", "env_id", "environment")
TIME_LIMITS = ("truncated", "truncation", "is_last")
_FIRST_OF = {
    "start": ("start_id",),
    "sent": ("sent_task_id", "sent_task", "assigned_task_id", "assigned_task"),
    "split": ("split",),
    "valid": ("valid",),
    "step": ("episode_step", "step_in_episode", "step", "t", "timestep", "time_step"),
    "episode": _numbered("episode", "ep", "trajectory", "traj", "rollout"),
}
_ALL_OF = {
    "family": ("family", "env_name", "task_family"),
    "group": ("suite", "suite_name", "task_suite", "task_group"),
    # Labels may be numbered anew for each value of these, or may not.
    "possible group": (
        *(*TASK_IDS, *VAGUE_TASK, *ENVIRONMENT, *_numbered("seed", "run"), "run_name", "split"),
        *("benchmark", "benchmark_seed", "dataset", "domain", "group", "scene", "parent_key"),
    ),
    "slot": _numbered("env", "slot", "worker", "rank", "actor", "process", "run", "seed")
    + _numbered("iteration", "iter", "itr", "epoch", "update")
    + _numbered("batch", "meta_batch", "trial", "phase"),
    "done": ("done", "next_done", "terminated", "termination", "terminal", *TIME_LIMITS),
}
COUNTS = ("tasks", "goals", "episodes", "trajectories", "rollouts")
"""A whole number under one of these names says how many there were, and not which."""
TIME = ("step", "episode", "slot", "done")
SETTINGS = re.compile(r"(^|[./])_?(args|cfg|config|hparams|options|params|settings)[./]")
_INFO = re.compile(r"^(env_)?infos?_")


@dataclasses.dataclass(frozen=True, eq=False)
class ColumnRoles:
    """The positions of a log's columns by role. A role is empty if the log has no such column.

    Attributes:
        short: each column's name in the form of the lists above.
        vague: whether the task column was found under one of `VAGUE_TASK`.
        missing: the chosen names that match no column.
    """

    names: Sequence[str]
    short: Sequence[str]
    roles: dict[str, Columns]
    vague: bool
    missing: list[str]

    @property
    def usable(self) -> bool:
        """Whether there is something to verify, and all that the user asked for."""
        return bool(self.essential) and not self.missing

    @property
    def essential(self) -> Columns:
        """The columns of the task and of the goal."""
        return self.roles["task"] + self.roles["goal"]

    @functools.cached_property
    def identity(self) -> Columns:
        """The columns that say which task a row shows, and whether it counts."""
        roles = (part for role, part in self.roles.items() if role not in (*TIME, "ignored"))
        return tuple(dict.fromkeys(sum(roles, ())))

    @functools.cached_property
    def used(self) -> Columns:
        """All columns with a meaning."""
        return tuple(dict.fromkeys(sum((self.roles[role] for role in TIME), self.identity)))

    def named(self, role: str) -> tuple[str, ...]:
        """The names of a role's columns, as the log spells them."""
        return tuple(self.names[column] for column in self.roles[role])

    def is_plural(self, column: int) -> bool:
        """Whether a column's name, such as `task_ids`, promises several values."""
        return not _words(self.names[column]).endswith(self.short[column])

    def may_count(self, column: int) -> bool:
        """Whether a column's name is one of `COUNTS`."""
        return _words(self.names[column]) in COUNTS

    def make_error(self, path: str) -> FormatError:
        """The error for a log whose layout is not usable."""
        shown = arguments.quoted(name[:40] for name in self.names[:20])
        has = f"It has {shown}{', ...' if len(self.names) > 20 else ''}."
        if self.missing:
            near = arguments.did_you_mean(self.missing[0], self.names[:1000])
            return FormatError(f"the log {path} has no column {self.missing[0]!r}.{near} {has}")
        return FormatError(
            f"the log {path} has no column of task ids or goals, such as 'task_id', 'goal' or "
            f"'goal_x'. {has} Name one with --task-column or --goal-column (in Python, "
            "task_column= or goal_column=)."
        )


def find_roles(names: Sequence[str], source: Source) -> ColumnRoles:
    """The roles of the columns called `names`."""
    path, reading = source.path, source.reading
    if len(names) > MAX_COLUMNS:
        raise FormatError(f"{path} has {len(names):,} columns, over the limit of {MAX_COLUMNS:,}")
    header = _Header(names, reading.ignore_column, path)
    chosen = header.chosen(reading.task_column)
    task = chosen[-1:] if reading.task_column else header.first(TASK_IDS + VAGUE_TASK, alone=True)
    goal = header.chosen(reading.goal_column, True) if reading.goal_column else header.goal()
    if set(task) & set(goal):
        task, goal = (task, ()) if reading.task_column else ((), goal)
    found = {role: header.first(wanted) for role, wanted in _FIRST_OF.items()}
    found |= {role: header.every(wanted) for role, wanted in _ALL_OF.items()}
    found["group"] = tuple(dict.fromkeys(found["group"] + chosen[:-1]))
    roles = {"task": task, "goal": goal}
    roles |= {role: tuple(c for c in part if c not in task + goal) for role, part in found.items()}
    roles["where"] = header.chosen([c.partition("=")[0].removesuffix("!") for c in reading.where])
    roles["valid"] = tuple(column for column in roles["valid"] if column not in roles["where"])
    roles["possible group"] = tuple(c for c in roles["possible group"] if c not in chosen)
    roles["ignored"] = header.ignored
    unchosen = not (any(reading[:3]) or header.missing)
    roles["nested task"] = header.nested(sum(roles.values(), ())) if unchosen else ()
    vague = bool(task) and not chosen and header.short[task[0]] in VAGUE_TASK
    return ColumnRoles(names, header.short, roles, vague, header.missing)


@functools.lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """A column's name without its case, punctuation, unit or plural."""
    name = _words(name).replace("indices", "index")
    keep = name.endswith("_pos") or name == "process"
    return name if keep else re.sub(r"(?<=[a-z]{2})s$", "", name).replace("velocitie", "velocity")


def _words(name: str) -> str:
    name = re.sub(r"\s[(\[]\D*[)\]]$", "", name.strip()[-200:])
    name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z]|[A-Z]+s?$)", "_", name)
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


class _Header:
    def __init__(self, names: Sequence[str], ignored: Sequence[str], path: str) -> None:
        self.names, self.path = names, path
        self.missing: list[str] = []
        # Gymnasium's mask for the key "goal" is "_goal", which is no second goal column.
        masks = {re.sub(r"([^./]{0,200})$", r"_\1", name[-400:], count=1) for name in names if name}
        self.full = ["" if name in masks else plain_name(name) for name in names]
        unwanted = {plain_name(name) for name in ignored}
        self.ignored = tuple(c for c, name in enumerate(self.full) if name in unwanted)
        self.short = ["" if name in unwanted else _INFO.sub("", name) for name in self.full]
        self.places: dict[str, Columns] = {}
        for column, name in enumerate(self.short):
            self.places[name] = (*self.places.get(name, ())[:9], column)

    def every(self, wanted: Sequence[str]) -> Columns:
        return tuple(sorted(column for name in wanted for column in self.places.get(name, ())))

    def first(self, wanted: Sequence[str], alone: bool = False) -> Columns:
        for name in wanted:
            if found := self.places.get(name):
                # What the environment reported outranks what the logger wrote beside it.
                found = tuple(c for c in found if self.full[c] != name) or found
                return self._only(found) if alone else found[:1]
        return ()

    def chosen(self, names: Sequence[str], by_prefix: bool = False) -> Columns:
        """The columns that the user named, one by one or with commas between."""
        found: list[int] = []
        for name in names:
            plain = plain_name(name) or None
            spellings = (self.names, name), (self.full, plain), (self.short, plain)
            places = (tuple(c for c, s in enumerate(each) if s == it) for each, it in spellings)
            columns = self._only(next(filter(None, places), ()))
            if by_prefix and plain and not columns:
                columns = self._coordinates(_INFO.sub("", plain))
            if columns:
                found += columns
            elif "," in name:
                found += self.chosen([part.strip() for part in name.split(",")])
            else:
                self.missing.append(name)
        return tuple(found)

    def nested(self, taken: Columns) -> Columns:
        """Columns such as `rollout.task_id`, which may hold a task when the usual one does not."""
        ids, goals = tuple(f"_{name}" for name in TASK_IDS), tuple(f".{name}" for name in GOAL)
        return tuple(
            column
            for column, (name, short) in enumerate(zip(self.names, self.short, strict=True))
            if (short.endswith(ids) or (short and name.endswith(goals)))
            and not (column in taken or SETTINGS.search(name))
        )

    def goal(self) -> Columns:
        for stem in (*GOAL, "target"):
            whole = self.first([stem], alone=True) if stem in GOAL else ()
            if whole and f"{stem}_0" not in self.places:  # Twins, as pandas renames them.
                self._only(whole + self.every([f"{stem}_1"]))
            if found := whole or self._coordinates(stem):
                return found
        return ()

    def _coordinates(self, stem: str) -> Columns:
        pattern = re.compile(rf"{re.escape(stem)}_?([xyz]|\d{{1,6}})")
        matches = {match[0]: match[1] for name in self.places if (match := pattern.fullmatch(name))}
        in_order = sorted(matches, key=lambda name: matches[name].zfill(6))
        return tuple(self.first([name], alone=True)[0] for name in in_order)

    def _only(self, found: Columns) -> Columns:
        if len(found) > 1:
            names = arguments.quoted(self.names[column] for column in found)
            raise FormatError(
                f"the log {self.path} has the columns {names}, which could mean the same. "
                "Rename one, or choose with --task-column or --goal-column."
            )
        return found
