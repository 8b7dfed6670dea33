"""A writer loses nothing that it has finished, and never mixes what does not belong together."""

import dataclasses
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

import metabench as mb
from tests.datasets.trials import BENCHMARK, GAME, POINTS, assert_same, collect, contents, write
from tests.manual import ROOT

SCRIPT = """
import os, resource, signal, sys
import metabench as mb
from metabench.runtime.policies import RandomPolicy
from tests.datasets.trials import POINTS

def complete(path, appends, after_each=lambda number, writer: None):
    with mb.Sampler(POINTS, 3, 2) as sampler, mb.DatasetWriter(path, POINTS, resume=True) as writer:
        if writer.state:
            sampler.load_state_dict(writer.state)
        for number in range(writer.appends, appends):
            writer.append(sampler.collect(RandomPolicy(POINTS), None, 2), state=sampler.state_dict())
            after_each(number, writer)
"""


def complete(path, appends):
    exec(f"{SCRIPT}\ncomplete(path, appends)", {"path": path, "appends": appends})
    return path


def start(code, path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT + code, path], cwd=ROOT, text=True, **pipes
    )


def test_after_a_kill_the_finished_appends_open_and_resuming_gives_the_same_bytes(tmp_path):
    code = "complete(sys.argv[1], 10**9, lambda n, w: n == 20 and print(w.appends, flush=True))"
    with start(code, tmp_path / "killed") as process:
        try:
            assert process.stdout.readline() == "21\n"
            with pytest.raises(mb.ConfigError, match="another writer has the data set"):
                mb.DatasetWriter(tmp_path / "killed", POINTS, resume=True)
        finally:
            process.kill()
    trials = len(mb.Dataset(tmp_path / "killed"))
    assert trials >= 21 * 6
    assert mb.verify(tmp_path / "killed", POINTS).ok
    appends = trials // 6 + 3
    killed, whole = (complete(tmp_path / name, appends) for name in ("killed", "whole"))
    assert contents(killed) == contents(whole)


@pytest.mark.parametrize("killed", [False, True])
def test_a_write_that_stops_halfway_leaves_the_appends_before_it(tmp_path, killed):
    whole = complete(tmp_path / "whole", 9)
    limit = int((whole / "index.csv").read_text().splitlines()[4].split(",")[0]) + 500
    code = f"resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))\n"
    if killed:
        code += "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        code += "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
    code += f"complete(sys.argv[1], 9, lambda n, w: {killed} and w.flush())"
    with start(code, tmp_path / "full") as process:
        errors = process.communicate()[1]
    assert process.returncode == (-signal.SIGXFSZ if killed else 1)
    assert killed or f"File too large: '{tmp_path}/full/episodes.arrows'" in errors
    assert_same(mb.Dataset(tmp_path / "full")[:], mb.Dataset(whole)[: 5 * 6])
    assert contents(complete(tmp_path / "full", 9)) == contents(whole)


def test_a_forked_child_neither_writes_nor_keeps_the_lock(tmp_path):
    code = """
writer = mb.DatasetWriter(sys.argv[1], POINTS)
if os.fork() == 0:
    try:
        writer.append(None)
    except mb.ConfigError as error:
        print(error, flush=True)
    sys.stdin.read()
os._exit(0)
"""
    with start(code, tmp_path) as process:
        assert "belongs to the process that made it" in process.stdout.readline()
        process.wait()
        mb.DatasetWriter(tmp_path, POINTS, resume=True).close()  # The child is still alive.


@pytest.mark.parametrize("keep", [0, 2, 4])
def test_keep_drops_the_later_appends(tmp_path, keep):
    complete(tmp_path / "cut", 4)
    with mb.DatasetWriter(tmp_path / "cut", POINTS, resume=True, keep=keep) as writer:
        assert (writer.appends, writer.trials, bool(writer.state)) == (keep, 6 * keep, keep == 4)
        for rollouts in collect(POINTS, 5)[keep:]:
            writer.append(rollouts)
    assert contents(tmp_path / "cut") == contents(
        write(tmp_path / "whole", POINTS, collect(POINTS, 5))
    )


def test_the_fingerprint_follows_the_trials_and_not_the_metadata(tmp_path):
    first, second = collect(POINTS, 2)
    with mb.DatasetWriter(tmp_path / "noted", POINTS, metadata={"noise": (0.5, 0)}) as writer:
        writer.append(first, state={"at": 1})
    noted = mb.Dataset(tmp_path / "noted")
    assert noted.metadata == {"noise": [0.5, 0]}
    assert noted.fingerprint == mb.Dataset(write(tmp_path / "a", POINTS, [first])).fingerprint
    assert noted.fingerprint != mb.Dataset(write(tmp_path / "b", POINTS, [second])).fingerprint


def test_saved_rollouts_and_single_tasks_append_like_fresh_ones(tmp_path):
    (rollouts,) = collect(GAME, wrappers=[mb.wrappers.Pixels(8, frames=2)])
    rollouts.save(tmp_path / "saved.npz")
    parts = [rollouts[0], mb.Rollouts.load(tmp_path / "saved.npz")[1:]]
    pieces, whole = write(tmp_path / "a", GAME, parts), write(tmp_path / "b", GAME, [rollouts])
    assert_same(mb.Dataset(pieces)[:], mb.Dataset(whole)[:])


