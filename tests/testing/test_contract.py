"""Each rule of the contract is proved by a family that is broken in that way."""

import itertools
import os

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import find, given

import metabench as mb
from metabench import testing
from metabench.tasks.registry import find_family
from metabench.testing.contract import RULES


class Walk(mb.Family):
    horizon = 15
    task_space = {"goal": mb.Uniform(-1.0, 1.0)}
    action_space = spaces.Box(-1.0, 1.0, (1,))
    observation_space = spaces.Box(-5.0, 5.0, (2,))
    observation_parts = {"goal": slice(1, 2)}

    def start(self, task, draws):
        count = len(task["goal"])
        return {"x": np.zeros(count) if draws is None else draws.uniform("x")}

    def step(self, state, actions, draws):
        state["x"] += 0.1 * actions[:, 0]
        return mb.Outcome(-np.abs(state["x"] - state["goal"]))

    def observe(self, state):
        return np.stack([state["x"], state["goal"]], axis=1)

    def expert(self, obs, task):
        return (10 * (task["goal"] - obs[:, 0])).clip(-1, 1)[:, None]


def broken(**overrides):
    return mb.register("walk")(type("Variant", (Walk,), {"__module__": __name__, **overrides}))


def counting():
    counter = itertools.count()
    return lambda: next(counter)


class Restless(mb.Distribution):
    calls = 0

    def quantile(self, u):
        Restless.calls += 1
        return (u + Restless.calls / 97) % 1


def drifting_goal(self, state, actions, draws):
    state["goal"] = state["goal"] * 0.99
    return Walk.step(self, state, actions, draws)


def batch_mean(self, state, actions, draws):
    return Walk.step(self, state, actions + actions.mean(), draws)


def state_on_self(self, state, actions, draws):
    self.momentum = getattr(self, "momentum", 0.0) + 0.001
    return Walk.step(self, state, actions + self.momentum, draws)


def by_process(self, state, actions, draws):
    return mb.Outcome(Walk.step(self, state, actions, draws).reward - os.getpid())


tick = counting()
FAULTS = {
    "tasks": {"task_space": {"goal": Restless()}},
    "gymnasium": {"observation_space": spaces.Box(4.0, 5.0, (2,))},
    "spaces": {"observe": lambda self, state: Walk.observe(self, state) * [100, 1]},
    "variety": {"step": lambda self, state, actions, draws: mb.Outcome(actions[:, 0])},
    "effect": {"task_space": {**Walk.task_space, "drag": mb.Uniform(0, 1)}},
    "goal": {"observation_parts": {"goal": slice(0, 1)}},
    "start": {"start": lambda self, task, draws: {"x": np.full(len(task["goal"]), tick() / 1e4)}},
    "info": {"step": drifting_goal},
    "episodes": {"step": state_on_self},
    "copies": {"step": state_on_self},
    "batching": {"step": batch_mean},
    "workers": {"step": by_process},
    "expert": {"expert": lambda self, obs, task: -Walk.expert(self, obs, task)},
}


def test_a_sound_family_passes_every_rule():
    broken()
    assert testing.check_contract("walk") == dict.fromkeys(RULES, "passed")


@pytest.mark.parametrize("rule", RULES)
def test_a_fault_breaks_its_rule(rule):
    broken(**FAULTS[rule])
    with pytest.raises(testing.ContractError, match=f"{rule}: ") as caught:
        testing.check_contract("walk", skip=set(RULES) - {rule})
    assert list(caught.value.broken) == [rule]
    assert rule == "gymnasium" or "Error" not in caught.value.broken[rule]


def test_a_bound_that_only_persistent_actions_cross_is_found():
    broken(horizon=60)  # Random steps of 0.1 stay far inside ±5.
    with pytest.raises(testing.ContractError, match="outside observation_space"):
        testing.check_contract("walk", skip=set(RULES) - {"spaces"})


def effect_of(name, **options):
    return testing.check_contract(name, skip=set(RULES) - {"effect"}, **options)["effect"]


def bonus_after_resting(self, state, actions, draws):
    outcome = Walk.step(self, state, actions, draws)
    return mb.Outcome(outcome.reward + state["bonus"] * (outcome.reward > -1e-6))


def test_an_effect_that_random_actions_miss_is_no_fault():
    space = {**Walk.task_space, "bonus": mb.Uniform(0, 1), "fixed": 2.0}
    broken(task_space=space, step=bonus_after_resting)
    assert effect_of("walk") == "passed"
    broken(task_space=space, step=bonus_after_resting, expert=mb.Family.expert)
    assert effect_of("walk").startswith("not checked: random actions showed no effect of 'bonus'")
    broken(task_space=space, expert=mb.Family.expert)
    with pytest.raises(testing.ContractError, match="differ only in 'bonus'"):
        effect_of("walk")


def test_a_parameter_that_is_the_same_in_all_drawn_tasks_is_tried_too():
    def step(self, state, actions, draws):
        return mb.Outcome(Walk.step(self, state, actions, draws).reward + state["bonus"])

    space = {**Walk.task_space, "bonus": mb.Choice([0] * 9999 + [1])}
    broken(task_space=space, step=step)
    assert effect_of("walk") == "passed"
    broken(task_space=space)
    with pytest.raises(testing.ContractError, match="differ only in 'bonus'"):
        effect_of("walk")


