"""A cheap family with places to plant faults, and ways to watch real processes."""

import ctypes
import dataclasses
import hashlib
import os
import signal
import time
from pathlib import Path

import numpy as np
import psutil
from gymnasium import spaces

import metabench as mb

PATIENCE = 120  # s; only a test that fails waits this long

USERS_CODE = """
import numpy as np
from gymnasium import spaces

GAIN = 0.5

@mb.register("drift-v1")
class Drift(mb.Family):
    horizon = 5
    task_space = {"goal": mb.Uniform((-1, -1), (1, 1))}
    action_space = observation_space = spaces.Box(-9.0, 9.0, (2,))

    def start(self, task, draws):
        return {"x": 0 * task["goal"]}

    def step(self, state, actions, draws):
        state["x"] = state["x"] + GAIN * actions
        return mb.Outcome(-np.abs(state["x"] - state["goal"]).sum(1))

    def observe(self, state):
        return state["x"]

class Policy:
    def __call__(self, obs, rng):
        return GAIN * rng.normal(size=obs.shape)

def main(**options):
    tasks, policies = mb.ML1("drift").train_tasks, [Policy()] * 4
    with mb.Sampler(tasks, 4, 2, 1, **options) as sampler:
        print("same:", [digest(sampler.collect(policies))] == undisturbed(tasks, policies))
"""


def walk(*, on_build=None, on_step=None, horizon=12):
    """Tasks of a noisy walk whose episodes end at different times. Its class travels by value."""

    @mb.register("rigged-walk-v1")
    class Walk(mb.Family):
        task_space = {"goal": mb.Uniform((-1, -1), (1, 1))}
        action_space = spaces.Box(-1.0, 1.0, (2,))
        observation_space = spaces.Box(-np.inf, np.inf, (2,))

        def simulator(self, settings):
            if on_build:
                on_build()
            return super().simulator(settings)

        def start(self, task, draws):
            return {"position": np.zeros_like(task["goal"]), "time": np.zeros(len(task["goal"]))}

        def step(self, state, actions, draws):
            state["position"] = (
                state["position"] + 0.1 * actions + 0.01 * draws.normal("wind", (2,))
            )
            state["time"] = state["time"] + 1
            if on_step:
                on_step(state)
            ends = (state["time"] > 6) & (draws.uniform("end") < 1 / horizon)
            return mb.Outcome(-np.abs(state["position"] - state["goal"]).sum(1), terminated=ends)

        def observe(self, state):
            return state["position"]

    Walk.horizon = horizon
    return mb.ML1("rigged-walk", tasks_per_family=8).train_tasks


def noisy(obs, rng):
    actions = rng.uniform(-1, 1, obs.shape) - obs
    return actions, {"size": np.abs(actions).sum(axis=-1)}


def in_form(form, policy=noisy, tasks=4):
    return policy if form == "one policy" else [policy] * tasks


def digest(rollouts):
    """A hash of every task and array."""
    hashed = hashlib.sha256(repr([task.id for task in rollouts.tasks]).encode())
    for field in dataclasses.fields(rollouts):
        value = getattr(rollouts, field.name)
        for array in value.values() if isinstance(value, dict) else [value]:
            if isinstance(array, np.ndarray):
                hashed.update(repr((array.shape, array.dtype)).encode() + array.tobytes())
    return hashed.hexdigest()


def undisturbed(tasks, policy, collects=1, episodes=1, **options):
    """The digests that a Sampler of 4 tasks × 2 environments gives without workers."""
    with mb.Sampler(tasks, 4, 2, threads=1, **options) as sampler:
        return [digest(sampler.collect(policy, episodes=episodes)) for _ in range(collects)]


class Trap:
    """A hook that runs `action` at a walk's fifth step: once for each ticket, in any process."""

    def __init__(self, folder, action):
        self.folder, self.action = Path(folder), action

    def arm(self, tickets=1):
        for _ in range(tickets):
            (self.folder / f"ticket-{os.urandom(8).hex()}").touch()

    def disarm(self):
        for ticket in self.folder.glob("ticket-*"):
            ticket.unlink(missing_ok=True)

    def victims(self):
        return [int(path.name.split("-")[1]) for path in self.folder.glob("sprung-*")]

    def __call__(self, state=None):
        if state is not None and not (state["time"] == 5).any():
            return
        for ticket in self.folder.glob("ticket-*"):
            try:
                ticket.rename(self.folder / f"sprung-{os.getpid()}-{ticket.name}")
            except FileNotFoundError:  # Another worker was quicker.
                continue
            self.action()
            return


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def hang():
    """Stick in C code that holds the GIL, where no Python thread or signal handler can help."""
    while True:
        ctypes.PyDLL(None).sleep(1000)


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def running(pids):
    """Those of `pids` that have not ended."""

    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [pid for pid in pids if alive(pid)]
