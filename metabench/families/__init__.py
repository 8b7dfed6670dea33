"""The families that ship with metabench. Importing a family's module registers it."""

import functools

from metabench.tasks.listeners import METAWORLD_PREFIX


def register_built_ins(name: str) -> None:
    """Register our own families and, only once `name` asks for one of them, Meta-World's."""
    _register_native()
    if name.startswith(METAWORLD_PREFIX):
        from metabench.families.adapters import metaworld


@functools.cache
def _register_native() -> None:
    from metabench.families.classic import mdp, point
    from metabench.families.lockbox import game, robot
    from metabench.families.locomotion import variations
    from metabench.families.manipulation import blocks, fitting, receptacles, tools
    from metabench.families.mechanisms import buttons, sliding, turning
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
