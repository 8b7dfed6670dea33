"""The six rules, over the table of steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from metabench._util.arrays import Bools, Ints
from metabench.errors import ConfigError
from metabench.verification.episodes import Episodes
from metabench.verification.goals import Goal, Reference, are_equal, distinct, is_id, vectors_of
from metabench.verification.members import NO_START, Members, TaskRows, start_key
from metabench.verification.report import BROKEN, NOT_CHECKED, PASSED, RULES
from metabench.verification.steps import IDS, NO_TASK, Name, Record, Steps, label_kind

MAX_GOALS = 100_000
"""Past this many and twice the budget, goals without an id are no longer told apart."""
NO_START_IDS = "needs both task ids and start ids"
_MAX_CACHED = 50_000


class Rules:
    """What is known of every task so far. A rule passes only if all the data was tested on it.

    Attributes:
        members: what was shown of the reference's own tasks.
        evidence: each record of another task that showed something new, as plain data with its
            place. The list only grows, and replaying it rebuilds what is known of those tasks.
        excess: where the first task beyond the budget was shown.
        violations: the first violation of each rule.
        checked: the rules that some data was tested on.
        skip_reasons: for a rule that other data could not be tested on, the reason.
    """

    def __init__(self, reference: Reference | None, limit: int | None) -> None:
        self.reference = reference
        self.limit = limit
        self.members = reference and Members(reference.tasks)
        self.excess: str | None = None
        self.evidence: list[tuple[list[Any], str]] = []
        self.violations: dict[str, str] = {}
        self.checked: set[str] = set()
        self.skip_reasons: dict[str, str] = {}
        self._tasks: dict[Name, str] = {}
        self._goals: dict[Name, tuple[Goal, str]] = {}
        self._starts: dict[Name, int] = {}
        self._unlabelled_goals: dict[tuple[str, ...], tuple[Goal, str]] = {}
        self._unmatched_labels: dict[Name, None] = {}
        self._foreign_tasks: dict[object, bool] = {}
        self._lookups: list[int] = [0, 0, 0]  # By how many of the set's goals they matched.
        self._already_checked: set[tuple[Record, Record]] = set()

    def check(self, steps: Steps, episodes: Episodes, fixed_start: bool = True) -> None:
        """Test more steps, of the source that `episodes` follows."""
        for row, record, first in episodes.follow(steps):
            if (record, first) in self._already_checked:
                continue
            if len(self._already_checked) >= _MAX_CACHED:
                self._already_checked.clear()
            where, has_start = steps.where(row), fixed_start and record.task == first.task
            self.check_record(record if has_start else record._replace(start=None), where)
            if record.task is not None and record.sent is not None:
                self.checked.add("assignment")
                if record.sent not in (record.task, first.task):
                    wrong = f"task {record.sent} was sent, but {record} was reported at {where}"
                    self.violations.setdefault("assignment", wrong)
            elif record is first and record.sent is None:
                self.skip_reasons.setdefault(
                    "assignment", "the data does not say what each slot was sent"
                )
            if record is first and record.task is not None and record.start is None:
                self.skip_reasons.setdefault("start", NO_START_IDS)
            self._already_checked.add((record, first))

    def finish_source(self, episodes: Episodes) -> None:
        """Decide the `episode` rule for a source that has ended."""
        _check_episode_rule(episodes, self.violations, self.checked, self.skip_reasons)

    def check_record(self, record: Record, where: str) -> None:
        """Test one record on the task set and on all earlier records."""
        task, goal, start = record[:3]
        if goal and not all(map(math.isfinite, goal.values)):
            self.violations.setdefault("goal", f"{record} is not finite at {where}: {goal}")
            goal = None
        if self.reference and (position := self.reference.position(task)) >= 0:
            if goal is not None:
                self._check_own_goal(position, goal, where)
            shown = np.array([position]), np.array([goal is not None]), np.array([start_key(start)])
            self.add_members(*shown, lambda _: where)
            return
        if task is None:
            is_new = [goal is not None and self._check_unlabelled_goal(goal, where)]
        else:
            is_new = [
                self._check_task(task, None if goal else record.split, where),
                goal is not None and self._check_goal(task, goal, where),
                start is not None and self._check_start(task, start_key(start), where),
            ]
        if any(is_new):
            self.evidence.append((Record(task, goal, start).plain(), where))

    def check_tasks(self, rows: TaskRows, where: Callable[[int], str]) -> None:
        """`check_record` for each row. Tasks of the set with their own goals are tested at once."""
        if self.reference and (positions := self.reference.tasks.table.find(rows.ids)).min() >= 0:
            own = self.reference.tasks.table.goals(positions[rows.has_goal])
            if are_equal(rows.goals[rows.has_goal], own).all():
                self.add_members(positions, rows.has_goal, rows.starts, where)
                return
        columns = zip(*(column.tolist() for column in rows), strict=True)
        for row, (task, values, has_goal, start) in enumerate(columns):
            goal = Goal(tuple(values)) if has_goal else None
            self.check_record(Record(task, goal, None if start == NO_START else start), where(row))

    def add_members(
        self, positions: Ints, has_goal: Bools, starts: Ints, where: Callable[[int], str]
    ) -> None:
        """Count tasks of the set, whose goals have been tested, and test their start states."""
        assert self.members
        tasks, before = self.members.tasks, self._task_count()
        new, moved = self.members.add(positions, has_goal, starts)
        shown = {"membership": positions >= 0, "goal": has_goal, "start": starts != NO_START}
        self.checked.update(rule for rule, rows in shown.items() if rows.any())
        if self.limit is not None and before <= self.limit < before + len(new):
            self.excess = where(int(new[self.limit - before]))
        if moved.any():
            row = int(moved.argmax())
            self._record_second_start(int(tasks.ids[positions[row]]), where(row))
        families = [tasks.definitions[n] for n in np.unique(tasks.family_indices[positions[new]])]
        self.skip_unverifiable(family.name for family in families if not family.reads_task)

    def label_kinds(self) -> set[str]:
        """What `label_kind` says of the tasks so far."""
        return {*map(label_kind, self._tasks), *[IDS] * bool(self.members and self.members.count)}

    def skip_unverifiable(self, families: Iterable[str]) -> None:
        """Skip the rules for families that report the task they were given, whatever they ran."""
        for family in families:
            reason = f"{family} has no get_task, so nothing shows the tasks that it ran"
            self.skip_reasons |= dict.fromkeys(("budget", "membership", "goal", "episode"), reason)

    def verdicts(self, running: Episodes | None) -> dict[str, Any]:
        """The report's `unique_tasks`, `lower_bound`, `rules` and `details`, if `running` ended."""
        violations, checked, skip_reasons = (
            dict(self.violations),
            set(self.checked),
            dict(self.skip_reasons),
        )
        if running:
            _check_episode_rule(running, violations, checked, skip_reasons)
        skip_reasons = self._derive_skip_reasons() | skip_reasons
        count, excess, skip_reason = self._count()
        bound = bool(self._unlabelled_goals) or "budget" in self.skip_reasons
        seen = f"{'at least ' if bound else ''}{count}"
        if self.limit is not None and count:
            checked.add("budget")
            if count > self.limit:
                too_many = f"{seen} unique tasks were seen, but only {self.limit} are allowed"
                violations["budget"] = f"{too_many}; the first too many is at {excess}"
            elif skip_reason:
                skip_reasons["budget"] = skip_reason
        if self._unmatched_labels and IDS in self.label_kinds():
            # Among real ids, a label is no other library's way of naming the same tasks.
            label = next(iter(self._unmatched_labels))
            violations.setdefault(
                "membership", self._describe_foreign(f"task {label}", self._tasks[label])
            )
        if self.reference and len(self._foreign_tasks) > 1:
            outside, others = len(self._foreign_tasks), sum(self._foreign_tasks.values())
            split = self.reference.other_split
            share = f", and {others} of those in the {split} set" if others else ""
            violations["membership"] += f". In all, {outside} tasks are outside it{share}"
        held = {
            "budget": f"{seen} seen, {self.limit} allowed",
            "membership": self._describe_membership(),
            "assignment": "every slot reported the task that it was sent",
            "goal": "every task shows one goal",
            "episode": "no task changed inside an episode",
            "start": "every task shows one start state",
        }
        rules, details = dict.fromkeys(RULES, NOT_CHECKED), {}
        for rule in RULES:
            if rule in violations:
                rules[rule], details[rule] = BROKEN, violations[rule]
            elif rule in checked and rule not in skip_reasons:
                rules[rule], details[rule] = PASSED, held[rule]
            else:
                details[rule] = (
                    skip_reasons.get(rule, "the data does not show it") if count else NO_TASK
                )
        return {"unique_tasks": count, "lower_bound": bound, "rules": rules, "details": details}

    def _count(self) -> tuple[int, str | None, str | None]:
        """The fewest distinct tasks, where they pass the budget, and why that may be too few."""
        limit, unsure = math.inf if self.limit is None else self.limit, 0
        count, excess, skip_reason = self._task_count(), self.excess, None
        if self._unlabelled_goals:
            goals, wheres = zip(*self._unlabelled_goals.values(), strict=True)
            named = self._named_goals({len(goal.values) for goal in goals})
            kept, unsure = distinct([*named, *goals])
            # A task whose goal was never shown may own one of the goals without a task.
            new = max(len(kept) - len(distinct(named)[0]) - self._count_without_goal(), 0)
            if count <= limit < count + new:
                excess = wheres[kept[len(kept) - new + int(limit) - count] - len(named)]
            count += new
        if count + unsure > limit or self._full():
            skip_reason = (
                f"there are {count} to {count + unsure} goals, as short ones such as 0.51 may be "
                "roundings of longer ones such as 0.512: log task ids, or more digits"
            )
        return count, excess, skip_reason

    def _task_count(self) -> int:
        """How many ids and labels were shown."""
        return len(self._tasks) + (self.members.count if self.members else 0)

    def _count_without_goal(self) -> int:
        with_goal = len(self._goals) + (self.members.goal_count if self.members else 0)
        return self._task_count() - with_goal

    def _named_goals(self, sizes: Iterable[int]) -> list[Goal]:
        """The goals of the tasks with an id. Those of the set's tasks come in each of `sizes`."""
        named = [goal for goal, _ in self._goals.values()]
        for size in sizes if self.members else ():
            assert self.members
            vectors = vectors_of(self.members.tasks, np.flatnonzero(self.members.has_goal), size)
            named += [Goal(tuple(vector)) for vector in vectors.tolist()]
        return named

    def _derive_skip_reasons(self) -> dict[str, str]:
        """The skip reasons that follow from what the tasks have shown."""
        skip_reasons = {}
        if self.limit is None:
            skip_reasons["budget"] = "needs the task set or a maximum number of tasks"
        elif self._unlabelled_goals and not any(
            any(goal.values) for goal, _ in self._unlabelled_goals.values()
        ):
            skip_reasons["budget"] = (
                "every goal without an id is zero, as a hidden goal is observed"
            )
        if self.reference is None:
            skip_reasons["membership"] = "needs the task set"
        elif self._unmatched_labels:
            skip_reasons["membership"] = (
                "needs goals, because the data's task ids are not metabench's"
            )
        elif self._lookups[2] > sum(self._lookups) / 2:
            skip_reasons["membership"] = (
                "the goals are too coarse to tell the set's tasks from others"
            )
            skip_reasons |= {"budget": skip_reasons["membership"]} if self._unlabelled_goals else {}
        if self._count_without_goal() or not self._task_count():
            skip_reasons["goal"] = "needs both an id and a goal for every task"
        return skip_reasons

    def _describe_membership(self) -> str:
        if not (self.reference and self.members):
            return ""
        tasks, other = self.reference.tasks, self.reference.other_split
        if any(self._lookups):
            return f"every goal, at its precision, is in {tasks.describe()}"
        moved = [
            f"; {count} of those seen came from a {split} split"
            for split, count in sorted(self.members.origins.items(), key=str)
            if split not in (None, tasks.split or "train")
        ]
        apart = f"; no {other} task" if other and self.reference.apart else ""
        return f"every task is in {tasks.describe()}{''.join(moved) or apart}"

    def _check_task(self, task: Name, split: str | None, where: str) -> bool:
        reference, new = self.reference, task not in self._tasks
        if new and self._task_count() == self.limit:
            self.excess = where
        self._tasks.setdefault(task, where)
        if reference and not is_id(task, reference):
            if new:
                self._unmatched_labels[task] = None
            if split and split in (reference.other_split or "") and reference.apart:
                self._record_foreign(task, f"task {task}", where, True, " by the log's own account")
        elif reference and new:
            self._record_foreign(task, f"task {task}", where, reference.is_other(task))
        return new

    def _check_own_goal(self, position: int, goal: Goal, where: str) -> None:
        assert self.reference
        tasks, at = self.reference.tasks, np.array([position])
        own = vectors_of(tasks, at, len(goal.values)).tolist()
        if not any(goal.matches(Goal(tuple(vector))) for vector in own):
            task, right = tasks[position], Goal(tuple(tasks[position].goal.tolist()))
            if not goal.matches(right):
                self._check_size(goal, where)
                wrong = f"task {task.id} has the goal {right}, but shows {goal} at {where}"
                self.violations.setdefault("goal", wrong)

    def _check_goal(self, task: Name, goal: Goal, where: str) -> bool:
        known, place = self._goals.get(task, (None, None))
        if goal == known:
            return False
        if self.reference and not is_id(task, self.reference):
            self._unmatched_labels.pop(task, None)
            self._look_up(task, f"task {task} with the goal {goal}", goal, where)
        self.checked.add("goal")
        if known and not goal.matches(known):
            two = f"task {task} shows two goals: {known} at {place}; {goal} at {where}"
            self.violations.setdefault("goal", two)
        elif known is None or sum(goal.slack) < sum(known.slack):
            self._goals[task] = goal, where
            return True
        return False

    def _check_start(self, task: Name, start: int, where: str) -> bool:
        self.checked.add("start")
        new = task not in self._starts
        if self._starts.setdefault(task, start) != start:
            self._record_second_start(task, where)
        return new

    def _record_second_start(self, task: Name, where: str) -> None:
        two = f"task {task} shows two start states, the second at {where}"
        self.violations.setdefault("start", f"random_init is off, but {two}")

    def _check_unlabelled_goal(self, goal: Goal, where: str) -> bool:
        key = tuple(f"{round(value, 9) + 0.0:.8g}" for value in goal.values)
        if key in self._unlabelled_goals or (self._full() and self._foreign_tasks):
            return False
        if self.reference:
            self._look_up(key, f"the goal {goal}", goal, where)
        return not self._full() and bool(self._unlabelled_goals.setdefault(key, (goal, where)))

    def _full(self) -> bool:
        return len(self._unlabelled_goals) > max(MAX_GOALS, 2 * (self.limit or 0))

    def _look_up(self, key: object, subject: str, goal: Goal, where: str) -> None:
        assert self.reference
        self._check_size(goal, where)
        own, other = self.reference.matching(goal), self.reference.matching(goal, other=True)
        self._lookups[own] += 1
        self.checked.add("membership")
        if not own:
            self._record_foreign(key, subject, where, bool(other))
        elif other:
            both = f"the goal {goal} at {where} fits a {self.reference.other_split} task too"
            self.skip_reasons.setdefault("membership", both)

    def _check_size(self, goal: Goal, where: str) -> None:
        assert self.reference
        if not self.reference.fits(goal.values):
            goals, params = (" or ".join(map(str, sorted(s))) for s in self.reference.sizes)
            raise ConfigError(
                f"the goal {goal} at {where} has {len(goal.values)} of the {goals} numbers that "
                f"goals have in {self.reference.tasks.describe()}, whose task parameters have "
                f"{params}. Check the task set, and the goal's columns."
            )

    def _record_foreign(
        self, key: object, subject: str, where: str, other: bool, why: str = ""
    ) -> None:
        assert self.reference
        split = self.reference.other_split if other else None
        self._foreign_tasks[key] = split is not None
        cause = f": it is a {split} task{why}" if split else ""
        self.violations.setdefault("membership", self._describe_foreign(subject, where) + cause)

    def _describe_foreign(self, subject: str, where: str) -> str:
        assert self.reference
        return f"{subject} at {where} is not in {self.reference.tasks.describe()}"


def _check_episode_rule(
    episodes: Episodes, violations: dict[str, str], checked: set[str], skip_reasons: dict[str, str]
) -> None:
    if skip_reason := episodes.skip_reason():
        skip_reasons.setdefault("episode", skip_reason)
    elif episodes.change:
        violations.setdefault("episode", episodes.change)
    else:
        checked.add("episode")
