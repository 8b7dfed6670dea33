"""Opening the pickles of release 0.1.0, which name modules and classes that have moved or gone.

Pickle imports a class by the name that it had, so each former module is served from here. The parts
of an environment open as bare attributes, which `environment_state` turns into the state of format 1.
"""

from __future__ import annotations

import importlib
import pickle
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_FORMERLY = {
    "benchmarks.members": "benchmarks.drawing",
    "families.adapters.gymnasium": "families.adapters.wrapped",
    "runtime.policies": "episodes.policies episodes.expert episodes.baselines",
    "runtime.rollouts": "rollouts.archive rollouts.rollouts",
    "runtime.wrapping.interface": "episodes.wrapper",
    "sim.locomotion.family": "families.locomotion.family",
    "sim.locomotion.robots": "families.locomotion.robots",
    "sim.tabletop.family": "families.tabletop.family",
    "sim.tabletop.scene": "families.tabletop.geoms families.tabletop.scene",
    "sim.tabletop.state": "families.tabletop.state",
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


def keep_state(self: Any, state: Any) -> None:
    """A `__setstate__` that takes a dict as attributes, and keeps anything else as `parts`."""
    vars(self).update(state if isinstance(state, dict) else {"parts": state})


class _Attributes:
    """Holds the state of an object whose class is gone."""

    __setstate__ = keep_state


class _Tuple:
    """Opens a named tuple as a plain one."""

    def __new__(cls, *fields: Any) -> Any:
        return fields


class _Evidence(list[Any]):
    """Opens a report's evidence as the list that today's pickles hold."""

    def __setstate__(self, old: dict[str, Any]) -> None:
        self.extend(old["facts"][: old["count"]])

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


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


def environment_state(saved: dict[str, Any]) -> dict[str, Any]:
    """An environment's state in format 1, from that or from its attributes in the release."""
    if "_live_loop" not in saved:
        return saved
    attributes = dict(saved)
    loop, display, randomization, is_open, _ = (
        attributes.pop(name)
        for name in ("_live_loop", "_display", "_randomization", "_open", "_family_names")
    )
    view = {name: value for name, value in vars(display._view).items() if name != "depth"}
    per_slot = ("task_indices", "running", "ended", "_chosen", "_seeds", "_episodes")
    return {
        "tasks": loop.tasks,
        "action_repeat": 1,
        "resample": loop._resample,
        "randomize": {
            name: (curriculum, randomization.standings[name].lesson)
            for name, curriculum in randomization.curricula.items()
        },
        "wrappers": loop.stack.wrappers,
        "display": {"mode": display.mode, **view},
        "slots": _pool(loop.slots) if hasattr(loop.slots, "supervisor") else _slots(loop.slots),
        "loop": {
            **{name.removeprefix("_"): getattr(loop, name) for name in per_slot},
            "frame": _frame(loop.frame),
            "memories": loop.stack.memories,
        },
        "attributes": attributes,
        "open": is_open,
    }


def _frame(old: Any) -> dict[str, Any]:
    obs, packed, dtype = old.parts
    return {"obs": obs, **{name: packed.view(dtype)[name][:, 0] for name in dtype.names}}


def _pool(old: Any) -> dict[str, Any]:
    builds, (_, limits, _) = old.supervisor, old._terms
    return {
        "edges": [*(build.first for build in builds), old.size],
        "threads": builds[0].threads,
        "limits": vars(limits),
        "frame": _frame(old.frame),
        "workers": [build.snapshot and _slots(pickle.loads(build.snapshot)) for build in builds],
    }


def _slots(old: Any) -> dict[str, Any]:
    simulators = [_simulator(each) for each in old.simulators]
    return {
        "size": old.size,
        "threads": sum(threads for threads, _ in simulators),
        "frame": _frame(old.frame),
        "keys": old._keys,
        "simulators": [state for _, state in simulators],
    }


def _simulator(old: Any) -> tuple[int, dict[str, Any]]:
    """Its threads and its state."""
    match type(old).__name__:
        case "TabletopSimulator":
            return old.settings.threads, _tabletop(old)
        case "LocomotionSimulator":
            arrays = {"goals": old._goal, "places": old._place, "observations": old._obs}
            return old.physics.recipe[2], {"physics": _physics(old.physics, slice(None)), **arrays}
        case "GymnasiumSimulator":
            _, settings, obs, goals, histories = old.parts
            names = ("task", "parameters", "seed", "actions")
            episodes = {slot: dict(zip(names, h, strict=True)) for slot, h in histories.items()}
            return settings.threads, {"observations": obs, "goals": goals, "episodes": episodes}
        case "MetaWorldSimulator":
            settings, obs, tasks, snapshots = old.parts
            episodes = {}
            for slot, snapshot in snapshots.items():
                name, rand_vec = tasks[slot]
                state = snapshot and snapshot._asdict()
                episodes[slot] = {"name": name, "rand_vec": rand_vec, "state": state}
            return settings.threads, {"observations": obs, "episodes": episodes}
    return old.settings.threads, old.state  # That of a NumPy family.


def _tabletop(old: Any) -> dict[str, Any]:
    """The release kept 157 numbers for each slot. All but these follow from the physics."""
    import numpy as np

    numbers, groups = old._numbers.T, []
    for station in old._stations.values():
        slots = np.flatnonzero([each is station for each in old._station_of])
        physics = _physics(station.physics, slots % old._lane_size)
        groups.append({"family": station.family, "slots": slots, "physics": physics, "own": {}})
    return {
        "observations": numbers[:, :39],
        "start": numbers[:, 40:58],
        "whole_way": numbers[:, 58],
        "groups": groups,
    }


def _physics(old: Any, rows: Any) -> dict[str, Any]:
    scaled = {field: values[rows] for field, values in old.scaled.items()}
    return {"state": old.state[rows], "scaled": scaled}


_GONE = """
    draws.curricula.Standing
    episodes.actions.ActionRules
    episodes.frame.Frame
    episodes.local_slots.LocalSlots
    episodes.loop.EpisodeLoop
    episodes.randomization.Randomization
    episodes.wrapper.WrapperStack
    families.adapters.wrapped.GymnasiumSimulator
    families.base.Settings
    families.family.ArraySimulator
    families.locomotion.simulator.LocomotionSimulator
    families.physics.Physics
    families.tabletop.simulator.TabletopSimulator
    families.tabletop.station.Station
    families.tabletop.station._model
    rollouts.goals.GoalIndex
    rollouts.infos.InfoStream
    rollouts.ledger.Ledger
    rollouts.reference.Reference
    workers.pool.WorkerPool
    workers.protocol.Build
    workers.supervisor.Limits
"""
_REPLACED: dict[str, type] = {
    **{name: type(name.rpartition(".")[2], (_Attributes,), {}) for name in _GONE.split()},
    "rollouts.goals.Goal": _Tuple,
    "rollouts.ledger.Sighting": _Tuple,
    "rollouts.verifier.Verifier": _Verifier,
    "rollouts.verifier._Evidence": _Evidence,
}
_MODULES = {*_MOVED, *(name.rpartition(".")[0] for name in _REPLACED)}


class _FormerModules:
    """An import finder and loader."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        ours = any(f"metabench.{old}.".startswith(f"{name}.") for old in _MODULES)
        return ModuleSpec(name, self, is_package=True) if ours else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def find(name: str) -> object:
            if replaced := _REPLACED.get(f"{former}.{name}"):
                return replaced
            if former not in _MOVED:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return getattr(importlib.import_module(f"metabench.{_MOVED[former]}"), name)

        former = module.__name__.removeprefix("metabench.")
        vars(module)["__getattr__"] = find


def install() -> None:
    """Let the former modules be imported."""
    sys.meta_path.append(_FormerModules())
