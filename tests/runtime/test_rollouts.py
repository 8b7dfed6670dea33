"""Indexing, saving and loading `Rollouts`."""

import dataclasses
import json
import pickle

import numpy as np
import pytest

import metabench as mb
from metabench.errors import FormatError
from metabench.tasks import registry

TASKS = mb.ML1("point-nav", horizon=8).train_tasks


@pytest.fixture(scope="module")
def rollouts():
    with mb.Sampler(TASKS, meta_batch_size=3, envs_per_task=2, seed=0, threads=1) as sampler:
        tasks = sampler.sample_tasks()
        made = sampler.collect([mb.expert(task) for task in tasks], tasks)
    obs = {"flat": made.obs, "a/b": made.rewards, "a": {"b": np.asfortranarray(made.obs)}}
    return dataclasses.replace(made, obs=obs, agent_info={"log p": made.rewards.astype("f4")})


@pytest.fixture
def path(rollouts, tmp_path):
    rollouts.save(tmp_path / "run")
    return tmp_path / "run"


def assert_same(a, b):
    if isinstance(a, mb.Rollouts):
        assert_same(vars(a), vars(b))
    elif isinstance(a, dict):
        assert list(a) == list(b)
        for key in a:
            assert_same(a[key], b[key])
    elif isinstance(a, np.ndarray):
        np.testing.assert_array_equal(a, b, strict=True)
    else:
        assert a == b


def rewrite(path, edit):
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays["metabench"].item())
    edit(header, arrays)
    with path.open("wb") as file:
        np.savez(file, **{**arrays, "metabench": json.dumps(header).encode()})


def test_success_looks_at_valid_steps_only(rollouts):
    valid = np.array([[[1, 1, 0], [1, 1, 1], [1, 0, 0]]], bool)
    success = np.array([[[0, 1, 0], [1, 0, 0], [0, 1, 1]]], bool)
    changed = dataclasses.replace(rollouts, valid=valid, env_info={"success": success})
    assert changed.success.tolist() == [[True, True, False]]
    assert changed.final_success.tolist() == [[True, False, False]]
    without = dataclasses.replace(rollouts, env_info={})
    assert without.success is without.final_success is None


def test_an_index_drops_the_task_axis_and_a_slice_keeps_it(rollouts):
    part = rollouts[np.int64(-1)]
    assert (part.tasks, part.obs["a"]["b"].shape) == ([rollouts.tasks[2]], (2, 8, 4))
    assert_same(part.final_success, rollouts.final_success[2])
    assert (len(rollouts[1:]), rollouts[1:].returns.shape) == (2, (2, 2))
    assert [each.tasks[0] for each in rollouts] == rollouts.tasks
    assert mb.verify(list(rollouts), TASKS).unique_tasks == 3
    assert repr(rollouts).startswith("<Rollouts of 3 tasks × 2 episodes × 8 steps")
    with pytest.raises(IndexError, match="have 3 tasks"):
        rollouts[3]
    with pytest.raises(mb.ConfigError, match="position or a slice"):
        rollouts["obs"]
    with pytest.raises(mb.ConfigError, match="one task's part already"):
        part[0]


@pytest.mark.parametrize("index", [slice(None), slice(None, None, -2), 1, slice(0)])
def test_files_and_pickles_keep_everything(rollouts, tmp_path, index):
    part = rollouts[index]
    part.save(tmp_path / "run.data")
    assert [file.name for file in tmp_path.iterdir()] == ["run.data"]
    assert_same(mb.Rollouts.load(tmp_path / "run.data"), part)
    assert_same(pickle.loads(pickle.dumps(part)), part)
    assert mb.verify(tmp_path / "run.data", TASKS).rules == mb.verify(part, TASKS).rules


def test_numpy_opens_the_file_and_the_family_is_stored_once_per_task(rollouts, path):
    with np.load(path, allow_pickle=False) as file:
        assert_same(file["env_info/goal"], rollouts.env_info["goal"])
        assert file["env_info/family"].shape == (3, 1, 1)


def test_family_options_are_kept(tmp_path):
    tasks = mb.ML1("bandit", arms=3, pulls=4).train_tasks
    with mb.Sampler(tasks, meta_batch_size=1, envs_per_task=1) as sampler:
        sampler.collect([mb.expert(tasks[0])], [tasks[0]]).save(tmp_path / "run.npz")
    assert mb.Rollouts.load(tmp_path / "run.npz").tasks == [tasks[0]]


def test_a_file_of_an_unregistered_family_loads_verifies_and_saves(rollouts, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delitem(registry._classes, "point-nav-v1")
        loaded = mb.Rollouts.load(path)
        assert repr(loaded.tasks[0]).startswith(f"UnregisteredTask(id={rollouts.tasks[0].id}")
        assert mb.verify([path, loaded], max_tasks=3).rules["assignment"] == "passed"
        loaded.save(path)
    assert_same(mb.Rollouts.load(path), rollouts)


def test_a_failed_save_leaves_the_old_file(rollouts, path):
    with pytest.raises(mb.ConfigError, match="agent_info/x: it holds Python objects"):
        dataclasses.replace(rollouts, agent_info={"x": np.array([{}])}).save(path)
    assert_same(mb.Rollouts.load(path), rollouts)


@pytest.mark.parametrize("read", [mb.Rollouts.load, mb.verify])
@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda header, arrays: header.update(format=99), "newer than this metabench"),
        (lambda header, arrays: header.pop("rules"), "header is incomplete"),
        (lambda header, arrays: header["fields"]["env_info"].update(goal=[]), "is missing"),
        (lambda header, arrays: header["tasks"].pop(), "2 tasks do not fit"),
        (lambda header, arrays: arrays.pop("env_info/goal"), "'env_info/goal' .* is missing"),
        (lambda header, arrays: arrays.update(valid=arrays["valid"][:2]), "valid has the shape"),
        (lambda header, arrays: arrays.update(valid=np.array([{}])), "only pickle"),
    ],
)
def test_edited_files_are_refused(path, read, edit, cause):
    rewrite(path, edit)
    with pytest.raises(FormatError, match=cause):
        read(path)


def test_an_edited_task_is_refused(path):
    rewrite(path, lambda header, arrays: header["tasks"][0].update(params={"goal": [0, 0]}))
    with pytest.raises(FormatError, match="does not have the stored id"):
        mb.Rollouts.load(path)


def test_damage_anywhere_is_refused_or_harmless(rollouts, path):
    content, rng = path.read_bytes(), np.random.default_rng(0)
    for length in (0, 3, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(FormatError, match="truncated, damaged"):
            mb.Rollouts.load(path)
    for place in rng.integers(len(content), size=150):
        path.write_bytes(content[:place] + bytes([content[place] ^ 0x55]) + content[place + 1 :])
        try:
            loaded = mb.Rollouts.load(path)
        except FormatError:
            continue
        assert_same(loaded, rollouts)


def test_foreign_and_missing_files_are_refused(tmp_path):
    np.savez(tmp_path / "other.npz", obs=np.zeros(3))
    with pytest.raises(FormatError, match=r"not written by Rollouts.save"):
        mb.Rollouts.load(tmp_path / "other.npz")
    with pytest.raises(FormatError, match="No such file"):
        mb.Rollouts.load(tmp_path / "absent.npz")
