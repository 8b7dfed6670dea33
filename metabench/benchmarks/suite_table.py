"""The multi-family suites, as data. Their names and members follow Meta-World's."""

from __future__ import annotations

from typing import NamedTuple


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
}
