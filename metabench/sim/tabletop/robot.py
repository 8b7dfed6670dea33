"""The robot: a floating parallel gripper that points down and opens along x."""

from __future__ import annotations

import math

from metabench._util.arrays import Floats, Ints
from metabench._util.kernels import kernel
from metabench.sim.tabletop.scene import box

JOINTS = 5
"""Three for the hand, then two fingers. They come first in `qpos` and `ctrl`."""

TIMESTEP = 0.0125  # s; one physics step
STRIDE = 0.01  # m that an action of 1 moves the hand's target in a physics step
LEAD = 0.03  # m that the target may be ahead of the hand; any further, it pushes through walls
GRIP_STRIDE = 0.004  # m that an action of 1 closes each finger's target
FINGER_TRAVEL = 0.045  # m from closed to open, for each finger
FINGER_SQUEEZE = 0.01  # m that a finger's target may go past closed

MAX_SPEED = 10.0  # m/s of a loose object
MAX_SPIN = 100.0  # rad/s of one that is no cube or ball
"""A thin object that turns by more than a radian in a step gains spin, and soon diverges."""

HAND_MASS = 1.0  # kg
HAND_STIFFNESS, HAND_DAMPING = 3000.0, 110.0  # N/m, N s/m
FINGER_MASS, FINGER_ARMATURE = 0.05, 0.1  # kg
FINGER_STIFFNESS, FINGER_DAMPING = 300.0, 12.0  # N/m, N s/m
FINGER_FRICTION = 2.0

LAG = HAND_DAMPING / HAND_STIFFNESS / TIMESTEP
"""How many steps the moving hand trails its target by."""

# The hand's position is the point between the finger pads.
FINGERTIP = 0.015  # m below the hand's position
FINGER_HALF = (0.01, 0.012, 0.05)
FINGER_CENTRE = FINGER_HALF[2] - FINGERTIP  # m above the hand's position
FIST_HALF = (2 * FINGER_HALF[0], FINGER_HALF[1], 0.0)
"""The closed fingers, seen from above."""
PALM = box((0.065, 0.016, 0.012), (0.0, 0.0, FINGER_CENTRE + FINGER_HALF[2] + 0.012), "graphite")

WORKSPACE_LOW = (-0.5, 0.35, FINGERTIP + 0.002)
"""The fingertips stop just above the table, so they need no contacts with it."""
WORKSPACE_HIGH = (0.5, 1.1, 0.5)


@kernel(
    "void(intp[::1], f4[:, :], intp[::1], f8[:, ::1], f8[:, :], f8[:, :], f8[:, :], "
    "intp[::1], f8[::1])"
)
def prepare_step(
    rows: Ints,
    actions: Floats,
    positions: Ints,
    bounds: Floats,
    qpos: Floats,
    ctrl: Floats,
    qvel: Floats,
    capped: Ints,
    caps: Floats,
) -> None:
    """Move the targets `ctrl[rows]` by `actions[positions]`, within the lead and the `bounds`.

    Also keep the vectors that begin at the columns `capped` of `qvel` within their `caps`. A kernel
    of its own would cost a single environment more than the work does.
    """
    for i in range(len(rows)):
        row, position = rows[i], positions[i]
        for axis in range(3):
            target = ctrl[row, axis] + actions[position, axis] * STRIDE
            target = max(min(target, qpos[row, axis] + LEAD), qpos[row, axis] - LEAD)
            ctrl[row, axis] = max(min(target, bounds[1, axis]), bounds[0, axis])
        for finger in range(3, JOINTS):
            target = ctrl[row, finger] - actions[position, 3] * GRIP_STRIDE
            ctrl[row, finger] = max(min(target, FINGER_TRAVEL), -FINGER_SQUEEZE)
        for number, at in enumerate(capped):
            squared = qvel[row, at] ** 2 + qvel[row, at + 1] ** 2 + qvel[row, at + 2] ** 2
            if squared > caps[number] ** 2:
                for axis in range(3):
                    qvel[row, at + axis] *= caps[number] / math.sqrt(squared)
