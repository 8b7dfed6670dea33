"""Around a training: held-out curves, several seeds, and opening and filming the trained learner."""

import json
from pathlib import Path

import imageio.v3 as iio
import pytest

import metabench as mb
from metabench import learners
from metabench.runs.folder import RunFolder
from tests.runs.test_train import EXPERIMENT, contents, outcome

ADAPTING = "evaluation.adaptation_steps=1 evaluation.adaptation_episodes=2"
RL2 = "wrappers=[rl2] 'learner={name: rl2, memory_size: 4, total_steps: 60}'"


@pytest.fixture
def run(run):
    Path("run.yaml").write_text(EXPERIMENT)
    return run


def validated(path):
    return [row for row in RunFolder(path).read_metrics() if "validation/mean_return" in row]


def test_the_validation_tasks_are_scored_at_intervals_and_at_the_end(run):
    assert run(f"train run.yaml {ADAPTING} validation.interval=60 --out a")[0] == 0
    assert [row["iteration"] for row in validated("a")] == [2, 4, 5]
    learner, tasks = learners.load("a"), mb.load("a/manifest.json").validation_tasks
    before, after = learner.evaluate(tasks, adaptation_episodes=2, episodes=1).curve
    last = validated("a")[-1]
    assert last["validation/mean_return"] == after.mean_return
    assert last["validation/before/mean_return"] == before.mean_return

    assert run("train run.yaml validation.max_tasks=0 --out b")[0] == 0
    assert validated("b") == []
    assert outcome("a")[0] == outcome("b")[0]  # Validation leaves the training alone.

    curve = mb.viz.plot_learning("a", "mean_return", split="validation")
    assert curve.lines[0].get_xdata().tolist() == [60, 120, 150]
    assert curve.get_ylabel() == "mean return\non validation tasks"
    assert mb.viz.plot_learning("a").get_ylabel().endswith("on training tasks")
    assert "validation-" in run("report a --out paper")[1]


def test_a_training_stops_once_the_validation_tasks_are_solved_and_stays_stopped(run):
    settings = (
        "'benchmark={name: \"ML1:bandit\", arms: 2, pulls: 5}' wrappers=[] learner.total_steps=3000"
    )
    train = f"train run.yaml {settings} validation.interval=60 --out a"
    assert run(f"{train} validation.stop_at=0.2")[0] == 0
    assert len(RunFolder("a").read_metrics()) == 2
    before = outcome("a")
    assert run(f"{train} validation.stop_at=0.2 --resume")[0] == 0
    assert outcome("a") == before
    assert run("report a --out paper")[0] == 0


