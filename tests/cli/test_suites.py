"""A command that takes a family or a benchmark knows every suite's name."""

import json

import pytest

import metabench as mb
from metabench.benchmarks.catalog import SUITES


@pytest.mark.parametrize("suite", SUITES)
def test_every_suite_is_shown_exported_and_filmed(run, suite):
    pytest.importorskip("imageio")
    benchmark = mb.load(suite)
    assert json.loads(run(f"show {suite} --json")[1])["fingerprint"] == benchmark.fingerprint
    assert run(f"export {suite} --out tasks.json")[0] == 0
    assert mb.load("tasks.json") == benchmark
    filmed = run(f"render {suite} --renderer raycast --width 8 --height 8 --out a.png --json")[1]
    assert json.loads(filmed)["task_id"] == benchmark.train_tasks[0].id


def test_a_suite_in_the_wrong_case_is_not_taken_for_a_family(run):
    status, _, errors = run("show puzzles")
    assert (status, "neither a benchmark nor a file" in errors) == (2, True)
