"""`metabench collect --dataset`."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import metabench as mb

SAMPLES = Path(__file__).parents[1] / "samples"
BOXES = "collect Lockbox:small -o train_size=16"


def test_by_default_each_task_gets_one_of_its_familys_trials_with_labels(run):
    status, printed, errors = run(f"{BOXES} --dataset data")
    assert (status, errors) == (0, "")
    assert "16 of 5 episodes" in printed
    assert "OK: 16 unique tasks of 16" in printed
    assert mb.Dataset("data").has_labels


def test_the_flags_reach_the_data_set(run):
    flags = "--policy explorer --labels none --noise 1,0.5 --trials 7 --episodes 2"
    status, printed, _ = run(f"{BOXES} --dataset data {flags} --meta-batch-size 3 --json")
    data, result = mb.Dataset("data"), json.loads(printed)
    assert (status, len(data), data.episodes, data.has_labels) == (0, 7, 2, False)
    expected = {"policy": "explorer", "noise": [1, 0.5], "meta_batch_size": 3}
    assert expected.items() <= data.metadata.items()
    assert (result["trials"], result["steps"]) == (7, data.steps)
    assert result["mean_return"] == pytest.approx(data[:]["rewards"].sum() / 14)


@pytest.mark.filterwarnings("always")
def test_test_tasks_are_named_in_a_warning_and_in_the_data_set(run):
    assert "data holds test tasks" in run(f"{BOXES} --dataset data --split test --trials 2")[2]
    data = mb.Dataset("data")
    assert data.metadata["split"] == data.tasks.split == "test"


def test_an_experiment_file_gives_the_wrappers_and_the_defaults_of_the_flags(run):
    Path("run.yaml").write_text(
        "benchmark: {name: 'Lockbox:small', train_size: 4}\n"
        "wrappers: [pixels: {size: 16}]\n"
        "dataset: {policy: explorer, trials: 3, episodes: 2, noise: 0.5}\n"
    )
    assert run("collect run.yaml --dataset data --policy expert --episodes 1")[0] == 0
    data = mb.Dataset("data")
    assert data[:]["obs"]["pixels"].shape == (3, 5, 16, 16, 3)
    assert [data.metadata[key] for key in ("policy", "labels", "noise")] == [
        "expert",
        "expert",
        0.5,
    ]


@pytest.mark.parametrize(("learner", "episodes"), [("maml", 1), ("rl2", 2)])
def test_a_trained_run_gives_raw_trials_with_labels_and_resumes(run, learner, episodes):
    line = f"collect {SAMPLES}/run-2-1-{learner} --noise 0.5 --labels expert --meta-batch-size 2"
    assert run(f"{line} --dataset whole --trials 5")[0] == 0
    assert run(f"{line} --dataset data --trials 3")[0] == 0
    assert run(f"{line} --dataset data --trials 5 --resume")[0] == 0
    data = mb.Dataset("data")
    assert (data.fingerprint, data.episodes) == (mb.Dataset("whole").fingerprint, episodes)
    batch, by_id = data[:], {task.id: task for task in data.tasks}
    moves = batch["obs"][:, 1, :2] - batch["obs"][:, 0, :2]
    np.testing.assert_allclose(moves, 0.1 * batch["actions"][:, 0], atol=1e-6)
    expert = mb.expert([by_id[number] for number in batch["task_id"]])
    np.testing.assert_array_equal(batch["labels"][:, :2], expert(batch["obs"][:, :2]))
    other = line.replace(learner, "ppo")
    assert "was begun with policy=" in run(f"{other} --dataset data --trials 9 --resume")[2]


LONG = "collect ML1:bandit -o pulls=20 --noise 0.5 --meta-batch-size 2 --dataset"


def start(trials, before=""):
    program = f"import metabench.cli, resource\n{before}\nmetabench.cli.main()"
    command = [sys.executable, "-c", program, *f"{LONG} data --trials {trials}".split()]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def check_resumes(run):
    """What was finished opens, and ten more trials complete the same data as one run would."""
    trials = len(mb.Dataset("data")) + 10
    status, printed, _ = run(f"{LONG} data --trials {trials} --resume")
    assert (status, "of which 200 are new" in printed) == (0, True)
    _, whole, _ = run(f"{LONG} whole --trials {trials}")
    assert mb.Dataset("data").fingerprint == mb.Dataset("whole").fingerprint
    assert printed.splitlines()[1:6] == whole.splitlines()[1:6], "the scores are the whole set's"
    assert printed.partition("OK")[2] == whole.partition("OK")[2] != ""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_after_a_kill_or_ctrl_c_a_resume_completes_the_same_data(run, number):
    header = Path("data/dataset.json")
    with start(10**9) as process:
        try:
            while not (header.exists() and json.loads(header.read_text())["appends"] > 1):
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.01)
        finally:
            process.send_signal(number)
        errors = process.stderr.read()
    if number == signal.SIGINT:
        assert (process.returncode, "Traceback" in errors, "--resume" in errors) == (
            130,
            False,
            True,
        )
    check_resumes(run)


def test_after_a_full_disk_a_resume_completes_the_same_data(run):
    with start(1000, "resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))") as process:
        errors = process.stderr.read()
    assert process.returncode > 0
    assert ("Traceback" in errors, "--resume" in errors) == (False, True)
    assert "File too large" in errors
    check_resumes(run)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out a.npz --trials 3", "--trials applies only to a data set"),
        ("--out a.npz --noise 0", "--noise applies only"),
        ("--minari a-v0 --labels expert", "--labels applies only"),
        ("--resume", "--resume applies only"),
        ("--dataset data --out a.npz", "--out cannot go with --dataset"),
        ("--dataset data --minari a-v0", "--minari cannot go"),
        ("--dataset data --force", "never replaced"),
        ("--dataset data --batches 2", "with --trials"),
        ("--dataset data --envs-per-task 2", "--envs-per-task cannot go"),
        ("--dataset data --noise 20%", "--noise must be like 0.2 or 1,0"),
        ("--dataset data --noise 1,0.5,0", "--noise must be one number, or two"),
        ("--dataset data --noise nan", "--noise must be a number from 0 to 1"),
        ("--dataset data --labels random", "--labels must be one of"),
        ("--dataset data --meta-batch-size 0", "meta_batch_size must be a positive"),
    ],
)
def test_a_flag_that_would_have_no_effect_or_is_invalid_is_refused(run, flags, message):
    status, _, errors = run(f"{BOXES} {flags}")
    assert (status, message in errors) == (2, True), errors
    assert not list(Path().iterdir())
