"""`metabench train --train-sizes`."""

import json
import shutil
from pathlib import Path

import pytest

import metabench as mb
from metabench.runs import train_result
from metabench.runs.folder import RunFolder
from tests.runs.test_train import contents, outcome, run as run

TRAIN = "train run.yaml validation.max_tasks=0"


def test_a_sweep_is_the_runs_of_each_size_and_resumes_with_more_sizes_and_seeds(run):
    status, printed, _ = run(f"{TRAIN} --train-sizes 4,1 --out a")
    assert (status, [line.split()[0] for line in printed.splitlines()[:3]]) == (
        0,
        ["train", "1", "4"],
    )
    assert "Add --resume" in run(f"{TRAIN} --train-sizes 2,4 --out a")[2]
    written = RunFolder("a/size-4/seed-0").checkpoint.stat().st_mtime_ns

    status, printed, _ = run(f"{TRAIN} --train-sizes 1,2,4 --seeds 0,1 --out a --resume --json")
    rows = json.loads(printed)["rows"]
    assert status == 0
    assert [
        (r["train_size"], r["train"]["tasks"], r["test"]["tasks"], r["seeds"]) for r in rows
    ] == [(size, size, 6, [0, 1]) for size in (1, 2, 4)]
    assert RunFolder("a/size-4/seed-0").checkpoint.stat().st_mtime_ns == written

    assert run(f"{TRAIN} train_size=2 seed=1 --out alone")[0] == 0
    assert outcome("alone") == outcome("a/size-2/seed-1")
    scored = json.loads(run("evaluate alone --split train --json")[1])
    assert scored == json.loads(RunFolder("a/size-2/seed-1").train_result.read_text())
    seeds = [mb.Result.load(f"{path}/train-result.json") for path in rows[1]["paths"]]
    assert rows[1]["train"]["mean"]["mean_return"] == mb.aggregate(seeds).mean.mean_return


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--train-sizes 2,7", "has only 6 training tasks"),
        ("--train-sizes 0,2", "train_size"),
        ("--train-sizes 2,2", "repeats a size"),
        ("--train-sizes 2,", "whole numbers with commas"),
        ("train_size=3 --train-sizes 2", "leave out the override train_size="),
        ("benchmark.name=MT1:point-nav --train-sizes 2", "has none"),
        ("seed=null --train-sizes 2", "give --seeds"),
        ("--train-sizes 2 --resume", "nothing to resume"),
    ],
)
def test_an_impossible_sweep_is_refused_before_anything_is_trained(run, words, message):
    status, _, errors = run(f"{TRAIN} {words} --out a")
    assert (status, message in errors, Path("a").exists()) == (2, True, False), errors


def test_a_sweep_takes_no_runs_with_other_settings(run):
    assert run(f"{TRAIN} seed=3 --train-sizes 2 --out a")[0] == 0
    before = contents("a/size-2/seed-3")
    for resume in ("", "--resume"):
        status, _, errors = run(f"{TRAIN} learner.clip=0.1 --train-sizes 4 --out a {resume}")
        assert (status, "learner.clip was 0.2 and is now 0.1" in errors) == (2, True)
    assert contents("a") == before


def test_a_failed_run_does_not_lose_the_others(run):
    Path("a/size-2/seed-0").mkdir(parents=True)
    Path("a/size-2/seed-0/mine.txt").write_text("mine")
    status, printed, _ = run(f"{TRAIN} --train-sizes 1,2,4 --out a --json")
    data = json.loads(printed)
    assert (status, [row["train_size"] for row in data["rows"]]) == (1, [1, 4])
    assert [(each["train_size"], "not empty" in each["cause"]) for each in data["failed"]] == [
        (2, True)
    ]


def test_both_scores_follow_a_new_evaluation_and_a_mixed_up_one_is_refused(run):
    assert run(f"{TRAIN} --train-sizes 2,4 --out a")[0] == 0
    small, large = RunFolder("a/size-2/seed-0"), RunFolder("a/size-4/seed-0")
    shutil.copy(small.train_result, "old.json")
    assert run(f"{TRAIN} evaluation.episodes=2 --train-sizes 2,4 --out a --resume")[0] == 0
    assert mb.Result.load(small.train_result).protocol["episodes"] == 2
    for source, folder, message in (
        (small.train_result, large, "it is on the benchmark"),
        (small.result, small, "not on training tasks"),
        ("old.json", small, "its episodes is 1"),
    ):
        shutil.copy(source, folder.train_result)
        status, _, errors = run(f"report {folder.path}")
        assert (status, "train-result.json is from another run" in errors) == (2, True)
        assert message in errors


def test_the_scored_training_tasks_are_the_first_of_each_family(monkeypatch):
    monkeypatch.setattr(train_result, "MAX_TASKS", 4)
    benchmark = mb.Benchmark.from_families(["reach", "push"], ["reach"], tasks_per_family=5)
    tasks = train_result.train_tasks_to_score({"benchmark": {"train_size": 5}}, benchmark)
    assert tasks == benchmark.train_tasks[[0, 1, 5, 6]]
    assert train_result.train_tasks_to_score({"benchmark": {}}, benchmark) is None
