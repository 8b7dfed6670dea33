"""What is known about every task seen so far, and the rules that follow from that alone."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

from metabench.rollouts.goals import Goal, GoalIndex
from metabench.rollouts.reference import Reference

Name: TypeAlias = int | str
"""A task's id in metabench, or as a string its label in another library."""

MAX_COUNTED_GOALS = 100_000
"""Past this many and the budget, goals without an id are no longer told apart."""
_MAX_SETTLED = 50_000


class Sighting(NamedTuple):
    """What one step showed. Any part may be missing."""

    task: Name | None
    goal: Goal | None
    start: Name | None = None

    def same_task(self, other: Sighting) -> bool | None:
        """Whether both show one task, by id or else by goal; None if there is no telling."""
        if self.task is not None and other.task is not None:
            return self.task == other.task
        if self.goal is not None and other.goal is not None:
            return self.goal.matches(other.goal)
        return None

    def subject(self) -> str:
        """The task in a message."""
        return f"the goal {self.goal}" if self.task is None else f"task {self.task}"

    def plain(self) -> list[Any]:
        """The sighting as JSON keeps it."""
        goal = self.goal and [list(self.goal.values), list(self.goal.slack)]
        return [self.task, goal, self.start]

    @classmethod
    def from_plain(cls, plain: list[Any]) -> Sighting:
        """The reverse of `plain`."""
        task, goal, start = plain
        return cls(task, goal and Goal(tuple(goal[0]), tuple(goal[1])), start)


class Ledger:
    """Checks `budget`, `membership`, `goal` and `start`, and keeps the verdicts on all rules.

    Attributes:
        facts: each sighting that taught something, with its place. The list only grows, so a
            report can refer to a part of it, and replaying it rebuilds the ledger.
        breaches: the first breach of each rule.
        checked: the rules that some data was tested against.
        outsiders: for each task outside the set, whether it is of the other split.
        lookups: how often membership had to be decided by the goal.
        first_excess: where the first task beyond the budget was seen.
    """

    def __init__(self, reference: Reference | None, limit: int | None) -> None:
        self.reference = reference
        self.limit = limit
        self.facts: list[tuple[Sighting, str]] = []
        self.breaches: dict[str, str] = {}
        self.checked: set[str] = set()
        self.outsiders: dict[Name, bool] = {}
        self.lookups = 0
        self._vague_lookups = 0
        self.first_excess: str | None = None
        self._tasks: set[Name] = set()
        self._goals: dict[Name, tuple[Goal, str]] = {}
        self._starts: dict[Name, tuple[Name, str]] = {}
        self._nameless = GoalIndex()
        self._has_ids = False
        self._first_label: tuple[Name, str] | None = None
        self._settled: set[Sighting] = set()

    @property
    def lower_bound(self) -> bool:
        """Whether some tasks were known by their goals alone."""
        return bool(self._nameless)

    @property
    def too_coarse(self) -> bool:
        """Whether goals so often fit several of the set's that any goal would fit one."""
        return self._vague_lookups > self.lookups / 2

    def count(self) -> int:
        """The number of distinct tasks."""
        if not (self._tasks and self._nameless):
            return len(self._tasks) + len(self._nameless)
        named = GoalIndex()
        for goal, _ in self._goals.values():
            named.add(goal)
        before = len(named)
        for sighting, _ in self.facts:
            if sighting.task is None and sighting.goal:
                named.add(sighting.goal)
        # A task whose goal was never shown may own one of the goals without a task.
        unplaced = len(self._tasks) - len(self._goals)
        return len(self._tasks) + max(0, len(named) - before - unplaced)

    def breach(self, rule: str, message: str) -> None:
        """Record that `rule` is broken, unless it was already."""
        self.breaches.setdefault(rule, message)

    def see(self, sighting: Sighting, where: str) -> None:
        """Check one sighting against the task set and against all earlier ones."""
        if sighting in self._settled:
            return
        task, goal, start = sighting
        if goal and not goal.finite:
            self.breach("goal", f"{sighting.subject()} is not finite at {where}: {goal}")
            goal = None
        if task is not None:
            news = [
                self._see_task(task, where),
                goal is not None and self._see_goal(task, goal, where),
                start is not None and self._see_start(task, start, where),
            ]
        else:
            news = [goal is not None and self._see_nameless(goal, where)]
        if any(news):
            self.facts.append((Sighting(task, goal, start), where))
            seen = max(len(self._tasks), len(self._nameless))
            if self.limit is not None and seen > self.limit and self.first_excess is None:
                self.first_excess = where
        if len(self._settled) >= _MAX_SETTLED:
            self._settled.clear()
        self._settled.add(sighting)

    def _see_task(self, task: Name, where: str) -> bool:
        if task in self._tasks:
            return False
        self._tasks.add(task)
        if self.reference is None:
            return True
        if isinstance(task, str):
            self._first_label = self._first_label or (task, where)
        else:
            self._has_ids = True
            self.checked.add("membership")
            if self.reference.find(task) is None:
                self._outsider(task, f"task {task}", task in self.reference.tasks.other_ids, where)
        if self._has_ids and self._first_label and self._first_label[0] not in self._goals:
            # Among real ids, a label is no other library's way of naming the same tasks.
            label, place = self._first_label
            self._outsider(label, f"task {label}", False, place)
        return True

    def _see_goal(self, task: Name, goal: Goal, where: str) -> bool:
        known = self._goals.get(task)
        if known and goal == known[0]:
            return False
        if self.reference and isinstance(task, str):
            self._look_up(task, f"task {task} with the goal {goal}", goal, where)
        elif self.reference and (member := self.reference.find(int(task))):
            own = Goal(tuple(member.goal.tolist()))
            if not goal.matches(own):
                self.breach("goal", f"task {task} has the goal {own}, but shows {goal} at {where}")
        self.checked.add("goal")
        if known and not goal.matches(known[0]):
            self.breach(
                "goal", f"task {task} shows two goals: {known[0]} at {known[1]}; {goal} at {where}"
            )
            return False
        if known and not goal.finer_than(known[0]):
            return False
        self._goals[task] = goal, where
        return True

    def _see_start(self, task: Name, start: Name, where: str) -> bool:
        self.checked.add("start")
        if task not in self._starts:
            self._starts[task] = start, where
            return True
        first, place = self._starts[task]
        if start != first:
            self.breach(
                "start",
                f"random_init is off, but task {task} shows two start states: {first} at {place}; "
                f"{start} at {where}",
            )
        return False

    def _see_nameless(self, goal: Goal, where: str) -> bool:
        before = len(self._nameless)
        full = before > max(MAX_COUNTED_GOALS, self.limit or 0)
        added = not full and self._nameless.add(goal)
        if self.reference:
            key = f"{goal}" if len(self._nameless) > before or not self.outsiders else None
            self._look_up(key, f"the goal {goal}", goal, where)
        return added

    def _look_up(self, key: Name | None, subject: str, goal: Goal, where: str) -> None:
        assert self.reference
        matches = self.reference.goals_like(goal)
        self.lookups += 1
        self._vague_lookups += matches > 1
        self.checked.add("membership")
        if not matches and key is not None:
            self._outsider(key, subject, self.reference.other_has_goal(goal), where)

    def _outsider(self, key: Name, subject: str, of_other_split: bool, where: str) -> None:
        assert self.reference
        split = self.reference.other_split if of_other_split else None
        self.outsiders[key] = split is not None
        cause = f": it is a {split} task" if split else ""
        self.breach(
            "membership", f"{subject} at {where} is not in {self.reference.tasks.describe()}{cause}"
        )
