"""`physics=`: how benchmarks draw physical parameters, and how files and commands name them."""

import json
import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import metabench as mb

MASS = {"mass": mb.LogUniform(0.2, 5)}
MASS_YAML = "{sampler_type: loguniform, sampler_parameters: {min_value: 0.2, max_value: 5}}"


@pytest.mark.parametrize("name", ["ML1:push", "MT1:push", "ML1:cheetah-vel", "ML10", "MT10"])
def test_tasks_keep_their_goals_and_gain_a_value_each(name):
    plain, varied = mb.load(name, seed=3), mb.load(name, seed=3, physics=MASS)
    for side in ("train_tasks", "test_tasks"):
        before, after = getattr(plain, side), getattr(varied, side)
        assert [t.params for t in before] == [
            {k: v for k, v in t.params.items() if k != "mass"} for t in after
        ]
        assert [[*t.goal, u.params["mass"]] for t, u in zip(before, after, strict=True)] == (
            after.goals.tolist()
        )
        assert set(before.ids).isdisjoint(after.ids)
    masses = varied.train_tasks.goals[:, -1]
    assert 0.2 <= masses.min() < 0.4
    assert 3 < masses.max() <= 5


def test_the_departure_shows_in_the_name_and_the_notes():
    benchmark = mb.ML1("push", horizon=9, physics={**MASS, "gravity": 3.7})
    drawn = "gravity=3.7, mass=LogUniform(0.2, 5.0)"
    assert benchmark.name == f"ML1:push (horizon=9, physics: {drawn})"
    assert drawn in benchmark.notes[0]
    assert "hidden gravity, mass" in mb.TaskSet(list(benchmark.test_tasks)).notes[0]
    assert benchmark.train_tasks[:3].notes == benchmark.train_tasks.notes
    for nothing in ({}, None):
        same = mb.ML1("push", physics=nothing)
        assert (same, same.name, same.notes) == (mb.ML1("push"), "ML1:push", ())


def test_an_id_covers_the_names_and_values_but_not_the_distribution():
    task = mb.ML1("push", physics={"mass": 2}).train_tasks[0]
    assert task == mb.ML1("push", physics={"mass": mb.Choice([2])}).train_tasks[0]
    assert task == mb.Task("push", task.params) == pickle.loads(pickle.dumps(task))
    plain = mb.ML1("push").train_tasks[0].params
    others = [{"mass": 3}, {"gravity": 2}, {"mass": 2, "gravity": 2}, {}]
    assert len({task.id, *(mb.Task("push", {**plain, **each}).id for each in others)}) == 5
    with pytest.raises(mb.ConfigError, match=r"'mass'.* is 500, which is outside"):
        mb.Task("push", {**plain, "mass": 500})
    with pytest.raises(mb.ConfigError, match=r"no task parameter 'mas'.*may also have 'mass'"):
        mb.Task("push", {**plain, "mas": 2})


def test_shift_and_validation_tasks_follow_the_distribution():
    benchmark = mb.ML1("push", shift="extrapolate", physics={"mass": mb.Uniform(1, 13)})
    train, test, tuning = benchmark.train_tasks, benchmark.test_tasks, benchmark.validation_tasks
    assert (abs(train.goals[:, 3] - 7) <= 2).all()
    assert (abs(tuning.goals[:, 3] - 7) <= 2).all()
    assert (abs(test.goals[:, 3] - 7) >= 5).all()
    assert len({*train, *test, *tuning}) == 150
    usual = mb.ML1("push", shift="extrapolate").validation_tasks
    assert np.array_equal(tuning.goals[:, :3], usual.goals)


def test_a_manifest_keeps_the_tasks_and_explains_its_lack_of_validation_tasks(tmp_path):
    benchmark = mb.ML10(physics=MASS, tasks_per_family=2)
    benchmark.save(tmp_path / "ml10.json")
    loaded = mb.load(tmp_path / "ml10.json")
    assert (loaded, loaded.name, loaded.notes) == (benchmark, benchmark.name, benchmark.notes)
    with pytest.raises(mb.ConfigError, match="does not record the distributions"):
        _ = loaded.validation_tasks
    with pytest.raises(mb.ConfigError, match="physics cannot be applied"):
        mb.load(tmp_path / "ml10.json", physics=MASS)


def test_physics_splits_a_small_space_only_if_it_varies():
    varied = mb.ML1("cheetah-dir", physics=MASS)
    assert len({*varied.train_tasks, *varied.test_tasks}) == 100
    fixed = mb.ML1("cheetah-dir", physics={"mass": 2})
    assert fixed.test_tasks.goals.tolist() == [[1, 2], [-1, 2]]
    assert "share all 2 tasks" in fixed.notes[0]


