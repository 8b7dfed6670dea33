import dataclasses

import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import metabench as mb
from metabench.runtime.policies import RandomPolicy
from metabench.runtime.slots import LocalSlots

NOISY = {"mass": mb.Uniform(0.5, 2), "action_noise": 0.05, "observation_noise": 0.001}


def collect(tasks, experts, **settings):
    def random(obs, rng):
        return RandomPolicy(tasks)(obs, rng), {"value": rng.random(obs.shape[:-1])}

    with mb.Sampler(tasks, 10, 2, **settings) as sampler:
        batch = sampler.sample_tasks()
        policy = [mb.expert(task) for task in batch] if experts else random
        return sampler.collect(policy, batch, episodes=2)


@pytest.mark.parametrize(
    ("tasks", "experts", "randomize"),
    [
        (mb.MT10(horizon=60).train_tasks, True, None),
        (mb.ML45(horizon=25, random_init=True).train_tasks, False, NOISY),
        (mb.ML1("pick-place", horizon=3).train_tasks, False, None),
    ],
)
def test_scoring_late_gives_what_scoring_every_step_does(tasks, experts, randomize, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(LocalSlots, "_step")
        late = collect(tasks, experts, randomize=randomize)
    monkeypatch.setattr(LocalSlots, "scores_late", False)
    stepwise = collect(tasks, experts, randomize=randomize)
    assert late.success.any() == experts
    for field in dataclasses.fields(late):
        ours, theirs = getattr(late, field.name), getattr(stepwise, field.name)
        assert data_equivalence(ours, theirs, exact=True), field.name


@pytest.mark.parametrize(
    ("field", "value", "error", "message"),
    [
        ("mocap_pos", 0.5, mb.ProtocolError, "episode"),
        ("qvel", 1e30, mb.SimulationError, "slot 3 diverged"),
    ],
)
def test_a_collect_notices_what_happens_to_the_physics_mid_episode(
    field, value, error, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log.
    tasks = mb.ML1("pick-place", horizon=6).train_tasks
    calls = iter(range(6))

    def meddler(obs, rng):
        if next(calls) == 3:
            sampler._slots.simulators[0]._station_of[3].physics.bind(field)[3] = value
        return np.zeros((2, 2, 4))

    with mb.Sampler(tasks, 2, 2) as sampler:
        with pytest.raises(error, match=message):
            sampler.collect(meddler)
        assert sampler._slots.scores_late
