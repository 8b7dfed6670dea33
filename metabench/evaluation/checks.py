"""Whether a family is sound: it can be solved, not by accident, and it survives a stress test."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Array, Floats
from metabench.benchmarks.benchmark import Benchmark
from metabench.benchmarks.suites import ML1
from metabench.envs.vector import make_vec
from metabench.errors import SimulationError
from metabench.evaluation.audit import Audit, audit
from metabench.evaluation.players import Scorer, SpaceChecker
from metabench.runtime import divergence
from metabench.runtime.policies import ActionRules, Policy, RandomPolicy, ZeroPolicy, expert
from metabench.tasks.registry import find_family
from metabench.tasks.splits import TASKS_PER_FAMILY
from metabench.tasks.task import Task, task_rows, tasks_from_rows
from metabench.tasks.task_set import TaskSet, check_size

SEEDS = 4
"""The fewest benchmark seeds that the tasks are spread over."""
STRESS_STEPS = 500
_FLIP = 0.03
"""The chance in each step that a full-force action changes sign: it has time to hit something."""

POLICIES = {
    "expert": "expert",
    "expert_random_init": "expert, random_init",
    "goal_blind": "goal-blind expert",
    "zero": "do nothing",
    "random": "random",
}
"""The runs that are scored, by their field in `FamilyCheck`, with their headings."""
EXPERT_SUCCESS, EXPERT_FINAL_SUCCESS, RANDOM_SUCCESS = 0.98, 0.95, 0.1


@dataclass(frozen=True)
class Score:
    """A policy's means over the episodes, as in `Scores` but without intervals."""

    success: float | None
    final_success: float | None
    mean_return: float


@dataclass(frozen=True)
class FamilyCheck:
    """What `check_family` measured. A score is None if its run diverged, or could not be made.

    Attributes:
        tasks: the distinct tasks. A small task space has fewer than there are `episodes`.
        goal_blind: the expert, told the mean training task in place of the true one.
        expert_ahead: the share of episodes in which the expert's return is above both baselines'.
        faults: what is broken: a simulation diverged, or an observation left its space.
        audit: what adaptation the tasks demand; None for a family with faults.
    """

    family: str
    options: Mapping[str, Any]
    tasks: int
    episodes: int
    has_expert: bool
    has_success: bool
    has_random_init: bool
    expert: Score | None
    expert_random_init: Score | None
    goal_blind: Score | None
    zero: Score | None
    random: Score | None
    expert_ahead: float | None
    faults: tuple[str, ...]
    audit: Audit | None

    @property
    def ok(self) -> bool:
        """Whether there are no `faults`."""
        return not self.faults

    @property
    def remarks(self) -> tuple[str, ...]:
        """The tabletop families' standards that this one misses. A bandit does so by design."""
        floor = self.audit and self.audit.floor  # A puzzle's attempt may be lucky.
        standards = [
            ("the expert", self.expert, EXPERT_SUCCESS, 1.0),
            ("the expert under random_init", self.expert_random_init, EXPERT_SUCCESS, 1.0),
            ("doing nothing", self.zero, 0.0, 0.0),
            ("the random policy", self.random, 0.0, max(RANDOM_SUCCESS, floor or 0)),
        ]
        remarks = []
        for who, score, least, most in standards:
            if score is None or score.success is None or score.final_success is None:
                continue
            if not least <= score.success <= most:
                remarks.append(f"{who} succeeds in {score.success:.1%} of the episodes")
            elif least and score.final_success < EXPERT_FINAL_SUCCESS:
                remarks.append(f"{who} ends only {score.final_success:.1%} of the episodes solved")
        if self.expert_ahead is not None and self.expert_ahead < 1 - (floor or 0):
            remarks.append(
                f"the expert's return is above both baselines' in only {self.expert_ahead:.1%} of "
                "the episodes"
            )
        return tuple(remarks)

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain data for JSON."""
        audited = self.audit and self.audit.to_dict()
        return {
            **dataclasses.asdict(self),
            "audit": audited,
            "remarks": self.remarks,
            "ok": self.ok,
        }


@divergence.forbidden()
def check_family(
    name: str,
    *,
    options: Mapping[str, Any] | None = None,
    tasks: int = 200,
    threads: int | None = None,
    within: Benchmark | None = None,
) -> FamilyCheck:
    """Run the expert, the goal-blind expert and two baselines on a family, a stress test and the audit.

    Each policy runs one episode on each of `tasks` test tasks, from several seeds of `mb.ML1`. The
    result is the same every time.

    Args:
        options: those of `mb.ML1`, such as `horizon` or the family's own.
        threads: a cap on the simulator's threads.
        within: a benchmark whose own tasks of the family to use, in place of ML1's.
    """
    chosen, task_set, mean_task = pick_tasks(name, tasks, options, within)
    family = mean_task.definition
    with_expert, varied = family.has_expert, task_set.replace(random_init=family.has_random_init)
    runs: dict[str, tuple[TaskSet, Policy]] = {}
    if with_expert:
        runs["expert"] = task_set, expert(chosen)
        runs["goal_blind"] = task_set, expert(mean_task)
        if varied.random_init:
            runs["expert_random_init"] = varied, expert(chosen)
    runs |= {"zero": (task_set, ZeroPolicy(task_set)), "random": (task_set, RandomPolicy(task_set))}

    faults, scores, returns = [], {}, {}
    for run, (rules, policy) in runs.items():
        try:
            scores[run], returns[run] = score_policy(policy, rules, chosen, threads)
        except SimulationError as error:
            faults.append(f"in the run {run!r}, {error}")
    endless = varied.replace(horizon=STRESS_STEPS)
    for kind, policy in (("random", RandomPolicy(endless)), ("full-force", _FullForce(endless))):
        if fault := _stress(policy, endless, chosen, threads):
            faults.append(f"under {kind} actions, {fault}")

    try:
        audited = None if faults else audit_family(name, tasks, options, within, threads)
    except SimulationError as error:
        audited, faults = None, [f"in the audit, {error}"]

    ahead = None
    if returns.keys() >= {"expert", "zero", "random"}:
        ahead = float(np.mean(returns["expert"] > np.maximum(returns["zero"], returns["random"])))
    return FamilyCheck(
        family=family.name,
        options=dict(family.options),
        tasks=len(task_set),
        episodes=len(chosen),
        has_expert=with_expert,
        has_success=family.has_success,
        has_random_init=varied.random_init,
        expert_ahead=ahead,
        faults=tuple(faults),
        audit=audited,
        **{run: scores.get(run) for run in POLICIES},
    )


def pick_tasks(
    name: str, count: int, options: Mapping[str, Any] | None = None, within: Benchmark | None = None
) -> tuple[list[Task], TaskSet, Task]:
    """`count` test tasks taken from several seeds in turn, their set, and the mean training task."""
    training, testing, rules = _sides(name, count, options, within)
    training, testing = training or testing, testing or training
    chosen = list(itertools.islice(itertools.cycle(testing), count))
    mean_row = task_rows(_like(training[0], training)).mean(axis=0, keepdims=True)
    (mean_task,) = tasks_from_rows(training[0].kind, mean_row)
    return chosen, TaskSet(dict.fromkeys(chosen), **rules), mean_task


def audit_family(
    name: str,
    count: int,
    options: Mapping[str, Any] | None = None,
    within: Benchmark | None = None,
    threads: int | None = None,
) -> Audit:
    """Audit the tasks of `pick_tasks`. A family on only one side of a benchmark is cut in halves."""
    training, testing, rules = _sides(name, count, options, within)
    first = (testing or training)[0]
    training, testing = _like(first, training), _like(first, testing)
    if not (training and testing):
        both = training + testing
        training, testing = both[::2], both[1::2] or both
    elif within is None:
        training = training[: (options or {}).get("tasks_per_family", TASKS_PER_FAMILY)]
    return audit(TaskSet(training, **rules), TaskSet(testing[:count], **rules), threads)


def _sides(
    name: str, count: int, options: Mapping[str, Any] | None, within: Benchmark | None
) -> tuple[list[Task], list[Task], dict[str, Any]]:
    """A family's distinct training tasks, seed after seed; its test tasks; and their rules."""
    check_size(count := arguments.integer("tasks", count))
    if within is None:
        seeds = range(max(SEEDS, math.ceil(count / TASKS_PER_FAMILY)))
        benchmarks = [ML1(name, seed, **(options or {})) for seed in seeds]
        in_turn = zip(*(benchmark.test_tasks for benchmark in benchmarks), strict=True)
        testing = list(dict.fromkeys(itertools.chain.from_iterable(in_turn)))
        training = list(dict.fromkeys(task for each in benchmarks for task in each.train_tasks))
        return training, testing, benchmarks[0].test_tasks.rules
    wanted = find_family(name, options).identity
    training, testing = (
        [task for task in side if task.definition.identity == wanted]
        for side in (within.train_tasks, within.test_tasks)
    )
    return training, testing, within.test_tasks.rules


