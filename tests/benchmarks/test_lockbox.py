"""`mb.Lockbox` works wherever a benchmark does."""

import json
import pickle

import gymnasium
import pytest

import metabench as mb
from metabench.benchmarks.catalog import LOCKBOX_SIZES
from metabench.families.lockbox.rules import SIZES


def sets(benchmark):
    return benchmark.train_tasks, benchmark.validation_tasks, benchmark.test_tasks


def test_the_default_is_the_medium_game():
    benchmark = mb.Lockbox()
    assert [len(tasks) for tasks in sets(benchmark)] == [65_536, 1000, 1000]
    assert (benchmark.name, benchmark.notes) == ("Lockbox:medium", ())
    assert benchmark == mb.load("Lockbox") == mb.load("Lockbox:medium")
    assert benchmark.fingerprint == "090e2dfd80330d7b"
    assert mb.ML1("lockbox").test_tasks == benchmark.test_tasks[:50]


@pytest.mark.parametrize(
    ("size", "shift", "fingerprint", "validation"),
    [
        ("small", None, "c5b4b1c89c5f3cc4", "550ca8ee21d4ec56"),
        ("small", "structure", "316cdce831e78ad8", "66257e8bc047ce3c"),
        ("small", "depth", "0db9ecc83c8622d3", "7944875a16e085f2"),
        ("medium", None, "b7b3701f81fc6c0c", "945b1c791b69e03f"),
        ("medium", "structure", "c2b9c34cf08c207e", "dc1f808883836191"),
        ("medium", "blockers", "3a8d8498de70e892", "9faeff85d59b010e"),
        ("medium", "depth", "360fe235a2f78887", "668b854e9a1261b8"),
        ("large", None, "fef769d52e856a1a", "8232eca78bc3f9d8"),
        ("large", "structure", "654dc8820e7269da", "7eedc171dbdabf29"),
        ("large", "blockers", "7d9de52edf605084", "f9e17306930b4777"),
        ("large", "depth", "a3b9e37b921f426f", "bee1dbf956987013"),
    ],
)
def test_its_tasks_are_those_of_every_release(size, shift, fingerprint, validation):
    benchmark = mb.Lockbox(size, shift=shift, train_size=200)
    assert (benchmark.fingerprint, benchmark.validation_tasks.fingerprint) == (
        fingerprint,
        validation,
    )


@pytest.mark.parametrize(
    "options",
    [
        {"size": "small"},
        {"size": "small", "shift": "structure"},
        {"shift": "depth", "train_size": 64},
    ],
)
def test_manifests_and_pickles_keep_all_three_sets(options, tmp_path):
    whole = mb.Lockbox(seed=3, **options)
    for benchmark in (whole, whole.with_train_size(16)):
        benchmark.save(tmp_path / "lockbox.json")
        for copy in (mb.load(tmp_path / "lockbox.json"), pickle.loads(pickle.dumps(benchmark))):
            assert (copy.name, copy.shift, copy.notes) == (
                benchmark.name,
                whole.shift,
                benchmark.notes,
            )
            assert sets(copy) == (benchmark.train_tasks, *sets(whole)[1:])


def test_what_is_not_standard_shows_in_the_name_and_the_notes():
    benchmark = mb.load("Lockbox:large", 1, shift="depth", train_size=10, test_size=5)
    assert benchmark.name == "Lockbox:large (shift=depth, train_size=10, test_size=5)"
    assert benchmark.notes == (
        "Test tasks take 7 tries to solve, and training tasks take fewer.",
        "Not the standard benchmark: it has train_size=10 and test_size=5.",
    )


def test_it_has_gymnasium_ids():
    assert tuple(SIZES) == LOCKBOX_SIZES
    small = mb.Lockbox("small", 2, shift="depth")
    env = gymnasium.make("metabench/Lockbox-small-test", benchmark_seed=2, shift="depth")
    assert env.unwrapped.tasks == small.test_tasks
    envs = gymnasium.make_vec("metabench/Lockbox-train", 3, size="small")
    assert envs.reset(seed=0)[0].shape == (3, 32)
    assert gymnasium.make("metabench/MT1-lockbox-train").unwrapped.tasks.goal_visible


