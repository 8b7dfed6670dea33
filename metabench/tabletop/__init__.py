"""What the tabletop families are made from, for scenes of your own.

A family subclasses `Tabletop`, and declares a `Scene` of parts, which are made of shapes. Its reward
is built from the reward terms, and its expert from the skills. Lengths are in metres. The table's top
is at z = 0, and the robot looks along +y.
"""

from metabench.sim.tabletop.family import Tabletop
from metabench.sim.tabletop.scene import (
    Fixture,
    Geom,
    Hinge,
    Loose,
    Moving,
    Scene,
    Slide,
    box,
    capsule,
    cylinder,
    decor,
    frame,
    lamp,
    region,
    sphere,
    wire,
)
from metabench.sim.tabletop.state import Seen, State, distance, length
from metabench.tabletop.puzzle import Puzzle
from metabench.tabletop.rewards import (
    carry_reward,
    grasp,
    lifted,
    move_reward,
    near,
    progress,
    reach_reward,
    staged,
)
from metabench.tabletop.skills import (
    CLOSE,
    OPEN,
    carry,
    descend_on,
    drive,
    first,
    holding,
    move_to,
    pick_up,
    press,
    push,
)

__all__ = [
    "CLOSE",
    "OPEN",
    "Fixture",
    "Geom",
    "Hinge",
    "Loose",
    "Moving",
    "Puzzle",
    "Scene",
    "Seen",
    "Slide",
    "State",
    "Tabletop",
    "box",
    "capsule",
    "carry",
    "carry_reward",
    "cylinder",
    "decor",
    "descend_on",
    "distance",
    "drive",
    "first",
    "frame",
    "grasp",
    "holding",
    "lamp",
    "length",
    "lifted",
    "move_reward",
    "move_to",
    "near",
    "pick_up",
    "press",
    "progress",
    "push",
    "reach_reward",
    "region",
    "sphere",
    "staged",
    "wire",
]
