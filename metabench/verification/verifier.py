"""The verifier: proof that sampled data kept to the rules of a task set."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from metabench._util import arguments, files
from metabench._util.arrays import Array
from metabench.errors import ConfigError, FormatError
from metabench.runtime import minari_datasets
from metabench.runtime.dataset_format.folder import Folder
from metabench.runtime.rollouts import Archive, Rollouts, unread_families
from metabench.tasks.registry import family_names, find_family
from metabench.tasks.task import Task
from metabench.tasks.task_set import as_tasks
from metabench.verification.episodes import Episodes
from metabench.verification.goals import Reference, as_reference
from metabench.verification.logs import readers
from metabench.verification.logs.log import Log
from metabench.verification.members import NO_START, Members, TaskRows, read_journal
from metabench.verification.report import NOT_CHECKED, PASSED, RULES, Report
from metabench.verification.rules import NO_START_IDS, Rules
from metabench.verification.steps import (
    IDS,
    NO_TASK,
    Record,
    array_steps,
    check_comparable,
    info_steps,
    label_kind,
    names_under,
    steady_rows,
    with_whole_ids,
)
from metabench.verification.stored_trials import REPORTED, StoredTrials, goal_places

STATE_FORMAT = 2
_KEYS_OF_FORMAT_1 = {"facts": "records", "breaches": "violations", "excuses": "skip_reasons"}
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
        self._rules = Rules(self._reference, min(limits, default=None))
        self._info_episodes = Episodes(per_episode=True)
        self._infos = self._batches = self._merged = 0
        self._randomized: set[str] = set()
        self._notes = dict.fromkeys(() if self._tasks is None else self._tasks.notes)
        self._logs: list[dict[str, Any]] = []

    def update(self, data: Any, sent: Task | Iterable[Task] | None = None) -> None:
        """Check more data.

        Args:
            data: `Rollouts`; the `info` of a single or vector environment; a list with one info
                per slot; or another verifier's `Report`, whose findings are merged.
            sent: with infos, what `set_task` was given: one task, one per slot, or one per equal
                group of slots. `assignment` cannot be checked on infos without it.
        """
        slots = data if isinstance(data, list | tuple) else [data]
        if all(isinstance(part, Mapping) for part in slots):
            tasks = () if sent is None else as_tasks([sent] if isinstance(sent, Task) else sent)
            ids, source = [task.id for task in tasks], f"info {self._infos}"
            steps = info_steps(data, ids, source)
            self._rules.check(steps, self._info_episodes, self._fixed_start({}))
            self._infos += 1
            self._note_randomized(names_under("parameters", data), tasks)
            self._rules.skip_unverifiable(filter(_lacks_get_task, set(names_under("family", data))))
            if any("task_unread" in part for part in slots):
                self._rules.skip_unverifiable(["a family of this environment"])
        elif sent is not None:
            raise ConfigError("`sent` goes with info dicts only: Rollouts know what they were sent")
        elif isinstance(data, Rollouts):
            axis = (None,) if data.valid.ndim == 2 else ()
            names = self._wanted_columns(data.env_info, data.rules, data.tasks)
            columns = {name: np.asarray(data.env_info[name])[axis] for name in names}
            ids = [task.id for task in data.tasks]
            self._check_arrays(ids, data.valid[axis], columns, f"batch {self._batches}", 0)
            self._batches += 1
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
        rules, members = self._rules, self._rules.members
        return Report(
            **rules.verdicts(self._info_episodes if self._infos else None),
            max_tasks=rules.limit,
            task_set=None if self._tasks is None else self._tasks.describe(),
            randomized=tuple(sorted(self._randomized)),
            notes=tuple(self._notes),
            _evidence=list(rules.evidence),
            logs=tuple(self._logs),
            _members=_MemberRows(members, len(members.journal)) if members else (),
            _skip_reasons=dict(rules.skip_reasons),
        )

    def state_dict(self) -> dict[str, Any]:
        """Everything seen so far, as data that JSON can hold."""
        return {
            "format": STATE_FORMAT,
            "tasks": None if self._tasks is None else self._tasks.fingerprint,
            "limit": self._rules.limit,
            "excess": self._rules.excess,
            "members": list(self._rules.members.journal) if self._rules.members else [],
            "records": [list(entry) for entry in self._rules.evidence],
            "violations": dict(self._rules.violations),
            "checked": sorted(self._rules.checked),
            "skip_reasons": dict(self._rules.skip_reasons),
            "infos": {"count": self._infos, **self._info_episodes.state()},
            "batches": self._batches,
            "merged": self._merged,
            "randomized": sorted(self._randomized),
            "notes": list(self._notes),
            "logs": list(self._logs),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a `state_dict` of a verifier with the same task set."""
        state = dict(state) if isinstance(state, Mapping) else {}
        files.check_format(state, "this", "verifier state", STATE_FORMAT)
        state = {_KEYS_OF_FORMAT_1.get(key, key): value for key, value in state.items()}
        mine = None if self._tasks is None else self._tasks.fingerprint
        if state.get("tasks") != mine:
            raise ConfigError(
                f"the verifier's state was saved for the task set {state.get('tasks')}, "
                f"but this verifier checks {mine}"
            )
        fresh = Verifier(self._reference)
        rules = fresh._rules = Rules(self._reference, self._rules.limit)
        try:
            if rules.members and state["format"] > 1:
                rules.add_members(*read_journal(state["members"]), lambda _: "the saved state")
                rules.members.journal = list(state["members"])  # In the same parts as before.
            for plain, where in state["records"]:
                rules.check_record(Record.from_plain(plain), where)
            if state["format"] > 1 and state["limit"] == rules.limit:
                rules.excess = state["excess"]
            rules.violations.update(state["violations"])
            rules.checked.update(state["checked"])
            rules.skip_reasons.update(state["skip_reasons"])
            fresh._info_episodes = Episodes.restore(state["infos"])
            fresh._infos = int(state["infos"]["count"])
            fresh._batches, fresh._merged = int(state["batches"]), int(state["merged"])
            fresh._randomized = set(state["randomized"])
            fresh._notes = dict.fromkeys([*state["notes"], *fresh._notes])
            fresh._logs = list(state.get("logs", ()))
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise FormatError(f"the verifier's state is damaged ({error!r})") from None
        vars(self).update(vars(fresh))

    def __getstate__(self) -> dict[str, Any]:
        other = self._reference and self._reference.other
        return {"sets": (self._tasks, other), **self.state_dict()}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        tasks, other = saved["sets"]
        Verifier.__init__(self, None if tasks is None else Reference(tasks, other))
        self._rules.limit = saved["limit"]
        self.load_state_dict(saved)

    def _check_log(self, log: Log, chunks: Iterable[readers.Chunk]) -> None:
        for steps in log.steps(chunks):
            self._rules.check(steps, log.episodes, self._fixed_start({}))
        self._rules.finish_source(log.episodes)
        self._notes.update(dict.fromkeys(log.notes()))
        self._logs.append(log.summary())

    def _check_archive(self, archive: Archive, path: str) -> None:
        stored = archive.fields["env_info"]
        names = self._wanted_columns(stored, archive.rules, archive.records)
        for row, task in enumerate(archive.records):
            columns = {name: archive.task_part(stored[name], row) for name in names}
            valid = archive.task_part(archive.fields["valid"], row)
            self._check_arrays([task.id], valid, columns, path, row)

    def _check_trials(self, folder: Folder) -> None:
        """Observations on disk cannot be run again, so a data set must have the set's rules too."""
        if (layout := folder.layout) is None:
            raise FormatError(f"the data set {folder.name} has no trials yet")
        about, rules = folder.header["tasks"], self._rules
        for name, rule in (("goal_visible", "goal"), ("random_init", "start")):
            if self._tasks is not None and about["rules"][name] and not self._tasks.rules[name]:
                wrong = f"{folder.name} was collected with {name}=True, but the set has False"
                rules.violations.setdefault(rule, wrong)
        rules.skip_unverifiable(k["family"] for k in about["kinds"] if not k["reads_task"])
        own = {f"{_PARAMETERS}{name}" for kind in about["kinds"] for name in kind["params"]}
        listed = [name for name in layout.columns if name.startswith((REPORTED, _PARAMETERS))]
        info = {name.removeprefix(REPORTED): None for name in listed if name not in own}
        names = self._wanted_columns(info, about["rules"], ())
        places = goal_places(self._tasks) if self._tasks and not self._tasks.goal_visible else {}
        if is_silent := not {"task_id", "goal"} & set(names):
            # The tasks that its trials were sent can still break a rule, but prove none.
            rules.skip_reasons |= dict.fromkeys(RULES, f"{folder.name} reports {NO_TASK}")
        for first, cells in zip(folder.first_trials.tolist(), folder.appends(), strict=False):
            with folder.reading(f"the trials from {first} on are invalid"):
                trials = StoredTrials(cells, layout.trial_episodes)
            reports = trials.as_sent() if is_silent else trials.reports(names)
            self._check_arrays(trials.sent, *reports, folder.name, first, "trial")
            if (shown := trials.first_with_goal(places)) is not None:
                where = f"{folder.name}, trial {first + shown}"
                wrong = f"the set hides its goals, but an observation shows one at {where}"
                rules.violations.setdefault("goal", wrong)

    def _check_minari(self, dataset: minari_datasets.Stored) -> None:
        for number, (origin, infos) in enumerate(dataset.episodes()):
            sent, rules, tasks = (
                (origin.task.id, origin.rules, [origin.task]) if origin else (None, {}, [])
            )
            families = np.unique(infos.get("family", [])).astype(str).tolist()
            self._rules.skip_unverifiable(filter(_lacks_get_task, families))
            if "task_unread" in infos:
                self._rules.skip_unverifiable(["a family of this dataset"])
            self._note_randomized(infos.get("parameters", ()), tasks)
            names = self._wanted_columns(whole := with_whole_ids(infos), rules, tasks)
            columns = {name: np.asarray(whole[name])[None, None] for name in names}
            valid = np.ones((1, 1, np.size(whole[names[0]], 0) if names else 1), bool)
            self._check_arrays([sent], valid, columns, dataset.name, number)

    def _check_arrays(
        self,
        sent: Sequence[Any],
        valid: Array,
        columns: dict[str, Array],
        source: str,
        row: int,
        unit: str = "row",
    ) -> None:
        rules, valid = self._rules, np.asarray(valid, bool)
        if not valid.size:
            return
        if not columns.keys() & {"task_id", "goal"}:
            rules.skip_reasons |= dict.fromkeys(RULES, f"{source} has {NO_TASK}")
        elif rows := steady_rows(sent, valid, columns):
            rules.check_tasks(rows, lambda at: f"{source}, {unit} {row + at}, episode 0")
            rules.checked |= {"assignment", "episode"}
            if "start_id" not in columns:
                rules.skip_reasons.setdefault("start", NO_START_IDS)
        else:
            steps = array_steps(sent, valid, columns, f"{source}, {unit}", row)
            rules.check(steps, episodes := Episodes(exact=True))
            rules.finish_source(episodes)

    def _wanted_columns(
        self, env_info: Mapping[str, Any], rules: Mapping[str, Any], tasks: Iterable[Any]
    ) -> list[str]:
        """The columns of `env_info` to check. Notes what else the rollouts reveal."""
        self._rules.skip_unverifiable(unread_families(tasks))
        listed = (name for name in env_info if name.startswith(_PARAMETERS))
        self._note_randomized((name.removeprefix(_PARAMETERS) for name in listed), tasks)
        for rule, value in ({} if self._tasks is None else self._tasks.rules).items():
            if rules.get(rule, value) != value:
                note = f"data was collected with {rule}={rules[rule]}, but the set has {value}"
                self._notes[note] = None
        wanted = ["task_id", "goal"] + ["start_id"] * self._fixed_start(rules)
        return [name for name in wanted if name in env_info]

    def _note_randomized(self, names: Iterable[str], sent: Iterable[Any] = ()) -> None:
        """Data lists the tasks' own physical parameters beside the randomized ones."""
        if new := set(names) - self._randomized:
            kinds = () if self._tasks is None else self._tasks.kinds
            new = new.difference(*(kind.physics for kind in kinds))
            self._randomized |= new and new.difference(*(task.params for task in sent))

    def _fixed_start(self, rules: Mapping[str, Any]) -> bool:
        """Whether `random_init` is known to be off. The task set has the last word."""
        random_init = rules.get("random_init") if self._tasks is None else self._tasks.random_init
        if random_init is None:
            self._rules.skip_reasons["start"] = (
                "needs the task set, to know that random_init is off"
            )
        elif random_init:
            self._rules.skip_reasons["start"] = "random_init is on"
        return random_init is not None and not random_init

    def _merge(self, report: Report) -> None:
        rules, source = self._rules, f"report {self._merged}"
        if rules.limit is None and report.max_tasks is not None:
            raise ConfigError(
                "merging reports needs the job's task set or max_tasks, to check the budget over "
                "all of them: mb.verify(reports, tasks)"
            )
        members = list(report._members)
        rows = TaskRows(*members) if members and len(members[0]) else None
        theirs = {label_kind(plain[0]) for plain, _ in report._evidence if plain[0] is not None}
        kinds = {
            "the earlier data": rules.label_kinds(),
            source: theirs | {IDS} if rows else theirs,
        }
        check_comparable(kinds, "Log the tasks in the same way in each.")
        random_init = self._tasks is not None and not self._fixed_start({})
        if rows:
            starts = np.where(random_init, NO_START, rows.starts)
            rules.check_tasks(rows._replace(starts=starts), lambda _: source)
        for plain, where in report._evidence:
            record = Record.from_plain(plain)
            record = record._replace(start=None) if random_init else record
            rules.check_record(record, f"{source}, {where}")
        for violation in report.violations:
            rules.violations.setdefault(violation.rule, f"in {source}, {violation.message}")
        skipped = report._skip_reasons
        if skipped is None:  # A reason that also stops `episode` lies in the data itself.
            skipped = {
                r: why for r, why in report.details.items() if why == report.details["episode"]
            }
        for rule, status in report.rules.items() if report.unique_tasks else ():
            # The other rules have been checked again, on the report's tasks.
            if rule in ("assignment", "episode", "start") or rule in skipped:
                if status == PASSED:
                    rules.checked.add(rule)
                elif status == NOT_CHECKED:
                    rules.skip_reasons.setdefault(rule, report.details[rule])
        self._note_randomized(report.randomized)
        self._notes.update(dict.fromkeys(report.notes))
        self._logs += report.logs
        self._merged += 1


@dataclasses.dataclass(frozen=True)
class _MemberRows:
    """The columns of `TaskRows` for the first `count` parts of a journal, made when needed."""

    members: Members
    count: int

    def __iter__(self) -> Iterator[Array]:
        tasks = self.members.tasks
        positions, has_goal, starts = read_journal(self.members.journal[: self.count])
        return iter(TaskRows(tasks.ids[positions], tasks.table.goals(positions), has_goal, starts))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def _lacks_get_task(name: str) -> bool:
    with contextlib.suppress(ConfigError):  # It needs options, so it is not from_gymnasium's.
        return name in family_names() and not find_family(name).reads_task
    return False
