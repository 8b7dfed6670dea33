"""What was appended comes back, as trials and as windows."""

import dataclasses
import json
import multiprocessing
import os
import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pyarrow as pa
import pytest
from gymnasium import spaces

import metabench as mb
from metabench._util.trees import map_tree
from metabench.runtime.plain_spaces import plain_space, space_from_plain
from tests.datasets.trials import GAME, POINTS, assert_same, collect, contents, write


def expected(rollouts, episodes):
    """The item made of these (row, episode) pairs, built the slow way."""
    length = len(episodes) * rollouts.valid.shape[-1]

    def joined(values):
        steps = np.concatenate([values[at][rollouts.valid[at]] for at in episodes])
        return np.concatenate(
            [steps, np.zeros((length - len(steps), *steps.shape[1:]), steps.dtype)]
        )

    names = ("obs", "actions", "rewards", "terminated", "truncated", "valid")
    item = {name: map_tree(joined, getattr(rollouts, name)) for name in names}
    if "success" in rollouts.env_info:
        item["success"] = joined(rollouts.env_info["success"])
    item["last_obs"] = map_tree(lambda x: np.stack([x[at] for at in episodes]), rollouts.last_obs)
    return item | {"task_id": np.int64(rollouts.tasks[episodes[0][0]].id)}


def trials_of(rollouts):
    rows, episodes, size = *rollouts.returns.shape, rollouts.trial_episodes
    for row in range(rows):
        for first in range(0, episodes, size):
            yield expected(rollouts, [(row, first + each) for each in range(size)])


@pytest.mark.parametrize(
    "wrappers",
    [[], ["rl2"], [mb.wrappers.Pixels(8, depth=True)], [mb.wrappers.Pixels(8, frames=3)]],
    ids=["state", "rl2", "pictures", "stacked"],
)
def test_each_item_is_a_trial_whose_episodes_follow_without_gaps(tmp_path, wrappers):
    lengths = np.random.default_rng(0).integers(GAME.horizon, size=(3, 3, 12, 1)) + 1
    collects = collect(GAME, 3, envs=4, episodes=3, wrappers=wrappers)
    appended = [
        dataclasses.replace(rollouts, valid=rollouts.valid & (np.arange(GAME.horizon) < length))
        for rollouts, length in zip(collects, lengths, strict=True)
    ]
    data = mb.Dataset(write(tmp_path, GAME, appended))
    wanted = [trial for rollouts in appended for trial in trials_of(rollouts)]
    assert len(data) == data.trials == len(wanted) == 36
    for item, trial in zip(data, wanted, strict=True):
        assert_same(item, trial)
    chosen = [35, 0, -2, 0, 13]
    assert_same(data[chosen], map_tree(lambda *x: np.stack(x), *(wanted[at] for at in chosen)))
    assert_same(data[10:14], data[np.arange(10, 14, dtype=np.uint8)])
    assert_same(data.__getitems__(chosen)[4], wanted[13])
    assert data[[]]["rewards"].shape == (0, data.length) == (0, 3 * GAME.horizon)
    assert data.steps == sum(each.valid.sum() for each in appended)
    assert (data.tasks, data.rules, data.action_repeat) == (GAME, GAME.rules, 1)
    with mb.Sampler(GAME, 1, 1, wrappers=wrappers) as sampler:
        assert data.observation_space == sampler.observation_space
        assert data.action_space == sampler.action_space
        assert data.wrappers == tuple(map(repr, sampler.wrappers))


def test_stacked_frames_are_stored_once(tmp_path):
    (rollouts,) = collect(GAME, wrappers=[mb.wrappers.Pixels(8, frames=3)])
    with pa.ipc.open_stream(f"{write(tmp_path, GAME, [rollouts])}/episodes.arrows") as stream:
        packed = stream.read_all()["obs/pixels"][0].as_py()
    content = pa.CompressedInputStream(pa.BufferReader(packed), "lz4").read()
    assert len(content) == (rollouts.valid[0, 0].sum() + 2) * 8 * 8 * 3


