"""A set's arrays give what a list of its tasks would."""

import hashlib
import json
import pickle
import struct

import numpy as np
import pytest
from hypothesis import given, strategies as st

import metabench as mb
from metabench.tasks.keyed import Draws, derive, key_of
from metabench.tasks.table import repeats

HEAVY = {"family": "push", "physics": {"mass": mb.Uniform(1, 2)}}
MIX = mb.Benchmark.from_families(["door-open", HEAVY, "push"], tasks_per_family=4).train_tasks


def hashed_bytes(task):
    """What docs/formats.md says that ids and fingerprints are hashed from."""
    added = ["mass"] * ("mass" in task.params)
    numbers = np.hstack([task.params[name] for name in sorted(task.params)])
    head = json.dumps([task.family, dict(task.options), *added], sort_keys=True)
    return head.encode() + struct.pack(f"<{len(numbers)}d", *numbers)


@given(st.permutations(range(12)), st.integers(0, 12))
def test_any_selection_equals_the_set_of_the_same_tasks(order, count):
    chosen, tasks = MIX[order[:count]], [MIX[position] for position in order[:count]]
    digest = hashlib.sha256(json.dumps(MIX.rules, sort_keys=True).encode())
    digest.update(b"".join(map(hashed_bytes, tasks)))
    ids = [hashlib.blake2b(hashed_bytes(task), digest_size=6).digest() for task in tasks]
    for each in (
        chosen,
        MIX.replace(tasks),
        chosen[:3] + chosen,
        pickle.loads(pickle.dumps(chosen)),
    ):
        assert (list(each), each.fingerprint) == (tasks, digest.hexdigest()[:16])
        assert each.ids.tolist() == [int.from_bytes(each, "little") for each in ids]
        assert each.families == tuple(dict.fromkeys(task.family for task in tasks))
        for position, task in enumerate(tasks):
            assert each.position(task) == position
            assert each.goals[position, : len(task.goal)].tolist() == task.goal.tolist()


def test_tasks_with_added_physics_belong_to_the_family_itself():
    assert MIX[4].definition is MIX[8].definition
    assert "mass" in MIX[4].params.keys() - MIX[4].definition.task_space.keys()


def test_a_slot_gets_the_usual_physics_back_after_a_task_with_its_own():
    def played(env):
        obs, expert = env.reset(seed=0, options={"task": MIX[8]})[0], mb.expert(MIX[8])
        return [obs := env.step(expert(obs))[0] for _ in range(60)]

    used = mb.make(MIX)
    used.reset(options={"task": MIX[4]})
    np.testing.assert_array_equal(played(used), played(mb.make(MIX[8:])))


@given(st.lists(st.integers(0, 2**48 - 1) | st.integers(0, 5)))
def test_repeats_are_the_later_of_equal_ids(ids):
    later = [position for position, each in enumerate(ids) if each in ids[:position]]
    assert repeats(np.array(ids, np.int64)).tolist() == later


@pytest.mark.parametrize("seed", range(3))
def test_a_crowded_space_is_drawn_as_if_one_task_after_another(seed):
    benchmark, taken = mb.ML1("keypad", seed, tasks_per_family=62), []
    for split in ("train", "test"):
        for key in derive(key_of("tasks", "keypad-v1", seed, split), np.arange(62)):
            draws = Draws(derive(key, np.arange(2000)))
            codes = np.column_stack([draws.integers(f"press{n}", 5) for n in (1, 2, 3)]).tolist()
            taken.append(next(code for code in codes if code not in taken))
    tasks = [*benchmark.train_tasks, *benchmark.test_tasks]
    assert [list(task.params.values()) for task in tasks] == taken


def test_a_large_benchmark_makes_no_task_objects(monkeypatch, tmp_path):
    monkeypatch.delattr(mb.Task, "from_row")
    benchmark = mb.ML1("point-nav", tasks_per_family=20_000).with_train_size(10_000)
    benchmark.save(tmp_path / "large.json")
    assert mb.load(tmp_path / "large.json") == pickle.loads(pickle.dumps(benchmark)) == benchmark
    assert (benchmark.train_tasks[::2] + benchmark.validation_tasks).goals.shape == (25_000, 2)
