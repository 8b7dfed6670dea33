"""Scenes as users write them, with the public names alone."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import metabench as mb
from metabench import tabletop as tt, testing

CUBE = [tt.box((0.02, 0.02, 0.02))]
PLUNGER = tt.Moving(
    [tt.Slide((0, 0, -1), (0, 0.03), friction=2)],
    [tt.box((0.025, 0.025, 0.02), (0, 0, -0.02))],
    pivot=(0, 0, 0.075),
)
FLAP = tt.Moving([tt.Hinge((0, 0, 1), (-1, 1), start=0.5)], CUBE, handle=(0.1, 0, 0))
SPACE = {
    "object": tt.region((-0.05, 0.05), (0.7, 0.75), 0.02),
    "goal": tt.region((-0.2, 0.2), (0.8, 0.9), (0.1, 0.2)),
}
DOWN = np.array([0, 0, -0.02])


class Plain(tt.Tabletop):
    scene = tt.Scene(tt.Loose(CUBE))
    task_space = SPACE
    reward = staticmethod(tt.carry_reward)

    def solve(self, s):
        return tt.carry(s, s.goal)


class Doorbell(Plain):
    """Ring the bell, and then carry the block."""

    scene = tt.Scene(
        tt.Loose(CUBE),
        tt.Fixture([], None, PLUNGER, offset=(0.2, 0.6, 0)),
        tt.Fixture([], None, FLAP, offset=(-0.4, 0.5, 0.1)),
        tt.Loose(CUBE, at=None, offset=(-0.3, 0.9, 0.02)),
    )
    substeps, horizon = 5, 50
    signals = {"rung": 1}

    def start(self, task, draws):
        return {"rung": np.zeros(len(task["goal"]), bool)}

    def update(self, s):
        return {"rung": s.rung | (s.joints[:, 1] > 0.02)}

    def success(self, s):
        return s.rung & (s.way_left < s.tolerance)

    def reward(self, s):
        return np.where(s.rung, 0.5 + tt.carry_reward(s) / 2, tt.near(s.focus(1).reach) / 2)

    def solve(self, s):
        return tt.first((s.rung[:, 0] > 0, super().solve(s)), otherwise=tt.press(s.focus(1), DOWN))


def family(base=Plain, name="mine-v1", **declared):
    mb.register(name)(type("Mine", (base,), declared))
    return name


def first_task(base=Plain, **declared):
    return mb.ML1(family(base, **declared), tasks_per_family=2).train_tasks[:1]


def expert_rollouts(tasks, **options):
    with mb.Sampler(tasks, len(tasks), 1, **options) as sampler:
        return sampler.collect([mb.expert(task) for task in tasks], tasks)


def test_a_scene_with_joints_a_latch_and_its_own_rate_keeps_the_contract():
    assert set(testing.check_contract(family(Doorbell)).values()) == {"passed"}


def test_every_object_is_observed_where_it_is():
    env = mb.make(first_task(Doorbell))
    obs, _ = env.reset()
    seen = {name: obs[part] for name, part in env.observation_parts.items()}
    assert seen["second_object.position"] == pytest.approx([0.2, 0.6, 0.075])
    turned = [-0.4 + 0.1 * np.cos(0.5), 0.5 + 0.1 * np.sin(0.5), 0.1]
    assert seen["object_3.position"] == pytest.approx(turned)
    assert seen["object_3.quaternion"] == pytest.approx([np.cos(0.25), 0, 0, np.sin(0.25)])
    assert seen["previous.object_4"] == pytest.approx([-0.3, 0.9, 0.02, 1, 0, 0, 0])


def test_a_latch_is_shown_holds_through_a_pickle_and_opens_at_a_reset():
    tasks = first_task(Doorbell)
    env, expert = mb.make(tasks), mb.expert(tasks[0])
    rung = env.observation_parts["rung"]
    obs, _ = env.reset()
    while not obs[rung]:
        obs, *_ = env.step(expert(obs))
    for each in (pickle.loads(pickle.dumps(env)), copy.deepcopy(env), env):
        seen, truncated = obs, False
        while not truncated:
            seen, reward, _, truncated, _ = each.step(expert(seen))
            assert seen[rung] == 1
        assert reward == 10
    assert env.reset()[0][rung] == 0


def test_update_sees_every_physics_step_of_an_action():
    tasks = first_task(
        substeps=4,
        start=lambda self, task, draws: {"ticks": np.zeros(len(task["goal"]))},
        update=lambda self, s: {"ticks": s.ticks + 1},
        reward=lambda self, s: s.ticks / 800,
    )
    env = mb.make(tasks)
    env.reset()
    assert [env.step(np.zeros(4))[1] for _ in range(3)] == pytest.approx([0.04, 0.08, 0.12])


def test_substeps_hold_the_action_and_set_the_frame_rate():
    quick = mb.make(first_task(name="quick-v1"))
    goal = quick.reset()[1]["goal"]
    slow = mb.make(mb.TaskSet([mb.Task(family(substeps=3), quick.task.params)]))
    assert slow.reset()[1]["goal"] == pytest.approx(goal)
    for action in np.random.default_rng(0).uniform(-1, 1, (10, 4)):
        held = [quick.step(action)[0] for _ in range(3)][-1]
        np.testing.assert_array_equal(slow.step(action)[0][:18], held[:18])
    assert slow.metadata["render_fps"] == pytest.approx(80 / 3)


def test_a_reward_reads_the_state_before_the_action():
    env = mb.make(first_task(substeps=2, reward=lambda self, s: (s.hand - s.previous.hand)[:, 0]))
    before, _ = env.reset()
    for _ in range(3):
        after, reward, *_ = env.step([1, 0, 0, 0])
        assert reward == pytest.approx(8 * (after[0] - before[0]), rel=1e-4)
        assert reward > 0
        before = after


@pytest.mark.parametrize("substeps", [1, 2, 5, 10])
def test_the_skills_work_at_any_control_rate(substeps):
    tasks = mb.ML1(family(substeps=substeps, horizon=300 // substeps)).train_tasks[:10]
    assert expert_rollouts(tasks).env_info["success"][..., -1].all()


def test_a_scene_joins_the_built_in_ones_and_others_with_more_objects():
    plain = family(name="plain-v1")
    crowded = family(name="crowded-v1", scene=Doorbell.scene)
    with pytest.raises(mb.ConfigError, match="observation"):
        mb.Benchmark.from_families(train=[plain, crowded], test=[plain])
    for names in ([plain, "push"], [family(min_objects=4), crowded]):
        tasks = mb.Benchmark.from_families(train=names, test=names, tasks_per_family=2).train_tasks
        assert expert_rollouts(tasks).env_info["success"][..., -1].all()


def test_slots_of_a_mixed_batch_keep_their_own_latches():
    names = [family(Doorbell, name) for name in ("one-v1", "other-v1")]
    tasks = mb.Benchmark.from_families(train=names, test=names, tasks_per_family=2).train_tasks
    tasks = mb.TaskSet([tasks[i] for i in (0, 2, 1, 3)])
    together = expert_rollouts(tasks)
    for number, task in enumerate(tasks):
        alone = expert_rollouts(mb.TaskSet([task]))
        np.testing.assert_array_equal(alone.obs[0], together.obs[number])
        np.testing.assert_array_equal(alone.rewards[0], together.rewards[number])


def test_any_task_and_any_actions_stay_in_the_space_and_keep_the_goal():
    actions = st.lists(st.lists(st.floats(-1, 1), min_size=4, max_size=4), max_size=20)

    @settings(deadline=None, max_examples=15, derandomize=True)
    @given(testing.task_sets(family(Doorbell), horizon=20), actions)
    def check(tasks, actions):
        env = mb.make(tasks)
        env.reset(seed=0)
        for action in actions:
            obs, *_, info = env.step(action)
            assert obs in env.observation_space
            assert info["goal"].tolist() == env.task.goal.tolist()

    check()


def scene_with(*parts):
    return {"scene": tt.Scene(tt.Loose(CUBE), *parts)}


def jointed(*joints):
    return scene_with(tt.Fixture([], None, tt.Moving(joints, CUBE)))


def with_own(**methods):
    return {"start": lambda self, task, draws: {"n": np.zeros(len(task["goal"]), int)}, **methods}


REFUSED = {
    "nothing in mine-v1 uses the task parameter 'colour'": {
        "task_space": SPACE | {"colour": mb.Uniform(0, 1)}
    },
    "must declare `scene": {"scene": None},
    "part 2 .* stands at='shelf'": scene_with(tt.Fixture(CUBE, "shelf")),
    "is of 'gold'": scene_with(tt.Fixture([tt.sphere(0.1, material="gold")], None)),
    "needs a flat list of shapes": scene_with(tt.Fixture([tt.decor(*CUBE)], None)),
    "size is not above zero": scene_with(tt.Fixture([tt.box((0, 1, 1))], None)),
    "a shape that is not decor": scene_with(tt.Loose(tt.decor(*CUBE))),
    r"tuple \(x, y, z\) for offset": scene_with(tt.Loose(CUBE, offset=(1, 2))),
    "one Hinge, or of one to three Slides": jointed(*FLAP.joints, *PLUNGER.joints),
    "does not start inside its limits": jointed(tt.Slide((1, 0, 0), (0.1, 0.2))),
    "axis is zero": jointed(tt.Slide((0, 0, 0), (0, 0.2))),
    "must be a point": {"task_space": SPACE | {"goal": mb.Uniform(0, 1)}},
    "substeps of mine-v1": {"substeps": 0},
    "observes the signal 'lamp'": {"signals": {"lamp": 1}},
    "State has a 'hand' already": {"start": lambda self, task, draws: {"hand": task["goal"]}},
    "one row for each slot": {"start": lambda self, task, draws: {"n": 0}},
    "may change only what `start` returned": with_own(update=lambda self, s: {"m": s.n}),
    "began as int64": with_own(update=lambda self, s: {"n": s.n + 0.5}),
    "`update` must return a dict": with_own(update=lambda self, s: None),
    "`reward` must return a finite number for each slot": {"reward": lambda self, s: s.hand},
    "`success` must return a bool": {"success": lambda self, s: s.reach},
}


def step_once(**declared):
    env = mb.make(first_task(**declared))
    env.reset()
    env.step(np.zeros(4))


@pytest.mark.parametrize("message", REFUSED)
def test_a_family_that_would_not_run_as_it_reads_is_refused(message):
    with pytest.raises(mb.ConfigError, match=message):
        step_once(**REFUSED[message])


def test_a_reward_cannot_write_to_the_state_and_a_misspelt_name_lists_the_right_ones():
    def overwrite(self, s):
        s.hand[:] = 0

    with pytest.raises(ValueError, match="read-only"):
        step_once(reward=overwrite)
    with pytest.raises(AttributeError, match=r"no 'hnad' .* It has .*'hand'"):
        step_once(reward=lambda self, s: s.hnad)


def test_the_package_can_be_the_first_import_and_loads_no_compiler():
    program = "import sys, metabench.tabletop; assert not {'numba', 'mujoco'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
