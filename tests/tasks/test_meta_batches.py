"""Meta-batches are even, and are those of the first release for every size of set."""

import collections
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, strategies as st

import metabench as mb
from metabench.tasks import meta_batches
from metabench.tasks.keyed import derive, key_of
from metabench.tasks.meta_batches import Deck, TaskStream

SIZES = st.lists(st.integers(1, 9), min_size=1, max_size=5)


class ReleasedStream:
    """The first release's algorithm, which sorts the whole set for every round."""

    def __init__(self, families, key, rounds=0, uses=None):
        self.families, self.key, self.rounds = families, key, rounds
        self.uses = np.zeros(len(families), np.int64) if uses is None else np.array(uses)

    def draw(self, count):
        positions = []
        while len(positions) < count:
            dealt = self.order()[: count - len(positions)]
            self.uses[dealt] += 1
            self.rounds += 1
            positions += dealt.tolist()
        return positions

    def order(self):
        everyone = np.arange(len(self.families))
        task_key, family_key = derive(derive(self.key, self.rounds), np.arange(2))
        by_family = np.lexsort((derive(task_key, everyone), self.uses, self.families))
        families = self.families[by_family]
        turn = everyone - np.searchsorted(families, families)
        family_uses = np.bincount(self.families, self.uses)[families]
        return by_family[np.lexsort((derive(family_key, families), family_uses, turn))]

    def state_dict(self):
        return {"rounds": self.rounds, "uses": self.uses.tolist()}


def in_a_row(sizes):
    return np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)


def assert_as_released(families, key, size, batches, state=None):
    stream, released = TaskStream(families, key, size), ReleasedStream(families, key, **state or {})
    if state:
        stream.load_state_dict(state)
    for number in range(batches):
        assert stream.batch(number) == released.draw(size)
        stream.forget(number + 1)
    assert stream.state_dict(batches) == released.state_dict()


@given(SIZES, st.integers(1, 60), st.integers(0, 99))
def test_every_meta_batch_is_even_and_repeats_nothing_early(sizes, count, key):
    families = in_a_row(sizes)
    stream = TaskStream(families, key, count)
    for number in range(4):
        positions = stream.batch(number)
        uses = np.bincount(positions, minlength=len(families))
        assert len(positions) == count
        assert uses.max() - uses.min() <= 1
        if count <= len(families):
            taken = np.bincount(families[positions], minlength=len(sizes))
            assert all(
                n == size or n >= taken.max() - 1 for n, size in zip(taken, sizes, strict=True)
            )


def test_the_stream_goes_through_the_whole_set_before_it_repeats():
    stream = TaskStream(in_a_row([2] * 45), key=0, size=20)
    dealt = [position for number in range(9) for position in stream.batch(number)]
    assert set(collections.Counter(dealt[:90]).values()) == {1}
    assert set(collections.Counter(dealt).values()) == {2}


