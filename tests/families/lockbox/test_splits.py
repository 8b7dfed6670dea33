"""No test wiring reaches a training set, and each shift holds what it promises."""

import itertools

import numpy as np
import pytest

import metabench as mb
from metabench.families.lockbox.generator import structure_hashes
from tests.families.lockbox import plain

SHIFTS = [
    (size, shift)
    for size in ("small", "medium", "large")
    for shift in (None, "structure", "blockers", "depth")
    if (size, shift) != ("small", "blockers")
]


def wirings(size, seed=0, tasks=300, **options):
    counts = {} if size == "small" else {"train_size": tasks, "test_size": 100}
    b = mb.Lockbox(size, seed, **counts, **options)
    return [mb.lockbox.wiring(each) for each in (b.train_tasks, b.validation_tasks, b.test_tasks)]


def test_small_has_every_wiring_that_the_generators_rules_allow():
    def rows(own):
        others = [part for part in range(4) if part != own]
        locks = [c for count in range(own == 4, 3) for c in itertools.combinations(others, count)]
        return [[int(part in each) for part in range(4)] for each in locks]

    allowed = [w for w in itertools.product(*map(rows, range(5))) if plain.shortest(w) in (3, 4)]
    listed = np.concatenate(wirings("small"))
    assert len(listed) == 2982
    assert plain.as_set(listed) == plain.as_set(np.array(allowed, np.int8))


def test_the_structure_hash_tells_exactly_the_140_structures_of_small_apart():
    listed = mb.lockbox.wiring(plain.all_of_small())
    renamed = ([each.tobytes() for each in every] for every in plain.renamings(listed))
    structures = list(map(min, *renamed))
    hashes = structure_hashes(listed).tolist()
    assert len(set(structures)) == len(set(hashes)) == 140
    assert len(set(zip(structures, hashes, strict=True))) == 140


@pytest.mark.parametrize("size", ["medium", "large"])
def test_rows_have_two_locks_at_most_and_never_blockers_alone(size):
    drawn = wirings(size)[0]
    locks, blockers = (drawn != 0).sum(axis=2), (drawn < 0).sum(axis=2)
    assert set(zip(locks.flat, blockers.flat, strict=True)) == {(0, 0), (1, 0), (2, 0), (2, 1)}
    assert locks[:, -1].min() == 1


@pytest.mark.parametrize(("size", "shift"), SHIFTS)
def test_no_seeds_test_or_validation_task_is_another_seeds_training_task(size, shift):
    seeds = [wirings(size, seed, tasks=3000, shift=shift) for seed in range(2)]
    assert not np.array_equal(seeds[0][0], seeds[1][0])
    assert all(len(plain.as_set(each)) == len(each) for each in seeds[0])
    splits = [plain.as_set(np.concatenate(each)) for each in zip(*seeds, strict=True)]
    assert len(set.union(*splits)) == sum(map(len, splits))


def test_seeds_that_draw_the_same_wirings_agree_on_their_split():
    """So many wirings of medium that hundreds are drawn twice."""
    first = mb.Lockbox("medium", 0, train_size=30_000, test_size=10_000)
    second = mb.Lockbox("medium", 1, train_size=30_000, test_size=10_000)
    assert len(np.intersect1d(first.train_tasks.ids, second.train_tasks.ids)) > 100
    assert not len(np.intersect1d(first.train_tasks.ids, second.test_tasks.ids))
    assert not len(np.intersect1d(first.test_tasks.ids, second.train_tasks.ids))


@pytest.mark.parametrize(("size", "shift"), SHIFTS[:4])
def test_a_smaller_training_set_is_the_start_of_a_larger_one_and_the_other_sets_stay(size, shift):
    large, small = (mb.Lockbox(size, shift=shift, train_size=count) for count in (1000, 16))
    assert small == large.with_train_size(16)
    assert small.train_tasks == large.train_tasks[:16]
    assert (small.test_tasks, small.validation_tasks) == (large.test_tasks, large.validation_tasks)


@pytest.mark.parametrize("size", ["small", "medium"])
def test_no_renaming_turns_a_test_structure_into_a_training_task(size):
    def renamed_into_training(shift):
        train, _, test = wirings(size, tasks=5000, shift=shift)
        known = plain.as_set(train)
        return any(known & plain.as_set(each) for each in plain.renamings(test))

    assert renamed_into_training(None)
    assert not renamed_into_training("structure")


@pytest.mark.parametrize(
    ("size", "shorter", "longest"), [("small", {3}, 4), ("medium", {4}, 5), ("large", {5, 6}, 7)]
)
def test_depth_tests_on_the_longest_solutions_alone(size, shorter, longest):
    sets = wirings(size, shift="depth")
    lengths = [set(map(plain.shortest, each[:60].tolist())) for each in sets]
    assert lengths == [shorter, shorter, {longest}]


@pytest.mark.parametrize("size", ["medium", "large"])
def test_blockers_are_never_trained_on_and_lengthen_every_test_task(size):
    train, validation, test = wirings(size, shift="blockers")
    assert train.min() == validation.min() == 0
    for wiring in test:
        assert plain.shortest(wiring.clip(0).tolist()) < plain.shortest(wiring.tolist())