def test_a_scene_that_only_stores_a_parameter_is_found_and_its_mass_counts():
    def register(name, **methods):
        push = type(find_family("push"))
        space = {**push.task_space, name: mb.Uniform(1, 2)}
        declared = {"task_space": space, "__module__": __name__, **methods}
        return mb.register("laden")(type("Laden", (push,), declared))

    assert effect_of(register("mass")) == "passed"
    with pytest.raises(testing.ContractError, match="differ only in 'weight'"):
        effect_of(register("weight", start=lambda self, task, draws: {"weight": task["weight"]}))


def test_an_effect_on_success_or_on_random_starts_counts():
    def start(self, task, draws):
        return {"x": Walk.start(self, task, draws)["x"] * task["spread"]}

    def step(self, state, actions, draws):
        reward = Walk.step(self, state, actions, draws).reward
        return mb.Outcome(reward, success=reward > -state["radius"])

    more = dict.fromkeys(["spread", "radius"], mb.Uniform(0, 1))
    broken(task_space={**Walk.task_space, **more}, start=start, step=step)
    assert effect_of("walk") == "passed"


def test_a_parameter_that_set_task_drops_or_that_physics_adds_in_vain_is_found():
    mb.from_gymnasium(
        "cartpole",
        lambda: gymnasium.make("CartPole-v1"),
        {"gravity": mb.Uniform(5, 15), "length": mb.Uniform(0.3, 1)},
        lambda env, task: setattr(env.unwrapped, "gravity", task["gravity"]),
        horizon=10,
    )
    with pytest.raises(testing.ContractError, match="differ only in 'length'"):
        effect_of("cartpole")
    for expert in (Walk.expert, mb.Family.expert):
        broken(parameters={"drag": mb.Parameter("unused", 0.0)}, expert=expert)
        with pytest.raises(testing.ContractError, match="differ only in 'drag'"):
            effect_of("walk", physics={"drag": mb.Uniform(0, 1)})


def test_physics_that_matters_on_contact_keeps_the_contract():
    physics = {"mass": mb.LogUniform(0.5, 2), "friction": mb.Uniform(0.5, 1.5)}
    assert testing.check_contract("push", physics=physics) == dict.fromkeys(RULES, "passed")


def test_all_broken_rules_are_reported_at_once():
    broken(**FAULTS["batching"], **FAULTS["expert"])
    with pytest.raises(testing.ContractError) as caught:
        testing.check_contract("walk", skip=["workers"])
    assert {"batching", "expert"} <= set(caught.value.broken)


def test_a_rule_that_was_not_exercised_says_so():
    broken(observation_parts={}, expert=mb.Family.expert)
    results = testing.check_contract("walk", skip=["workers"])
    unchecked = {rule for rule, result in results.items() if result.startswith("not checked")}
    assert unchecked == {"goal", "expert", "workers"}


def test_skipping_an_unknown_rule_is_an_error():
    with pytest.raises(mb.ConfigError, match="copies"):
        testing.check_contract("point-nav", skip=["copy"])


@given(testing.tasks("bandit", arms=3) | testing.tasks("pick-place"))
def test_generated_tasks_are_valid(task):
    assert mb.Task(task.family, task.params, task.options) == task


def test_generated_tasks_reach_the_edge_of_the_space():
    assert find(testing.tasks("point-nav"), lambda task: task.goal[0] == -0.5).goal[0] == -0.5


@given(testing.task_sets("reach", "push", min_size=2, max_size=4, horizon=7))
def test_generated_sets_obey_their_arguments(tasks):
    assert 2 <= len(tasks) <= 4
    assert tasks.horizon == 7
    assert set(tasks.families) <= {"reach-v1", "push-v1"}


@given(testing.task_sets("point-nav", goal_visible=True, random_init=False))
def test_generated_sets_keep_the_rules_that_are_given(tasks):
    assert tasks.rules == {"goal_visible": True, "random_init": False, "horizon": 100}


@given(testing.task_sets("tabular-mdp", min_size=2))
def test_a_space_of_hundreds_of_numbers_is_not_too_large_for_hypothesis(tasks):
    assert all(mb.Task(task.family, task.params) == task for task in tasks)


def test_a_failure_is_reported_as_the_task_that_fails():
    @given(testing.task_sets("point-nav"))
    def claim(tasks):
        assert tasks.goals[0, 0] > -0.5

    with pytest.raises(AssertionError) as caught:
        claim()
    assert "Task('point-nav-v1', params={'goal': (-0.5, " in "".join(caught.value.__notes__)


@pytest.mark.parametrize(
    ("families", "cause"),
    [
        (["cheetah-dir"], "only 2 distinct tasks"),
        (["point-nav", "point-sparse"], "horizons differ"),
        (["point-nav", "reach"], "spaces differ"),
    ],
)
def test_sets_that_cannot_exist_are_refused_before_any_is_drawn(families, cause):
    with pytest.raises(mb.ConfigError, match=cause):
        testing.task_sets(*families, min_size=3)


def test_a_class_stands_for_its_family_only_if_it_is_the_registered_one():
    walk = type(mb.ML1("point-nav").train_tasks[0].definition)
    assert "skipped" in mb.testing.check_contract(walk, skip="workers")["workers"]
    with pytest.raises(mb.ConfigError, match="Faster is not registered"):
        testing.tasks(type("Faster", (walk,), {}))
