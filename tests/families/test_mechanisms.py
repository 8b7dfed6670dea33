"""What is particular to the families with a slide or a hinge."""

import functools
from typing import NamedTuple

import mujoco
import numpy as np
import pytest

from metabench._util.arrays import ALL
from metabench.benchmarks import catalog
from metabench.families.mechanisms.buttons import WALL, wall_reward
from metabench.families.mechanisms.mechanism import Mechanism
from metabench.families.mechanisms.turning import MARK
from metabench.sim.tabletop.mjcf import compile_scene
from metabench.sim.tabletop.scene import Loose
from metabench.tasks.family import Settings
from metabench.tasks.keyed import Draws
from metabench.tasks.registry import family_names, find_family
from tests.families import states

TABLETOP = [name for name in family_names() if name.removesuffix("-v1") in catalog.TABLETOP]
MECHANISMS = [name for name in TABLETOP if isinstance(find_family(name), Mechanism)]
SLOTS = 8


class Episodes(NamedTuple):
    """Arrays shaped `(steps, SLOTS, ...)`, but for `mocap`, which does not change."""

    seen: np.ndarray
    qpos: np.ndarray
    reward: np.ndarray
    success: np.ndarray
    mocap: np.ndarray


def play(name, policy=None, steps=200):
    """Episodes under `random_init` on the task space's corners, by default the expert's."""
    family = find_family(name)
    corners = (np.arange(SLOTS)[:, None] >> np.arange(3)) & 1
    task = {key: values.quantile(corners) for key, values in family.task_space.items()}
    simulator = family.simulator(Settings(SLOTS, 1, 1, steps, random_init=True, goal_visible=True))
    draws = Draws(np.arange(SLOTS, dtype=np.uint64))
    simulator.start(family, np.arange(SLOTS), task, draws, {})
    physics = simulator.batch_of[0].physics
    rows = []
    for step in range(steps):
        seen, qpos = simulator.observe(ALL).copy(), physics.bind("qpos").copy()
        actions = policy(states.seen(seen), step) if policy else family.expert(seen, task)
        outcome = simulator.step(ALL, actions.clip(-1, 1), draws)
        rows.append((seen, qpos, outcome.reward.copy(), outcome.success.copy()))
    return Episodes(*map(np.array, zip(*rows, strict=True)), physics.bind("mocap_pos").copy())


expert_episodes = functools.cache(play)


def posed(name, episodes, slot, steps):
    """MuJoCo's own kinematics at each of the `steps`."""
    model = compile_scene(find_family(name).scene)
    data = mujoco.MjData(model)
    data.mocap_pos[:] = episodes.mocap[slot]
    for step in steps:
        data.qpos[:] = episodes.qpos[step, slot]
        mujoco.mj_kinematics(model, data)
        yield step, model, data


@pytest.mark.parametrize("name", TABLETOP)
def test_observed_poses_are_those_of_mujocos_kinematics(name):
    scene, episodes = find_family(name).scene, expert_episodes(name)
    for slot in (0, SLOTS - 1):
        for step, model, data in posed(name, episodes, slot, range(0, 200, 15)):
            expected = np.zeros((2, 7))
            for pose, number in zip(expected, scene.observed, strict=False):
                part, body = scene.parts[number], model.body(f"part{number}").id
                if isinstance(part, Loose):
                    point = np.zeros(3)
                elif part.moving:
                    body, point = model.joint(f"part{number}/0").bodyid[0], part.moving.handle
                else:
                    point = part.landmark
                pose[:] = (
                    *(data.xpos[body] + data.xmat[body].reshape(3, 3) @ point),
                    *data.xquat[body],
                )
            np.testing.assert_allclose(episodes.seen[step, slot, 4:18], expected.ravel(), atol=1e-9)


def test_each_mechanism_family_has_a_scene_of_its_own():
    assert len({find_family(name).scene.parts for name in MECHANISMS}) == len(MECHANISMS) == 25


@pytest.mark.parametrize("name", MECHANISMS)
def test_the_goal_is_where_the_handle_is_with_the_joint_at_its_solved_value(name):
    family, episodes = find_family(name), expert_episodes(name)
    _, model, data = next(posed(name, episodes, 0, [0]))
    joint = model.joint("part0/0")
    assert joint.range[0] <= family.solved_at <= joint.range[1]
    data.qpos[joint.qposadr] = family.solved_at
    mujoco.mj_kinematics(model, data)
    body = data.body(joint.bodyid[0])
    handle = body.xpos + body.xmat.reshape(3, 3) @ family.scene.parts[0].moving.handle
    np.testing.assert_allclose(states.seen(episodes.seen[0]).goal[0], handle, atol=1e-6)


