import functools

import numpy as np
import pytest
from scipy import stats

import metabench as mb
from metabench.families.classic import canvas

CLASSIC = ["point-nav", "point-sparse", "bandit", "tabular-mdp", "gridworld"]


def started(task, **options):
    env = mb.make(mb.TaskSet([task], goal_visible=True), **options)
    env.reset(seed=0)
    return env


def collect(tasks, policy=None, envs=1):
    with mb.Sampler(tasks, len(tasks), envs, threads=1) as sampler:
        return sampler.collect(policy or mb.expert(list(tasks)), list(tasks))


def uniformly(obs, rng):
    return rng.integers(5, size=obs.shape[:-1])


def test_point_nav_pays_minus_the_distance_and_ends_at_the_goal():
    env = started(mb.Task("point-nav", {"goal": (0.4, -0.5)}))
    assert env.step([1, -1])[1:3] == (pytest.approx(-0.5), False)
    for action in ([1, -1], [1, -1], [1, -1]):
        env.step(action)
    assert not env.step([0, -0.89])[2]
    assert env.step([0, -0.02])[2]


def test_point_sparse_pays_only_near_its_goal_and_never_ends_early():
    env = started(mb.Task("point-sparse", {"goal": (0, 1)}))
    steps = [env.step([0, 0.7]) for _ in range(20)]
    paid = [0.84, 0.91, 0.98, 0.95, 0.88, 0.81]
    assert [step[1] for step in steps] == pytest.approx([0] * 11 + paid + [0] * 3, abs=1e-6)
    assert [bool(step[4]["success"]) for step in steps] == [step[1] > 0 for step in steps]
    assert [step[2:4] for step in steps] == [(False, False)] * 19 + [(False, True)]


def test_sparse_goals_cover_the_upper_half_circle_and_nothing_else():
    x, y = mb.MT1("point-sparse", tasks_per_family=500).train_tasks.goals.T
    np.testing.assert_allclose(np.hypot(x, y), 1, atol=1e-6)
    assert stats.kstest(np.arctan2(y, x) / np.pi, "uniform").pvalue > 0.01
    for goal in ((0, -1), (0.5, 0.5)):
        with pytest.raises(mb.ConfigError, match="outside HalfCircle"):
            mb.Task("point-sparse", {"goal": goal})


@pytest.mark.parametrize("family", ["point-nav", "point-sparse", "bandit", "gridworld"])
@pytest.mark.parametrize("random_init", [False, True])
def test_the_oracle_solves_every_task_without_seeing_its_goal(family, random_init):
    assert collect(mb.ML1(family, random_init=random_init).test_tasks, envs=4).final_success.all()


def test_an_arm_pays_at_its_odds():
    tasks = mb.ML1("bandit", tasks_per_family=3).train_tasks
    rollouts = collect(tasks, uniformly, envs=100)
    for task, actions, rewards in zip(tasks, rollouts.actions, rollouts.rewards, strict=True):
        rates = [rewards[actions == arm].mean() for arm in range(5)]
        np.testing.assert_allclose(rates, task.params["odds"], atol=0.04)


def test_the_grid_has_21_goals_that_the_oracle_reaches_by_a_shortest_path():
    tasks = mb.ML1("gridworld").train_tasks
    home = {(0, 0), (0, 1), (1, 0), (1, 1)}
    assert {task.params["goal"] for task in tasks} == set(np.ndindex(5, 5)) - home
    wasted = tasks.goals.sum(axis=1) - 1
    np.testing.assert_allclose(collect(tasks).returns[:, 0], 15 - 1.1 * wasted, rtol=1e-6)


def test_the_grids_moves_stop_at_its_walls():
    env = started(mb.Task("gridworld", {"goal": (4, 1)}))
    stay, up, right, down, left = range(5)
    steps = [env.step(a) for a in (left, down, up, *[right] * 5, stay, left, down)]
    assert [step[0][:25].argmax() for step in steps] == [0, 0, 5, 6, 7, 8, 9, 9, 9, 8, 3]
    assert all(step[0][:25].sum() == 1 and not step[2] for step in steps)
    assert [step[1] for step in steps] == [-0.1] * 6 + [1] * 3 + [-0.1] * 2


@pytest.mark.parametrize(
    ("family", "cells", "starts"),
    [("gridworld", 25, {0, 1, 5, 6}), ("tabular-mdp", 10, set(range(10)))],
)
def test_discrete_starts_are_fixed_unless_asked(family, cells, starts):
    for random_init, wanted in ((False, {0}), (True, starts)):
        obs, _ = mb.make_vec(mb.ML1(family, random_init=random_init).train_tasks, 200).reset(seed=0)
        assert set(obs[:, :cells].argmax(axis=1)) == wanted


