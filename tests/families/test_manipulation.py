"""What is particular to the families with free objects and tools."""

import functools
import itertools
from typing import NamedTuple

import mujoco
import numpy as np
import pytest

import metabench as mb
from metabench._util.arrays import ALL
from metabench.families.manipulation import scoring
from metabench.sim.tabletop import robot
from metabench.sim.tabletop.mjcf import compile_scene
from metabench.sim.tabletop.state import State, distance
from metabench.tabletop.skills import (
    CLOSE,
    UP,
    carry,
    descend_on,
    direction,
    first,
    move_to,
    push,
    shove,
)
from metabench.tasks.family import Settings
from metabench.tasks.keyed import Draws
from metabench.tasks.registry import family_names, find_family
from tests.families.states import seen, state

FAMILIES = [
    name.removesuffix("-v1")
    for name in family_names()
    if ".manipulation." in type(find_family(name)).__module__
]
SLOTS = 8
RIGHT, AHEAD = np.eye(3)[:2]
LEVEL = (1.0, 0.0, 0.0, 0.0)
UPSIDE_DOWN = (0.0, 0.0, 1.0, 0.0)
TURNED_AROUND = (0.0, 0.0, 0.0, 1.0)
ON_ITS_SIDE = (0.5**0.5, 0.0, 0.5**0.5, 0.0)


class Episodes(NamedTuple):
    """Arrays shaped `(steps, SLOTS, ...)`."""

    obs: np.ndarray
    reward: np.ndarray
    success: np.ndarray


def start(name, task=None, random_init=True):
    family = find_family(name)
    draws = Draws(np.arange(len(task[min(task)]) if task else SLOTS, dtype=np.uint64))
    task = task or {
        key: values.sample(draws, f"task/{key}") for key, values in family.task_space.items()
    }
    simulator = family.simulator(Settings(len(draws), 1, 1, 200, random_init, goal_visible=True))
    simulator.start(family, np.arange(len(draws)), task, draws, {})
    return simulator, task, draws


def play(name, policy=None, steps=200):
    """Episodes under `random_init`, by default the expert's."""
    simulator, task, draws = start(name)
    kept = []
    for _ in range(steps):
        obs = simulator.observe(ALL)
        actions = policy(seen(obs)) if policy else find_family(name).expert(obs, task)
        outcome = simulator.step(ALL, actions.clip(-1, 1), draws)
        kept.append(tuple(map(np.copy, (simulator.observe(ALL), outcome.reward, outcome.success))))
    return Episodes(*map(np.array, zip(*kept, strict=True)))


expert_episodes = functools.cache(play)


def corners(family):
    """Tasks at every corner of the task space."""
    sides = [
        np.unique(values.quantile(np.array(list(itertools.product((0, 1), repeat=3)))), axis=0)
        for values in family.task_space.values()
    ]
    columns = zip(*itertools.product(*sides), strict=True)
    return dict(zip(family.task_space, map(np.array, columns), strict=True))


def posed(name, at, quaternion=LEVEL):
    """A solved state of the expert's, with the object moved to `at` from the goal, and held."""
    s = state(name, expert_episodes(name).obs[-1, :1])
    s.object[:] = s.goal + at
    s.object_quaternion[:] = quaternion
    s.hand[:] = s.object
    s.opening[:], s.closing = 0.4, 1.0
    return s


def test_there_are_twenty_five_that_share_few_functions():
    families = [find_family(name) for name in FAMILIES]
    assert len(families) == 25
    assert len({family.reward for family in families}) <= 7
    assert len({family.success for family in families}) <= 4


@pytest.mark.parametrize("name", FAMILIES)
def test_the_reward_grows_along_the_experts_path(name):
    episodes = expert_episodes(name)
    assert episodes.success[-1].all()
    solved_at = episodes.success.argmax(axis=0)
    moments = (np.linspace(0, 1, 5)[:, None] * (solved_at - 1)).astype(int)
    rewards = episodes.reward[moments, np.arange(SLOTS)].mean(axis=1)
    assert (np.diff(rewards) > 0).all()
    assert 0 < rewards[0] < rewards[-1] <= 8


