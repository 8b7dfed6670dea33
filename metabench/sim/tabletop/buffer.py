"""The numbers that the simulator keeps for its slots, and each step's arithmetic on them.

They lie in one array `(HEIGHT, slots)`. Any run of its rows is then contiguous, which is the case
that NumPy has the least overhead for, and at a few hundred slots overhead is most of a call's cost.
"""

from __future__ import annotations

import numpy as np

from metabench._util.arrays import Array, Floats
from metabench.sim.tabletop import robot, state, station
from metabench.sim.tabletop.family import Tabletop
from metabench.sim.tabletop.state import FRAME, State, distance
from metabench.sim.tabletop.station import GOAL, JOINTS, POSE, POSES, READING_SIZE, PoseFormula

STATE = slice(0, state.STATE_SIZE)
_TARGETS = slice(STATE.stop, STATE.stop + JOINTS)
CARRIED = slice(0, _TARGETS.stop + JOINTS)
"""All that one step leaves for the next: the state, the targets and the joints' readings."""
_READINGS = slice(_TARGETS.stop, _TARGETS.stop + READING_SIZE)
_LOWEST = slice(_READINGS.stop, _READINGS.stop + JOINTS)
_FORMULA = slice(_LOWEST.stop, _LOWEST.stop + 4 * 2 * POSE)
HEIGHT = _FORMULA.stop

_GRIP_SPAN = robot.FINGER_TRAVEL + robot.FINGER_SQUEEZE
_ACTION_OF_JOINT = np.array([0, 1, 2, 3, 3])
_JOINT_STRIDE = np.array([robot.STRIDE] * 3 + [-robot.GRIP_STRIDE] * 2)
_TARGET_LOW = np.array([*robot.WORKSPACE_LOW, *[-robot.FINGER_SQUEEZE] * 2])
_TARGET_HIGH = np.array([*robot.WORKSPACE_HIGH, *[robot.FINGER_TRAVEL] * 2])
_FRAME_LOW = Tabletop.observation_space.low[:FRAME].astype(float)
_FRAME_HIGH = Tabletop.observation_space.high[:FRAME].astype(float)


class StateBuffer:
    """Named views of `numbers`, made once for many steps.

    Attributes:
        state: the rows that `State` reads, `(slots, STATE_SIZE)`.
        changing: the parts of `state` that rewards may read and that a step can change.
        targets: the servos' targets, `(JOINTS, slots)`.
        readings: to be filled from the physics before `update_state`, `(numbers, slots)`. They end
            after the first object if no slot has a second.
    """

    def __init__(self, numbers: Floats) -> None:
        self.numbers = numbers
        size = numbers.shape[1]
        formula = numbers[_FORMULA].reshape(4, 2 * POSE, size)
        posed = 2 * POSE if formula[:, POSE:].any() else POSE
        self._formula = tuple(terms.T for terms in formula[:, :posed])
        self._hinged = np.flatnonzero(formula[2].any(axis=0))

        self.state = numbers[STATE].T
        self._frame = frame = numbers[: 4 + posed]
        self.changing = (slice(0, len(frame)), slice(state.GOAL.start, state.CLOSING + 1))
        self._previous = numbers[FRAME : FRAME + len(frame)]
        self._hand, self._opening, self._poses = frame[:3], frame[3], frame[4:].T
        self._goal, self._closing = numbers[state.GOAL], numbers[state.CLOSING]

        self.targets = numbers[_TARGETS]
        self._hand_target, self._finger_target = self.targets[:3], self.targets[3]
        self.readings = read = numbers[_READINGS][: POSES.start + posed]
        self._read_hand, self._read_fingers = read[:3], (read[3], read[4])
        self._read_goal, self._read_poses = read[GOAL], read[POSES].T

        def repeated(column: Floats) -> Floats:  # Quicker to apply than a broadcast.
            return column[:, None].repeat(size, axis=1)

        self._stride = repeated(_JOINT_STRIDE)
        self._lowest, self._highest = numbers[_LOWEST], repeated(_TARGET_HIGH)
        self._frame_low = repeated(_FRAME_LOW[: len(frame)])
        self._frame_high = repeated(_FRAME_HIGH[: len(frame)])

    def apply_actions(self, actions: Array) -> None:
        """Move the servos' targets by `actions` `(slots, 4)`."""
        targets, hand = self.targets, self._hand_target
        moves = actions.T.take(_ACTION_OF_JOINT, axis=0).astype(float)
        moves *= self._stride
        targets += moves
        np.minimum(hand, self._read_hand + robot.LEAD, out=hand)
        np.maximum(hand, self._read_hand - robot.LEAD, out=hand)
        np.minimum(targets, self._highest, out=targets)
        np.maximum(targets, self._lowest, out=targets)

    def update_state(self) -> None:
        """Move the state on to the latest readings."""
        frame, (left, right) = self._frame, self._read_fingers
        self._previous[...] = frame
        self._hand[...] = self._read_hand
        np.multiply(left + right, 0.5 / robot.FINGER_TRAVEL, out=self._opening)
        station.evaluate(self._formula, self._read_poses, self._hinged, out=self._poses)
        np.minimum(frame, self._frame_high, out=frame)
        np.maximum(frame, self._frame_low, out=frame)
        self._goal[...] = self._read_goal
        np.divide(robot.FINGER_TRAVEL - self._finger_target, _GRIP_SPAN, out=self._closing)


def at_start(family: Tabletop, formula: PoseFormula, readings: Floats) -> Floats:
    """The numbers `(HEIGHT, n)` of new episodes, from their first readings `(n, READING_SIZE)`."""
    numbers = np.zeros((HEIGHT, len(readings)))
    numbers[_FORMULA] = formula.swapaxes(1, 2).reshape(-1, len(readings))
    numbers[_READINGS] = readings.T
    numbers[_TARGETS] = readings.T[:JOINTS]
    numbers[_LOWEST] = (_TARGET_LOW - (0, 0, family.scene.pit_depth, 0, 0))[:, None]
    StateBuffer(numbers).update_state()
    row = numbers[STATE].T
    row[:, FRAME : 2 * FRAME] = row[:, state.START] = row[:, :FRAME]
    row[:, state.WHOLE_WAY] = distance(State(row).object, State(row).goal)
    row[:, state.TOLERANCE] = family.tolerance
    row[:, state.FIT] = family.fit.row
    return numbers
