"""Tests that take `backend` run on processes, and run again on Ray inside test_ray.py's test run."""

import contextlib
import os
import subprocess
import sys
import textwrap

import pytest

import metabench as mb
from metabench.runtime.workers.ray_actors import on_loopback

ON_RAY = "METABENCH_TEST_ON_RAY" in os.environ


@pytest.fixture(scope="package", autouse=True)
def _cache_bytecode():
    """Hundreds of workers start here, and should not each compile the package."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        yield


@pytest.fixture(scope="session")
def cluster():
    """A Ray cluster of one node with two CPUs, which this process has joined as a user would."""
    assert ON_RAY, "Ray tests run through test_ray.py, which keeps them off the network"
    with on_loopback():
        import ray
        from ray.cluster_utils import Cluster

        quick_to_miss_a_node = {
            "health_check_initial_delay_ms": 0,
            "health_check_period_ms": 500,
            "health_check_failure_threshold": 3,
        }
        head = {"num_cpus": 2, "include_dashboard": False, "_system_config": quick_to_miss_a_node}
        cluster = Cluster(initialize_head=True, head_node_args=head)
    ray.init(address=cluster.address, log_to_driver=False)
    yield cluster
    ray.shutdown()
    cluster.shutdown()


@pytest.fixture
def backend(request):
    """The Sampler's arguments that choose where workers run."""
    if not ON_RAY:
        return {}
    return {"backend": "ray", "address": request.getfixturevalue("cluster").address}


@pytest.fixture(params=["one policy", "a policy per task"])
def form(request):
    return request.param


@pytest.fixture
def open_sampler(backend):
    """Makes Samplers of 4 tasks × 2 environments on 2 workers, and closes them afterwards."""
    with contextlib.ExitStack() as stack:

        def make(tasks, workers=2, **options):
            sampler = mb.Sampler(tasks, 4, 2, workers, threads=1, **backend, **options)
            return stack.enter_context(sampler)

        yield make


@pytest.fixture
def environment(request):
    """The variables under which another Python finds this checkout and its tests."""
    return {**os.environ, "PYTHONPATH": str(request.config.rootpath)}


@pytest.fixture
def start_script(tmp_path, environment):
    """Starts a user's script as a terminal would: in a process group of its own."""
    started = []

    def start(code, *flags, from_stdin=False):
        script = tmp_path / "script.py"
        script.write_text(
            "import os, sys, time\nimport metabench as mb\nfrom tests.runtime.workers.rigs import *\n"
            + textwrap.dedent(code)
        )
        with script.open() as text:
            process = subprocess.Popen(
                [sys.executable, "-u", *flags, "-" if from_stdin else script],
                stdin=text if from_stdin else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                cwd=tmp_path,
                env=environment,
                start_new_session=True,
            )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.kill()
