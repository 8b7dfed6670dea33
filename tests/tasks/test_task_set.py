from collections.abc import Sequence

import pytest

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
