"""Telling the user what went wrong in a worker."""

from __future__ import annotations

import contextlib
import pickle
import traceback
from dataclasses import dataclass
from typing import Any

import cloudpickle

from metabench.errors import WorkerError


@dataclass(frozen=True)
class Failed:
    """The reply to a command that raised. The text survives even if the exception does not."""

    pickled: bytes | None
    summary: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> Failed:
        summary = "".join(traceback.format_exception_only(error)).strip()
        text = "".join(traceback.format_exception(error)).rstrip()
        return cls(_pickled(error), summary, text)

    def exception(self, worker: str) -> BaseException:
        """The exception to raise in the parent, with the worker's traceback as a note."""
        error: BaseException = WorkerError(
            f"{worker} raised an exception that cannot be rebuilt in this process: {self.summary}"
        )
        if self.pickled is not None:
            with contextlib.suppress(Exception):
                error = pickle.loads(self.pickled)
        error.add_note(f"Raised in {worker}:\n{self.traceback}")
        return error


class _WithoutInit:
    """Pickles an exception whose constructor does not take its own `args`."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self.error), self.error.args, vars(self.error))


def _rebuild(
    cls: type[BaseException], args: tuple[Any, ...], fields: dict[str, Any]
) -> BaseException:
    error = cls.__new__(cls)
    error.args = args
    vars(error).update(fields)
    return error


def _pickled(error: BaseException) -> bytes | None:
    """The first form of the exception that comes back with its type and text unchanged."""
    for form in (error, _WithoutInit(error)):
        with contextlib.suppress(Exception):
            data: bytes = cloudpickle.dumps(form)
            copy = pickle.loads(data)
            if type(copy) is type(error) and str(copy) == str(error):
                return data
    return None
