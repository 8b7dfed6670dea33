"""A user's own learner in `metabench report`, and a trained run's episodes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import metabench as mb
from metabench.runtime.policies import RandomPolicy

BENCHMARK = mb.ML1("point-nav", horizon=4, tasks_per_family=3)
POLICY = RandomPolicy(BENCHMARK.train_tasks)
SAMPLES = Path(__file__).parents[1] / "samples"


def save(path, seed=0, trained_on=BENCHMARK.train_tasks, **changes):
    with mb.Sampler(trained_on, 3, 1, seed=seed) as sampler:
        rollouts = sampler.collect(POLICY)
    given = {
        "learner": "mine",
        "seed": seed,
        "report": mb.verify(rollouts, BENCHMARK.train_tasks),
        "metrics": [{"steps": np.int64(n), "mean_return": np.float32(-n)} for n in (12, 24)],
        "result": mb.evaluate(POLICY, BENCHMARK.test_tasks, adaptation_steps=0, seed=seed),
    }
    mb.save_run(path, BENCHMARK, **given | changes)


def test_seeds_are_one_row_and_options_tell_rows_apart(run):
    for seed in (0, 1):
        save(f"a/seed-{seed}", seed, options={"lr": 0.1})
    save("b", options={"lr": 0.2})
    save("c", result=None, learner="later")
    status, output, _ = run("report a b c --out paper --json")
    data = json.loads(output)
    rows = [(row["run"], row["seeds"], row["verifier"]) for row in data["rows"]]
    assert (status, rows) == (0, [("mine lr=0.1", 2, "OK"), ("mine lr=0.2", 1, "OK")])
    assert data["unfinished"] == ["c"]
    assert list(Path("paper").glob("learning-*.pdf"))
    assert "holds no reference learner" in run("evaluate b")[2]


def test_a_training_on_some_tasks_and_a_curve_without_returns(run):
    with mb.Sampler(BENCHMARK.train_tasks[:2], 2, 1) as sampler:
        sampler.collect(POLICY)
    save("a", report=mb.verify(sampler.report(), BENCHMARK), metrics=[{"steps": 8, "success": 0}])
    assert json.loads(run("report a --out paper --json")[1])["rows"][0]["verifier"] == "OK"
    assert list(Path("paper").glob("learning-*.pdf"))
    assert "holds no reference learner" in run("collect a")[2]


def test_a_broken_training_marks_the_row(run):
    save("a", trained_on=BENCHMARK.test_tasks)
    status, output, _ = run("report a")
    assert (status, "BROKEN (membership in training)" in output) == (1, True)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"seed": 1}, "another seed"),
        ({"learner": "theirs"}, "another learner"),
        ({"result": None}, "result already"),
        ({"metrics": None}, "a dict for each iteration"),
        ({"options": {"lr": object()}}, "JSON"),
        ({"report": mb.verify([], BENCHMARK.test_tasks)}, "no verdict on a training"),
        ({"report": mb.verify([], max_tasks=3)}, "no task set"),
        ({"result": mb.evaluate(POLICY, BENCHMARK.train_tasks)}, "a run is scored on the test"),
        ({"metrics": [{"steps": 1}, {"loss": 1}]}, "row 2 of the metrics lacks the 'steps'"),
        ({"metrics": [{"epoch": 2}, {"epoch": 1}]}, "'epoch' .* fall"),
        ({"train_result": mb.evaluate(POLICY, BENCHMARK.test_tasks)}, "not on training tasks"),
        ({"train_result": mb.evaluate(POLICY, BENCHMARK.train_tasks)}, "its adaptation is"),
        ({"train_result": "train.json"}, "what mb.evaluate returns"),
        ({"metrics": [{"steps": 1.5}]}, "'steps' in row 1"),
        ({"metrics": [{"steps": 2}, {"steps": 1}]}, "'steps' .* fall"),
        ({"metrics": [{"steps": 1, "loss": [1, 2]}]}, "names to numbers"),
    ],
)
def test_bad_input_is_named_and_the_stored_run_stays(changes, cause, tmp_path):
    save(tmp_path)
    save(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(mb.ConfigError, match=cause):
        save(tmp_path, **changes)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_reference_learners_folder_is_never_replaced(tmp_path):
    with pytest.raises(mb.ConfigError, match=r"already holds a config\.yaml"):
        save(shutil.copytree(SAMPLES / "run-1-1-maml", tmp_path / "run"))


@pytest.mark.parametrize(("learner", "trial"), [("maml", 1), ("rl2", 2)])
def test_collect_gives_a_trained_runs_episodes_without_its_wrappers(learner, trial, run):
    folder = SAMPLES / f"run-2-1-{learner}"
    sizes = "--meta-batch-size 3 --envs-per-task 2 --batches 2"
    assert run(f"collect {folder} {sizes} --split test --out run.npz")[0] == 0
    rollouts = mb.Rollouts.load("run.npz")
    assert (rollouts.obs.shape, rollouts.trial_episodes) == ((6, 2 * trial, 4, 4), trial)
    moves = rollouts.next_obs[..., :2] - rollouts.obs[..., :2]
    np.testing.assert_allclose(moves, 0.1 * rollouts.actions.clip(-1, 1), atol=1e-6)
    assert mb.verify(rollouts, BENCHMARK.test_tasks).ok
    assert "takes no --policy" in run(f"collect {folder} --policy random")[2]


def test_only_a_users_metrics_may_lack_the_seconds(run):
    metrics = shutil.copytree(SAMPLES / "run-1-1-maml", Path("run")) / "metrics.jsonl"
    metrics.write_text(metrics.read_text("utf-8").replace('"seconds"', '"minutes"'), "utf-8")
    status, _, error = run("report run")
    assert (status, "'seconds'" in error) == (2, True)
