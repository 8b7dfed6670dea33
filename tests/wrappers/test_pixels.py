"""`Pixels` with everything else: other wrappers, workers, copies, files and bad input."""

import copy
import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings, strategies as st

import metabench as mb
from metabench.runtime.policies import RandomPolicy
from metabench.sim.tabletop.pictures import Pictures
from metabench.wrappers import Pixels
from tests.graphics import require_opengl
from tests.manual import ROOT

PUSH = mb.ML1("push", horizon=6, random_init=True).train_tasks
MIXED = mb.MT10(horizon=5, random_init=True).train_tasks[::25]
LOOKS = {"color_noise": mb.Uniform(0, 1), "camera_shift": 0.05, "mass": mb.Uniform(0.8, 1.2)}
EVERYTHING = Pixels(24, ["close", "wrist"], frames=3, depth=True, segmentation=True)


def collect(tasks, wrappers, policy=None, episodes=1, **options):
    with mb.Sampler(tasks, 4, 2, seed=1, wrappers=wrappers, **options) as sampler:
        return sampler.collect(policy or RandomPolicy(tasks), episodes=episodes)


def test_the_observation_lies_in_its_space_and_has_no_object_in_its_state():
    with mb.make(mb.MT1("push").train_tasks, wrappers=[Pixels(full_state=True)]) as env:
        check_env(env, skip_render_check=True)
        obs, info = env.reset()
    assert (obs["pixels"].shape, obs["pixels"].dtype) == ((64, 64, 3), np.uint8)
    np.testing.assert_array_equal(obs["state"], obs["full_state"][np.r_[0:4, 18:22, 36:39]])
    np.testing.assert_allclose(obs["state"][env.observation_parts["goal"]], info["goal"], atol=1e-6)
    assert "object" not in env.observation_parts
    assert not mb.make(PUSH, wrappers=["pixels"]).reset()[0]["state"][-3:].any()


def test_pictures_change_nothing_of_an_episode():
    plain, seen = collect(MIXED, []), collect(MIXED, [Pixels(8, full_state=True)])
    np.testing.assert_array_equal(seen.obs["full_state"], plain.obs)
    np.testing.assert_array_equal(seen.rewards, plain.rewards)


def test_a_stack_holds_the_latest_frames_and_begins_with_copies_of_the_first():
    single, stacked = (
        collect(PUSH, [Pixels(16, ["close", "top"], frames, depth=True)], episodes=2)
        for frames in (1, 3)
    )
    steps = (np.arange(6)[:, None] + [-2, -1, 0]).clip(0)
    for name in ("pixels", "depth"):
        expected = np.concatenate([single.obs[name][:, :, steps[:, i]] for i in range(3)], axis=-1)
        np.testing.assert_array_equal(stacked.obs[name], expected)
        newest = single.next_obs[name]
        np.testing.assert_array_equal(stacked.next_obs[name][..., -newest.shape[-1] :], newest)


def test_the_policy_sees_what_is_stored():
    seen = []

    def policy(obs, rng):
        seen.append(obs["pixels"])
        return rng.uniform(-1, 1, (4, 2, 4))

    rollouts = collect(PUSH, [EVERYTHING], policy)
    np.testing.assert_array_equal(np.stack(seen, axis=2), rollouts.obs["pixels"])


def test_stacked_frames_are_stored_once_in_memory_and_on_disk(tmp_path):
    tasks = PUSH.replace(horizon=40)
    for frames in (1, 4):
        rollouts = collect(tasks, [Pixels(32, frames=frames)])
        rollouts.save(tmp_path / f"{frames}.npz")
        np.testing.assert_equal(mb.Rollouts.load(tmp_path / f"{frames}.npz").obs, rollouts.obs)
    low, high = np.lib.array_utils.byte_bounds(rollouts.obs["pixels"])
    assert high - low < 0.3 * rollouts.obs["pixels"].nbytes
    assert (tmp_path / "4.npz").stat().st_size < 1.2 * (tmp_path / "1.npz").stat().st_size


