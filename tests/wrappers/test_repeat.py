import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import metabench as mb
from metabench.wrappers import ActionRepeat, VectorActionRepeat

ACTION = np.zeros(1, np.float32)


def counting(horizon, ends_at=None):
    """Tasks whose step n shows n and pays n."""

    @mb.register("counting-v1")
    class Counting(mb.Family):
        task_space = {"goal": mb.Uniform(0, 1)}
        action_space = spaces.Box(-1.0, 1.0, (1,))
        observation_space = spaces.Box(0.0, 99.0, (1,))

        def start(self, task, draws):
            return {"n": np.zeros(len(task["goal"]))}

        def step(self, state, actions, draws):
            state["n"] = state["n"] + 1
            return mb.Outcome(state["n"], terminated=state["n"] == ends_at)

        def observe(self, state):
            return state["n"][:, None]

    Counting.horizon = horizon
    return mb.ML1("counting", tasks_per_family=2).train_tasks


@pytest.mark.parametrize(("ends_at", "last_factor"), [(5, 0.0), (None, 0.81)])
def test_a_decision_earns_the_discounted_sum_until_the_episode_ends(ends_at, last_factor):
    env = ActionRepeat(mb.make(counting(8 if ends_at else 5, ends_at)), gamma=0.9)
    env.reset()
    obs, reward, _, _, info = env.step((ACTION, 3))
    assert (obs[0], reward, info["bootstrap"]) == pytest.approx((3, 5.23, 0.729))
    obs, reward, terminated, truncated, info = env.step((ACTION, 5))
    assert (obs[0], reward, info["bootstrap"]) == pytest.approx((5, 8.5, last_factor))
    assert (terminated, truncated, info["repeat_steps"]) == (bool(ends_at), not ends_at, 2)


@pytest.mark.parametrize("mode", ["next_step", "same_step", "disabled"])
@pytest.mark.parametrize("ends_at", [None, 6])
def test_each_slot_of_the_vector_wrapper_decides_as_a_single_environment_would(mode, ends_at):
    tasks = counting(7, ends_at)
    envs = VectorActionRepeat(mb.make_vec(tasks, 3, autoreset_mode=mode), gamma=0.9)
    singles = [ActionRepeat(mb.make(tasks), gamma=0.9) for _ in range(3)]
    expected, found = [[], [], []], [[], [], []]
    for each in (envs, *singles):
        each.reset()
    envs.action_space.seed(0)
    for _ in range(40):
        actions, counts = envs.action_space.sample()
        for slot in np.flatnonzero(envs.due):
            _, reward, *ends, info = singles[slot].step((actions[slot], counts[slot]))
            expected[slot].append((reward, *ends, info["repeat_steps"], info["bootstrap"]))
            if any(ends):
                singles[slot].reset()
        _, rewards, *ends, info = envs.step((actions, counts))
        assert not rewards[info["repeat_steps"] == 0].any()
        for slot in np.flatnonzero(info["repeat_steps"]):
            found[slot].append(
                [c[slot] for c in (rewards, *ends, info["repeat_steps"], info["bootstrap"])]
            )
        if mode == "disabled" and (ended := ends[0] | ends[1]).any():
            envs.reset(options={"reset_mask": ended})
    for mine, theirs in zip(found, expected, strict=True):
        assert len(mine) >= max(len(theirs) - 1, 8)
        np.testing.assert_allclose(np.array(mine, float), np.array(theirs[: len(mine)], float))


def test_a_success_in_the_middle_of_a_repeat_is_reported():
    tasks = mb.ML1("point-sparse").train_tasks
    env = ActionRepeat(mb.make(tasks), max_repeat=15)
    env.reset()
    *_, info = env.step((tasks[0].goal, 15))
    assert (info["success"], info["repeat_success"]) == (False, True)


def test_the_vector_wrapper_holds_the_action_that_was_decided():
    envs = VectorActionRepeat(mb.make_vec(mb.ML1("point-nav").train_tasks, 2))
    envs.reset()
    envs.step((np.ones((2, 2)), [2, 1]))
    obs, *_ = envs.step((-np.ones((2, 2)), [1, 1]))
    np.testing.assert_allclose(obs[:, 0], [0.2, 0.0], atol=1e-6)


@pytest.mark.parametrize(
    "decision", [(ACTION, 0), (ACTION, 6), (ACTION, 1.5), (ACTION, [2]), ACTION]
)
def test_a_bad_decision_is_refused_and_nothing_is_stepped(decision):
    env = ActionRepeat(mb.make(counting(5)))
    env.reset()
    with pytest.raises(mb.ActionError, match="count"):
        env.step(decision)
    assert env.step((ACTION, 1))[1] == 1


def test_discrete_actions_are_refused():
    with pytest.raises(mb.ConfigError, match=r"continuous actions.*Discrete"):
        ActionRepeat(gymnasium.make("CartPole-v1"))
    with pytest.raises(mb.ConfigError, match=r"continuous actions.*Discrete"):
        VectorActionRepeat(mb.make_vec(mb.ML1("bandit").train_tasks, 2))


def test_a_decision_in_which_the_episode_diverges_has_no_success():
    class Diverging(gymnasium.Wrapper):
        def step(self, action):
            obs, *rest, info = self.env.step(action)
            return obs, *rest, info | {"success": obs[0] == 1, "diverged": obs[0] == 3}

    env = ActionRepeat(Diverging(mb.make(counting(3))))
    for count, solved in ((2, True), (3, False)):
        env.reset()
        assert env.step((ACTION, count))[4]["repeat_success"] == solved
