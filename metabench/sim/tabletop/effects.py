"""The parts of a family's own state that act on the physics: locks, centers, forces, frictions."""

from __future__ import annotations

from typing import Any

import numpy as np

from metabench._util.arrays import Array, Bools, Floats, Ints
from metabench.sim.physics import Physics
from metabench.sim.tabletop.scene import Fixture, Loose, Scene

EFFECTS = ("locks", "centers", "forces", "frictions")


class Effects:
    """Applies them to the simulations of one scene. Applying the same values twice changes nothing.

    Args:
        objects: the room for objects in the observation.
    """

    def __init__(self, physics: Physics, scene: Scene, objects: int) -> None:
        self._physics, model = physics, physics.model
        columns = {part: column for column, part in enumerate(scene.observed)}
        columns |= {part: objects + i for i, part in enumerate(scene.unobserved)}
        joints, bodies, geoms = [], [], []
        for number, column in columns.items():
            part = scene.parts[number]
            if isinstance(part, Fixture) and not part.moving:
                continue
            joint = model.joint(f"part{number}/0").id
            body = model.jnt_bodyid[joint]
            if isinstance(part, Fixture):
                joints += [(column, joint + i) for i in range(model.body_jntnum[body])]
            if column < objects:
                bodies.append((column, body))
            if isinstance(part, Loose) and part.friction is not None:
                geoms += [(column, g) for g in np.flatnonzero(model.geom_bodyid == body)]
        # Each has a row of columns in the family's array, and a row of MuJoCo's ids.
        self._joints, self._bodies, self._geoms = (
            np.array(pairs, int).reshape(-1, 2).T for pairs in (joints, bodies, geoms)
        )

    def apply(self, name: str, rows: Ints, values: Array) -> None:
        effects: Any = (self._lock, self._center, self._push, self._roughen)
        effects[EFFECTS.index(name)](rows, values)

    def release(self, rows: Ints) -> None:
        """Undo locks and centers, before an episode."""
        if (ranges := self._physics.scaled.get("jnt_range")) is not None:
            ranges[rows] = self._physics.model.jnt_range
        if (springs := self._physics.scaled.get("qpos_spring")) is not None:
            springs[rows] = self._physics.model.qpos_spring

    def _lock(self, rows: Ints, locks: Bools) -> None:
        """A locked joint has both its limits where it stood."""
        (columns, joints), model = self._joints, self._physics.model
        ranges, at = self._physics.expand("jnt_range"), np.ix_(rows, joints)
        now = self._physics.bind("qpos")[np.ix_(rows, model.jnt_qposadr[joints])]
        low, high = np.moveaxis(ranges[at], -1, 0)
        limits = self._limits(rows)
        held = np.where(low == high, low, now.clip(limits[..., 0], limits[..., 1]))
        ranges[at] = np.where(locks[:, columns, None], held[..., None], limits)

    def _center(self, rows: Ints, centers: Floats) -> None:
        """A joint's spring and limits move with its center. A locked one stays locked."""
        (columns, joints), model = self._joints, self._physics.model
        springs = self._physics.expand("qpos_spring")
        springs[rows[:, None], model.jnt_qposadr[joints]] = centers[:, columns]
        ranges, at = self._physics.expand("jnt_range"), (rows[:, None], joints)
        before = ranges[at]
        ranges[at] = np.where(before[..., :1] == before[..., 1:], before, self._limits(rows))

    def _limits(self, rows: Ints) -> Floats:
        """Those of the joints while they are not locked, `(n, joints, 2)` or `(joints, 2)`."""
        joints, model = self._joints[1], self._physics.model
        limits: Floats = model.jnt_range[joints]
        if (springs := self._physics.scaled.get("qpos_spring")) is not None:
            limits = limits + springs[rows[:, None], model.jnt_qposadr[joints], None]
        return limits

    def _push(self, rows: Ints, forces: Floats) -> None:
        columns, bodies = self._bodies
        self._physics.bind("xfrc_applied")[rows[:, None], bodies, :3] = forces[:, columns]

    def _roughen(self, rows: Ints, factors: Floats) -> None:
        columns, geoms = self._geoms
        live, nominal = self._physics.expand("geom_friction"), self._physics.model.geom_friction
        randomized = live[rows, :1, 0] / nominal[0, 0]  # The first geom is the table.
        live[rows[:, None], geoms, 0] = nominal[geoms, 0] * randomized * factors[:, columns]
