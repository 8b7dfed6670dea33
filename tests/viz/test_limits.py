"""Wherever a score is shown, so are its floor and what limits it."""

import csv
import dataclasses
import json
import subprocess
from pathlib import Path

import pytest

import metabench as mb
from metabench.runs.folder import RunFolder
from metabench.runtime.policies import RandomPolicy
from metabench.viz.plotting import FLOOR_LABEL
from tests.viz.test_cards import Page
from tests.viz.test_latex import compiled

SAME = "and test are the same tasks"
MEMORY = "rl2 wrapper counts as memory"
FLOORS = {"which-button-v1": 1 / 4, "which-drawer-v1": 1 / 3}
EXPERIMENT = """
benchmark: ML1:which-button
sampler: {meta_batch_size: 2, envs_per_task: 1, threads: 1}
learner: {name: ppo, hidden: [4], total_steps: 1}
evaluation: {adaptation_steps: 0, episodes: 1}
"""


class Mine(mb.wrappers.Wrapper):
    """Changes nothing, but nobody else can know that."""

    def apply(self, transition, memory):
        pass


@pytest.fixture(scope="module")
def result():
    names = list(FLOORS)
    tasks = mb.Benchmark.from_families(names, names).test_tasks
    return mb.evaluate(RandomPolicy(tasks), tasks, None, 1, 1, 1, wrappers=[Mine()])


@pytest.fixture(scope="module")
def leaking(result):
    leak = {"family": "which-button-v1", "score": "the first episode", "rate": 1.0, "floor": 0.25}
    return dataclasses.replace(result, leaks=(leak,), seed=1)


def small_print(ax):
    return " ".join(" ".join(text.get_text() for text in ax.texts).split())


def test_cards(result, leaking):
    for scored in (result, mb.aggregate([result])):
        text = Page(scored).text
        assert all(part in text for part in (f"{result.floor:.1%}", SAME, "Mine", MEMORY))
        assert "NOT OK" not in text
    assert "33.3%" in Page(result).text
    assert "NOT OK" in Page(leaking).text
    assert "NOT OK" in Page(mb.aggregate([result, leaking])).text


@pytest.mark.parametrize("plot", [mb.viz.plot_adaptation, mb.viz.plot_families])
def test_plots(result, leaking, plot):
    ax = plot({"fair": result, "cheat": leaking})
    assert FLOOR_LABEL in ax.get_legend_handles_labels()[1]
    assert all(part in small_print(ax) for part in (SAME, "Mine", "cheat: NOT OK"))


def test_shared_tasks_are_mentioned_once(result):
    assert small_print(mb.viz.plot_adaptation(result)).lower().count("train and test") == 1


def test_each_familys_bar_has_its_own_floor(result):
    (marks,) = [c for c in mb.viz.plot_families(result).collections if c.get_label() == FLOOR_LABEL]
    assert [mark[0, 0] for mark in marks.get_segments()] == pytest.approx(list(FLOORS.values()))


def test_a_reports_tables_and_figures(run, result, leaking):
    result.save("fair.json")
    leaking.save("cheat.json")
    assert run("report fair.json")[0] == 0
    status, printed, _ = run("report γ=fair.json cheat.json --out paper")
    assert status == 1
    for text in (printed, Path("paper/scores.md").read_text("utf-8"), compiled("paper/scores.tex")):
        wanted = (f"{result.floor:.1%}", SAME, "Mine", MEMORY, "NOT OK (leak)")
        assert [part for part in wanted if part not in text] == []
    assert "33.3%" in compiled("paper/families.tex")
    with Path("paper/families.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["floor"]) for row in rows] == pytest.approx([*FLOORS.values()] * 2)
    assert [row["ok"] for row in rows] == ["True", "True", "False", "False"]
    assert all(SAME in row["caveats"] and "Mine" in row["caveats"] for row in rows)
    figures = list(Path("paper").glob("*.pdf"))
    assert len(figures) == 2
    for figure in figures:
        text = " ".join(subprocess.check_output(["pdftotext", figure, "-"], text=True).split())
        assert [part for part in (FLOOR_LABEL, SAME, "Mine", "NOT OK") if part not in text] == []


def test_train_and_evaluate(run):
    Path("run.yaml").write_text(EXPERIMENT)
    status, printed, progress = run("train run.yaml --seeds 0 --out runs")
    assert (status, "(floor 25%)" in progress) == (0, True)
    assert ("25.0%" in printed, SAME in printed) == (True, True)
    for text in (progress, run("evaluate runs/seed-0")[1]):
        assert all(part in " ".join(text.split()) for part in ("floor 25.0%", SAME, MEMORY))
    assert [row["floor"] for row in RunFolder("runs/seed-0").read_metrics()] == [0.25]
    ax = mb.viz.plot_references(
        mb.ML1("which-button").train_tasks, ax=mb.viz.plot_learning("runs/seed-0")
    )
    assert [line.get_ydata()[0] for line in ax.lines if line.get_label() == FLOOR_LABEL] == [0.25]


def test_a_leak_fails_train_and_evaluate(run, leaking, monkeypatch):
    Path("run.yaml").write_text(EXPERIMENT)
    monkeypatch.setattr("metabench.learners.base.Learner.evaluate", lambda *_, **__: leaking)
    for line in ("train run.yaml --out a", "evaluate a", "train run.yaml --seeds 0 --out b"):
        status, printed, _ = run(line)
        assert (status, "NOT OK" in printed) == (1, True)
    assert json.loads(run("train run.yaml --seeds 0 --out b --resume --json")[1])["ok"] is False
