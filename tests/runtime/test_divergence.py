import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces

import metabench as mb
from metabench.testing import ContractError, check_contract

BREAK = 0.99
"""The action that breaks a `Fragile` episode."""


def fragile(fault=np.nan, where="obs", pay=-1.0, tasks=20):
    """Every step succeeds, and pays `pay` times one more than the action."""

    @mb.register("fragile-v1")
    class Fragile(mb.Family):
        horizon = 12
        task_space = {"goal": mb.Uniform(0, 1)}
        action_space = spaces.Box(-1.0, 1.0, (1,))
        observation_space = spaces.Box(-np.inf, np.inf, (1,))
        parameters = {"drag": mb.Parameter("nothing", 1.0)}

        def start(self, task, draws):
            return {"x": np.zeros((len(task["goal"]), 1))}

        def step(self, state, actions, draws):
            broken = actions[:, 0] > BREAK
            state["x"] = state["x"] + 1 + actions
            rewards = pay * (1.0 + actions[:, 0])
            (state["x"] if where == "obs" else rewards)[broken] = fault
            return mb.Outcome(rewards, True)

        def observe(self, state):
            return state["x"]

    return mb.ML1("fragile", tasks_per_family=tasks).train_tasks


def breaking(slots, step, otherwise=0.0):
    """A policy for 4 tasks × 2 environments, which breaks `slots` at one step, counted from 1."""
    steps = iter(range(1, 100))

    def policy(obs, rng):
        actions = np.full((8, 1), otherwise)
        if next(steps) == step:
            actions[slots] = 1
        return actions.reshape(4, 2, 1)

    return policy


def collect(tasks, policy, **options):
    with mb.Sampler(tasks, 4, 2, **options) as sampler:
        rollouts = sampler.collect(policy, tasks[:4])
        assert sampler.report().ok
        assert sampler.diverged_episodes == rollouts.diverged.sum()
        json.dumps(sampler.state_dict(), allow_nan=False)
    return rollouts


def assert_only_one_ended(rollouts, expected, row, episode, step):
    others = np.ones(rollouts.returns.shape, bool)
    others[row, episode] = False
    assert np.array_equal(rollouts.diverged, ~others)
    assert not expected.diverged.any()
    for name in ("obs", "rewards", "returns", "valid", "last_obs"):
        assert np.array_equal(getattr(rollouts, name)[others], getattr(expected, name)[others])
        assert np.isfinite(getattr(rollouts, name)).all()
    assert rollouts.valid[row, episode].sum() == step
    assert np.argwhere(rollouts.env_info["diverged"]).tolist() == [[row, episode, step - 1]]
    assert rollouts.truncated[row, episode, step - 1]
    assert not rollouts.terminated[row, episode].any()


@pytest.mark.parametrize("repeat", [1, 3])
@pytest.mark.parametrize("where", ["obs", "reward"])
@pytest.mark.parametrize("fault", [np.nan, -np.inf, 1e30])
def test_a_diverged_episode_ends_alone_and_is_unsolved(fault, where, repeat):
    tasks = fragile(fault, where)
    rollouts, expected = (collect(tasks, breaking(s, 3), action_repeat=repeat) for s in ([5], []))
    assert_only_one_ended(rollouts, expected, 2, 1, 3)
    assert rollouts.last_obs[2, 1] == rollouts.obs[2, 1, 2] == 2 * repeat
    assert np.array_equal(rollouts.success, ~rollouts.diverged)
    assert np.array_equal(rollouts.final_success, ~rollouts.diverged)
    assert np.allclose(rollouts.rewards.sum(axis=-1), rollouts.returns)


def test_nothing_that_is_not_finite_reaches_a_wrapper():
    def run(slots):
        wrappers = ["rl2", mb.wrappers.NormalizeObservation(), mb.wrappers.NormalizeReward()]
        return collect(tasks, breaking(slots, 3), wrappers=wrappers)

    tasks = fragile()
    assert_only_one_ended(run([5]), run([]), 2, 1, 3)


@pytest.mark.parametrize("repeat", [1, 2])
@pytest.mark.parametrize(
    ("pay", "step", "action", "expected"),
    [
        (-1, 1, 0.0, -12),  # It has paid nothing yet, and doing nothing would cost 12.
        (-1, 4, -0.5, -12),
        (-1, 4, 0.5, -18),  # Its own pace is worse than that.
        (1, 4, -1.0, 0),
        (1e6, 6, 0.0, 5e6),
        (1, 6, 0.875, 9.375),
    ],
)
def test_diverging_never_pays(pay, step, action, expected, repeat):
    tasks = fragile(pay=pay)
    returns = collect(tasks, breaking([0], step, action), action_repeat=repeat).returns
    assert returns[0, 0] == (min(expected * repeat, 12 * pay) if pay > 0 else expected)
    assert returns[0, 0] <= returns[0, 1]


