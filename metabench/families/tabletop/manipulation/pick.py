"""Families in which an object is picked up and carried."""

from __future__ import annotations

from metabench.arrays import Floats
from metabench.families.registry import register
from metabench.families.tabletop.family import Tabletop
from metabench.families.tabletop.manipulation.props import AIR_GOAL, BLOCK, BLOCK_START
from metabench.families.tabletop.rewards import carry_reward
from metabench.families.tabletop.scene import Scene
from metabench.families.tabletop.skills import carry
from metabench.families.tabletop.state import Seen


@register("pick-place-v1")
class PickPlace(Tabletop):
    """Pick up a block and hold it at a point in the air."""

    scene = Scene(BLOCK)
    task_space = {"object": BLOCK_START, "goal": AIR_GOAL}
    reward = staticmethod(carry_reward)

    def solve(self, s: Seen) -> Floats:
        return carry(s, s.goal)
