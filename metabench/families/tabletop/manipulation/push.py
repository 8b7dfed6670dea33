"""Families in which an object is pushed along the table."""

from __future__ import annotations

from metabench.arrays import Floats
from metabench.families.registry import register
from metabench.families.tabletop.family import Tabletop
from metabench.families.tabletop.manipulation.props import PUCK, PUCK_HALF_HEIGHT, PUCK_RADIUS
from metabench.families.tabletop.rewards import move_reward
from metabench.families.tabletop.scene import Scene, region
from metabench.families.tabletop.skills import push
from metabench.families.tabletop.state import Seen


@register("push-v1")
class Push(Tabletop):
    """Push a puck away from the robot, to a point on the table."""

    scene = Scene(PUCK)
    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.6, 0.7), z=PUCK_HALF_HEIGHT),
        "goal": region(x=(-0.2, 0.2), y=(0.78, 0.98), z=PUCK_HALF_HEIGHT),
    }
    reward = staticmethod(move_reward)

    def solve(self, s: Seen) -> Floats:
        return push(s, s.goal, PUCK_RADIUS)
