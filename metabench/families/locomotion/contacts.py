"""Contact forces, taken at the moment at which Gymnasium takes them.

Gymnasium sums the forces after `mj_step`, when `MjData` holds the last of the integrator's four
Runge-Kutta stages. A batch can sum them only through a sensor, and sensors run at the first stage:
during an impact, those are quite different forces. So the last stage is evaluated once more.
"""

from __future__ import annotations

import numpy as np

from metabench.arrays import Rows, row_numbers
from metabench.families.locomotion.robots import TORSO
from metabench.families.physics import Physics, load_mujoco

_NEXT, _LAST = [1, 2, 0], [2, 0, 1]


class ContactGauge:
    """Steps a robot whose root is free and whose hinges all have motors, and sets `cfrc_ext`."""

    def __init__(self, physics: Physics) -> None:
        model, bind = physics.model, physics.bind
        self._physics = physics
        self._converges = model.opt.solver == load_mujoco().mjtSolver.mjSOL_NEWTON
        self._motors = np.argsort(model.actuator_trnid[:, 0])  # In the order of their hinges.
        self._gears = model.actuator_gear[self._motors, 0]
        self._qpos, self._qvel, self._guess = bind("qpos"), bind("qvel"), bind("qacc_warmstart")
        self._lengths, self._speeds = bind("actuator_length"), bind("actuator_velocity")
        self._torso = [
            bind(field)[:, TORSO] for field in ("xpos", "xquat", "xmat", "subtree_com", "cvel")
        ]

    def step(self, slots: Rows, substeps: int) -> None:
        """Advance `slots` exactly as `Physics.step` does."""
        physics = self._physics
        if self._converges:
            physics.step(slots, substeps)
            guess = self._guess[slots]
        else:  # The solver's answer depends on its first guess, so it must get the same one again.
            physics.step(slots, substeps - 1)
            guess = self._guess[slots].copy()
            physics.step(slots)
        reached = physics.state[slots].copy()
        self._return_to_last_stage(slots)
        self._guess[slots] = guess
        physics.forward(row_numbers(slots, physics.size))
        physics.state[slots] = reached

    def _return_to_last_stage(self, slots: Rows) -> None:
        """Its positions and velocities are gone, but what MuJoCo derived from them is not."""
        place, orientation, axes, centre, motion = (field[slots] for field in self._torso)
        spin, arm = motion[:, :3], place - centre
        swing = spin[:, _NEXT] * arm[:, _LAST] - spin[:, _LAST] * arm[:, _NEXT]
        own_spin = (axes.reshape(-1, 3, 3) * spin[:, :, None]).sum(axis=1)
        angles = self._lengths[slots][:, self._motors] / self._gears
        rates = self._speeds[slots][:, self._motors] / self._gears
        self._qpos[slots] = np.concatenate([place, orientation, angles], axis=1)
        self._qvel[slots] = np.concatenate([motion[:, 3:] + swing, own_spin, rates], axis=1)
