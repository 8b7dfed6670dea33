"""Every error that metabench raises, and its way of warning."""

from __future__ import annotations

import itertools
import sys
import traceback
import warnings

import gymnasium


class MetabenchError(Exception):
    """The base of all metabench errors."""


class ConfigError(MetabenchError, ValueError):
    """A setting or an argument is invalid."""


class FormatError(ConfigError):
    """A file is missing, damaged, edited, or not of the expected kind."""


class ForeignTaskError(ConfigError):
    """A task does not belong to the task set that an environment is bound to."""


class ActionError(MetabenchError, ValueError):
    """Actions have the wrong shape or are not numbers. Nothing was stepped."""


class ResetNeeded(MetabenchError, gymnasium.error.ResetNeeded):
    """A slot was stepped while it had no episode running."""


class DependencyError(MetabenchError, ImportError):
    """A package or system library that this feature needs is missing or too old."""


class SimulationError(MetabenchError, RuntimeError):
    """Too many episodes diverged, or a simulation did not repeat itself."""


class WorkerError(MetabenchError, RuntimeError):
    """A worker died, hung, raised what cannot be rebuilt here, or was left behind by a fork."""


class ProtocolError(MetabenchError, RuntimeError):
    """Sampled data broke one of the verifier's rules."""


def warn(message: str) -> None:
    """Give a `RuntimeWarning` that points at the user's call."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    inside = itertools.takewhile(lambda name: name.startswith("metabench."), modules)
    warnings.warn(message, RuntimeWarning, stacklevel=len(list(inside)) + 1)
