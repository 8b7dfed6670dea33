"""The `episode` rule, on counters that may not mean what their names suggest."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from metabench.verification.steps import Record, Steps

_MAX_RUNNING = 50_000


@dataclasses.dataclass(slots=True)
class _Episode:
    counter: float
    first: Record
    last: Record
    from_its_start: bool = True
    ended: bool = False
    changed: bool = False
    overtaken: bool = False
    """A later episode of its slot has begun."""


@dataclasses.dataclass
class Episodes:
    """Follows the episodes of one source of steps, and finds a task that changes inside one.

    A step may count over a whole run, an episode number may restart for every task, and several
    environments may share the rows. Each looks like a change of task, so `skip_reason` weighs them.

    Attributes:
        exact: the source says for certain which rows are one episode.
        per_episode: the step counter is known to start again with each episode.
        truncations: `Steps.ends` marks time limits too, and not terminations alone.
        change: the first change of task inside an episode.
        followed: some row was the very next step of an episode.
        mixed: rows that seemed to be one episode cannot be.
    """

    exact: bool = False
    per_episode: bool = False
    truncations: bool = False
    change: str | None = None
    followed: bool = False
    mixed: bool = False

    def __post_init__(self) -> None:
        self._running: dict[tuple[Hashable, ...], _Episode] = {}
        self._latest: dict[tuple[Hashable, ...], _Episode] = {}
        self._begun = self._changed = self._restarts = self._continuations = 0
        self._numbered = self._counted = self._marked = self._sampled = False
        self._changed_at_end = self._changed_oddly = self._stayed = self._began_late = False
        self._first_counter = math.inf
        self._lowest: dict[object, tuple[int, str]] = {}  # Each task's lowest episode number.

    def follow(self, steps: Steps) -> Iterator[tuple[int, Record, Record]]:
        """Each row that may show something new: its position, its record and its episode's first."""
        running = self._running
        rows = zip(itertools.count(), steps.records, steps.episodes, steps.counters, steps.ends)
        for row, record, key, counter, ended in rows:
            episode = running.get(key)
            steady = episode and episode.last is record and not episode.ended
            if episode and steady and counter == episode.counter + 1:
                episode.counter, episode.ended, self.followed = counter, ended, True
                continue
            if key[0] is None and math.isnan(counter):
                yield row, record, record
                continue
            if not episode or episode.ended or counter < episode.counter or counter == 0:
                episode = self._begin(key, record, counter)
            elif self._changes(episode, record, counter, ended, key[0] is not None):
                shown = f"began with {episode.first} shows {record} at {steps.where(row)}"
                self.change = self.change or f"an episode that {shown}"
            episode.last, episode.counter, episode.ended = record, counter, ended
            if isinstance(number := key[0], str) and len(self._lowest) < _MAX_RUNNING:
                task = record.goal if record.task is None else record.task
                order = len(number), number
                self._lowest[task] = min(self._lowest.get(task, order), order)
            yield row, record, episode.first

    def skip_reason(self) -> str | None:
        """Why the rows so far can neither pass the rule nor break it, if so."""
        if self.exact:
            return None
        if self.mixed:
            return "steps and episode numbers repeat or jump, as if environments were mixed"
        sure = self.per_episode or (self._numbered and self._restarted)
        bounded = sure or self._numbered or self._restarted
        if not ((self.followed or (sure and self._sampled)) and (bounded or self._marked)):
            return "the data does not show which steps belong to one episode"
        if self._began_late and not (self.change or self.per_episode):
            return "a column that tells slots apart changes inside what may be one episode"
        if self._changed_at_end and not self.change:
            return "tasks change in the last row of episodes, which an autoreset would explain"
        if self.change and not (sure or self._plain_change()):
            return "tasks change between rows that may be of different episodes or environments"
        return None

    @property
    def _restarted(self) -> bool:
        """Whether the counter starts again with episodes, and not just with a joined log."""
        return self._restarts > 10 * self._continuations

    def _plain_change(self) -> bool:
        """Whether a change stands without a counter that starts again with each numbered episode."""
        if self._changed_oddly or self._changed_at_end:
            return False
        if self._numbered and self._counted and not self._continuations:
            return True
        # Numbers that restart for each task put episodes of several tasks under one number.
        per_task = len(set(self._lowest.values())) == 1 and (self._counted or self._stayed)
        bounded = self.truncations or (not per_task if self._numbered else self._restarted)
        return bounded and 2 * self._changed <= self._begun

    def _begin(self, key: tuple[Hashable, ...], record: Record, counter: float) -> _Episode:
        numbered, before = key[0] is not None, self._latest.get(key[1:])
        episode = _Episode(counter, record, record, numbered or counter <= 1)
        if before:
            before.overtaken = True
            episode.from_its_start |= before.ended
            self._restarts += counter < before.counter or counter == before.counter <= 1
            self._continuations += counter > before.counter
            self._marked |= before.ended
        else:
            self._began_late |= counter > self._first_counter
            self._first_counter = min(self._first_counter, counter)
        self._running.pop(key, None)
        self._running[key] = self._latest[key[1:]] = episode
        if len(self._running) > _MAX_RUNNING:
            for old in list(itertools.islice(self._running, _MAX_RUNNING // 2)):
                if self._latest.get(old[1:]) is self._running.pop(old):
                    del self._latest[old[1:]]
        self._begun += 1
        self._numbered |= numbered
        self._counted |= not math.isnan(counter)
        return episode

    def _changes(
        self, episode: _Episode, record: Record, counter: float, ended: bool, numbered: bool
    ) -> bool:
        """Take a row that seems to continue `episode`. Says whether the task changes in it."""
        earlier = [episode.last] if episode.changed else [episode.last, episode.first]
        other = record is not episode.last and any(map(record.differs, earlier))
        if counter == episode.counter:  # A repeated row, or another environment's.
            self.mixed |= other
            return False
        uncounted = math.isnan(counter) and not episode.overtaken
        next_step = uncounted or counter == episode.counter + 1
        sampled = not next_step and numbered and not episode.overtaken
        self.followed |= next_step and episode.from_its_start
        self._sampled |= sampled
        self._stayed |= episode.changed
        if other and ended:  # Under same-step autoreset, the last row shows the next task.
            self._changed_at_end = True
        elif other:
            self.mixed |= not ((next_step or sampled) and episode.from_its_start)
            self._changed_oddly |= sampled or episode.changed
            self._changed += not episode.changed
            episode.changed = True
        return other and not ended

    def state(self) -> dict[str, Any]:
        """Plain data from which `restore` continues. It serves infos, whose counter is known."""
        episodes = [
            [slot, each.counter, each.first.plain(), each.last.plain(), each.from_its_start]
            for (_, slot), each in self._running.items()
        ]
        flags = {"change": self.change, "followed": self.followed, "mixed": self.mixed}
        return {**flags, "episodes": episodes}

    @classmethod
    def restore(cls, state: Mapping[str, Any]) -> Episodes:
        """The reverse of `state`."""
        episodes = cls(False, True, False, state["change"], state["followed"], state["mixed"])
        for slot, counter, first, last, *rest in state["episodes"]:
            ends = Record.from_plain(first), Record.from_plain(last)
            episodes._running[None, slot] = _Episode(counter, *ends, *rest)
        return episodes
