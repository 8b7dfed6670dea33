"""What a search for extreme episodes finds, and that it would find more without each guard."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import metabench as mb
from metabench.sim.tabletop import robot, tunnelling
from metabench.tabletop import carry
from tests.families.states import seen

SCRIPT = runpy.run_path(f"{Path(__file__).parents[2]}/scripts/search_physics.py")


def found(name, aim, seeds, **parameters):
    """The values of the episodes that the search finds, one after another."""
    return (SCRIPT["search"](name, SCRIPT[aim], seed, parameters).value for seed in range(seeds))


@pytest.fixture
def no_tunnelling_guard(monkeypatch):
    monkeypatch.setattr(tunnelling.TunnellingGuard, "undo_crossings", lambda self, rows: None)


@pytest.mark.parametrize("name", ["peg-insert-side", "peg-unplug-side"])
@pytest.mark.usefixtures("no_tunnelling_guard")
def test_the_cap_on_spin_keeps_a_pried_peg_from_diverging(name, monkeypatch):
    assert max(found(name, "Spin", 4)) < np.inf
    monkeypatch.setattr(robot, "MAX_SPIN", np.inf)
    monkeypatch.setattr(robot, "MAX_SPEED", np.inf)
    assert np.inf in found(name, "Spin", 100)


SLOWER = ["disassemble", "box-close", "peg-insert-side", "push-wall", "stick-pull"]


@pytest.mark.parametrize(
    "name", ["assembly", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOWER)]
)
def test_no_long_object_passes_through_a_wall(name, request):
    assert max(found(name, "ObjectWalls", 3)) < 1
    request.getfixturevalue("no_tunnelling_guard")
    assert any(share > 1 for share in found(name, "ObjectWalls", 200))


def test_a_flung_object_is_slowed_to_its_cap():
    env = mb.make(mb.ML1("pick-place").train_tasks)
    env.reset()
    qvel = env._loop.slots.simulators[0].batch_of[0].physics.bind("qvel")
    qvel[0, robot.JOINTS] = 40
    env.step([0, 0, 0, 0])
    assert 5 < qvel[0, robot.JOINTS] <= robot.MAX_SPEED


def test_a_slippery_ring_is_not_shot_out_of_a_pinch(request):
    assert max(found("disassemble", "Speed", 3, friction=0.01)) <= 12
    request.getfixturevalue("no_tunnelling_guard")
    assert any(speed > 12 for speed in found("disassemble", "Speed", 50, friction=0.01))


@pytest.mark.parametrize(
    "name", ["push", "push-back", "push-wall", "coffee-push", "sweep", "sweep-into"]
)
def test_carrying_solves_the_families_that_are_named_for_pushing(name):
    def carrier(obs, rng):
        s = seen(obs[:, 0])
        far = np.linalg.norm((s.object - s.goal)[:, :2], axis=1, keepdims=True) > 0.02
        above = np.column_stack([s.goal[:, :2], np.full(len(far), 0.13)])
        low = far & (s.object[:, 2:] < 0.1)
        target = np.where(low, np.add(s.object, (0, 0, 0.1)), np.where(far, above, s.goal))
        return carry(s, target)[:, None]

    with mb.Sampler(mb.MT1(name, tasks_per_family=10).train_tasks, 10, 1, threads=1) as sampler:
        rollouts = sampler.collect(carrier)
    lifted = rollouts.obs[..., 6].max(axis=-1) > 0.1
    assert (rollouts.final_success & lifted).mean() >= 0.5
