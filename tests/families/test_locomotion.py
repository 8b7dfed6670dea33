import copy
import pickle
import subprocess
import sys
import warnings

import gymnasium
import mujoco
import numpy as np
import pytest

import metabench as mb
from metabench.families.locomotion.variations import Disc
from metabench.sim.locomotion import robots
from metabench.tasks.keyed import Draws, derive

PEERS = {
    "cheetah-vel": ("HalfCheetah-v5", {}),
    "cheetah-dir": ("HalfCheetah-v5", {}),
    "ant-dir": ("Ant-v5", {}),
    "ant-goal": (
        "Ant-v5",
        {"exclude_current_positions_from_observation": False, "terminate_when_unhealthy": False},
    ),
    "humanoid-dir": ("Humanoid-v5", {}),
    "walker-params": ("Walker2d-v5", {}),
    "hopper-params": ("Hopper-v5", {}),
    "walker-params-v1.1": ("Walker2d-v5", {"frame_skip": 8}),
    "hopper-params-v1.1": ("Hopper-v5", {"frame_skip": 8}),
}
RANDOMIZE = {
    "mass": mb.Uniform(0.7, 1.5),
    "friction": mb.Uniform(0.5, 1.2),
    "damping": mb.Uniform(0.5, 2),
    "gravity": mb.Uniform(7, 12),
}
every_family = pytest.mark.parametrize("family", PEERS)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes its warnings to a file there.


def make_peer(family):
    name, options = PEERS[family]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "compiler attribute 'settotalmass'")
        return gymnasium.make(name, **options).unwrapped


def physics_of(env):
    return env.unwrapped._loop.slots.simulators[0].physics


def edit_model(peer, task, randomized):
    """Do to Gymnasium's plain model what the task and the randomization are documented to do."""
    model, params = peer.model, task.params
    mass, inertia = np.ones((2, model.nbody))
    friction, damping = np.ones(model.ngeom), np.ones(model.nv)
    if "body_mass" in params:
        mass[1:], inertia[1:] = params["body_mass"], params["body_inertia"]
        friction[:], damping[3:] = params["geom_friction"], params["dof_damping"]
    model.body_mass *= mass * randomized.get("mass", 1)
    model.body_inertia *= (inertia * randomized.get("mass", 1))[:, None]
    model.geom_friction *= (friction * randomized.get("friction", 1))[:, None]
    model.dof_damping *= damping * randomized.get("damping", 1)
    model.opt.gravity *= randomized.get("gravity", 9.81) / 9.81
    mujoco.mj_setConst(model, peer.data)


def expected_reward(family, task, action, peer, info):
    """The documented formula, from what Gymnasium measured."""
    effort, forward = np.square(action).sum(), info["x_velocity"]
    if "heading" in task.params:
        heading = task.params["heading"]
        forward = forward * np.cos(heading) + info["y_velocity"] * np.sin(heading)
    match family:
        case "cheetah-vel":
            return -abs(forward - task.params["speed"]) - 0.05 * effort
        case "cheetah-dir":
            return forward * task.params["direction"] - 0.05 * effort
        case "ant-dir":
            return forward + 1 - 0.5 * effort + info["reward_contact"]
        case "ant-goal":
            distance = np.abs(peer.data.body("torso").xpos[:2] - task.params["goal"]).sum()
            return -distance - 0.1 * effort + info["reward_contact"]
        case "humanoid-dir":
            progress = forward * peer.dt / peer.model.opt.timestep
            return 0.25 * progress + 5 - 0.1 * effort + info["reward_contact"]
    return forward + 1 - 0.001 * effort


def random_actions(space, seed, *leading):
    drawn = np.random.default_rng(seed).uniform(space.low, space.high, (*leading, *space.shape))
    return drawn.astype(np.float32)


@every_family
@pytest.mark.parametrize("randomize", [{}, RANDOMIZE], ids=["plain", "randomized"])
def test_episodes_match_gymnasium_on_a_model_edited_the_same_way(family, randomize):
    tasks = mb.MT1(family, random_init=True, horizon=120).train_tasks
    env = mb.make(tasks, randomize=randomize)
    physics, own = physics_of(env), slice(0, env.observation_parts["goal"].start)
    endings, strongest_contact = 0, 0.0
    for seed, task in enumerate(tasks[:4]):
        obs, info = env.reset(seed=seed, options={"task": task})
        peer = make_peer(family)
        if randomize or "params" in family:
            edit_model(peer, task, info.get("parameters", {}))
        peer.reset(seed=0)
        peer.set_state(physics.bind("qpos")[0], physics.bind("qvel")[0])
        assert env.action_space == peer.action_space
        np.testing.assert_array_equal(obs[own], peer._get_obs().astype(np.float32))
        for action in random_actions(env.action_space, seed, tasks.horizon):
            obs, reward, terminated, _, _ = env.step(action)
            their_obs, _, their_end, _, info = peer.step(action.astype(float))
            np.testing.assert_array_equal(physics.bind("qpos")[0], peer.data.qpos)
            np.testing.assert_array_equal(physics.bind("qvel")[0], peer.data.qvel)
            np.testing.assert_allclose(obs[own], their_obs, rtol=1e-6, atol=1e-6)
            wanted = expected_reward(family, task, action.astype(float), peer, info)
            assert reward == pytest.approx(wanted, abs=1e-8)
            assert terminated == their_end
            assert obs in env.observation_space
            strongest_contact = max(strongest_contact, np.abs(peer.data.cfrc_ext).max())
            if terminated:
                endings += 1
                break
    assert strongest_contact > 10
    assert bool(endings) == (family not in ("cheetah-vel", "cheetah-dir", "ant-goal"))


