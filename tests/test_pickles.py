"""Stored pickles open whole, environments continue as they would, and new pickles name one function."""

import copy
import importlib.util
import pickle
import pickletools
import runpy
from pathlib import Path

import numpy as np
import psutil
import pytest

import metabench as mb
from metabench._util import migration, pickling
from metabench.envs import display
from metabench.runtime.workers import pool

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "pickles.py"))
STORED = sorted(Path(__file__).with_name("samples").glob("pickles-*/*.pkl"))
SAMPLES = [path for path in STORED if path.stem != "metaworld"]  # That is for tests/interop.
ONE_NAME = ("env", "lanes", "unreset", "closed", "task", "tasks", "wrappers")
POINTS, played, in_mid_episode = SCRIPT["POINTS"], SCRIPT["played"], SCRIPT["in_mid_episode"]

copies = pytest.mark.parametrize(
    "clone",
    [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))],
    ids=["copy", "pickle"],
)


def assert_same(now, then):
    for each, stored in zip(now, then, strict=True):
        if isinstance(stored, dict):
            assert each.keys() == stored.keys()
            assert_same([each[name] for name in stored], stored.values())
        elif np.asarray(stored).dtype == np.uint8:  # Another CPU may shade a few pixels otherwise.
            assert np.mean(each != stored) < 0.02
        elif np.asarray(stored).dtype.kind == "f":  # Another CPU may round differently.
            np.testing.assert_allclose(each, stored, rtol=1e-5, atol=1e-6)
        else:
            np.testing.assert_array_equal(each, stored)


def our_names(value):
    """What a pickle of `value` imports from the package. Protocol 3 spells out each name."""
    operations = pickletools.genops(pickle.dumps(value, protocol=3))
    names = {name for operation, name, _ in operations if operation.name == "GLOBAL"}
    return {name for name in names if name.startswith("metabench")}


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_pickle_and_its_new_pickle_behave_as_the_original_did(path):
    stored, expected = pickle.loads(path.read_bytes())
    opened = pickle.loads(stored)
    again = pickle.dumps(opened)
    assert b"migration" not in again
    if path.stem.partition("-")[0] in ONE_NAME:
        assert our_names(opened) == {"metabench _restore"}
    for each in (opened, pickle.loads(again)):
        found = SCRIPT["behaviour"](path.stem, each)
        if (
            path.stem == "state-sampler"
        ):  # Which tasks come next is not promised, so nor are rewards.
            assert_same([found[0][..., :6], found[2]], [expected[0][..., :6], expected[2]])
        else:
            assert_same(found, expected)


def test_every_kind_of_object_and_todays_format_have_samples():
    assert {path.stem.partition("-")[0] for path in STORED} == set(SCRIPT["BEHAVIOUR"])
    assert f"pickles-format-{pickling.FORMAT}" in {path.parent.name for path in STORED}


def test_every_former_module_leads_to_one_that_exists():
    for name in migration._FORMERLY:
        assert importlib.util.find_spec(f"metabench.{name}"), name
    assert pickle.loads(b"cmetabench.episodes.wrapper\nWrapper\n.") is mb.wrappers.Wrapper


def test_every_public_part_of_an_environment_is_pickled_by_its_kind():
    bases = (mb.wrappers.Wrapper, mb.Distribution)
    classes = [getattr(space, name) for space in (mb, mb.wrappers) for name in space.__all__]
    parts = [c for c in classes if isinstance(c, type) and issubclass(c, bases) and c not in bases]
    assert len(parts) >= 11
    for cls in parts:
        part = {mb.Choice: lambda: mb.Choice([1]), mb.LogUniform: lambda: mb.LogUniform(1, 2)}
        made = part.get(cls, cls)()
        assert our_names(made) == {"metabench _restore"}
        assert repr(pickle.loads(pickle.dumps(made))) == repr(made)


class Uniform(mb.Uniform):
    """A user's class with the name of one of ours."""


