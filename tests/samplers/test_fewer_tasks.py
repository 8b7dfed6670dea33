"""Collects of fewer tasks than `meta_batch_size`."""

import os
import signal

import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import metabench as mb
from metabench.runtime.policies import RandomPolicy
from tests.samplers.test_sampler import noise

POINT = mb.ML1("point-nav", horizon=8, random_init=True).train_tasks
MIXED = mb.ML10(horizon=4, random_init=True, tasks_per_family=1).train_tasks


def same(a, b):
    return data_equivalence(vars(a), vars(b), exact=True)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("tasks", [POINT, MIXED], ids=["point-nav", "ML10"])
def test_fewer_tasks_give_the_first_rows_of_a_whole_meta_batch(tasks, workers):
    options = {"wrappers": ["rl2"], "randomize": {"action_noise": mb.Uniform(0, 0.3)}}
    policy = RandomPolicy(tasks)
    with (
        mb.Sampler(tasks, 5, 2, workers, **options) as fewer,
        mb.Sampler(tasks, 5, 2, **options) as whole,
    ):
        for count in (1, 5, 3, 2, 4):
            rollouts = fewer.collect([policy] * count, tasks[:count], episodes=2)
            assert same(rollouts, whole.collect([policy] * 5, tasks[:5], episodes=2)[:count])


@pytest.mark.parametrize("workers", [0, 3])
def test_one_policy_the_normalisers_and_the_counters_see_only_the_given_tasks(workers):
    def run(meta_batch_size, workers):
        wrappers = ["normalize_observation", "normalize_reward"]
        with mb.Sampler(POINT, meta_batch_size, 3, workers, wrappers=wrappers) as sampler:
            first = sampler.collect(noise, POINT[7:9])
            second = sampler.submit(noise, POINT[:2], episodes=2).result()
            statistics = [wrapper.state_dict() for wrapper in sampler.wrappers]
            assert sampler.report().unique_tasks == 4
            assert sampler.steps == first.valid.sum() + second.valid.sum()
            return vars(first), vars(second), statistics

    assert data_equivalence(run(5, workers), run(2, 0), exact=True)


@pytest.mark.parametrize("lost", [0, 1], ids=["busy", "idle"])
def test_a_worker_that_is_lost_among_held_actions_changes_nothing(lost):
    calls = []

    def killing(obs, rng):
        calls.append(obs)
        if len(calls) == 2:
            os.kill(sampler.worker_pids[lost], signal.SIGKILL)
        return noise(obs, rng)

    sampler = mb.Sampler(POINT, 4, 2, workers=2, action_repeat=3)
    with sampler, pytest.warns(RuntimeWarning, match=f"orker {lost}"):
        collects = [sampler.collect(killing, POINT[:count], episodes=2) for count in (1, 4)]
    with mb.Sampler(POINT, 4, 2, action_repeat=3) as calm:
        assert all(same(each, calm.collect(noise, each.tasks, episodes=2)) for each in collects)


def test_the_unused_slots_are_not_stepped():
    stepped = []

    @mb.register("watched")
    class Watched(type(POINT.definitions[0])):
        def step(self, state, actions, draws):
            stepped.append(len(actions))
            return super().step(state, actions, draws)

    tasks = mb.ML1("watched", horizon=2).train_tasks
    with mb.Sampler(tasks, 20, 3) as sampler:
        sampler.collect(lambda obs, rng: np.zeros((2, 3, 2)), tasks[:2])
    assert stepped == [6, 6]


def test_given_tasks_leave_the_next_meta_batch_as_it_was():
    with mb.Sampler(POINT, 4, 1) as sampler, mb.Sampler(POINT, 4, 1) as untouched:
        sampler.collect(noise, POINT[:1])
        assert sampler.collect(noise).tasks == untouched.sample_tasks()


@pytest.mark.parametrize(
    ("policy", "tasks", "episodes", "message"),
    [
        (noise, [], 1, "1 to meta_batch_size=4 tasks at a time, but was given 0"),
        (noise, POINT[:5], 1, "1 to meta_batch_size=4 tasks at a time, but was given 5"),
        ([noise] * 4, POINT[:2], 1, "one for each of the 2 tasks, got 4"),
        ([noise] * 2, None, 1, "one for each of the 4 tasks, got 2"),
        (noise, POINT[:2], 10**12, "6 environments ×"),
    ],
)
def test_counts_that_do_not_fit_are_named(policy, tasks, episodes, message):
    with mb.Sampler(POINT, 4, 3) as sampler, pytest.raises(mb.ConfigError, match=message):
        sampler.collect(policy, tasks, episodes)