@pytest.mark.parametrize("random_init", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_nothing_starts_inside_anything_or_solved(name, random_init):
    family = find_family(name)
    task = corners(family)
    repeats = -(-64 // len(task[min(task)])) if random_init else 1
    task = {key: np.tile(values, (repeats, 1)) for key, values in task.items()}
    simulator, _, _ = start(name, task, random_init)
    assert not family.success(State(simulator.state)).any()

    physics, model = simulator.batch_of[0].physics, compile_scene(family.scene)
    data = mujoco.MjData(model)
    for qpos, mocap in zip(physics.bind("qpos"), physics.bind("mocap_pos"), strict=True):
        data.qpos[:], data.mocap_pos[:] = qpos, mocap
        mujoco.mj_forward(model, data)
        assert data.contact.dist.min(initial=0) > -1e-6


@pytest.mark.parametrize("name", FAMILIES)
def test_objects_stay_where_they_start_until_touched(name):
    obs = play(name, lambda s: np.zeros((SLOTS, 4)), steps=60).obs
    assert distance(seen(obs[-1]).object, seen(obs[0]).previous.object).max() < 0.005


@pytest.mark.parametrize(
    ("name", "mover", "half"),
    [
        ("reach-wall", "hand", (2 * robot.FINGER_HALF[0], robot.FINGER_HALF[1], robot.FINGERTIP)),
        ("push-wall", "object", (0.028, 0.01, 0.015)),  # A box inside the puck.
        ("pick-place-wall", "object", (0.02, 0.02, 0.02)),
    ],
)
def test_the_wall_is_in_the_straight_path_of_every_task(name, mover, half):
    family = find_family(name)
    task = corners(family)
    wall = family.scene.fixtures[0].geoms[0]
    starts = [task["object"]]
    if mover == "hand":
        starts = family.hand_start.quantile(np.array(list(itertools.product((0, 1), repeat=3))))
    for origin in starts:
        path = origin + np.linspace(0, 1, 200)[:, None, None] * (task["goal"] - origin)
        overlaps = (np.abs(path - task["wall"] - wall.at) < np.add(wall.half, half)).all(axis=2)
        assert overlaps.any(axis=0).all()


@pytest.mark.parametrize(
    ("name", "straight"),
    [
        ("reach-wall", lambda s: move_to(s, s.goal * (1, 1, 0) + 0.15 * UP)),
        ("pick-place-wall", lambda s: carry(s, s.goal * (1, 1, 0) + 0.1 * UP)),
        ("push-wall", lambda s: push(s, s.second + 0.2 * AHEAD, 0.03)),
    ],
)
def test_the_wall_stops_what_heads_straight_at_it(name, straight):
    last = seen(play(name, straight, steps=100).obs[-1])
    mover = last.hand if name == "reach-wall" else last.object
    assert np.median(last.second[:, 1] - mover[:, 1]) == pytest.approx(0.035, abs=0.015)


@pytest.mark.parametrize(
    ("name", "solved", "near_misses"),
    [
        ("bin-picking", (0.05, -0.05, 0), [(0.09, 0, 0.05), (0.12, 0, 0), (0, 0, 0.04)]),
        ("shelf-place", (0.07, 0.03, 0), [(0, 0, 0.005), (0, -0.08, 0), (0, 0, -0.12)]),
        ("basketball", (0.03, 0.03, 0), [(0, 0, 0.07), (0, 0, -0.07), (0.1, 0, 0)]),
        ("soccer", (0.04, -0.02, 0), [(0, -0.045, 0), (0.115, 0, 0), (0, 0.085, 0), (0, 0, 0.1)]),
        ("sweep", (0.03, 0.04, 0), [(-0.05, 0, 0), (0.06, 0, -0.07), (0, 0, 0.02)]),
        ("sweep-into", (0.03, -0.03, 0), [(0, -0.05, 0.07), (0, 0, 0.05)]),
        ("hand-insert", (0, 0.015, 0), [(0, 0, 0.03)]),
        ("coffee-push", (0.02, -0.02, 0), [(0.045, 0, 0), (0, -0.045, 0)]),
        ("coffee-pull", (0.03, 0.03, 0), [(0, 0, 0.03), (0, 0.06, 0)]),
        ("box-close", (0.01, 0.01, 0), [(0.04, 0, 0), (0, 0, 0.01)]),
        ("assembly", (0.01, -0.09, 0), [(0.05, -0.08, 0), (0, -0.13, 0), (0, -0.08, 0.08)]),
        ("disassemble", (0, -0.08, 0), [(0, -0.08, -0.05)]),
        (
            "peg-insert-side",
            (0.005, -0.1, 0),
            [(0, -0.13, 0), (0.077, -0.09, 0), (0, -0.09, 0.077)],
        ),
        ("peg-unplug-side", (0, -0.09, 0), [(0, -0.035, 0)]),
    ],
)
def test_a_near_miss_is_no_success(name, solved, near_misses):
    success = find_family(name).success
    assert success(posed(name, solved))
    assert not any(success(posed(name, miss)) for miss in near_misses)


@pytest.mark.parametrize(
    ("name", "solved", "quaternion"),
    [
        ("box-close", (0, 0, 0), UPSIDE_DOWN),
        ("coffee-push", (0, 0, 0), ON_ITS_SIDE),
        ("coffee-pull", (0, 0, 0), ON_ITS_SIDE),
        ("assembly", (0, -0.08, 0), TURNED_AROUND),
        ("peg-insert-side", (0, -0.09, 0), TURNED_AROUND),
    ],
)
def test_the_way_the_object_faces_matters(name, solved, quaternion):
    success = find_family(name).success
    assert success(posed(name, solved))
    assert not success(posed(name, solved, quaternion))


@pytest.mark.parametrize(
    "name", ["hand-insert", "disassemble", "peg-unplug-side", "hammer", "stick-push", "stick-pull"]
)
def test_letting_go_is_no_success(name):
    success, solved = find_family(name).success, expert_episodes(name).obs[-1]
    opened, away = state(name, solved), state(name, solved)
    opened.opening[:] = 1.0
    away.hand[:] += 0.05 * UP
    assert success(state(name, solved)).all()
    assert not (success(opened) | success(away)).any()


@pytest.mark.parametrize("name", ["hammer", "stick-push", "stick-pull"])
def test_a_tool_held_elsewhere_is_no_success(name):
    s = state(name, expert_episodes(name).obs[-1])
    s.hand[:] += 0.1 * UP
    s.object[:] += 0.1 * UP
    assert not find_family(name).success(s).any()


def test_a_finger_cannot_drive_the_nail_home():
    def poke(s):
        behind_nail = (s.hand[:, 2] < 0.06) & (np.abs(s.hand - s.second)[:, 1] < 0.01)
        ram = move_to(s, s.second - 0.2 * RIGHT, CLOSE)
        return first((behind_nail, ram), otherwise=descend_on(s, s.second + 0.12 * RIGHT, CLOSE))

    at_first, last = map(seen, play("hammer", poke, steps=120).obs[[0, -1]])
    assert (distance(last.second, at_first.second) > 0.015).all()
    assert (distance(last.second, last.goal) > find_family("hammer").tolerance).all()


def test_a_canister_moved_by_hand_is_no_success():
    def by_hand(s):
        way = s.goal - s.second
        contact = s.second - direction(way) * (0.055, 0.047, 0.0) + 0.03 * UP
        drive = shove(contact - s.hand, way, s.second - s.previous.second, speed=0.5)
        wait = (distance(s.second, s.goal) < 0.03, move_to(s, s.hand, CLOSE))
        return first(wait, drive, otherwise=move_to(s, contact - 0.02 * direction(way), CLOSE))

    episodes = play("stick-push", by_hand)
    last = seen(episodes.obs[-1])
    assert (distance(last.second, last.goal) < find_family("stick-push").tolerance).mean() > 0.5
    assert not episodes.success.any()
    assert episodes.reward.max() < 2


@pytest.mark.parametrize(
    ("name", "leaning", "way_out"),
    [
        ("bin-picking", (-0.125, 0, 0), (0, 0, 0.06)),
        ("shelf-place", (0, -0.08, -0.1), (0, 0, 0.1)),
        ("basketball", (0, -0.11, 0), (0, 0, 0.08)),
        ("basketball", (0, -0.11, -0.13), (0, 0, 0.21)),
        ("box-close", (0, -0.125, -0.06), (0, 0, 0.07)),
        ("pick-place-wall", (0, -0.15, -0.06), (0, 0, 0.13)),
        ("assembly", (0, -0.13, 0), (0, 0, 0.09)),
        ("peg-insert-side", (0.05, -0.15, 0), (-0.05, 0, 0)),
        ("peg-insert-side", (0.077, -0.09, 0), (0, -0.07, 0)),
    ],
)
def test_the_reward_leads_around_an_obstacle(name, leaning, way_out):
    places = leaning + np.linspace(0, 1, 12)[:, None] * way_out
    rewards = [find_family(name).reward(posed(name, place))[0] for place in places]
    assert (np.diff(rewards) > 0).all()


@pytest.mark.parametrize(
    ("name", "leaning", "way_out"),
    [
        ("reach-wall", (0, -0.024, -0.16), (0, 0, 0.18)),
        ("push-wall", (0, -0.042, -0.045), (0.11, 0, 0)),
    ],
)
def test_the_reward_leads_around_a_wall(name, leaning, way_out):
    s = state(name, np.tile(expert_episodes(name).obs[0], (12, 1)))
    along = np.linspace(0.01, 0.99, 12).repeat(SLOTS)[:, None]
    s.hand[:] = s.object[:] = s.second + leaning + along * way_out
    assert (np.diff(find_family(name).reward(s).reshape(12, SLOTS), axis=0) > 0).all()


def test_the_tip_turns_with_its_object():
    s = seen(np.random.default_rng(0).normal(size=(20, 39)))
    s.object_quaternion[:] /= np.linalg.norm(s.object_quaternion, axis=1, keepdims=True)
    expected = np.empty((20, 3))
    for row, quaternion in zip(expected, s.object_quaternion, strict=True):
        mujoco.mju_rotVecQuat(row, np.array([0.0, 0.1, 0.0]), quaternion)
    np.testing.assert_allclose(scoring.tip(s, 0.1), s.object + expected, atol=1e-12)


def test_a_rolling_ball_comes_to_rest():
    simulator, _, draws = start("soccer")
    qvel = simulator.batch_of[0].physics.bind("qvel")
    qvel[:, 5] = 0.5  # m/s along x
    for _ in range(120):
        simulator.step(ALL, np.zeros((SLOTS, 4)), draws)
    s = State(simulator.state)
    assert (distance(s.object, s.start.object) > 0.03).all()
    assert np.abs(qvel[:, 5]).max() < 0.005


def test_a_block_swept_too_far_falls_off_the_table():
    episodes = play("sweep", lambda s: push(s, s.goal + 0.12 * RIGHT, 0.022))
    assert (seen(episodes.obs[-1]).object[:, 2] < -0.03).all()
    assert not episodes.success[-1].any()


MUST_FIT = (
    "assembly",
    "disassemble",
    "peg-",
    "box-close",
    "shelf-",
    "coffee-pull",
    "hammer",
    "stick-",
)


@pytest.mark.parametrize("name", [name for name in FAMILIES if not name.startswith(MUST_FIT)])
def test_a_family_whose_object_need_not_fit_anything_can_be_solved_at_other_sizes(name):
    family = find_family(name)
    simulator, task, draws = start(name)
    simulator.start(
        family, np.arange(SLOTS), task, draws, {"scale": np.tile([0.8, 1.2], SLOTS // 2)}
    )
    for _ in range(family.horizon):
        outcome = simulator.step(ALL, family.expert(simulator.observe(ALL), task), draws)
    assert outcome.success.mean() >= 0.75


def test_lifting_the_block_a_little_pays_more_than_dragging_it_all_the_way():
    tasks = mb.MT1("pick-place").train_tasks
    high = [task for task in tasks if task.goal[2] > 0.1][:8]

    def last_rewards(place):
        def policy(obs, rng):
            s = seen(obs[:, 0])
            return carry(s, place(s))[:, None]

        with mb.Sampler(tasks, len(high), 1, threads=1) as sampler:
            return sampler.collect(policy, high).rewards[:, 0, -1]

    starts = np.array([task.params["object"] for task in high])
    lifted = last_rewards(lambda seen: starts + np.array([0.0, 0.0, 0.03]))
    dragged = last_rewards(lambda seen: seen.goal * [1, 1, 0] + starts * [0, 0, 1])
    assert (lifted > dragged + 1).all()
