"""How scenes look. None of this is in the model that is simulated."""

from __future__ import annotations

from metabench.families.tabletop.geoms import Geom
from metabench.families.tabletop.scene import Scene

MATERIALS = {
    "wood": (0.72, 0.53, 0.34),
    "dark-wood": (0.42, 0.28, 0.18),
    "table": (0.86, 0.76, 0.62),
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

CAMERAS = ("corner",)
HAND_DECOR: tuple[Geom, ...] = ()
FINGER_DECOR: tuple[Geom, ...] = ()
"""For the finger on the +x side; the other is its mirror image."""
GOAL_MARKER = '<site name="goal" size="0.015" rgba="0.1 0.8 0.3 0.7"/>'


def assets() -> str:
    """MJCF sections that define materials and the renderer's settings."""
    materials = "".join(
        f'<material name="{name}" rgba="{r} {g} {b} 1"/>' for name, (r, g, b) in MATERIALS.items()
    )
    return f"<asset>{materials}</asset>"


def room(scene: Scene) -> str:
    """MJCF for the world body: lights, cameras, the floor and the table."""
    return (
        '<light pos="0 0.5 2"/><camera name="corner" pos="0.7 0.1 0.6" xyaxes="1 1 0 -.4 .4 1"/>'
        f'<geom type="box" size=".6 .5 .02" pos="0 .75 {-0.02 - scene.pit_depth}" material="table"/>'
    )
