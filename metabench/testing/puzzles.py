"""The six rules that prove a puzzle, each checked by running it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from metabench._util.arrays import Array, Bools, Floats
from metabench.benchmarks.suites import MT1
from metabench.envs.vector import VectorEnv, make_vec
from metabench.errors import ConfigError
from metabench.evaluation.floors import by_episode, explorer_curve, floor
from metabench.runtime import divergence
from metabench.runtime.policies import expert
from metabench.tabletop import CLOSE, OPEN, Puzzle
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet
from metabench.testing.contract import PASSED, ContractError
from metabench.testing.strategies import FamilyLike, member_of

SOLVED, FOUND_OUT, NEAR_THE_CURVE = 0.99, 0.95, 0.05
_REPLAYED, _GUESSES, _SCRIPTS, _MANY = 30, 3, 6, 400
"""Numbers of tasks whose experts are replayed, of a cheat's first guesses, of random scripts, and of
tasks on which a curve is measured."""

_Act = Callable[[int, Floats], Array]
"""Actions `(4,)` or `(slots, 4)`, from the step's number and the observations `(slots, any)`."""


class _Episode(NamedTuple):
    """Arrays `(steps, slots, ...)`. The observations are those after each step."""

    actions: Array
    obs: Floats
    rewards: Floats
    success: Bools


@divergence.forbidden()
def check_puzzle(family: FamilyLike, **options: Any) -> dict[str, str]:
    """Check a registered `Puzzle` against all six rules, and raise `ContractError` for all that break.

    Args:
        family: its name, or its class.
        options: the family's options.

    Returns:
        "passed" for each rule.
    """
    broken: dict[str, str] = {}
    for rule in _RULES:
        try:
            rule(family, **options)
        except ContractError as error:
            broken |= error.broken
    if broken:
        raise _error(_puzzle(family, options), broken)
    return dict.fromkeys(_RULES.values(), PASSED)


def check_tasks_look_alike(family: FamilyLike, **options: Any) -> None:
    """Under the same actions, all observations and rewards are equal until the attempt is committed."""
    puzzle = _puzzle(family, options)
    committed = puzzle.observation_parts["committed"]
    for random_init in (False, True):
        with _slots(_tasks(puzzle, _REPLAYED, random_init=random_init)) as (envs, tasks):
            first = envs.reset(seed=[0] * len(tasks))[0]
            if (first != first[0]).any() or first[:, committed].any():
                raise _broken(
                    puzzle, check_tasks_look_alike, "they differ or are committed at the start"
                )
            scripts = [*_random_scripts(), *map(_follows, tasks[:_SCRIPTS])]
            for seed, script in enumerate(scripts):
                _, obs, rewards, _ = _play(envs, script, seed)
                differ = (obs != obs[:, :1]).any(axis=(1, 2)) | np.ptp(rewards, axis=1).astype(bool)
                if (early := differ & ~obs[:, :, committed].all(axis=(1, 2))).any():
                    cause = f"they differ after step {early.argmax() + 1}, before all are committed"
                    raise _broken(puzzle, check_tasks_look_alike, cause)


def check_successes_exclude(family: FamilyLike, **options: Any) -> None:
    """No task's expert actions, replayed on all the others, solve more than the floor allows."""
    puzzle = _puzzle(family, options)
    with _slots(_tasks(puzzle, _REPLAYED)) as (envs, tasks):
        policy = expert(tasks)
        recorded = _play(envs, lambda _, obs: policy(obs, None)).actions
        for number, task in enumerate(tasks):
            episode = _play(envs, _replays(recorded[:, number]))
            _stays_at_the_floor(tasks, episode, check_successes_exclude, f"the expert of {task!r}")
        for script in _random_scripts():
            _stays_at_the_floor(
                tasks, _play(envs, script), check_successes_exclude, "a random script"
            )


def check_one_attempt(family: FamilyLike, **options: Any) -> None:
    """Trying again within the episode gains nothing, and nor does trying two things at once.

    A cheat makes one task's attempt. Wherever an observation departs from that task's, it is told the
    truth and tries again: at once, from above, after seizing the object, or after thrashing about at
    full force. It has four times the usual horizon.
    """
    puzzle = _puzzle(family, options)
    with _slots(_tasks(puzzle, _REPLAYED, horizon=4 * puzzle.horizon)) as (envs, tasks):
        for guess in np.unique(np.linspace(0, len(tasks) - 1, _GUESSES).astype(int)).tolist():
            for name, interlude in _interludes(puzzle).items():
                episode = _play(envs, _SecondTry(tasks, guess, interlude))
                _stays_at_the_floor(tasks, episode, check_one_attempt, f"a second try {name}")
            for grip in (None, OPEN):
                episode = _play(envs, _between(tasks[guess - 1], tasks[guess], grip))
                _stays_at_the_floor(tasks, episode, check_one_attempt, "two attempts at once")


