"""Opening pickles that name modules and classes which have moved or changed since a release.

Pickle imports a class by the name that it had, so each former module is served from here.
"""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_FORMERLY = {
    "benchmarks.suites": "benchmarks.loading",
    "families.adapters.gymnasium": "families.adapters.wrapped",
    "runtime.loop": "episodes.loop",
    "runtime.wrapping": "episodes.wrapper",
    "runtime.policies": "episodes.actions episodes.policies episodes.expert episodes.baselines",
    "runtime.randomization": "episodes.randomization",
    "runtime.rollouts": "rollouts.archive rollouts.rollouts",
    "runtime.slots": "episodes.frame episodes.slots episodes.local_slots",
    "runtime.workers.pool": "workers.pool",
    "runtime.workers.protocol": "workers.protocol",
    "runtime.workers.supervisor": "workers.supervisor",
    "sim.locomotion.family": "families.locomotion.family families.locomotion.simulator",
    "sim.locomotion.robots": "families.locomotion.robots families.locomotion.contacts",
    "sim.physics": "families.physics",
    "sim.tabletop.family": "families.tabletop.family",
    "sim.tabletop.scene": "families.tabletop.geoms families.tabletop.scene",
    "sim.tabletop.simulator": "families.tabletop.scoring families.tabletop.simulator",
    "sim.tabletop.state": "families.tabletop.state",
    "sim.tabletop.station": "families.tabletop.poses families.tabletop.station",
    "tasks.array_family": "families.family",
    "tabletop.rewards": "families.tabletop.rewards",
    "tabletop.skills": "families.tabletop.skills",
    "tasks.curricula": "draws.curricula",
    "tasks.distributions": "draws.distributions draws.named",
    "tasks.family": "families.spaces families.base",
    "tasks.keyed": "draws.keyed",
    "tasks.registry": "families.registry",
    "verification.goals": "rollouts.goals rollouts.reference",
    "verification.report": "rollouts.report",
    "verification.rules": "rollouts.ledger",
    "verification.steps": "rollouts.infos",
    "verification.verifier": "rollouts.verifier",
    "wrappers.episodic": "wrappers.observations wrappers.endings",
}
"""For each module, those of a release that held its classes. Only what a pickle can name is here."""
_MOVED = {old: new for new, former in _FORMERLY.items() for old in former.split()}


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
        self.__class__ = sys.modules["metabench"].Verifier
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
        ours = any(f"metabench.{old}.".startswith(f"{name}.") for old in _MOVED)
        return ModuleSpec(name, self, is_package=True) if ours else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def find(name: str) -> object:
            replaced = _REPLACED.get(f"{former}.{name}")
            return replaced or getattr(importlib.import_module(f"metabench.{_MOVED[former]}"), name)

        if (former := module.__name__.removeprefix("metabench.")) in _MOVED:
            vars(module)["__getattr__"] = find


def install() -> None:
    """Let the former modules be imported."""
    sys.meta_path.append(_FormerModules())
