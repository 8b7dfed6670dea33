"""Each scored episode starts from the memory that adaptation left."""

import threading

import numpy as np
import pytest

import metabench as mb

CALLS = []
BANDITS = mb.MT1("bandit", pulls=3).train_tasks[:5]


class Counting:
    """Pulls the best arm only in the episode that follows exactly six steps."""

    def reset(self):
        self.steps = 0

    def __call__(self, obs, rng):
        CALLS.append(self.steps)
        self.steps += 1
        return obs[..., :5].argmax(-1) if 6 < self.steps <= 9 else obs[..., :5].argmin(-1)


class Locking(Counting):
    def reset(self):
        self.steps, self.lock = 0, threading.Lock()


@pytest.mark.parametrize(("policy", "adaptations"), [(Counting(), 1), (Locking(), 1 + 4)])
def test_adaptation_is_rerun_only_if_the_adapted_policy_cannot_be_copied(policy, adaptations):
    CALLS.clear()
    result = mb.evaluate(policy, BANDITS, None, 2, 1, 4)
    assert [point.final_success for point in result.curve] == [0, 0, 1]
    assert (CALLS.count(0), CALLS.count(6)) == (adaptations, 4)


class CountingEachRow:
    """Walks to a goal on the right, and so ends early. Each extra step of a row spoils its aim."""

    def reset(self):
        self.calls = 0

    def on_episode_start(self, mask):
        self.episodes = getattr(self, "episodes", 0) + mask

    def __call__(self, obs, rng):
        self.calls += 1
        position, goal = obs[..., :2], obs[..., 2:4]
        return 10 * (goal - position) * (goal[..., :1] > 0) / (1 + self.calls // 8)


def test_a_row_that_ends_early_is_not_changed_by_waiting_for_the_others():
    tasks = mb.MT1("point-nav", horizon=12).train_tasks[:8]
    together = mb.evaluate(CountingEachRow(), tasks, None, 1, 1, 2)
    alone = mb.evaluate(CountingEachRow(), tasks, None, 1, 1, 2, meta_batch_size=1)
    assert 0 < together.curve[0].success < 1
    np.testing.assert_allclose(together.measured.mean_return, alone.measured.mean_return)
