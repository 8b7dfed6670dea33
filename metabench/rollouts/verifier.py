"""The verifier: proof that sampled data kept to the rules of a task set."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from metabench import arguments
from metabench.errors import ConfigError, FormatError
from metabench.files import PathLike, check_format
from metabench.rollouts.archive import HEADER, Archive
from metabench.rollouts.infos import InfoStream, randomized_in
from metabench.rollouts.ledger import Ledger, Sighting
from metabench.rollouts.logs.arrays import array_rows
from metabench.rollouts.logs.checking import LogCheck
from metabench.rollouts.logs.columns import Chosen
from metabench.rollouts.logs.opening import is_zip, text_rows
from metabench.rollouts.logs.tables import Row
from metabench.rollouts.npz import open_npz
from metabench.rollouts.reference import as_reference
from metabench.rollouts.report import NOT_CHECKED, PASSED, Report
from metabench.rollouts.rollouts import Rollouts
from metabench.rollouts.steps import IDENTITY, check_arrays
from metabench.rollouts.verdicts import verdicts
from metabench.tasks.task import Task
from metabench.tasks.task_set import as_tasks

STATE_FORMAT = 1
_PARAMETERS = "parameters/"


class Verifier:
    """Checks data as it arrives. Its memory grows with the distinct tasks, not with the steps.

    Args:
        tasks: the task set that the data should come from. A benchmark means its train set.
        max_tasks: how many distinct tasks are allowed; by default, as many as the set has.
    """

    def __init__(self, tasks: Any = None, *, max_tasks: int | None = None) -> None:
        self._reference = as_reference(tasks)
        self._tasks = self._reference.tasks if self._reference else None
        limits = [] if max_tasks is None else [arguments.integer("max_tasks", max_tasks)]
        limits += [] if self._tasks is None else [len(self._tasks)]
        self._ledger = Ledger(self._reference, min(limits, default=None))
        self._infos = InfoStream()
        self._batches = 0
        self._merged = 0
        self._randomized: set[str] = set()
        self._notes = dict.fromkeys(() if self._tasks is None else self._tasks.notes)
        self._excuses: dict[str, str] = {}

    def update(self, data: Any, sent: Task | Iterable[Task] | None = None) -> None:
        """Check more data.

        Args:
            data: `Rollouts`; the `info` of a single or vector environment; a list with one info
                per slot; or another verifier's `Report`, whose findings are merged.
            sent: with infos, what `set_task` was given: one task, one per slot, or one per equal
                group of slots. `assignment` cannot be checked on infos without it.
        """
        if isinstance(data, Mapping) or _is_slot_list(data):
            tasks = () if sent is None else as_tasks([sent] if isinstance(sent, Task) else sent)
            self._infos.update(self._ledger, data, [t.id for t in tasks], self._fixed_start({}))
            self._randomized.update(randomized_in(data))
        elif sent is not None:
            raise ConfigError("`sent` goes with info dicts only: Rollouts know what they were sent")
        elif isinstance(data, Rollouts):
            self._check_rollouts(data)
        elif isinstance(data, Report):
            self._merge(data)
        else:
            hint = ": pass only the info" if isinstance(data, tuple) else ""
            raise ConfigError(
                "expected Rollouts, an info dict, a list of one info per slot or a Report, "
                f"got a {type(data).__name__}{hint}"
            )

    def report(self) -> Report:
        """The state of every rule on the data so far."""
        ledger, count = self._ledger, self._ledger.count()
        rules, details = verdicts(ledger, count, self._infos, self._excuses)
        return Report(
            unique_tasks=count,
            lower_bound=ledger.lower_bound,
            max_tasks=ledger.limit,
            rules=rules,
            details=details,
            task_set=None if self._tasks is None else self._tasks.describe(),
            randomized=tuple(sorted(self._randomized)),
            notes=tuple(self._notes),
            _evidence=_Evidence(ledger.facts, len(ledger.facts)),
        )

    def state_dict(self) -> dict[str, Any]:
        """Everything seen so far, as data that JSON can hold."""
        return {
            "format": STATE_FORMAT,
            "tasks": None if self._tasks is None else self._tasks.fingerprint,
            "facts": [[sighting.plain(), where] for sighting, where in self._ledger.facts],
            "breaches": dict(self._ledger.breaches),
            "checked": sorted(self._ledger.checked),
            "infos": self._infos.state(),
            "batches": self._batches,
            "merged": self._merged,
            "randomized": sorted(self._randomized),
            "notes": list(self._notes),
            "excuses": dict(self._excuses),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a `state_dict` of a verifier with the same task set."""
        state = dict(state) if isinstance(state, Mapping) else {}
        check_format(state, "this", "verifier state", STATE_FORMAT)
        mine = None if self._tasks is None else self._tasks.fingerprint
        if state.get("tasks") != mine:
            raise ConfigError(
                f"the verifier's state was saved for the task set {state.get('tasks')}, "
                f"but this verifier checks {mine}"
            )
        fresh = Verifier(self._reference)
        ledger = fresh._ledger = Ledger(self._reference, self._ledger.limit)
        try:
            for plain, where in state["facts"]:
                ledger.see(Sighting.from_plain(plain), where)
            ledger.breaches.update(state["breaches"])
            ledger.checked.update(state["checked"])
            fresh._infos = InfoStream.restore(state["infos"])
            fresh._batches, fresh._merged = int(state["batches"]), int(state["merged"])
            fresh._randomized = set(state["randomized"])
            fresh._notes = dict.fromkeys(state["notes"])
            fresh._excuses = dict(state["excuses"])
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise FormatError(f"the verifier's state is damaged ({error!r})") from None
        vars(self).update(vars(fresh))

    def _check_rollouts(self, rollouts: Rollouts) -> None:
        names = self._wanted_columns(rollouts.env_info, rollouts.rules)
        axis = (None,) if rollouts.valid.ndim == 2 else ()
        columns = {name: np.asarray(rollouts.env_info[name])[axis] for name in names}
        sent = [task.id for task in rollouts.tasks]
        valid = np.asarray(rollouts.valid, bool)[axis]
        check_arrays(self._ledger, sent, valid, columns, f"batch {self._batches}")
        self._batches += 1

    def _check_file(self, path: PathLike, chosen: Chosen) -> None:
        if not is_zip(path):
            with contextlib.closing(text_rows(path, chosen)) as rows:
                self._check_log(rows, path)
            return
        with open_npz(path) as npz:
            if HEADER not in npz.names:
                self._check_log(array_rows(npz, chosen), path)
            elif any(chosen):
                raise ConfigError(f"{path} holds rollouts, so there are no columns to choose")
            else:
                self._check_archive(Archive(npz), path)

    def _check_log(self, rows: Iterator[Row], path: PathLike) -> None:
        log = LogCheck(self._ledger, f"{path}", self._fixed_start({}))
        log.run(rows)
        self._notes.update(dict.fromkeys(log.notes))
        if log.episodes.doubt:
            self._excuses["episode"] = log.episodes.doubt

    def _check_archive(self, archive: Archive, path: PathLike) -> None:
        stored = archive.fields["env_info"]
        names = self._wanted_columns(stored, archive.rules)
        readers = {name: archive.by_task(stored[name]) for name in names}
        for row, valid in enumerate(archive.by_task(archive.fields["valid"])):
            columns = {name: next(reader) for name, reader in readers.items()}
            sent = [archive.records[row].id]
            check_arrays(self._ledger, sent, valid.astype(bool), columns, f"{path}", row)

    def _wanted_columns(self, env_info: Mapping[str, Any], rules: Mapping[str, Any]) -> list[str]:
        """The identity columns to check. Notes what else `env_info` and `rules` reveal."""
        self._randomized.update(
            name.removeprefix(_PARAMETERS) for name in env_info if name.startswith(_PARAMETERS)
        )
        for rule, value in ({} if self._tasks is None else self._tasks.rules).items():
            if rules.get(rule, value) != value:
                note = f"data was collected with {rule}={rules[rule]}, but the set has {value}"
                self._notes[note] = None
        fixed = self._fixed_start(rules)
        return [name for name in IDENTITY if name in env_info and (fixed or name != "start_id")]

    def _fixed_start(self, rules: Mapping[str, Any]) -> bool:
        """Whether `random_init` is known to be off. The task set has the last word."""
        random_init = rules.get("random_init") if self._tasks is None else self._tasks.random_init
        if random_init is None:
            self._excuses.setdefault("start", "needs the task set, to know that random_init is off")
        elif random_init:
            self._excuses["start"] = "random_init is on"
        return random_init is not None and not random_init

    def _merge(self, report: Report) -> None:
        if self._ledger.limit is None and report.max_tasks is not None:
            raise ConfigError(
                "merging reports needs the job's task set or max_tasks, to check the budget over "
                "all of them: mb.verify(reports, tasks)"
            )
        source = f"report {self._merged}"
        random_init = self._tasks is not None and not self._fixed_start({})
        for sighting, where in report._evidence:
            fact = sighting._replace(start=None) if random_init else sighting
            self._ledger.see(fact, f"{source}, {where}")
        for violation in report.violations:
            self._ledger.breach(violation.rule, f"in {source}, {violation.message}")
        for rule in ("assignment", "episode"):
            if report.rules[rule] == PASSED:
                self._ledger.checked.add(rule)
        if report.rules["start"] == NOT_CHECKED:
            self._excuses.setdefault("start", report.details["start"])
        self._randomized.update(report.randomized)
        self._notes.update(dict.fromkeys(report.notes))
        self._merged += 1


