"""`benchmark.validation_tasks`: more tasks like the training ones, in neither split."""

import pickle

import numpy as np
import pytest

import metabench as mb

SLOW = {"family": "cheetah-vel", "tasks": 20, "task_space": {"speed": mb.Uniform(0, 1)}}
FAST = {"family": "cheetah-vel", "task_space": {"speed": mb.Uniform(2, 3)}}


def stand_still(obs, rng):
    return np.zeros((*obs.shape[:-1], 2))


@pytest.mark.parametrize(
    ("name", "options", "fingerprint"),
    [
        ("ML1:reach", {}, "8f5ac6a7cf8a0543"),
        ("ML10", {"seed": 3}, "b5aa87fb786fcfab"),
        ("MT10", {"tasks_per_family": 7, "horizon": 9}, "96a5b51dd002d7a6"),
        ("ML1:push", {"shift": "extrapolate"}, "ddd11c4da99540a5"),
        ("ML1:bandit", {"arms": 3}, "2da9475d7427ff25"),
        ("ML1:gridworld", {"tasks_per_family": 4}, "5e7776f32ce01324"),
        ("ML1:gridworld", {"tasks_per_family": 2, "shift": "extrapolate"}, "05da4ea189d42c1a"),
    ],
)
def test_they_are_new_tasks_of_the_training_families(name, options, fingerprint, tmp_path):
    benchmark = mb.load(name, **options)
    benchmark.save(tmp_path / "before.json")
    tasks, train = benchmark.validation_tasks, benchmark.train_tasks
    assert tasks.fingerprint == fingerprint  # The same on every machine and in every release.
    assert not set(tasks) & {*train, *benchmark.test_tasks}
    assert [task.definition for task in tasks] == [task.definition for task in train]
    assert {tasks.split, *(task.split for task in tasks)} == {"validation"}
    assert (tasks.rules, tasks.benchmark_fingerprint) == (train.rules, benchmark.fingerprint)
    benchmark.save(tmp_path / "after.json")
    assert (tmp_path / "after.json").read_bytes() == (tmp_path / "before.json").read_bytes()
    assert mb.load(tmp_path / "after.json").validation_tasks == tasks


def test_under_a_shift_they_come_from_the_inner_part():
    whole = mb.ML1("cheetah-vel", tasks_per_family=1000).train_tasks.goals
    speeds = mb.ML1("cheetah-vel", shift="extrapolate").validation_tasks.goals
    assert whole.max() / 3 - 0.01 < speeds.min() < speeds.max() < whole.max() * 2 / 3 + 0.01


def test_a_narrowed_space_is_kept_and_a_manifest_that_lacks_it_refuses(tmp_path):
    benchmark = mb.Benchmark.from_families([SLOW], [FAST])
    tasks = pickle.loads(pickle.dumps(benchmark)).validation_tasks
    assert (len(tasks), tasks) == (20, benchmark.validation_tasks)
    assert tasks.goals.max() <= 1
    benchmark.save(tmp_path / "speeds.json")
    with pytest.raises(mb.ConfigError, match="narrowed space that only its YAML file"):
        _ = mb.load(tmp_path / "speeds.json").validation_tasks


def test_a_small_space_gives_what_is_left():
    five = {"family": "cheetah-vel", "task_space": {"speed": mb.Choice([0, 0.5, 1, 1.5, 2])}}
    benchmark = mb.Benchmark.from_families([five], [five], tasks_per_family=2)
    every = benchmark.train_tasks + benchmark.test_tasks + benchmark.validation_tasks
    assert (len(benchmark.validation_tasks), len(every)) == (1, 5)


def test_a_suite_leaves_out_the_families_that_have_no_task_to_spare(tmp_path):
    suite = mb.Puzzles()
    tasks = suite.validation_tasks
    assert tasks.families == ("dial-guess-v1", "keypad-v1", "shuffleboard-v1", "windy-drop-v1")
    assert len(tasks) == 50 + 25 + 50 + 50
    assert not set(tasks) & {*suite.train_tasks, *suite.test_tasks}
    assert "No task is left for validation in which-button-v1, which-drawer-v1" in str(tasks.notes)
    suite.save(tmp_path / "puzzles.json")
    assert mb.load(tmp_path / "puzzles.json").validation_tasks == tasks


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: mb.ML1("cheetah-dir"), "every task that cheetah-dir-v1 could train on is in use"),
        (lambda: mb.Benchmark.from_tasks(mb.ML1("reach").train_tasks), "given one by one"),
        (lambda: mb.Benchmark.from_families(mb.ML1("reach").test_tasks), "given one by one"),
    ],
)
def test_where_none_can_be_drawn_the_error_says_why(make, cause):
    with pytest.raises(mb.ConfigError, match=f"has no validation tasks: .*{cause}"):
        _ = make().validation_tasks


def test_they_run_and_are_named_in_errors_and_notes():
    benchmark = mb.ML1("point-nav", tasks_per_family=3, horizon=4)
    tasks, train = benchmark.validation_tasks, benchmark.train_tasks
    result = mb.evaluate(stand_still, tasks)
    assert (result.fingerprint, result.report["ok"]) == (tasks.fingerprint, True)
    with mb.Sampler(tasks, 3, 1) as sampler:
        assert {task.split for task in sampler.collect(stand_still).tasks} == {"validation"}
    with pytest.raises(mb.ForeignTaskError, match="it is a validation task"):
        mb.make(train).set_task(tasks[0])
    with pytest.raises(
        mb.ForeignTaskError, match=r"validation set of 3 .* a test task of the same"
    ):
        mb.make(tasks).set_task(benchmark.test_tasks[0])
    assert "includes 3 validation tasks" in mb.Benchmark.from_tasks(train + tasks).notes[-1]
