"""The physics holds at both ends of every randomizable parameter, and no value passes them silently."""

import dataclasses
import pickle

import numpy as np
import pytest

import metabench as mb
from metabench.runtime import divergence
from metabench.runtime.policies import RandomPolicy
from metabench.sim.locomotion.family import Locomotion
from metabench.sim.physics import PHYSICS_PARAMETERS
from metabench.sim.tabletop import family as tabletop
from metabench.sim.tabletop.family import Tabletop
from metabench.tasks.family import NOISE_PARAMETERS
from metabench.tasks.registry import family_names, find_family
from tests.runtime.test_randomization import BySlot

PUSH = mb.ML1("push").train_tasks


def of_kind(kind):
    return [name for name in family_names() if isinstance(find_family(name), kind)]


def at_both_ends(tasks, copies):
    """A vector environment with `copies` slots for each end of each physical parameter."""
    own = {k: v for k, v in tasks.definitions[0].parameters.items() if k not in NOISE_PARAMETERS}
    ends = [{key: end} for key, each in own.items() for end in (each.low, each.high)]
    randomize = {
        key: BySlot(tuple(np.repeat([end.get(key, each.default) for end in ends], copies)))
        for key, each in own.items()
    }
    return mb.make_vec(tasks, copies * len(ends), threads=1, randomize=randomize)


def check_table(name):
    """Slots take turns to stand still, to follow the expert, and to flail where it has led them."""
    tasks = mb.MT1(name, tasks_per_family=1).train_tasks
    expert, rng = mb.expert(tasks[0]), np.random.default_rng(0)
    with at_both_ends(tasks, 3) as envs:
        obs, info = envs.reset(seed=0)
        scene = envs._loop.slots.simulators[0].batch_of[0]
        physics, states, stops = scene.physics, [], [scene.physics.model.jnt_range[None]]
        for step in range(120):
            actions = expert(obs)
            actions[::3] = 0
            if step % 10 == 0:
                flail = rng.uniform(-1, 1, actions[2::3].shape)
            if step >= 50:
                actions[2::3] = flail
            obs = envs.step(actions)[0]
            states.append((physics.bind("qpos").copy(), physics.bind("qvel").copy()))
            stops.append(physics.scaled.get("jnt_range", stops[0]).copy())  # Centers move them.
    (qpos, qvel), model = map(np.array, zip(*states, strict=True)), physics.model
    for joint in np.flatnonzero(model.jnt_type == 0):
        height = qpos[..., model.jnt_qposadr[joint] + 2] + tasks.definitions[0].scene.pit_depth
        clearance = 0.005 * np.minimum(info["parameters"].get("scale", np.ones(len(obs))), 1)
        assert (height[-1] > clearance)[::3].all(), "an untouched object sank"
        assert (height < 0).sum(axis=0).max() < 10, "an object stayed under the table"
        speed = np.linalg.norm(qvel[..., model.jnt_dofadr[joint] + np.arange(3)], axis=-1)
        assert speed[:, ::3].max() < 2, "an untouched object was flung"
        assert speed.max() < 10, "an object was flung"
    stops = np.concatenate(stops)[:, model.jnt_limited]
    low, high = stops.min(axis=(0, 2)), stops.max(axis=(0, 2))
    travel = (qpos[..., model.jnt_qposadr[model.jnt_limited]] - low) / (high - low)
    assert np.abs(travel - 0.5).max() < 1.5, "a joint broke through its stop"


@pytest.mark.parametrize("name", of_kind(Tabletop))
@pytest.mark.slow
def test_objects_stay_on_the_table(name):
    check_table(name)


@pytest.mark.parametrize(
    ("name", "wider", "fault"),
    [("soccer", {"high": 20.0}, "sank"), ("assembly", {"low": 0.0001}, "flung")],
)
def test_the_table_check_fails_with_wider_friction(name, wider, fault, monkeypatch):
    friction = dataclasses.replace(PHYSICS_PARAMETERS["friction"], **wider)
    monkeypatch.setitem(PHYSICS_PARAMETERS, "friction", friction)
    with pytest.raises(AssertionError, match=fault):
        check_table(name)


def test_the_table_check_fails_with_larger_objects(monkeypatch):
    monkeypatch.setattr(tabletop, "_SCALE", dataclasses.replace(tabletop._SCALE, high=5.0))
    with pytest.raises(AssertionError, match="flung"):
        check_table("coffee-pull")


