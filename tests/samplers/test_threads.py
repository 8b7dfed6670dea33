"""Calls on one Sampler or environment from several threads take turns."""

import copy
import pickle
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest

import metabench as mb
from tests.runtime.workers.rigs import PATIENCE, digest, noisy, undisturbed, wait_until, walk

TASKS = mb.ML1("push", horizon=400).train_tasks


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as threads:
        yield threads


@pytest.mark.parametrize("workers", [0, 2])
def test_collects_from_many_threads_are_those_of_one(pool, workers):
    tasks = walk()
    with mb.Sampler(tasks, 4, 2, workers, threads=1) as sampler:

        def call(number):
            if number % 3:
                return digest(sampler.collect(noisy))
            rollouts, state = sampler.submit(noisy).result(PATIENCE), sampler.state_dict()
            assert sum(state["stream"]["given"]) == 4 * state["collects"]
            assert sampler.report().ok
            return digest(rollouts)

        assert sorted(pool.map(call, range(60))) == sorted(undisturbed(tasks, noisy, 60))


def test_threads_are_dealt_different_meta_batches(pool):
    with mb.Sampler(TASKS, 5, 1) as sampler, mb.Sampler(TASKS, 5, 1) as alone:
        dealt = pool.map(lambda _: [task.id for task in sampler.sample_tasks()], range(400))
        assert sorted(dealt) == sorted([t.id for t in alone.sample_tasks()] for _ in range(400))
        assert sampler.state_dict() == alone.state_dict()


def test_a_thread_gets_its_turn_before_the_next_collect_of_a_loop(pool):
    with mb.Sampler(walk(), 4, 2) as sampler:
        asked = []

        def policy(obs, rng):
            if not asked:
                asked.append(pool.submit(sampler.state_dict))
                wait_until(lambda: len(sampler._calls._queue) == 2)
            return noisy(obs, rng)

        for _ in range(5):
            sampler.collect(policy)
        assert asked[0].result(PATIENCE)["collects"] == 1


def test_a_policy_may_read_its_sampler_but_not_run_or_load_it():
    tasks = walk()
    with mb.Sampler(tasks, 4, 2) as sampler:
        state = sampler.state_dict()

        def policy(obs, rng):
            assert (sampler.state_dict(), sampler.report().unique_tasks) == (state, 0)
            for call, argument in [
                (sampler.collect, noisy),
                (sampler.submit, noisy),
                (sampler.load_state_dict, state),
            ]:
                with pytest.raises(mb.ConfigError, match="inside one of its own collects"):
                    call(argument)
            return noisy(obs, rng)

        assert [digest(sampler.collect(policy))] == undisturbed(tasks, noisy)
        with pytest.raises(CancelledError):
            sampler.collect(lambda obs, rng: sampler.close() or noisy(obs, rng))


def test_a_callback_may_collect_submit_and_close():
    tasks, seen, gate = walk(), [], threading.Event()
    sampler = mb.Sampler(tasks, 4, 2)

    def last(future):
        sampler.close()
        seen.append(future.result())

    def first(future):
        seen.extend([future.result(), sampler.collect(noisy)])
        sampler.submit(noisy).add_done_callback(last)

    sampler._calls.submit(lambda future: gate.wait())
    sampler.submit(noisy).add_done_callback(first)
    gate.set()
    wait_until(lambda: len(seen) == 3)
    assert list(map(digest, seen)) == undisturbed(tasks, noisy, 3)


@pytest.mark.parametrize("workers", [0, 1])
def test_close_interrupts_the_running_collect_and_refuses_the_waiting_one(pool, workers):
    tasks, started = mb.ML1("point-nav", horizon=10**6).train_tasks, threading.Event()

    def policy(obs, rng):
        started.set()
        return np.ones((1, 1, 2))

    with mb.Sampler(tasks, 1, 1, workers) as sampler:
        state = sampler.state_dict()
        running = pool.submit(sampler.collect, policy)
        assert started.wait(PATIENCE)
        waiting = pool.submit(sampler.collect, policy)
    with pytest.raises(CancelledError):
        running.result(PATIENCE)
    with pytest.raises(mb.ConfigError, match="closed"):
        waiting.result(PATIENCE)
    assert sampler.state_dict() == state


@pytest.mark.parametrize("workers", [None, 0, 1], ids=["single", "vector", "workers"])
def test_steps_from_many_threads_are_those_of_one(pool, workers):
    def observations(mapping):
        with mb.make(TASKS) if workers is None else mb.make_vec(TASKS, 3, workers) as env:
            env.reset(seed=0)
            action = np.full(env.action_space.shape, 0.02)
            steps = mapping(lambda _: env.step(action), range(300))
            return sorted((np.max(info["step"]), obs.tobytes()) for obs, *_, info in steps)

    assert observations(pool.map) == observations(map)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_waits_for_the_step_of_another_thread(pool, clone, monkeypatch):
    env, halfway, gate = mb.make(TASKS), threading.Event(), threading.Event()
    env.reset(seed=0)
    slots, action = type(env._loop.slots), np.ones(4)
    report = slots._report
    monkeypatch.setattr(slots, "_report", lambda *a: (halfway.set(), gate.wait(), report(*a)))
    pool.submit(env.step, action)
    assert halfway.wait(PATIENCE)
    copying = pool.submit(clone, env)
    try:
        with pytest.raises(TimeoutError):
            copying.result(0.3)
    finally:
        gate.set()
    np.testing.assert_equal(copying.result(PATIENCE).step(action), env.step(action))
