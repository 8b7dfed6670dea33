"""The lockbox benchmark."""

from __future__ import annotations

from typing import Any

from metabench._util import arguments
from metabench.benchmarks.benchmark import Benchmark
from metabench.benchmarks.members import Member, TaskPhysics, describe_physics
from metabench.benchmarks.splitting import draw_benchmark
from metabench.errors import ConfigError
from metabench.tasks.kind import kind_of
from metabench.tasks.registry import find_family
from metabench.tasks.task_set import changed_rules

LEVELS = {"game": "lockbox-v1", "robot": "lockbox-robot-v1"}
COUNTS = {"train_size": 65_536, "test_size": 1_000}
OPTIONS = ("size", "seed", "level", "shift", "random_init", "horizon", *COUNTS, "physics")


class Lockbox(Benchmark):
    """Generated boxes whose parts lock each other in a hidden way. Test tasks are never trained on.

    A hash of each wiring fixes its split, so that holds across seeds and levels too.

    Args:
        size: "small", "medium" or "large".
        seed: picks the tasks, the same on every machine and at both levels.
        level: "game" has one discrete action for each try, and "robot" has contact physics.
        shift: "structure" tests on wirings that no renaming of the parts turns into a training task,
            "blockers" trains without blockers and tests where they matter, and "depth" tests on
            longer solutions.
        random_init: at the robot level, deal the parts into new bays in every episode.
        horizon: more steps than the level's own. It adds no tries.
        train_size, test_size: by default 65,536 and 1,000 tasks, or all that the split has.
        physics: as in `mb.ML1`.
    """

    def __init__(
        self,
        size: str = "medium",
        seed: int = 0,
        *,
        level: str = "game",
        shift: str | None = None,
        random_init: bool = False,
        horizon: int | None = None,
        train_size: int | None = None,
        test_size: int | None = None,
        physics: TaskPhysics | None = None,
        **unknown: Any,
    ) -> None:
        for option in unknown:
            raise ConfigError(
                f"Lockbox has no option {option!r}. It has {arguments.quoted(OPTIONS)}."
            )
        seed = arguments.integer("seed", seed, minimum=0)
        kind = kind_of(
            find_family(LEVELS[arguments.one_of("level", level, LEVELS)], {"size": size})
        )
        given = zip(COUNTS, (train_size, test_size), strict=True)
        asked = {name: arguments.integer(name, count) for name, count in given if count is not None}
        train, test = (
            Member(kind, count=count).with_physics(physics) for count in (COUNTS | asked).values()
        )
        drawn = draw_benchmark([train], [test], seed, shift)
        for name, table in zip(COUNTS, (drawn.train, drawn.test), strict=True):
            if len(table) < asked.get(name, 0):
                raise ConfigError(
                    f"{name} is {asked[name]:,}, but only {len(table):,} {size} lockboxes belong to "
                    "that split"
                )
        changed = [f"{name}={count}" for name, count in asked.items() if count != COUNTS[name]]
        if changed:
            note = f"Not the standard benchmark: it has {' and '.join(changed)}."
            drawn = drawn._replace(notes=[*drawn.notes, note])
        sets = drawn.as_sets(goal_visible=False, random_init=random_init, horizon=horizon)

        unusual = [f"level={level}"] if level != "game" else []
        unusual += changed_rules(*sets) + ([f"shift={shift}"] if shift else []) + changed
        if train.physics:
            unusual.append(f"physics: {describe_physics(train.physics)}")
        name = f"Lockbox:{size}" + (f" ({', '.join(unusual)})" if unusual else "")
        super().__init__(name, seed, *sets, shift, _origin=[train])
