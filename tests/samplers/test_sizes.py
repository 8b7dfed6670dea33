"""Absurd sizes are refused before anything is started or allocated."""

import subprocess
import sys

import pytest

import metabench as mb

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")

SCRIPT = """
import resource, subprocess, pytest, metabench as mb
resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2)
subprocess.Popen = None  # No worker, and no Ray, may start.
point, suite = mb.ML1("point-nav").train_tasks, mb.ML10().train_tasks
def collect(tasks=point, episodes=1):
    mb.Sampler(tasks).collect(lambda obs, rng: 1 / 0, episodes=episodes)
def render(envs):
    envs.reset()
    envs.render()
for huge in (10**7, 10**9, 2**63, 10**400):
    for call, named in [
        (lambda: mb.Sampler(point, world_size=huge), "world_size"),
        (lambda: mb.Sampler(point, meta_batch_size=huge), "meta_batch_size"),
        (lambda: mb.Sampler(point, envs_per_task=huge), "environments"),
        (lambda: mb.Sampler(point, envs_per_task=huge, workers=1, backend="ray"), "environments"),
        (lambda: mb.Sampler(point, workers=huge, backend="ray"), "workers"),
        (lambda: mb.Sampler(point, threads=huge), "threads"),
        (lambda: mb.make_vec(point, huge), "environments"),
        (lambda: mb.make(point).sample_tasks(huge), "tasks"),
        (lambda: mb.make(point, "rgb_array", width=huge), "width"),
        (lambda: mb.ML1("bandit", arms=huge), "arms"),
        (lambda: collect(episodes=huge), "episodes"),
        (lambda: collect(point.replace(horizon=huge)), "steps|horizon"),
    ]:
        with pytest.raises(mb.ConfigError, match=named):
            call()
for call in [
    lambda: mb.make_vec(point, 1000, workers=1000),
    lambda: mb.make_vec(suite, 10**6),
    lambda: collect(episodes=3000),
    lambda: render(mb.make_vec(point, 100, render_mode="rgb_array", width=9999, height=9999)),
]:
    with pytest.raises(mb.ConfigError, match="may use 4.0 GB"):
        call()
"""


def test_absurd_sizes_get_our_error_and_never_a_memory_error():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_ten_million_environments_are_refused_however_large_the_machine(monkeypatch):
    monkeypatch.setattr("metabench.runtime.workers.pool.check_fits", lambda *arguments: None)
    with pytest.raises(mb.ConfigError, match="environments must be 5,000,000 at most"):
        mb.make_vec(mb.ML1("point-nav").train_tasks, 10**7)
