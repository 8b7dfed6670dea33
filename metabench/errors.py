"""Every error that metabench raises."""

from __future__ import annotations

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
    """The simulation of a slot diverged, so its episode holds no valid data."""


class WorkerError(MetabenchError, RuntimeError):
    """A worker died, hung, or raised an exception that cannot be rebuilt in the parent."""


class ProtocolError(MetabenchError, RuntimeError):
    """Sampled data broke one of the verifier's rules."""
