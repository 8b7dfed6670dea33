"""MuJoCo answers a simulation that blows up by quietly resetting it, so every number stays finite."""

from __future__ import annotations

from typing import Any

from metabench.sim.physics import stop_log_file


def watch(env: Any) -> Any:
    """The `MjData` of an unwrapped environment, or None. Its warnings will leave no log file."""
    data = getattr(env, "data", None)
    if type(data).__name__ != "MjData":
        return None
    stop_log_file()
    return data


def blew_up(data: Any) -> bool:
    """Whether it has since the last call."""
    import mujoco

    kinds, counts = mujoco.mjtWarning, data.warning.number
    bad = [int(kinds.mjWARN_BADQPOS), int(kinds.mjWARN_BADQVEL), int(kinds.mjWARN_BADQACC)]
    found = bool(counts[bad].any())
    counts[bad] = 0
    return found
