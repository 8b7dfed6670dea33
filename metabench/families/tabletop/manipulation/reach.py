"""Families in which only the hand has to get somewhere."""

from __future__ import annotations

from metabench.arrays import Bools, Floats
from metabench.families.registry import register
from metabench.families.tabletop.family import Tabletop
from metabench.families.tabletop.manipulation.props import AIR_GOAL, BLOCK, BLOCK_START
from metabench.families.tabletop.rewards import distance, reach_reward
from metabench.families.tabletop.scene import Scene
from metabench.families.tabletop.skills import move_to
from metabench.families.tabletop.state import Seen, State


@register("reach-v1")
class Reach(Tabletop):
    """Move the hand to a point in the air."""

    scene = Scene(BLOCK)
    task_space = {"object": BLOCK_START, "goal": AIR_GOAL}
    reward = staticmethod(reach_reward)

    @staticmethod
    def success(s: State) -> Bools:
        return distance(s.hand, s.goal) < s.tolerance

    def solve(self, s: Seen) -> Floats:
        return move_to(s, s.goal)
