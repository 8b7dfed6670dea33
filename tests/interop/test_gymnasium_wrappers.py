"""Every wrapper of Gymnasium's that applies to an environment with continuous spaces."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from gymnasium import wrappers

import metabench as mb

BENCHMARK = mb.ML1("reach", horizon=4, physics={"gravity": mb.Uniform(8, 11)})
TASKS = BENCHMARK.train_tasks
VIEW = {"render_mode": "rgb_array", "renderer": "raycast", "width": 16, "height": 16}
PICTURES = wrappers.AddRenderObservation
CONVERTING = {"NumpyToTorch": torch.as_tensor, "ArrayConversion": jnp.asarray}
NOT_FOR_US = {"AtariPreprocessing", "HumanRendering", "JaxToNumpy", "JaxToTorch", "vector"}
# Gymnasium's own, when it widens any float32 space.
pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in cast")


def same(value):
    return value


ARGUMENTS = {
    "AddWhiteNoise": (0.5,),
    "ArrayConversion": (np, jnp),
    "ClipReward": (0, 1),
    "DelayObservation": (1,),
    "DiscretizeAction": (3,),
    "DiscretizeObservation": (2, True),
    "DtypeObservation": (np.float64,),
    "FilterObservation": (["state"],),
    "FrameStackObservation": (2,),
    "ObstructView": (0.2, 2),
    "RecordVideo": ("videos",),
    "RepeatAction": (2,),
    "RescaleAction": (np.float32(0), np.float32(1)),
    "RescaleObservation": (np.float32(0), np.float32(1)),
    "ReshapeObservation": ((3, 13),),
    "ResizeObservation": ((8, 8),),
    "StickyAction": (0.5,),
    "TimeLimit": (4,),
    "TransformAction": (same, None),
    "TransformObservation": (same, None),
    "TransformReward": (same,),
    "VectorizeTransformAction": (wrappers.ClipAction,),
    "VectorizeTransformObservation": (wrappers.FlattenObservation,),
    "VectorizeTransformReward": (wrappers.TransformReward,),
}


def each(module):
    return pytest.mark.parametrize("name", sorted(set(module.__all__) - NOT_FOR_US))


def options_for(name):
    options = VIEW | {"info": "numeric" if name in CONVERTING else "full"}
    return options | {"wrappers": [mb.wrappers.Pixels(8)] * (name == "FilterObservation")}


def play(env, convert=same):
    """One episode of the task with the index 7. The verifier gets every info."""
    verifier, ended = mb.Verifier(TASKS), False
    obs, info = env.reset(seed=0, options={"task": convert(7)})
    while not np.all(ended):
        verifier.update(info, sent=TASKS[7])
        assert convert is not same or obs in env.observation_space
        obs, _, _, ended, info = env.step(convert(env.action_space.sample()))
        ended = np.asarray(ended)
    env.close()
    rules = verifier.report().rules
    assert rules.pop("episode") != "broken"  # Some wrappers skip steps.
    assert set(rules.values()) == {"passed"}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@each(wrappers)
def test_a_wrapper_of_one_environment(name):
    env = mb.make(TASKS, **options_for(name))
    env = PICTURES(env) if name in ("GrayscaleObservation", "ResizeObservation") else env
    play(getattr(wrappers, name)(env, *ARGUMENTS.get(name, ())), CONVERTING.get(name, same))


@each(wrappers.vector)
def test_a_wrapper_of_a_vector_environment(name):
    envs, arguments = mb.make_vec(TASKS, 2, **options_for(name)), ARGUMENTS.get(name, ())
    if name in ("GrayscaleObservation", "ResizeObservation"):
        envs.close()
        envs = mb.make_vec(TASKS, 2, wrappers=[mb.wrappers.Pixels(16)])
        spaces = (envs.observation_space["pixels"], envs.single_observation_space["pixels"])
        envs = wrappers.vector.TransformObservation(envs, lambda obs: obs["pixels"], *spaces)
    keywords = {"func": same} if name == "VectorizeTransformReward" else {}
    wrapped = getattr(wrappers.vector, name)(envs, *arguments, **keywords)
    play(wrapped, CONVERTING.get(name, same))


@pytest.mark.parametrize("name", CONVERTING)
@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_the_verifier_catches_a_test_task_behind_a_conversion(name, mode):
    envs = mb.make_vec(BENCHMARK.test_tasks, 3, autoreset_mode=mode, info="numeric")
    envs = getattr(wrappers.vector, name)(envs, *ARGUMENTS.get(name, ()))
    right, wrong = mb.Verifier(BENCHMARK.test_tasks), mb.Verifier(TASKS)
    envs.reset(seed=0)
    for _ in range(6):
        *_, info = envs.step(CONVERTING[name](envs.action_space.sample()))
        assert isinstance(info["task_id"], torch.Tensor | jax.Array)
        right.update(info, sent=BENCHMARK.test_tasks[:3])
        wrong.update(info)
    assert set(right.report().rules.values()) == {"passed"}
    assert [violation.rule for violation in wrong.report().violations] == ["membership"]


def test_record_video_writes_a_film_and_an_id_collects_frames(tmp_path):
    play(wrappers.RecordVideo(mb.make(TASKS, **VIEW), "films"))
    assert (tmp_path / "films" / "rl-video-episode-0.mp4").stat().st_size > 500
    view = VIEW | {"render_mode": "rgb_array_list"}
    env = gymnasium.make("metabench/ML1-train", family="reach", **view)
    env.reset()
    env.step(np.ones(4))
    assert np.shape(env.render()) == (2, 16, 16, 3)


def test_time_aware_observation_counts_to_the_horizon():
    env = gymnasium.make("metabench/ML1-train", family="reach", horizon=4)
    (env := wrappers.TimeAwareObservation(env, normalize_time=True)).reset()
    assert [env.step(np.zeros(4))[0][-1] for _ in range(4)] == [0.25, 0.5, 0.75, 1]


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: torch.tensor(x, dtype=torch.bfloat16),
        lambda x: torch.tensor(x, requires_grad=True),
        lambda x: list(torch.tensor(x, requires_grad=True, dtype=torch.bfloat16)),
        lambda x: jnp.asarray(x, jnp.bfloat16),
    ],
    ids=["bfloat16", "gradient", "list", "jax"],
)
def test_tensors_are_taken_as_actions_and_extras(convert):
    actions = np.full((2, 1, 4), 0.5, np.float32)
    with mb.Sampler(TASKS, 2, 1) as sampler:
        plain = sampler.collect(lambda obs, rng: actions, TASKS[:2])
        given = sampler.collect(lambda o, r: (convert(actions), {"x": convert(actions)}), TASKS[:2])
    np.testing.assert_array_equal(given.obs, plain.obs)
    np.testing.assert_array_equal(given.agent_info["x"], plain.actions)
    (env := mb.make(TASKS)).reset()
    np.testing.assert_array_equal(env.step(convert(actions[0, 0]))[0], plain.obs[0, 0, 1])
    with pytest.raises(mb.ActionError, match="shape"):
        env.step(convert(actions[0, 0, :3]))
