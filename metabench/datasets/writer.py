"""`mb.DatasetWriter`."""

from __future__ import annotations

import json
import os
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from metabench._util import arguments, files
from metabench._util.resources import usable_cpus
from metabench.datasets.trials import tabulate
from metabench.errors import ConfigError
from metabench.runtime.dataset_format.appending import Appender
from metabench.runtime.dataset_format.batches import Cells
from metabench.runtime.dataset_format.layout import Layout
from metabench.runtime.rollouts import Rollouts
from metabench.tasks.task_set import TaskSet, runnable

_MOST_WAITING = 32 * 2**20  # bytes of appends that the disk may be behind
_LEAST_COUNTED = 2**20  # bytes for each of those, since its `state` takes memory too
_LONGEST_UNCOMMITTED = 1.0  # s, while further appends are waiting


class DatasetWriter:
    """Streams trials into a folder, which `mb.Dataset` reads. It needs the extra `data`.

    A thread writes while you collect the next rollouts. After a kill or a full disk, the folder
    opens with the appends that were finished, and no part of any other.

    Args:
        path: a new or empty folder.
        tasks: the task set that the rollouts come from.
        resume: continue the data set in `path`, if there is one. Its tasks must be the same.
        keep: with `resume`, drop all but this many appends from its end. Dropping any also drops
            `state`.
        metadata: what readers should know, such as how the trials were made, as data that JSON can
            hold. If it is given on `resume`, it must be the same as before.
    """

    def __init__(
        self,
        path: files.PathLike,
        tasks: TaskSet,
        *,
        resume: bool = False,
        keep: int | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        self._tasks, resume = runnable(tasks), arguments.flag("resume", resume)
        if keep is not None:
            keep = arguments.integer("keep", keep, minimum=0)
            if not resume:
                raise ConfigError("keep= says where to resume, so it needs resume=True")
        self._name, self._process = f"{path}", os.getpid()
        self._appender = Appender(path, tasks, _as_json("metadata", metadata), resume, keep)
        self._layout: dict[str, Any] | None = self._appender.committed["layout"]
        self._disk, self._compressors = ThreadPoolExecutor(1), ThreadPoolExecutor(usable_cpus())
        self._waiting: deque[tuple[Future[None], int]] = deque()
        self._submitted, self._committed_at = 0, time.monotonic()
        self._failure: BaseException | None = None
        self._closed = self._reported = False

    @property
    def appends(self) -> int:
        """How many appends are safely on disk. Asking waits for those that are on their way."""
        return int(self._settled()["appends"])

    @property
    def trials(self) -> int:
        """How many trials are safely on disk. Asking waits, so a fast loop should count its own."""
        return int(self._settled()["trials"])

    @property
    def state(self) -> dict[str, Any] | None:
        """The `state` that came with the last append on disk, or None. Asking waits."""
        return _as_json("state", self._settled()["state"])

    def append(
        self,
        rollouts: Rollouts,
        *,
        labels: Any = None,
        continues: bool = False,
        state: Mapping[str, Any] | None = None,
    ) -> None:
        """Add the trials of a collect: each environment's episodes are one.

        All appends must agree in the length of a trial, in their wrappers and in having labels. An
        error of the disk is raised by a later call, at the latest by `close`.

        Args:
            labels: an action to learn for each step, shaped like `rollouts.actions`. By default
                `rollouts.agent_info["labels"]`, if the policy returned that.
            continues: whether each trial extends the history that the same task has so far, in the
                same one of its environments. Otherwise each trial is a history of its own.
            state: what you need to go on from here, such as `sampler.state_dict()`, as data that
                JSON can hold. It is stored together with the trials or not at all.
        """
        if self._closed or self._process != os.getpid():
            cause = "has been closed" if self._closed else "belongs to the process that made it"
            raise ConfigError(f"the writer of {self._name} {cause}")
        continues, saved = arguments.flag("continues", continues), _as_json("state", state)
        layout, cells = tabulate(rollouts, self._tasks, labels, continues, self._compressors)
        if self._layout not in (None, layout.plain):
            raise ConfigError(
                f"these rollouts do not fit the data set {self._name}: "
                f"{_difference(self._layout or {}, layout.plain)}"
            )
        self._wait(_MOST_WAITING)
        self._raise_failure()
        self._layout = layout.plain
        self._submitted += 1
        job = self._disk.submit(self._write, self._submitted, layout, cells, saved)
        size = sum(each.values.nbytes for each in cells.values())
        self._waiting.append((job, max(size, _LEAST_COUNTED)))

    def flush(self) -> None:
        """Wait until every append is safely on disk."""
        self._wait(0)
        self._raise_failure()

    def close(self) -> None:
        """`flush`, and let another writer have the folder."""
        if self._closed or self._process != os.getpid():
            return
        self._disk.shutdown()
        self._compressors.shutdown()
        self._closed = True
        self._appender.close()
        if not self._reported:
            self._raise_failure()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a DatasetWriter cannot be pickled or copied: a folder has one writer")

    def __repr__(self) -> str:
        return f"<DatasetWriter of {self._name}, for {self._tasks.describe()}>"

    def _write(self, number: int, layout: Layout, cells: Mapping[str, Cells], state: Any) -> None:
        """Appends that wait in line share one commit, which costs more than a small one's bytes."""
        if self._failure:  # A later append must not take a lost one's place.
            return
        try:
            self._appender.write(layout, cells, state)
            overdue = time.monotonic() - self._committed_at > _LONGEST_UNCOMMITTED
            if number == self._submitted or overdue:
                self._appender.commit()
                self._committed_at = time.monotonic()
        except Exception as error:
            self._failure = error

    def _wait(self, most: int) -> None:
        """Wait until no more than `most` bytes are on their way."""
        waiting = self._waiting
        while waiting and (waiting[0][0].done() or sum(size for _, size in waiting) > most):
            waiting[0][0].result()
            waiting.popleft()

    def _settled(self) -> dict[str, Any]:
        """The header on disk. After an error that has been raised, it says what was saved."""
        self._wait(0)
        if not self._reported:
            self._raise_failure()
        return self._appender.committed

    def _raise_failure(self) -> None:
        if self._failure:
            self._reported = True
            raise self._failure


def _as_json(name: str, value: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """A copy, as it would come back from a file."""
    if value is None:
        return None
    try:
        if not isinstance(value, Mapping):
            raise TypeError(f"got {value!r:.100}")
        return dict(json.loads(json.dumps(dict(value))))
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{name} must be a dict that JSON can hold ({error})") from None


def _difference(stored: Mapping[str, Any], given: Mapping[str, Any]) -> str:
    """The first way in which two layouts differ."""
    key = next(key for key in stored if stored[key] != given[key])
    if key != "columns":
        return f"it has {key}={stored[key]!r:.300}, and they have {given[key]!r:.300}"
    stored, given = stored[key], given[key]
    name = next(name for name in {**stored, **given} if stored.get(name) != given.get(name))
    if name not in stored or name not in given:
        return f"only {'it has' if name in stored else 'they have'} {name}"
    return f"its {name} is {stored[name]}, and theirs is {given[name]}"
