"""Turning a scene into a MuJoCo model.

There are two forms with the same joints and mocap bodies: a lean one to simulate, and a visual one
to draw. Part `i` of the scene is the body `part{i}`, and its joints are `part{i}/{j}`.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from metabench._util.arrays import Floats, Ints
from metabench.sim import physics
from metabench.sim.raycasting.records import FAR
from metabench.sim.rendering import GOAL_GROUP
from metabench.sim.tabletop import robot, scene as shapes
from metabench.sim.tabletop.appearance import LIGHT
from metabench.sim.tabletop.scene import Geom, Hinge, Joint, Loose, Part, Scene, box

FRICTION = 0.5
IMPEDANCE = "0.99 0.999 0.001"
"""Stiff contacts and limits: with MuJoCo's default, a gripped object creeps out of the fingers."""

# `contype` is what a geom is, and `conaffinity` what it touches. Other pairs are never tested.
_HAND, _LOOSE = 1, 2
_MASKS = {
    "hand": {"contype": _HAND, "conaffinity": 0},
    "loose": {"contype": _LOOSE, "conaffinity": _HAND | _LOOSE},
    "fixture": {"contype": 0, "conaffinity": _HAND | _LOOSE},
    "table": {"contype": 0, "conaffinity": _LOOSE},
}
_AXES = {"x": (1, 0, 0), "y": (0, 1, 0), "z": (0, 0, 1)}
_SIDES = {"right": 1, "left": -1}

# The rest is only in the visual model.
MATERIALS = {
    "wood": (0.72, 0.53, 0.34),
    "dark-wood": (0.42, 0.28, 0.18),
    "table": (0.85, 0.77, 0.65),
    "steel": (0.72, 0.74, 0.78),
    "graphite": (0.2, 0.21, 0.24),
    "white": (0.93, 0.93, 0.91),
    "brick": (0.7, 0.4, 0.32),
    "glass": (0.7, 0.85, 0.92),
    "red": (0.85, 0.2, 0.17),
    "orange": (0.95, 0.5, 0.12),
    "yellow": (0.95, 0.78, 0.2),
    "green": (0.25, 0.62, 0.36),
    "blue": (0.2, 0.42, 0.8),
    "cyan": (0.1, 0.8, 0.82),
    "purple": (0.56, 0.26, 0.85),
    "pink": (1.0, 0.5, 0.72),
}

_MATT = {"wood", "dark-wood", "table", "white", "brick"}

_PALM = robot.PALM.at[2]  # m above the hand's position
HAND_DECOR: tuple[Geom, ...] = shapes.decor(
    box((0.046, 0.021, 0.016), (0.0, 0.0, _PALM + 0.018), "white"),
    *(
        shapes.cylinder(0.0162, 0.0213, (x, 0.0, _PALM + 0.018), "white", "y")
        for x in (-0.046, 0.046)
    ),
    shapes.cylinder(0.024, 0.004, (0.0, 0.0, _PALM + 0.038), "blue"),
    shapes.cylinder(0.021, 0.012, (0.0, 0.0, _PALM + 0.052), "steel"),
)
_WIDE, _DEEP, _ = robot.FINGER_HALF
FINGER_DECOR: tuple[Geom, ...] = shapes.decor(
    box((_WIDE + 0.0003, _DEEP + 0.0003, robot.FINGERTIP + 0.0003), (_WIDE, 0.0, 0.0), "graphite"),
    box((_WIDE + 0.001, _DEEP + 0.002, 0.008), (_WIDE, 0.0, _PALM - 0.02), "white"),
)
"""For the finger on the +x side; the other is its mirror image."""

GOAL_MARKER = f'<site name="goal" size="0.016" rgba="0.05 0.85 0.35 0.7" group="{GOAL_GROUP}"/>'

_FLOOR = -0.75  # m


@functools.cache
def compile_scene(scene: Scene, visual: bool = False) -> Any:
    """The scene's `MjModel`, built once for each process."""
    return physics.load_mujoco().MjModel.from_xml_string(_Writer(visual).model(scene))


def lamp_materials(scene: Scene, lamps: Floats) -> tuple[Ints, Ints]:
    """The visual model's lamps `(k,)`, and their materials `(n, k)` under the signal `lamps`."""
    geoms, numbers, materials = lamps_of(scene)
    return geoms, materials[np.arange(len(geoms)), np.sign(lamps[:, numbers]).astype(int) + 1]


@functools.cache
def lamps_of(scene: Scene) -> tuple[Ints, Ints, Ints]:
    """Each lamp's geom in the visual model, its entry of the signal, and its three materials."""
    model, writer = compile_scene(scene, visual=True), _Writer(visual=True)
    writer.model(scene)
    lamps = [geom.lamp for geom in writer.lamps if geom.lamp]
    materials = [[model.material(name).id for name in names] for _, names in lamps]
    return (
        np.array([model.geom(f"lamp{i}").id for i in range(len(lamps))], int),
        np.array([number for number, _ in lamps], int),
        np.array(materials, int).reshape(-1, 3),
    )


