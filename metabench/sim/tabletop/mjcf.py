"""Turning a scene into a MuJoCo model.

There are two forms with the same joints and mocap bodies: a lean one to simulate, and a dressed one
to draw. Part `i` of the scene is the body `part{i}`, and its joints are `part{i}/{j}`.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from metabench.sim import physics
from metabench.sim.tabletop import look, robot
from metabench.sim.tabletop.scene import Fixture, Geom, Hinge, Joint, Loose, Scene, box

FRICTION = 0.5
IMPEDANCE = "0.99 0.999 0.001"
"""Stiff contacts and limits: with MuJoCo's default, a gripped object creeps out of the fingers."""

# Contact masks, as (what a geom is, what it touches). Pairs that cannot matter are never tested.
_HAND, _LOOSE = 1, 2
_MASKS = {
    "hand": (_HAND, 0),
    "loose": (_LOOSE, _HAND | _LOOSE),
    "fixture": (0, _HAND | _LOOSE),
    "table": (0, _LOOSE),
}
_AXES = {"x": (1, 0, 0), "y": (0, 1, 0), "z": (0, 0, 1)}
_SIDES = {"right": 1, "left": -1}


@functools.cache
def compile_scene(scene: Scene, dressed: bool = False) -> Any:
    """The scene's `MjModel`, built once for each process."""
    return physics.load_mujoco().MjModel.from_xml_string(_Writer(dressed).model(scene))


class _Writer:
    def __init__(self, dressed: bool) -> None:
        self.dressed = dressed

    def model(self, scene: Scene) -> str:
        parts = "".join(
            self.loose(f"part{i}", part)
            if isinstance(part, Loose)
            else self.fixture(f"part{i}", part)
            for i, part in enumerate(scene.parts)
        )
        floor = _tag(
            "geom", type="plane", size=(1, 1, 1), pos=(0, 0, -scene.pit_depth), **_mask("table")
        )
        # Damping is on the joints rather than in the servos, so that randomizing it reaches the robot.
        hand = [_tag("position", joint=axis, kp=robot.HAND_STIFFNESS) for axis in _AXES]
        fingers = [_tag("position", joint=side, kp=robot.FINGER_STIFFNESS) for side in _SIDES]
        return f"""
        <mujoco>
          <compiler angle="radian"/>
          <size memory="1M"/>
          <option timestep="{robot.TIMESTEP}" integrator="implicitfast" cone="pyramidal">
            <flag speculative="enable" midphase="disable" sensor="disable"/>
          </option>
          <default>
            <geom friction="{FRICTION}" solimp="{IMPEDANCE}" contype="0" conaffinity="0"/>
            <joint solimplimit="{IMPEDANCE}" solimpfriction="{IMPEDANCE}"/>
          </default>
          {look.assets() if self.dressed else ""}
          <worldbody>
            {look.room(scene) if self.dressed else floor}
            <body name="goal" mocap="true">{look.GOAL_MARKER if self.dressed else ""}</body>
            {self.hand()}
            {parts}
          </worldbody>
          <actuator>{"".join(hand + fingers)}</actuator>
        </mujoco>"""

    def hand(self) -> str:
        return _tag(
            "body",
            _inertial(robot.HAND_MASS, [robot.PALM]),
            *(
                _tag("joint", name=name, type="slide", axis=axis, damping=robot.HAND_DAMPING)
                for name, axis in _AXES.items()
            ),
            self.geoms([robot.PALM, *look.HAND_DECOR], "hand"),
            *(self.finger(name, side) for name, side in _SIDES.items()),
            name="hand",
            gravcomp=1,
        )

    def finger(self, name: str, side: int) -> str:
        pad = box(robot.FINGER_HALF, (robot.FINGER_HALF[0], 0, robot.FINGER_CENTRE), "steel")
        geoms = [
            replace(geom, at=(side * geom.at[0], geom.at[1], geom.at[2]))
            for geom in (pad, *look.FINGER_DECOR)
        ]
        return _tag(
            "body",
            _inertial(robot.FINGER_MASS, geoms),
            _tag(
                "joint",
                name=name,
                type="slide",
                axis=(side, 0, 0),
                range=(0, robot.FINGER_TRAVEL),
                armature=robot.FINGER_ARMATURE,
                damping=robot.FINGER_DAMPING,
            ),
            self.geoms(geoms, "hand", friction=robot.FINGER_FRICTION),
            name=name,
            gravcomp=1,
        )

    def loose(self, name: str, part: Loose) -> str:
        joint = _tag("joint", name=f"{name}/0", type="free", damping=part.rolling_drag)
        inertial = _inertial(part.mass, part.geoms)
        return _tag("body", inertial, joint, self.geoms(part.geoms, "loose"), name=name)

    def fixture(self, name: str, part: Fixture) -> str:
        inside = [self.geoms(part.geoms, "fixture")]
        if moving := part.moving:
            joints = (_joint(f"{name}/{j}", joint) for j, joint in enumerate(moving.joints))
            inertial = _inertial(moving.mass, moving.geoms)
            geoms = self.geoms(moving.geoms, "fixture")
            inside.append(_tag("body", inertial, *joints, geoms, pos=moving.pivot, gravcomp=1))
        return _tag("body", *inside, name=name, mocap="true", euler=(0, 0, part.yaw))

    def geoms(self, geoms: Iterable[Geom], role: str, **extra: object) -> str:
        if self.dressed:
            return "".join(_geom(geom, material=geom.material) for geom in geoms if geom.material)
        return "".join(_geom(geom, **_mask(role), **extra) for geom in geoms if geom.solid)


def _geom(geom: Geom, **attributes: object) -> str:
    size: tuple[float, ...] = geom.half
    if geom.shape in ("cylinder", "capsule"):
        along = "xyz".index(geom.axis)
        radius = geom.half[along - 1]
        size = (radius, geom.half[along] - (radius if geom.shape == "capsule" else 0))
    zaxis = geom.slant or _AXES[geom.axis]
    return _tag("geom", type=geom.shape, size=size, pos=geom.at, zaxis=zaxis, **attributes)


def _joint(name: str, joint: Joint) -> str:
    return _tag(
        "joint",
        name=name,
        type="hinge" if isinstance(joint, Hinge) else "slide",
        axis=joint.axis,
        range=joint.limits,
        damping=joint.damping,
        frictionloss=joint.friction,
    )


def _inertial(mass: float, geoms: Iterable[Geom]) -> str:
    """Centres the mass on the body's origin, so that a tool held there does not droop."""
    solids = [geom for geom in geoms if geom.solid]
    half, at = np.array([g.half for g in solids]), np.array([g.at for g in solids])
    x, y, z = np.average(half**2 / 3 + at**2, axis=0, weights=half.prod(axis=1)).tolist()
    inertia = (mass * (y + z), mass * (x + z), mass * (x + y))
    return _tag("inertial", pos=(0, 0, 0), mass=mass, diaginertia=inertia)


def _mask(role: str) -> dict[str, int]:
    contype, conaffinity = _MASKS[role]
    return {"contype": contype, "conaffinity": conaffinity}


def _tag(element: str, /, *children: str, **attributes: object) -> str:
    text = " ".join(
        f'{key}="{" ".join(map(str, value)) if isinstance(value, tuple) else value}"'
        for key, value in attributes.items()
    )
    return f"<{element} {text}>{''.join(children)}</{element}>"