def test_actions_and_labels_are_those_that_the_simulator_takes(tmp_path):
    def wild(obs, rng):
        actions = rng.uniform(-3, 3, (*obs.shape[:-1], 2))
        return actions, {"labels": -actions}

    (rollouts,) = collect(POINTS, policy=wild, envs=1, episodes=1)
    with mb.DatasetWriter(tmp_path, POINTS) as writer:
        writer.append(rollouts)
        writer.append(rollouts, labels=np.full(rollouts.actions.shape, 0.0625))
    data, space = mb.Dataset(tmp_path), POINTS.definitions[0].action_space
    clipped = rollouts.actions[:, 0].clip(space.low, space.high)
    assert (clipped != rollouts.actions[:, 0]).any()
    np.testing.assert_array_equal(data[:3]["actions"], clipped, strict=True)
    np.testing.assert_array_equal(data[:3]["labels"], -clipped, strict=True)
    assert data.has_labels
    assert (data[3:]["labels"] == 0.0625).all()


@pytest.mark.parametrize(("window", "stride"), [(1, 1), (2, 1), (3, 2), (2, 5)])
def test_windows_follow_each_history_across_appends(tmp_path, window, stride):
    a, b, c = GAME[:3]
    batches = [[a, b, a], [c, a], [a, b], [b, a, a]]
    with mb.Sampler(GAME, 3, 2) as sampler, mb.DatasetWriter(tmp_path, GAME) as writer:
        histories = {}
        for number, batch in enumerate(batches):
            rollouts = sampler.collect(
                lambda obs, rng: rng.integers(5, size=obs.shape[:2]), batch, 2
            )
            marks = 1000.0 * number + np.arange(rollouts.returns.size).reshape(-1, 4, 1)
            rollouts = dataclasses.replace(rollouts, rewards=rollouts.valid * (marks + 1))
            writer.append(rollouts, continues=number != 2)
            for row, task in enumerate(batch):
                for env in range(2):
                    key = (task, batch[:row].count(task), env) if number != 2 else (row, env)
                    histories.setdefault(key, []).extend(marks[row, 2 * env : 2 * env + 2, 0] + 1)
    span = (window - 1) * stride + 1
    wanted = [
        history[first : first + span : stride]
        for history in histories.values()
        for first in range(len(history) - span + 1)
    ]
    data = mb.Dataset(tmp_path, window, stride)
    assert [
        item["rewards"][item["terminated"] | item["truncated"]].tolist() for item in data
    ] == wanted
    assert data.episodes == window


def test_a_window_of_pictures_holds_its_own_episodes(tmp_path):
    (rollouts,) = collect(GAME, envs=1, episodes=4, wrappers=[mb.wrappers.Pixels(8, frames=2)])
    data = mb.Dataset(write(tmp_path, GAME, [rollouts]), window=2, stride=2)
    assert_same(data[3], expected(rollouts, [(1, 1), (1, 3)]))


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda path: mb.Dataset(path, 3), mb.ConfigError, "the longest has 2 episodes"),
        (lambda path: mb.Dataset(path, stride=2), mb.ConfigError, "needs window="),
        (lambda path: mb.Dataset(path, 0), mb.ConfigError, "window must be a positive"),
        (lambda path: mb.Dataset(path)[[0, 6]], IndexError, "6 items, so there is no 6"),
        (lambda path: mb.Dataset(path)[-7], IndexError, "there is no -7"),
        (lambda path: mb.Dataset(path)["obs"], mb.ConfigError, "indexed by a position"),
        (lambda path: mb.Dataset(path)[[True] * 6], mb.ConfigError, "indexed by a position"),
        (lambda path: mb.Dataset(path)[0, 1], mb.ConfigError, "indexed by a position"),
        (lambda path: mb.Dataset(path / "none"), mb.FormatError, "no such folder"),
        (lambda path: mb.Dataset(path.parent), mb.FormatError, "it has no dataset.json"),
    ],
)
def test_a_mistake_is_named(tmp_path, use, error, message):
    with pytest.raises(error, match=message):
        use(write(tmp_path / "data", POINTS, collect(POINTS)))


@pytest.mark.parametrize("name", ["dataset.json", "tasks.arrow", "episodes.arrows", "index.csv"])
@pytest.mark.parametrize("harm", ["missing", "empty", "cut", "foreign", "garbage"])
def test_a_damaged_file_is_refused_on_opening_and_on_resuming(tmp_path, name, harm):
    path = write(tmp_path / "data", POINTS, collect(POINTS, 2))
    other = write(tmp_path / "other", POINTS[:4], collect(POINTS[:4], 2, seed=1))
    content = (path / name).read_bytes()
    (path / name).unlink()
    changed = {"empty": b"", "cut": content[:-9], "foreign": (other / name).read_bytes()}
    if harm != "missing":
        (path / name).write_bytes(changed.get(harm, b"\xff" * len(content)))
    before = contents(path)
    with pytest.raises(mb.FormatError, match=name):
        mb.Dataset(path)
    with pytest.raises(mb.ConfigError, match=name):
        mb.DatasetWriter(path, POINTS, resume=True)
    assert contents(path) == before