@pytest.mark.parametrize(
    ("family", "turned"), [("cheetah-dir", {2: 2.8}), ("ant-goal", {3: 0.1, 4: 1.0})]
)
def test_a_robot_on_its_back_matches_gymnasium_too(family, turned):
    env, peer = mb.make(mb.ML1(family).train_tasks), make_peer(family)
    env.reset(seed=0)
    peer.reset(seed=0)
    qpos, touched = physics_of(env).bind("qpos")[0], set()
    qpos[list(turned)] = list(turned.values())
    peer.set_state(qpos, peer.init_qvel)
    for action in np.sign(random_actions(env.action_space, 0, 100)):
        obs, their_obs = env.step(action)[0], peer.step(action)[0]
        np.testing.assert_array_equal(qpos, peer.data.qpos)
        np.testing.assert_allclose(obs[: len(their_obs)], their_obs, rtol=1e-6, atol=1e-6)
        touched.update(peer.model.geom_bodyid[peer.data.contact.geom2])
    assert peer.model.body("torso").id in touched


@pytest.mark.parametrize(
    ("family", "field", "index", "alive", "dead"),
    [
        ("ant-dir", "qpos", 2, 0.95, 1.1),
        ("humanoid-dir", "qpos", 2, 1.95, 2.05),
        ("walker-params", "qpos", 1, 1.95, 2.05),
        ("walker-params", "qpos", 2, -0.95, -1.05),
        ("hopper-params", "qpos", 2, -0.18, -0.22),
        ("hopper-params", "qvel", 1, 95, 105),
    ],
)
def test_an_episode_ends_just_beyond_each_limit(family, field, index, alive, dead):
    env = mb.make(mb.ML1(family).train_tasks)
    for value in (alive, dead):
        env.reset(seed=0)
        physics_of(env).bind(field)[0, index] = value
        assert env.step(np.zeros(env.action_space.shape))[2] == (value == dead)


@every_family
def test_the_start_is_fixed_or_has_gymnasiums_noise(family):
    peer = make_peer(family)
    rest = np.concatenate([peer.init_qpos, peer.init_qvel])

    def offsets(random_init):
        envs = mb.make_vec(mb.ML1(family, random_init=random_init).train_tasks, 200, threads=1)
        envs.reset(seed=0)
        return np.hstack([physics_of(envs).bind(field) for field in ("qpos", "qvel")]) - rest

    assert not offsets(False).any()
    theirs = np.array([(peer.reset(seed=seed), peer.state_vector())[1] for seed in range(200)])
    for part in (slice(0, peer.model.nq), slice(peer.model.nq, None)):
        quantiles = [
            np.quantile(values[:, part], [0.05, 0.25, 0.75, 0.95])
            for values in (offsets(True), theirs - rest)
        ]
        np.testing.assert_allclose(*quantiles, rtol=0.2)


def run(env, actions):
    """Observations and rewards of a single environment, up to its episode's end."""
    rows = []
    for action in actions:
        obs, reward, terminated, _, _ = env.step(action)
        rows.append([*obs, reward, terminated])
        if terminated:
            break
    return np.array(rows)


@every_family
def test_a_copy_made_mid_episode_continues_bit_for_bit(family):
    env = mb.make(mb.ML1(family, random_init=True).train_tasks, randomize=RANDOMIZE)
    env.reset(seed=0)
    actions = random_actions(env.action_space, 0, 40) * 0.3
    run(env, actions[:8])
    copies = [pickle.loads(pickle.dumps(env)), copy.deepcopy(env)]
    assert len(pickle.dumps(env)) < 50_000
    rest = run(env, actions[8:])
    for other in copies:
        np.testing.assert_array_equal(run(other, actions[8:]), rest)


@every_family
def test_a_slot_is_unaffected_by_its_batch_its_threads_and_its_past(family):
    tasks = mb.ML1(family, random_init=True, horizon=50).train_tasks
    envs = mb.make_vec(tasks, 6, threads=2, randomize=RANDOMIZE)
    actions = random_actions(envs.single_action_space, 0, 50, 6)
    envs.reset(seed=99)
    for action in actions[:10]:
        envs.step(action)
    chosen = [tasks[-slot % len(tasks)] for slot in range(6)]
    envs.set_task(chosen)
    envs.reset(seed=7)
    steps = [envs.step(action)[:3] for action in actions]
    together = np.array([np.column_stack(step) for step in steps])
    lengths = set()
    for slot, task in enumerate(chosen):
        env = mb.make(tasks, randomize=RANDOMIZE)
        env.reset(seed=7 + slot, options={"task": task})
        alone = run(env, actions[:, slot])
        np.testing.assert_array_equal(together[: len(alone), slot], alone)
        lengths.add(len(alone))
    if family in ("humanoid-dir", "walker-params", "hopper-params"):
        assert len(lengths) > 2


