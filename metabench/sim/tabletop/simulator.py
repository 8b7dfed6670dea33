"""Steps and scores any mix of tabletop families.

Only the physics runs per family. Actions, observations and rewards are computed once over all slots.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from metabench._util.arrays import (
    ALL,
    Array,
    Bools,
    Floats,
    Ints,
    Rows,
    compact,
    group_by,
    row_numbers,
)
from metabench._util.resources import after_fork
from metabench.sim.tabletop import state
from metabench.sim.tabletop.buffer import CARRIED, HEIGHT, StateBuffer, at_start
from metabench.sim.tabletop.family import Tabletop
from metabench.sim.tabletop.state import State
from metabench.sim.tabletop.station import Station
from metabench.tasks.family import (
    BaseFamily,
    Diverged,
    LateScoring,
    Outcome,
    Params,
    Settings,
    View,
)
from metabench.tasks.keyed import Draws

SOLVED_REWARD = 10.0
SHAPED_REWARD = 8.0
"""The most that an unsolved step can earn, so that finishing always pays."""

_BLOCK_ROWS = 4000
"""How many states a `LateScorer` scores at once: enough to hide NumPy's overhead, and still in cache."""
_BLOCK_STEPS = 25
_SLOTS_PER_LANE = 16
"""With fewer, handing a lane to a Python thread costs more than it saves."""

_Groups: TypeAlias = list[tuple[Callable[[State], Array], Rows]]


class Scorer:
    """Calls each distinct reward and success test once, on all the rows whose families have it."""

    def __init__(self, members: list[tuple[Tabletop, Ints]]) -> None:
        self.members = members
        self._rewards = _grouped([(family.reward, rows) for family, rows in members])
        self._successes = _grouped([(family.success, rows) for family, rows in members])

    def __call__(self, rows: Floats) -> tuple[Floats, Bools]:
        """The rewards and successes `(n,)` of state rows `(n, STATE_SIZE)`."""
        now = State(rows)
        success = _apply(self._successes, now, bool)
        reward = _apply(self._rewards, now, float) * SHAPED_REWARD
        np.putmask(reward, success, SOLVED_REWARD)
        return reward, success


