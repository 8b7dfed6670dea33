"""Randomized parameters really change the physics, independently, and the same on any worker."""

import dataclasses

import gymnasium
import numpy as np
import pytest
from scipy import stats

import metabench as mb
from metabench.runtime.policies import RandomPolicy, ZeroPolicy
from metabench.sim.locomotion.family import Locomotion
from metabench.sim.tabletop.family import Tabletop
from metabench.tasks.family import NOISE_PARAMETERS
from metabench.tasks.registry import family_names, find_family
from tests.families.horizons import short

FAMILIES = family_names()
ON_MUJOCO = [name for name in FAMILIES if isinstance(find_family(name), Tabletop | Locomotion)]
POINTS = mb.ML1("point-nav", horizon=4).train_tasks
BOTH_NOISES = dict.fromkeys(NOISE_PARAMETERS, mb.Uniform(0, 1))


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes its warnings to a file there.


@dataclasses.dataclass(frozen=True)
class BySlot(mb.Distribution):
    """Gives each slot a value of the test's choosing, so that one batch compares many."""

    values: tuple

    def quantile(self, u):
        return np.resize(self.values, u.shape)


def run(name, changes, steps, policy=None):
    """One task's observations `(changes, steps + 1, ...)`, with each slot under one of `changes`."""
    tasks = mb.MT1(name, tasks_per_family=1, horizon=steps).train_tasks
    family, count = tasks.definitions[0], len(changes)
    randomize = {
        key: BySlot(tuple(change.get(key, family.parameters[key].default) for change in changes))
        for key in set().union(*changes)
    }
    if policy is None and isinstance(family, Tabletop):
        policy = mb.expert(tasks[0])
    rng, blind = np.random.default_rng(0), RandomPolicy(tasks)
    with mb.make_vec(tasks, count, threads=1, randomize=randomize) as envs:
        seen = [envs.reset(seed=[0] * count)[0]]
        for _ in range(steps):
            obs = seen[-1]
            seen.append(
                envs.step(policy(obs) if policy else blind(obs[:1], rng).repeat(count, 0))[0]
            )
    return np.stack(seen, axis=1)


def physical(name):
    return {k: v for k, v in find_family(name).parameters.items() if k not in NOISE_PARAMETERS}


def steps_for(name):
    return 100 if isinstance(find_family(name), Tabletop) else 25


def without_effect(family):
    """Reaching never touches the block."""
    return {"mass"} if family.name.startswith("reach") else set()


@pytest.mark.parametrize("name", ON_MUJOCO)
def test_every_mujoco_family_responds_to_its_parameters(name):
    family, own = find_family(name), physical(name)
    scaled = isinstance(family, Tabletop) and family.scene.loose and not family.has_explorer
    assert set(own) == {"mass", "friction", "damping", "gravity", *(["scale"] if scaled else [])}
    changes = [{key: max(0.5 * each.default, each.low)} for key, each in own.items()]
    plain, twin, *changed = run(name, [{}, {}, *changes], steps_for(name))
    np.testing.assert_array_equal(plain, twin)
    unmoved = {
        key for key, obs in zip(own, changed, strict=True) if np.abs(obs - plain).max() < 1e-7
    }
    assert unmoved == without_effect(family)


@pytest.mark.parametrize("name", FAMILIES)
def test_every_native_family_takes_both_kinds_of_noise(name):
    tasks = mb.MT1(name, tasks_per_family=1, horizon=short(name, 6)).train_tasks

    def collected(**randomize):
        with mb.Sampler(tasks, 1, 8, threads=1, randomize=randomize) as sampler:
            return sampler.collect(ZeroPolicy(tasks))

    plain, shaken, blurred = (
        collected(),
        collected(action_noise=0.9),
        collected(observation_noise=0.1),
    )
    assert (shaken.obs != plain.obs).any() or (shaken.rewards != plain.rewards).any()
    np.testing.assert_array_equal(blurred.rewards, plain.rewards)
    noisy = np.ones(plain.obs.shape[-1], bool)
    noisy[tasks.definitions[0].observation_parts.get("goal", slice(0))] = False
    np.testing.assert_array_equal((blurred.obs != plain.obs).any(axis=(0, 1, 2)), noisy)


