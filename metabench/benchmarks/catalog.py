"""The suites as data, and their Gymnasium ids. Names and members follow Meta-World's."""

from __future__ import annotations

from typing import NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from metabench.tasks.listeners import ON_REGISTER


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


LOCKBOX_SIZES = ("small", "medium", "large")
OTHER_FAMILIES = _names("""
    ant-dir ant-goal bandit cheetah-dir cheetah-vel gridworld hopper-params hopper-params-v1.1
    humanoid-dir lockbox lockbox-robot point-nav point-sparse tabular-mdp walker-params
    walker-params-v1.1
""")
"""Those in no suite. They are listed so that their ids exist before any family is loaded."""

_ENTRY_POINTS = "metabench.benchmarks.entry_points"


class _OnlyForMake(tuple[WrapperSpec, ...]):
    """A spec's `additional_wrappers`, which `gymnasium.make_vec` refuses unless their length is 0.

    `gymnasium.make` keeps `max_episode_steps` from the entry point, so only these can check it.
    """

    def __len__(self) -> int:
        return 0


_CHECKS = _OnlyForMake([WrapperSpec("check_time_limit", f"{_ENTRY_POINTS}:check_time_limit", {})])


def register_ids() -> None:
    """Register `metabench/ML10-train`, `metabench/ML1-push-test` and so on, and later users' too."""
    for suite in ("ML1", "MT1", *SUITES, "Lockbox", *(f"Lockbox:{size}" for size in LOCKBOX_SIZES)):
        _register(suite)
    for family in (*TABLETOP, *PUZZLES, *OTHER_FAMILIES):
        _register_family(family)
    ON_REGISTER.append(_register_family)


def id_of(benchmark: str, split: str) -> str:
    """The id of a split of a benchmark such as "ML10" or "ML1:push"."""
    return f"metabench/{benchmark.replace(':', '-').replace('/', '.')}-{split}"


def _register_family(name: str) -> None:
    for kind in ("ML1", "MT1"):
        _register(f"{kind}:{name.removesuffix('-v1')}")


def _register(benchmark: str) -> None:
    for split in ("train",) if benchmark.startswith("MT") else ("train", "test"):
        spec = EnvSpec(
            id_of(benchmark, split),
            entry_point=f"{_ENTRY_POINTS}:single",
            vector_entry_point=f"{_ENTRY_POINTS}:vector",
            # The environment makes these checks itself, and their wrappers would hide set_task.
            order_enforce=False,
            disable_env_checker=True,
            additional_wrappers=_CHECKS,
            kwargs={"suite": benchmark, "split": split},
        )
        # `gymnasium.register` would search the whole registry for each of these ids.
        gymnasium.registry.setdefault(spec.id, spec)
