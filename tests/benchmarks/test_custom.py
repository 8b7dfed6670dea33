"""Users' own benchmarks, from Python and from YAML."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import metabench as mb

ROOT = Path(__file__).parents[2]
LEFT, RIGHT = mb.Uniform((-0.5, -0.5), (-0.1, 0.5)), mb.Uniform((0.1, -0.5), (0.5, 0.5))


def points(goal, **more):
    return {"family": "point-nav", "task_space": {"goal": goal}, **more}


def point(x):
    return mb.Task("point-nav", {"goal": (x, 0)})


@pytest.fixture
def load(tmp_path):
    def loaded(text, **options):
        (tmp_path / "own.yaml").write_text(text)
        return mb.load(tmp_path / "own.yaml", **options)

    return loaded


def test_whole_families_get_the_tasks_of_the_standard_benchmarks():
    assert mb.Benchmark.from_families(["reach"], ["reach"], 3) == mb.ML1("reach", 3)
    assert mb.Benchmark.from_families(["reach"]) == mb.MT1("reach")
    suite = mb.ML10(seed=1, random_init=True, horizon=9)
    sides = suite.train_tasks.families, suite.test_tasks.families
    assert mb.Benchmark.from_families(*sides, seed=1, random_init=True, horizon=9) == suite
    shifted = mb.Benchmark.from_families(["push"], ["push"], shift="extrapolate")
    assert shifted == mb.ML1("push", shift="extrapolate")


def test_a_narrowed_space_bounds_its_own_side_and_nothing_else():
    before = mb.ML1("point-nav")
    benchmark = mb.Benchmark.from_families([points(LEFT, tasks=80)], [points(RIGHT)])
    train, test = benchmark.train_tasks, benchmark.test_tasks
    assert (len(train), len(test)) == (80, 50)
    assert train.goals[:, 0].max() <= -0.1 < 0.1 <= test.goals[:, 0].min()
    assert train[0] == mb.Task("point-nav", train[0].params)
    assert mb.ML1("point-nav") == before
    with pytest.raises(mb.ForeignTaskError, match="a test task"):
        mb.make(train).set_task(test[0])


def test_one_listed_space_on_both_sides_is_dealt_out_without_overlap():
    ten = points(mb.Choice([(x / 20, 0) for x in range(10)]))
    benchmark = mb.Benchmark.from_families([{**ten, "tasks": 7}], [{**ten, "tasks": 3}])
    assert len(benchmark.train_tasks + benchmark.test_tasks) == 10


def test_a_whole_space_too_small_to_split_is_shared_and_said_so():
    class Sides(type(point(0).definition)):
        task_space = {"goal": mb.Choice([(-0.5, 0), (0.5, 0)])}

    benchmark = mb.Benchmark.from_families([mb.register("sides")(Sides)], ["sides"])
    assert benchmark == mb.ML1("sides")
    assert "share all 2 tasks of sides-v1" in benchmark.notes[0]


def test_given_tasks_keep_their_order_and_their_sets_rules():
    source = mb.ML1("point-nav", random_init=True, horizon=7)
    benchmark = mb.Benchmark.from_tasks(source.train_tasks[:5], source.train_tasks[5:8])
    assert list(benchmark.test_tasks) == list(source.train_tasks[5:8])
    assert (benchmark.test_tasks.rules, benchmark.test_tasks.split) == (
        source.train_tasks.rules,
        "test",
    )
    assert mb.Benchmark.from_tasks(iter([point(0)])).train_tasks.goal_visible
    sets = source.train_tasks, mb.ML1("point-nav", random_init=True).test_tasks
    with pytest.raises(mb.ConfigError, match="horizon is 7 in the train set and 100 in the test"):
        mb.Benchmark.from_tasks(*sets)
    assert mb.Benchmark.from_tasks(*sets, horizon=7) == source


def test_an_overlap_names_the_tasks():
    near, far = mb.Choice([(0.1, 0), (0.2, 0)]), mb.Choice([(0.2, 0), (0.3, 0)])
    for make in (
        lambda: mb.Benchmark.from_tasks([point(0.1), point(0.2)], [point(0.2)]),
        lambda: mb.Benchmark.from_families([points(near)], [points(far)]),
        lambda: mb.Benchmark.from_families([points((0.2, 0))], [points((0.2, 0))]),
        lambda: mb.Benchmark.from_families([points(near)], [point(0.2)]),
    ):
        with pytest.raises(mb.ConfigError, match="overlap in 1 of their tasks") as error:
            make()
        assert f"{point(0.2)!r} (id {point(0.2).id})" in str(error.value)


def test_families_whose_spaces_differ_are_named():
    with pytest.raises(mb.ConfigError, match=r"reach-v1.*point-nav-v1.*spaces differ"):
        mb.Benchmark.from_families(["reach"], ["point-nav"])
    with pytest.raises(mb.ConfigError, match=r"reach-v1.*point-nav-v1.*spaces differ"):
        mb.Benchmark.from_tasks(mb.ML1("reach").train_tasks[:1], [point(0)], horizon=5)


@pytest.mark.parametrize(
    ("train", "cause"),
    [
        ("reach", "train must be a list"),
        ([], "train is empty"),
        (["reach", "reach-v1"], "lists reach-v1 twice"),
        ([{"famly": "reach"}], "got 'famly'"),
        ([{"tasks": 3}], "needs `family`"),
        ([points(LEFT, tasks=0)], "tasks must be a positive integer"),
        ([points(LEFT, tasks=10**7)], "too many"),
        ([points(mb.Uniform((0, 0), (9, 9)))], "can only be narrowed.*goal="),
        ([points(mb.Uniform(0, 0.1))], r"has the shape \(2,\)"),
        ([{"family": "point-nav", "task_space": {"gaol": 1}}], "Did you mean 'goal'"),
    ],
)
def test_a_bad_entry_is_explained(train, cause):
    with pytest.raises(mb.ConfigError, match=cause):
        mb.Benchmark.from_families(train)


def test_yaml_gives_what_python_gives_and_takes_options(load):
    text = """
        name: sides
        seed: 2
        tasks_per_family: 1e1
        horizon: "20"
        train:
          - family: point-nav
            task_space:
              goal: {sampler-type: uniform, min_value: [-.5, -.5], max_value: [-1e-1, .5]}
        test:
          - point-nav
          - {family: point-nav, params: {goal: [0.25, 0]}}
    """
    sides = [points(LEFT)], ["point-nav", point(0.25)]
    assert load(text) == mb.Benchmark.from_families(*sides, 2, tasks_per_family=10, horizon=20)
    changed = mb.Benchmark.from_families(*sides, 0, tasks_per_family=10, horizon=3)
    assert load(text, seed=0, horizon=3) == changed
    assert (load(text).name, load("train: [point-nav]").name) == ("sides", "own")
    assert load("train: [{family: bandit, options: {arms: 7}}]") == mb.MT1("bandit", arms=7)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("test: [reach]", "train is missing"),
        ("train: reach", "line 1: train: expected a list"),
        ("train: [reach]\ntset: [push]", "line 2: .*Did you mean 'test'"),
        ("train:\n- reach\n- psh", "line 3: train.1: unknown family 'psh'"),
        ("train:\n- {family: point-nav, params: {goal: [7, 0]}}", "line 2: .*outside"),
        ("train:\n- {params: {goal: [0, 0]}}", "line 2: .*needs `family`"),
        ("train:\n- {family: reach, task_space: {goal: far}}", "line 2: train.0.task_space.goal"),
        ("train: [reach]\ntest: [point-nav]", "spaces differ"),
        ("train: [reach]\nrandom_init: maybe", "random_init must be True or False"),
        ("train: [reach]\nimport: my_families.py", "unknown key 'import'"),
        ("format: 2\ntrain: [reach]", "format 2, newer"),
    ],
)
def test_a_bad_file_is_explained(load, text, cause):
    with pytest.raises(mb.ConfigError, match=f"own.yaml.*{cause}"):
        load(text)


def test_custom_benchmarks_survive_their_manifests(tmp_path):
    for benchmark in (
        mb.load(ROOT / "tasks/custom.yaml"),
        mb.Benchmark.from_tasks([point(0.1)], [point(0.2)], name="two points"),
    ):
        benchmark.save(tmp_path / "own.json")
        loaded = mb.load(tmp_path / "own.json")
        assert (loaded, loaded.name, loaded.seed) == (benchmark, benchmark.name, benchmark.seed)


def test_the_example_family_runs_and_its_file_describes_the_same_benchmark(capsys):
    runpy.run_path(str(ROOT / "examples/custom_family.py"))["main"]()
    printed = capsys.readouterr().out
    benchmark = mb.load(ROOT / "tasks/custom-sled.yaml")
    assert benchmark.fingerprint in printed
    assert "at the goal in 100% of episodes" in printed
    assert "OK: 20 unique tasks of 20 allowed" in printed
    assert np.abs([task.params["slope"] for task in benchmark.test_tasks]).min() >= 0.2


def test_the_command_line_imports_the_example_family_and_a_file_alone_does_not():
    def run(line):
        command = [sys.executable, "-m", "metabench", *line.split()]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)

    line = "collect tasks/custom-sled.yaml --split test --workers 1 --json"
    result = json.loads(run(f"--import examples/custom_family.py {line}").stdout)
    assert (result["final_success"], result["report"]["ok"]) == (1.0, True)
    alone = run(line)
    assert (alone.returncode, "unknown family 'sled'" in alone.stderr) == (2, True)
