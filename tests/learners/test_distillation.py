"""What distillation reads, what it refuses, and that it resumes."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import metabench as mb
from metabench.datasets.collecting import Collection, collect_dataset
from metabench.learners import Distillation, load
from metabench.learners.training import Training
from tests.runs.test_train import outcome

BOXES = mb.Lockbox("small", train_size=8, test_size=4)
POINTS = mb.ML1("point-nav", horizon=4, tasks_per_family=6)
PIXELS = mb.wrappers.Pixels(size=12)
EXPERIMENT = """
benchmark: {name: "Lockbox:small", test_size: 4}
wrappers: [rl2]
dataset: {policy: explorer, trials: 12, noise: 0.2}
learner: {name: distillation, memory_size: 4, minibatch_size: 50, total_steps: 1000}
evaluation: {trial: 5}
validation: {max_tasks: 0}
"""


def collected(path, tasks, wrappers=(), **collection):
    collection = {"trials": 8, "noise": 0.5} | collection
    collect_dataset(path, tasks, Collection(**collection), {"wrappers": list(wrappers)})
    return path


def learner_of(path, tasks=BOXES.train_tasks, wrappers=("rl2",), **options):
    sampler = mb.Sampler(tasks, 2, 1, wrappers=list(wrappers))
    return Distillation(sampler, path, **{"memory_size": 4, "minibatch_size": 50} | options)


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    return collected(tmp_path_factory.mktemp("data") / "boxes", BOXES.train_tasks)


@pytest.mark.parametrize(
    ("tasks", "before"),
    [(BOXES.train_tasks, []), (POINTS.train_tasks, []), (BOXES.train_tasks, [PIXELS])],
    ids=["discrete", "continuous", "pictures"],
)
def test_it_trains_on_the_observations_that_its_policy_will_get(tasks, before, tmp_path):
    bare = collected(tmp_path / "bare", tasks, before, episodes=3)
    wrapped = collected(tmp_path / "wrapped", tasks, [*before, "rl2"], episodes=3)
    expected = mb.Dataset(wrapped)[:]
    seen = expected["obs"] if before else {"state": expected["obs"]}
    for path in (bare, wrapped):
        read = learner_of(path, tasks, [*before, "rl2"], episodes=3)._read(np.arange(8))["obs"]
        assert read.keys() == seen.keys()
        for name in seen:
            assert np.array_equal(read[name][expected["valid"]], seen[name][expected["valid"]])


@pytest.mark.parametrize("memory", [{}, {"memory": "transformer", "layers": 1, "heads": 2}])
@pytest.mark.parametrize("before", [[], [PIXELS]], ids=["state", "pictures"])
def test_the_policy_predicts_step_by_step_what_training_predicts(memory, before, tmp_path):
    path = collected(tmp_path / "data", BOXES.train_tasks, before, trials=2)
    learner = learner_of(path, wrappers=[*before, "rl2"], memory_size=16, **memory)
    for _ in range(3):
        learner.iterate()
    batch, policy = learner._read(np.arange(2)), learner.policy
    obs = batch["obs"] if before else batch["obs"]["state"]
    steps = [policy(jax.tree.map(lambda a, t=t: a[:, t], obs), None) for t in range(25)]
    right = (np.stack(steps, axis=1) == batch["targets"][..., 0])[batch["valid"]].mean()
    # With its budget spent, the learning rate is zero, and an iteration only measures.
    learner.options = learner.options.model_copy(update={"total_steps": learner.steps})
    assert right > 0.4
    assert learner.iterate()["accuracy"] == pytest.approx(right)


def test_continuous_targets_are_the_nearest_bins(tmp_path):
    path = collected(tmp_path / "data", POINTS.train_tasks)
    items, space = mb.Dataset(path)[:], POINTS.train_tasks.definitions[0].action_space
    for targets in ("labels", "actions"):
        learner = learner_of(path, POINTS.train_tasks, bins=5, targets=targets)
        values = space.low + learner._read(np.arange(8))["targets"] * (space.high - space.low) / 4
        assert (np.abs(values - items[targets]) <= (space.high - space.low) / 8 + 1e-6).all()
    assert not np.array_equal(items["labels"], items["actions"])


def test_each_epoch_reads_every_window_once(boxes):
    learner = learner_of(boxes, episodes=2, stride=2)
    first, second = learner._shuffled(0, 48).reshape(2, 24)
    assert sorted(first) == sorted(second) == list(range(len(learner.dataset)))
    assert list(first) != list(second)
    assert list(learner._shuffled(20, 8)) == [*first[20:], *second[:4]]


def test_a_loaded_learner_continues_bit_for_bit(boxes, tmp_path):
    first, second = learner_of(boxes), learner_of(boxes)
    first.iterate()
    first.save(tmp_path / "saved.npz")
    second.load(tmp_path / "saved.npz")
    assert first.iterate() == second.iterate()
    assert jax.tree.all(jax.tree.map(np.array_equal, first.state, second.state))
    assert (second.steps, second.sampler.steps) == (2 * 10 * 50, 0)
    assert second.sampler.report().ok
    assert second.sampler.report().unique_tasks == 8


@pytest.mark.parametrize(
    "tasks",
    [BOXES.test_tasks, BOXES.train_tasks.replace(goal_visible=True)],
    ids=["test tasks", "the goal shown"],
)
def test_data_that_the_benchmark_does_not_allow_stops_the_training(tasks, tmp_path):
    learner = learner_of(collected(tmp_path / "data", tasks))
    with pytest.raises(mb.ProtocolError):
        learner.iterate()
    assert learner.steps == 0
    assert learner.sampler.report().violations


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"wrappers": []}, "end the wrappers with 'rl2'"),
        ({"wrappers": ["rl2", "normalize_observation"]}, "leave out any normaliser"),
        ({"wrappers": ["normalize_observation", "rl2"]}, "leave out any normaliser"),
        ({"wrappers": [PIXELS, "rl2"]}, r"has the wrappers \[\], but the policy has"),
        ({"wrappers": [mb.wrappers.Pixels(8, depth=True), "rl2"]}, "but these have depth"),
        (
            {"tasks": mb.Lockbox(train_size=4, test_size=1).train_tasks, "episodes": 5},
            "these tasks",
        ),
        ({"tasks": BOXES.train_tasks.replace(goal_visible=True)}, "hides the goal, but the policy"),
        ({"episodes": 6}, "does not fit in any history"),
        ({"bins": 3}, "the actions are discrete"),
        ({"discount": 0.9}, "has no option 'discount'"),
        ({"heads": 2}, "it is for memory='transformer'"),
    ],
)
def test_what_does_not_fit_is_refused(boxes, given, message):
    with pytest.raises(mb.ConfigError, match=message):
        learner_of(boxes, **given).iterate()


def test_without_labels_it_can_learn_only_from_the_actions(tmp_path):
    path = collected(tmp_path / "data", BOXES.train_tasks, policy="random")
    with pytest.raises(mb.ConfigError, match="has no labels"):
        learner_of(path).iterate()
    assert learner_of(path, targets="actions").iterate()["loss"] > 0


@pytest.fixture
def run(run):
    Path("run.yaml").write_text(EXPERIMENT)
    return run


def test_a_run_collects_its_data_resumes_exactly_and_outlives_the_data(run):
    assert run("train run.yaml --out whole")[0] == 0
    data = mb.Dataset("whole/dataset")
    assert (data.trials, data.episodes, data.metadata["noise"]) == (12, 5, 0.2)
    report = json.loads(Path("whole/training-report.json").read_text())
    assert (report["unique_tasks"], report["violations"]) == (12, [])

    with Training("run.yaml", [], "parts", resume=False) as training:
        next(rows := training.iterations())
        rows.close()
    shutil.rmtree("parts/dataset")
    assert run("train run.yaml --out parts --resume")[0] == 0
    assert outcome("parts") == outcome("whole")

    shutil.rmtree("whole/dataset")
    for line in ("train run.yaml --out whole --resume", "evaluate whole", "report whole"):
        assert run(line)[0] == 0
    assert outcome("parts") == outcome("whole")
    assert load("whole").steps == 1000


def test_a_run_that_sees_pictures_can_be_filmed(run):
    assert run("train run.yaml 'wrappers=[{pixels: {size: 8}}, rl2]' --out a")[0] == 0
    status, printed, _ = run(
        "render a --out a.png --renderer raycast --width 32 --height 32 --json"
    )
    assert (status, len(json.loads(printed)["episodes"])) == (0, 5)


def test_a_run_does_not_continue_on_other_data(run):
    collected("data", BOXES.train_tasks)
    with Training("run.yaml", ["dataset=data"], "a", resume=False) as training:
        next(rows := training.iterations())
        rows.close()
    shutil.rmtree("data")
    collected("data", BOXES.train_tasks, noise=0.1)
    status, _, err = run("train run.yaml dataset=data --out a --resume")
    assert (status, "has changed since this run began" in err) == (1, True)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("dataset=null", "distillation needs a `dataset`"),
        ("dataset=missing", "missing"),
        ("dataset.trails=3", "Did you mean 'trials'"),
        ("dataset.noise=2", "noise must be"),
        ("dataset.policy=oracle", "expected 'expert'"),
        ("dataset.policy=random", "set dataset.labels"),
        ("dataset.labels=none", "set dataset.labels"),
        ("dataset.episodes=3", "span 5 episodes"),
        ("train_size=16", "would meet only 12 of them"),
        ("dataset=data train_size=16", "has trials of 8"),
        ("--train-sizes 4,16", "would meet only 12 of them"),
        ("dataset=data --train-sizes 8,16", "a sweep cannot share the data set"),
    ],
)
def test_a_wrong_data_set_is_refused_before_anything_is_written(run, overrides, message):
    collected("data", BOXES.train_tasks)
    status, _, err = run(f"train run.yaml {overrides} --out a")
    assert (status, message in err, Path("a").exists()) == (2, True, False), err


@pytest.mark.parametrize(("steps", "warned"), [(100, True), (299, False)])
def test_a_budget_that_cannot_meet_all_training_tasks_is_warned_of(run, steps, warned):
    with Training("run.yaml", ["train_size=12", f"learner.total_steps={steps}"], "a", False) as new:
        assert any("total_steps to 300 or more" in each for each in new.warnings) == warned


def test_another_learner_refuses_a_data_set(run):
    Path("rl2.yaml").write_text(EXPERIMENT.replace("name: distillation", "name: rl2"))
    status, _, err = run("train rl2.yaml --out a")
    assert (status, "only distillation reads a `dataset`" in err) == (2, True)
