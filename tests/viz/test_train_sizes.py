"""Scores against the number of training tasks: the plot, and a sweep's report."""

import csv
import dataclasses
import functools
import subprocess
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import metabench as mb
from metabench.evaluation.result import Measured
from metabench.runs.folder import find_runs, load_run
from metabench.runtime.policies import RandomPolicy
from metabench.viz.groups import grouped
from metabench.viz.report_figures import plan_figures
from metabench.viz.train_sizes import TRAIN_FLOOR_LABEL
from tests.viz import made_up
from tests.viz.test_report import report

LEVELS = {4: (1.0, 0.2), 32: (0.7, 0.6)}
"""For each size, the last episode's score on training and on test tasks."""


@functools.cache
def boxes(size, seed=0):
    return mb.Lockbox("small", seed, train_size=size, test_size=20)


@functools.cache
def evaluated(tasks, benchmark):  # Equal sets of different benchmarks give different results.
    return mb.evaluate(RandomPolicy(tasks), tasks, trial=3)


def scored(benchmark, split, level):
    """The three episodes score 0, half of `level` and `level`."""
    real = evaluated(getattr(benchmark, f"{split}_tasks"), benchmark)
    rates = np.outer([0, 0.5, 1], np.full(len(real.task_ids), level))
    return dataclasses.replace(real, measured=Measured(rates, rates, rates))


def sweep():
    return {
        size: [scored(boxes(size), "test", test), scored(boxes(size), "train", train)]
        for size, (train, test) in LEVELS.items()
    }


def save(path, benchmark, seed=0, levels=(0.5, 0.5), **changes):
    given = {
        "learner": "mine",
        "seed": seed,
        "report": mb.verify([], benchmark.train_tasks),
        "metrics": [{"epoch": 1, "loss": 2}, {"epoch": 2, "loss": 1}],
        "train_result": scored(benchmark, "train", levels[0]),
        "result": scored(benchmark, "test", levels[1] + seed / 10),
    }
    mb.save_run(path, benchmark, **given | changes)


def figures(path):
    runs = [load_run(each) for each in find_runs(Path(path))]
    return {figure.name: figure for figure in plan_figures(grouped(runs))}


def heights(ax, gid):
    (line,) = (line for line in ax.lines if line.get_gid() == gid)
    return list(line.get_ydata())


def test_both_scores_are_drawn_for_the_last_episode_and_the_whole_trial():
    results = sweep()
    last, whole = mb.viz.plot_train_sizes(dict(reversed(results.items()))).figure.axes
    for ax, share in ((last, 1), (whole, 0.5)):
        assert (ax.get_xscale(), ax.get_xticks().tolist()) == ("log", [4, 32])
        assert heights(ax, "train") == pytest.approx([share * 1.0, share * 0.7])
        assert heights(ax, "test") == pytest.approx([share * 0.2, share * 0.6])
    tested = results[4][0]
    assert heights(last, "naive explorer")[0] == tested.naive_explorer[-1]
    assert heights(whole, "explorer")[0] == pytest.approx(np.mean(tested.explorer))
    assert heights(whole, "optimum")[0] == pytest.approx(tested.optimum / 3)
    assert "optimum" not in [line.get_gid() for line in last.lines]


def test_the_training_tasks_have_floors_of_their_own():
    results = sweep()
    ax = mb.viz.plot_train_sizes({"a": results, "b": results}, ax=plt.subplots()[1])
    (floors,) = (line for line in ax.lines if line.get_label() == TRAIN_FLOOR_LABEL)
    assert floors.get_ydata().tolist() == [results[size][1].floor for size in LEVELS]
    assert heights(ax, "floor")[0] == results[4][0].floor != results[4][1].floor


def test_returns_are_drawn_from_files_and_without_scores_on_training_tasks():
    for level in (0.2, 0.6):
        made_up.result(level, "cheetah-vel").save(f"{level}.json")
    ax = mb.viz.plot_train_sizes({1: "0.2.json", 5: ["0.6.json"]}, part="last episode")
    assert (ax.get_ylabel(), heights(ax, "test")) == ("mean return", pytest.approx([-80, -40]))


def test_results_that_form_no_curve_are_refused():
    (test, train), larger = sweep().values()
    longer = dataclasses.replace(test, protocol=test.protocol | {"action_repeat": 2})
    for results, message in (
        ([test], "expected a mapping"),
        ({"a": {}}, "has no sizes"),
        ({"a": [test]}, "a number of training tasks"),
        ({4: [train]}, "none on test tasks"),
        ({4: [train, test, test]}, "each seed needs both"),
        ({4: larger}, "include one on 32 training tasks"),
        ({32: [test, larger[0]]}, "different benchmarks"),
        ({4: longer, 32: larger}, "differ in their action_repeat"),
        ({"a": {4: test}, "b": {4: scored(boxes(4, seed=1), "test", 1)}}, "different test sets"),
    ):
        with pytest.raises(mb.ConfigError, match=message):
            mb.viz.plot_train_sizes(results)
    assert not plt.get_fignums()


