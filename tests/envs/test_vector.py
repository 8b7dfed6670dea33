import collections
import copy
import functools
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as vector_wrappers

import metabench as mb

TASKS = mb.ML1("pick-place", horizon=3, random_init=True).train_tasks
MIXED = sum(
    (mb.ML1(name).train_tasks[:5] for name in ("push", "reach")),
    mb.ML1("pick-place").train_tasks[:5],
)


def plain(value):
    """Outcomes as lists, without the entries that a mask hides."""
    if isinstance(value, tuple):
        return [plain(part) for part in value]
    if not isinstance(value, dict):
        return np.asarray(value).tolist()
    return {
        key: plain(part)
        if isinstance(part, dict)
        else [plain(row) for row in part[value[f"_{key}"]]]
        for key, part in value.items()
        if not key.startswith("_")
    }


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_it_equals_gymnasiums_own_vector_of_single_environments(mode, workers):
    tasks = mb.ML1("point-nav", random_init=True, horizon=5).train_tasks[:7]
    theirs = gymnasium.vector.SyncVectorEnv(
        [functools.partial(mb.make, tasks)] * 7, autoreset_mode=mode
    )
    theirs.set_attr("task", list(tasks))
    with mb.make_vec(tasks, 7, workers, autoreset_mode=mode) as ours:
        outcome = ours.reset(seed=11)
        assert plain(outcome) == plain(theirs.reset(seed=11))
        endings = collections.Counter()
        for _ in range(15):
            actions = 0.9 * mb.expert(tasks)(outcome[0])
            outcome = ours.step(actions)
            assert plain(outcome) == plain(theirs.step(actions))
            ended = outcome[2] | outcome[3]
            endings.update(terminated=outcome[2].sum(), truncated=outcome[3].sum())
            if mode is AutoresetMode.DISABLED and ended.any():
                options = {"reset_mask": ended}
                outcome = ours.reset(options=options)
                assert "reset_mask" in options
                assert plain(outcome) == plain(theirs.reset(options=options))
    assert min(endings.values()) > 0


def test_set_task_takes_one_task_one_per_slot_or_one_per_group():
    envs = mb.make_vec(TASKS, 6)
    for given, expected in [
        (TASKS[8], [8] * 6),
        (TASKS[10:16], [10, 11, 12, 13, 14, 15]),
        ([TASKS[3], TASKS[1]], [3, 3, 3, 1, 1, 1]),
    ]:
        envs.set_task(given)
        with pytest.raises(mb.ResetNeeded):
            envs.step(np.zeros((6, 4)))
        assert envs.reset()[1]["task_index"].tolist() == expected
        assert envs.task == tuple(TASKS[index] for index in expected)
    with pytest.raises(mb.ConfigError, match="4 tasks cannot be shared equally among 6 slots"):
        envs.set_task(TASKS[:4])


def test_set_task_is_not_mistaken_for_an_autoreset():
    envs = mb.make_vec(TASKS, 2)
    envs.reset()
    for _ in range(3):
        envs.step(np.zeros((2, 4)))
    envs.task = TASKS[5]
    with pytest.raises(mb.ResetNeeded, match="set_task"):
        envs.step(np.zeros((2, 4)))


def test_a_masked_reset_changes_only_its_slots():
    envs = mb.make_vec(TASKS, 3)
    envs.reset(seed=0)
    envs.step(np.ones((3, 4)))
    envs.reset(options={"reset_mask": np.array([False, True, False]), "task": TASKS[9]})
    info = envs.step(np.ones((3, 4)))[4]
    assert (info["task_index"].tolist(), info["step"].tolist()) == ([0, 9, 2], [2, 1, 2])


def test_a_list_of_seeds_seeds_each_slot():
    envs = mb.make_vec(TASKS[:1], 3)
    assert np.array_equal(envs.reset(seed=[7, 6, 5])[0][::-1], envs.reset(seed=5)[0])


def test_new_slots_are_spread_evenly_over_the_families():
    families = collections.Counter(task.family for task in mb.make_vec(MIXED, 20).task)
    assert sorted(families.values()) == [6, 7, 7]


