"""The six rules, over the table of steps."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

from metabench.errors import ConfigError
from metabench.runtime.rollouts import unread_families
from metabench.verification.episodes import Episodes
from metabench.verification.goals import Goal, Reference, distinct, is_id, parameter_vectors
from metabench.verification.report import BROKEN, NOT_CHECKED, PASSED, RULES
from metabench.verification.steps import NO_TASK, Name, Record, Steps, label_kind

MAX_GOALS = 100_000
"""Past this many and twice the budget, goals without an id are no longer told apart."""
NO_GET_TASK = "has no get_task, so nothing shows the tasks that it ran"
_MAX_CACHED = 50_000


class Rules:
    """What is known of every task so far. A rule passes only if all the data was tested on it.

    Attributes:
        evidence: each record that showed something new, as plain data with its place. The list only
            grows, so a report can refer to a part of it, and replaying it rebuilds the tasks.
        violations: the first violation of each rule.
        checked: the rules that some data was tested on.
        skip_reasons: for a rule that other data could not be tested on, the reason.
    """

    def __init__(self, reference: Reference | None, limit: int | None) -> None:
        self.reference = reference
        self.limit = limit
        self.evidence: list[tuple[list[Any], str]] = []
        self.violations: dict[str, str] = {}
        self.checked: set[str] = set()
        self.skip_reasons: dict[str, str] = {}
        self._tasks: dict[Name, str] = {}
        self._goals: dict[Name, tuple[Goal, str]] = {}
        self._starts: dict[Name, tuple[Name, str]] = {}
        self._unlabelled_goals: dict[tuple[str, ...], tuple[Goal, str]] = {}
        self._unmatched_labels: dict[Name, None] = {}
        self._foreign_tasks: dict[object, bool] = {}
        self._origins: Counter[str | None] = Counter()
        self._lookups: list[int] = [0, 0, 0]  # By how many of the set's goals they matched.
        self._has_ids = False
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
                self.skip_reasons.setdefault("start", "needs both task ids and start ids")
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
        if task is None:
            is_new = [goal is not None and self._check_unlabelled_goal(goal, where)]
        else:
            is_new = [
                self._check_task(task, None if goal else record.split, where),
                goal is not None and self._check_goal(task, goal, where),
                start is not None and self._check_start(task, start, where),
            ]
        if any(is_new):
            self.evidence.append((Record(task, goal, start).plain(), where))

    def label_kinds(self) -> set[str]:
        """What `label_kind` says of the tasks so far."""
        return set(map(label_kind, self._tasks))

    def skip_unverifiable(self, families: Iterable[str]) -> None:
        """Skip the rules for families that report the task they were given, whatever they ran."""
        for family in families:
            for rule in ("budget", "membership", "goal", "episode"):
                self.skip_reasons[rule] = f"{family} {NO_GET_TASK}"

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
        if self.reference and self._has_ids and self._unmatched_labels:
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
        places = (
            list(self._tasks.values()) if self._unlabelled_goals or len(self._tasks) > limit else []
        )
        if self._unlabelled_goals:
            named = [goal for goal, _ in self._goals.values()]
            goals, wheres = zip(*self._unlabelled_goals.values(), strict=True)
            kept, unsure = distinct([*named, *goals])
            # A task whose goal was never shown may own one of the goals without a task.
            new = len(kept) - len(distinct(named)[0]) - (len(self._tasks) - len(named))
            places += [wheres[at - len(named)] for at in kept[len(kept) - max(new, 0) :]]
        count, skip_reason = len(places) or len(self._tasks), None
        if count + unsure > limit or self._full():
            skip_reason = (
                f"there are {count} to {count + unsure} goals, as short ones such as 0.51 may be "
                "roundings of longer ones such as 0.512: log task ids, or more digits"
            )
        return count, places[int(limit)] if count > limit else None, skip_reason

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
        if len(self._goals) < len(self._tasks) or not self._goals:
            skip_reasons["goal"] = "needs both an id and a goal for every task"
        return skip_reasons

    def _describe_membership(self) -> str:
        if self.reference is None:
            return ""
        tasks, other = self.reference.tasks, self.reference.other_split
        if any(self._lookups):
            return f"every goal, at its precision, is in {tasks.describe()}"
        moved = [
            f"; {count} of those seen came from a {split} split"
            for split, count in self._origins.items()
            if split not in (None, tasks.split or "train")
        ]
        apart = f"; no {other} task" if other and self.reference.apart else ""
        return f"every task is in {tasks.describe()}{''.join(moved) or apart}"

    def _check_task(self, task: Name, split: str | None, where: str) -> bool:
        reference, new = self.reference, task not in self._tasks
        self._tasks.setdefault(task, where)
        if reference and not is_id(task, reference):
            if new:
                self._unmatched_labels[task] = None
            if split and split in (reference.other_split or "") and reference.apart:
                self._record_foreign(task, f"task {task}", where, True, " by the log's own account")
        elif reference and new:
            self._has_ids = True
            self.checked.add("membership")
            if (member := reference.find(int(task))) is None:
                self._record_foreign(task, f"task {task}", where, task in reference.tasks.other_ids)
            else:
                self._origins[member.split] += 1
                self.skip_unverifiable(unread_families([member]))
        return new

    def _check_goal(self, task: Name, goal: Goal, where: str) -> bool:
        known, place = self._goals.get(task, (None, None))
        if goal == known:
            return False
        if self.reference and not is_id(task, self.reference):
            self._unmatched_labels.pop(task, None)
            self._look_up(task, f"task {task} with the goal {goal}", goal, where)
        elif self.reference and (member := self.reference.find(int(task))):
            own = Goal(tuple(member.goal.tolist()))
            others = parameter_vectors(member, len(goal.values))
            if not (goal.matches(own) or any(goal.matches(Goal(tuple(each))) for each in others)):
                self._check_size(goal, where)
                wrong = f"task {task} has the goal {own}, but shows {goal} at {where}"
                self.violations.setdefault("goal", wrong)
        self.checked.add("goal")
        if known and not goal.matches(known):
            two = f"task {task} shows two goals: {known} at {place}; {goal} at {where}"
            self.violations.setdefault("goal", two)
        elif known is None or sum(goal.slack) < sum(known.slack):
            self._goals[task] = goal, where
            return True
        return False

    def _check_start(self, task: Name, start: Name, where: str) -> bool:
        self.checked.add("start")
        new = task not in self._starts
        first, place = self._starts.setdefault(task, (start, where))
        if start != first:
            two = f"task {task} shows two start states: {first} at {place}; {start} at {where}"
            self.violations.setdefault("start", f"random_init is off, but {two}")
        return new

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
