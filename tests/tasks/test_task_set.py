from collections.abc import Sequence

import numpy as np
import pytest
from hypothesis import given, strategies as st

import metabench as mb

BENCHMARK = mb.ML1("point-nav", random_init=True, horizon=7)
TRAIN, TEST = BENCHMARK.train_tasks, BENCHMARK.test_tasks


def test_a_set_is_an_immutable_sequence():
    assert isinstance(TRAIN, Sequence)
    assert (len(TRAIN), TRAIN.index(TRAIN[-1]), TRAIN.families) == (50, 49, ("point-nav-v1",))
    assert TRAIN[3] in TRAIN
    assert TEST[3] not in TRAIN
    with pytest.raises(AttributeError, match="immutable"):
        TRAIN.horizon = 5
    with pytest.raises(ValueError, match="read-only"):
        TRAIN.goals[0] = 0


def test_slices_and_sums_keep_the_rules_and_the_split():
    joined = TRAIN[:20] + TRAIN[10:]
    assert joined == TRAIN
    assert (joined.split, joined.random_init, joined.horizon) == ("train", True, 7)
    with pytest.raises(mb.ForeignTaskError, match="a test task"):
        joined[:5].position(TEST[0])
    assert (len(TRAIN + TEST), (TRAIN + TEST).split) == (100, None)


@given(st.lists(st.integers(-50, 49), unique_by=lambda position: position % 50))
def test_positions_and_masks_choose_a_set_with_the_same_rules_and_split(positions):
    wanted = [list(TRAIN)[position] for position in positions]
    for index in (positions, np.array(positions, np.int8), [np.int64(each) for each in positions]):
        chosen = TRAIN[index]
        assert (type(chosen), list(chosen)) == (mb.TaskSet, wanted)
        assert (chosen.rules, chosen.split) == (TRAIN.rules, "train")
        assert chosen.benchmark_fingerprint == BENCHMARK.fingerprint
    mask = np.isin(TRAIN.ids, [task.id for task in wanted])
    assert list(TRAIN[mask]) == list(TRAIN[mask.tolist()]) == [t for t in TRAIN if t in wanted]


def test_any_integer_gives_a_task_and_a_list_of_one_a_set():
    assert TRAIN[np.uint8(3)] == TRAIN[np.array(3)] == TRAIN[-47] == list(TRAIN)[3]
    assert TRAIN[np.array([3])] == TRAIN[range(3, 4)] == TRAIN[3:4]


def test_a_familys_name_chooses_its_tasks_in_order():
    tasks = mb.ML10(tasks_per_family=3).train_tasks[np.random.default_rng(0).permutation(30)]
    assert list(tasks["push"]) == [task for task in tasks if task.family == "push-v1"]
    assert (len(tasks["push"]), tasks["push"].split) == (3, "train")
    assert tasks["push-v1"] == tasks[np.str_("push")] == tasks["push"]
    with pytest.raises(mb.ConfigError, match=r"no family 'pusj'\. Did you mean 'push-v1'"):
        tasks["pusj"]


def test_a_familys_name_covers_all_its_options():
    tasks = [mb.ML1("bandit", pulls=pulls).train_tasks[0] for pulls in (5, 6)]
    assert list(mb.TaskSet(tasks, horizon=5)["bandit"]) == tasks


@pytest.mark.parametrize(
    ("index", "error", "cause"),
    [
        ([1, 4, -46], mb.ConfigError, "position 4 was chosen more often"),
        (50, IndexError, "50 tasks, so there is no position 50"),
        ([0, -51], IndexError, "no position -51"),
        (np.array([2**64 - 1], np.uint64), IndexError, "no position 1844"),
        ([True, False], IndexError, "the mask has 2 entries"),
        ("push", mb.ConfigError, "no family 'push'.*holds 'point-nav-v1'"),
        ("point-nav-v2", mb.ConfigError, "no family 'point-nav-v2'"),
        (1.0, mb.ConfigError, "got the float 1.0"),
        (np.arange(2.0), mb.ConfigError, "integers or of booleans, got the ndarray"),
        ((0, 1), mb.ConfigError, "got the tuple"),
        *(
            (index, mb.ConfigError, "indexed by an integer")
            for index in (
                [1.5],
                [True, 2],
                [[0, 1]],
                [0, [1]],
                ["point-nav"],
                {1},
                None,
                [TRAIN[0]],
            )
        ),
    ],
)
def test_a_bad_index_is_explained(index, error, cause):
    with pytest.raises(error, match=cause):
        TRAIN[index]


def test_sets_whose_rules_or_spaces_differ_cannot_be_joined():
    with pytest.raises(mb.ConfigError, match="horizon is 7 in one and 8 in the other"):
        TRAIN + TRAIN.replace(horizon=8)
    with pytest.raises(mb.ConfigError, match=r"point-nav-v1.*reach-v1.*spaces differ"):
        TRAIN + mb.ML1("reach", random_init=True, horizon=7).train_tasks


def test_the_fingerprint_covers_tasks_order_and_rules_but_not_the_other_split():
    variants = [TRAIN, TRAIN[::-1], TRAIN[1:], TRAIN.replace(goal_visible=True), TEST]
    assert len({tasks.fingerprint for tasks in variants}) == 5
    assert TRAIN.replace(other_ids=()).fingerprint == TRAIN.fingerprint


def test_a_set_holds_each_task_once():
    with pytest.raises(mb.ConfigError, match="tasks 0 and 2"):
        mb.TaskSet([TRAIN[0], TRAIN[1], TRAIN[0]])


def test_sample_follows_its_seed():
    assert TRAIN.sample(20, seed=1) == TRAIN.sample(20, seed=1) != TRAIN.sample(20, seed=2)
    assert TRAIN.sample(20) != TRAIN.sample(20)


@pytest.mark.parametrize("count", [0, -1, 2.5, True, "3"])
def test_sample_refuses_a_bad_count(count):
    with pytest.raises(mb.ConfigError, match="positive integer"):
        TRAIN.sample(count)


def test_an_empty_set_cannot_be_sampled_or_run():
    empty = mb.MT1("reach").test_tasks
    with pytest.raises(mb.ConfigError, match="empty"):
        empty.sample(1)
    with pytest.raises(mb.ConfigError, match="MT benchmarks have no test tasks"):
        mb.make(empty)


def test_a_set_made_from_a_set_keeps_its_rules():
    assert mb.TaskSet(TRAIN) == TRAIN
    assert mb.TaskSet(TRAIN, random_init=False).rules == {**TRAIN.rules, "random_init": False}


def test_families_with_different_horizons_need_one_to_be_chosen():
    tasks = [TRAIN[0], mb.ML1("point-sparse").train_tasks[0]]
    with pytest.raises(mb.ConfigError, match=r"100 for .*point-nav.*20 for .*horizon="):
        mb.TaskSet(tasks)
    with pytest.raises(mb.ConfigError, match="horizons differ"):
        mb.Benchmark.from_families(["point-nav"], ["point-sparse"])
    assert mb.TaskSet(tasks, horizon=30).horizon == 30


def test_a_family_without_random_starts_refuses_random_init():
    @mb.register("rigid-point")
    class Rigid(type(TRAIN.definitions[0])):
        has_random_init = False

    with pytest.raises(mb.ConfigError, match="rigid-point-v1 cannot honour random_init"):
        mb.ML1("rigid-point", random_init=True)
    with pytest.raises(mb.ConfigError, match="cannot honour random_init"):
        mb.ML1("rigid-point").train_tasks.replace(random_init=True)
