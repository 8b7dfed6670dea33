"""`with_train_size`: fewer training tasks, and all else as it was."""

import pickle

import pytest

import metabench as mb


@pytest.mark.parametrize("name", ["ML1:keypad", "ML10", "MT10"])
def test_it_keeps_each_familys_first_tasks_and_the_other_sets(name, tmp_path):
    whole = mb.load(name, horizon=300)
    small = whole.with_train_size(8)
    train = whole.train_tasks
    assert list(small.train_tasks) == [task for f in train.families for task in train[f][:8]]
    assert (small.test_tasks, small.validation_tasks) == (whole.test_tasks, whole.validation_tasks)
    assert small.fingerprint != whole.fingerprint
    for tasks in (small.train_tasks, small.test_tasks, small.validation_tasks):
        assert tasks.benchmark_fingerprint == small.fingerprint
    assert small.name == f"{whole.name} (train_size=8)"
    assert set(small.notes) - set(whole.notes) == {
        "Not the standard benchmark: it trains on the first 8 tasks of each family."
    }
    small.save(tmp_path / "small.json")
    loaded, unpickled = mb.load(tmp_path / "small.json"), pickle.loads(pickle.dumps(small))
    assert (loaded, loaded.notes, unpickled) == (small, small.notes, small)
    loaded.with_train_size(2).save(tmp_path / "smaller.json")
    for copy in (unpickled, loaded, mb.load(tmp_path / "smaller.json")):
        assert copy.validation_tasks == whole.validation_tasks


def test_cutting_twice_is_cutting_once_and_the_whole_size_changes_nothing():
    whole = mb.ML1("point-nav")
    once, twice = whole.with_train_size(4), whole.with_train_size(9).with_train_size(4)
    assert (twice, twice.name, twice.notes) == (once, once.name, once.notes)
    assert whole.with_train_size(50) is whole


def test_a_task_that_was_cut_is_foreign_to_the_smaller_set():
    whole = mb.ML1("point-nav")
    small = whole.with_train_size(4)
    with pytest.raises(mb.ForeignTaskError):
        mb.make(small.train_tasks).set_task(whole.train_tasks[4])
    assert not mb.verify([mb.make(whole.train_tasks[4:]).reset()[1]], small).ok


def test_a_shared_space_says_what_is_still_shared(tmp_path):
    mb.ML1("which-button").with_train_size(3).save(tmp_path / "three.json")
    for small in (mb.ML1("which-button").with_train_size(3), mb.load(tmp_path / "three.json")):
        assert [task.split for task in small.test_tasks] == [None, None, None, "test"]
        assert small.notes[0] == "Train and test share tasks of which-button-v1."
        assert not small.test_tasks.same_as_train


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        ("ML1:reach", 51, "train_size is 51, but ML1:reach has only 50 training tasks"),
        ("Puzzles", 4, "only 3 training tasks of which-drawer-v1"),
        *(("ML1:reach", size, "positive integer") for size in (0, -1, 2.0, True, "8")),
    ],
)
def test_more_than_the_set_holds_is_an_error(name, size, cause):
    with pytest.raises(mb.ConfigError, match=cause):
        mb.load(name).with_train_size(size)


def test_a_result_says_how_many_of_its_test_tasks_are_still_training_tasks():
    tasks = mb.ML1("gridworld").with_train_size(5).test_tasks
    result = mb.evaluate(lambda obs, rng: 0 * obs[..., 0].astype(int), tasks, adaptation_steps=0)
    assert result.caveats[0] == "the training tasks include 5 of the scored ones"
    assert not result.shared_families
