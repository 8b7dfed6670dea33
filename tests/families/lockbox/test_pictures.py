"""Pictures of the lockbox, which the game draws without physics."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import metabench as mb
from metabench.families.lockbox.rules import SIZES

ROBOT = 2
"""Its label in the segmentation."""


def boxes(count, size="small", level="game"):
    return mb.Lockbox(size, level=level, train_size=count, test_size=1).train_tasks


@pytest.mark.parametrize("size", SIZES)
def test_a_picture_of_64_pixels_tells_the_board_and_nothing_else(size):
    tasks, rows = boxes(60, size), SIZES[size].rows
    expert = mb.expert(tasks)

    def policy(obs, rng):
        return np.where(rng.random((60, 1)) < 0.7, expert(obs), rng.integers(rows, size=(60, 1)))

    with mb.Sampler(tasks, 60, 1, wrappers=[mb.wrappers.Pixels(full_state=True)]) as sampler:
        rollouts = sampler.collect(policy, tasks)
    assert rollouts.final_success.any()
    assert not rollouts.obs["state"].any()
    boards, pictures = (rollouts.obs[name][rollouts.valid] for name in ("full_state", "pixels"))
    pairs = {(b.tobytes(), p.tobytes()) for b, p in zip(boards, pictures, strict=True)}
    assert len(pairs) == len(dict(pairs)) == len({picture for _, picture in pairs}) > 30


def test_the_game_draws_the_robots_scene():
    camera, seen = mb.Camera((0.0, 0.74, 0.8), (0.0, 0.75, 0.0)), []
    for level in ("game", "robot"):
        tasks = boxes(1, level=level)
        pixels = mb.wrappers.Pixels(96, camera, segmentation=True, full_state=True)
        env, expert, over = mb.make(tasks, wrappers=[pixels]), mb.expert(tasks[0]), False
        obs, _ = env.reset()
        while not over:
            obs, _, *ends, _ = env.step(expert(obs))
            over = any(ends)
        seen.append(obs["segmentation"])
    game, robot = seen
    assert (robot == ROBOT).any()
    assert not (game == ROBOT).any()
    assert np.mean((game != robot) & (robot != ROBOT)) < 0.002


def test_render_shows_what_pixels_observes_also_in_a_copy_with_its_random_looks():
    options = {"width": 64, "height": 64, "renderer": "raycast", "wrappers": [mb.wrappers.Pixels()]}
    env = mb.make(boxes(1), "rgb_array", randomize={"color_noise": 0.5}, **options)
    first = env.reset(seed=0)[0]["pixels"]
    assert (env.reset(seed=1)[0]["pixels"] != first).mean() > 0.5
    twin = pickle.loads(pickle.dumps(env))
    picture = env.step(0)[0]["pixels"]
    assert np.array_equal(twin.step(0)[0]["pixels"], picture)
    assert np.mean(env.render() != picture) < 0.01


@pytest.mark.parametrize("camera", ["wrist", mb.Camera((0, 0, 0.1), (0, 0.1, 0), on_hand=True)])
def test_the_game_has_no_hand_to_carry_a_camera(camera):
    with pytest.raises(mb.ConfigError, match=r"wrist|on_hand"):
        mb.make(boxes(1), wrappers=[mb.wrappers.Pixels(cameras=camera)]).reset()


def test_the_game_loads_no_mujoco_until_it_draws():
    program = (
        "import sys, metabench as mb; env = mb.make(mb.Lockbox('small').test_tasks); env.reset(); "
        "env.step(0); assert 'mujoco' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
