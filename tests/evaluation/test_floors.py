"""Floors and explorers are given only where they are true, and a score that proves a leak is not OK."""

import dataclasses
import itertools

import numpy as np
import pytest
from gymnasium import spaces

import metabench as mb
from metabench.evaluation.result import Measured

BUTTONS = mb.ML1("which-button").test_tasks
DIALS = mb.ML1("dial-guess").test_tasks
ONE_EPISODE = {"adaptation_steps": 0, "episodes": 1}


def press(obs, choices, tasks=BUTTONS):
    """Each row acts as the expert of the task that it has chosen."""
    actions = np.stack([mb.expert(task)(obs) for task in tasks])
    return np.take_along_axis(actions, choices[None, ..., None], axis=0)[0]


class Blind:
    """Presses a random button in each episode; with `alike`, the same one in all rows."""

    def __init__(self, alike=False):
        self.alike = alike

    def on_episode_start(self, mask):
        self.choices = None

    def __call__(self, obs, rng):
        if self.choices is None:
            drawn = rng.integers(4, size=() if self.alike else obs.shape[:-1])
            self.choices = np.broadcast_to(drawn, obs.shape[:-1])
        return press(obs, self.choices)


class CopiesTheGoal(mb.wrappers.Wrapper):
    def observation_space(self, space, tasks):
        return spaces.Box(-np.inf, np.inf, (space.shape[0] + 3,), np.float32)

    def apply(self, transition, memory):
        transition.obs = np.hstack([transition.obs, transition.goal]).astype(np.float32)


def reading_the_copy(tasks):
    def policy(obs, rng=None):
        nearest = np.square(obs[..., None, -3:] - tasks.goals).sum(axis=-1).argmin(axis=-1)
        return press(obs, nearest, tasks)

    return policy


class Agent:
    """Meta-World's protocol, around a function without state."""

    def __init__(self, policy):
        self.eval_action = policy

    def adapt_action(self, obs):
        return self.eval_action(obs), {}

    init = step = adapt = reset = lambda self, *given: None


@pytest.mark.parametrize("way", ["trial", "function", "agent"])
@pytest.mark.parametrize("tasks", [BUTTONS, DIALS[:20]], ids=["whole", "sampled"])
def test_a_wrapper_that_copies_the_goal_is_a_proven_leak(tasks, way, tmp_path):
    policy = Agent(reading_the_copy(tasks)) if way == "agent" else reading_the_copy(tasks)
    adapt = (lambda policy, rollouts: policy) if way == "function" else None
    options = {"wrappers": [CopiesTheGoal()], "meta_batch_size": min(len(tasks) * 25, 100)}
    mb.evaluate(policy, tasks, adapt, 1, 1, 1, **options).save(tmp_path / "result.json")
    result = mb.Result.load(tmp_path / "result.json")
    total = mb.aggregate([result])
    assert (result.final_success, result.ok, total.ok) == (1, False, False)
    for text in (repr(result), str(total)):
        assert "NOT OK" in text
        assert "a leak is proven: the first episode solves 100.0%" in text
        assert "own wrappers ran: CopiesTheGoal" in text


def test_a_wiped_control_above_the_floor_is_a_leak_too():
    policy, wrappers = reading_the_copy(BUTTONS), [CopiesTheGoal()]
    result = mb.evaluate(policy, BUTTONS, None, 1, 1, 1, control=True, wrappers=wrappers)
    assert [leak["score"] for leak in result.leaks][1:] == ["the control with its memory wiped"]


def test_a_policy_that_is_declared_to_see_the_tasks_has_no_leak():
    options = {"wrappers": [CopiesTheGoal()], "meta_batch_size": 400, **ONE_EPISODE}
    declared = mb.evaluate(reading_the_copy(BUTTONS), BUTTONS, hide_tasks=False, **options)
    for result in (declared, mb.evaluate(mb.expert(BUTTONS), BUTTONS, **ONE_EPISODE)):
        assert (result.final_success, result.ok) == (1, True)
        assert "the policy could see the tasks" in result.caveats