def test_an_entrys_physics_replaces_the_benchmarks_name_by_name():
    heavy = {"family": "push", "physics": {"mass": mb.Uniform(6, 8)}}
    benchmark = mb.Benchmark.from_families(["push"], [heavy], physics={**MASS, "gravity": 4})
    assert benchmark.train_tasks.ids.tolist() == [
        task.id for task in mb.ML1("push", physics={**MASS, "gravity": 4}).train_tasks
    ]
    assert benchmark.validation_tasks.goals[:, 4].max() <= 5
    assert benchmark.test_tasks.goals[:, 4].min() >= 6
    assert (benchmark.test_tasks.goals[:, 3] == 4).all()
    assert "A test task's physics is drawn once: gravity=4.0, mass=Uniform(6.0, 8.0)." in (
        benchmark.notes
    )
    with pytest.raises(mb.ConfigError, match="given whole"):
        mb.Benchmark.from_families([mb.ML1("push").train_tasks[0]], physics=MASS)


@pytest.mark.parametrize(
    ("physics", "cause"),
    [
        ({"mas": 2}, "no parameter 'mas'.*Did you mean 'mass'"),
        ({"goal": 2}, "in the task space of push-v1 already"),
        ({"mass": mb.Uniform(0, 2)}, "between 0.01 and 100"),
        ({"mass": mb.Gaussian(1, 0.5)}, "between 0.01 and 100"),
        ({"mass": mb.Choice([1] * 150 + [500] + [1] * 150)}, "to 500"),
        ({"mass": (1, 2)}, "one number"),
        ({"mass": "heavy"}, "a finite number or a distribution"),
        ({"mass": mb.Curriculum([mb.Lesson("only", 2.0)])}, "no curriculum"),
        (["mass"], "must map parameter names"),
        (0, "must map parameter names"),
    ],
)
def test_bad_physics_is_refused_with_its_cause(physics, cause):
    with pytest.raises(mb.ConfigError, match=cause):
        mb.ML1("push", physics=physics)


def test_every_family_must_have_the_parameter_and_it_cannot_be_randomized_too():
    with pytest.raises(mb.ConfigError, match="door-open-v1 has no parameter 'scale'"):
        mb.ML10(physics={"scale": 2})
    with pytest.raises(mb.ConfigError, match="Meta-World cannot honour physics="):
        mb.ML10(source="metaworld", physics={"action_noise": 0.1})
    with pytest.raises(mb.ConfigError, match="in both physics= and randomize="):
        mb.make(mb.ML1("push", physics=MASS).train_tasks, randomize=MASS)


def test_files_ids_and_commands_name_the_same_benchmark(run):
    expected = mb.ML1("push", physics={**MASS, "gravity": 4})
    section = f"physics: {{mass: {MASS_YAML}, gravity: 4}}"
    Path("run.yaml").write_text(f"benchmark:\n  name: ML1:push\n  {section}")
    Path("top.yaml").write_text(f"train: [push]\ntest: [push]\n{section}")
    Path("entry.yaml").write_text(f"train: [&a {{family: push, {section}}}]\ntest: [*a]")
    mb.parse_config("run.yaml").save("saved.yaml")
    assert mb.parse_config("saved.yaml").benchmark == expected
    assert mb.load("top.yaml") == mb.load("entry.yaml") == expected
    assert mb.load("top.yaml", physics=MASS) == mb.ML1("push", physics=MASS)
    overridden = mb.parse_config("run.yaml", ["benchmark.physics.gravity=5"]).benchmark
    assert (overridden.train_tasks.goals[:, 3] == 5).all()

    for options in (
        f"-o 'physics.mass={MASS_YAML}' -o physics.gravity=4",
        f"-o 'physics={{mass: {MASS_YAML}, gravity: 4}}'",
    ):
        status, out, _ = run(f"show ML1:push {options} --json")
        assert (status, json.loads(out)["fingerprint"]) == (0, expected.fingerprint)
    env = gymnasium.make("metabench/ML1-test", family="push", physics={**MASS, "gravity": 4})
    assert env.unwrapped.task == expected.test_tasks[0]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("500", "line 1.*between 0.01 and 100"),
        ("{curriculum: [{value: 2}]}", "physics.mass: .*takes a curriculum"),
        ("{sampler_type: constant, sampler_parameters: {value: 2, seed: 4}}", "no seed of its own"),
    ],
)
def test_a_mistake_in_a_file_names_its_place(tmp_path, value, cause):
    (path := tmp_path / "run.yaml").write_text(
        f"benchmark: {{name: ML10, physics: {{mass: {value}}}}}"
    )
    with pytest.raises(mb.ConfigError, match=cause):
        mb.parse_config(path)


def test_the_commands_collect_verify_and_check_it(run):
    subject = "ML1:reach -o horizon=3 -o physics.mass=2"
    assert run(f"collect {subject} --meta-batch-size 2 --envs-per-task 1 --out a.npz")[0] == 0
    assert run(f"verify a.npz --tasks {subject}")[0] == 0
    assert run(f"verify a.npz --tasks {subject}.5")[0] == 1
    Path("mixed.yaml").write_text("train: [reach, {family: reach, physics: {mass: 2}}]")
    status, out, _ = run("check mixed.yaml --tasks 2 --json")
    assert (status, len(json.loads(out)["families"])) == (0, 1)
