"""Meta-batches are even, take the least used tasks first, and continue from their state."""

import collections
import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats

import metabench as mb
from metabench.tasks import meta_batches
from metabench.tasks.meta_batches import TaskStream

SIZES = st.lists(st.integers(1, 9), min_size=1, max_size=5)


def shuffled_families(sizes):
    """Each task's family, and each family's positions."""
    families = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    return families, [np.flatnonzero(families == number) for number in range(len(sizes))]


def batches(stream, numbers):
    return [stream.batch(number).tolist() for number in numbers]


@given(SIZES, st.integers(1, 60), st.integers(0, 2**64 - 1))
def test_every_meta_batch_is_even_and_repeats_nothing_early(sizes, count, key):
    families, members = shuffled_families(sizes)
    drawn = batches(TaskStream(members, key, count), range(6))
    for positions in [*drawn, meta_batches.sample(members, key, count)]:
        uses = np.bincount(positions, minlength=len(families))
        assert len(positions) == count
        assert np.ptp(uses) <= 1
        if count <= len(families):
            taken = np.bincount(families[positions], minlength=len(sizes))
            assert ((taken == sizes) | (taken >= taken.max() - 1)).all()
    for number in range(1, 7):
        uses = np.bincount(np.concatenate(drawn[:number]), minlength=len(families))
        assert all(np.ptp(uses[own]) <= 1 for own in members)


def test_the_stream_goes_through_the_whole_set_before_it_repeats():
    stream = TaskStream(shuffled_families([2] * 45)[1], key=0, size=20)
    drawn = np.concatenate(batches(stream, range(9))).tolist()
    assert set(collections.Counter(drawn[:90]).values()) == {1}
    assert set(collections.Counter(drawn).values()) == {2}


def test_any_two_tasks_meet_equally_often():
    met = np.zeros((7, 7))
    for positions in batches(TaskStream([np.arange(7)], key=0, size=3), range(3000)):
        met[np.ix_(positions, positions)] += 1
    assert stats.chisquare(met[np.triu_indices(7, 1)]).pvalue > 0.001


@given(SIZES, st.integers(1, 30), st.integers(0, 6))
def test_a_stream_continues_from_any_of_its_earlier_states(sizes, size, number):
    members = shuffled_families(sizes)[1]
    stream, resumed = TaskStream(members, 0, size), TaskStream(members, 0, size)
    stream.batch(4)
    stream.forget(number)
    resumed.load_state_dict(json.loads(json.dumps(stream.state_dict(number))))
    assert batches(resumed, range(5)) == batches(stream, range(number, number + 5))


def test_a_state_that_counts_each_tasks_uses_keeps_its_counts():
    families, members = shuffled_families([40, 3, 17])
    uses = np.array([2, 30, 5])[families] + (np.random.default_rng(1).random(60) < 0.5)
    stream = TaskStream(members, 0, 4)
    stream.load_state_dict({"rounds": 99, "uses": uses.tolist()})
    assert stream.state_dict(0)["given"] == [uses[own].sum() for own in members]
    for positions in batches(stream, range(40)):
        uses[positions] += 1
        assert all(np.ptp(uses[own]) <= 1 for own in members)


def test_a_samplers_state_does_not_grow_with_its_set():
    def state_size(count):
        tasks = mb.ML1("point-nav", tasks_per_family=count, horizon=1).train_tasks
        with mb.Sampler(tasks, 20, 1) as sampler:
            sampler.collect(lambda obs, rng: obs[..., :2])
            return len(json.dumps(sampler.state_dict()))

    assert state_size(30_000) < 1.1 * state_size(50)


def test_an_interrupt_at_any_line_leaves_the_stream_whole():
    members = shuffled_families([3, 4])[1]
    whole = TaskStream(members, 0, 3)

    def interrupt(frame, event, argument):
        if event == "line" and frame.f_code.co_filename == meta_batches.__file__ and next(alarm):
            raise KeyboardInterrupt
        return interrupt

    for lines in range(120):
        stream, alarm = TaskStream(members, 0, 3), iter([False] * lines + [True])
        tracer = sys.gettrace()
        try:
            sys.settrace(interrupt)
            with pytest.raises(KeyboardInterrupt):
                stream.batch(2)
        finally:
            sys.settrace(tracer)
        assert batches(stream, range(3)) == batches(whole, range(3))
        assert stream.state_dict(3) == whole.state_dict(3)


def test_drawing_from_a_standard_benchmark_loads_no_compiler():
    program = "import sys, metabench as mb; mb.ML45().train_tasks.sample(20); print(*sys.modules)"
    assert (
        "numba" not in subprocess.check_output([sys.executable, "-c", program], text=True).split()
    )
