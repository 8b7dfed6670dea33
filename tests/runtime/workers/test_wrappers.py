"""Wrappers on a Sampler's workers. test_ray.py runs this file again on Ray."""

import os
import sys
import types

import numpy as np
import pytest

import metabench as mb
from tests.runtime.workers.rigs import Trap, die, digest, in_form, undisturbed, walk
from tests.wrappers.own import EndAtRandom, Everything


def policy(obs, rng):
    return rng.uniform(-1, 1, (*obs.shape[:-1], 2)) + 0.1 * obs[..., -2:]


def wrappers():
    class Local(mb.wrappers.Wrapper):
        """Travels by value, as a notebook's class does."""

        def apply(self, transition, memory):
            transition.reward *= 2

    return [Local(), Everything(), "normalize_reward", "rl2", "normalize_observation"]


@pytest.mark.skipif(os.name != "posix", reason="faults are planted with POSIX signals")
def test_what_wrappers_give_and_learn_survives_a_lost_worker(open_sampler, tmp_path, form):
    trap = Trap(tmp_path, die)
    tasks, policies = walk(on_step=trap), in_form(form, policy)
    expected = undisturbed(tasks, policies, 3, 2, wrappers=[EndAtRandom, *wrappers()])
    sampler = open_sampler(tasks, wrappers=[EndAtRandom, *wrappers()])
    digests = [digest(sampler.collect(policies, episodes=2))]
    trap.arm()
    with pytest.warns(RuntimeWarning):
        digests += [digest(sampler.collect(policies, episodes=2)) for _ in range(2)]
    assert trap.victims()
    assert digests == expected


def test_a_mistake_in_a_worker_is_raised_here(open_sampler):
    class Counting(mb.wrappers.Wrapper):
        def __init__(self):
            self.calls = np.zeros(100_000)

        def apply(self, transition, memory):
            self.calls += 1

    with pytest.raises(mb.ConfigError, match=r"Counting\.apply changed self\.calls"):
        open_sampler(walk(), workers=1, wrappers=[Counting]).collect([policy] * 4)


def test_a_module_that_workers_lack_is_named(open_sampler, monkeypatch):
    module = types.ModuleType("only_here")
    module.Mine = type("Mine", (Everything,), {"__module__": "only_here"})
    monkeypatch.setitem(sys.modules, "only_here", module)
    with pytest.raises(mb.ConfigError, match=r"Mine cannot be rebuilt in a worker .*only_here"):
        open_sampler(walk(), workers=1, wrappers=[module.Mine]).collect([policy] * 4)
