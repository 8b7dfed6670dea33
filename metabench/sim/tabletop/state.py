"""The tabletop's named state, which experts and rewards read, and its place in the observation."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from gymnasium import spaces

from metabench._util import arguments
from metabench._util.arrays import ALL, Bools, Floats, Ints, Rows
from metabench._util.kernels import inlined, ufunc
from metabench.sim.tabletop.scene import ORIGIN, Vector

EXTENT = 3.0  # m; a pinched object can fly off, and is then observed at this bound
POSE = 7
"""A position and a quaternion."""
POINT = 3
"""The size of a goal that is a place."""
TO_THE_GOAL = ("way_left", "whole_way")
"""What `State` has only where the goal has that size."""
TIME_LEFT = "time_left"
"""The signal that the simulator keeps itself."""

Arrays: TypeAlias = Mapping[str, Any]
"""Arrays `(slots, ...)` by name. "previous" and "start" hold such mappings themselves."""


def length(vectors: Floats) -> Floats:
    """The lengths `(n,)` of vectors `(n, 2)` or `(n, 3)`."""
    return _length(vectors)


def distance(a: Floats, b: Floats) -> Floats:
    """The distances `(n,)` between points `(n, 3)`."""
    return _distance(a, b)


@ufunc("(k)->()")
def _length(vector: Floats, out: Floats) -> None:
    total = 0.0
    for x in vector:
        total += x * x
    out[0] = math.sqrt(total)


@ufunc("(k),(k)->()")
def _distance(a: Floats, b: Floats, out: Floats) -> None:
    out[0] = separation(a, b)


@inlined
def separation(a: Any, b: Any) -> Any:
    """The distance between two points of one slot, for compiled code."""
    total = 0.0
    for axis in range(len(a)):
        total += (a[axis] - b[axis]) ** 2
    return math.sqrt(total)


class Seen:
    """What an expert knows about `n` slots: the observation, the goal and the task.

    Lengths are in metres. A family's signals are attributes too.

    Attributes:
        hand: the point between the finger pads, `(n, 3)`.
        opening: how far the fingers are open, from 0 to 1, `(n,)`.
        objects: where the scene's objects are, `(n, objects, 3)`.
        quaternions: the orientations of the objects, `(n, objects, 4)`, with w first.
        object: the position of the first object, `(n, 3)`.
        object_quaternion: the orientation of the first object, `(n, 4)`, with w first.
        second: the position of the second object, `(n, 3)`.
        goal: the goal `(n, 3)` or, if it is no place, `(n, any)`; even where the observation hides it.
        previous: the hand and the objects before the last action.
        task: the task's parameters by name, each `(n, ...)`. Only an expert has it.
    """

    hand: Floats
    opening: Floats
    objects: Floats
    quaternions: Floats
    object: Floats
    object_quaternion: Floats
    second: Floats
    goal: Floats
    previous: Seen
    task: Mapping[str, Floats]
    substeps: int = 1

    def __init__(self, arrays: Arrays, rows: Rows = ALL) -> None:
        vars(self).update(_arrays=arrays, _rows=rows)

    def focus(self, number: int | Ints) -> Self:
        """The same state, but with `objects[:, number]` as the `object` that skills and terms use.

        `number` is one for all slots, or `(n,)`.
        """
        at = (np.arange(len(self.hand)), np.asarray(number).astype(int))
        view = copy.copy(self)
        vars(view).update(object=self.objects[at], object_quaternion=self.quaternions[at])
        for moment in self._arrays.keys() & {"previous", "start"}:
            vars(view)[moment] = getattr(self, moment).focus(number)
        return view

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"the state is read-only: return a new {name!r} from `update`")

    def __getattr__(self, name: str) -> Any:
        """Take an array's rows when it is first read, since a reward reads few of them."""
        if name not in vars(self).get("_arrays", ()):
            known = arguments.quoted(vars(self).get("_arrays", ()))
            raise AttributeError(f"there is no {name!r} in this state. It has {known}.")
        values = self._arrays[name]
        if isinstance(values, dict):
            values = Seen(values, self._rows)
        else:
            values = values[self._rows]
            values.setflags(write=False)
        vars(self)[name] = values
        return values

    _arrays: Arrays
    _rows: Rows


