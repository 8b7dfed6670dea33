"""Steps any mix of tabletop families.

Only the physics runs per family. Actions, observations and rewards are computed once over all slots.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from metabench.arrays import ALL, Array, Floats, Ints, Rows, group_by, row_numbers
from metabench.draws.keyed import Draws
from metabench.families.base import BaseFamily, Diverged, Outcome, Params, Settings, Simulator, View
from metabench.families.tabletop import sheet, state
from metabench.families.tabletop.family import Tabletop
from metabench.families.tabletop.sheet import Sheet
from metabench.families.tabletop.state import State
from metabench.families.tabletop.station import Station

SOLVED_REWARD = 10.0
SHAPED_REWARD = 8.0
"""The most that an unsolved step can earn, so that finishing always pays."""

_SLOTS_PER_LANE = 16
"""With fewer, handing a lane to a Python thread costs more than it saves."""

_Groups: TypeAlias = list[tuple[Callable[[State], Array], Rows]]
"""Rewards or success tests, each with the positions that it applies to."""


@dataclass(frozen=True)
class _Job:
    """The `rows` that one station steps, which are the `positions` of a plan's sheet.

    `readings` `(numbers, rows)` index the station's flattened state. They are in range, so NumPy
    need not check.
    """

    station: Station
    positions: Rows
    rows: Rows
    ids: Rows
    """`rows` again, in the form that MuJoCo takes with the least work."""
    first_slot: int
    readings: Ints


@dataclass(frozen=True)
class _Plan:
    """How to step a choice of slots. Unless that is `ALL`, the sheet is a copy of their numbers."""

    sheet: Sheet
    jobs: list[_Job]
    rewards: _Groups
    successes: _Groups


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
        self._numbers = np.zeros((sheet.HEIGHT, size))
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
            self._numbers[:, chosen] = sheet.at_start(family, placed.formula, placed.readings)
            for slot in chosen.tolist():
                self._station_of[slot] = station
        self._last_plan = None
        return np.concatenate(start_states)

    def step(self, slots: Rows, actions: Array, draws: Draws) -> Outcome:
        plan = self._plan(slots)
        plan.sheet.aim(actions)
        self._run(plan)
        plan.sheet.describe()
        if slots is not ALL:
            self._numbers[sheet.CHANGING, slots] = plan.sheet.numbers[sheet.CHANGING]
        return _score(plan)

    def observe(self, slots: Rows) -> Array:
        return self._numbers[: state.GOAL.stop, slots].T

    def goal(self, slots: Rows) -> Floats:
        return self._numbers[state.GOAL, slots].T

    def render(self, slot: int, view: View) -> Array:
        from metabench.families.tabletop.camera import photograph

        station = self._station_of[slot]
        assert station is not None
        return photograph(station, slot % self._lane_size, view)

    def close(self) -> None:
        if pool := vars(self).pop("_pool", None):
            pool.shutdown()

    def _run(self, plan: _Plan) -> None:
        queue = iter(plan.jobs)
        if self._lanes == 1:
            _work(queue, plan.sheet)
            return
        helpers = [self._pool.submit(_work, queue, plan.sheet) for _ in plan.jobs[1 : self._lanes]]
        try:
            _work(queue, plan.sheet)
        finally:
            failures = [helper.exception() for helper in helpers if not helper.cancel()]
        for failure in failures:
            if failure:
                raise failure

    def _plan(self, slots: Rows) -> _Plan:
        key = b"" if isinstance(slots, slice) else slots.tobytes()
        if self._last_plan is None or self._last_plan[0] != key:
            self._last_plan = (key, self._make_plan(slots))
        return self._last_plan[1]

    def _make_plan(self, choice: Rows) -> _Plan:
        slots = row_numbers(choice, self.settings.size)
        planned = Sheet(np.ascontiguousarray(self._numbers[:, choice]))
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
            rows = chosen - first_slot
            columns = station.reading_columns[: len(planned.readings), None]
            jobs.append(
                _Job(
                    station,
                    _compact(np.array(positions)),
                    _compact(rows),
                    ALL if len(rows) == station.physics.size else rows.astype(np.int32),
                    first_slot,
                    rows * station.physics.state.shape[1] + columns,
                )
            )
        return _Plan(
            planned,
            jobs,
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


def _work(queue: Iterator[_Job], on: Sheet) -> None:
    for job in queue:
        physics = job.station.physics
        physics.state[job.rows, job.station.control_columns] = on.targets[:, job.positions].T
        try:
            physics.step(job.ids)
        except Diverged as error:
            raise Diverged(error.slots + job.first_slot, error.reason) from None
        on.readings[:, job.positions] = physics.state.take(job.readings, mode="clip")


def _score(plan: _Plan) -> Outcome:
    now = State(plan.sheet.state)
    success = _apply(plan.successes, now, bool)
    reward = _apply(plan.rewards, now, float) * SHAPED_REWARD
    reward[success] = SOLVED_REWARD
    return Outcome(reward, success)


def _apply(groups: _Groups, now: State, dtype: type) -> Array:
    if len(groups) == 1:
        return groups[0][0](now)
    results: Array = np.empty(len(now.row), dtype)
    for function, rows in groups:
        part = now.row[rows] if isinstance(rows, slice) else now.row.T.take(rows, 1).T
        results[rows] = function(State(part))
    return results


def _compact(rows: Ints) -> Rows:
    """A slice if the rising numbers have no gaps, since that indexes without copying."""
    first, last = int(rows[0]), int(rows[-1])
    return slice(first, last + 1) if last - first + 1 == len(rows) else rows