class Counting(mb.wrappers.Wrapper):
    """Pays for each step of the slot so far, and for each one that all slots have taken."""

    total = 0.0

    def memory(self, space, tasks):
        return {"steps": ()}

    def apply(self, transition, memory):
        memory["steps"] += 1
        transition.reward = transition.reward + memory["steps"] + self.total

    def learn(self, memory):
        self.total += len(memory["steps"])

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total = state["total"]


@copies
def test_a_users_classes_are_named_and_keep_their_state(clone):
    env = mb.make(POINTS, wrappers=[Counting()], randomize={"action_noise": Uniform(0, 0.1)})
    assert our_names(in_mid_episode(env)) == {"metabench _restore"}
    twin = clone(env)
    assert type(twin.lessons["action_noise"].value) is Uniform
    np.testing.assert_equal(played(twin, 8), played(env, 8))


def test_a_pickle_of_a_later_release_is_refused_before_its_state_is_read(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pickling, "FORMAT", pickling.FORMAT + 1)
        later = pickle.dumps(mb.make(POINTS))
    with pytest.raises(mb.FormatError, match=r"Env is of format 3, newer .* Upgrade metabench"):
        pickle.loads(later)
    unknown = pickle.dumps(mb.make(POINTS, wrappers=["rl2"])).replace(b"RL2Obs", b"RL3Obs")
    with pytest.raises(mb.FormatError, match=r"RL3Observation.*does not have\. Upgrade metabench"):
        pickle.loads(unknown)


@copies
def test_environments_that_share_a_normalizer_go_on_sharing_it(clone):
    shared = mb.wrappers.NormalizeObservation()
    envs = [in_mid_episode(mb.make(POINTS, wrappers=[shared])) for _ in range(2)]
    first, second, normalizer = clone([*envs, shared])
    assert first.wrappers[0] is second.wrappers[0] is normalizer is not shared
    assert normalizer.count == shared.count == 8


@copies
def test_a_copy_keeps_what_a_user_set_on_the_environment(clone):
    env = in_mid_episode(mb.make(POINTS, action_repeat=2, resample=True))
    env.owner, env.metadata["lab"] = {"env": env}, "ours"
    twin = clone(env)
    assert twin.owner["env"] is twin
    assert twin.metadata == env.metadata
    assert twin.sample_tasks(5) == env.sample_tasks(5)
    np.testing.assert_array_equal(twin.action_space.sample(), env.action_space.sample())


@pytest.mark.parametrize(("before", "after"), [(1, 2), (3, 2), (3, 1)])
def test_a_mixed_batch_continues_exactly_on_other_threads(monkeypatch, before, after):
    tasks = mb.MT10(tasks_per_family=1, horizon=6).train_tasks[:3]
    monkeypatch.setattr(pool, "usable_cpus", lambda: before)
    with mb.make_vec(tasks, 50, resample=True, randomize={"mass": mb.Uniform(0.5, 2)}) as envs:
        state = in_mid_episode(envs)._state()
        state["slots"]["threads"] = max(before, after)
        monkeypatch.setattr(pool, "usable_cpus", lambda: after)
        with object.__new__(type(envs)) as twin:
            twin.__setstate__(state)
            assert twin._loop.slots.simulators[0]._lanes == after
            np.testing.assert_equal(played(twin, 5), played(envs, 5))


def test_a_worker_that_was_down_begins_afresh():
    with in_mid_episode(mb.make_vec(POINTS, 2, workers=2)) as envs:
        psutil.Process(envs.worker_pids[1]).kill()
        with pytest.raises(mb.WorkerError):
            played(envs, 1)
        with pickle.loads(pickle.dumps(envs)) as twin:
            np.testing.assert_equal(twin.reset(), envs.reset())
            np.testing.assert_equal(played(twin, 2), played(envs, 2))


def test_an_environment_with_a_window_opens_without_a_screen(monkeypatch):
    monkeypatch.setattr(display, "has_screen", lambda: True)
    stored = pickle.dumps(mb.make(POINTS, "human"))
    monkeypatch.setattr(display, "has_screen", lambda: False)
    env = pickle.loads(stored)
    assert env.render_mode == env._display.mode == "human"
