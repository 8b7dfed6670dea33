"""A worker's math libraries keep to its share of the CPUs."""

import os

import numpy as np

import metabench as mb
from tests.runtime.workers.rigs import walk

VARIABLES = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"]


def test_every_blas_is_told_the_workers_threads(monkeypatch):
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)

    def policy(obs, rng):
        threads = [[int(os.environ[name]) for name in VARIABLES]]
        return np.zeros((1, 2)), {"threads": np.array(threads)}

    with mb.Sampler(walk(), 1, 1, workers=1, threads=1) as sampler:
        assert (sampler.collect([policy]).agent_info["threads"] == 1).all()
