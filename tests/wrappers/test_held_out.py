"""Test and validation tasks never change what a wrapper has learned."""

import copy

import numpy as np
import pytest

import metabench as mb
from metabench.wrappers import NormalizeObservation, NormalizeReward

HORIZON = 5
BENCHMARK = mb.ML1("point-nav", horizon=HORIZON, tasks_per_family=4)
TRAIN, TEST = BENCHMARK.train_tasks, BENCHMARK.test_tasks


class SumRewards(mb.wrappers.Wrapper):
    """A user's wrapper that learns."""

    def __init__(self):
        self.total, self.calls = 0.0, 0

    def memory(self, space, tasks):
        return {"sum": ()}

    def apply(self, transition, memory):
        if transition.actions is not None:
            memory["sum"] += transition.reward

    def learn(self, memory):
        self.total, self.calls = self.total + float(memory["sum"].sum()), self.calls + 1
        memory["sum"][:] = 0

    def state_dict(self):
        return {"total": self.total, "calls": self.calls}

    def load_state_dict(self, state):
        self.total, self.calls = state["total"], state["calls"]


def walk(obs, rng):
    return np.full((*obs.shape[:-1], 2), 0.05, np.float32)


def in_an_environment(tasks, chosen, wrappers):
    with mb.make(tasks, wrappers=wrappers) as env:
        for task in chosen:
            env.set_task(task)
            obs, _ = env.reset()
            for _ in range(HORIZON):
                env.step(walk(obs, None))


def in_a_vector_environment(tasks, chosen, wrappers):
    with mb.make_vec(tasks, len(chosen), wrappers=wrappers) as envs:
        envs.set_task(chosen)
        obs, _ = envs.reset()
        for _ in range(2 * HORIZON):
            envs.step(walk(obs, None))


def in_a_sampler(tasks, chosen, wrappers, workers=0):
    with mb.Sampler(tasks, 4, 2, workers, wrappers=wrappers) as sampler:
        sampler.collect(walk, chosen)
        with sampler.fixed_statistics():
            sampler.collect(walk, chosen)


def on_workers(tasks, chosen, wrappers):
    in_a_sampler(tasks, chosen, wrappers, workers=2)


RUNS = [in_an_environment, in_a_vector_environment, in_a_sampler]


@pytest.fixture
def trained():
    wrappers = [SumRewards(), NormalizeObservation(), NormalizeReward()]
    in_a_sampler(TRAIN, list(TRAIN), wrappers)
    return wrappers


def statistics(wrappers):
    return [wrapper.state_dict() for wrapper in wrappers]


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize(
    "tasks",
    [TEST, BENCHMARK.validation_tasks, mb.TaskSet(list(TEST)), TRAIN.replace(split="validation")],
    ids=["test", "validation", "listed", "set aside"],
)
def test_held_out_tasks_leave_the_statistics_as_they_were(run, tasks, trained):
    before = statistics(trained)
    run(tasks, list(tasks[:2]), trained)
    assert statistics(trained) == before


@pytest.mark.parametrize("run", [*RUNS, on_workers])
def test_a_mixed_set_teaches_what_its_training_tasks_alone_would(run, trained):
    alone, before = copy.deepcopy(trained), statistics(trained)
    run(TRAIN + TEST, [TEST[0], TRAIN[1], TEST[2], TRAIN[3]], trained)
    run(TRAIN, [TRAIN[1], TRAIN[3]], alone)
    assert statistics(trained) == statistics(alone)
    assert all(new != old for new, old in zip(statistics(trained), before, strict=True))


def test_a_slot_that_draws_its_next_task_forgets_what_it_gathered_on_a_test_task():
    wrapper, expected = SumRewards(), 0.0
    with mb.make_vec(TRAIN + TEST, 3, wrappers=[wrapper], resample=True) as envs:
        obs, _ = envs.reset(seed=0)
        for _ in range(10 * HORIZON):
            _, rewards, _, _, info = envs.step(walk(obs, None))
            expected += rewards[np.isin(info["task_id"], TRAIN.ids)].sum()
    assert wrapper.total == pytest.approx(expected)
    assert expected < 0


def test_test_tasks_are_still_scaled_by_the_trained_statistics(trained):
    normalizer = trained[1]
    with mb.make(TEST) as bare, mb.make(TEST, wrappers=[normalizer]) as env:
        raw, scaled = bare.reset(seed=0)[0], env.reset(seed=0)[0]
    std = np.maximum(np.sqrt(normalizer.variance), normalizer.min_std)
    np.testing.assert_allclose(scaled, (raw - normalizer.mean) / std, rtol=1e-5)


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("name", ["normalize_observation", "normalize_reward"])
def test_a_new_normaliser_on_test_tasks_is_an_error_since_it_would_never_scale(run, name):
    with pytest.raises(mb.ConfigError, match=r"no statistics.*wrappers=sampler\.wrappers"):
        run(TEST, list(TEST[:2]), [name])
