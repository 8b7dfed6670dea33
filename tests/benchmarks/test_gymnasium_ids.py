import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import metabench as mb
from metabench.benchmarks.catalog import OTHER_FAMILIES, PUZZLES, TABLETOP
from metabench.families.classic.point import PointNav
from metabench.tasks.registry import family_names, versioned

POINTS = "metabench/ML1-point-nav-train"


@pytest.mark.parametrize(
    ("keyword", "ours"),
    [("env_name", "family="), ("meta_batch_size", "num_envs="), ("use_one_hot", "one_hot")],
)
def test_a_keyword_of_metaworlds_ids_is_answered_with_ours(keyword, ours):
    with pytest.raises(mb.ConfigError, match=f"{keyword}= is a keyword of Meta-World.*{ours}"):
        gymnasium.make_vec("metabench/ML1-train", **{keyword: 1})


def test_every_built_in_family_has_its_ids_before_it_is_loaded():
    listed = {versioned(name) for name in (*TABLETOP, *PUZZLES, *OTHER_FAMILIES)}
    assert listed == set(family_names())
    for name, tasks in {
        "ML1-reach-test": mb.ML1("reach").test_tasks,
        "MT1-reach-train": mb.MT1("reach").train_tasks,
        "ML1-hopper-params-v1.1-train": mb.ML1("hopper-params-v1.1").train_tasks,
    }.items():
        assert gymnasium.make(f"metabench/{name}").tasks == tasks
        assert gymnasium.make_vec(f"metabench/{name}").tasks == tasks
    with pytest.raises(mb.ConfigError, match="ML1-reach-test takes no family="):
        gymnasium.make("metabench/ML1-reach-test", family="push")


def test_a_users_family_gets_ids_when_it_is_registered():
    @mb.register("lab/walk-v2")
    class Walk(PointNav):
        pass

    env = gymnasium.make("metabench/ML1-lab.walk-v2-test")
    assert env.tasks == mb.ML1("lab/walk-v2").test_tasks


@pytest.mark.parametrize("mode", ["sync", "async", "vector_entry_point"])
def test_copies_of_an_id_draw_all_tasks_until_each_is_given_one(mode):
    small = {"horizon": 1, "tasks_per_family": 6}
    spawn = {"context": "spawn"} if mode == "async" else {}
    envs = gymnasium.make_vec(f"metabench:{POINTS}", 2, mode, spawn, **small)

    def ran():
        steps = [envs.step(np.zeros((2, 2)))[4]["task_index"] for _ in range(80)]
        return [set(slot) for slot in np.transpose(steps)]

    envs.reset(seed=0)
    assert ran() == [set(range(6))] * 2
    envs.reset(options={"task": 4, "reset_mask": np.array([False, True])})
    assert ran() == [set(range(6)), {4}]
    envs.close()


def test_a_suites_id_draws_from_all_families():
    env = gymnasium.make("metabench/MT10-train", tasks_per_family=1)
    env.reset(seed=0)
    assert len({env.reset()[1]["family"] for _ in range(60)}) == 10


def test_a_copy_knows_which_slots_were_given_a_task():
    envs = gymnasium.make_vec(POINTS, 2)
    envs.reset(seed=0)
    envs.reset(options={"task": 4, "reset_mask": np.array([True, False])})
    twin = pickle.loads(pickle.dumps(envs))
    drawn = np.array([twin.reset()[1]["task_index"] for _ in range(9)])
    np.testing.assert_array_equal(drawn, [envs.reset()[1]["task_index"] for _ in range(9)])
    assert set(drawn[:, 0]) == {4}
    assert len(set(drawn[:, 1])) > 4


def test_resample_false_keeps_the_first_task():
    env = gymnasium.make(POINTS, resample=False)
    assert {env.reset()[1]["task_index"] for _ in range(5)} == {0}


def test_an_id_passes_gymnasiums_checker_before_and_after_a_task_is_set():
    check_env(env := gymnasium.make(POINTS))
    env.set_task(env.tasks[3])
    check_env(env)


def test_is_success_says_whether_the_episode_has_succeeded_so_far():
    env = gymnasium.make("metabench/MT1-reach-train", horizon=80)
    obs, _ = env.reset(seed=0)
    expert = mb.expert(env.task)
    for step in range(80):
        obs, *_, info = env.step(expert(obs) if step < 60 else -np.ones(4))
    assert (info["success"], info["is_success"]) == (False, True)
    assert env.reset()[1]["is_success"] is False
    assert "is_success" not in mb.make(env.tasks).reset()[1]


@pytest.mark.parametrize("mode", [None, "sync", "vector_entry_point"])
def test_max_episode_steps_is_obeyed_or_refused(mode):
    def length(**settings):
        if mode is None:
            env = gymnasium.make(POINTS, **settings)
        else:
            env = gymnasium.make_vec(POINTS, 1, mode, **settings)
        env.reset(seed=0)
        still = np.zeros(env.action_space.shape)
        return next(n for n in range(1, 999) if env.step(still)[3])

    assert length(max_episode_steps=7) == 7
    assert length(max_episode_steps=-1, horizon=120) == 120
    assert length(max_episode_steps=120, horizon=120) == 120
    with pytest.raises(mb.ConfigError, match="horizon="):
        length(max_episode_steps=120, horizon=100)
    if mode == "vector_entry_point":
        assert length(max_episode_steps=120) == 120
    else:
        with pytest.raises(mb.ConfigError, match=r"end after 100 steps.*horizon="):
            length(max_episode_steps=120)


@pytest.mark.parametrize("mode", [None, "vector_entry_point", "sync"])
def test_an_id_draws_a_task_for_each_trial_and_counts_its_steps(mode):
    def make(**settings):
        if mode is None:
            return gymnasium.make(POINTS, trial=3, **settings)
        return gymnasium.make_vec(POINTS, 1, mode, trial=3, **settings)

    for env in (make(horizon=4), make(horizon=4, max_episode_steps=14)):
        still, trials = np.zeros(env.action_space.shape), []
        for seed in range(3):
            env.reset(seed=seed)
            outcomes = [env.step(still) for _ in range(14)]
            assert [bool(each[2]) for each in outcomes] == [False] * 13 + [True]
            trials.append({np.ravel(each[4]["task_id"]).item() for each in outcomes})
        assert [len(ids) for ids in trials] == [1, 1, 1]
        assert len(set.union(*trials)) > 1
    with pytest.raises(mb.ConfigError, match=r"trial.*horizon= in its place"):
        make(horizon=4, max_episode_steps=15)


def test_a_keyword_of_make_goes_to_the_environment():
    for make in (gymnasium.make, gymnasium.make_vec):
        assert make(POINTS, action_repeat=4).max_path_length == 25
