import threading
from concurrent.futures import CancelledError

import pytest

import metabench as mb
from tests.runtime.workers.rigs import PATIENCE, digest, wait_until

BENCHMARK = mb.ML1("point-nav", horizon=10)


def make(workers=0):
    return mb.Sampler(
        BENCHMARK.train_tasks, 3, 2, workers, threads=1, wrappers=["normalize_observation"]
    )


class Policy:
    def __init__(self, gain=1.0):
        self.gain = [gain]

    def __call__(self, obs, rng):
        return self.gain[0] * rng.normal(size=(*obs.shape[:-1], 2)) - obs[..., :2]


def held_until(gate):
    def policy(obs, rng):
        wait_until(gate.exists)
        return obs[..., :2]

    return policy


@pytest.mark.parametrize("workers", [0, 2])
def test_submissions_equal_collects_and_keep_the_policy_as_it_was(workers, tmp_path):
    def calls(sampler, call):
        policy = Policy()
        for number in range(6):
            policy.gain[0] = number / 5
            tasks = sampler.sample_tasks() if number % 3 else None
            yield call([policy] * 3 if number % 2 else policy, tasks, training=number != 4)
        policy.gain[0] = 100.0

    gate = tmp_path / "gate"
    with make(workers) as sampler, make() as reference:
        first = sampler.submit(held_until(gate))
        futures = list(calls(sampler, sampler.submit))
        assert not any(future.done() for future in [first, *futures])
        gate.touch()
        reference.collect(held_until(gate))
        expected = [digest(rollouts) for rollouts in calls(reference, reference.collect)]
        assert [digest(future.result(PATIENCE)) for future in futures] == expected
        assert sampler.state_dict() == reference.state_dict()


@pytest.mark.parametrize(
    "call",
    [mb.Sampler.state_dict, mb.Sampler.report, lambda sampler: sampler.collect(Policy())],
    ids=["state_dict", "report", "collect"],
)
def test_other_calls_come_after_all_that_was_submitted(call, tmp_path):
    with make() as sampler:
        futures = [sampler.submit(held_until(tmp_path / "gate")) for _ in range(2)]
        opener = threading.Timer(0.1, (tmp_path / "gate").touch)
        opener.start()
        call(sampler)
        assert all(future.done() for future in futures)
        opener.join()


def test_bad_arguments_are_refused_at_once_and_use_up_nothing():
    lock = threading.Lock()
    with make() as sampler:
        state = sampler.state_dict()
        with pytest.raises(mb.ForeignTaskError):
            sampler.submit(Policy(), BENCHMARK.test_tasks[:3])
        with pytest.raises(mb.ConfigError, match="cannot be pickled"):
            sampler.submit(lambda obs, rng: lock)
        with pytest.raises(mb.ConfigError, match="episodes"):
            sampler.submit(Policy(), episodes=0)
        assert sampler.state_dict() == state


def test_an_exception_arrives_in_its_future_and_later_submissions_run():
    with make() as sampler, make() as reference:
        tasks = sampler.sample_tasks()
        failing = sampler.submit(lambda obs, rng: 1 / 0, tasks)
        later = sampler.submit(Policy(), tasks)
        with pytest.raises(ZeroDivisionError):
            failing.result(PATIENCE)
        assert digest(later.result(PATIENCE)) == digest(reference.collect(Policy(), tasks))


def test_a_waiting_submission_can_be_cancelled(tmp_path):
    with make() as sampler:
        sampler.submit(held_until(tmp_path / "gate"))
        assert sampler.submit(Policy()).cancel()
        (tmp_path / "gate").touch()
        assert sampler.state_dict()["collects"] == 1


def test_a_callback_may_save_the_state_of_its_moment(tmp_path):
    states = []
    with make() as sampler:
        future = sampler.submit(held_until(tmp_path / "gate"))
        future.add_done_callback(lambda _: states.append(sampler.state_dict()))
        (tmp_path / "gate").touch()
        assert [sampler.state_dict()] == states


def test_close_cancels_the_running_and_the_waiting_submissions():
    tasks = BENCHMARK.train_tasks.replace(horizon=100_000)
    with mb.Sampler(tasks, 1, 1) as sampler:
        futures = [
            sampler.submit(lambda obs, rng: 0 * obs[..., :2] + 1, episodes=5) for _ in range(3)
        ]
        wait_until(futures[0].running)
    for future in futures:
        with pytest.raises(CancelledError):
            future.result(PATIENCE)
    assert sampler.steps == 0
    with pytest.raises(mb.ConfigError, match="closed"):
        sampler.submit(Policy())


@pytest.mark.parametrize("plan", ["x", "xoo", "oxxo", "cxoco", "osxo", "xgo", "xso"])
def test_failed_and_cancelled_submissions_give_their_meta_batches_back(plan, tmp_path):
    """A plan's calls work (o), fail (x), are cancelled (c), are given tasks (g) or sample (s)."""
    given, expected, futures = BENCHMARK.train_tasks[:3], [], []
    with make() as sampler, make() as reference:
        sampler.submit(held_until(tmp_path / "gate"), given)
        reference.collect(lambda obs, rng: obs[..., :2], given)
        for number, call in enumerate(plan):
            if call == "x":
                sampler.submit(lambda obs, rng: 1 / 0)
            elif call == "c":
                assert sampler.submit(Policy()).cancel()
            elif call == "s":  # It cannot know of a failure that is yet to come.
                same = sampler.sample_tasks() == reference.sample_tasks()
                assert same == ("x" not in plan[:number])
            else:
                tasks = given if call == "g" else None
                futures.append(sampler.submit(Policy(), tasks))
                expected.append(digest(reference.collect(Policy(), tasks)))
        (tmp_path / "gate").touch()
        assert [digest(future.result(PATIENCE)) for future in futures] == expected
        assert sampler.state_dict() == reference.state_dict()
        assert sampler.sample_tasks() == reference.sample_tasks()


def test_a_state_that_a_callback_saves_resumes_with_the_next_submission(tmp_path):
    states = []
    with make() as sampler, make() as resumed:
        first = sampler.submit(held_until(tmp_path / "gate"))
        first.add_done_callback(lambda _: states.append(sampler.state_dict()))
        second = sampler.submit(Policy())
        (tmp_path / "gate").touch()
        expected = digest(second.result(PATIENCE))
        resumed.load_state_dict(states[0])
        assert digest(resumed.collect(Policy())) == expected
