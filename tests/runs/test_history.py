"""`record_history`: a training's own episodes as a data set."""

import errno
import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest

import metabench as mb
from metabench.learners.training import Training
from metabench.runs.folder import RunFolder
from metabench.runtime.dataset_format.appending import Appender
from tests.runs.test_train import outcome

EXPERIMENT = """
benchmark: {name: "MT1:point-nav", horizon: 5, tasks_per_family: 3}
sampler: {meta_batch_size: 3, envs_per_task: 2, threads: 1}
wrappers: [normalize_observation, normalize_reward]
learner: {name: ppo, hidden: [4], total_steps: 150}
evaluation: {adaptation_steps: 0, episodes: 1}
record_history: true
"""


@pytest.fixture
def run(run):
    Path("run.yaml").write_text(EXPERIMENT)
    return run


def test_the_history_is_raw_hides_the_goal_and_does_not_change_the_training(run):
    assert run("train run.yaml --out a")[0] == 0
    assert run("train run.yaml record_history=false --out b")[0] == 0
    assert outcome("a") == outcome("b")
    assert not Path("b/history").exists()

    rows, data = RunFolder("a").read_metrics(), mb.Dataset("a/history")
    assert (data.steps, data.wrappers) == (rows[-1]["steps"], ()), "no validation episode is in it"
    tasks = mb.ML1("point-nav", horizon=5, tasks_per_family=3).train_tasks
    with mb.Sampler(tasks, 1, 1) as sampler:
        for trial in data[-1], data[len(data) // 2]:
            actions, (task,) = iter(trial["actions"]), tasks[tasks.ids == trial["task_id"]]
            again = sampler.collect(lambda obs, rng, a=actions: next(a)[None, None], [task])
            for name in ("obs", "rewards"):
                np.testing.assert_array_equal(trial[name], getattr(again, name)[0, 0])
            np.testing.assert_array_equal(trial["last_obs"], again.last_obs[0])
    assert mb.verify(data, tasks).ok

    # Each environment of each task has one history, with an episode of every iteration.
    windows = mb.Dataset("a/history", window=len(rows))[:]
    assert len(windows["task_id"]) == 6
    means = data[:]["rewards"].reshape(len(rows), 6, -1).sum(axis=2).mean(axis=1)
    np.testing.assert_allclose(means, [row["mean_return"] for row in rows])


def test_after_a_kill_the_history_is_that_of_an_uninterrupted_run(run):
    with Training("run.yaml", [], "whole", resume=False) as training:
        rows = training.iterations()
        next(rows), next(rows), training.save(), next(rows), training._history.flush()
        shutil.copytree("whole", "left")  # The history is ahead of the checkpoint.
        list(rows)
    shutil.copytree("left", "lost", ignore=shutil.ignore_patterns("history"))
    assert len(mb.Dataset("left/history")) == 3 * 6
    assert run("train run.yaml --out left --resume")[0] == 0
    assert mb.Dataset("left/history").fingerprint == mb.Dataset("whole/history").fingerprint
    assert (
        "record_history was True"
        in run("train run.yaml record_history=false --out lost --resume")[2]
    )
    assert "lost/history has 0" in run("train run.yaml --out lost --resume")[2]


@pytest.mark.parametrize(
    ("learner", "episodes"),
    [
        ("{name: rl2, episodes: 3}", 3),
        ("{name: maml, hidden: [4]}", 1),
        ("{name: pearl, prior_episodes: 2, initial_steps: 1000}", 1),
    ],
)
def test_every_collect_of_an_iteration_is_recorded(run, learner, episodes):
    text = EXPERIMENT.replace("{name: ppo, hidden: [4], total_steps: 150}", learner)
    wrappers = "[rl2]" if "rl2" in learner else "[]"
    Path("run.yaml").write_text(text.replace("[normalize_observation, normalize_reward]", wrappers))
    with Training("run.yaml", ["+validation.max_tasks=0"], "a", resume=False) as training:
        rows = training.iterations()
        steps = next(rows)["steps"]
        rows.close()
    data = mb.Dataset("a/history")
    assert (data.steps, data.episodes, data.observation_space.shape) == (steps, episodes, (4,))


def test_a_history_can_be_distilled_on_the_benchmark_that_hides_the_goal(run):
    assert run("train run.yaml --out a")[0] == 0
    Path("distil.yaml").write_text(
        "benchmark: {name: 'ML1:point-nav', horizon: 5, tasks_per_family: 3}\n"
        "wrappers: [rl2]\n"
        "dataset: a/history\n"
        "learner: {name: distillation, targets: actions, episodes: 2, stride: 2}\n"
    )
    with Training("distil.yaml", [], "b", resume=False) as training:
        assert training.learner.dataset.episodes == 2
    status, _, errors = run("train distil.yaml record_history=true --out c")
    assert (status, "no history to record" in errors, Path("c").exists()) == (2, True, False)


def test_no_checkpoint_gets_ahead_of_a_history_that_cannot_be_written(run, monkeypatch):
    write, calls = Appender.write, itertools.count(1)

    def fill_the_disk(*arguments):
        if next(calls) == last:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(*arguments)

    assert run("train run.yaml --out whole")[0] == 0
    last = len(RunFolder("whole").read_metrics())
    monkeypatch.setattr(Appender, "write", fill_the_disk)
    status, _, errors = run("train run.yaml --out a")
    assert (status, "No space left" in errors) == (1, True)
    assert run("train run.yaml --out a --resume")[0] == 0
    assert mb.Dataset("a/history").fingerprint == mb.Dataset("whole/history").fingerprint
