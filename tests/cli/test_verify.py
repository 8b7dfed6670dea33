"""`metabench verify`: its output and its exit status."""

import json
from pathlib import Path

import pytest

import metabench as mb


def write_goals(name, tasks, header="goal"):
    Path(name).write_text(f"{header}\n" + "".join(f"{task.goal}\n" for task in tasks))


def test_collected_rollouts_pass_on_their_split_and_fail_on_the_other(run):
    assert run("export ML1:point-nav --out ml1.json")[0] == 0
    assert run("collect ML1:point-nav --policy expert --batches 1 --out run.npz")[0] == 0
    status, out, _ = run("verify run.npz --tasks ml1.json --split train")
    assert (status, out.count(" passed ")) == (0, 6)
    status, out, _ = run("verify run.npz --tasks ml1.json --split test")
    assert status == 1
    assert "it is a train task" in out
    assert run("verify run.npz --tasks ML1:point-nav --seed 1")[0] == 1


def test_json_counts_several_logs_as_one_job(run):
    write_goals("a.csv", mb.ML1("point-nav").train_tasks, "aim")
    write_goals("b.csv", mb.ML1("point-nav", seed=1).train_tasks[:23], "aim")
    assert run("verify a.csv --max-tasks 50 --goal-column aim")[0] == 0
    status, out, _ = run("verify a.csv b.csv --max-tasks 50 --goal-column aim --json")
    report = json.loads(out)
    assert (status, report["ok"], report["unique_tasks"]) == (1, False, 73)
    assert [violation["rule"] for violation in report["violations"]] == ["budget"]
    assert report["violations"][0]["message"].endswith("b.csv, line 2")


def test_test_goals_are_recognised_without_ids(run):
    write_goals("log.csv", mb.ML1("point-nav").test_tasks)
    status, out, _ = run("verify log.csv --tasks ML1:point-nav")
    assert status == 1
    assert "it is a test task" in out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("log.csv", "no rule could be checked on log.csv. Give --tasks or --max-tasks"),
        ("log.csv empty.csv --max-tasks 5", "empty.csv is empty"),
        ("absent.csv --max-tasks 5", "No such file"),
        (". --max-tasks 5", "cannot read the log ."),
        ("log.csv --max-tasks 0", "--max-tasks must be a positive integer"),
        ("log.csv --max-tasks 5 --task-column id", "no column 'id'"),
        ("log.csv --max-tasks 5 --split test", "name it with --tasks"),
        ("log.csv --tasks ML1:point-nav --split valid", "--split must be one of"),
        ("log.csv --tasks MT1:point-nav --split test", "no test tasks"),
    ],
)
def test_bad_input_gives_a_cause_and_status_2(run, line, cause):
    write_goals("log.csv", mb.ML1("point-nav").train_tasks[:2])
    Path("empty.csv").touch()
    status, out, error = run(f"verify {line} --json")
    assert (status, out) == (2, "")
    assert cause in error


def test_collect_replaces_a_file_only_with_force(run):
    Path("run.npz").write_text("kept")
    command = "collect ML1:point-nav -o horizon=2 --meta-batch-size 1 --out run.npz"
    status, _, error = run(command)
    assert (status, "--force" in error, Path("run.npz").read_text()) == (2, True, "kept")
    assert run(f"{command} --force")[0] == run("verify run.npz")[0] == 0