def test_a_report_has_a_row_for_each_size_and_the_figure():
    for size, levels in LEVELS.items():
        for seed in (0, 1):
            save(f"runs/size-{size}/seed-{seed}", boxes(size), seed, levels)
    data = report("runs", "--out", "paper", "--no-references")
    with Path("paper/scores.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [(row["run"], row["tasks"], row["seeds"], row["training_tasks"]) for row in rows] == [
        ("mine", "Lockbox:small (test_size=20) test", "2", f"{size}") for size in LEVELS
    ]
    assert [float(row["final_success_train"]) for row in rows] == pytest.approx([1, 0.7])
    assert [float(row["final_success"]) for row in rows] == pytest.approx([0.25, 0.65])
    assert "Not the standard benchmark: it has test_size=20." in data["notes"]
    assert "train_size" not in " ".join(data["notes"])
    for name in ("scores.md", "scores.tex"):
        table = Path("paper", name).read_text("utf-8").replace("\\", "")
        assert ("on training tasks" in table, "70.0% [" in table) == (True, True)
    figure = "paper/train-sizes-lockbox-small-test-size-20.pdf"
    text = " ".join(subprocess.check_output(["pdftotext", figure, "-"], text=True).split())
    wanted = ("mine: 2 seeds", "last episode of 3", "whole trial", TRAIN_FLOOR_LABEL)
    assert [part for part in wanted if part not in text] == []


def test_a_training_that_met_fewer_tasks_than_its_size_is_noted():
    for size in LEVELS:
        tasks = boxes(size).train_tasks
        with mb.Sampler(tasks, 4, 1) as sampler:
            sampler.collect(RandomPolicy(tasks), tasks[:4])
        save(f"runs/size-{size}", boxes(size), report=sampler.report())
    drawn = figures("runs")["train-sizes-lockbox-small-test-size-20"].notes
    for notes in (drawn, report("runs")["notes"]):
        (note,) = (each for each in notes if "met only" in each)
        assert "met only 4 of its 32 tasks" in note


def test_runs_that_differ_in_more_than_their_size_are_never_one_curve():
    for size in LEVELS:
        save(f"runs/slow-{size}", boxes(size), options={"lr": 1})
    save("runs/fast-32", boxes(32), options={"lr": 2})
    save("runs/other-test-set", boxes(4, seed=1), options={"lr": 1})
    (figure,) = (each for name, each in figures("runs").items() if name.startswith("train-sizes"))
    sizes = {label: list(data) for label, data in figure.panels["last episode"].items()}
    assert sizes == {"mine lr=1": [4, 32], "mine lr=2": [32]}
    with pytest.raises(mb.ConfigError, match="configurations or protocols differ"):
        report("x=runs/slow-4", "x=runs/fast-32")
    with pytest.raises(mb.ConfigError, match="benchmarks with different training tasks"):
        report("x=runs/slow-4/result.json", "x=runs/slow-32/result.json")
    save("elsewhere", mb.Benchmark.from_tasks(boxes(32).train_tasks[8:], boxes(32).test_tasks))
    save("first", boxes(4))
    with pytest.raises(mb.ConfigError, match="not a part of the other's"):
        report("first", "elsewhere")


def test_a_leak_on_the_training_tasks_fails_the_report():
    leak = {"family": "lockbox-v1", "score": "the first episode", "rate": 1.0, "floor": 0.25}
    leaking = dataclasses.replace(scored(boxes(4), "train", 1), leaks=(leak,))
    save("run", boxes(4), train_result=leaking)
    data = report("run", status=1)
    assert data["rows"][0]["verifier"] == "NOT OK (leak)"
    assert "On training tasks, a leak is proven" in " ".join(data["notes"])


def test_repeated_panels_are_left_out_and_own_metrics_are_drawn_against_epochs():
    save("run", boxes(4))
    adaptation, metrics = figures("run").values()
    assert list(adaptation.panels) == ["final_success"]
    assert (list(metrics.panels), metrics.x_label) == (["loss"], "epoch")
    assert mb.viz.plot_learning("run", "loss").lines[0].get_xydata().tolist() == [[1, 2], [2, 1]]
    different = next(iter(figures(made_up.run("made-up", 0.4)).values()))
    assert list(different.panels) == ["success", "final_success", "mean_return"]


def test_a_metric_without_a_mean_over_seeds_is_named_and_the_others_are_drawn():
    for seed in (0, 1):
        rows = [{"steps": 1, "loss": 2}, {"steps": 5 + seed, "loss": 1, "hours": 3}]
        save(f"runs/seed-{seed}", boxes(4), seed, metrics=rows)
    metrics = list(figures("runs").values())[-1]
    assert (list(metrics.panels), "logged hours at different" in metrics.notes[-1]) == (
        ["loss"],
        True,
    )


def test_a_distillations_steps_are_not_environment_steps():
    made_up.run("runs/maml", 0.4)
    config = made_up.run("runs/distilled", 0.4) / "config.yaml"
    config.write_text(config.read_text().replace("maml", "distillation"))
    assert mb.viz.plot_learning("runs/distilled").get_xlabel() == "steps read from the data set"
    learning = [each for name, each in figures("runs").items() if name.startswith("learning")]
    assert {each.x_label: list(each.curves) for each in learning} == {
        "steps read from the data set": ["distillation"],
        "environment steps": ["maml"],
    }


@pytest.mark.parametrize(
    ("counts", "restored", "label"),
    [
        ((2, 1, 3), None, "episode"),
        ((2, 1, 3), False, "adaptation steps"),
        ((2, 2, 1), None, "adaptation steps"),
    ],
)
def test_adaptation_steps_of_one_episode_are_episodes(counts, restored, label):
    tasks = made_up.benchmark("point-nav").test_tasks
    result = mb.evaluate(RandomPolicy(tasks), tasks, None, *counts, restore_memory=restored)
    assert mb.viz.plot_adaptation(result).get_xlabel() == label