def blow_up(slots, slot, speed=1e30):
    simulator = slots.simulators[0]
    batch = simulator.batch_of[slot] if hasattr(simulator, "batch_of") else simulator
    batch.physics.bind("qvel")[slot - getattr(batch, "first", 0), 0] = speed


@pytest.mark.parametrize(
    ("families", "speed"),
    [
        (["pick-place"], 1e30),
        (["push", "drawer-open"], np.nan),
        (["which-drawer"], 1e30),
        (["cheetah-vel"], 1e30),
        (["cheetah-dir"], 1e5),  # MuJoCo would not object, and the reward would be huge.
        (["ant-dir"], np.nan),
    ],
)
def test_a_mujoco_simulation_that_blows_up_ends_alone(families, speed):
    physics = {} if families == ["which-drawer"] else {"physics": {"mass": mb.Uniform(0.8, 1.2)}}
    tasks = mb.Benchmark.from_families(train=families, test=families, **physics).train_tasks
    tasks = tasks.replace(horizon=6) if physics else tasks

    def run(slots):
        steps = iter(range(1, 1000))

        def policy(obs, rng):
            for slot in slots * (next(steps) == 3):
                blow_up(sampler._slots, slot, speed)
            return rng.uniform(-0.3, 0.3, (4, 10, *sampler.action_space.shape))

        with mb.Sampler(tasks, 4, 10, randomize={"damping": mb.Uniform(0.9, 1.1)}) as sampler:
            both = sampler.collect(policy), sampler.collect(policy)
            assert sampler.report().ok
        return both

    (rollouts, later), (expected, expected_later) = run([33]), run([])
    assert_only_one_ended(rollouts, expected, 3, 3, 3)
    assert rollouts.returns[3, 3] <= rollouts.rewards[3, 3, :2].sum() + 1e-9
    assert np.array_equal(later.obs, expected_later.obs)


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_a_vector_environment_resets_the_slot_and_goes_on(mode):
    envs = mb.make_vec(fragile(), 3, autoreset_mode=mode)
    envs.reset()
    envs.step(np.zeros((3, 1)))
    _, rewards, terminated, truncated, info = envs.step(np.array([[0], [1], [0]]))
    ended = info.get("final_info", info)
    assert truncated.tolist() == ended["diverged"].tolist() == [False, True, False]
    assert ended["success"].tolist() == [True, False, True]
    assert (rewards.tolist(), terminated.any()) == ([-1, -11, -1], False)
    obs, *_, info = pickle.loads(pickle.dumps(envs)).step(np.zeros((3, 1)))
    assert obs[:, 0].tolist() == [3, int(mode == "same_step"), 3]
    assert not info["diverged"].any()


def test_a_single_environment_is_truncated_and_can_be_drawn():
    env = mb.make(mb.ML1("push").train_tasks, "rgb_array", renderer="raycast", width=16, height=16)
    env.reset()
    before, *_, was = env.step([1, 0, 0, 0])
    blow_up(env._loop.slots, 0)
    obs, _, terminated, truncated, info = env.step([1, 0, 0, 0])
    assert (terminated, truncated, info["diverged"], was["diverged"]) == (False, True, True, False)
    assert np.array_equal(obs, before)
    assert np.array_equal(info["goal"], was["goal"])
    assert env.render().std() > 0


@pytest.mark.parametrize(
    ("slots", "fails"), [([0, 7], False), ([0, 1, 2, 3], False), ([0, 2, 4], True)]
)
def test_a_collect_fails_if_many_tasks_diverge(slots, fails):
    tasks = fragile()
    if not fails:
        assert collect(tasks, breaking(slots, 2)).diverged.sum() == len(slots)
        return
    message = f"3 of 8 episodes.* step 2 on task {tasks[0].id}.*'drag': 0.25"
    with pytest.raises(mb.SimulationError, match=message):
        collect(tasks, breaking(slots, 2), randomize={"drag": 0.25})


