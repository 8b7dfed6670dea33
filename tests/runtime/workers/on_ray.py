"""What only Ray has. test_ray.py runs this file."""

import contextlib
import json
import socket
import threading

import cloudpickle
import pytest
import ray

import metabench as mb
from metabench.runtime.workers import ray_actors, supervisor
from tests.runtime.workers.rigs import (
    PATIENCE,
    USERS_CODE,
    Trap,
    digest,
    in_form,
    noisy,
    running,
    undisturbed,
    wait_until,
    walk,
)


@pytest.mark.parametrize(("form", "spare"), [("one policy", 0), ("a policy per task", 1)])
def test_a_node_removed_during_a_collect_costs_no_data(
    cluster, open_sampler, tmp_path, form, spare
):
    gate = tmp_path / "gate"
    trap = Trap(tmp_path, lambda: wait_until(gate.exists))
    tasks, policy = walk(on_step=trap), in_form(form)
    expected = undisturbed(tasks, policy, 2)
    doomed = cluster.add_node(num_cpus=1)
    sampler = open_sampler(tasks, workers=3)
    spares = [cluster.add_node(num_cpus=1) for _ in range(spare)]

    def remove_the_node():
        wait_until(lambda: len(trap.victims()) == 3)
        cluster.remove_node(doomed, allow_graceful=False)
        wait_until(
            lambda: len(running(trap.victims())) == 2
        )  # An actor outlives its node a little.
        gate.touch()

    trap.arm(3)
    remover = threading.Thread(target=remove_the_node)
    remover.start()
    with pytest.warns(RuntimeWarning) as caught:
        seen = [digest(sampler.collect(policy)) for _ in range(2)]
    remover.join()
    sampler.close()
    for node in spares:
        cluster.remove_node(node)
    wait_until(lambda: sum(node["Alive"] for node in ray.nodes()) == 1)
    assert seen == expected
    messages = [str(warning.message) for warning in caught]
    assert sum("repeating its work" in message for message in messages) == 1
    assert sum("no CPUs left" in message for message in messages) == 1 - spare


def test_tasks_are_stored_once_and_each_policy_once_per_collect(open_sampler, monkeypatch):
    stored, put = [], ray.put
    monkeypatch.setattr(ray, "put", lambda value: (stored.append(value), put(value))[1])
    tasks, policies = walk(), [noisy, lambda obs, rng: noisy(-obs, rng)] * 2
    sampler = open_sampler(tasks)
    seen = [digest(sampler.collect(policies)), digest(sampler.submit(policies).result())]
    assert seen == undisturbed(tasks, policies, 2)
    assert cloudpickle.loads(stored[0]) == tasks
    assert len(stored) == 1 + 2 * 2
    rollouts = sampler.collect(policies)
    assert rollouts.obs.flags.writeable
    assert rollouts.agent_info["size"].flags.writeable


def test_more_cpus_than_exist_or_are_free_is_an_error(open_sampler, monkeypatch):
    with pytest.raises(mb.ConfigError, match=r"workers=3 .* has 2 CPUs"):
        open_sampler(walk(), workers=3)
    with pytest.raises(mb.ConfigError, match=r"workers=1 with 4 CPU each .* has 2 CPUs"):
        mb.Sampler(walk(), workers=1, threads=4, backend="ray")
    wait_until(lambda: ray.available_resources().get("CPU") == 2)
    first = open_sampler(walk(), workers=1)
    wait_until(lambda: ray.available_resources().get("CPU") == 1)
    monkeypatch.setattr(ray_actors, "BUSY_SECONDS", 0.2)
    with pytest.raises(mb.ConfigError, match="only 1 of the Ray cluster's 2 CPUs are free"):
        open_sampler(walk(), workers=2)
    first.close()
    wait_until(lambda: ray.available_resources().get("CPU") == 2)
    assert ray.is_initialized()


