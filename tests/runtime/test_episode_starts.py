"""A policy's `on_episode_start(mask)`."""

import numpy as np
import pytest

import metabench as mb
from tests.runtime.test_action_repeat import blinking


class Clock:
    """Counts each slot's steps since it was last told of a start."""

    def reset(self):
        self.steps, self.masks = 99, []

    def on_episode_start(self, mask):
        self.masks.append(mask.tolist())
        self.steps = np.where(mask, 0, self.steps)
        mask[...] = False  # Its own copy.

    def __call__(self, obs, rng):
        self.steps = self.steps + 1
        return np.zeros((*obs.shape[:-1], 1)), {"steps": self.steps}


@pytest.mark.parametrize("action_repeat", [1, 2])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("listed", [False, True])
def test_a_policy_can_count_the_steps_of_episodes_of_any_length(listed, workers, action_repeat):
    tasks = blinking((0, 3), (0, 0), (5, 0))
    options = {"action_repeat": action_repeat, "wrappers": ["end_on_success"]}
    with mb.Sampler(tasks, 4, 2, workers, **options) as sampler:
        rollouts = sampler.collect([Clock()] * 3 if listed else Clock(), tasks, episodes=3)
    assert len(np.unique(rollouts.valid.sum(axis=2))) > 1
    assert np.array_equal(rollouts.agent_info["steps"], rollouts.env_info["step"])


def test_it_is_called_once_for_each_start_and_never_for_a_slot_that_has_finished():
    tasks, clock = blinking((0, 2), (0, 3)), Clock()
    with mb.Sampler(tasks, 3, 1) as sampler:
        sampler.collect(clock, tasks, episodes=3)
    # The first slot starts after 0, 2 and 4 steps, and the second after 0, 3 and 6.
    assert np.squeeze(clock.masks).tolist() == [[1, 1], [1, 0], [0, 1], [1, 0], [0, 1]]


def test_a_trial_of_an_evaluation_tells_it_of_every_episode():
    class Checked(Clock):
        def __call__(self, obs, rng):
            starting = self.steps == 0
            assert np.array_equal(starting, obs[..., 0] == 0)
            return super().__call__(obs, rng)

    result = mb.evaluate(Checked(), blinking((1, 2), (4, 3)), adaptation_episodes=2)
    assert result.success == 0.5


def test_a_collect_that_it_breaks_can_be_repeated():
    class Failing(Clock):
        def on_episode_start(self, mask):
            raise ZeroDivisionError

    tasks = blinking((0, 2))
    with mb.Sampler(tasks, 1, 1) as sampler:
        with pytest.raises(ZeroDivisionError):
            sampler.collect(Failing())
        assert sampler.collect(Clock()).agent_info["steps"].max() == sampler.steps == 2