@pytest.mark.parametrize("name", MECHANISMS)
def test_episodes_start_apart_from_everything_and_far_from_solved(name):
    family, episodes = find_family(name), expert_episodes(name)
    assert len(set(episodes.qpos[0, :, -1])) == SLOTS
    start = states.seen(episodes.seen[0])
    assert (np.linalg.norm(start.object - start.goal, axis=1) > 2.5 * family.tolerance).all()
    hands = family.hand_start.quantile((np.arange(27)[:, None] // 3 ** np.arange(3)) % 3 / 2)
    for slot in range(SLOTS):
        _, model, data = next(posed(name, episodes, slot, [0]))
        for hand in hands:
            for joint in family.scene.parts[0].moving.joints[0].random_start:
                data.qpos[:3], data.qpos[-1] = hand, joint
                mujoco.mj_forward(model, data)
                assert (data.contact.dist > 0).all()


@pytest.mark.parametrize("name", MECHANISMS)
def test_the_expert_finishes_early_on_a_rising_reward_and_stays_finished(name):
    episodes = expert_episodes(name)
    assert episodes.success[140:].all()
    assert not (episodes.success[:-1] & ~episodes.success[1:]).any()
    assert (np.maximum.accumulate(episodes.reward) - episodes.reward).max() < 0.3


@pytest.mark.parametrize("name", MECHANISMS)
def test_the_expert_does_without_the_goal(name):
    family, seen = find_family(name), expert_episodes(name).seen.reshape(-1, 39)
    misled = seen.copy()
    misled[:, 36:38] = (0.3, 0.4)
    np.testing.assert_array_equal(
        family.solve(states.seen(misled)), family.solve(states.seen(seen))
    )


@pytest.mark.parametrize("name", MECHANISMS)
def test_a_mechanism_that_is_let_go_stays_solved(name):
    def policy(s, step):
        return find_family(name).solve(s) if step < 140 else np.tile([0.0, 0, 0, -1], (SLOTS, 1))

    assert play(name, policy).success[-1].all()


@pytest.mark.parametrize("plain", ["button-press", "button-press-topdown"])
def test_the_wall_stops_the_expert_of_the_family_without_it(plain):
    episodes = play(f"{plain}-wall", lambda s, _: find_family(plain).solve(s))
    assert not episodes.success.any()
    last = states.seen(episodes.seen[-1])
    assert (last.hand[:, 1] < last.second[:, 1]).all()


def test_the_reward_leads_up_and_over_the_wall():
    s = states.seen(np.zeros((20, 39)))
    s.whole_way = 0.04
    s.second[:] = WALL.landmark
    s.object[:] = (0.0, 0.1, 0.085)
    s.goal[:] = (0.0, 0.14, 0.085)
    s.hand[:, 1], s.hand[:, 2] = -0.024, np.linspace(0.02, WALL.landmark[2] + 0.02, 20)
    assert (np.diff(wall_reward(s)) > 0).all()


def test_a_dial_can_be_turned_past_its_mark():
    further = type("Further", (type(find_family("dial-turn")),), {"solved_at": MARK + 0.7})()
    episodes = play("dial-turn", lambda s, _: further.solve(s))
    assert episodes.success.any(axis=0).all()
    assert not episodes.success[-1].any()


def crossings(points, half):
    """How often paths `(steps, paths, 3)` go into a box by one face and out by the opposite one."""
    beyond = np.sign(points) * (np.abs(points) > half)
    count = 0
    for path in beyond.transpose(1, 0, 2):
        outside = path[path.any(axis=1)]
        facing = np.abs(outside).sum(axis=1) == 1
        count += (facing[1:] & (outside[1:] == -outside[:-1]).all(axis=1)).sum()
    return count


def test_crossings_tells_through_from_around():
    half = np.array([1.0, 0.1, 1.0])
    through = np.array([[[0, -1, 0]], [[0, 0, 0]], [[0, 1, 0]]])
    around = np.array([[[0, -1, 0]], [[0, 0, 2]], [[0, 1, 0]]])
    assert (crossings(through, half), crossings(around, half)) == (1, 0)


@pytest.mark.parametrize("name", MECHANISMS)
def test_a_hand_that_thrashes_at_the_fixture_passes_through_none_of_its_walls(name):
    rng = np.random.default_rng(0)
    signs = rng.choice([-1.0, 1.0], (SLOTS, 4))

    def thrash(s, _):
        signs[rng.random(signs.shape) < 0.1] *= -1
        strayed = np.linalg.norm(s.hand - s.object, axis=1, keepdims=True) > 0.15
        return np.where(strayed, find_family(name).solve(s), signs)

    episodes = play(name, thrash, steps=500)
    model = compile_scene(find_family(name).scene)
    of_hand = model.body_rootid[model.geom_bodyid] == model.body("hand").id
    walls = np.flatnonzero(~of_hand & (model.geom_type == mujoco.mjtGeom.mjGEOM_BOX))
    for slot in range(SLOTS):
        frames = posed(name, episodes, slot, range(500))
        poses = [(data.geom_xpos.copy(), data.geom_xmat.copy()) for *_, data in frames]
        centres, turns = map(np.array, zip(*poses, strict=True))
        # The middles of the palm and the fingers, and of the fingers' pads.
        points = np.concatenate([centres[:, of_hand], centres[:, of_hand][:, 1:] - (0, 0, 0.04)], 1)
        for wall in walls:
            local = (points - centres[:, wall, None]) @ turns[:, wall].reshape(-1, 3, 3)
            assert crossings(local, model.geom_size[wall]) == 0