def test_replaced_observations_are_not_said_to_come_from_the_wrappers(tmp_path):
    (rollouts,) = collect(POINTS, wrappers=["rl2"])
    cut = {name: getattr(rollouts, name)[..., :3] for name in ("obs", "last_obs")}
    data = mb.Dataset(write(tmp_path, POINTS, [dataclasses.replace(rollouts, **cut)]))
    assert (data.observation_space.shape, data.wrappers) == ((3,), None)


def test_the_rollouts_and_the_state_may_change_once_append_has_returned(tmp_path):
    (rollouts,), state = collect(POINTS), {"count": 0}
    with mb.DatasetWriter(tmp_path, POINTS) as writer:
        for number in range(300):
            rollouts.obs[:] = rollouts.last_obs[:] = state["count"] = number
            writer.append(rollouts, state=state)
        state["count"] = -1
        assert writer.state == {"count": 299}
    handles = psutil.Process().num_fds()
    data = mb.Dataset(tmp_path)
    for name in ("obs", "last_obs"):
        np.testing.assert_array_equal(data[::6][name][:, 0, 0], np.arange(300))
    assert psutil.Process().num_fds() <= handles + 1
    del data
    assert psutil.Process().num_fds() <= handles


def changed(**fields):
    return lambda rollouts: dataclasses.replace(rollouts, **fields)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda _: collect(POINTS, episodes=3)[0], {}, "trial_episodes=2, and they have 3"),
        (lambda _: collect(POINTS, wrappers=["rl2"])[0], {}, r"wrappers=\[\], and they have"),
        (lambda _: collect(POINTS, action_repeat=2)[0], {}, "action_repeat=1, and they have 2"),
        (lambda _: collect(BENCHMARK.test_tasks)[0], {}, "it is a test task"),
        (lambda _: collect(POINTS.replace(goal_visible=True))[0], {}, "with goal_visible=True"),
        (changed(), {"labels": np.zeros((3, 4, 4, 2))}, "only they have labels"),
        (changed(), {"labels": np.zeros((3, 4, 4))}, r"labels must have the shape \(3, 4, 4, 2\)"),
        (changed(), {"labels": np.full((3, 4, 4, 2), np.nan)}, "labels contains NaN"),
        (changed(), {"state": {"at": np.zeros(2)}}, "state must be a dict that JSON can hold"),
        (changed(), {"continues": "no"}, "must be True or False"),
        (changed(trial_episodes=None), {}, "how long their trials are"),
        (changed(trial_episodes=3), {}, "no whole trials of 3"),
        (changed(valid=np.arange(48).reshape(3, 4, 4) != 1), {}, "without gaps"),
        (changed(rewards=np.zeros(3)), {}, "rewards must be numbers whose shape begins"),
        (changed(last_obs=np.zeros((3, 4, 9), np.float32)), {}, "last_obs must be like obs"),
        (lambda rollouts: rollouts[:0], {}, "no trials to append"),
        (lambda rollouts: [rollouts], {}, "got a list"),
    ],
)
def test_a_refused_append_changes_nothing(tmp_path, make, options, message):
    first, second = collect(POINTS, 2)
    with mb.DatasetWriter(tmp_path / "tried", POINTS) as writer:
        writer.append(first)
        with pytest.raises(mb.MetabenchError, match=message):
            writer.append(make(second), **options)
        writer.append(second)
    assert contents(tmp_path / "tried") == contents(
        write(tmp_path / "plain", POINTS, [first, second])
    )
    with pytest.raises(mb.ConfigError, match="has been closed"):
        writer.append(first)


@pytest.mark.parametrize(
    ("tasks", "options", "message"),
    [
        (POINTS, {}, "exists. Choose a new folder, or continue it"),
        (POINTS[:5], {"resume": True}, "has another task set"),
        (POINTS, {"resume": True, "metadata": {"noise": 0.2}}, "begun with noise=0.1"),
        (POINTS, {"resume": True, "keep": 2}, "has only 1"),
        (POINTS, {"keep": 0}, "needs resume=True"),
        (BENCHMARK, {"resume": True}, "expected a TaskSet"),
    ],
)
def test_a_data_set_is_never_overwritten(tmp_path, tasks, options, message):
    with mb.DatasetWriter(tmp_path, POINTS, metadata={"noise": 0.1}) as writer:
        writer.append(*collect(POINTS))
    before = contents(tmp_path)
    with pytest.raises(mb.ConfigError, match=message):
        mb.DatasetWriter(tmp_path, tasks, **options)
    assert contents(tmp_path) == before
    mb.DatasetWriter(tmp_path, POINTS, resume=True).close()  # The refusal left no lock.
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["notes.txt", "index.csv"])
def test_a_folder_with_other_files_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(mb.ConfigError, match="is not empty"):
        mb.DatasetWriter(tmp_path, POINTS, resume=True)
    with pytest.raises(mb.FormatError, match="is a file"):
        mb.DatasetWriter(tmp_path / name, POINTS)
    assert contents(tmp_path) == {name: b"mine"}


def test_a_writer_that_died_before_its_first_header_is_no_obstacle(tmp_path):
    mb.DatasetWriter(tmp_path, POINTS).close()
    with pytest.raises(mb.FormatError, match="has no trials yet"):
        mb.Dataset(tmp_path)
    (tmp_path / "dataset.json").unlink()
    assert len(mb.Dataset(complete(tmp_path, 1))) == 6
