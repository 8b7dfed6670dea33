"""The rules that every family must keep, each checked by running it."""

from __future__ import annotations

import copy
import pickle
import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector.utils import iterate

from metabench._util import arguments
from metabench.benchmarks.benchmark import Benchmark
from metabench.benchmarks.members import Member
from metabench.benchmarks.suites import ML1
from metabench.envs.single import Env, make
from metabench.envs.vector import make_vec
from metabench.errors import MetabenchError
from metabench.runtime import divergence
from metabench.runtime.policies import RandomPolicy, expert
from metabench.runtime.rollouts import Rollouts
from metabench.samplers.sampler import Sampler
from metabench.tasks.registry import METAWORLD_PREFIX
from metabench.tasks.task_set import TaskSet
from metabench.testing import effects
from metabench.testing.strategies import FamilyLike, member_of

PASSED = "passed"
_STEPS = 12


class ContractError(MetabenchError, AssertionError):
    """A family broke rules of the contract.

    Attributes:
        broken: the cause of each broken rule, by the rule's name.
    """

    def __init__(self, message: str, broken: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.broken = broken or {}


class _Broken(Exception):
    """The family breaks a rule."""


class _NotApplicable(Exception):
    """A rule cannot be exercised on this family."""


@divergence.forbidden()
def check_contract(
    family: FamilyLike, *, skip: Collection[str] = (), **options: Any
) -> dict[str, str]:
    """Check a registered family against every rule, and raise `ContractError` for all that break.

    Args:
        family: its name, or its class.
        skip: names of rules to leave out, such as "copies" for a simulator that cannot be pickled.
        options: the family's options, and `physics=` as in `mb.ML1`.

    Returns:
        For each rule, "passed" or why it was not exercised.
    """
    skip = [skip] if isinstance(skip, str) else skip
    for name in skip:
        arguments.one_of("a rule to skip", name, RULES)
    member = member_of(family, options)
    results, broken, cause = {}, {}, None
    for name, rule in RULES.items():
        try:
            if name in skip:
                raise _NotApplicable("it was skipped")
            rule(member)
            results[name] = PASSED
        except _NotApplicable as reason:
            results[name] = f"not checked: {reason}"
        except _Broken as reason:
            broken[name] = str(reason)
        except Exception as error:
            broken[name], cause = f"{type(error).__name__}: {error}", cause or error
    if broken:
        lines = "".join(f"\n  {name}: {reason}" for name, reason in broken.items())
        raise ContractError(f"{member.family.name} breaks the contract:{lines}", broken) from cause
    return results


def _benchmark(member: Member) -> Benchmark:
    family = member.family
    if family.name.startswith(METAWORLD_PREFIX):  # Only Meta-World can draw its tasks.
        return ML1(family.name, physics=member.physics, **family.options)
    entry = {"family": family.name, "options": family.options, "physics": member.physics}
    return Benchmark.from_families([entry], [entry])


def _few_tasks(member: Member, **rules: Any) -> TaskSet:
    if not member.family.has_random_init:
        rules["random_init"] = False
    return _benchmark(member).train_tasks[:4].replace(**rules)


def _same(a: Any, b: Any) -> bool:
    return data_equivalence(a, b, exact=True)


def _play(env: Env, steps: int, seed: int = 0) -> Iterator[Any]:
    """Step with seeded random actions, resetting where an episode ends."""
    space = copy.deepcopy(env.action_space)
    space.seed(seed)
    for _ in range(steps):
        outcome = env.step(space.sample())
        yield outcome
        if outcome[2] or outcome[3]:
            yield env.reset()


def _collect(tasks: TaskSet, policy: Any = None, workers: int = 0) -> Rollouts:
    with Sampler(tasks, len(tasks), 2, workers, threads=1, verify=False) as sampler:
        return sampler.collect(policy or RandomPolicy(tasks), tasks)


def _tasks_are_fixed(member: Member) -> None:
    first, second = _benchmark(member), _benchmark(member)
    if first != second or not _same(first.train_tasks.goals, second.train_tasks.goals):
        raise _Broken(
            "the same seed gave other tasks or goals: `quantile` and `goal` must be pure functions"
        )


def _gymnasium_accepts_it(member: Member) -> None:
    with warnings.catch_warnings(), make(_few_tasks(member, random_init=True)) as env:
        warnings.simplefilter("error")
        # Gymnasium's own environments draw these two, and wrapped ones cannot help it.
        warnings.filterwarnings("ignore", ".*(infinity. This is probably|symmetric and normalized)")
        check_env(env, skip_render_check=True, skip_close_check=True)


def _observations_stay_in_their_space(member: Member) -> None:
    tasks = _few_tasks(member, random_init=True, goal_visible=True)
    policy, rng = RandomPolicy(tasks), np.random.default_rng(0)
    # Random actions cancel out, so two more slots keep pushing one way.
    extremes = _extreme_actions(member.family.action_space)
    with make_vec(tasks, len(tasks) + len(extremes), threads=1) as envs:
        obs, _ = envs.reset(seed=0)
        for step in range(tasks.horizon + 1):
            if obs not in envs.observation_space:
                raise _Broken(
                    f"an observation at step {step} is outside observation_space: widen it or clip"
                )
            obs = envs.step(np.array([*policy(obs, rng)[: len(tasks)], *extremes]))[0]


def _extreme_actions(space: spaces.Space[Any]) -> list[Any]:
    if isinstance(space, spaces.Box) and space.is_bounded():
        return [space.low, space.high]
    if isinstance(space, spaces.Discrete):
        return [space.start, space.start + space.n - 1]
    return []


def _tasks_differ(member: Member) -> None:
    tasks = _few_tasks(member, goal_visible=False)
    if len(tasks) == 1:
        raise _NotApplicable("the family has only one task")
    policy = expert(tasks[0]) if member.family.has_expert else RandomPolicy(tasks)
    rng = np.random.default_rng(0)
    with make_vec(tasks, len(tasks), threads=1) as envs:
        obs, _ = envs.reset(seed=[0] * len(tasks))
        for _ in range(tasks.horizon):
            first = np.asarray(policy(obs, rng))[:1]
            obs, rewards, *_ = envs.step(first.repeat(len(tasks), axis=0))
            seen = list(iterate(envs.observation_space, obs))
            if np.ptp(rewards) or not all(_same(each, seen[0]) for each in seen):
                return
    raise _Broken(
        "under the same seed and actions, different tasks gave the same observations and rewards: "
        "the task seems not to reach the simulator"
    )


def _every_parameter_has_an_effect(member: Member) -> None:
    tasks = _benchmark(member).train_tasks
    idle = effects.find_idle_parameters(tasks)
    # Without an expert, an effect may lie where random actions never get to.
    unused = [
        name for name in idle if member.family.has_expert or not effects.is_read(tasks[0], name)
    ]
    if unused:
        raise _Broken(
            f"tasks that differ only in {arguments.quoted(unused)} gave the same observations, "
            "rewards and successes: use every task parameter, or take it out of task_space"
        )
    if idle:
        raise _NotApplicable(
            f"random actions showed no effect of {arguments.quoted(idle)}, and there is no expert"
        )


def _goal_is_hidden(member: Member) -> None:
    place = member.family.observation_parts.get("goal")
    if place is None:
        raise _NotApplicable('observation_parts has no "goal", so ML and MT observe the same')
    shown = _few_tasks(member, goal_visible=True, horizon=2)
    if _collect(shown.replace(goal_visible=False)).obs[..., place].any():
        raise _Broken("a hidden goal is not zero")
    seen, goals = _collect(shown).obs[:, 0, 0, place], shown.goals[:, : member.family.goal_size]
    if seen.shape != goals.shape or not np.allclose(seen, goals, atol=1e-5):
        raise _Broken('the part "goal" of the observation does not show task.goal')


def _reset_keeps_the_start(member: Member) -> None:
    if not member.family.has_fixed_start:
        raise _NotApplicable("the environment draws its own start at every reset")
    with make(_few_tasks(member)) as env:
        first = env.reset(seed=0)
        list(_play(env, _STEPS))
        if not _same(first, env.reset(seed=1)):
            raise _Broken("without random_init, two episodes of one task began differently")


def _info_tells_the_truth(member: Member) -> None:
    tasks = _few_tasks(member, random_init=True)
    with Sampler(tasks, len(tasks), 2, threads=1, verify=False) as sampler:
        sampler.collect(RandomPolicy(tasks), tasks)
        violations = sampler.report().violations
    if violations:
        raise _Broken("; ".join(violation.message for violation in violations))


def _episodes_are_independent(member: Member) -> None:
    tasks = _few_tasks(member, random_init=True)
    with make(tasks) as fresh, make(tasks) as used:
        used.reset(seed=7, options={"task": tasks[-1]})
        list(_play(used, _STEPS, seed=7))
        runs = [
            [env.reset(seed=0, options={"task": tasks[0]}), *_play(env, _STEPS)]
            for env in (fresh, used)
        ]
    if not _same(*runs):
        raise _Broken(
            "the same task, seed and actions gave two different episodes: take random numbers from "
            "`draws` alone, and keep nothing from an earlier episode"
        )


def _copies_continue_exactly(member: Member) -> None:
    with make(_few_tasks(member, random_init=True)) as env:
        env.reset(seed=0)
        list(_play(env, 3))
        with pickle.loads(pickle.dumps(env)) as twin:
            expected = list(_play(env, _STEPS, seed=1))
            if not _same(expected, list(_play(twin, _STEPS, seed=1))):
                raise _Broken(
                    "a copy made in mid-episode went another way: keep all that changes in the state"
                )


def _slots_do_not_interact(member: Member) -> None:
    tasks = _few_tasks(member, random_init=True)
    with make_vec(tasks, len(tasks), autoreset_mode="same_step") as envs:
        envs.action_space.seed(0)
        actions = [envs.action_space.sample() for _ in range(_STEPS)]
        envs.reset(seed=0)
        together = [envs.step(each)[:2] for each in actions]
        observed = [list(iterate(envs.observation_space, obs)) for obs, _ in together]
    for slot, task in enumerate(tasks):
        with make(tasks) as env:
            env.reset(seed=slot, options={"task": task})
            for step, each in enumerate(actions):
                obs, reward, terminated, truncated, _ = env.step(each[slot])
                obs = env.reset()[0] if terminated or truncated else obs
                if not _same(obs, observed[step][slot]) or reward != together[step][1][slot]:
                    raise _Broken(
                        f"slot {slot} of a batch and a single environment differ at step {step + 1}: "
                        "a row may depend neither on the other rows nor on their number"
                    )


def _workers_give_the_same(member: Member) -> None:
    tasks = _few_tasks(member, random_init=True, horizon=_STEPS)
    here, there = (_collect(tasks, workers=workers) for workers in (0, 1))
    if not _same(here.obs, there.obs) or not _same(here.rewards, there.rewards):
        raise _Broken("a worker process gave other rollouts than this process")


def _expert_beats_chance(member: Member) -> None:
    if not member.family.has_expert:
        raise _NotApplicable("the family has no expert")
    tasks = _few_tasks(member)
    good = _collect(tasks, expert(tasks)).returns.mean()
    chance = _collect(tasks).returns.mean()
    if not good > chance:
        raise _Broken(f"the expert's return is {good:.4g}, and a random policy's {chance:.4g}")


RULES: dict[str, Callable[[Member], None]] = {
    "tasks": _tasks_are_fixed,
    "gymnasium": _gymnasium_accepts_it,
    "spaces": _observations_stay_in_their_space,
    "variety": _tasks_differ,
    "effect": _every_parameter_has_an_effect,
    "goal": _goal_is_hidden,
    "start": _reset_keeps_the_start,
    "info": _info_tells_the_truth,
    "episodes": _episodes_are_independent,
    "copies": _copies_continue_exactly,
    "batching": _slots_do_not_interact,
    "workers": _workers_give_the_same,
    "expert": _expert_beats_chance,
}
