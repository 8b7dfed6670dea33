"""Adding to a data set's folder, so that whatever has been committed survives a kill."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from metabench._util import files
from metabench._util.resources import after_fork
from metabench.errors import ConfigError, FormatError
from metabench.runtime.dataset_format import batches, tasks as stored_tasks
from metabench.runtime.dataset_format.batches import END, STEPS, TRIALS, Cells
from metabench.runtime.dataset_format.folder import (
    FORMAT,
    HEADER,
    INDEX,
    TABLE,
    TASKS,
    Folder,
    fingerprint_of,
)
from metabench.runtime.dataset_format.layout import Layout
from metabench.tasks.task_set import TaskSet


class Appender:
    """The one writer of a folder, which it locks. The arguments are `DatasetWriter`'s.

    Attributes:
        committed: the header as it is on disk.
    """

    def __init__(
        self,
        path: files.PathLike,
        tasks: TaskSet,
        metadata: dict[str, Any] | None,
        resume: bool,
        keep: int | None,
    ) -> None:
        batches.arrow()
        self._name, self._path = f"{path}", files.location(path).absolute()
        self._check_place(resume, keep)
        self._path.mkdir(parents=True, exist_ok=True)
        self._index_hash, self._table_size, self._index_size = hashlib.sha256(), 0, 0
        with contextlib.ExitStack() as stack:
            self._table = stack.enter_context((self._path / TABLE).open("ab", buffering=0))
            self._lock()
            self._check_place(resume, keep)  # Another writer may have finished meanwhile.
            if (self._path / HEADER).exists():
                self._header = self._resumed(Folder(path), tasks, metadata, keep)
            else:
                self._header = self._new(tasks, metadata or {})
            self._index = stack.enter_context((self._path / INDEX).open("ab", buffering=0))
            self.commit()
            self._drop_unfinished()
            self._files = stack.pop_all()
        after_fork(self, Appender.close)  # Or a child would keep the lock after this process died.

    def write(self, layout: Layout, cells: Mapping[str, Cells], state: Any) -> None:
        """Add a batch. It counts once `commit` has been called."""
        schema = batches.schema_of(layout.columns)
        opening, message = (
            b"" if self._table_size else schema.serialize(),
            batches.encode(schema, cells),
        )
        start = self._table_size + len(opening)
        line = batches.index_line(schema, message, start, layout.trial_episodes)
        text = f"{','.join(map(str, line))}\n".encode()
        try:
            for file, data in ((self._table, opening), (self._table, message), (self._index, text)):
                with files.writing(Path(file.name)):
                    view = memoryview(data)
                    while view:
                        view = view[file.write(view) :]
        except OSError:
            with contextlib.suppress(OSError):  # On a full disk, this makes room for the header.
                self._drop_unfinished()
                self.commit()
            raise
        self._table_size, self._index_size = line[END], self._index_size + len(text)
        self._index_hash.update(text)
        counts = {"appends": 1, "trials": line[TRIALS], "steps": line[STEPS]}
        self._header |= {name: self._header[name] + more for name, more in counts.items()}
        self._header |= {"layout": layout.plain, "state": state}

    def commit(self) -> None:
        """Make all that has been written part of the data set."""
        for file in (self._table, self._index):
            with files.writing(Path(file.name)):
                os.fsync(file.fileno())
        self._header["fingerprint"] = fingerprint_of(self._header, self._index_hash.hexdigest())
        lines = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in self._header.items())
        files.write_text(self._path / HEADER, f"{{\n{lines}\n}}\n")
        self.committed = dict(self._header)

    def close(self) -> None:
        """Close the files, which ends the lock."""
        self._files.close()

    def _check_place(self, resume: bool, keep: int | None) -> None:
        if self._path.exists() and not self._path.is_dir():
            raise FormatError(f"a data set is a folder, but {self._name} is a file")
        if (self._path / HEADER).exists():
            if not resume:
                raise ConfigError(
                    f"the data set {self._name} exists. Choose a new folder, or continue it with "
                    "--resume (in Python, resume=True)."
                )
            if not (self._path / TABLE).exists():  # Locking would make an empty one.
                raise FormatError(f"the data set {self._name} is damaged: {TABLE} is missing")
            return
        # A writer that was killed before its first header leaves these, and no trial.
        own = {self._path / name for name in (TABLE, INDEX, TASKS)}
        found = set(self._path.glob("*")) - set(files.find_temp_files(self._path))
        table = self._path / TABLE
        if found and (found - own or table not in found or table.stat().st_size):
            raise ConfigError(
                f"the folder {self._name} is not empty, and is no data set: it has no {HEADER}. "
                "Choose a new folder."
            )
        if keep:
            raise ConfigError(f"cannot keep {keep:,} appends: there is no data set in {self._name}")

    def _lock(self) -> None:
        try:
            fcntl.flock(self._table, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(
                f"another writer has the data set {self._name} open. Wait for it, or close it."
            ) from None

    def _new(self, tasks: TaskSet, metadata: dict[str, Any]) -> dict[str, Any]:
        content = stored_tasks.encode(tasks)
        with files.atomic_write(self._path / TASKS) as file:
            file.write(content)
        return {
            "format": FORMAT,
            "fingerprint": None,
            "appends": 0,
            "trials": 0,
            "steps": 0,
            "metadata": metadata,
            "tasks": stored_tasks.describe(tasks),
            "tasks_checksum": zlib.crc32(content),
            "layout": None,
            "state": None,
        }

    def _resumed(
        self, folder: Folder, tasks: TaskSet, metadata: dict[str, Any] | None, keep: int | None
    ) -> dict[str, Any]:
        header, appends = folder.header, len(folder.index)
        if (theirs := header["tasks"])["fingerprint"] != tasks.fingerprint:
            raise ConfigError(
                f"the data set {self._name} has another task set, of {theirs['count']} tasks "
                f"({theirs['fingerprint']}), so it cannot go on with {tasks.describe()}"
            )
        metadata = header["metadata"] if metadata is None else metadata
        for key in {**header["metadata"], **metadata}:
            if (before := header["metadata"].get(key)) != (now := metadata.get(key)):
                raise ConfigError(
                    f"the data set {self._name} was begun with {key}={before!r}, so it cannot go on "
                    f"with {key}={now!r}"
                )
        keep = appends if keep is None else keep
        if keep > appends:
            raise ConfigError(f"cannot keep {keep:,} appends: {self._name} has only {appends:,}")
        text, index = b"".join(folder.index_lines(keep)), folder.index[:keep]
        self._index_hash.update(text)
        self._table_size, self._index_size = int(index[-1, END]) if keep else 0, len(text)
        return header | {
            "appends": keep,
            "trials": int(index[:, TRIALS].sum()),
            "steps": int(index[:, STEPS].sum()),
            "layout": header["layout"] if keep else None,
            "state": header["state"] if keep == appends else None,
        }

    def _drop_unfinished(self) -> None:
        self._table.truncate(self._table_size)
        self._index.truncate(self._index_size)
