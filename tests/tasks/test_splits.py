"""Tasks remember the split that they came from, and their sets say when splits are mixed."""

import copy
import pickle

import pytest

import metabench as mb

BENCHMARK = mb.ML1("point-nav")
TRAIN, TEST = BENCHMARK.train_tasks, BENCHMARK.test_tasks


def splits(tasks):
    return [task.split for task in tasks]


def includes(notes):
    return [note.partition(",")[0] for note in notes if " includes " in note]


def rebuilt(task):
    return mb.Task(task.family, task.params)


def test_the_split_is_read_only_and_no_part_of_a_tasks_identity():
    task, twin = TEST[0], rebuilt(TEST[0])
    assert (TRAIN[0].split, task.split, twin.split) == ("train", "test", None)
    assert (task, task.id, hash(task)) == (twin, twin.id, hash(twin))
    assert mb.TaskSet([task]).fingerprint == mb.TaskSet([twin]).fingerprint
    with pytest.raises(AttributeError, match="no setter"):
        task.split = "train"


@pytest.mark.parametrize(
    "route",
    [
        lambda tasks: pickle.loads(pickle.dumps(list(tasks))),
        lambda tasks: map(copy.copy, tasks),
        copy.deepcopy,
        lambda tasks: (TRAIN + tasks)[50:],
        lambda tasks: TRAIN.replace(tasks),
        lambda tasks: TRAIN.replace(map(rebuilt, tasks)),
        lambda tasks: tasks.replace(split="train", other_ids=(), horizon=3),
        lambda tasks: tasks.sample(50),
        lambda tasks: mb.Benchmark.from_tasks(list(tasks)).train_tasks,
        lambda tasks: mb.Benchmark.from_families(list(tasks)).train_tasks,
    ],
)
def test_a_test_task_stays_one(route):
    assert splits(route(TEST)) == ["test"] * 50


@pytest.mark.parametrize("kind", [list, lambda tasks: tasks])
def test_a_benchmark_that_trains_on_test_tasks_says_so(kind):
    leaky = mb.Benchmark.from_tasks(kind(TRAIN[:40] + TEST), kind(TRAIN[40:]))
    assert includes(leaky.notes) == [
        "The train set of 90 tasks includes 50 test tasks",
        "The test set of 10 tasks includes 10 training tasks",
    ]
    tasks = pickle.loads(pickle.dumps(leaky)).train_tasks
    assert tasks.notes == leaky.notes[:1]
    assert tasks[:40].notes == ()
    assert includes(tasks[:41].notes) == ["The train set of 41 tasks includes 1 test task"]
    assert (tasks[:45] + tasks[45:]).notes == tasks.notes


def test_a_manifest_keeps_the_split_of_a_task_on_another_side(tmp_path):
    tuning = BENCHMARK.validation_tasks
    leaky = mb.Benchmark.from_tasks(TRAIN[:40] + TEST + tuning[:2], TRAIN[40:])
    leaky.save(tmp_path / "leaky.json")
    assert (tmp_path / "leaky.json").read_text().count('"split"') == 50 + 2 + 10
    loaded = mb.load(tmp_path / "leaky.json")
    assert splits(loaded.train_tasks) == ["train"] * 40 + ["test"] * 50 + ["validation"] * 2
    assert (len(loaded.notes), loaded.notes) == (3, leaky.notes)
    assert loaded.train_tasks[:40].notes == ()


def test_a_benchmark_with_its_sides_swapped_says_so():
    swapped = mb.Benchmark("swapped", 0, TEST, TRAIN)
    assert includes(swapped.train_tasks.notes) == [
        "The train set of 50 tasks includes 50 test tasks"
    ]


def test_a_sampler_on_both_splits_says_so():
    with mb.Sampler(TRAIN + TEST, meta_batch_size=2) as sampler:
        sampler.collect(lambda obs, rng: 0 * obs[..., :2])
        assert "The task set of 100 tasks includes 50 test tasks" in str(sampler.report())


def test_tasks_of_ones_own_take_the_side_that_they_are_put_on():
    own = mb.Benchmark.from_tasks(map(rebuilt, TEST[:2]), map(rebuilt, TRAIN[:1]))
    assert splits(own.train_tasks + own.test_tasks) == ["train", "train", "test"]
    assert own.notes == BENCHMARK.notes == ()


def test_a_space_that_is_used_whole_on_both_sides_is_no_leak(tmp_path):
    mb.ML1("cheetah-dir").save(tmp_path / "whole.json")
    for whole in (mb.ML1("cheetah-dir"), mb.load(tmp_path / "whole.json")):
        train, test = whole.train_tasks, whole.test_tasks
        assert splits([*train, *test]) == [None] * 4
        for tasks in (train[:1] + test, train.replace(test), test.replace(train)):
            assert tasks.notes == whole.notes
            assert not includes(tasks.notes)


@pytest.mark.parametrize("note", ["Any note.", mb.ML1("cheetah-dir").notes[0]])
def test_a_note_about_something_else_does_not_excuse_an_overlap(note):
    tasks = TRAIN.replace(notes=[note])
    with pytest.raises(mb.ConfigError, match="overlap in 5 of"):
        mb.Benchmark("overlapping", 0, tasks, tasks[:5])