def test_mdps_have_normal_rewards_flat_dirichlet_transitions_and_distinct_goals():
    tasks = mb.ML1("tabular-mdp").train_tasks
    rewards, transitions = (
        np.array([task.params[name] for task in tasks]) for name in ("rewards", "transitions")
    )
    assert stats.kstest(rewards.ravel(), stats.norm(1, 1).cdf).pvalue > 0.01
    assert stats.kstest(transitions[..., 3].ravel(), stats.beta(1, 9).cdf).pvalue > 0.01
    assert len(np.unique(tasks.goals, axis=0)) == 50
    sibling = mb.Task("tabular-mdp", {"rewards": rewards[0], "transitions": transitions[1]})
    assert not np.allclose(sibling.goal, tasks[0].goal)
    with pytest.raises(mb.ConfigError, match="outside FlatDirichlet"):
        mb.Task("tabular-mdp", {"rewards": rewards[0], "transitions": transitions[0] / 2})


def test_an_mdp_moves_and_pays_as_its_tables_say():
    tasks = mb.ML1("tabular-mdp").train_tasks[:1]
    rollouts = collect(tasks, uniformly, envs=5000)
    states, actions = rollouts.obs[0, ..., :10].argmax(axis=-1), rollouts.actions[0]
    noise = rollouts.rewards[0] - np.array(tasks[0].params["rewards"])[states, actions]
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    counts = np.zeros((10, 5, 10))
    np.add.at(counts, (states[:, :-1], actions[:, :-1], states[:, 1:]), 1)
    rates = counts / counts.sum(axis=2, keepdims=True)
    np.testing.assert_allclose(rates, tasks[0].params["transitions"], atol=0.07)
    assert "success" not in rollouts.env_info


def test_rounded_probabilities_never_lead_to_an_impossible_state():
    class Extreme:
        def uniform(self, purpose):
            return np.array([1e-12, 1 - 1e-12])

        def normal(self, purpose):
            return np.zeros(2)

    transitions = np.zeros((2, 10, 5, 10))
    transitions[..., 2:5] = 0.333333
    state = {
        "rewards": np.zeros((2, 10, 5)),
        "transitions": transitions,
        "state": np.zeros(2, int),
        "steps_left": np.ones(2),
    }
    mb.ML1("tabular-mdp").train_tasks[0].definition.step(state, np.zeros(2, int), Extreme())
    assert state["state"].tolist() == [2, 4]


def test_the_mdp_oracle_earns_the_optimal_value():
    tasks = mb.ML1("tabular-mdp").train_tasks[:3]
    returns = collect(tasks, envs=500).returns
    for task, earned in zip(tasks, returns, strict=True):
        rewards, transitions = task.params["rewards"], task.params["transitions"]

        @functools.cache
        def value(state, left, rewards=rewards, transitions=transitions):
            if not left:
                return 0
            return max(
                reward + sum(p * value(to, left - 1) for to, p in enumerate(odds))
                for reward, odds in zip(rewards[state], transitions[state], strict=True)
            )

        assert task.goal[:5].max() == pytest.approx(value(0, 10), abs=1e-3)
        assert earned.mean() == pytest.approx(value(0, 10), abs=4 * stats.sem(earned))


@pytest.mark.parametrize("horizon", [4, 10, 25])
def test_the_mdp_oracle_invests_only_while_there_is_time(horizon):
    # Action 0 pays 1 and stays in state 0. Action 1 pays nothing, but its next step pays 10.
    rewards, transitions = np.zeros((10, 5)), np.zeros((10, 5, 10))
    rewards[0, 0], rewards[1] = 1, 10
    transitions[..., 0] = 1
    transitions[0, 1] = np.eye(10)[1]
    task = mb.Task("tabular-mdp", {"rewards": rewards, "transitions": transitions})
    rollouts = collect(mb.TaskSet([task], horizon=horizon))
    states, actions = rollouts.obs[0, 0, :, :10].argmax(axis=1), rollouts.actions[0, 0]
    assert rewards[states, actions].sum() == 10 * (horizon // 2) + horizon % 2


@pytest.mark.parametrize("family", CLASSIC)
def test_a_picture_shows_each_move_and_can_hide_the_goal(family):
    def pictures(task, **options):
        env = started(task, render_mode="rgb_array", width=120, height=90, **options)
        taken = [env.render()]
        for _ in range(3):
            env.step(np.ones(env.action_space.shape, int))
            taken.append(env.render())
        return np.array(taken)

    one, other = mb.ML1(family).train_tasks[:2]
    before, *after = pictures(one)
    assert (before.shape, before.dtype) == ((90, 120, 3), np.uint8)
    assert (before != after).any()
    assert (before != pictures(other)[0]).any()
    hidden = [pictures(task, show_goal=False)[0] for task in (one, other)]
    np.testing.assert_array_equal(*hidden)


def test_pictures_put_x_to_the_right_and_y_up():
    picture = started(mb.Task("gridworld", {"goal": (4, 3)}), render_mode="rgb_array").render()
    for colour, cell in ((canvas.GOAL, (4, 3)), (canvas.AGENT, (0, 0))):
        row, column = np.argwhere((picture == colour).all(axis=2)).mean(axis=0)
        assert (int(column / 96), int((480 - row) / 96)) == cell