def test_slots_switch_families_and_still_equal_single_environments():
    envs, env = mb.make_vec(MIXED, 40, threads=2), mb.make(MIXED)
    for seed in range(2):
        tasks = MIXED.sample(40, seed=seed)
        envs.reset(seed=0, options={"task": tasks})
        actions = np.random.default_rng(seed).uniform(-1, 1, (10, 40, 4))
        obs, rewards = [envs.step(each) for each in actions][-1][:2]
        for slot, task in enumerate(tasks):
            env.reset(options={"task": task})
            alone = [env.step(each[slot]) for each in actions][-1]
            assert np.array_equal(alone[0], obs[slot])
            assert alone[1] == rewards[slot]


@pytest.mark.parametrize("workers", [0, 2])
def test_results_are_never_overwritten_and_bad_actions_name_their_slot(workers):
    with mb.make_vec(TASKS, 4, workers) as envs:
        envs.reset(seed=0)
        outcome = envs.step(np.ones((4, 4)))
        kept = copy.deepcopy(outcome)
        actions = np.zeros((4, 4))
        actions[3, 1] = np.nan
        with pytest.raises(mb.ActionError, match="slot 3 contains NaN"):
            envs.step(actions)
        with pytest.raises(mb.ActionError, match="slot 2 needs the shape"):
            envs.step([[0] * 4, [0] * 4, [0] * 3, [0] * 4])
        with pytest.raises(mb.ActionError, match=r"\(4, 4\), got \(4,\)"):
            envs.step(np.zeros(4))
        assert envs.step(np.ones((4, 4)))[4]["step"].tolist() == [2] * 4
        assert data_equivalence(outcome, kept, exact=True)


def test_a_copy_with_workers_continues_bit_for_bit():
    with mb.make_vec(TASKS, 3, workers=2, randomize={"mass": mb.Uniform(1, 2)}) as envs:
        envs.reset(seed=0)
        envs.step(np.ones((3, 4)))
        with copy.deepcopy(envs) as twin:
            assert set(twin.worker_pids).isdisjoint(envs.worker_pids)
            for _ in range(5):
                assert data_equivalence(
                    envs.step(np.ones((3, 4))), twin.step(np.ones((3, 4))), True
                )


def test_it_works_under_gymnasiums_vector_wrappers():
    envs = mb.make_vec(TASKS, 2, randomize={"mass": 2})
    for wrapper in (
        vector_wrappers.RecordEpisodeStatistics,
        vector_wrappers.NormalizeObservation,
        vector_wrappers.NormalizeReward,
        vector_wrappers.ClipAction,
        vector_wrappers.DictInfoToList,
    ):
        envs = wrapper(envs)
    envs.reset(seed=0, options={"task": TASKS[6]})
    infos = [envs.step(np.zeros((2, 4), np.float32))[4] for _ in range(3)][-1]
    for info in infos:
        assert (info["task_index"], info["episode"]["l"], info["parameters"]) == (6, 3, {"mass": 2})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_envs": 0}, "num_envs must be a positive integer"),
        ({"num_envs": 10**12}, "GB"),
        ({"num_envs": 2, "workers": 3}, "workers=3 is more than the 2 environments"),
        ({"workers": -1}, "workers must be"),
        ({"threads": 0}, "threads must be"),
        ({"autoreset_mode": "later"}, "autoreset_mode must be"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(mb.ConfigError, match=message):
        mb.make_vec(TASKS, **settings)


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")
def test_a_forked_child_neither_hangs_nor_uses_inherited_threads():
    script = """
import gc, os, sys, numpy as np, metabench as mb
from metabench.runtime.workers import pool
pool.usable_cpus = lambda: 2
envs = mb.make_vec(mb.ML1("reach").train_tasks, 8, threads=2)
envs.reset()
if not os.fork():
    try:
        envs.step(np.zeros((8, 4)))
    except RuntimeError as error:
        print(error)
    del envs
    gc.collect()
    sys.exit()
os.wait()
print(envs.step(np.zeros((8, 4)))[4]["step"][0])
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )
    assert "cannot be used after fork" in done.stdout
    assert done.stdout.endswith("1\n")


def test_an_unknown_keyword_is_named():
    with pytest.raises(TypeError, match="unexpected keyword argument 'wrapper'"):
        mb.make_vec(TASKS, wrapper=["rl2"])
