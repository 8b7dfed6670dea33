import numpy as np
import pytest

import metabench as mb
from metabench.runtime.policies import RandomPolicy

TASKS = mb.Lockbox("small", train_size=4).train_tasks
WRAPPERS = ["rl2", "normalize_observation", "normalize_reward"]


def collects(wrappers, workers=0):
    policies = [RandomPolicy(TASKS)] * 4
    with (
        mb.Sampler(TASKS, 4, 50, workers, wrappers=wrappers) as sampler,
        sampler.record_unwrapped() as recorded,
    ):
        return [sampler.collect(policies, episodes=3) for _ in range(2)], recorded


@pytest.mark.parametrize("workers", [0, 2])
def test_unwrapped_rollouts_are_those_of_a_sampler_without_wrappers(workers):
    wrapped, recorded = collects(WRAPPERS, workers)
    bare, _ = collects([])
    assert len(set(bare[1].valid.sum(axis=-1).ravel())) > 1, "some episodes end early"
    assert not np.array_equal(wrapped[1].rewards, bare[1].rewards)
    for ours, theirs in zip(recorded, bare, strict=True):
        for name in ("obs", "actions", "rewards", "valid", "last_obs", "returns"):
            np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))


def test_recording_changes_no_collect_and_ends_with_its_block():
    wrapped, _ = collects(WRAPPERS)
    with mb.Sampler(TASKS, 4, 50, wrappers=WRAPPERS) as sampler:
        with sampler.record_unwrapped() as recorded, pytest.raises(mb.ConfigError, match="already"):
            sampler.record_unwrapped().__enter__()
        for expected in wrapped:
            rollouts = sampler.collect([RandomPolicy(TASKS)] * 4, episodes=3)
            np.testing.assert_array_equal(rollouts.obs, expected.obs)
    assert recorded == []
