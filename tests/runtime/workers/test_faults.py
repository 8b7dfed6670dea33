"""The faults that a Sampler's workers can have. test_ray.py runs this file again on Ray."""

import contextlib
import os
import signal
import threading
import warnings
from concurrent.futures import CancelledError
from pathlib import Path

import numpy as np
import psutil
import pytest

import metabench as mb
from tests.runtime.workers.rigs import (
    PATIENCE,
    Trap,
    die,
    digest,
    hang,
    in_form,
    noisy,
    running,
    undisturbed,
    wait_until,
    walk,
)

pytestmark = pytest.mark.skipif(os.name != "posix", reason="faults are planted with POSIX signals")

FORMS = ("one policy", "a policy per task")


def broken_factory():
    raise FileNotFoundError(2, "no such model", "arm.xml")


def notes(caught):
    return "\n".join(caught.value.__notes__)


def test_a_factory_that_raises_at_once_gives_its_exception(open_sampler, tmp_path):
    trap = Trap(tmp_path, broken_factory)
    trap.arm()
    with pytest.raises(FileNotFoundError, match="no such model") as caught:
        open_sampler(walk(on_build=trap))
    assert caught.value.filename == "arm.xml"
    assert "in broken_factory" in notes(caught)
    wait_until(lambda: not running(trap.victims()))


def test_a_factory_that_raises_in_a_replacement_gives_its_exception(open_sampler, tmp_path):
    trap = Trap(tmp_path, broken_factory)
    tasks = walk(on_build=trap)
    sampler = open_sampler(tasks, workers=1)
    trap.arm()
    os.kill(sampler.worker_pids[0], signal.SIGKILL)
    with pytest.warns(RuntimeWarning), pytest.raises(FileNotFoundError) as caught:
        sampler.collect(noisy)
    assert "in broken_factory" in notes(caught)
    assert [digest(sampler.collect(noisy))] == undisturbed(tasks, noisy)


def test_exceptions_keep_their_type_and_traceback_and_are_never_retried(open_sampler, tmp_path):
    class TwoArguments(Exception):
        def __init__(self, joint, angle):
            super().__init__(f"{joint} bent by {angle}")
            self.joint = joint

    def faulty_code():
        match (tmp_path / "kind").read_text():
            case "plain":
                raise KeyError("elbow")
            case "arguments":
                raise TwoArguments("elbow", 3)
            case "unpicklable":
                raise ValueError("elbow", threading.Lock())

    trap = Trap(tmp_path, faulty_code)
    tasks = walk(on_step=trap)
    sampler = open_sampler(tasks, workers=1)
    pids = sampler.worker_pids
    policies = [noisy, [noisy] * 4, [lambda obs, rng: faulty_code()] * 4]
    kinds = {"plain": KeyError, "arguments": TwoArguments, "unpicklable": mb.WorkerError}
    for kind, expected in kinds.items():
        (tmp_path / "kind").write_text(kind)
        for policy in policies:
            trap.arm()  # There is one ticket, so a retry would succeed and hide the exception.
            with pytest.raises(expected) as caught:
                sampler.collect(policy)
            trap.disarm()
            assert type(caught.value) is expected
            assert "elbow" in str(caught.value)
            assert "Raised in worker 0" in notes(caught)
            assert "in faulty_code" in notes(caught)
            assert kind != "arguments" or caught.value.joint == "elbow"
    assert sampler.worker_pids == pids
    assert [digest(sampler.collect(noisy))] == undisturbed(tasks, noisy)


def test_an_exception_does_not_wait_for_a_worker_that_is_stuck(open_sampler, tmp_path):
    trap, tasks = Trap(tmp_path, hang), walk()
    sampler = open_sampler(tasks, timeout=None)

    def stick(obs, rng):
        trap()

    def fail(obs, rng):
        wait_until(trap.victims)
        raise ZeroDivisionError

    trap.arm()
    with pytest.raises(ZeroDivisionError):
        sampler.collect([stick, stick, fail, fail])
    wait_until(lambda: not running(trap.victims()))
    assert [digest(sampler.collect(noisy))] == undisturbed(tasks, noisy)


def test_a_policy_that_cannot_be_pickled_is_refused_before_anything_is_sent(open_sampler, tmp_path):
    trap, lock = Trap(tmp_path, lambda: None), threading.Lock()
    tasks = walk(on_step=trap)
    expected = undisturbed(tasks, [noisy] * 4)
    sampler = open_sampler(tasks)
    pids = sampler.worker_pids
    trap.arm()
    with pytest.raises(mb.ConfigError, match=r"policy 3 cannot be pickled.*lock"):
        sampler.collect([noisy, noisy, noisy, lambda obs, rng: lock])
    assert not trap.victims()
    assert [digest(sampler.collect([noisy] * 4))] == expected
    assert sampler.worker_pids == pids


