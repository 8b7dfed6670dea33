import subprocess
import sys

import mujoco
import pytest

import metabench as mb
from metabench.sim.physics import load_mujoco
from metabench.sim.tabletop.mjcf import compile_scene


def test_switching_families_builds_no_new_model():
    tasks = mb.ML10().train_tasks
    envs = mb.make_vec(tasks, 10)
    envs.reset()
    compiled = compile_scene.cache_info().misses
    for seed in range(3):
        batch = tasks.sample(10, seed=seed)
        assert envs.reset(options={"task": batch})[1]["family"].tolist() == [
            t.family for t in batch
        ]
    assert compile_scene.cache_info().misses == compiled


def test_no_scene_holds_anything_by_a_weld():
    assert {compile_scene(family.scene).neq for family in mb.MT50().train_tasks.definitions} == {0}


def test_a_block_is_held_by_friction_and_falls_when_it_is_let_go():
    task = mb.Task("pick-place", {"object": (0, 0.65, 0.02), "goal": (0, 0.85, 0.3)})
    env, expert = mb.make(mb.TaskSet([task])), mb.expert(task)
    obs, _ = env.reset()
    for _ in range(120):
        obs, reward, *_ = env.step(expert(obs))
    assert (obs[6], reward) == (pytest.approx(0.3, abs=0.005), 10)
    for _ in range(70):
        obs, _, _, _, info = env.step([0, 0, 0, -1])
    assert (obs[6], info["success"]) == (pytest.approx(0.02, abs=0.002), False)


def test_an_old_mujoco_is_told_to_upgrade(monkeypatch):
    monkeypatch.setattr(mujoco, "__version__", "3.3.0")
    with pytest.raises(mb.DependencyError, match="pip uninstall --yes mujoco"):
        mb.make(mb.ML1("reach").train_tasks).reset()


def test_an_intel_mac_is_not_told_to_install_what_it_cannot(monkeypatch):
    monkeypatch.setattr(mujoco, "__version__", "3.3.0")
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    with pytest.raises(mb.DependencyError, match="no build for Intel Macs"):
        load_mujoco()


@pytest.mark.parametrize(("own_clock", "timed"), [("", False), ("time.perf_counter", True)])
def test_the_profilers_clock_is_stopped_unless_the_user_has_set_one(own_clock, timed):
    script = f"""
import time, mujoco, metabench as mb
mujoco.set_mjcb_time({own_clock or None})
mb.make(mb.ML1("reach").train_tasks).reset()
model = mujoco.MjModel.from_xml_string("<mujoco/>")
mujoco.mj_step(model, data := mujoco.MjData(model), 100)
print(data.timer[mujoco.mjtTimer.mjTIMER_STEP].duration > 0)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == f"{timed}\n"
