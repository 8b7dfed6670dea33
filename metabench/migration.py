"""Opening pickles that name modules and classes which have moved or changed since a release.

Pickle imports a class by the name that it had, so each former module is served from here.
"""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "rollouts.goals": "verification.goals",
    "rollouts.infos": "verification.infos",
    "rollouts.ledger": "verification.rules",
    "rollouts.reference": "verification.reference",
    "rollouts.report": "verification.report",
    "rollouts.verifier": "verification.verifier",
}
"""Where the contents of each former module are now, apart from those in `_REPLACED`."""


class _Attributes:
    """Holds the attributes of an object whose class is gone."""


class _Tuple:
    """Opens a named tuple as a plain one."""

    def __new__(cls, *fields: Any) -> Any:
        return fields


class _Verifier:
    """Becomes today's Verifier, by way of the plain state that the old one would have saved."""

    def __setstate__(self, old: dict[str, Any]) -> None:
        reference, ledger, infos = old["_reference"], old["_ledger"], vars(old["_infos"])
        state = {name.removeprefix("_"): value for name, value in (vars(ledger) | old).items()}
        state |= {
            "format": 1,
            "sets": (old["_tasks"], reference and reference.other),
            "tasks": None if reference is None else reference.tasks.fingerprint,
            "infos": {**infos, "episodes": [[k, *v] for k, v in infos["_episodes"].items()]},
        }
        self.__class__ = importlib.import_module("metabench").Verifier
        self.__setstate__(state)


_REPLACED: dict[str, type] = {
    "rollouts.goals.Goal": _Tuple,
    "rollouts.goals.GoalIndex": _Attributes,
    "rollouts.infos.InfoStream": _Attributes,
    "rollouts.ledger.Ledger": _Attributes,
    "rollouts.ledger.Sighting": _Tuple,
    "rollouts.reference.Reference": _Attributes,
    "rollouts.verifier.Verifier": _Verifier,
}


class _FormerModules:
    """An import finder and loader."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        ours = name.startswith("metabench.") and name.removeprefix("metabench.") in MOVED
        return ModuleSpec(name, self, is_package=True) if ours else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        former = module.__name__.removeprefix("metabench.")
        vars(module)["__getattr__"] = lambda name: (
            _REPLACED.get(f"{former}.{name}")
            or getattr(importlib.import_module(f"metabench.{MOVED[former]}"), name)
        )


def install() -> None:
    """Let the former modules be imported."""
    sys.meta_path.append(_FormerModules())
