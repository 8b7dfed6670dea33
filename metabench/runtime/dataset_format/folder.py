"""Opening a data set's folder. docs/formats.md describes its files.

The table and the index only grow. The header is replaced last, and says how many appends count.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import itertools
import json
import os
import weakref
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from metabench._util import files
from metabench._util.arrays import Array, Ints
from metabench.errors import ConfigError, FormatError
from metabench.runtime.dataset_format import batches, tasks
from metabench.runtime.dataset_format.batches import CHECKSUM, END, POSITIONS, TRIALS, Cells
from metabench.runtime.dataset_format.layout import Layout
from metabench.tasks.task_set import FINGERPRINT_DIGITS, TaskSet

FORMAT = 1
FILES = ("dataset.json", "tasks.arrow", "episodes.arrows", "index.csv")
HEADER, TASKS, TABLE, INDEX = FILES


def is_dataset(path: files.PathLike) -> bool:
    """Whether `path` is a data set's folder, even a damaged one."""
    return any(os.path.exists(files.location(path) / name) for name in (HEADER, TABLE))  # noqa: PTH110


def fingerprint_of(header: Mapping[str, Any], index_hash: str) -> str:
    """A hash of the tasks, the layout and the index, which has each append's checksum."""
    content = json.dumps([header["tasks"], header["layout"], index_hash], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()[:FINGERPRINT_DIGITS]


class Folder:
    """The finished appends of a data set, as they were when it was opened.

    It reads by position, so forked processes can share its one open file, and nothing that was
    read stays in memory.

    Attributes:
        layout: None until the first append.
        index: a row for each append, whose fields `batches` names.
        first_trials: the number of each append's first trial, and then the number of all trials.
    """

    def __init__(self, path: files.PathLike) -> None:
        self.name, self.path = f"{path}", files.location(path).absolute()
        batches.arrow()
        if not is_dataset(path):
            cause = f"it has no {HEADER}" if self.path.is_dir() else "there is no such folder"
            raise FormatError(f"{path} is not a data set: {cause}")
        self.header = files.read_document(Path(path, HEADER), "data set's header", FORMAT)
        with self.reading(f"{HEADER} is incomplete"):
            plain, appends = self.header["layout"], self.header["appends"]
            self.layout = None if plain is None else Layout.from_plain(plain)
            text = b"".join(self.index_lines(appends))
            found = fingerprint_of(self.header, hashlib.sha256(text).hexdigest())
            if found != self.header["fingerprint"]:
                raise self.damaged(f"{HEADER} and {INDEX} do not match the fingerprint")
            self._tasks_content()
            self.index: Ints = np.zeros((0, POSITIONS), np.int64)
            if appends:
                self.index = np.loadtxt(io.BytesIO(text), np.int64, delimiter=",", ndmin=2)
            self.first_trials = np.concatenate([[0], self.index[:, TRIALS].cumsum()])
            self._open_table()

    def index_lines(self, count: int) -> list[bytes]:
        """The first `count` lines of the index."""
        with self.reading(f"{INDEX} cannot be read"), (self.path / INDEX).open("rb") as file:
            lines = list(itertools.islice(file, count))
        if len(lines) < count:
            raise self.damaged(f"{INDEX} is cut off after {len(lines):,} of {count:,} appends")
        return lines

    def tasks(self) -> TaskSet:
        """The task set, whose families must be registered."""
        about, content = self.header["tasks"], self._tasks_content()
        with self.reading(f"{TASKS} is invalid"):
            try:
                found = tasks.decode(content, about)
            except ConfigError as error:
                raise ConfigError(
                    f"the tasks of the data set {self.name} cannot be made here: {error} Import the "
                    "module that registers their family. Reading the trials does not need it."
                ) from None
        if found.fingerprint != about["fingerprint"]:
            raise self.damaged(f"the tasks of {TASKS} do not match their fingerprint")
        return found

    def read(self, position: int, size: int) -> bytes:
        """Bytes of the table."""
        data = os.pread(self._file, size, position)
        while len(data) < size:  # One call reads 2 GB at most.
            if not (more := os.pread(self._file, size - len(data), position + len(data))):
                raise self._cut_off()
            data += more
        return data

    def read_into(self, out: Array, starts: Ints, sizes: Ints, positions: Ints) -> None:
        """Fill ranges of `out`'s bytes, from `starts` on, with the table's at `positions`."""
        if not out.size:
            return
        view, ends = out.data.cast("B"), starts + sizes
        parts = [[view[a:b]] for a, b in zip(starts.tolist(), ends.tolist(), strict=True)]
        if (
            sum(map(os.preadv, itertools.repeat(self._file), parts, positions.tolist()))
            < sizes.sum()
        ):
            raise self._cut_off()

    def positions(self, name: str) -> tuple[Ints, Ints]:
        """Where a column's offsets and its values begin in the table, `(appends,)` each."""
        assert self.layout
        field = POSITIONS + 2 * list(self.layout.columns).index(name)
        return self.index[:, field], self.index[:, field + 1]

    def appends(self) -> Iterator[dict[str, Cells]]:
        """The columns of each append, checked against its checksum and its line in the index."""
        for number, line in enumerate(self.index.tolist()):
            assert self.layout
            start, message = self._message(number)
            columns, episodes = self.layout.columns, self.layout.trial_episodes
            with self.reading(f"append {number} of {TABLE} is invalid"):
                if batches.index_line(batches.schema_of(columns), message, start, episodes) != line:
                    raise self.damaged(f"append {number} does not match its line in {INDEX}")
                places = (np.reshape(line[POSITIONS:], (-1, 2)) - start).tolist()
                cells = {
                    name: batches.decode(column, message, place, line[TRIALS] * episodes)
                    for (name, column), place in zip(columns.items(), places, strict=True)
                }
            yield cells

    def damaged(self, cause: str) -> FormatError:
        """The error to raise."""
        return FormatError(f"the data set {self.name} is damaged or edited: {cause}")

    @contextlib.contextmanager
    def reading(self, cause: str) -> Iterator[None]:
        """Report whatever damage raises in this block as `cause`."""
        try:
            yield
        except ConfigError:
            raise
        except OSError as error:
            if error.filename:
                raise FormatError(f"cannot read {error.filename}: {error.strerror}") from None
            raise self.damaged(f"{cause} ({error})") from None
        except (ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
            raise self.damaged(f"{cause} ({error!r})") from None

    def _tasks_content(self) -> bytes:
        content = files.read_bytes(self.path / TASKS, "data set's tasks")
        if zlib.crc32(content) != self.header["tasks_checksum"]:
            raise self.damaged(f"{TASKS} is cut off, or belongs to another data set")
        return content

    def _open_table(self) -> None:
        """The last append shows whether the file is whole, and whether it is this data set's."""
        with self.reading(f"{TABLE} cannot be read"):
            self._file = os.open(self.path / TABLE, os.O_RDONLY)
            weakref.finalize(self, os.close, self._file)
            if len(self.index):
                if os.fstat(self._file).st_size < self.index[-1, END]:
                    raise self._cut_off()
                self._message(len(self.index) - 1)

    def _message(self, number: int) -> tuple[int, bytes]:
        """Where an append begins, and its bytes."""
        assert self.layout
        first = batches.schema_of(self.layout.columns).serialize().size
        start = int(self.index[number - 1, END]) if number else first
        message = self.read(start, int(self.index[number, END]) - start)
        if zlib.crc32(message) != self.index[number, CHECKSUM]:
            raise self.damaged(f"append {number} of {TABLE} does not match its checksum")
        return start, message

    def _cut_off(self) -> FormatError:
        size, wanted = os.fstat(self._file).st_size, self.index[-1, END]
        return self.damaged(f"{TABLE} is cut off after {size:,} of its {wanted:,} bytes")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_file"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A spawned worker sees the same appends, even if a writer has added more since."""
        vars(self).update(state)
        self._open_table()
