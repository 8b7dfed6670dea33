import numpy as np
import pytest

import metabench as mb


def test_a_collect_notices_a_goal_that_moves_in_mid_episode():
    tasks = mb.ML1("pick-place", horizon=6).train_tasks
    calls = iter(range(6))

    def meddler(obs, rng):
        if next(calls) == 3:
            sampler._slots.simulators[0].batch_of[3].physics.bind("mocap_pos")[3] = 0.5
        return np.zeros((2, 2, 4))

    with mb.Sampler(tasks, 2, 2) as sampler, pytest.raises(mb.ProtocolError, match="episode"):
        sampler.collect(meddler)