def check_solvable(family: FamilyLike, **options: Any) -> None:
    """The expert ends solved in 99% of its episodes or more, on ten seeds, also under `random_init`."""
    puzzle = _puzzle(family, options)
    for random_init in (False, True):
        solved = []
        for seed in range(10):
            with _slots(_tasks(puzzle, 50, seed, random_init=random_init)) as (envs, tasks):
                policy = expert(tasks)
                solved += [_play(envs, lambda _, obs, p=policy: p(obs, None), seed).success[-1]]  # type: ignore[misc]
        if (share := np.mean(solved)) < SOLVED:
            cause = f"with {random_init=}, the expert ends solved in only {share:.1%}"
            raise _broken(puzzle, check_solvable, cause)


def check_discoverable(
    family: FamilyLike, *, curve: Sequence[float] | None = None, **options: Any
) -> None:
    """The explorer solves 95% of the tasks or more in the last episode of a trial.

    Args:
        curve: the share `(trial_episodes,)` that it should solve in each episode, to 5 points.
    """
    puzzle = _puzzle(family, options)
    if curve is not None and len(curve) != puzzle.trial_episodes:
        raise ConfigError(f"the curve needs {puzzle.trial_episodes} episodes, got {len(curve)}")
    for random_init in (False, True):
        found = explorer_curve(
            _tasks(puzzle, _MANY, random_init=random_init), puzzle.trial_episodes, 1
        )
        off = curve is not None and np.abs(found - curve).max() > NEAR_THE_CURVE
        if off or found[-1] < FOUND_OUT:
            shares = ", ".join(f"{share:.0%}" for share in found)
            raise _broken(
                puzzle, check_discoverable, f"with {random_init=}, the explorer solves {shares}"
            )


def check_memory_counts(family: FamilyLike, **options: Any) -> None:
    """The explorer, with its memory wiped before each episode, scores no more than the floor."""
    puzzle = _puzzle(family, options)
    tasks = _tasks(puzzle, _MANY)
    best = by_episode(_Forgetful(puzzle), tasks, min(puzzle.trial_episodes, 3), 1).max()
    _within_the_floor(list(tasks), best, check_memory_counts, "the explorer without its memory")


_RULES: dict[Callable[..., None], str] = {
    check_tasks_look_alike: "tasks look alike",
    check_successes_exclude: "successes exclude each other",
    check_one_attempt: "one attempt",
    check_solvable: "it can be solved",
    check_discoverable: "it can be found out",
    check_memory_counts: "memory is what counts",
}


def _puzzle(family: FamilyLike, options: dict[str, Any]) -> Puzzle:
    kind = member_of(family, options).kind
    puzzle = kind.family
    if not isinstance(puzzle, Puzzle):
        raise ConfigError(f"{puzzle.name} is not a metabench.tabletop.Puzzle")
    if kind.physics:
        raise ConfigError(f"{kind!r} has no floor: its physics tells its tasks apart")
    return puzzle


def _tasks(puzzle: Puzzle, count: int, seed: int = 0, **rules: Any) -> TaskSet:
    # One side alone may take a finite space whole.
    tasks = MT1(puzzle.name, seed, tasks_per_family=count, **puzzle.options, **rules).train_tasks
    tasks = tasks.replace(goal_visible=False)
    return tasks[np.unique(np.linspace(0, len(tasks) - 1, count).astype(int))]


def _error(puzzle: Puzzle, broken: dict[str, str]) -> ContractError:
    lines = "".join(f"\n  {name}: {reason}" for name, reason in broken.items())
    return ContractError(f"{puzzle.name} is not a sound puzzle:{lines}", broken)


def _broken(puzzle: Any, rule: Callable[..., None], cause: str) -> ContractError:
    return _error(puzzle, {_RULES[rule]: cause})


def _stays_at_the_floor(
    tasks: list[Task], episode: _Episode, rule: Callable[..., None], who: str
) -> None:
    _within_the_floor(tasks, episode.success.any(axis=0).mean(), rule, who)