def test_later_wrappers_leave_the_pictures_alone_and_act_on_the_state():
    later = ["rl2", "normalize_observation", "normalize_reward"]
    plain, wrapped = collect(PUSH, [EVERYTHING]), collect(PUSH, [EVERYTHING, *later])
    for name in ("pixels", "depth", "segmentation"):
        np.testing.assert_array_equal(wrapped.obs[name], plain.obs[name])
    np.testing.assert_array_equal(wrapped.obs["state"][..., :11], plain.obs["state"])
    np.testing.assert_array_equal(wrapped.obs["state"][:, :, 1:, 11:15], plain.actions[:, :, :-1])


def test_a_users_wrapper_after_it_gets_the_pictures():
    class Negative(mb.wrappers.Wrapper):
        def apply(self, transition, memory):
            transition.obs = obs = transition.obs.copy()
            obs["pixels"] = 255 - obs["pixels"]

    plain, negative = collect(PUSH, [EVERYTHING]), collect(PUSH, [EVERYTHING, Negative(), "rl2"])
    np.testing.assert_array_equal(negative.obs["pixels"], 255 - plain.obs["pixels"])


def test_only_observed_steps_are_drawn(monkeypatch):
    def steady(obs, rng):
        return np.ones((4, 2, 4))

    every, calls, draw = collect(PUSH, [Pixels(16)], steady), [], Pictures.draw
    monkeypatch.setattr(Pictures, "draw", lambda *arguments: calls.append(draw(*arguments)))
    held = collect(PUSH, [Pixels(16)], steady, action_repeat=3)
    np.testing.assert_array_equal(held.obs["pixels"], every.obs["pixels"][:, :, ::3])
    assert len(calls) == 3  # The reset, and two decisions.


@pytest.mark.parametrize("per_task", [False, True])
def test_threads_workers_and_a_kill_change_no_bit(per_task):
    policy = [RandomPolicy(MIXED)] * 4 if per_task else RandomPolicy(MIXED)
    options = {"seed": 1, "wrappers": [EVERYTHING], "randomize": LOOKS}

    def two_collects(kill=False, **parallelism):
        with mb.Sampler(MIXED, 4, 10, **options, **parallelism) as sampler:
            first = sampler.collect(policy, episodes=2)
            if kill:
                os.kill(sampler.worker_pids[0], signal.SIGKILL)
            return [(each.obs, each.last_obs) for each in (first, sampler.collect(policy))]

    expected = two_collects(threads=1)
    np.testing.assert_equal(two_collects(threads=2), expected)
    with pytest.warns(Warning, match="worker"):
        np.testing.assert_equal(two_collects(kill=True, workers=2), expected)


def test_a_vector_environment_draws_the_same_on_workers_and_after_a_kill():
    options = {"wrappers": [EVERYTHING], "randomize": LOOKS}
    with (
        mb.make_vec(MIXED, 4, **options) as local,
        mb.make_vec(MIXED, 4, workers=2, **options) as far,
    ):
        np.testing.assert_equal(far.reset(seed=0)[0], local.reset(seed=0)[0])
        actions = np.ones((4, 4))
        np.testing.assert_equal(far.step(actions)[0], local.step(actions)[0])
        os.kill(far.worker_pids[1], signal.SIGKILL)
        with pytest.raises(mb.WorkerError, match="SIGKILL"):
            far.step(actions)
        np.testing.assert_equal(far.reset(seed=1)[0], local.reset(seed=1)[0])
        for _ in range(7):  # Past the next reset.
            np.testing.assert_equal(far.step(actions)[0], local.step(actions)[0])


@settings(max_examples=8)
@given(
    st.sampled_from(["push", "door-open", "which-button", "sorting"]),
    st.integers(0, 12),
    st.integers(0, 9),
)
def test_a_copy_continues_with_the_same_pictures(family, steps, seed):
    tasks = mb.ML1(family).train_tasks
    envs = mb.make_vec(tasks, 2, wrappers=[EVERYTHING, "rl2"], randomize=LOOKS)
    envs.reset(seed=seed)
    actions = np.random.default_rng(seed).uniform(-1, 0.5, (steps + 3, 2, 4))
    for action in actions[:steps]:
        envs.step(action)
    twins = [copy.deepcopy(envs), pickle.loads(pickle.dumps(envs))]
    for action in actions[steps:]:
        expected = envs.step(action)[0]
        for twin in twins:
            np.testing.assert_equal(twin.step(action)[0], expected)