def test_an_actor_with_other_versions_never_samples(open_sampler, monkeypatch):
    monkeypatch.setattr(supervisor, "versions", lambda: {"metabench": "0.0.1", "mujoco": "2.0"})
    with pytest.raises(mb.WorkerError, match=r"worker 0 .* runs .*0\.0\.1.* same versions"):
        open_sampler(walk(), workers=1)


def test_a_node_without_metabench_is_named_as_the_cause(open_sampler, monkeypatch):
    class WithoutMetabench(ray_actors._make_actor_class()):
        def __init__(self, path):
            import sys

            super().__init__(path)
            sys.modules["metabench"] = None

    monkeypatch.setattr(ray_actors, "_make_actor_class", lambda: WithoutMetabench)
    with pytest.raises(mb.WorkerError, match=r"cannot run metabench \(ModuleNotFoundError"):
        open_sampler(walk(), workers=1)


def test_another_address_than_the_connected_one_is_refused(cluster):
    with pytest.raises(mb.ConfigError, match=f"connected to the Ray instance at {cluster.address}"):
        mb.Sampler(walk(), workers=1, backend="ray", address="local")


def test_an_address_is_joined_and_left_and_a_wrong_one_is_named(cluster, start_script):
    with contextlib.closing(socket.socket()) as deaf:
        deaf.bind(("127.0.0.1", 0))
        wrong = f"127.0.0.1:{deaf.getsockname()[1]}"
        script = start_script(f"""{USERS_CODE}
import pytest, ray
with pytest.raises(mb.ConfigError, match="cannot join a Ray cluster at address='{wrong}'"):
    main(backend="ray", address="{wrong}")
main(backend="ray", address="{cluster.address}")
assert not ray.is_initialized()

sampler = mb.Sampler(walk(), 4, 2, 1, backend="ray", address="{cluster.address}")
ray.shutdown()
with pytest.raises(mb.WorkerError, match="Ray was shut down"):
    sampler.collect(noisy)
sampler.close()
assert not ray.is_initialized()
""")
        out, err = script.communicate(timeout=PATIENCE)
    assert (script.returncode, out) == (0, "same: True\n"), err


def test_a_private_instance_is_shared_stays_on_loopback_and_ends_with_its_last_sampler(
    cluster, start_script, environment
):
    del environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"], environment["RAY_USAGE_STATS_ENABLED"]
    del environment["RAY_worker_niceness"]
    environment["RAY_ADDRESS"] = cluster.address
    script = start_script(f"""{USERS_CODE}
import json, psutil, ray
from ray._private import ray_constants, services

def probe(*arguments):
    raise AssertionError("Ray looked for its outside address")

services.node_ip_address_from_perspective = probe
switch = ray_constants.ENABLE_RAY_CLUSTER
with mb.Sampler(walk(), 4, 2, 1, backend="ray") as first:
    main(backend="ray")
    pids = first.worker_pids
    if not (child := os.fork()):
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    first.collect(noisy)
    assert first.worker_pids == pids
    assert psutil.Process(first.worker_pids[0]).nice() == psutil.Process().nice()
    assert ray.get_runtime_context().gcs_address != "{cluster.address}"
    family = psutil.Process().children(recursive=True)
    sockets, commands = [], []
    for process in [psutil.Process(), *family]:
        try:
            sockets += process.net_connections()
            commands += process.cmdline()
        except psutil.NoSuchProcess:
            pass
    hosts = {{end.ip for each in sockets for end in (each.laddr, each.raddr) if end}}
    print(json.dumps([sorted(hosts), commands]))
assert not ray.is_initialized()
assert ray_constants.ENABLE_RAY_CLUSTER == switch
assert "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER" not in os.environ
wait_until(lambda: not running([process.pid for process in family]))
""")
    out, err = script.communicate(timeout=PATIENCE)
    assert script.returncode == 0, err
    same, found = out.splitlines()
    hosts, commands = json.loads(found)
    assert same == "same: True"
    assert hosts
    assert set(hosts) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert not [word for word in commands if word.endswith("dashboard.py")]