def _within_the_floor(tasks: list[Task], share: float, rule: Callable[..., None], who: str) -> None:
    allowed = floor(tasks) or 0.0
    if share > allowed + 1e-9:
        cause = f"{who} solves {share:.0%} of {len(tasks)} tasks, whose floor is {allowed:.0%}"
        raise _broken(tasks[0].definition, rule, cause)


@contextlib.contextmanager
def _slots(tasks: TaskSet) -> Iterator[tuple[VectorEnv, list[Task]]]:
    with make_vec(tasks, len(tasks), threads=1) as envs:
        envs.set_task(list(tasks))
        yield envs, list(tasks)


@divergence.forbidden()
def _play(envs: VectorEnv, act: _Act, seed: int = 0) -> _Episode:
    """One episode in every slot, from the same start."""
    obs, steps = envs.reset(seed=[seed] * envs.num_envs)[0], []
    for step in range(envs.tasks.horizon):
        actions = np.broadcast_to(act(step, obs), (envs.num_envs, 4))
        obs, rewards, _, _, info = envs.step(actions)
        steps.append((actions, obs, rewards, info["success"]))
    return _Episode(*map(np.array, zip(*steps, strict=True)))


def _replays(actions: Array) -> _Act:
    return lambda step, _: actions[step]


def _follows(task: Task) -> _Act:
    """What the expert of `task` does in the first slot, for all."""
    policy = expert(task)
    return lambda _, obs: policy(obs[0], None)


def _between(one: Task, other: Task, grip: float | None) -> _Act:
    scripts = _follows(one), _follows(other)

    def act(step: int, obs: Floats) -> Array:
        action = (scripts[0](step, obs) + scripts[1](step, obs)) / 2
        return action if grip is None else np.append(action[:3], grip)

    return act


def _random_script(seed: int, held: int, full_force: bool = False) -> _Act:
    def act(step: int, _: Floats) -> Array:
        action = np.random.default_rng([seed, step // held]).uniform(-1, 1, 4)
        return np.sign(action) if full_force else action

    return act


def _random_scripts() -> list[_Act]:
    return [_random_script(seed, 1 + seed % 3, seed % 2 == 1) for seed in range(_SCRIPTS)]


def _interludes(puzzle: Puzzle) -> dict[str, list[_Act]]:
    """What a cheat does before its second try, step by step."""
    hand, thing = (puzzle.observation_parts[f"{name}.position"] for name in ("hand", "object"))

    def go(grip: float, upward: bool = False) -> _Act:
        def act(_: int, obs: Floats) -> Array:
            way = (
                np.tile((0.0, 0.0, 1.0), (len(obs), 1)) if upward else obs[:, thing] - obs[:, hand]
            )
            return np.column_stack([(15 * way).clip(-1, 1), np.full(len(obs), grip)])

        return act

    rise = [go(CLOSE, upward=True)] * 4
    return {
        "at once": [],
        "from above": rise,
        "after seizing the object": [go(OPEN)] * 7 + [go(CLOSE)] * 3 + rise,
        "after thrashing about": [_random_script(0, 3, full_force=True)] * puzzle.horizon + rise,
    }


class _SecondTry:
    def __init__(self, tasks: list[Task], guess: int, interlude: list[_Act]) -> None:
        self._guess, self._interlude = guess, interlude
        self._first, self._told = expert(tasks[guess]), expert(tasks)
        self._steps_known = np.zeros(len(tasks), int)

    def __call__(self, step: int, obs: Floats) -> Array:
        self._steps_known += (self._steps_known > 0) | (obs != obs[self._guess]).any(axis=1)
        stages = [lambda _, obs: self._first(obs, None), *self._interlude]
        actions: Array = self._told(obs, None)
        for stage in np.unique(self._steps_known[self._steps_known < len(stages)]):
            actions = np.where(
                (self._steps_known == stage)[:, None], stages[stage](step, obs), actions
            )
        return actions


class _Forgetful:
    def __init__(self, puzzle: Puzzle) -> None:
        self._explorer, self._time_left = puzzle.explorer(), puzzle.observation_parts["time_left"]

    def __call__(self, obs: Floats, rng: np.random.Generator) -> Floats:
        if (obs[..., self._time_left] == 1).all():
            self._explorer.reset()
        return self._explorer(obs, rng)
