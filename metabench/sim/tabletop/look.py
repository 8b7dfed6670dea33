"""How scenes look. None of this is in the model that is simulated."""

from __future__ import annotations

import numpy as np

from metabench.sim.rendering import GOAL_GROUP
from metabench.sim.tabletop import robot
from metabench.sim.tabletop.scene import (
    TABLE_CENTRE,
    TABLE_HALF,
    Geom,
    Scene,
    Vector,
    box,
    cylinder,
    decor,
)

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
}

_SHINY = {"steel", "glass", "graphite", "red", "orange", "yellow", "green", "blue"}

_VIEWPOINTS: dict[str, tuple[Vector, Vector]] = {
    # Where each camera stands, and what it looks at.
    "corner": ((0.66, 0.02, 0.64), (0.03, 0.755, 0.145)),
    "front": ((0.0, 1.65, 0.85), (0.0, 0.72, 0.14)),
    "behind": ((0.0, -0.3, 0.42), (0.0, 0.75, 0.16)),
    "side": ((1.25, 0.77, 0.42), (0.0, 0.77, 0.16)),
    "top": ((0.0, 0.749, 1.45), (0.0, 0.75, 0.0)),
    "overview": ((1.6, -1.35, 1.15), (0.0, 0.75, -0.17)),
}
CAMERAS = tuple(_VIEWPOINTS)
"""The first is the default."""

_PALM = robot.PALM.at[2]  # m above the hand's position
HAND_DECOR: tuple[Geom, ...] = decor(
    box((0.046, 0.021, 0.016), (0.0, 0.0, _PALM + 0.018), "white"),
    *(cylinder(0.0162, 0.0213, (x, 0.0, _PALM + 0.018), "white", "y") for x in (-0.046, 0.046)),
    cylinder(0.024, 0.004, (0.0, 0.0, _PALM + 0.038), "blue"),
    cylinder(0.021, 0.012, (0.0, 0.0, _PALM + 0.052), "steel"),
)
_WIDE, _DEEP, _ = robot.FINGER_HALF
FINGER_DECOR: tuple[Geom, ...] = decor(
    box((_WIDE + 0.0003, _DEEP + 0.0003, robot.FINGERTIP + 0.0003), (_WIDE, 0.0, 0.0), "graphite"),
    box((_WIDE + 0.001, _DEEP + 0.002, 0.008), (_WIDE, 0.0, _PALM - 0.02), "white"),
)
"""For the finger on the +x side; the other is its mirror image."""

GOAL_MARKER = f'<site name="goal" size="0.016" rgba="0.05 0.85 0.35 0.7" group="{GOAL_GROUP}"/>'

_FLOOR = -0.75  # m
_FAR = 600  # m; MuJoCo's shadow bias grows with this, and with much less the floor is speckled


def assets() -> str:
    """MJCF sections that define materials and the renderer's settings."""
    materials = "".join(
        f'<material name="{name}" rgba="{r} {g} {b} 1" specular="{0.4 if name in _SHINY else 0.05}"/>'
        for name, (r, g, b) in MATERIALS.items()
    )
    return f"""
    <statistic extent="1" center="0 {TABLE_CENTRE} 0"/>
    <visual>
      <headlight ambient=".5 .5 .52" diffuse=".3 .3 .3" specular="0 0 0"/>
      <quality shadowsize="2048" offsamples="4" numslices="20" numstacks="10" numquads="1"/>
      <map znear=".01" zfar="{_FAR}" shadowclip=".85"/>
    </visual>
    <asset>
      <texture type="skybox" builtin="gradient" rgb1=".62 .74 .88" rgb2=".95 .96 .97"
               width="32" height="32"/>
      <texture name="floor" type="2d" builtin="flat" mark="edge" rgb1=".8 .83 .88"
               markrgb=".7 .74 .8" width="64" height="64"/>
      <material name="floor" texture="floor" texuniform="true" texrepeat="4 4" specular="0"/>
      {materials}
    </asset>"""


def room(scene: Scene) -> str:
    """MJCF for the world body: lights, cameras, the floor and the table."""
    x, y, half_thickness = TABLE_HALF
    top = -scene.pit_depth
    legs = "".join(
        f'<geom type="box" size=".03 .03 {(top - _FLOOR) / 2 - half_thickness}" material="dark-wood" '
        f'pos="{dx} {TABLE_CENTRE + dy} {(top + _FLOOR) / 2 - half_thickness}"/>'
        for dx in (0.06 - x, x - 0.06)
        for dy in (0.06 - y, y - 0.06)
    )
    return f"""
    <light type="directional" pos="-.18 .375 1.5" dir=".12 .25 -1"
           diffuse=".36 .35 .32" specular=".2 .2 .2"/>
    {"".join(_camera(name, *points) for name, points in _VIEWPOINTS.items())}
    <geom type="plane" size="40 40 20" pos="0 0 {_FLOOR}" material="floor"/>
    <geom type="box" size="{x} {y} {half_thickness}" pos="0 {TABLE_CENTRE} {top - half_thickness}"
          material="{"dark-wood" if scene.pit_depth else "table"}"/>
    {legs}"""


def _camera(name: str, position: Vector, target: Vector) -> str:
    forward = np.subtract(target, position)
    right = np.cross(forward, (0, 0, 1))
    place, axes = (" ".join(map(str, v)) for v in (position, [*right, *np.cross(right, forward)]))
    return f'<camera name="{name}" pos="{place}" xyaxes="{axes}" fovy="38"/>'