@every_family
def test_only_multi_task_benchmarks_show_the_goal(family):
    for benchmark, shown in ((mb.MT1, 1), (mb.ML1, 0)):
        env = mb.make(benchmark(family).train_tasks)
        env.reset(seed=0)
        obs, _, _, _, info = env.step(np.zeros(env.action_space.shape))
        assert env.observation_parts["goal"].stop == len(obs)
        np.testing.assert_array_equal(info["goal"], env.task.goal)
        np.testing.assert_allclose(obs[env.observation_parts["goal"]], shown * env.task.goal, 1e-6)
        assert "success" not in info


@pytest.mark.parametrize("family", ["walker-params", "hopper-params"])
def test_the_most_extreme_bodies_survive_full_force_and_pass_the_verifier(family):
    tasks = mb.ML1(family, shift="extrapolate").test_tasks
    with mb.Sampler(tasks, 50, 1, threads=1) as sampler:
        shape = (50, 1, *sampler.action_space.shape)
        rollouts = sampler.collect(lambda obs, rng: rng.choice([-1.0, 1.0], shape), episodes=2)
        assert sampler.report().ok
    assert len(set(rollouts.valid.sum(axis=-1).ravel())) > 5


def test_the_two_cheetah_families_run_side_by_side():
    tasks = (
        mb.ML1("cheetah-vel", horizon=5).train_tasks[:2]
        + mb.ML1("cheetah-dir", horizon=5).train_tasks
    )
    with mb.Sampler(tasks, 4, 1, threads=1) as sampler:
        rollouts = sampler.collect(lambda obs, rng: np.ones((4, 1, 6)), list(tasks))
    assert (rollouts.obs == rollouts.obs[0]).all()
    assert len(set(rollouts.returns.ravel())) == 4


def test_body_factors_span_the_documented_ranges():
    tasks = mb.ML1("walker-params").train_tasks
    bases = {"body_mass": 1.5, "body_inertia": 1.5, "geom_friction": 1.5, "dof_damping": 1.3}
    for name, base in bases.items():
        exponents = np.log([task.params[name] for task in tasks]) / np.log(base)
        assert 2.8 < np.abs(exponents).max() <= 3
        np.testing.assert_allclose(np.quantile(exponents, [0.25, 0.75]), [-1.5, 1.5], atol=0.4)


def test_a_disc_is_covered_evenly():
    x, y = Disc(3.0).sample(Draws(derive(0, np.arange(24_000))), "goal").T
    cells = [np.linspace(0, 9, 4), np.linspace(-np.pi, np.pi, 17)]
    counts = np.histogram2d(x * x + y * y, np.arctan2(y, x), cells)[0]
    assert counts.sum() == 24_000
    np.testing.assert_allclose(counts, 500, rtol=0.18)
    assert not Disc(3.0).quantile(np.full((1, 2), 0.5)).any()
    with pytest.raises(mb.ConfigError, match="outside Disc"):
        mb.Task("ant-goal", {"goal": (2.5, 2.5)})


def test_extrapolation_trains_on_near_goals_and_tests_on_far_ones():
    benchmark = mb.ML1("ant-goal", shift="extrapolate")
    assert max(np.hypot(*task.goal) for task in benchmark.train_tasks) <= 1
    assert min(np.hypot(*task.goal) for task in benchmark.test_tasks) >= 2.5


def test_declaring_a_benchmark_loads_no_mujoco(request):
    code = (
        f"import sys, metabench as mb; [mb.ML1(name) for name in {list(PEERS)}]; "
        "sys.exit('mujoco' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=request.config.rootpath)


@every_family
def test_a_picture_follows_the_robot_and_can_hide_the_goal(family):
    tasks = mb.ML1(family).train_tasks
    shown, hidden = (
        mb.make(tasks, render_mode="rgb_array", width=96, height=64, show_goal=show)
        for show in (True, False)
    )
    shown.reset(seed=0)
    hidden.reset(seed=0)
    first = shown.render()
    assert (first.shape, first.dtype) == ((64, 96, 3), np.uint8)
    assert (first != hidden.render()).any() == ("params" not in family)
    run(shown, random_actions(shown.action_space, 0, 8))
    assert (shown.render() != first).any()


def test_the_cheetah_has_its_mass_without_the_attribute_that_mujoco_has_deprecated():
    assert "settotalmass" not in robots.read_spec(robots.CHEETAH).to_xml()
    ours, theirs = robots.physical_model(robots.CHEETAH), make_peer("cheetah-vel").model
    np.testing.assert_array_equal(ours.body_mass, theirs.body_mass)