class State(Seen):
    """What a reward, a success test or `update` may read. It adds to `Seen` the family's own state.

    Attributes:
        reach: the distance from the hand to the first object, `(n,)`.
        way_left: the distance from the first object to the goal, `(n,)`, if the goal has three
            numbers.
        whole_way: `way_left` when the episode began.
        start: the hand and the objects when the episode began.
        closing: how hard the fingers are told to close, from 0, fully open, to 1, `(n,)`.
        joints: each object's first slide or hinge, in metres or radians, or 0, and then those of
            the unobserved moving parts; `(n, objects + unobserved)`.
        tolerance: how near to the goal counts as success in each slot's family, `(n,)`.
    """

    reach: Floats
    way_left: Floats
    whole_way: Floats
    start: Seen
    closing: Floats
    joints: Floats
    tolerance: Floats
    # These are the family's `Fit`.
    slack: Floats
    approach: Floats
    tip_length: Floats
    may_tilt: Bools
    may_let_go: Bools

    def focus(self, number: int | Ints) -> Self:
        view = super().focus(number)
        vars(view).update(reach=distance(view.hand, view.object))
        if view.goal.shape[1] == POINT:
            vars(view).update(
                way_left=distance(view.object, view.goal),
                whole_way=distance(view.start.object, view.goal),
            )
        return view


@dataclass(frozen=True)
class Fit:
    """How an object has to meet its target, for the families whose goal is more than a point."""

    slack: Vector = ORIGIN
    """How far its tip may be from the target along each axis, in metres."""
    approach: Vector = ORIGIN
    """From the target to the point outside all obstacles from which the way in is straight."""
    tip: float = 0.0
    """How far the part that matters is from the object's origin, along its own y axis."""
    upright: bool = False
    held: bool = False


def family_constants(tolerance: float, fit: Fit) -> dict[str, Any]:
    """What `State` tells about a slot's family, so that one function can score several families."""
    return {
        "tolerance": float(tolerance),
        "slack": np.array(fit.slack, float),
        "approach": np.array(fit.approach, float),
        "tip_length": float(fit.tip),
        "may_tilt": not fit.upright,
        "may_let_go": not fit.held,
    }


class Layout:
    """The observation: the hand and `objects` poses, the same one step ago, the goal, the signals.

    Attributes:
        now, previous: where those two moments lie.
        parts: where each named part lies.
    """

    def __init__(
        self, objects: int, signals: tuple[tuple[str, int], ...], goal_size: int = POINT
    ) -> None:
        self.objects, self.signals = objects, tuple(name for name, _ in signals)
        self.goal_size = goal_size
        moment = {"hand": (0, 4), "hand.position": (0, 3), "hand.opening": (3, 4)}
        for number in range(objects):
            name = ("object", "second_object")[number] if number < 2 else f"object_{number + 1}"
            first = 4 + POSE * number
            moment[name] = (first, first + POSE)
            moment[f"{name}.position"] = (first, first + 3)
            moment[f"{name}.quaternion"] = (first + 3, first + POSE)
        width = 4 + POSE * objects
        self.now, self.previous = slice(0, width), slice(width, 2 * width)
        self.parts = {
            **{name: slice(a, b) for name, (a, b) in moment.items()},
            "previous": self.previous,
            **{f"previous.{name}": slice(width + a, width + b) for name, (a, b) in moment.items()},
        }
        self.size = 2 * width
        for name, size in (("goal", goal_size), *signals):
            self.parts[name] = slice(self.size, self.size + size)
            self.size += size

        high = np.ones(self.size, np.float32)
        for name, part in self.parts.items():
            if name.endswith(".position"):
                high[part] = EXTENT
        high[self.parts["goal"]] = EXTENT if goal_size == POINT else np.inf
        low = -high
        low[self.parts["hand.opening"]] = low[self.parts["previous.hand.opening"]] = 0
        self.space = spaces.Box(low, high)

    def views(self, obs: Floats) -> dict[str, Any]:
        """Observations `(n, size)` as the arrays of a `Seen`."""
        return {
            **self.moment(obs[:, self.now]),
            "previous": self.moment(obs[:, self.previous]),
            **{name: obs[:, self.parts[name]] for name in ("goal", *self.signals)},
        }

    def moment(self, numbers: Floats) -> dict[str, Floats]:
        """Views of the hand and the objects in `numbers`, which are laid out as `now` is."""
        poses = numbers[:, self.parts["hand"].stop :].reshape(len(numbers), self.objects, POSE)
        return {
            "hand": numbers[:, self.parts["hand.position"]],
            "opening": numbers[:, self.parts["hand.opening"].start],
            "objects": poses[:, :, :3],
            "quaternions": poses[:, :, 3:],
            "object": poses[:, 0, :3],
            "object_quaternion": poses[:, 0, 3:],
            "second": poses[:, 1, :3],
        }


shared_layout = functools.cache(Layout)
"""Families with equal layouts then share one space, and one simulator."""