@pytest.mark.parametrize("name", mb.Puzzles().test_tasks.families)
def test_a_puzzles_pictures_differ_once_it_is_committed_and_not_before(name):
    tasks = mb.ML1(name).test_tasks
    pair = [tasks[0], tasks[-1]]
    with mb.Sampler(tasks, 2, 1, wrappers=[Pixels(full_state=True)]) as sampler:
        rollouts = sampler.collect(mb.expert(pair[0]), pair)
    pixels, state = rollouts.obs["pixels"][:, 0], rollouts.obs["state"][0, 0]
    differ = (pixels[0] != pixels[1]).any(axis=(1, 2, 3))
    assert not differ[state[:, sampler.observation_parts["committed"].start] == 0].any()
    assert differ[-1]


def test_the_explorer_reads_the_full_state():
    tasks, protocol = mb.ML1("which-drawer").test_tasks, {"adaptation_episodes": 2, "episodes": 1}
    result = mb.evaluate(
        mb.explorer(tasks), tasks, wrappers=[Pixels(8, full_state=True)], **protocol
    )
    assert result.final_success == 1
    with pytest.raises(mb.ConfigError, match="full_state=True"):
        mb.evaluate(mb.explorer(tasks), tasks, wrappers=["pixels"], **protocol)


def test_an_experiment_file_collects_and_saves_pictures(run, tmp_path):
    (tmp_path / "run.yaml").write_text(
        "benchmark: {name: 'ML1:reach', horizon: 4}\n"
        "sampler: {meta_batch_size: 2, envs_per_task: 1}\n"
        "wrappers:\n"
        "- pixels: {size: 16, frames: 2, cameras: [{position: [1, 0, 1], target: [0, 1, 0]}]}\n"
    )
    assert run("collect run.yaml --policy random --batches 2 --out seen.npz")[0] == 0
    assert mb.Rollouts.load(tmp_path / "seen.npz").obs["pixels"].shape == (4, 1, 4, 16, 16, 6)
    assert run("verify seen.npz --tasks ML1:reach -o horizon=4")[0] == 0


def test_locomotion_is_drawn_through_opengl():
    require_opengl()
    tasks = mb.ML1("cheetah-vel").train_tasks
    with mb.make(
        tasks, "rgb_array", width=24, height=24, show_goal=False, wrappers=[Pixels(24)]
    ) as env:
        np.testing.assert_array_equal(env.reset()[0]["pixels"], env.render())


def test_tabletop_pictures_load_no_opengl():
    program = """
import sys, metabench as mb
env = mb.make(mb.ML1("reach").train_tasks, "rgb_array", renderer="raycast", wrappers=["pixels"])
assert env.reset()[0]["pixels"].std() > 5 and env.render().std() > 5
assert "OpenGL" not in sys.modules
"""
    subprocess.run(
        [sys.executable, "-c", program], env=os.environ | {"MUJOCO_GL": "disable"}, check=True
    )


@pytest.mark.slow
def test_the_cloning_example_runs():
    pytest.importorskip("optax")
    command = [
        sys.executable,
        ROOT / "examples" / "clone_from_pixels.py",
        "--rounds",
        "1",
        "--updates",
        "5",
    ]
    assert "drawer-open:" in subprocess.check_output(command, text=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Pixels(1025), "size must be 1,024 at most"),
        (lambda: Pixels(frames=0), "frames must be a positive integer"),
        (lambda: Pixels(cameras=[]), "list of cameras is empty"),
        (lambda: mb.make(PUSH, wrappers=[Pixels(cameras="writs")]), "Did you mean 'wrist'"),
        (lambda: mb.make(PUSH, wrappers=["pixels", "pixels"]), "only once"),
        (lambda: mb.make(mb.ML1("bandit").train_tasks, wrappers=["pixels"]), "cannot be drawn"),
        (
            lambda: mb.make(mb.ML1("ant-dir").train_tasks, wrappers=[Pixels(segmentation=True)]),
            "no segmentation",
        ),
        (lambda: collect(PUSH, ["pixels"], episodes=10**6), r"GB.*reduce the size or cameras"),
        (lambda: mb.make_vec(PUSH, 10**5, wrappers=[Pixels(1024)]), "Reduce the environments"),
        (lambda: collect(PUSH, ["pixels"], mb.expert(PUSH[0])), "full_state=True"),
    ],
)
def test_bad_input_is_refused_with_its_cause(make, message):
    with pytest.raises(mb.ConfigError, match=message):
        make()