def test_a_heavier_or_rougher_block_is_pushed_less_far():
    changes = [{}, {"mass": 100}, {"mass": 100, "friction": 3}]
    block = run("push", changes, 60)[:, :, 4:6]
    usual, heavy, rough = np.linalg.norm(block[:, -1] - block[:, 0], axis=1)
    assert usual > heavy + 0.01 > rough + 0.02


def test_a_fall_takes_as_long_as_gravity_says():
    gravities = np.array([1.62, 3.71, 9.81])
    height = run("ant-dir", [{"gravity": g} for g in gravities], 2, lambda obs: np.zeros((3, 8)))
    fallen = height[:, 0, 0] - height[:, 2, 0]
    np.testing.assert_allclose(np.diff(fallen), np.diff(gravities) / 2 * 0.1**2, rtol=1e-3)


def test_the_hand_sags_by_the_weight_that_it_does_not_expect():
    obs = run("door-open", [{}, {"gravity": 19.81}], 40, lambda obs: np.zeros((2, 4)))
    assert obs[0, -1, 2] - obs[1, -1, 2] == pytest.approx(1.1 * 10 / 3000, rel=0.01)


def test_damping_slows_a_limb():
    obs = run("cheetah-vel", [{"damping": d} for d in (0.5, 1, 4)], 1, lambda obs: np.ones((3, 6)))
    assert (np.diff(np.abs(obs[:, 1, 2:8]).sum(axis=1)) < -0.1).all()


def test_a_scaled_block_rests_on_the_table_at_its_own_height():
    obs = run("push", [{"scale": s} for s in (0.5, 1, 2)], 20, lambda obs: np.zeros((3, 4)))
    np.testing.assert_allclose(obs[:, -1, 6], obs[1, 0, 6] * np.array([0.5, 1, 2]), atol=5e-4)


def test_noise_has_the_deviation_that_was_asked_for():
    for name, stride in (("action_noise", 0.1), ("observation_noise", 1)):
        with mb.make_vec(POINTS, 2000, randomize={name: 0.2}) as envs:
            envs.reset(seed=0)
            position = envs.step(np.zeros((2000, 2)))[0][:, :2]
        assert stats.kstest(position.ravel(), stats.norm(0, 0.2 * stride).cdf).pvalue > 0.01


def test_a_gymnasium_environment_is_randomized_through_its_own_parameter():
    name = mb.from_gymnasium(
        "pole",
        lambda: gymnasium.make("CartPole-v1"),
        {"length": mb.Uniform(0.3, 0.9)},
        lambda env, task: setattr(env.unwrapped, "length", task["length"]),
        parameters={"force": mb.Parameter("newtons of a push", 10.0, low=0.0)},
        set_parameters=lambda env, values: setattr(env.unwrapped, "force_mag", values["force"]),
    )
    obs = run(name, [{}, {"force": 20}], 1, lambda obs: np.ones(2, int))
    usual, strong = obs[:, 1, 1] - obs[:, 0, 1]
    assert strong / usual == pytest.approx(2, rel=0.02)


def drawn(randomize, tasks=POINTS, **options):
    """Each parameter's values `(slots, episodes)` over two collects."""
    with mb.Sampler(tasks, 10, 4, threads=1, randomize=randomize, **options) as sampler:
        batches = [sampler.collect(ZeroPolicy(tasks), episodes=25).env_info for _ in range(2)]
    steps = {name: [batch[f"parameters/{name}"] for batch in batches] for name in randomize}
    assert all((each == each[..., :1]).all() for both in steps.values() for each in both)
    return {k: np.hstack([each[..., 0].reshape(40, 25) for each in v]) for k, v in steps.items()}


