"""The suites as data, and their Gymnasium ids. Names and members follow Meta-World's."""

from __future__ import annotations

from typing import NamedTuple

import gymnasium


class Suite(NamedTuple):
    """The families of each side. A suite without test families is multi-task, and shows its goals."""

    train: tuple[str, ...]
    test: tuple[str, ...] = ()


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


_TEN = _names("""
    reach push pick-place door-open drawer-open drawer-close button-press-topdown peg-insert-side
    window-open window-close
""")
_TWENTY_FIVE = _TEN + _names("""
    coffee-pull pick-out-of-hole disassemble pick-place-wall basketball stick-pull button-press-wall
    faucet-open door-lock lever-pull sweep-into faucet-close coffee-button button-press-topdown-wall
    dial-turn
""")
TABLETOP = tuple(
    sorted(
        _TWENTY_FIVE
        + _names("""
            assembly bin-picking box-close button-press coffee-push door-close door-unlock hammer
            hand-insert handle-press handle-press-side handle-pull handle-pull-side peg-unplug-side
            plate-slide plate-slide-back plate-slide-back-side plate-slide-side push-back push-wall
            reach-wall shelf-place soccer stick-push sweep
        """)
    )
)
_ML45_TEST = _names("bin-picking box-close hand-insert door-lock door-unlock")
PUZZLES = _names("""
    which-button which-drawer which-bin dial-guess keypad shuffleboard windy-drop sorting
""")

SUITES = {
    "MT10": Suite(_TEN),
    "MT25": Suite(_TWENTY_FIVE),
    "MT50": Suite(TABLETOP),
    "ML10": Suite(
        _names("""
            reach push pick-place door-open drawer-close button-press-topdown peg-insert-side
            window-open sweep basketball
        """),
        _names("drawer-open door-close shelf-place sweep-into lever-pull"),
    ),
    # Meta-World's ML25 tests on basketball, which it also trains on. This one tests on soccer.
    "ML25": Suite(_TWENTY_FIVE, _names("soccer door-close shelf-place sweep button-press")),
    "ML45": Suite(tuple(name for name in TABLETOP if name not in _ML45_TEST), _ML45_TEST),
    "Puzzles": Suite(PUZZLES, PUZZLES),
}


_ENTRY_POINTS = "metabench.benchmarks.entry_points"


def register_ids() -> None:
    """Register `metabench/ML1-train`, `metabench/ML1-test`, `metabench/MT10-train` and so on."""
    for suite in ("ML1", "MT1", *SUITES):
        for split in ("train",) if suite.startswith("MT") else ("train", "test"):
            if (name := f"metabench/{suite}-{split}") not in gymnasium.registry:
                # The environment makes these checks itself, and their wrappers would hide set_task.
                gymnasium.register(
                    name,
                    entry_point=f"{_ENTRY_POINTS}:single",
                    vector_entry_point=f"{_ENTRY_POINTS}:vector",
                    order_enforce=False,
                    disable_env_checker=True,
                    kwargs={"suite": suite, "split": split},
                )
