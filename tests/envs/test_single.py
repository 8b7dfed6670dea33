import copy
import functools
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

import metabench as mb

TASKS = mb.ML1("pick-place", horizon=3).train_tasks
STILL = np.zeros(4, np.float32)


def test_info_has_the_documented_entries_and_types():
    env = mb.make(TASKS)
    env.set_task(TASKS[7])
    obs, start = env.reset(seed=0)
    _, reward, terminated, truncated, info = env.step(STILL)
    assert (obs.dtype, obs.shape) == (np.float32, (39,))
    assert (type(reward), terminated, truncated) == (float, False, False)
    assert np.array_equal(info.pop("goal"), TASKS[7].goal)
    assert info == {
        "task_id": TASKS[7].id,
        "task_index": 7,
        "family": "pick-place-v1",
        "success": False,
        "step": 1,
        "diverged": False,
        "start_id": start["start_id"],
    }
    assert start["step"] == 0


def test_the_observation_holds_this_step_the_one_before_and_the_goal():
    env = mb.make(mb.MT1("pick-place").train_tasks)
    first, _ = env.reset()
    second = env.step([1, 0, 0, 1])[0]
    parts, task = env.observation_parts, env.task
    assert first[parts["hand"]] == pytest.approx([0, 0.6, 0.2, 1])
    assert first[parts["object"]] == pytest.approx([*task.params["object"], 1, 0, 0, 0])
    assert first[parts["goal"]] == pytest.approx(task.goal)
    assert np.array_equal(second[parts["previous"]], first[:18])
    assert second[0] > first[0]
    assert second[3] < first[3]
    assert not mb.make(TASKS).reset()[0][parts["goal"]].any()


def test_a_full_action_moves_the_hand_a_centimetre_each_step():
    env = mb.make(mb.ML1("reach").train_tasks)
    env.reset()
    path = np.array([env.step([1, 0, 0, 0])[0][0] for _ in range(30)])
    assert np.diff(path).max() <= 0.0105
    assert np.diff(path)[-1] == pytest.approx(0.01, abs=0.0005)


def test_stepping_needs_a_running_episode():
    env = mb.make(TASKS)
    with pytest.raises(gymnasium.error.ResetNeeded, match="never reset"):
        env.step(STILL)
    env.reset()
    env.set_task(TASKS[1])
    with pytest.raises(mb.ResetNeeded, match="set_task"):
        env.step(STILL)
    env.reset()
    assert [env.step(STILL)[3] for _ in range(3)] == [False, False, True]
    with pytest.raises(mb.ResetNeeded, match="ended"):
        env.step(STILL)


def test_actions_outside_the_bounds_are_clipped():
    wild, tame = mb.make(TASKS), mb.make(TASKS)
    wild.reset(), tame.reset()
    assert data_equivalence(wild.step([5, -np.inf, 1e300, 0.5]), tame.step([1, -1, 1, 0.5]), True)


@pytest.mark.parametrize(
    ("family", "action", "message"),
    [
        ("reach", [0, np.nan, 0, 0], "slot 0 contains NaN"),
        ("reach", [0, 0, 0], r"shape \(4,\), got \(3,\)"),
        ("reach", "up", "must be numbers"),
        ("reach", None, "must be numbers"),
        ("bandit", 5, "whole numbers from 0 to 4"),
        ("bandit", 1.5, "whole numbers from 0 to 4"),
        ("bandit", np.nan, "whole numbers from 0 to 4"),
    ],
)
def test_a_bad_action_is_named_and_nothing_is_stepped(family, action, message):
    env = mb.make(mb.ML1(family).train_tasks)
    env.reset()
    with pytest.raises(mb.ActionError, match=message):
        env.step(action)
    assert env.step(env.action_space.sample())[4]["step"] == 1


def test_the_task_option_reaches_through_wrappers():
    env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.wrappers.ClipAction(mb.make(TASKS)))
    assert env.reset(options={"task": TASKS[5]})[1]["task_index"] == 5
    assert env.reset()[1]["task_index"] == 5
    with pytest.raises(mb.ConfigError, match="no option 'tasks'"):
        env.reset(options={"tasks": TASKS[5]})


def test_resampling_draws_from_the_set_unless_a_task_was_chosen():
    env = mb.make(TASKS[:5], resample=True)

    def draws():
        return [env.reset(seed=3)[1]["task_index"]] + [
            env.reset()[1]["task_index"] for _ in range(40)
        ]

    assert draws() == draws()
    assert set(draws()) == set(range(5))
    for task in TASKS[:5]:
        assert env.reset(options={"task": task})[1]["task_id"] == task.id
    check_env(env, skip_render_check=True)


@pytest.mark.parametrize(
    "vectorize",
    [
        gymnasium.vector.SyncVectorEnv,
        functools.partial(gymnasium.vector.AsyncVectorEnv, context="spawn"),
    ],
)
def test_gymnasiums_vector_environments_send_each_worker_its_task(vectorize):
    envs = vectorize([functools.partial(mb.make, TASKS)] * 2)
    envs.set_attr("task", [TASKS[4], TASKS[9]])
    envs.reset(seed=0)
    for _ in range(5):
        assert envs.step(np.zeros((2, 4)))[4]["task_index"].tolist() == [4, 9]
    envs.close()


def test_the_pickle_is_small():
    env = mb.make(mb.ML1("pick-place").train_tasks)
    env.reset()
    env.step(STILL)
    assert len(pickle.dumps(env)) < 16_000


def test_environments_do_not_share_a_random_action_stream():
    first, second = mb.make(TASKS), mb.make(TASKS)
    first.action_space.seed(0)
    expected = first.action_space.sample()
    first.action_space.seed(0)
    assert not np.array_equal(second.action_space.sample(), expected)
    assert np.array_equal(first.action_space.sample(), expected)


def test_a_closed_environment_says_so():
    env = mb.make(TASKS)
    env.close()
    env.close()
    with pytest.raises(mb.ConfigError, match="closed"):
        env.reset()


@pytest.mark.parametrize("tasks", [mb.ML1("reach"), list(TASKS), "reach"])
def test_make_asks_for_a_task_set(tasks):
    with pytest.raises(mb.ConfigError, match=r"benchmark\.train_tasks"):
        mb.make(tasks)


def test_even_a_shallow_copy_has_a_simulation_of_its_own():
    (env := mb.make(TASKS)).reset()
    assert [each.step(STILL)[4]["step"] for each in (copy.copy(env), env)] == [1, 1]