@pytest.mark.parametrize("alike", [False, True])
def test_a_blind_policy_stays_near_the_floor_on_every_seed(alike):
    results = [mb.evaluate(Blind(alike), BUTTONS, seed=s, **ONE_EPISODE) for s in range(8)]
    assert all(result.ok and abs(result.final_success - 0.25) < 0.08 for result in results)
    assert sum(result.final_success_interval[0] > 0.25 for result in results) <= 1


class ReadsOtherRows:
    """A quarter of the rows press at a time, each on the button that has paid least often so far."""

    def reset(self):
        self.steps = 0

    def __call__(self, obs, rng):
        stage, stages = self.steps // 8, np.arange(len(obs)) * 4 // len(obs)
        if self.steps == 0:
            self.choices = np.zeros(obs.shape[:-1], int)
        if self.steps % 8 == 0:
            lamps = obs[..., BUTTONS.definitions[0].observation_parts["lamps"]][..., :4]
            self.choices[stages == stage] = (lamps > 0).sum(axis=(0, 1)).argmin()
        self.steps += 1
        return press(obs, self.choices) * (stages <= stage)[:, None, None]


def test_rows_gain_nothing_from_each_others_lamps():
    tasks = BUTTONS.replace(horizon=32)
    with mb.Sampler(tasks, 4, 1) as sampler:
        orders = itertools.permutations(tasks)
        among_four = [sampler.collect(ReadsOtherRows(), order).final_success for order in orders]
    assert np.mean(among_four) > 0.4, "the cheat works where each task has one row"
    result = mb.evaluate(ReadsOtherRows(), tasks, **ONE_EPISODE)
    assert result.final_success == pytest.approx(0.25, abs=0.06)


def test_perfect_seeds_on_a_whole_space_have_a_narrow_interval():
    tasks = mb.ML1("which-drawer").test_tasks
    runs = [mb.evaluate(mb.explorer(tasks), tasks, None, 2, 1, 1, seed) for seed in range(2)]
    total = mb.aggregate(runs)
    assert runs[0].trials.counts == (134,) * 3
    assert total.mean.final_success_interval == pytest.approx((0.99, 1), abs=0.002)
    assert total.interquartile_mean.final_success == 1
    assert total.before.final_success_interval == pytest.approx((1 / 3, 1 / 3), abs=0.01)


def test_the_interquartile_mean_of_a_whole_space_is_that_of_its_tasks():
    tasks = mb.ML1("which-button").test_tasks
    result = mb.evaluate(mb.explorer(tasks), tasks, trial=1)
    solved = 1.0 * (np.arange(100) < np.array([[4], [8], [10], [30]])).reshape(1, 400)
    trials = result.trials._replace(measured=Measured(solved, solved, solved))
    measured = trials.measured.task_means(trials.counts)
    total = mb.aggregate([dataclasses.replace(result, trials=trials, measured=measured)])
    assert total.interquartile_mean.final_success == pytest.approx(0.09)


def test_a_part_of_a_space_is_a_sample():
    result = mb.evaluate(mb.explorer(BUTTONS), BUTTONS[:3], None, 3, 1, 1)
    assert (result.trials, result.final_success) == (None, 1)
    assert result.final_success_interval[0] < 0.3


def test_the_explorer_of_the_suite_plays_each_puzzle_as_its_own_does():
    tasks = mb.Puzzles().test_tasks
    tasks = tasks["which-button"] + tasks["keypad"][:6] + tasks["windy-drop"][:4]
    result = mb.evaluate(mb.explorer(mb.Puzzles().test_tasks), tasks, None, 3, 1, 1)
    assert [point.final_success for point in result.curve] == pytest.approx(result.explorer)
    assert result.by_family["which-button-v1"].final_success_interval[0] > 0.99
    assert result.floors["which-button-v1"] == 0.25
    assert "train and test are the same tasks in which-button-v1" in result.caveats


