"""Trials under Stable-Baselines3, and the example that trains sb3-contrib's RecurrentPPO on them."""

import runpy

import numpy as np
import pytest
import torch
from stable_baselines3.common.vec_env import DummyVecEnv

import metabench as mb
from metabench.sb3 import VecEnv
from tests.manual import ROOT

EXAMPLE = runpy.run_path(str(ROOT / "examples" / "recurrent_ppo.py"))
POINTS = mb.ML1("point-nav", horizon=8).train_tasks[:4]
torch.set_num_threads(1)


@pytest.mark.parametrize("given_to", ["make_vec", "VecEnv"])
def test_trials_behave_as_in_sb3s_own_vector_and_the_last_episode_decides_success(given_to):
    envs = mb.make_vec(POINTS, 4, resample="until_set", trial=2 if given_to == "make_vec" else None)
    envs.set_task(POINTS[::-1])
    ours = VecEnv(envs, trial=2 if given_to == "VecEnv" else None)
    theirs = DummyVecEnv([lambda: mb.make(POINTS, trial=2)] * 4)
    theirs.set_options([{"task": task} for task in POINTS[::-1]])
    assert ours.observation_space == theirs.observation_space
    np.testing.assert_array_equal(obs := ours.reset(), theirs.reset())
    expert, episodes, successes = mb.expert(POINTS[::-1]), [0] * 4, set()
    for _ in range(20):
        # Each slot solves only one episode of its trial: the first, or the last.
        actions = expert(obs) * (np.array(episodes) == [0, 0, 1, 1])[:, None]
        obs, _, ended, infos = outcome = ours.step(actions)
        episodes = [
            info["trial_episode"] * (not done) for info, done in zip(infos, ended, strict=True)
        ]
        for slot in np.flatnonzero(ended):
            successes.add((slot, infos[slot].pop("is_success"), infos[slot]["TimeLimit.truncated"]))
        np.testing.assert_equal(outcome, theirs.step(actions))
    assert successes == {(slot, slot >= 2, False) for slot in range(4)}


def test_two_lengths_of_a_trial_are_refused():
    with pytest.raises(mb.ConfigError, match="trial=3, but the environment was made with trial=2"):
        VecEnv(mb.make_vec(POINTS, 2, trial=2), trial=3)


def test_the_example_trains_on_whole_trials_and_is_scored_with_its_memory():
    tasks = mb.ML1("which-button").train_tasks
    model, wrappers = EXAMPLE["train"](tasks, steps=1, num_envs=8)
    starts = np.flatnonzero(model.rollout_buffer.episode_starts)  # Where it cleared its memory.
    assert (model.num_timesteps, starts.tolist()) == (8 * 43, list(range(0, 8 * 43, 43)))

    result = EXAMPLE["evaluate"](model, wrappers, tasks)
    assert (result.ok, result.trial, result.floor) == (True, 4, 0.25)
    assert result.control.mean_return == pytest.approx(result.curve[0].mean_return)
    assert result.mean_return != pytest.approx(result.control.mean_return)