class _Writer:
    def __init__(self, visual: bool) -> None:
        self.visual = visual
        self.lamps: list[Geom] = []

    def model(self, scene: Scene) -> str:
        parts = "".join(self.part(f"part{i}", part) for i, part in enumerate(scene.parts))
        marker = GOAL_MARKER if self.visual and scene.goal_marker else ""
        below = (0, 0, -scene.pit_depth)
        floor = _tag("geom", type="plane", size=(1, 1, 1), pos=below, **_MASKS["table"])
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
          {_assets() if self.visual else ""}
          <worldbody>
            {_room(scene) if self.visual else floor}
            <body name="goal" mocap="true">{marker}</body>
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
            self.geoms([robot.PALM, *HAND_DECOR], "hand"),
            *(self.finger(name, side) for name, side in _SIDES.items()),
            name="hand",
            gravcomp=1,
        )

    def finger(self, name: str, side: int) -> str:
        pad = box(robot.FINGER_HALF, (robot.FINGER_HALF[0], 0, robot.FINGER_CENTRE), "steel")
        geoms = [
            replace(geom, at=(side * geom.at[0], geom.at[1], geom.at[2]))
            for geom in (pad, *FINGER_DECOR)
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

    def part(self, name: str, part: Part) -> str:
        if isinstance(part, Loose):
            joint = _tag("joint", name=f"{name}/0", type="free", damping=part.rolling_drag)
            inertial = _inertial(part.mass, part.geoms)
            own = {} if part.friction is None else {"friction": part.friction, "priority": 1}
            return _tag("body", inertial, joint, self.geoms(part.geoms, "loose", **own), name=name)
        inside = [self.geoms(part.geoms, "fixture")]
        if moving := part.moving:
            joints = (_joint(f"{name}/{j}", joint) for j, joint in enumerate(moving.joints))
            inertial = _inertial(moving.mass, moving.geoms)
            geoms = self.geoms(moving.geoms, "fixture")
            inside.append(_tag("body", inertial, *joints, geoms, pos=moving.pivot, gravcomp=1))
        return _tag("body", *inside, name=name, mocap="true", euler=(0, 0, part.yaw))

    def geoms(self, geoms: Iterable[Geom], role: str, **extra: object) -> str:
        if self.visual:
            return "".join(self.drawn(geom) for geom in geoms if geom.material)
        return "".join(_geom(geom, **_MASKS[role], **extra) for geom in geoms if geom.solid)

    def drawn(self, geom: Geom) -> str:
        if not geom.lamp:
            return _geom(geom, material=geom.material)
        self.lamps.append(geom)
        return _geom(geom, material=geom.material, name=f"lamp{len(self.lamps) - 1}")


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
        stiffness=joint.spring,
    )


def _inertial(mass: float, geoms: Iterable[Geom]) -> str:
    """Centres the mass on the body's origin, so that a tool held there does not droop."""
    solids = [geom for geom in geoms if geom.solid]
    half, at = np.array([g.half for g in solids]), np.array([g.at for g in solids])
    x, y, z = np.average(half**2 / 3 + at**2, axis=0, weights=half.prod(axis=1)).tolist()
    inertia = (mass * (y + z), mass * (x + z), mass * (x + y))
    return _tag("inertial", pos=(0, 0, 0), mass=mass, diaginertia=inertia)


def _tag(element: str, /, *children: str, **attributes: object) -> str:
    text = " ".join(
        f'{key}="{" ".join(map(str, value)) if isinstance(value, tuple | list) else value}"'
        for key, value in attributes.items()
    )
    return f"<{element} {text}>{''.join(children)}</{element}>"


def _assets() -> str:
    """MJCF sections that define materials and the renderer's settings."""
    materials = "".join(
        f'<material name="{name}" rgba="{r} {g} {b} 1" specular="{0.05 if name in _MATT else 0.4}"/>'
        for name, (r, g, b) in MATERIALS.items()
    )
    return f"""
    <statistic extent="1" center="0 {shapes.TABLE_CENTRE} 0"/>
    <visual>
      <headlight ambient=".5 .5 .52" diffuse=".3 .3 .3" specular="0 0 0"/>
      <quality shadowsize="2048" offsamples="4" numslices="20" numstacks="10" numquads="1"/>
      <map znear=".01" zfar="{FAR}" shadowclip=".85"/>
    </visual>
    <asset>
      <texture type="skybox" builtin="gradient" rgb1=".62 .74 .88" rgb2=".95 .96 .97"
               width="32" height="32"/>
      <texture name="floor" type="2d" builtin="flat" mark="edge" rgb1=".8 .83 .88"
               markrgb=".7 .74 .8" width="64" height="64"/>
      <material name="floor" texture="floor" texuniform="true" texrepeat="4 4" specular="0"/>
      {materials}
    </asset>"""


def _room(scene: Scene) -> str:
    """MJCF for the world body: the light, a camera, the floor and the table."""
    (x, y, half_thickness), centre = shapes.TABLE_HALF, shapes.TABLE_CENTRE
    top = -scene.pit_depth
    legs = "".join(
        f'<geom type="box" size=".03 .03 {(top - _FLOOR) / 2 - half_thickness}" material="dark-wood" '
        f'pos="{dx} {centre + dy} {(top + _FLOOR) / 2 - half_thickness}"/>'
        for dx in (0.06 - x, x - 0.06)
        for dy in (0.06 - y, y - 0.06)
    )
    return f"""
    <light type="directional" pos="-.18 .375 1.5" dir="{" ".join(map(str, LIGHT))}"
           diffuse=".36 .35 .32" specular=".2 .2 .2"/>
    <camera name="view"/>
    <geom type="plane" size="40 40 20" pos="0 0 {_FLOOR}" material="floor"/>
    <geom type="box" size="{x} {y} {half_thickness}" pos="0 {centre} {top - half_thickness}"
          material="{"dark-wood" if scene.pit_depth else "table"}"/>
    {legs}"""
