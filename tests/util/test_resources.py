"""A container's limits are found in either cgroup version, at any level above the process."""

import os
import sys

import proclimits
import pytest

import metabench as mb
from metabench._util.resources import check_fits, usable_cpus

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")

LEVELS = ("", "job", "job/step")


def limit_files(version, cpus, memory):
    if version == 2:
        return {
            "cpu.max": f"{round(cpus * 100_000) if cpus else 'max'} 100000",
            "memory.max": memory or "max",
            "memory.current": 1000,
            "memory.stat": "inactive_file 0",
        }
    return {
        "cpu.cfs_quota_us": round(cpus * 100_000) if cpus else -1,
        "cpu.cfs_period_us": 100_000,
        "memory.limit_in_bytes": memory or 2**63 - 4096,
        "memory.usage_in_bytes": 1000,
        "memory.stat": "total_inactive_file 0",
    }


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def confine(request, tmp_path, monkeypatch):
    """Puts this process in /job/step on 16 CPUs, with `(cpus, memory)` for each of `LEVELS`."""
    version, mount = request.param, tmp_path / "cgroup"
    kind = "cgroup2 cgroup2 rw" if version == 2 else "cgroup cgroup rw,cpu,memory"
    system = {
        "_PROC_SELF_CGROUP": "0::/job/step" if version == 2 else "3:cpu,memory:/job/step",
        "_PROC_SELF_MOUNTINFO": f"30 20 0:30 / {mount} rw - {kind}",
        "_SYS_CPU_ONLINE": "0-15",
    }
    for name, text in system.items():
        (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(f"proclimits._cgroup.{name}", tmp_path / name)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(12)))

    def write(*limits):
        for level, (cpus, memory) in zip(LEVELS, limits, strict=True):
            (mount / level).mkdir(parents=True)
            for name, text in limit_files(version, cpus, memory).items():
                (mount / level / name).write_text(f"{text}\n")
        proclimits.clear_cache()

    yield write
    proclimits.clear_cache()


@pytest.mark.parametrize("tightest", range(len(LEVELS)))
def test_the_tightest_level_sets_both_limits(confine, tightest):
    limits = [(8, 9 * 10**8)] * len(LEVELS)
    limits[tightest] = (3.5, 5 * 10**8)
    confine(*limits)
    assert usable_cpus() == 3
    check_fits(5 * 10**8, "this", "")
    with pytest.raises(mb.ConfigError, match=r"need 0\.6 GB, and this process may use 0\.5 GB"):
        check_fits(6 * 10**8, "this", "")


def test_without_limits_the_affinity_and_the_machine_decide(confine):
    confine(*[(None, None)] * len(LEVELS))
    assert usable_cpus() == 12
    check_fits(10**9, "this", "")
    with pytest.raises(mb.ConfigError, match="may use"):
        check_fits(10**15, "this", "")


def test_a_sampler_in_a_small_container_gets_one_cpu_and_refuses_a_large_collect(confine):
    confine((None, None), (0.5, 2 * 10**8), (None, None))
    assert usable_cpus() == 1
    with (
        mb.Sampler(mb.ML1("point-nav").train_tasks, 2, 2) as sampler,
        pytest.raises(mb.ConfigError, match=r"may use 0\.2 GB of memory\. Collect fewer"),
    ):
        sampler.collect(lambda obs, rng: obs[..., :2], episodes=10_000)