def test_the_verifier_passes_its_training_tasks_and_catches_a_test_task():
    benchmark = mb.Lockbox("small")
    for tasks, ok in ((benchmark.train_tasks, True), (benchmark.test_tasks, False)):
        with mb.Sampler(tasks, 20, 1) as sampler:
            rollouts = sampler.collect(mb.explorer(tasks), episodes=3)
        assert mb.verify(rollouts, benchmark).ok == ok


def test_an_experiment_file_names_it_and_scores_a_trial(tmp_path):
    path = tmp_path / "experiment.yaml"
    path.write_text(
        "benchmark: {name: 'Lockbox:small', shift: structure}\ntrain_size: 64\nevaluation: {trial: 3}"
    )
    with mb.parse_config(path) as experiment:
        assert experiment.benchmark == mb.Lockbox("small", shift="structure").with_train_size(64)
        tasks = experiment.benchmark.test_tasks
        assert mb.evaluate(mb.explorer(tasks), tasks, **experiment.evaluation).trial == 3
    more = ["benchmark=Lockbox:medium", "train_size=70000"]
    with mb.parse_config(path, overrides=more) as experiment:
        assert len(experiment.benchmark.train_tasks) == 70_000
    for override, cause in (
        ("evaluation.episodes=3", "cannot go with episodes"),
        ("sampler.action_repeat=2", "whole move"),
        ("+benchmark.level=arcade", "'game', 'robot'"),
    ):
        with pytest.raises(mb.ConfigError, match=cause):
            mb.parse_config(path, overrides=[override])


def test_the_command_lists_shows_and_checks_it(run):
    assert "Lockbox:SIZE" in json.loads(run("list --json")[1])["benchmarks"]
    assert json.loads(run("show Lockbox:small --json")[1])["test"]["tasks"] == 306
    assert json.loads(run("show Lockbox --json")[1])["train"]["tasks"] == 65_536
    status, output, _ = run("check Lockbox:small --json")
    (checked,) = json.loads(output)["families"]
    assert (status, checked["remarks"], checked["expert"]["final_success"]) == (0, [], 1)
    floor = mb.lockbox.optimal_return(mb.Lockbox("small").test_tasks[:200], 1)
    shown = json.loads(run("show Lockbox:small --json")[1])["family"]
    assert shown["label"] == checked["audit"]["label"] == "needs memory across episodes"
    assert (checked["audit"]["floor"], len(checked["audit"]["explorer"])) == (floor, 5)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: mb.Lockbox("huge"), "size must be one of 'small', 'medium', 'large'"),
        (lambda: mb.load("Lockbox:huge"), "size must be one of 'small', 'medium', 'large'"),
        (lambda: mb.load("Lockbox:small", size="large"), "names its size already"),
        (lambda: mb.load("lockbox:small"), "Did you mean 'Lockbox:small'"),
        (lambda: mb.Lockbox(level="text"), "level must be one of 'game', 'robot'"),
        (lambda: mb.Lockbox(shift="extrapolate"), "one of 'structure', 'blockers', 'depth'"),
        (lambda: mb.Lockbox("small", shift="blockers"), "one of 'structure', 'depth', got"),
        (lambda: mb.Lockbox("small", random_init=True), "random_init"),
        (lambda: mb.Lockbox("small", train_size=3000), "only 2,385 small lockboxes"),
        (lambda: mb.Lockbox(test_size=0), "test_size must be a positive integer"),
        (lambda: mb.Lockbox(train_size=10**7), "too many"),
        (lambda: mb.Lockbox(tasks_per_family=5), "no option 'tasks_per_family'. It has 'size'"),
        (lambda: mb.make(mb.ML1("lockbox").train_tasks, action_repeat=2), "whole move"),
    ],
)
def test_bad_input_names_the_choices(make, cause):
    with pytest.raises(mb.ConfigError, match=cause):
        make()
