"""Following episodes through a log, whose counters may not mean what their names suggest."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict

from metabench.rollouts.ledger import Sighting
from metabench.rollouts.logs.cells import is_missing, is_true
from metabench.rollouts.logs.tables import Row
from metabench.rollouts.steps import changed_task

_MAX_OPEN_EPISODES = 50_000


@dataclasses.dataclass(slots=True)
class _Episode:
    opening: Sighting
    last: Sighting
    step: float | None
    done: bool = False


class Episodes:
    """Finds a task that changes inside an episode, and any sign that the finding is unsound.

    `step` may count over a whole run, `episode` may restart for every task, and several
    environments may share the rows without a column that says so. Each would look like a change
    of task, so the verdict waits for the end of the log.

    Attributes:
        change: the first change of task inside an episode.
    """

    def __init__(self) -> None:
        self.change: str | None = None
        self._open: OrderedDict[tuple[object, ...], _Episode] = OrderedDict()
        self._latest: dict[tuple[object, ...], str] = {}
        self._strides: set[float] = set()
        self._followed = self._bounded = self._restarted = self._mixed = False
        self._changed_at_end = False

    @property
    def doubt(self) -> str | None:
        """Why the rule cannot be checked on this log, if it cannot."""
        if self._mixed or (self._restarted and len(self._strides) > 1):
            return (
                "the log's step and episode numbers repeat or jump, as if environments were mixed"
            )
        if not (self._followed and (self._bounded or self._restarted)):
            return "the log does not show which rows belong to one episode"
        if self._changed_at_end and not self.change:
            return "tasks change in the last row of episodes, which an autoreset would explain"
        return None

    def opening(self, row: Row, sighting: Sighting, where: str) -> Sighting:
        """What the row's episode began with; `sighting` itself if it begins here."""
        layout, cells = row.layout, row.cells
        if not (layout.step or layout.episode):
            return sighting
        step = _number(cells[layout.step[0]]) if layout.step else None
        number = cells[layout.episode[0]].strip() if layout.episode else ""
        numbered = bool(number) and not is_missing(number)
        if step is None and not numbered:
            return sighting
        slot = (row.slot, *[cells[column] for column in layout.slot])
        done = any(is_true(cells[column]) for column in layout.done)
        episode = self._open.get((slot, number))
        if episode and step is None and self._latest.get(slot) != number:
            self._mixed = True
        if episode and self._continues(episode, sighting, step):
            self._followed = True
            if sighting is not episode.last and sighting.same_task(episode.opening) is False:
                # Under same-step autoreset, an episode's last row shows the next one's task.
                if done and sighting.same_task(episode.last) is False:
                    self._changed_at_end = True
                else:
                    self.change = self.change or changed_task(episode.opening, sighting, where)
            episode.last, episode.step = sighting, step
        else:
            episode = self._open[slot, number] = _Episode(sighting, sighting, step)
            if len(self._open) > _MAX_OPEN_EPISODES:
                self._open.popitem(last=False)
                self._latest = self._latest if len(self._latest) < _MAX_OPEN_EPISODES else {}
        self._latest[slot] = number
        episode.done = done
        self._bounded |= numbered or episode.done
        return episode.opening

    def _continues(self, episode: _Episode, sighting: Sighting, step: float | None) -> bool:
        if episode.done:
            return False
        if step is None or episode.step is None:
            # Tasks that take turns are several environments, not one that changed its task.
            left = episode.last.same_task(episode.opening) is False
            self._mixed |= left and sighting.same_task(episode.last) is False
            return True
        if step > episode.step:
            if len(self._strides) < 2:
                self._strides.add(round(step - episode.step, 6))
            return True
        self._restarted = True
        self._mixed |= step == episode.step and step != 0
        return False


def _number(text: str) -> float | None:
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return None
    return number if number == number else None