@dataclasses.dataclass(frozen=True)
class _Evidence:
    """The first `count` of a ledger's facts. Copying them after each collect would be slow."""

    facts: list[tuple[Sighting, str]]
    count: int

    def __iter__(self) -> Iterator[tuple[Sighting, str]]:
        return iter(self.facts[: self.count])


def _is_slot_list(data: object) -> bool:
    return isinstance(data, list | tuple) and all(isinstance(part, Mapping) for part in data)


def verify(
    data: Any,
    tasks: Any = None,
    *,
    max_tasks: int | None = None,
    task_column: str | None = None,
    goal_column: str | Sequence[str] | None = None,
) -> Report:
    """Check data against every rule that it holds enough to check.

    Args:
        data: `Rollouts`, an info dict, a `Report`, the path of a rollouts file or of a log (CSV,
            TSV, JSON Lines or NPZ), or any number of these in order.
        tasks: the task set that the data should come from. A benchmark means its train set.
        max_tasks: how many distinct tasks are allowed; by default, as many as the set has.
        task_column: a log's column of task ids, if it has an unusual name.
        goal_column: a log's column of goals, the prefix of its goal columns, or all their names.
    """
    verifier = Verifier(tasks, max_tasks=max_tasks)
    chosen = Chosen(task_column, goal_column).check()
    single = isinstance(data, str | bytes | Mapping | Rollouts) or not isinstance(data, Iterable)
    for part in [data] if single else data:
        if isinstance(part, str | os.PathLike):
            verifier._check_file(part, chosen)
        elif any(chosen):
            raise ConfigError("task_column and goal_column name the columns of a log file")
        else:
            verifier.update(part)
    return verifier.report()