def _like(task: Task, tasks: list[Task]) -> list[Task]:
    """Those that have the parameters of `task`, which `physics=` may have added to."""
    return [each for each in tasks if each.kind.identity == task.kind.identity]


def score_policy(
    policy: Policy, task_set: TaskSet, tasks: Sequence[Task], threads: int | None = None
) -> tuple[Score, Floats]:
    """The score of one episode on each task, and the episodes' returns `(len(tasks),)`."""
    with make_vec(task_set, len(tasks), threads=threads) as envs:
        envs.set_task(tasks)
        envs._play(scorer := Scorer(envs, policy), episodes=1, seed=0)
    ever, last, returns = scorer.totals
    success, final = (float(x.mean()) if task_set.has_success else None for x in (ever, last))
    return Score(success, final, float(returns.mean())), returns


def _stress(
    policy: Policy, task_set: TaskSet, tasks: Sequence[Task], threads: int | None
) -> str | None:
    """What went wrong in `STRESS_STEPS` steps, if anything did. Episodes that end begin again."""
    with make_vec(task_set, len(tasks), threads=threads) as envs:
        envs.set_task(tasks)
        try:
            envs._play(checker := SpaceChecker(envs, policy, STRESS_STEPS), episodes=None, seed=0)
        except SimulationError as error:
            return str(error)
    if checker.outside_at is None:
        return None
    return f"an observation left the observation space at step {checker.outside_at}"


class _FullForce:
    """Holds every action at one of its bounds, and now and then jumps to the other."""

    def __init__(self, tasks: TaskSet) -> None:
        rules = ActionRules(tasks.definitions[0].action_space, clip=True)
        self._bounds = np.nan_to_num(
            np.broadcast_arrays(rules.low, rules.high), neginf=-1.0, posinf=1.0
        )
        self._zero = ZeroPolicy(tasks)
        self._high: Array | None = None

    def __call__(self, obs: Any, rng: np.random.Generator) -> Array:
        chance = rng.random(self._zero(obs, rng).shape)
        self._high = chance < 0.5 if self._high is None else self._high ^ (chance < _FLIP)
        return np.asarray(np.where(self._high, self._bounds[1], self._bounds[0]))
