"""Steps any mix of tabletop families.

Only the physics runs per family. Actions, observations and rewards are computed once over all slots.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from metabench.arrays import ALL, Array, Floats, Ints, Rows, group_by, row_numbers
from metabench.draws.keyed import Draws
from metabench.families.base import BaseFamily, Diverged, Outcome, Params, Settings, Simulator, View
from metabench.families.tabletop import poses, robot, state
from metabench.families.tabletop.family import Tabletop
from metabench.families.tabletop.state import FRAME, State
from metabench.families.tabletop.station import GOAL, JOINTS, POSES, READING_SIZE, Station

SOLVED_REWARD = 10.0
SHAPED_REWARD = 8.0
"""The most that an unsolved step can earn, so that finishing always pays."""

_SLOTS_PER_LANE = 16
"""With fewer, handing a lane to a Python thread costs more than it saves."""

_GRIP_SPAN = robot.FINGER_TRAVEL + robot.FINGER_SQUEEZE
_ACTION_OF_JOINT = np.array([0, 1, 2, 3, 3])
_JOINT_STRIDE = np.array([robot.STRIDE] * 3 + [-robot.GRIP_STRIDE] * 2)
_JOINT_LEAD = np.array([robot.LEAD] * 3 + [np.inf] * 2)
_TARGET_LOW = np.array([*robot.WORKSPACE_LOW, *[-robot.FINGER_SQUEEZE] * 2])
_TARGET_HIGH = np.array([*robot.WORKSPACE_HIGH, *[robot.FINGER_TRAVEL] * 2])
_FRAME_LOW = Tabletop.observation_space.low[:FRAME].astype(float)
_FRAME_HIGH = Tabletop.observation_space.high[:FRAME].astype(float)
_OBSERVED = slice(0, state.OBSERVATION_PARTS["goal"].stop)


@dataclass(frozen=True)
class _Job:
    """The slots that one station steps, and where their numbers lie in its flattened state.

    `controls` and `readings` are `(numbers, slots)`. They are in range, so NumPy need not check.
    """

    station: Station
    slots: Rows
    rows: Rows
    first_slot: int
    controls: Ints
    readings: Ints


@dataclass(frozen=True)
class _Plan:
    """How to step a choice of slots. The rows of the last three are positions in that choice."""

    jobs: list[_Job]
    hinged: Ints
    rewards: list[tuple[Callable[[State], Array], Rows]]
    successes: list[tuple[Callable[[State], Array], Rows]]


class TabletopSimulator(Simulator):
    """Holds a station for each family that has been started, so that any slot can switch to it.

    One family runs on MuJoCo's thread pool. Several such pools would spin against each other, so a
    mix is cut into lanes of slots, whose single-threaded stations a Python pool shares out.
    """

    reports_divergence = True

    def __init__(self, settings: Settings) -> None:
        size = settings.size
        self.settings = settings
        self._lanes = 1
        if settings.families > 1:
            self._lanes = max(min(settings.threads, size // _SLOTS_PER_LANE), 1)
        self._lane_size = -(-size // self._lanes)
        self._stations: dict[tuple[bytes, int], Station] = {}
        self._station_of: list[Station | None] = [None] * size
        # Column-major, so that NumPy's inner loops run over all slots, not over three coordinates.
        self._targets = np.zeros((size, JOINTS), order="F")
        self._target_low = np.asfortranarray(np.tile(_TARGET_LOW, (size, 1)))
        self._readings = np.zeros((size, READING_SIZE), order="F")
        self._formula = np.zeros((4, 2 * poses.POSE, size)).swapaxes(1, 2)
        self._state = np.zeros((size, state.STATE_SIZE), order="F")
        self._last_plan: tuple[bytes, _Plan] | None = None

    def start(
        self, family: BaseFamily, slots: Ints, task: Params, draws: Draws, parameters: Params
    ) -> Floats:
        assert isinstance(family, Tabletop)
        start_states = []
        for lane, within in group_by(slots // self._lane_size):
            station, chosen = self._station(family, lane), slots[within]
            rows = chosen - lane * self._lane_size
            placed = station.start(
                rows,
                {name: values[within] for name, values in task.items()},
                draws[within] if self.settings.random_init else None,
                {name: values[within] for name, values in parameters.items()},
            )
            start_states.append(placed.start_state)
            self._formula[:, chosen] = placed.formula
            self._readings[chosen] = station.physics.state[rows][:, station.reading_columns]
            for slot in chosen.tolist():
                self._station_of[slot] = station
        self._last_plan = None
        self._targets[slots] = self._readings[slots, :JOINTS]
        self._target_low[slots, 2] = _TARGET_LOW[2] - family.scene.pit_depth
        started = self._describe(slots, self._hinged(slots))
        started[:, FRAME : 2 * FRAME] = started[:, state.START] = started[:, :FRAME]
        started[:, state.TOLERANCE] = family.tolerance
        started[:, state.FIT] = family.fit.row
        self._state[slots] = started
        return np.concatenate(start_states)

    def step(self, slots: Rows, actions: Array, draws: Draws) -> Outcome:
        plan = self._plan(slots)
        self._aim(slots, actions)
        self._run(plan.jobs)
        now = self._describe(slots, plan.hinged)
        if slots is not ALL:
            self._state[slots] = now
        success = _apply(plan.successes, now, bool)
        shaped = _apply(plan.rewards, now, float) * SHAPED_REWARD
        return Outcome(np.where(success, SOLVED_REWARD, shaped), success)

    def observe(self, slots: Rows) -> Array:
        return self._state[slots, _OBSERVED]

    def goal(self, slots: Rows) -> Floats:
        return self._readings[slots, GOAL]

    def render(self, slot: int, view: View) -> Array:
        from metabench.families.tabletop.camera import photograph

        station = self._station_of[slot]
        assert station is not None
        return photograph(station, slot % self._lane_size, view)

    def close(self) -> None:
        if pool := vars(self).pop("_pool", None):
            pool.shutdown()

    def _aim(self, slots: Rows, actions: Array) -> None:
        """Move the servos' targets."""
        joints = self._readings[slots, :JOINTS]
        targets = self._targets[slots] + actions.T[_ACTION_OF_JOINT].T * _JOINT_STRIDE
        np.minimum(targets, joints + _JOINT_LEAD, out=targets)
        np.maximum(targets, joints - _JOINT_LEAD, out=targets)
        np.minimum(targets, _TARGET_HIGH, out=targets)
        self._targets[slots] = np.maximum(targets, self._target_low[slots], out=targets)

    def _run(self, jobs: list[_Job]) -> None:
        queue = iter(jobs)
        helpers = [self._pool.submit(self._work, queue) for _ in jobs[1 : self._lanes]]
        try:
            self._work(queue)
        finally:
            failures = [helper.exception() for helper in helpers if not helper.cancel()]
        for failure in failures:
            if failure:
                raise failure

    def _work(self, queue: Iterator[_Job]) -> None:
        for job in queue:
            physics = job.station.physics
            physics.state.put(job.controls, self._targets.T[:, job.slots], mode="clip")
            try:
                physics.step(job.rows)
            except Diverged as error:
                raise Diverged(error.slots + job.first_slot, error.reason) from None
            self._readings.T[:, job.slots] = physics.state.take(job.readings, mode="clip")

    def _describe(self, slots: Rows, hinged: Ints) -> Floats:
        """The slots' state rows, moved on to the latest readings. For `ALL` this is in place."""
        now, readings = self._state[slots], self._readings[slots]
        now[:, FRAME : 2 * FRAME] = frame = now[:, :FRAME]
        frame[:, :3] = readings[:, :3]
        frame[:, 3] = (readings[:, 3] + readings[:, 4]) * (0.5 / robot.FINGER_TRAVEL)
        frame[:, 4:] = poses.evaluate(self._formula[:, slots], readings[:, POSES], hinged)
        np.minimum(frame, _FRAME_HIGH, out=frame)
        np.maximum(frame, _FRAME_LOW, out=frame)
        now[:, state.OBSERVATION_PARTS["goal"]] = readings[:, GOAL]
        now[:, state.CLOSING] = (robot.FINGER_TRAVEL - self._targets[slots, 3]) / _GRIP_SPAN
        return now

    def _hinged(self, slots: Rows) -> Ints:
        return np.flatnonzero(self._formula[2, slots].any(axis=1))

    def _plan(self, slots: Rows) -> _Plan:
        key = b"" if isinstance(slots, slice) else slots.tobytes()
        if self._last_plan is None or self._last_plan[0] != key:
            self._last_plan = (key, self._make_plan(row_numbers(slots, self.settings.size)))
        return self._last_plan[1]

    def _make_plan(self, slots: Ints) -> _Plan:
        members: dict[Any, list[int]] = {}
        for position, slot in enumerate(slots.tolist()):
            members.setdefault(self._station_of[slot], []).append(position)
        jobs = []
        rewards: dict[Any, list[int]] = {}
        successes: dict[Any, list[int]] = {}
        for station, positions in members.items():
            rewards.setdefault(station.family.reward, []).extend(positions)
            successes.setdefault(station.family.success, []).extend(positions)
            chosen = slots[positions]
            first_slot = int(chosen[0] - chosen[0] % self._lane_size)
            rows = (chosen - first_slot).astype(np.int32)
            starts = rows.astype(np.intp) * station.physics.state.shape[1]
            jobs.append(
                _Job(
                    station,
                    _compact(chosen),
                    ALL if len(rows) == station.physics.size else rows,
                    first_slot,
                    starts + station.control_columns[:, None],
                    starts + station.reading_columns[:, None],
                )
            )
        return _Plan(
            jobs,
            self._hinged(slots),
            [(reward, _compact(np.sort(rows))) for reward, rows in rewards.items()],
            [(success, _compact(np.sort(rows))) for success, rows in successes.items()],
        )

    def _station(self, family: Tabletop, lane: int) -> Station:
        key = (family.identity, lane)
        if key not in self._stations:
            threads = self.settings.threads if self.settings.families == 1 else 1
            self._stations[key] = Station(family, self._lane_size, threads)
        return self._stations[key]

    @functools.cached_property
    def _pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self._lanes - 1, thread_name_prefix="metabench")

    def __getstate__(self) -> dict[str, Any]:
        in_use = set(self._station_of)
        saved = {name: value for name, value in vars(self).items() if name != "_pool"}
        saved["_stations"] = {key: s for key, s in self._stations.items() if s in in_use}
        return {**saved, "_last_plan": None}


def _apply(groups: list[tuple[Callable[[State], Array], Rows]], now: Floats, dtype: type) -> Array:
    if len(groups) == 1:
        return groups[0][0](State(now))
    results: Array = np.empty(len(now), dtype)
    for function, rows in groups:
        results[rows] = function(
            State(now[rows] if isinstance(rows, slice) else now.T.take(rows, 1).T)
        )
    return results


def _compact(rows: Ints) -> Rows:
    """A slice if the rising numbers have no gaps, since that indexes without copying."""
    first, last = int(rows[0]), int(rows[-1])
    return slice(first, last + 1) if last - first + 1 == len(rows) else rows
