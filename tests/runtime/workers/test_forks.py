"""A forked child harms nothing of its parent's. test_ray.py runs the tests with `backend` again."""

import sys

import pytest

from tests.runtime.workers.rigs import PATIENCE

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")

IN_CHILD = """
import gc, multiprocessing, pickle, signal, threading, warnings
import numpy as np, pytest
warnings.simplefilter("error", RuntimeWarning)  # As a replaced worker gives.

def in_child(action):
    '''Run `action` in a child that exits as programs do, and in one of multiprocessing's.'''
    def act():
        signal.alarm(20)
        action()
    if not (child := os.fork()):
        act()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0, action
    process = multiprocessing.get_context("fork").Process(target=act)
    process.start()
    process.join()
    assert process.exitcode == 0, action

def refused(*calls):
    def action():
        for call in calls:
            with pytest.raises(mb.WorkerError, match=r"fork\\(\\)"):
                call()
    return action

def drop():
    del globals()["subject"]
    gc.collect()
"""


@pytest.fixture
def check(start_script):
    def run(code):
        script = start_script(IN_CHILD + code)
        _, errors = script.communicate(timeout=2 * PATIENCE)
        assert script.returncode == 0, errors
        assert "Traceback" not in errors

    return run


def test_a_child_leaves_a_samplers_workers_alone(check, backend):
    check(f"""
tasks = walk()
subject = mb.Sampler(tasks, 4, 2, 1, **{backend})
seen, pids = [digest(subject.collect([noisy] * 4))], subject.worker_pids
use = refused(
    lambda: subject.collect(noisy),
    lambda: subject.collect([noisy] * 4),
    lambda: subject.submit(noisy).result(),
)
def make_another():
    mb.Sampler(tasks, 4, 2, 1, **{backend}).close()
another = refused(make_another) if {backend} else make_another
for action in (use, lambda: subject.close(), drop, lambda: subject.state_dict(), another):
    in_child(action)
    seen.append(digest(subject.collect([noisy] * 4)))
if not (child := os.fork()):
    signal.alarm(20)
    sys.stderr = None
    subject.collect(noisy)  # Uncaught.
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
seen.append(digest(subject.collect([noisy] * 4)))
assert subject.worker_pids == pids
assert seen == undisturbed(tasks, [noisy] * 4, len(seen))
""")


def test_a_child_leaves_a_vector_environments_workers_alone(check):
    check("""
subject, actions = mb.make_vec(walk(), 2, workers=1), np.zeros((2, 2))
subject.reset()
use = refused(lambda: subject.step(actions), lambda: subject.reset(), lambda: pickle.dumps(subject))
for number, action in enumerate([use, lambda: subject.close(), drop, lambda: None], 1):
    in_child(action)
    assert subject.step(actions)[4]["step"][0] == number
""")


def test_a_child_can_go_on_with_what_ran_in_the_parents_process(check):
    check("""
from metabench.runtime.workers import pool
pool.usable_cpus = lambda: 2
mix = mb.ML1("reach", horizon=5).train_tasks + mb.ML1("push", horizon=5).train_tasks
def policy(obs, rng):
    return rng.uniform(-1, 1, (*obs.shape[:-1], 4))
subject, twin = mb.Sampler(mix, 4, 8, threads=2), mb.Sampler(mix, 4, 8, threads=1)
twin.collect(policy)
expected = [digest(twin.collect(policy)) for _ in range(2)]
env = mb.make(mix)
env.reset()
subject.submit(policy).result()
def use():
    assert [digest(subject.collect(policy)), digest(subject.submit(policy).result())] == expected
    assert env.step(np.zeros(4))[4]["step"] == 1
    subject.close()
in_child(use)
use()
""")


def test_a_child_is_refused_whatever_was_busy_at_the_fork(check):
    check("""
arrived, gate = threading.Semaphore(0), threading.Event()
def hold(state):
    arrived.release()
    gate.wait()
sys.modules["gates"] = gates = type(sys)("gates")
gates.hold = hold
tasks = walk(on_step=lambda state: sys.modules["gates"].hold(state))
subject, collector, env = mb.Sampler(tasks, 4, 2), mb.Sampler(tasks, 4, 2), mb.make(tasks)
env.reset()
futures, parent = [subject.submit(noisy) for _ in range(2)], os.getpid()
futures[0].add_done_callback(lambda _: os.getpid() == parent or os._exit(1))
threading.Thread(target=collector.collect, args=[noisy]).start()
threading.Thread(target=env.step, args=[np.zeros(2)]).start()
for _ in range(3):
    arrived.acquire()
try:
    for each in (subject, collector):
        in_child(refused(each.report, each.sample_tasks, lambda: each.submit(noisy)))
    in_child(refused(env.reset, *(future.result for future in futures)))
    in_child(lambda: [each.close() for each in (subject, collector, env)])
finally:
    gate.set()
assert [digest(future.result()) for future in futures] == undisturbed(walk(), noisy, 2)
""")
