"""TorchRL's environments, info readers and collectors."""

import functools
import runpy

import numpy as np
import pytest
import torch
from torchrl.collectors import Collector, MultiSyncCollector
from torchrl.data import Composite, Unbounded
from torchrl.envs import GymEnv, GymWrapper, check_env_specs, default_info_dict_reader

import metabench as mb
from tests.manual import ROOT, blocks

torch.set_num_threads(1)
TASKS = mb.ML1("reach", horizon=5).train_tasks
by_id = functools.partial(GymEnv, "metabench:metabench/ML1-train", family="reach", horizon=5)


def reading_ids(env):
    spec = Composite(task_id=Unbounded(env.batch_size, dtype=torch.int64), shape=env.batch_size)
    env.set_info_dict_reader(default_info_dict_reader(["task_id"], spec=spec))
    return env


def collected(env, frames):
    collector = Collector(env, None, frames_per_batch=frames, total_frames=frames)
    (batch,) = collector
    collector.shutdown()
    return batch


def test_an_id_gives_the_episodes_that_metabench_does():
    check_env_specs(env := by_id(resample=False))
    rollout, own = env.rollout(9), mb.make(TASKS)
    own.reset()
    steps = [own.step(action.numpy()) for action in rollout["action"]]
    np.testing.assert_array_equal(rollout["next", "observation"], [step[0] for step in steps])
    assert rollout["next", "truncated"].ravel().tolist() == [False] * 4 + [True]


def test_frame_skip_holds_each_action():
    assert len(by_id(frame_skip=2).rollout(9)) == 3


def test_the_info_reader_gets_the_task_id_and_every_other_number():
    env = by_id()
    env.set_task(TASKS[0])
    env.set_info_dict_reader(default_info_dict_reader(["task_id"]))
    assert env.rollout(3)["next", "task_id"].tolist() == [TASKS[0].id] * 3
    rollout = by_id(resample=False).auto_register_info_dict().rollout(3)
    np.testing.assert_array_equal(rollout["next", "goal"][-1], TASKS[0].goal)


def test_a_collector_on_an_id_runs_many_tasks():
    batch = collected(reading_ids(by_id()), 40)
    ids = batch["next", "task_id"].reshape(8, 5)
    assert (ids == ids[:, :1]).all()
    assert len(seen := set(ids[:, 0].tolist())) > 4 and seen <= set(TASKS.ids.tolist())  # noqa: PT018


def test_a_collector_on_a_vector_environment_resets_only_the_ended_slots():
    tasks = mb.ML1("point-nav", horizon=4).train_tasks
    env = reading_ids(GymWrapper(mb.make_vec(tasks, 3, workers=2, autoreset_mode="disabled")))
    check_env_specs(env)
    batch = collected(env, 30)
    assert batch["next", "task_id"].tolist() == [[task.id] * 10 for task in tasks[:3]]
    assert batch["next", "done"][0].ravel().nonzero().ravel().tolist() == [3, 7]


def test_same_step_mode_works_with_numeric_info():
    env = GymWrapper(mb.make_vec(TASKS, 3, autoreset_mode="same_step", info="numeric"))
    batch = collected(env, 30)
    assert batch["next", "task_index"].tolist() == [[index] * 10 for index in range(3)]
    assert batch["next", "step"][0].tolist() == [1, 2, 3, 4, 5] * 2
    assert not torch.equal(batch["next", "observation"][:, 4], batch["observation"][:, 5])


@pytest.mark.filterwarnings("ignore")
def test_collectors_in_other_processes():
    collector = MultiSyncCollector([by_id] * 2, None, frames_per_batch=20, total_frames=20)
    (batch,) = collector
    collector.shutdown()
    assert batch["next", "truncated"].sum() == 4


def test_the_example_learns_and_is_verified():
    example = runpy.run_path(str(ROOT / "examples" / "ppo_torchrl.py"))
    tasks = mb.MT1("reach", horizon=example["HORIZON"]).train_tasks
    mean_action, report = example["train"](tasks, 40)
    assert (report.ok, report.unique_tasks, report.rules["membership"]) == (True, 50, "passed")
    assert example["evaluate"](mean_action, tasks).success > 0.5


def test_the_manuals_code():
    (code,) = blocks("python torchrl")
    exec(code, {})
