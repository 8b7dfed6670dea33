"""The families that ship with metabench. Importing a family's module registers it."""

from metabench.families.classic import mdp, point
from metabench.families.locomotion import variations
from metabench.families.puzzles import (
    dial_guess,
    keypad,
    shuffleboard,
    sorting,
    which_bin,
    which_button,
    which_drawer,
    windy_drop,
)
from metabench.families.tabletop.manipulation import blocks, fitting, receptacles, tools
from metabench.families.tabletop.mechanisms import buttons, sliding, turning
