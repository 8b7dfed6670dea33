"""A lockbox shows its wiring, and its scores are shown with all their references."""

import csv
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import metabench as mb
from metabench.viz.trial_marks import OPTIMUM_LABEL
from tests.viz.test_cards import Page

SVG = "{http://www.w3.org/2000/svg}"
NAMES = ["blue slider", "orange lever", "purple bolt", "cyan slider", "pink lever", "green bolt"]
EXPERIMENT = """
benchmark: {name: "Lockbox:small", train_size: 4, test_size: 20}
sampler: {meta_batch_size: 2, envs_per_task: 1, threads: 1}
wrappers: [rl2]
learner: {name: rl2, episodes: 5, memory_size: 4, total_steps: 1}
evaluation: {trial: 5}
"""


@pytest.fixture(scope="module")
def result():
    tasks = mb.Lockbox("small").test_tasks[:40]
    return mb.evaluate(mb.explorer(tasks), tasks, trial=5)


def wanted(result):
    return [
        f"{result.floor:.1%}",
        f"{result.solved_episodes:.2f} of 5",
        f"{result.naive_explorer[-1]:.1%} ({sum(result.naive_explorer):.2f} solved)",
        f"{result.explorer[-1]:.1%} ({sum(result.explorer):.2f} solved)",
        "3.69 solved",
    ]


def test_the_wiring_can_be_read_back_from_a_tasks_diagram_without_its_colours():
    for task in mb.Lockbox("medium", train_size=1, test_size=20).test_tasks:
        svg = ElementTree.fromstring(re.search("<svg.*</svg>", task._repr_html_(), re.S)[0])
        assert " ".join(text.text for text in svg.findall(f"{SVG}text")) == " ".join(
            [*NAMES, "lid"]
        )
        discs = svg.findall(f"{SVG}rect")
        corners = np.array([[disc.get("x"), disc.get("y")] for disc in discs], float)
        centres, drawn = corners + float(discs[0].get("width")) / 2, np.zeros((7, 6))
        for line in svg.findall(f"{SVG}polyline"):
            ends = np.array([point.split(",") for point in line.get("points").split()], float)
            row, part = np.linalg.norm(ends[:, None] - centres, axis=-1).argmin(axis=1)
            drawn[row, part] = -1 if line.get("stroke-dasharray") else 1
        assert np.array_equal(drawn, mb.lockbox.wiring(task))


def test_any_other_task_shows_its_parameters():
    text = Page(mb.Task("point-nav", {"goal": (0.25, -0.125)})).text
    assert "0.25, -0.125" in text


def test_cards_and_an_aggregates_text(result):
    total = mb.aggregate([result])
    for text in (Page(result).text, Page(total).text, f"{total}"):
        assert [part for part in wanted(result) if part not in text] == []


def test_the_figure_counts_episodes_and_sets_the_optimum_beside_the_trials_mean(result):
    ax = mb.viz.plot_adaptation({"mine": result})
    lines = {line.get_label(): line for line in ax.lines}
    assert ax.get_xlabel() == "episode"
    assert [tick.get_text() for tick in ax.get_xticklabels()] == [*"12345", "mean"]
    for name, curve in (("explorer", result.explorer), ("naive explorer", result.naive_explorer)):
        assert lines[name].get_xydata().tolist() == [list(point) for point in enumerate(curve, 1)]
    (optimum,) = (each for each in ax.collections if each.get_label() == OPTIMUM_LABEL)
    assert optimum.get_offsets()[0].tolist() == pytest.approx([6, 3.691 / 5], abs=1e-3)


def test_train_evaluate_and_report(run):
    Path("run.yaml").write_text(EXPERIMENT)
    trained = run("train run.yaml --out run")[1]
    result = mb.Result.load("run/result.json")
    assert "episode 5 of 5" in trained
    reported = run("report run --out paper --no-references")[1]
    for text in (trained, run("evaluate run")[1], reported, Path("paper/scores.md").read_text()):
        assert [part for part in wanted(result) if part not in text] == []
    with Path("paper/scores.csv").open(encoding="utf-8") as file:
        (row,) = csv.DictReader(file)
    assert float(row["optimum"]) == result.optimum
    assert float(row["naive_explorer_solved_episodes"]) == sum(result.naive_explorer)


def test_show_list_check_and_render(run):
    assert "Lockbox:SIZE" in run("list")[1]
    assert json.loads(run("show Lockbox:small --json")[1])["test"]["tasks"] == 306
    (checked,) = json.loads(run("check Lockbox:small --tasks 20 --json")[1])["families"]
    assert checked["audit"]["floor"] < checked["audit"]["explorer"][-1] == 1
    line = (
        "render Lockbox:small --policy explorer --episodes 5 --renderer raycast --out a.png --json"
    )
    assert json.loads(run(line)[1])["episodes"][-1]["final_success"] is True