def test_a_table_that_is_cut_while_it_is_open_is_an_error(tmp_path):
    data = mb.Dataset(write(tmp_path, POINTS, collect(POINTS, 2)))
    os.truncate(tmp_path / "episodes.arrows", (tmp_path / "episodes.arrows").stat().st_size // 2)
    with pytest.raises(mb.FormatError, match="cut off after"):
        data[-1]


def test_a_newer_format_and_edited_rules_are_refused(tmp_path):
    header = write(tmp_path, POINTS, collect(POINTS)) / "dataset.json"
    text = header.read_text()
    header.write_text(text.replace('"goal_visible": false', '"goal_visible": true'))
    with pytest.raises(mb.FormatError, match="do not match the fingerprint"):
        mb.Dataset(tmp_path)
    header.write_text(json.dumps(json.loads(text) | {"format": 99}))
    with pytest.raises(mb.FormatError, match="Upgrade metabench"):
        mb.Dataset(tmp_path)


def test_a_spawned_process_sees_the_appends_that_its_parent_saw(tmp_path):
    first, second = collect(POINTS, 2)
    with mb.DatasetWriter(tmp_path, POINTS) as writer:
        writer.append(first)
        writer.flush()
        data = mb.Dataset(tmp_path, window=1)
        assert data.tasks == POINTS
        writer.append(second)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_same(pool.apply(data.__getitem__, (-1,)), data[11])
    assert b"TaskSet" not in pickle.dumps(data)


def test_a_set_of_mixed_families_with_physics_comes_back_whole(tmp_path):
    heavy = mb.ML1("push", horizon=2, tasks_per_family=2, physics={"mass": mb.Uniform(1, 2)})
    tasks = heavy.test_tasks + mb.ML1("reach", horizon=2, tasks_per_family=2).test_tasks
    stored = mb.Dataset(write(tmp_path, tasks, collect(tasks))).tasks
    assert (stored, stored.split, stored.notes) == (tasks, "test", tasks.notes)
    assert set(stored.other_ids) == set(tasks.other_ids)
    assert [task.split for task in stored] == ["test"] * 4


class Counter(gymnasium.Env):
    observation_space = spaces.Dict(
        count=spaces.Discrete(9), inner=spaces.Dict(flags=spaces.MultiBinary(2))
    )
    action_space = spaces.MultiDiscrete([2, 3])

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return {"count": 0, "inner": {"flags": np.ones(2, np.int8)}}, {}

    def step(self, action):
        self.count += 1
        obs = {"count": self.count, "inner": {"flags": np.array([action[0], 1], np.int8)}}
        return obs, 1.0, bool(action[1] == 2), False, {}


def test_the_trials_of_a_family_that_is_not_registered_can_be_read(tmp_path):
    mb.from_gymnasium(
        "counter-v1",
        Counter,
        task_space={"goal": mb.Uniform(0, 1)},
        set_task=lambda env, params: None,
        horizon=4,
    )
    tasks = mb.ML1("counter").train_tasks
    (rollouts,) = collect(tasks)
    data = mb.Dataset(write(tmp_path, tasks, [rollouts]))
    assert_same(data[0], next(trials_of(rollouts)))
    assert mb.verify(tmp_path, tasks).rules["membership"] == "not checked"  # It has no get_task.
    script = "import metabench as mb, sys; d = mb.Dataset(sys.argv[1]); print(len(d[:]['valid']), 'torch' in sys.modules); d.tasks"  # noqa: E501
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert done.stdout == "6 False\n"
    assert "Import the module that registers their family" in done.stderr


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.array([-np.inf, 0.1]), np.array([np.inf, 0.3]), dtype=np.float64),
        spaces.Box(0, np.iinfo(np.int64).max, (), np.int64),
        spaces.Discrete(3, start=-1),
        spaces.Dict(
            [("b", spaces.MultiBinary([2, 2])), ("a", spaces.MultiDiscrete([2], start=[4]))]
        ),
    ],
)
def test_a_space_survives_strict_json(space):
    assert space_from_plain(json.loads(json.dumps(plain_space(space), allow_nan=False))) == space
