"""What the verifier found."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from metabench._util import arguments, frames
from metabench._util.notebook import HasCard
from metabench._util.text import counted, printable

FORMAT = 1
RULES = ("budget", "membership", "assignment", "goal", "episode", "start")
PASSED, BROKEN, NOT_CHECKED = "passed", "broken", "not checked"


@dataclasses.dataclass(frozen=True)
class Violation:
    """A broken rule. The message names the first place in the data that broke it.

    Attributes:
        rule: the name of the rule, such as "budget".
        message: what broke the rule, and where in the data.
    """

    rule: str
    message: str

    def __str__(self) -> str:
        return f"{self.rule}: {self.message}"


@dataclasses.dataclass(frozen=True, repr=False)
class Report(HasCard):
    """The state of every rule. `mb.verify` merges a list of reports into one.

    Attributes:
        unique_tasks: how many distinct tasks the data shows.
        lower_bound: whether there may be more than `unique_tasks`, because only goals told the
            tasks apart.
        max_tasks: how many distinct tasks are allowed, or None if no limit is known.
        rules: the state of each rule, which is "passed", "broken" or "not checked".
        details: for each rule, a sentence that says what held, what broke, or what the data lacks.
        task_set: a phrase that names the set that the data was checked against.
        randomized: the names of the randomized parameters.
        notes: anything else that a reader of the results should know.
        logs: for each log that was read, its `path`, its `columns` by meaning, `rows_read`, and
            `rows_left_out` by reason.
    """

    unique_tasks: int
    lower_bound: bool
    max_tasks: int | None
    rules: dict[str, str]
    details: dict[str, str]
    task_set: str | None
    randomized: tuple[str, ...]
    notes: tuple[str, ...]
    # What was seen of each task, and where: merging needs more than the verdicts.
    _evidence: Iterable[tuple[Sequence[Any], str]] = dataclasses.field(compare=False)
    logs: tuple[dict[str, Any], ...] = ()
    # The columns of `TaskRows` for the set's own tasks, which `_evidence` leaves out.
    _members: Iterable[Any] = dataclasses.field(default=(), compare=False)
    # What kept a rule from being checked, whatever the task set. Older pickles have None.
    _skip_reasons: Mapping[str, str] | None = dataclasses.field(default=None, compare=False)

    @property
    def ok(self) -> bool:
        """Whether no rule was broken and at least one was checked."""
        return BROKEN not in self.rules.values() and PASSED in self.rules.values()

    @property
    def violations(self) -> list[Violation]:
        """One entry for each broken rule."""
        broken = (rule for rule, status in self.rules.items() if status == BROKEN)
        return [Violation(rule, self.details[rule]) for rule in broken]

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data, as `metabench verify --json` prints it."""
        return {
            "format": FORMAT,
            "ok": self.ok,
            "unique_tasks": self.unique_tasks,
            "lower_bound": self.lower_bound,
            "max_tasks": self.max_tasks,
            "task_set": self.task_set,
            "violations": [dataclasses.asdict(violation) for violation in self.violations],
            "rules": dict(self.rules),
            "details": dict(self.details),
            "randomized": list(self.randomized),
            "notes": list(self.notes),
            "logs": list(self.logs),
        }

    def to_frame(self) -> frames.DataFrame:
        """A pandas row for each of the six rules: `rule`, `status` and `details`."""
        return frames.frame(
            [{"rule": r, "status": self.rules[r], "details": self.details[r]} for r in RULES]
        )

    def _headline(self) -> str:
        count = f"{self.unique_tasks} unique task{'' if self.unique_tasks == 1 else 's'}"
        allowed = "" if self.max_tasks is None else f" of {self.max_tasks} allowed"
        bound = " (a lower bound)" if self.lower_bound else ""
        return f"{verdict(self.rules)}: {count}{allowed}{bound}"

    def __str__(self) -> str:
        lines = [self._headline()]
        lines += [f"  {rule:<11} {self.rules[rule]:<12} {self.details[rule]}" for rule in RULES]
        if self.randomized:
            lines.append(f"Randomized: {', '.join(self.randomized)}")
        lines += map(describe_log, self.logs)
        lines += [f"Note: {note}" for note in self.notes]
        # Names come from users' files, and must not act as terminal escape codes.
        return "\n".join(map(printable, lines))

    def __repr__(self) -> str:
        return f"<Report {self._headline()}>"

    def __bool__(self) -> bool:
        """`ok`, so that `assert mb.verify(...)` cannot pass on broken data."""
        return self.ok


def describe_log(log: Mapping[str, Any]) -> str:
    """A line that says which rows and columns of a log were read."""
    columns = (f"{role} from {arguments.quoted(names)}" for role, names in log["columns"].items())
    return f"Read {counted(log['rows_read'], 'row')} of {log['path']}: {'; '.join(columns)}"


def verdict(rules: Mapping[str, str]) -> str:
    """The states of all rules in a word: OK, NOTHING CHECKED, or BROKEN and which."""
    if broken := [rule for rule, status in rules.items() if status == BROKEN]:
        return f"BROKEN ({', '.join(broken)})"
    if PASSED not in rules.values():
        return "NOTHING CHECKED"
    return "OK (budget not checked)" if rules.get("budget") == NOT_CHECKED else "OK"