def test_parameters_slots_episodes_and_seeds_are_independent():
    first, second = drawn(BOTH_NOISES).values()
    reseeded = drawn(BOTH_NOISES, seed=1)["action_noise"]
    assert len(np.unique([first, second, reseeded])) == 3 * first.size
    assert stats.kstest(first.ravel(), "uniform").pvalue > 0.01
    for a, b in [
        (first, second),
        (first, reseeded),
        (first[1:], first[:-1]),
        (first[:, 1:], first[:, :-1]),
        (first[:, :25], first[:, 25:]),
    ]:
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 3.5 / np.sqrt(a.size)


def test_no_two_lessons_or_seeded_parameters_share_a_stream():
    unit = mb.Uniform(0, 1)
    plain = drawn({"action_noise": unit})["action_noise"]
    np.testing.assert_array_equal(drawn(BOTH_NOISES)["action_noise"], plain)
    seeded = drawn(dict.fromkeys(NOISE_PARAMETERS, mb.Curriculum([mb.Lesson("a", unit, seed=7)])))
    lessons = [mb.Lesson("a", unit, mb.CompletionCriteria(threshold=-99)), mb.Lesson("b", unit)]
    second = drawn({"action_noise": mb.Curriculum(lessons)})["action_noise"][:, 25:]
    everything = np.hstack([plain, second, *seeded.values()])
    assert len(np.unique(everything)) == everything.size


def test_any_worker_count_gives_the_same_episodes_and_the_tasks_stay():
    tasks = mb.ML1("push", horizon=40).train_tasks
    randomize = {name: mb.Uniform(0.7, 1.3) for name in tasks.definitions[0].parameters}
    randomize |= dict.fromkeys(NOISE_PARAMETERS, mb.Uniform(0, 0.01))
    results = []
    for workers in (0, 1, 3):
        with mb.Sampler(tasks, 4, 2, workers, threads=1, randomize=randomize) as sampler:
            results.append(sampler.collect(mb.expert(tasks[:4]), tasks[:4], episodes=2))
            report = sampler.report()
        assert (report.ok, report.unique_tasks) == (True, 4)
        assert f"Randomized: {', '.join(sorted(randomize))}" in str(report)
    for other in results[1:]:
        np.testing.assert_array_equal(other.obs, results[0].obs)
        np.testing.assert_equal(other.env_info, results[0].env_info)


def test_an_impossible_draw_is_clipped_before_it_reaches_mujoco():
    tasks = mb.ML1("push").train_tasks
    with pytest.warns(RuntimeWarning, match="clipped"):
        envs = mb.make_vec(tasks, 64, threads=1, randomize={"mass": mb.Gaussian(0, 1)})
    with envs:
        mass = envs.reset(seed=0)[1]["parameters"]["mass"]
        envs.step(np.zeros((64, 4)))
    assert mass.min() == tasks.definitions[0].parameters["mass"].low > 0
    assert 20 < (mass == mass.min()).sum() < 44
    with pytest.warns(RuntimeWarning, match="clipped"):
        negative, lowest, usual = run("push", [{"mass": -5}, {"mass": mass.min()}, {}], 60)
    np.testing.assert_array_equal(negative, lowest)
    assert not np.array_equal(negative, usual)


@pytest.mark.parametrize(
    ("family", "randomize", "cause"),
    [
        ("push", {"mas": 1}, "Did you mean 'mass'.*parameters are: mass, friction, damping"),
        ("door-open", {"scale": 1}, "door-open-v1 has no parameter 'scale'"),
        ("point-nav", {"mass": 1}, "parameters are: action_noise, observation_noise"),
        ("push", {"goal": 1}, "'goal' defines the tasks of push-v1"),
        ("walker-params", {"body_mass": 1}, "defines the tasks"),
        ("push", {"mass": -1}, "'mass'.*never does"),
        ("push", {"mass": (0.5, 2)}, "'mass' is one number"),
        ("push", {"mass": "heavy"}, "must be a finite number or a distribution"),
        ("push", {"mass": BySlot((np.nan,))}, "'mass'"),
        ("push", ["mass"], "must map parameter names"),
    ],
)
def test_a_bad_parameter_is_refused(family, randomize, cause):
    with pytest.raises(mb.ConfigError, match=cause):
        mb.make(mb.ML1(family).train_tasks, randomize=randomize).reset()
