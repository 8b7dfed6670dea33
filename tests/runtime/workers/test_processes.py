"""Workers as local processes: how they start, what they are sent, and what bounds recovery."""

import copy
import ctypes
import importlib.util
import multiprocessing.connection
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import cloudpickle
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import metabench as mb
from metabench.runtime.workers import processes, protocol, supervisor
from metabench.runtime.workers.processes import ProcessLink
from tests.runtime.workers.rigs import (
    PATIENCE,
    USERS_CODE,
    Trap,
    die,
    digest,
    hang,
    noisy,
    running,
    undisturbed,
    wait_until,
    walk,
)

pytestmark = pytest.mark.skipif(os.name != "posix", reason="faults are planted with POSIX signals")


def needs(*modules):
    missing = [name for name in modules if not importlib.util.find_spec(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {missing}")


@pytest.mark.parametrize(
    ("ending", "from_stdin"),
    [
        pytest.param("if __name__ == '__main__':\n    main()", False, id="guarded"),
        pytest.param("main()", False, id="unguarded"),
        pytest.param("main()", True, id="stdin"),
        pytest.param("os.chdir('/'); main()", False, id="after-chdir"),
        pytest.param(
            "import jax.numpy as jnp\nGAIN = float(jnp.ones(3).mean())\nmain()",
            False,
            id="after-jax",
            marks=needs("jax"),
        ),
    ],
)
def test_workers_start_from_any_script_and_get_what_it_defines(start_script, ending, from_stdin):
    script = start_script(f"print('began')\n{USERS_CODE}\n{ending}\n", from_stdin=from_stdin)
    assert script.communicate(timeout=PATIENCE) == ("began\nsame: True\n", "")


@needs("ipykernel", "jupyter_client")
def test_a_notebook_starts_workers_and_goes_on_after_an_interrupt(tmp_path, environment):
    from jupyter_client import KernelManager

    manager = KernelManager(
        transport="ipc", ip=str(tmp_path / "k"), connection_file=str(tmp_path / "kernel.json")
    )
    manager.kernel_spec.argv = [sys.executable, "-m", "ipykernel", "-f", "{connection_file}"]
    manager.start_kernel(cwd=tmp_path, env={**environment, "IPYTHONDIR": str(tmp_path)})
    client = manager.client()
    client.start_channels()

    def run(cell):
        shown = []
        reply = client.execute_interactive(
            cell, timeout=PATIENCE, output_hook=lambda m: shown.append(m["content"].get("text", ""))
        )
        assert reply["content"]["status"] == "ok", reply["content"]
        return "".join(shown)

    try:
        client.wait_for_ready(PATIENCE)
        run("import time, metabench as mb\nfrom tests.runtime.workers.rigs import *\n" + USERS_CODE)
        assert run("main()") == "same: True\n"
        run(
            "trap = Trap('.', hang); tasks = walk(on_step=trap)\n"
            "expected = undisturbed(tasks, noisy)\n"
            "sampler = mb.Sampler(tasks, 4, 2, 2); trap.arm()"
        )
        client.execute("sampler.collect([noisy] * 4)", stop_on_error=False)
        wait_until(Trap(tmp_path, None).victims)
        manager.interrupt_kernel()
        assert client.get_shell_msg(timeout=PATIENCE)["content"]["ename"] == "KeyboardInterrupt"
        assert run("print([digest(sampler.collect(noisy))] == expected)") == "True\n"
        pids = [int(word) for word in run("print(*sampler.worker_pids)").split()]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    wait_until(lambda: not running(pids))


def test_the_task_set_is_sent_once_and_then_only_which_task(monkeypatch):
    sent, send = [], ProcessLink.send
    monkeypatch.setattr(ProcessLink, "send", lambda *call: (sent.append(call[1]), send(*call)))
    tasks = mb.ML1("point-nav", horizon=3).train_tasks
    with mb.Sampler(tasks, 4, 2, workers=2) as sampler:
        sampler.collect(lambda obs, rng: obs[..., :2])
        sampler.collect([lambda obs, rng: obs[..., :2]] * 4)
    carrying = [type(each) for each in sent if b"point-nav" in cloudpickle.dumps(each)]
    assert carrying == [protocol.Build] * 2
    assert {protocol.Starts, protocol.Step, protocol.Request} < set(map(type, sent))


def test_a_worker_with_other_versions_never_samples(monkeypatch):
    monkeypatch.setattr(supervisor, "versions", lambda: {"metabench": "0.0.1", "mujoco": "2.0"})
    with pytest.raises(mb.WorkerError, match=r"worker 0 .* runs .*0\.0\.1.* same versions"):
        mb.Sampler(walk(), 4, 2, workers=1)


def test_a_crash_loop_stops_before_max_restarts_and_names_the_signal(tmp_path, capfd):
    def segfault():
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)

    trap = Trap(tmp_path, segfault)
    tasks = walk(on_step=trap)
    with mb.Sampler(tasks, 4, 2, workers=1, max_restarts=100) as sampler:
        trap.arm(100)
        with pytest.warns(RuntimeWarning), pytest.raises(mb.WorkerError, match=r"SIGSEGV.*5 times"):
            sampler.collect(noisy)
        assert len(trap.victims()) == 5
        assert "in segfault" in capfd.readouterr().err
        trap.disarm()
        assert [digest(sampler.collect(noisy))] == undisturbed(tasks, noisy)


def test_max_restarts_zero_turns_recovery_off(tmp_path):
    trap = Trap(tmp_path, lambda: os._exit(3))
    with mb.Sampler(walk(on_step=trap), 4, 2, workers=1, max_restarts=0) as sampler:
        trap.arm()
        with pytest.raises(mb.WorkerError, match=r"exited with status 3.*max_restarts=0"):
            sampler.collect(noisy)
        assert sampler.worker_pids == [None]


def test_a_mujoco_worker_is_replayed_exactly_in_a_later_episode():
    tasks = mb.ML1("pick-place", horizon=15, random_init=True).train_tasks
    pids, steps = [], iter(range(1000))

    def policy(obs, rng):
        if next(steps) in (40, 55) and pids:
            os.kill(pids.pop(), signal.SIGKILL)
        return rng.uniform(-1, 1, (*obs.shape[:2], 4))

    with mb.Sampler(tasks, 4, 2, workers=2, threads=1) as sampler:
        pids += sampler.worker_pids
        with pytest.warns(RuntimeWarning) as caught:
            seen = [digest(sampler.collect(policy, episodes=2)) for _ in range(2)]
    assert len(caught) == 2
    assert seen == undisturbed(tasks, policy, 2, episodes=2)


@pytest.mark.parametrize("remembers", [False, True])
def test_a_wrapped_environment_is_replayed_unless_it_remembers_earlier_episodes(remembers):
    class Dice(gymnasium.Env):
        action_space = spaces.Discrete(3)
        observation_space = spaces.Dict(
            face=spaces.MultiBinary(1), total=spaces.Box(0, 999, (1,), float)
        )
        total = 0.0

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.total *= remembers
            return self.step(0)[0], {}

        def step(self, action):
            self.total += action + self.np_random.random()
            obs = {"face": np.array([action % 2], np.int8), "total": np.array([self.total])}
            return obs, 0.0, self.np_random.random() < 0.1, False, {}

    mb.from_gymnasium("dice", Dice, {"bias": mb.Uniform(0, 1)}, lambda env, task: None, horizon=8)
    tasks, doomed = mb.ML1("dice", random_init=True).train_tasks, []

    def policy(obs, rng):
        if doomed and (pid := doomed.pop(0)):
            os.kill(pid, signal.SIGKILL)
        return rng.integers(3, size=(4, 2))

    with mb.Sampler(tasks, 4, 2, workers=1) as sampler:
        seen = [digest(sampler.collect(policy, episodes=3))]
        doomed += [None] * 3 + sampler.worker_pids
        if remembers:
            with pytest.warns(RuntimeWarning), pytest.raises(mb.WorkerError, match="not replay"):
                sampler.collect(policy, episodes=3)
        else:
            with pytest.warns(RuntimeWarning):
                seen.append(digest(sampler.collect(policy, episodes=3)))
            assert seen == undisturbed(tasks, policy, 2, episodes=3)


def test_a_second_interrupt_during_the_cleaning_up_leaves_no_stale_reply():
    tasks = walk()
    expected = undisturbed(tasks, noisy)
    with mb.Sampler(tasks, 4, 2, workers=1) as sampler, pytest.MonkeyPatch.context() as patch:

        def interrupt(*arguments):
            raise KeyboardInterrupt

        patch.setattr(ProcessLink, "receive", interrupt)
        patch.setattr(supervisor.Supervisor, "_kill", interrupt)
        with pytest.raises(KeyboardInterrupt):
            sampler.collect([noisy] * 4)
        patch.undo()
        assert [digest(sampler.collect(noisy))] == expected


def test_a_fork_of_a_killed_parent_keeps_no_worker_alive(start_script):
    script = start_script("""
        sampler = mb.Sampler(walk(), 4, 2, workers=1)
        if fork := os.fork():
            sampler.collect(noisy)
            print(fork, *sampler.worker_pids)
        time.sleep(1000)
    """)
    fork, worker = map(int, script.stdout.readline().split())
    try:
        script.kill()
        wait_until(lambda: not running([worker]), 30)
    finally:
        os.kill(fork, signal.SIGKILL)


def test_what_a_lost_worker_has_started_ends_with_it(tmp_path):
    def start_a_simulator_and_die():
        simulator = subprocess.Popen(["sleep", "100"])
        (tmp_path / "pid").write_text(str(simulator.pid))
        die()

    trap = Trap(tmp_path, start_a_simulator_and_die)
    with mb.Sampler(walk(on_step=trap), 4, 2, workers=1) as sampler:
        trap.arm()
        with pytest.warns(RuntimeWarning):
            sampler.collect(noisy)
        wait_until(lambda: not running([int((tmp_path / "pid").read_text())]), 30)


def test_close_ends_a_worker_that_is_stopped():
    sampler = mb.Sampler(walk(), 4, 2, workers=1)
    pids = sampler.worker_pids
    os.kill(pids[0], signal.SIGSTOP)
    sampler.close()
    assert not running(pids)


@pytest.mark.parametrize(("fault", "fate"), [(die, "SIGKILL"), (hang, "timeout=2 s")])
def test_a_vector_env_raises_in_step_and_resets_with_the_same_tasks(tmp_path, fault, fate):
    trap = Trap(tmp_path, fault)
    tasks, actions = walk(on_step=trap), np.full((4, 2), 0.5)
    with mb.make_vec(tasks, 4, workers=2, timeout=2) as envs, mb.make_vec(tasks, 4) as reference:
        for each in (envs, reference):
            each.set_task(tasks[3:7])
        envs.reset(seed=0)
        trap.arm()
        for _ in range(4):
            envs.step(actions)
        with pytest.raises(mb.WorkerError, match=rf"{fate}.*Call reset\(\)"):
            envs.step(actions)
        with pytest.raises(mb.ResetNeeded):
            envs.step(actions)
        np.testing.assert_equal(envs.reset(seed=1), reference.reset(seed=1))
        np.testing.assert_equal(envs.step(actions), reference.step(actions))


def test_a_copy_of_a_vector_env_has_workers_of_its_own_in_mid_episode():
    actions = np.full((4, 2), 0.5)
    with mb.make_vec(walk(), 4, workers=1) as envs:
        envs.reset(seed=0)
        envs.step(actions)
        with copy.deepcopy(envs) as twin:
            assert twin.worker_pids != envs.worker_pids
            np.testing.assert_equal(twin.step(actions), envs.step(actions))


def test_without_ray_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    before = dict(os.environ)
    with pytest.raises(mb.DependencyError, match=r"\[ray\]"):
        mb.Sampler(walk(), 4, 2, workers=1, backend="ray")
    assert dict(os.environ) == before


def test_waiting_for_many_workers_keeps_to_the_limit_of_windows(monkeypatch):
    real = multiprocessing.connection.wait

    def limited(pipes, timeout):
        assert len(pipes) < 63
        return real(pipes, timeout)

    monkeypatch.setattr(multiprocessing.connection, "wait", limited)
    pairs = [multiprocessing.Pipe() for _ in range(130)]
    links = [SimpleNamespace(channel=SimpleNamespace(pipe=ours)) for ours, _ in pairs]
    for number in (3, 64, 129):
        pairs[number][1].send_bytes(b"")
    assert processes._wait_in_groups(links, 1) == [links[3], links[64], links[129]]
