"""One bad episode does not end a training, and one failed seed does not end the others."""

import json
from pathlib import Path

import numpy as np
import pytest

from metabench.runs.folder import RunFolder
from tests.runs.test_train import EXPERIMENT, RIGGED, outcome
from tests.runtime.workers import rigs


@pytest.fixture
def run(run):
    Path("run.yaml").write_text(EXPERIMENT)
    return run


def at_step(number, fault):
    """A hook for the rigged family, which acts once."""
    steps = []

    def hook(state):
        steps.append(None)
        if len(steps) == number:
            fault(state)

    return hook


def diverge(state):
    state["position"] = state["position"].copy()
    state["position"][0] = np.nan


def fail(state):
    raise ZeroDivisionError("the floor is lava")


@pytest.mark.parametrize(
    ("step", "metric", "summary"),
    [
        (3, "diverged", "1 episode diverged in training and 0 in validation"),
        (8, "validation/diverged", "0 episodes diverged in training and 1 in validation"),
    ],
)
def test_a_diverged_episode_is_counted_and_the_training_goes_on(run, step, metric, summary):
    rigs.walk(on_step=at_step(step, diverge))
    status, printed, errors = run("train run.yaml benchmark.name=ML1:rigged-walk --out a")
    assert (status, summary in printed) == (0, True), errors
    first, *later = (row[metric] for row in RunFolder("a").read_metrics())
    assert (first, set(later)) == (1, {0})


def test_the_other_seeds_are_trained_and_the_failed_one_is_named_and_resumed(run):
    rigs.walk(on_step=at_step(40, fail))
    train = f"train run.yaml {RIGGED} --seeds 0,1,2"
    status, printed, errors = run(f"{train} --out a")
    assert status == 1
    assert "Seed 1 failed, and has no score: the floor is lava" in printed
    assert printed.startswith("2 runs")
    assert "--seeds 0,1,2 --resume" in errors
    assert [RunFolder(f"a/seed-{n}").result.exists() for n in range(3)] == [True, False, True]
    assert run(f"{train} --out a --resume")[0] == 0
    assert run(f"train run.yaml {RIGGED} seed=1 --out whole")[0] == 0
    assert outcome("a/seed-1") == outcome("whole")


def test_a_damaged_folder_stops_only_its_own_seed(run):
    train = "train run.yaml validation.max_tasks=0 --out a"
    assert run(f"{train} --seeds 0")[0] == 0
    Path("a/seed-0/checkpoint.npz").write_text("cut")
    status, printed, _ = run(f"{train} --seeds 0,1 --resume --json")
    data = json.loads(printed)
    assert (status, data["ok"], list(data["runs"])) == (1, False, ["1"])
    assert "checkpoint.npz is truncated" in data["failed"]["0"]


def test_when_every_seed_fails_each_is_named(run):
    rigs.walk(on_step=fail)
    status, printed, _ = run(f"train run.yaml {RIGGED} --seeds 0,1 --out a --json")
    data = json.loads(printed)
    assert (status, data["mean"], list(data["failed"])) == (1, None, ["0", "1"])


def test_a_wrong_setting_is_bad_input_with_several_seeds_too(run):
    status, _, errors = run("train run.yaml learner.epoch=2 --seeds 0,1 --out a")
    assert (status, "no option 'epoch'" in errors, Path("a").exists()) == (2, True, False)