def test_a_dead_worker_costs_one_warning_and_disturbs_no_other(open_sampler, tmp_path, form):
    trap = Trap(tmp_path, die)
    tasks = walk(on_step=trap)
    options = {
        "wrappers": ["rl2", "normalize_observation", "normalize_reward"],
        "randomize": {"action_noise": mb.Uniform(0, 0.1)},
    }
    policy = in_form(form, lambda obs, rng: noisy(obs[..., :2], rng))
    sampler = open_sampler(tasks, **options)
    pids = sampler.worker_pids
    seen = [digest(sampler.collect(policy, episodes=2))]
    trap.arm()
    with pytest.warns(RuntimeWarning, match="repeating its work") as caught:
        seen.append(digest(sampler.collect(policy, episodes=2)))
    seen.append(digest(sampler.collect(policy, episodes=2)))
    assert seen == undisturbed(tasks, policy, 3, episodes=2, **options)
    assert [each.filename for each in caught if each.category is RuntimeWarning] == [__file__]
    assert list(set(pids) - set(sampler.worker_pids)) == trap.victims()
    assert sampler.report().ok


def test_a_worker_that_hangs_is_replaced_after_the_timeout(open_sampler, tmp_path, form):
    trap, policy = Trap(tmp_path, hang), in_form(form)
    tasks = walk(on_step=trap)
    sampler = open_sampler(tasks, workers=1, timeout=2)
    trap.arm()
    with pytest.warns(RuntimeWarning, match="did not answer within timeout=2 s"):
        rollouts = sampler.collect(policy)
    assert [digest(rollouts)] == undisturbed(tasks, policy)
    assert trap.victims()
    wait_until(lambda: not running(trap.victims()))


def test_close_returns_while_a_worker_is_stuck(open_sampler, tmp_path):
    trap = Trap(tmp_path, hang)
    sampler = open_sampler(walk(on_step=trap), timeout=None)
    pids = sampler.worker_pids
    trap.arm()
    future = sampler.submit([noisy] * 4)
    wait_until(trap.victims)
    sampler.close()
    with pytest.raises(CancelledError):
        future.result(PATIENCE)
    wait_until(lambda: not running(pids))


def test_a_worker_that_dies_again_and_again_is_given_up(open_sampler, tmp_path, backend):
    trap = Trap(tmp_path, die)
    sampler = open_sampler(walk(on_step=trap), workers=1, max_restarts=1)
    tasks = sampler.sample_tasks()
    trap.arm(5)
    with pytest.warns(RuntimeWarning), pytest.raises(mb.WorkerError) as caught:
        sampler.collect(noisy, tasks)
    fate = "lost by Ray" if backend else "killed by SIGKILL"
    for part in ("worker 0", fate, "max_restarts=1", *(str(task.id) for task in tasks)):
        assert part in str(caught.value)
    with pytest.raises(mb.WorkerError, match="max_restarts=1"):
        sampler.collect(noisy, tasks)
    assert len(trap.victims()) == 2
    assert sampler.state_dict()["collects"] == 0


def test_an_episode_that_diverges_ends_alone_as_it_does_without_workers(open_sampler, form):
    culprit = walk()[5]

    def diverge(state):
        chosen = (state["goal"] == culprit.goal).all(axis=1) & (state["time"] == 4)
        state["position"][chosen] = np.nan

    tasks = walk(on_step=diverge)
    rollouts = open_sampler(tasks).collect(in_form(form), tasks[2:6])
    assert rollouts.diverged.tolist() == [[False, False]] * 3 + [[True, True]]
    with mb.Sampler(tasks, 4, 2) as here:
        assert digest(rollouts) == digest(here.collect(in_form(form), tasks[2:6]))


def test_frequent_divergence_is_judged_over_all_workers(open_sampler, form):
    def diverge(state):
        state["position"][state["time"] == 4] = np.nan

    tasks = walk(on_step=diverge)
    sampler = open_sampler(tasks)
    with pytest.raises(mb.SimulationError, match=f"8 of 8 episodes.* step 4 .* {tasks[2].id}"):
        sampler.collect(in_form(form), tasks[2:6])
    assert sampler.steps == 0


def test_an_environment_that_does_not_replay_is_reported_and_never_spliced(open_sampler, tmp_path):
    trap = Trap(tmp_path, die)

    def unseeded(state):
        state["position"] += np.random.default_rng().normal(size=state["position"].shape)
        trap(state)

    sampler = open_sampler(walk(on_step=unseeded), workers=1)
    trap.arm()
    with pytest.warns(RuntimeWarning), pytest.raises(mb.WorkerError, match="not replay exactly"):
        sampler.collect(noisy)
    assert sampler.steps == 0
    assert sampler.collect(noisy).valid.any()