def check_floor(name):
    """A third of the slots stand still, and the others act at random."""
    tasks, rng = mb.ML1(name, random_init=True).train_tasks, np.random.default_rng(0)
    copies = 24 if name.startswith("hopper") else 3  # Only its tasks of high friction sink.
    depth = 0.15 if name == "walker-params-v1.1" else 0.1  # It falls for longer before it is reset.
    with divergence.forbidden(), at_both_ends(tasks, copies) as envs:
        physics, policy = envs._loop.slots.simulators[0].physics, RandomPolicy(tasks)
        centres = physics.bind("geom_xpos")
        obs, _ = envs.reset(seed=0)
        for _ in range(80):
            actions = policy(obs, rng)
            actions[::3] = 0
            obs = envs.step(actions)[0]
            assert centres[:, 1:, 2].min() > -depth, "a limb sank"
            assert np.abs(physics.bind("qvel")).max() < 300, "a joint diverged"


@pytest.mark.parametrize("name", of_kind(Locomotion))
@pytest.mark.slow
def test_robots_stay_on_the_floor(name):
    check_floor(name)


@pytest.mark.parametrize(
    ("name", "key", "high", "fault"),
    [
        ("cheetah-vel", "friction", 12.0, "sank"),
        ("ant-dir", "friction", 10.0, "sank"),
        ("humanoid-dir", "friction", 6.0, "sank"),
        ("humanoid-dir", "damping", 10.0, "diverged"),
        ("walker-params", "friction", 10.0, "sank"),
        ("hopper-params", "friction", 3.0, "sank"),
        ("hopper-params", "gravity", 100.0, "sank"),
    ],
)
def test_the_floor_check_fails_with_wider_limits(name, key, high, fault, monkeypatch):
    parameters = find_family(name).parameters
    monkeypatch.setitem(parameters, key, dataclasses.replace(parameters[key], high=high))
    with pytest.raises((AssertionError, mb.SimulationError), match=fault):
        check_floor(name)


@pytest.mark.parametrize("name", sorted({*family_names()} - {*of_kind(Tabletop)} | {"push-v1"}))
@pytest.mark.parametrize("noise", NOISE_PARAMETERS)
def test_noise_at_both_ends_keeps_observations_in_their_space(name, noise):
    tasks, rng = mb.ML1(name, tasks_per_family=2).train_tasks, np.random.default_rng(0)
    low, high = NOISE_PARAMETERS[noise].low, NOISE_PARAMETERS[noise].high
    with mb.make_vec(tasks, 2, randomize={noise: BySlot((low, high))}) as envs:
        obs, _ = envs.reset(seed=0)
        for _ in range(20):
            obs, reward, *_ = envs.step(RandomPolicy(tasks)(obs, rng))
            assert envs.observation_space.contains(obs)
            assert np.isfinite(np.square(obs)).all()
            assert np.isfinite(reward).all()


@pytest.mark.parametrize("noise", NOISE_PARAMETERS)
@pytest.mark.parametrize("value", [-0.1, 1e39])
def test_noise_beyond_either_end_is_refused(noise, value):
    with pytest.raises(mb.ConfigError, match=r"between 0 and 1e\+06"):
        mb.make(PUSH, randomize={noise: value})


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("push", "friction", 0.05),
        ("push", "mass", 0.05),
        ("reach", "friction", 10),
        ("reach", "gravity", 40),
        ("hopper-params", "friction", 1.3),
    ],
)
def test_extreme_values_that_hold_are_accepted(name, key, value):
    with mb.make(mb.ML1(name).train_tasks, randomize={key: value}) as env:
        assert env.reset(seed=0)[1]["parameters"][key] == value


def test_values_beyond_the_limits_are_refused_or_warned_of():
    with pytest.raises(mb.ConfigError, match=r"'friction' .* between 0.01 and 10 in push-v1"):
        mb.make(PUSH, randomize={"friction": 20})
    with pytest.warns(RuntimeWarning, match=r"between 0.01 and 10, .*max_value=50.* clipped"):
        mb.Sampler(PUSH, randomize={"friction": mb.Uniform(1, 50)})


def test_what_was_stored_under_wider_limits_opens_or_says_what_to_change(monkeypatch):
    with monkeypatch.context() as patch:
        wider = dataclasses.replace(PHYSICS_PARAMETERS["friction"], high=100.0)
        patch.setitem(PHYSICS_PARAMETERS, "friction", wider)
        env = mb.make(PUSH, randomize={"friction": 12})
        env.reset(seed=0)
        stored, state = pickle.dumps(env), mb.Sampler(PUSH, randomize={"friction": 12}).state_dict()
    with pytest.warns(RuntimeWarning, match="clipped"):
        opened = pickle.loads(stored)
    np.testing.assert_equal(opened.step(np.ones(4)), env.step(np.ones(4)))
    sampler = mb.Sampler(PUSH, randomize={"friction": 10})
    with pytest.raises(mb.ConfigError, match=r'value=10.* in the state too, under "settings"'):
        sampler.load_state_dict(state)
    state["settings"]["lessons"]["friction"] = ["Constant(value=10.0)"]
    sampler.load_state_dict(state)
