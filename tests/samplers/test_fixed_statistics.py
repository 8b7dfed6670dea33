import numpy as np
import pytest

import metabench as mb

TASKS = mb.ML1("point-nav", horizon=5).train_tasks


def towards(x):
    return lambda obs, rng: np.full((*obs.shape[:-1], 2), x)


def test_normalisers_stay_fixed_in_the_block_and_then_learn_from_all_of_it():
    held, free = (mb.Sampler(TASKS, 2, 2, wrappers=["normalize_observation"]) for _ in range(2))
    with held.fixed_statistics():
        for x in (1.0, 0.5):
            assert held.collect(towards(x)).obs[0, 0, 1, 0] == pytest.approx(0.1 * x)
            free.collect(towards(x))
    assert held.steps == free.steps
    for name in ("count", "mean", "variance"):
        np.testing.assert_allclose(*(getattr(each.wrappers[0], name) for each in (held, free)))


def test_a_block_that_raises_teaches_nothing_and_no_state_is_taken_inside_one():
    with mb.Sampler(TASKS, 2, 2, wrappers=["normalize_observation"]) as sampler:
        with pytest.raises(mb.ConfigError, match="cannot give its state inside"):  # noqa: PT012, SIM117
            with sampler.fixed_statistics():
                sampler.collect(towards(1.0))
                sampler.state_dict()
        assert sampler.state_dict()["wrappers"][0]["count"] == 0
        sampler.collect(towards(1.0))
        assert sampler.wrappers[0].count > 0