def test_ctrl_c_gives_one_keyboard_interrupt_and_the_next_collect_is_fresh(
    start_script, backend, tmp_path
):
    script = start_script(f"""
        trap = Trap({str(tmp_path)!r}, lambda: time.sleep(1000))
        tasks = walk(on_step=trap)
        expected = undisturbed(tasks, noisy)
        with mb.Sampler(tasks, 4, 2, 2, **{backend}) as sampler:
            print(*sampler.worker_pids)
            trap.arm()
            try:
                sampler.collect(noisy)
            except KeyboardInterrupt:
                print([digest(sampler.collect(noisy))] == expected, *sampler.worker_pids)
            trap.arm()
            sampler.collect([noisy] * 4)
    """)
    trap = Trap(tmp_path, None)
    for interrupts in (1, 2):
        wait_until(lambda n=interrupts: len(trap.victims()) == n or script.poll() is not None)
        os.killpg(script.pid, signal.SIGINT)
    out, err = script.communicate(timeout=PATIENCE)
    assert "True" in out.split()
    assert (err.count("Traceback"), err.count("KeyboardInterrupt")) == (1, 1), err
    wait_until(lambda: not running([int(word) for word in out.split() if word.isdigit()]))


def test_a_killed_parent_leaves_nothing_even_with_a_worker_stuck(start_script, backend, tmp_path):
    options = {"backend": "ray"} if backend else {}  # A private instance has to go too.
    script = start_script(f"""
        from metabench._util.resources import usable_cpus

        trap = Trap({str(tmp_path)!r}, hang)
        sampler = mb.Sampler(walk(on_step=trap), 4, 2, min(2, usable_cpus()), **{options})
        print(*sampler.worker_pids)
        trap.arm()
        sampler.collect(noisy)
    """)
    wait_until(Trap(tmp_path, None).victims)
    family = psutil.Process(script.pid).children(recursive=True)
    workers = [psutil.Process(int(pid)) for pid in script.stdout.readline().split()]
    mapped = {each.path for worker in workers for each in worker.memory_maps()}
    script.kill()
    try:
        wait_until(lambda: not running([worker.pid for worker in workers]), 30)
    finally:
        for process in family:  # Two agents of Ray's own would wait a minute for their head node.
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    assert not [path for path in mapped if path.startswith("/dev/shm/") and Path(path).exists()]


def test_closing_twice_or_after_an_error_leaks_nothing(open_sampler, backend):
    me = psutil.Process()
    before = me.num_fds(), threading.active_count()
    sampler = open_sampler(walk())
    pids = sampler.worker_pids
    with pytest.raises(ZeroDivisionError):
        sampler.submit([lambda obs, rng: 1 / 0] * 4).result()
    sampler.close()
    sampler.close()
    wait_until(lambda: not running(pids))
    if not backend:  # Ray's own connections come and go.
        wait_until(lambda: me.num_fds() <= before[0] and threading.active_count() <= before[1], 10)
    with pytest.raises(mb.ConfigError, match="closed"):
        sampler.collect(noisy)


def test_a_sampler_that_is_never_closed_ends_quietly(start_script, backend, tmp_path):
    script = start_script(
        f"""
        trap = Trap({str(tmp_path)!r}, hang)
        tasks = walk(on_step=trap)
        dropped = mb.Sampler(tasks, 4, 2, 1, **{backend})
        kept = mb.Sampler(tasks, 4, 2, 1, **{backend})
        pids = dropped.worker_pids
        del dropped
        wait_until(lambda: not running(pids))
        print(*kept.worker_pids)
        trap.arm()
        unfinished = [kept.submit([noisy] * 4) for _ in range(3)]
        wait_until(trap.victims)
        """,
        *([] if backend else ["-X", "dev", "-W", "error"]),
    )
    out, err = script.communicate(timeout=PATIENCE)
    assert (script.returncode, err) == (0, "")
    wait_until(lambda: not running([int(out)]))


@pytest.mark.slow
def test_kills_at_random_moments_never_change_the_rollouts(open_sampler, backend, form):
    wanted = int(os.environ.get("METABENCH_TEST_KILLS", 2 if backend else 100))
    tasks, policy, rng = walk(horizon=30), in_form(form), np.random.default_rng(0)
    sampler = open_sampler(tasks, max_restarts=1000)
    killed, seen = set(), []

    def kill(worker):
        # A worker's next victim is its replacement: starting, replaying, or back at work.
        pid = sampler.worker_pids[worker]
        if pid is not None and pid not in killed:
            killed.add(pid)
            os.kill(pid, signal.SIGKILL)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        while len(killed) < wanted:
            moments = [(worker, rng.uniform(0, 0.03)) for worker in range(2)]
            moments += [(rng.integers(2), rng.uniform(0.03, 0.4))]
            timers = [threading.Timer(delay, kill, [worker]) for worker, delay in moments]
            for timer in timers[: wanted - len(killed)]:
                timer.start()
            while any(timer.is_alive() for timer in timers):
                seen.append(digest(sampler.collect(policy, episodes=2)))
        wait_until(lambda: not running(killed))
        seen.append(digest(sampler.collect(policy, episodes=2)))
    assert sum("repeating its work" in str(warning.message) for warning in caught) == wanted
    assert seen == undisturbed(tasks, policy, len(seen), episodes=2)
