"""Ray is tested in a test run of its own, with no network but loopback where that is allowed."""

import importlib.util
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def network_namespace():
    """The words to put before a command so that it runs in a new namespace; none if that is refused."""
    if shutil.which("unshare") and shutil.which("ip"):
        for flags in ("-n", "-rn"):
            words = ["unshare", flags, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
            if subprocess.run([*words, "true"], capture_output=True).returncode == 0:
                return words
    return []


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the extra ray")
@pytest.mark.timeout(900)
@pytest.mark.slow
def test_the_faults_and_rays_own_cases_on_a_cluster(environment, request):
    with tempfile.TemporaryDirectory() as folder:  # Short, since Ray puts sockets in it.
        settings = {
            "METABENCH_TEST_ON_RAY": "1",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",  # Or other tests on this machine starve the actors.
            "RAY_TMPDIR": folder,
        }
        options = ["-v", "--durations=8", "-p", "no:cacheprovider", "-W", "ignore::ResourceWarning"]
        forks = f"{HERE}/test_forks.py::test_a_child_leaves_a_samplers_workers_alone"
        again = ["test_faults.py", "test_wrappers.py", *HERE.glob("test_*_on_workers.py")]
        files = [*(HERE / name for name in again), forks, HERE / "on_ray.py"]
        run = subprocess.run(
            [*network_namespace(), sys.executable, "-m", "pytest", *options, *files],
            cwd=request.config.rootpath,
            env={**environment, **settings},
        )
    assert run.returncode == 0, "see the captured output"