class LateScorer:
    """Stores the state after each step, and scores the states a block at a time."""

    def __init__(self, scorer: Scorer, buffer: StateBuffer) -> None:
        live = buffer.state.T
        self._size = size = live.shape[1]
        steps = min(max(_BLOCK_ROWS // size, 1), _BLOCK_STEPS)
        starts = size * np.arange(steps)[:, None]
        self._scorer = Scorer(
            [(family, (starts + rows).ravel()) for family, rows in scorer.members]
        )
        block = live[:, None].repeat(steps, axis=1)
        self._rows = block.reshape(len(block), -1).T
        self._copies = [
            [(block[part, step], live[part]) for part in buffer.changing] for step in range(steps)
        ]
        self._steps = 0
        self._scored: list[tuple[Floats, Bools]] = []

    def store(self) -> None:
        place = self._steps % len(self._copies)
        for kept, live in self._copies[place]:
            kept[...] = live
        self._steps += 1
        if place == len(self._copies) - 1:
            self._scored.append(self._scorer(self._rows))

    def scores(self) -> tuple[Floats, Bools]:
        """The rewards and successes of all stored steps, `(steps, n)`."""
        unfinished = [self._scorer(self._rows)] if self._steps % len(self._copies) else []
        reward, success = (
            np.concatenate(blocks).reshape(-1, self._size)[: self._steps]
            for blocks in zip(*self._scored, *unfinished, strict=True)
        )
        return reward, success


def _grouped(uses: list[tuple[Callable[[State], Array], Ints]]) -> _Groups:
    parts: dict[Callable[[State], Array], list[Ints]] = {}
    for function, rows in uses:
        parts.setdefault(function, []).append(rows)
    return [(function, compact(np.sort(np.concatenate(rows)))) for function, rows in parts.items()]


def _apply(groups: _Groups, now: State, dtype: type) -> Array:
    if len(groups) == 1:
        return groups[0][0](now)
    results: Array = np.empty(len(now.row), dtype)
    for function, rows in groups:
        part = now.row[rows] if isinstance(rows, slice) else now.row.T.take(rows, 1).T
        results[rows] = function(State(part))
    return results


@dataclass(frozen=True)
class _Job:
    """The `rows` that one station steps, which are the `positions` of a plan's buffer.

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
    """How to step a choice of slots. Unless that is `ALL`, the buffer is a copy of their numbers."""

    buffer: StateBuffer
    jobs: list[_Job]
    scorer: Scorer


class TabletopSimulator(LateScoring):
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
        self._numbers = np.zeros((HEIGHT, size))
        self._last_plan: tuple[bytes, _Plan] | None = None
        self._backlog: LateScorer | None = None

    def start(
        self, family: BaseFamily, slots: Ints, task: Params, draws: Draws, parameters: Params
    ) -> Floats:
        assert isinstance(family, Tabletop)
        start_states = []
        for lane, within in group_by(slots // self._lane_size):
            if (key := (family.identity, lane)) not in self._stations:
                threads = self.settings.threads if self.settings.families == 1 else 1
                self._stations[key] = Station(family, self._lane_size, threads)
            station, chosen = self._stations[key], slots[within]
            rows = chosen - lane * self._lane_size
            formula, readings, start_state = station.start(
                rows,
                {name: values[within] for name, values in task.items()},
                draws[within] if self.settings.random_init else None,
                {name: values[within] for name, values in parameters.items()},
            )
            start_states.append(start_state)
            self._numbers[:, chosen] = at_start(family, formula, readings)
            for slot in chosen.tolist():
                self._station_of[slot] = station
        self._last_plan = self._backlog = None
        return np.concatenate(start_states)

    def step(self, slots: Rows, actions: Array, draws: Draws) -> Outcome:
        plan = self._plan(slots)
        self._move(plan, actions)
        if slots is not ALL:
            self._numbers[CARRIED, slots] = plan.buffer.numbers[CARRIED]
        return Outcome(*plan.scorer(plan.buffer.state))

    def advance(self, actions: Array) -> None:
        plan = self._plan(ALL)
        self._move(plan, actions)
        if self._backlog is None:
            self._backlog = LateScorer(plan.scorer, plan.buffer)
        self._backlog.store()

    def late_scores(self) -> tuple[Floats, Bools]:
        assert self._backlog is not None
        backlog, self._backlog = self._backlog, None
        return backlog.scores()

    def observe(self, slots: Rows) -> Array:
        return self._numbers[: state.GOAL.stop, slots].T

    def goal(self, slots: Rows) -> Floats:
        return self._numbers[state.GOAL, slots].T

    def render(self, slot: int, view: View) -> Array:
        station = self._station_of[slot]
        assert station is not None
        return station.render(slot % self._lane_size, view)

    def close(self) -> None:
        if pool := vars(self).pop("_pool", None):
            pool.shutdown()

    def _move(self, plan: _Plan, actions: Array) -> None:
        plan.buffer.apply_actions(actions)
        if self._lanes == 1:
            _work(plan.jobs, plan.buffer)
        else:
            self._share_out(plan)
        plan.buffer.update_state()

    def _share_out(self, plan: _Plan) -> None:
        queue = iter(plan.jobs)
        helpers = [self._pool.submit(_work, queue, plan.buffer) for _ in plan.jobs[1 : self._lanes]]
        try:
            _work(queue, plan.buffer)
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
        planned = StateBuffer(np.ascontiguousarray(self._numbers[:, choice]))
        members: dict[Any, list[int]] = {}
        for position, slot in enumerate(slots.tolist()):
            members.setdefault(self._station_of[slot], []).append(position)
        jobs = []
        for station, positions in members.items():
            chosen = slots[positions]
            first_slot = int(chosen[0] - chosen[0] % self._lane_size)
            rows = chosen - first_slot
            columns = station.reading_columns[: len(planned.readings), None]
            ids = ALL if len(rows) == station.physics.size else rows.astype(np.int32)
            readings = rows * station.physics.state.shape[1] + columns
            place = compact(np.array(positions))
            jobs.append(_Job(station, place, compact(rows), ids, first_slot, readings))
        scorer = Scorer([(station.family, np.array(rows)) for station, rows in members.items()])
        return _Plan(planned, jobs, scorer)

    @functools.cached_property
    def _pool(self) -> ThreadPoolExecutor:
        after_fork(self, lambda own: vars(own).pop("_pool", None))  # Threads stay in the parent.
        return ThreadPoolExecutor(self._lanes - 1, thread_name_prefix="metabench")

    def __getstate__(self) -> dict[str, Any]:
        in_use = set(self._station_of)
        saved = {name: value for name, value in vars(self).items() if name != "_pool"}
        saved["_stations"] = {key: s for key, s in self._stations.items() if s in in_use}
        return {**saved, "_last_plan": None, "_backlog": None}


def _work(jobs: Iterable[_Job], buffer: StateBuffer) -> None:
    for job in jobs:
        physics = job.station.physics
        physics.state[job.rows, job.station.control_columns] = buffer.targets[:, job.positions].T
        try:
            physics.step(job.ids)
        except Diverged as error:
            raise Diverged(error.slots + job.first_slot, error.reason) from None
        buffer.readings[:, job.positions] = physics.state.take(job.readings, mode="clip")
