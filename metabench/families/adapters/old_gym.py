"""Recognising an environment that is written for Gym before 0.26."""

from __future__ import annotations

import inspect
from typing import Any

ADVICE = (
    "the old Gym interface. In Gymnasium's, an environment subclasses gymnasium.Env, "
    "reset(*, seed=None, options=None) returns (obs, info), and step returns "
    "(obs, reward, terminated, truncated, info)."
)


def find_sign(env: Any) -> str | None:
    """What shows that `env` has the old interface, if anything does. It is reset and stepped."""
    try:
        inspect.signature(env.reset).bind(seed=0, options=None)
    except TypeError:
        return "reset does not take both seed= and options="
    first = env.reset(seed=0)
    if not (isinstance(first, tuple | list) and len(first) == 2 and isinstance(first[1], dict)):
        return "reset returns the observation alone"
    if len(env.step(env.action_space.sample())) == 4:
        return "step returns four values"
    return None
