"""Pictures of a station's simulations."""

from __future__ import annotations

import numpy as np

from metabench.arrays import Array
from metabench.families import rendering
from metabench.families.base import View
from metabench.families.tabletop import look
from metabench.families.tabletop.mjcf import compile_scene
from metabench.families.tabletop.station import Station


def photograph(station: Station, row: int, view: View) -> Array:
    """Pose the dressed model as simulation `row` stands, and draw it."""
    physics = station.physics
    dressed = compile_scene(station.family.scene, dressed=True)
    state = {field: physics.bind(field)[row] for field in ("qpos", "mocap_pos")}
    changes = {}
    if (sizes := physics.scaled_fields(row).get("geom_size")) is not None:
        # The two models have the same bodies but other geoms, so the scale goes across by body.
        scale = np.ones((dressed.nbody, 1))
        scale[physics.model.geom_bodyid, 0] = sizes[:, 0] / physics.model.geom_size[:, 0]
        by_geom = scale[dressed.geom_bodyid]
        changes = {field: getattr(dressed, field) * by_geom for field in ("geom_size", "geom_pos")}
    return rendering.draw(dressed, state, view, view.camera or look.CAMERAS[0], changes)
