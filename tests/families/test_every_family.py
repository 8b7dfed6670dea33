"""What holds for every registered family. A new one is tested here the day that it is registered."""

import json
import runpy
from pathlib import Path

import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

import metabench as mb
from metabench.evaluation.checks import check_family
from metabench.runtime.policies import RandomPolicy
from metabench.sim.tabletop import robot
from metabench.sim.tabletop.family import Tabletop
from metabench.tasks.registry import families_with_explorer, family_names, find_family
from metabench.testing import check_contract

PIN = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "pin.py"))
NAMES = family_names()
SCENES = [name for name in NAMES if isinstance(find_family(name), Tabletop)]
PUZZLES = [name for name in SCENES if isinstance(find_family(name), mb.tabletop.Puzzle)]
TABLETOP = [name for name in SCENES if name not in families_with_explorer()]
FREE_GOAL = [
    f"{name}-v1"
    for name in (
        "reach",
        "reach-wall",
        "push",
        "push-wall",
        "push-back",
        "pick-place",
        "pick-place-wall",
    )
]


def expert_rollouts(tasks):
    with mb.Sampler(tasks, len(tasks), 1, threads=1) as sampler:
        return sampler.collect(mb.expert(tasks), tasks)


def test_the_suites_cover_exactly_the_tabletop_families():
    assert sorted(mb.ML1.ENV_NAMES) == TABLETOP
    assert len(TABLETOP) == 50


@pytest.mark.parametrize("name", NAMES)
def test_it_keeps_the_contract(name):
    results = check_contract(name, skip=["workers"])  # The next test starts them once for many.
    unchecked = {rule for rule, result in results.items() if result != "passed"}
    assert unchecked == {"workers"} | (set() if find_family(name).has_expert else {"expert"})


@pytest.mark.parametrize(
    "group",
    [TABLETOP, PUZZLES, *([name] for name in NAMES if name not in TABLETOP + PUZZLES)],
    ids=lambda g: g[0],
)
@pytest.mark.slow
def test_workers_and_threads_change_nothing(group):
    picked = [task for name in group for task in mb.ML1(name).train_tasks[:2]]
    tasks = mb.TaskSet(picked, random_init=picked[0].definition.has_random_init, horizon=60)
    policy = mb.expert(tasks) if tasks[0].definition.has_expert else RandomPolicy(tasks)

    def run(**parallelism):
        with mb.Sampler(tasks, len(tasks), 1, **parallelism) as sampler:
            return vars(sampler.collect(policy, tasks))

    expected = run(threads=1)
    assert data_equivalence(run(threads=2), expected, exact=True)
    assert data_equivalence(run(workers=2), expected, exact=True)


@pytest.mark.parametrize("name", NAMES)
def test_gymnasiums_checker_gives_no_warning_at_all(name):
    check_env(mb.make(mb.ML1(name).train_tasks), skip_render_check=True)


@pytest.mark.parametrize("name", NAMES)
def test_its_tasks_and_behaviour_are_those_of_its_version(name):
    pinned, now = json.loads(PIN["PINS"].read_text())[name], PIN["behaviour"](name)
    assert mb.ML1(name).fingerprint == pinned["fingerprint"]
    assert now["mean_rewards"] == pytest.approx(pinned["mean_rewards"], rel=0.01, abs=0.002)
    assert now["mean_obs"] == pytest.approx(pinned["mean_obs"], abs=0.01)


@pytest.mark.parametrize("name", ["reach", "push", "pick-place", "point-nav", "bandit"])
@pytest.mark.slow
def test_the_expert_solves_all_of_seed_0_and_nearly_all_of_ten_other_seeds(name):
    def success(seeds):
        benchmarks = [mb.ML1(name, seed) for seed in seeds]
        tasks = mb.TaskSet(task for b in benchmarks for task in b.train_tasks + b.test_tasks)
        return expert_rollouts(tasks).success

    assert success([0]).sum() == 100
    assert success(range(1, 11)).mean() >= 0.99


@pytest.mark.parametrize("name", SCENES)
@pytest.mark.slow
def test_it_is_solved_by_its_expert_and_not_by_accident(name):
    check = check_family(name, tasks=100 if name in FREE_GOAL else 16, threads=1)
    assert (check.faults, check.remarks) == ((), ())
    if name in FREE_GOAL:
        assert check.goal_blind.final_success <= 0.2


@pytest.mark.parametrize("name", TABLETOP)
def test_the_reward_grows_along_the_experts_path_to_ten(name):
    rollouts = expert_rollouts(mb.ML1(name).train_tasks[:8])
    assert np.array_equal(rollouts.rewards == 10, rollouts.env_info["success"])
    assert 0 <= rollouts.rewards.min() <= rollouts.rewards.max() <= 10
    for rewards in rollouts.rewards[:, 0]:
        thirds = [part.mean() for part in np.array_split(rewards[: rewards.argmax()], 3)]
        assert thirds[0] < thirds[2]


@pytest.mark.parametrize("name", SCENES)
@pytest.mark.slow
def test_under_full_force_nothing_ends_up_through_a_wall_or_the_table(name):
    count, rng = 24, np.random.default_rng(0)
    tasks = mb.ML1(name, random_init=True, horizon=600).train_tasks[:count]
    chosen = tasks.sample(count, seed=0) if len(tasks) < count else list(tasks)
    envs, expert = mb.make_vec(tasks, count, threads=1), mb.expert(chosen)
    obs, _ = envs.reset(seed=0, options={"task": chosen})
    scene = envs._loop.slots.simulators[0].batch_of[0]
    model, qpos = scene.physics.model, scene.physics.bind("qpos")
    loose = model.jnt_qposadr[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]

    paths, force = [], rng.choice([-1.0, 1.0], (count, 4))
    for step in range(600):  # The expert first brings the hand to where the damage can be done.
        force *= np.where(rng.random(force.shape) < 0.05, -1, 1)
        obs = envs.step(np.where((step < 4 * np.arange(count))[:, None], expert(obs), force))[0]
        fingers = [
            qpos[:, :3] + np.outer(side * (qpos[:, joint] + robot.FINGER_HALF[0]), [1, 0, 0])
            for side, joint in ((1, 3), (-1, 4))
        ]
        paths.append([*fingers, *(qpos[:, at : at + 3].copy() for at in loose)])
    paths = np.array(paths)  # (steps, points, slots, 3)

    assert paths[-1, ..., 2].min() > -scene.family.scene.pit_depth
    for geom in map(model.geom, range(model.ngeom)):
        mocap = model.body_mocapid[geom.bodyid[0]]
        if mocap < 0 or geom.type != mujoco.mjtGeom.mjGEOM_BOX:
            continue
        turn = np.zeros(9)
        mujoco.mju_quat2Mat(turn, model.body_quat[geom.bodyid[0]])
        local = (paths - scene.physics.bind("mocap_pos")[:, mocap]) @ turn.reshape(3, 3) - geom.pos
        thin = geom.size.argmin()
        within = np.delete(np.abs(local) < geom.size - 0.005, thin, axis=-1).all(axis=-1)
        # Going through means entering the slab on one face and leaving on the other, all within it.
        side = np.sign(local[..., thin]) * (np.abs(local[..., thin]) > geom.size[thin])
        came_from = np.zeros(side.shape[1:])
        for now, inside in zip(side, within, strict=True):
            assert not (inside & (came_from * now < 0)).any(), f"through the box {geom.size}"
            came_from = np.where(now != 0, now, came_from) * inside