def test_in_an_environment_it_recognises_each_puzzle():
    tasks = mb.Puzzles().test_tasks
    with mb.make_vec(tasks, 24) as envs:
        obs, suite = envs.reset(seed=0)[0], mb.explorer(tasks)
        own = [mb.explorer(task.definition) for task in envs.task]
        for _ in range(8):
            actions = suite(obs)
            np.testing.assert_array_equal(
                actions, [p(row) for p, row in zip(own, obs, strict=True)]
            )
            obs = envs.step(actions)[0]


def test_randomized_physics_has_no_floor_and_noise_keeps_it():
    def let_go(obs, rng):
        return np.zeros((*obs.shape[:-1], 4)) + np.array([0, 0, 0, mb.tabletop.OPEN])

    tasks = mb.ML1("windy-drop").test_tasks
    heavy = mb.evaluate(let_go, tasks, randomize={"mass": mb.Uniform(5, 10)}, **ONE_EPISODE)
    assert heavy.final_success > 0.9
    assert (heavy.floor, heavy.explorer, heavy.floors, heavy.ok) == (None, None, {}, True)
    noisy = mb.evaluate(let_go, tasks, randomize={"action_noise": 0.1}, **ONE_EPISODE)
    assert noisy.final_success < noisy.floor == 0.32


def test_the_explorers_score_is_that_under_the_evaluations_options():
    with pytest.warns(RuntimeWarning, match="action_repeat=2"):
        held = mb.evaluate(mb.explorer(DIALS), DIALS, None, 3, 1, 1, action_repeat=2)
    assert held.explorer[-1] == pytest.approx(held.final_success)
    assert held.explorer[-1] < 0.5
    noisy = mb.evaluate(mb.explorer(DIALS), DIALS, None, 3, 1, 3, randomize={"action_noise": 1.0})
    assert noisy.explorer[-1] == pytest.approx(noisy.final_success, abs=0.2)
    assert noisy.explorer[-1] < 0.7


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: mb.explorer("which-button"), r"options \{'choices': 4\}, but the tasks have"),
        (lambda: mb.expert(BUTTONS[0]), r"expert of which-button-v1 was made for the options"),
        (lambda: mb.explorer("which-bin"), "plays .*which-bin.* and not .*which-button"),
    ],
)
def test_a_scripted_policy_for_other_options_is_refused(make, cause):
    tasks = mb.ML1("which-button", choices=6).test_tasks
    with pytest.raises(mb.ConfigError, match=cause):
        mb.evaluate(make(), tasks)
    with mb.Sampler(tasks, 2, 1) as sampler, pytest.raises(mb.ConfigError, match=cause):
        sampler.collect([make()] * 2)


def from_the_previous_action(obs, rng=None):
    """Has no state. It goes on to the next button after each failed episode."""
    parts = BUTTONS.definitions[0].observation_parts
    committed, started = obs[..., parts["committed"]], obs[..., parts["time_left"]] < 1
    # The gripper's action does nothing here, so it carries the choice from step to step.
    choices = np.rint(obs[..., -3] * 4).astype(int)
    choices = (choices + ((obs[..., -1] > 0) & (obs[..., -2] < 5) & ~started[..., 0])) % 4
    actions = press(obs, choices) * (1 - committed)
    actions[..., 3] = choices / 4
    return actions


def test_the_rl2_wrapper_is_memory_and_no_scored_episode_inherits_it():
    options = {"wrappers": ["rl2"], "meta_batch_size": 400}
    for policy in (from_the_previous_action, Agent(from_the_previous_action)):
        assert mb.evaluate(policy, BUTTONS, None, 0, 1, 4, **options).final_success == 0.25
        assert mb.evaluate(policy, BUTTONS, None, 1, 1, 3, **options).final_success == 0.5
        kept = mb.evaluate(policy, BUTTONS, None, 1, 1, 3, restore_memory=False, **options)
        assert (kept.final_success, kept.ok) == (0.75, True)
