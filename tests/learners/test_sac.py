import itertools

import numpy as np
import pytest
from gymnasium import spaces

import metabench as mb
from metabench.learners import SAC, sac
from tests.wrappers.test_repeat import counting


def scripted(counts):
    """SAC's policy, with its decisions replaced: the action is the step at which it was decided."""

    class Scripted(sac.Policy):
        def __init__(self):
            self._space = spaces.Box(-1, 1, (1,))
            self.reset()

        def _decide(self, obs, rng):
            return obs / 10, np.broadcast_to(counts, obs.shape[:-1])

    return Scripted()


def decisions(tasks, counts):
    with mb.Sampler(tasks, 1, np.size(counts)) as sampler:
        rollouts = sampler.collect(scripted(counts))
    return rollouts, *sac.to_decisions(rollouts, 0.9, np.random.default_rng(0))


@pytest.mark.parametrize(("ends_at", "last_factor"), [(5, 0.0), (None, 0.81)])
def test_only_decisions_are_kept_and_only_termination_stops_the_bootstrap(ends_at, last_factor):
    _, kept, _ = decisions(counting(8 if ends_at else 5, ends_at), 3)
    np.testing.assert_allclose(kept.rewards, [5.23, 4 + 0.9 * 5], rtol=1e-6)
    np.testing.assert_allclose(kept.bootstrap, [0.729, last_factor], rtol=1e-6)
    assert (kept.counts.tolist(), kept.steps.tolist()) == ([3, 3], [3, 2])
    assert (kept.obs.ravel().tolist(), kept.next_obs.ravel().tolist()) == ([0, 3], [3, 5])


def test_each_slot_keeps_its_own_count():
    rollouts, kept, _ = decisions(counting(5), [2, 3, 1])
    decided_at = [[0, 0, 2, 2, 4], [0, 0, 0, 3, 3], [0, 1, 2, 3, 4]]
    np.testing.assert_allclose(10 * rollouts.actions[0, ..., 0], decided_at, atol=1e-5)
    assert kept.steps.tolist() == [2, 2, 1, 3, 2, 1, 1, 1, 1, 1]
    assert kept.next_obs.ravel().tolist() == [2, 4, 5, 3, 5, 1, 2, 3, 4, 5]


def test_every_scored_episode_begins_with_a_decision(monkeypatch):
    tasks = counting(4)
    with mb.Sampler(tasks, 1, 1) as sampler:
        learner = SAC(sampler)
    monkeypatch.setattr(SAC, "policy", scripted(3))
    seen, collect = [], mb.Sampler.collect
    monkeypatch.setattr(
        mb.Sampler, "collect", lambda *a, **k: seen.append(collect(*a, **k)) or seen[-1]
    )
    learner.evaluate(tasks, adaptation_episodes=2, episodes=3)
    assert [r.agent_info["counts"].reshape(-1, 4).tolist() for r in seen] == [
        [[3, 0, 0, 3]] * episodes * len(tasks) for episodes in (2, 3, 3)
    ]


@pytest.mark.parametrize(
    ("horizon", "ends_at", "action_repeat"), [(4, None, 1), (9, 4, 1), (7, None, 2), (20, 8, 2)]
)
def test_episodes_that_run_back_to_back_each_begin_with_a_decision(horizon, ends_at, action_repeat):
    with mb.Sampler(counting(horizon, ends_at), 1, 1, action_repeat=action_repeat) as sampler:
        rollouts = sampler.collect(scripted(3), episodes=2)
    assert rollouts.agent_info["counts"][rollouts.valid].tolist() == [3, 0, 0, 3] * 2


def test_updates_are_counted_by_the_steps_taken_and_not_by_the_horizon():
    with mb.Sampler(counting(50, ends_at=5), 2, 4) as sampler:
        learner = SAC(sampler, hidden=[4], initial_steps=0, updates_per_step=1, minibatch_size=4)
        learner.iterate()
    assert learner.state["critic"]["count"] == sampler.steps == 40


def test_the_normaliser_sees_one_uniformly_chosen_step_of_each_repeat():
    _, kept, seen = decisions(counting(3), [3] * 3000)
    assert len(seen) == len(kept.steps) == 3000
    np.testing.assert_allclose(
        np.bincount(seen.astype(int)) / 3000, [0, 1 / 3, 1 / 3, 1 / 3], atol=0.03
    )


def test_moments_merge_to_those_of_all_values():
    values, moments = np.random.default_rng(0).normal(1e6, 2, 100), np.array([0.0, 0.0, 1.0])
    for start, stop in itertools.pairwise([0, 7, 8, 100]):
        moments = sac.merged_moments(moments, values[start:stop])
    np.testing.assert_allclose(moments, [100, values.mean(), values.var()], rtol=1e-3)


@pytest.mark.parametrize(
    ("discount", "reward", "expected"),
    [
        (0.9, 5.23, (5.23 - 2 * 2.71) / 0.5),
        (1.0, 7.0, (7 - 3 * 2) / 0.5),
        (0.9, 1e3, 30),
        (1.0, -1e3, -30),
    ],
)
def test_a_repeats_reward_is_normalised_as_its_steps_would_be(discount, reward, expected):
    options = sac.SACOptions(discount=discount, reward_clip=10.0)
    result = sac.normalized(np.array([reward]), np.array([3]), np.array([9, 2, 0.25]), options)
    assert result == pytest.approx([expected], rel=1e-5)


def test_with_one_repeat_every_step_is_a_decision_and_the_buffer_keeps_the_newest():
    with mb.Sampler(counting(5), 1, 2) as sampler:
        learner = SAC(sampler, max_repeat=1, replay_size=13, discount=0.9)
        assert [learner.iterate()["mean_repeat"] for _ in range(2)] == [1, 1]
    replay = learner.state["replay"]
    assert replay.rewards.tolist() == [3, 4, 5, 1, 2, 3, 4, 5, 1, 2, 3, 4, 5]
    np.testing.assert_allclose(replay.bootstrap, 0.9)


def test_discrete_actions_are_refused():
    sampler = mb.Sampler(mb.ML1("bandit").train_tasks)
    with sampler, pytest.raises(mb.ConfigError, match=r"continuous actions.*Discrete\(5\)"):
        SAC(sampler)