@given(SIZES, st.integers(1, 100), st.integers(0, 2**64 - 1))
def test_small_sets_draw_as_released(sizes, size, key):
    assert_as_released(in_a_row(sizes), key, size, batches=5)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    ("sizes", "size"),
    [([701], 20), ([64], 1), ([300, 1, 7, 450], 13), ([15] * 45, 20), ([90] * 9, 70)],
)
def test_the_scan_draws_as_released_through_several_passes(sizes, size, shuffled, monkeypatch):
    monkeypatch.setattr(meta_batches, "_SCAN_ABOVE", 0)
    families = in_a_row(sizes)
    if shuffled:
        np.random.default_rng(0).shuffle(families)
    assert_as_released(families, key_of(size), size, batches=3 * len(families) // size)


def test_the_scan_is_exact_where_its_first_limits_find_too_few(monkeypatch):
    monkeypatch.setattr(meta_batches, "_SCAN_ABOVE", 0)
    families = in_a_row([2000])
    # A draw of one first looks where seven hashes are expected. These keys put none there.
    task_keys = derive(derive(np.arange(5000), 0), 0)
    keys = [
        n for n, key in enumerate(task_keys) if derive(key, np.arange(2000)).min() > 2**64 / 280
    ]
    assert keys
    for key in keys:
        assert_as_released(families, key, size=1, batches=1)


@pytest.mark.parametrize("sizes", [[1_000_000], [22_222] * 45])
def test_a_million_tasks_draw_as_released_and_are_never_sorted(sizes, monkeypatch):
    sorted_sizes, sort = [], meta_batches._sort
    monkeypatch.setattr(
        meta_batches, "_sort", lambda *a: sorted_sizes.append(len(a[0])) or sort(*a)
    )
    families = in_a_row(sizes)
    assert_as_released(families, 2**64 - 1, size=20, batches=2)
    assert Deck(families).sample(7, 20).tolist() == ReleasedStream(families, 7).draw(20)
    assert max(sorted_sizes) < 1000


@pytest.mark.parametrize("unused", [0.5, 0.0003])
@pytest.mark.parametrize("edited", [False, True])
def test_a_large_sets_stored_state_continues_as_released(unused, edited):
    rng = np.random.default_rng(0)
    families = rng.permutation(in_a_row([25_000, 3, 9_000]))
    uses = np.array([2, 900, 5])[families] + (rng.random(len(families)) > unused)
    if edited:
        uses[:40] = rng.integers(9, size=40)
    assert_as_released(families, 3, 20, batches=4, state={"rounds": 4321, "uses": uses.tolist()})


@given(SIZES, st.integers(1, 30), st.integers(0, 4))
def test_a_stream_that_has_run_ahead_still_knows_its_earlier_states(sizes, size, number):
    stream, released = TaskStream(in_a_row(sizes), 0, size), ReleasedStream(in_a_row(sizes), 0)
    stream.batch(3)
    stream.forget(number)
    for _ in range(number):
        released.draw(size)
    assert stream.state_dict(number) == released.state_dict()
    assert stream.batch(number) == released.draw(size)


def test_an_interrupt_at_any_line_leaves_the_stream_whole():
    families = in_a_row([3, 4])
    released = ReleasedStream(families, 0)
    expected = [released.draw(3) for _ in range(3)]

    def interrupt(frame, event, argument):
        if event == "line" and frame.f_code.co_filename == meta_batches.__file__ and next(alarm):
            raise KeyboardInterrupt
        return interrupt

    for lines in range(60):
        stream, alarm = TaskStream(families, 0, 3), iter([False] * lines + [True])
        tracer = sys.gettrace()
        try:
            sys.settrace(interrupt)
            with pytest.raises(KeyboardInterrupt):
                stream.batch(2)
        finally:
            sys.settrace(tracer)
        assert [stream.batch(number) for number in range(3)] == expected
        assert stream.state_dict(3) == released.state_dict()


def test_samplers_and_task_sets_deal_the_released_streams():
    tasks = mb.ML1("point-nav", tasks_per_family=21_000, horizon=1).train_tasks
    families = tasks.family_indices
    sampled = ReleasedStream(families, key_of("sample", tasks.fingerprint, 4)).draw(20)
    assert tasks.sample(20, seed=4) == [tasks[position] for position in sampled]
    released = ReleasedStream(families, key_of("meta-batches", 5))
    with mb.Sampler(tasks, 20, 1, seed=5) as sampler, mb.Sampler(tasks, 20, 1) as resumed:
        drawn = sampler.sample_tasks() + sampler.collect(lambda obs, rng: obs[..., :2]).tasks
        resumed.load_state_dict(sampler.state_dict())
        drawn += resumed.sample_tasks()
    assert drawn == [tasks[position] for _ in range(3) for position in released.draw(20)]


def test_drawing_from_a_standard_benchmark_loads_no_compiler():
    program = "import sys, metabench as mb; mb.ML45().train_tasks.sample(20); print(*sys.modules)"
    assert (
        "numba" not in subprocess.check_output([sys.executable, "-c", program], text=True).split()
    )
