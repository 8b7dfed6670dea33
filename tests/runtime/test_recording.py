import numpy as np
import pytest

import metabench as mb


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
            sampler._slots.simulators[0].batch_of[3].physics.bind(field)[3] = value
        return np.zeros((2, 2, 4))

    with mb.Sampler(tasks, 2, 2) as sampler, pytest.raises(error, match=message):
        sampler.collect(meddler)