def play(env, episodes, every):
    """Break one episode in `every`, and continue each in a copy of the environment."""
    for episode in range(1, episodes + 1):
        env = pickle.loads(pickle.dumps(env))
        env.reset()
        env.step([float(episode % every == 0)])


def test_an_environment_fails_if_it_diverges_often_also_across_copies():
    tasks = fragile()
    play(mb.make(tasks, resample=True), 150, every=12)
    env = mb.make(tasks, resample=True)
    env.reset(seed=0)
    with pytest.raises(mb.SimulationError, match="3 of 16 episodes"):
        play(env, 150, every=5)
    with pytest.raises(mb.SimulationError, match=f"3 of 3 episodes.* {tasks[0].id}.*'drag': 2.0"):
        play(mb.make(tasks, randomize={"drag": 2}), 3, every=1)


def test_the_flag_survives_a_file_and_older_rollouts_have_none(tmp_path):
    rollouts = collect(fragile(), breaking([5], 3))
    rollouts.save(tmp_path / "rollouts.npz")
    loaded = mb.Rollouts.load(tmp_path / "rollouts.npz")
    assert np.array_equal(loaded.diverged, rollouts.diverged)
    assert loaded[2].diverged.tolist() == [False, True]
    assert loaded.transitions().env_info["diverged"].sum() == 1
    assert mb.verify(tmp_path / "rollouts.npz").ok
    del loaded.env_info["diverged"]
    assert loaded.diverged.tolist() == [[False, False]] * 4


def test_the_contract_allows_no_divergence():
    fragile()
    with pytest.raises(ContractError) as caught:
        check_contract("fragile", skip="workers")
    assert "diverged in 1 of" in caught.value.broken["spaces"]


@pytest.mark.parametrize(
    ("setup", "files", "handled"),
    [
        ("", [], False),
        ("mujoco.set_mju_user_warning(lambda text: print('own handler'))", [], True),
        ("c = mujoco.MjLogConfig.get(); c.logfile = 'own.txt'; c.set()", ["own.txt"], False),
    ],
)
def test_mujoco_writes_no_log_unless_the_user_chose_one(setup, files, handled, tmp_path):
    script = f"""
import mujoco, metabench as mb
{setup}
env = mb.make(mb.ML1("cheetah-vel").train_tasks)
env.reset()
env._loop.slots.simulators[0].physics.bind("qvel")[:] = 1e30
assert env.step([0] * 6)[3]
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == files
    assert ("own handler" in output) == handled


def runaway():
    """Tasks whose observations and costs grow a thousandfold at each step, from a large action on."""

    @mb.register("runaway-v1")
    class Runaway(mb.Family):
        horizon = 12
        task_space = {"goal": mb.Uniform(0, 1)}
        action_space = spaces.Box(-1.0, 1.0, (1,))
        observation_space = spaces.Box(-np.inf, np.inf, (1,))

        def start(self, task, draws):
            return {"size": np.ones(len(task["goal"])), "x": np.zeros(len(task["goal"]))}

        def step(self, state, actions, draws):
            grows = (actions[:, 0] > BREAK) | (state["size"] > 1)
            state["size"] = np.where(grows, state["size"] * 1e3, 1.0)
            state["x"] = state["size"] * draws.normal("x")
            return mb.Outcome(-np.abs(state["x"]))

        def observe(self, state):
            return state["x"][:, None]

    return mb.ML1("runaway").train_tasks


def test_a_runaway_episode_stays_out_of_a_samplers_statistics():
    with mb.Sampler(runaway(), 4, 2, wrappers=["normalize_observation"]) as sampler:
        assert sampler.collect(breaking([0], 1)).diverged.sum() == 1
        assert 0.5 < sampler.collect(breaking([], 1)).obs.std() < 2


@pytest.mark.parametrize("steps_before", [0, 91, 247])
def test_a_runaway_episode_leaves_an_environments_statistics_and_its_copys_alike(steps_before):
    def run(envs, steps):
        return [envs.step(np.zeros((8, 1))) for _ in range(steps)]

    envs = mb.make_vec(runaway(), 8, wrappers=["normalize_observation"])
    envs.reset(seed=0)
    run(envs, steps_before)
    envs.step(np.eye(8, 1))
    run(envs, 2)
    twin = pickle.loads(pickle.dumps(envs))
    steps = run(envs, 40)
    assert sum(step[4]["diverged"].sum() for step in steps) == 1
    assert 0.5 < np.std([step[0] for step in steps[20:]]) < 2
    np.testing.assert_equal(run(twin, 40), steps)