def test_success_at_any_step_does_not_stop_a_training_but_a_run_that_it_stopped_is_finished(run):
    @mb.register("passing-by-v1")
    class PassingBy(type(mb.ML1("point-nav").train_tasks.definitions[0])):
        def step(self, state, actions, draws):
            at_start = ~state["position"].any(axis=1)
            state["position"] = state["position"] + 0.01
            return mb.Outcome(0.0, success=at_start)

    train = "train run.yaml benchmark.name=ML1:passing-by validation.stop_at=0.9"
    assert run(f"{train} learner.total_steps=60 --out a")[0] == 0
    first, last = validated("a")
    assert (first["validation/success"], first["validation/final_success"]) == (1, 0)

    # With a larger budget, this is the folder of a release that stopped on success at any step.
    config = Path("a/config.yaml")
    config.write_text(config.read_text().replace("total_steps: 60", "total_steps: 600"))
    status, printed, _ = run("report a --json")
    assert (status, len(json.loads(printed)["rows"])) == (0, 1)
    assert run("train a/config.yaml --out a --resume")[0] == 0
    assert (validated("a"), Path("a/result.json").exists()) == ([first, last], True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("benchmark=ML1:gridworld validation.interval=9", "has no validation tasks"),
        ("benchmark=ML1:tabular-mdp validation.stop_at=0.9", "these tasks have none"),
        ("validation.max_tasks=0 validation.stop_at=0.9", "stop_at has no effect"),
        ("validation.stop_at=90", "less than or equal to 1"),
        ("--seeds 0,x", "whole numbers with commas"),
        ("--seeds 1,1", "repeats a seed"),
        ("seed=3 --seeds 0,1", "leave out the override seed="),
        ("--seeds 0,1 --resume", "nothing to resume"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_before_anything_is_written(run, settings, message):
    status, _, errors = run(f"train run.yaml {settings} --out a")
    assert (status, message in errors, Path("a").exists()) == (2, True, False)


def test_a_benchmark_without_validation_tasks_says_so(run):
    status, _, errors = run("train run.yaml benchmark=ML1:gridworld --out a")
    assert (status, "no held-out curve" in errors, validated("a")) == (0, True, [])


def test_train_warns_of_trials_of_another_length_than_are_scored(run):
    train = f"train run.yaml {RL2} validation.max_tasks=0"
    errors = run(f"{train} {ADAPTING} --out a")[2]
    assert "trains on trials of 2 episodes, and is scored on trials of 3" in errors
    advice = errors.splitlines()[0].rpartition(", or ")[2]
    status, printed, errors = run(f"{train} {advice} --out b")
    assert (status, "warning" in errors, "memory wiped" in printed) == (0, False, True)


def test_a_run_is_scored_on_a_trial_of_any_length_unless_its_learner_adapts_otherwise(run):
    train = "train run.yaml validation.max_tasks=0 evaluation.trial=2"
    assert run(f"{train} {RL2} --out a")[0] == run("report a --out paper")[0] == 0
    assert mb.Result.load("a/result.json").trial == 2
    assert run("evaluate a evaluation.trial=3 --out longer.json")[0] == 0
    assert mb.Result.load("longer.json").trial == 3
    assert "cannot go with episodes" in run("evaluate a evaluation.episodes=2")[2]
    assert run(f"{train} learner.name=ppo wrappers=[rl2] --out feed-forward")[0] == 0
    assert mb.Result.load("feed-forward/result.json").trial == 2
    status, _, errors = run(f"{train} learner.name=maml --out b")
    assert (status, "cannot go with adapt" in errors, Path("b").exists()) == (2, True, False)


def test_several_seeds_are_the_runs_of_each_seed_and_resume_together(run):
    train = "train run.yaml validation.max_tasks=0"
    assert run(f"{train} --seeds 4 --out both")[0] == 0
    assert "Add --resume" in run(f"{train} --seeds 7,4 --out both")[2]
    status, printed, _ = run(f"{train} --seeds 4,7 --out both --resume --json")
    assert (status, list(json.loads(printed)["runs"])) == (0, ["4", "7"])
    assert run(f"{train} seed=7 --out alone")[0] == 0
    assert outcome("both/seed-7") == outcome("alone") != outcome("both/seed-4")
    (row,) = json.loads(run("report both --json")[1])["rows"]
    assert (row["seeds"], row["mean_return"]) == (2, json.loads(printed)["mean"]["mean_return"])
    assert "holds a single run" in run(f"{train} --seeds 0 --out alone")[2]


@pytest.mark.parametrize(
    "settings",
    [
        RL2,
        "'learner={name: maml, hidden: [4], total_steps: 60, inner_lr: 5}'",
        "wrappers=[] 'learner={name: pearl, hidden: [4], total_steps: 60}'",
    ],
    ids=["rl2", "maml", "pearl"],
)
def test_a_trained_run_is_loaded_and_filmed_without_being_changed(run, settings):
    assert run(f"train run.yaml {settings} {ADAPTING} validation.max_tasks=0 --out a")[0] == 0
    before, stored = contents("a"), mb.Result.load("a/result.json")
    tasks = mb.load("a/manifest.json").test_tasks
    again = learners.load("a").evaluate(tasks, adaptation_episodes=2, episodes=1)
    assert again.to_dict() == stored.to_dict()

    status, printed, _ = run("render a --task 2 --out a.gif --width 32 --height 32 --json")
    filmed = json.loads(printed)
    assert (status, filmed["task_id"]) == (0, tasks[2].id)
    assert len(filmed["episodes"]) == (2 if settings == RL2 else 1)
    assert iio.imread("a.gif").shape[2] == 32
    assert "takes no --policy" in run("render a --policy expert --out b.gif")[2]
    assert contents("a") == before


def test_the_film_of_a_run_earns_what_its_evaluation_did(run):
    assert run("train run.yaml wrappers=[normalize_observation,normalize_reward] --out a")[0] == 0
    filmed = json.loads(run("render a --task 1 --out a.png --json")[1])
    scored = mb.Result.load("a/result.json").by_task[filmed["task_id"]]
    assert filmed["return"] == pytest.approx(scored["mean_return"], rel=1e-5)


def test_load_names_a_folder_that_is_no_run(tmp_path):
    with pytest.raises(mb.FormatError, match="is not a run"):
        learners.load(tmp_path)
