"""A policy of the game as one for the robot: the scripted hand carries out each of its tries."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Array, Bools, Floats, Ints, as_array
from metabench.errors import ActionError, ConfigError
from metabench.families.lockbox import hand, rules
from metabench.families.lockbox.explorers import NaiveExplorer
from metabench.tabletop import Seen
from metabench.tasks.registry import find_family

if TYPE_CHECKING:
    from metabench.families.lockbox.robot import Robot


def embody(game_policy: Callable[..., Any], size: str | None = None) -> Embodied:
    """A policy for the robot level, whose scripted hand makes the tries of a policy for the game.

    `game_policy(obs, rng)` is given the game's own observations, with the robot's leading axes, and
    its `reset()` and `on_episode_start(mask)` are called as the game would call them. It is asked for
    all slots at once, at an interval in which the hand can make any try. So the slots must begin their
    episodes together, and one whose lid opens early is shown its last observation again until all are
    done. The explorers need neither: each of their tries follows the last at once.

    Args:
        size: the lockbox's. It is needed only where wrappers append to the robot's observation.
    """
    if not callable(game_policy):
        raise ConfigError(f"embody needs a policy(obs, rng) for the game, got {game_policy!r:.100}")
    return Embodied(game_policy, None if size is None else _robot(size))


class Embodied:
    """What `embody` returns. It takes the robot's unnormalised observations."""

    def __init__(self, game_policy: Callable[..., Any], robot: Robot | None) -> None:
        self._policy, self._robot = game_policy, robot
        self._time_left: Floats = np.zeros(0)

    def reset(self) -> None:
        """Forget everything, as before another task."""
        self._time_left = np.zeros(0)
        if callable(reset := getattr(self._policy, "reset", None)):
            reset()

    def __call__(self, obs: Any, rng: np.random.Generator | None = None) -> Floats:
        robot, obs = self._read(obs)
        size, leading = robot.size, obs.shape[:-1]
        s = robot.seen(obs.reshape(-1, robot.layout.size))
        boards = _boards(size, s)
        if isinstance(self._policy, NaiveExplorer):  # Being asked again changes nothing for it.
            rows = self._policy(boards)
        else:
            rows = self._on_the_beat(size, s, boards, leading, rng)
        rows = np.where(rules.is_over(size, boards), rules.NO_TRY, rows)
        return hand.carry_out(s, rows).reshape(*leading, 4)

    def _read(self, obs: Any) -> tuple[Robot, Floats]:
        if isinstance(obs, Mapping) and "full_state" not in obs:
            raise ConfigError(
                "the scripted hand needs the knobs' places: use Pixels(full_state=True)"
            )
        obs = np.asarray(obs["full_state"] if isinstance(obs, Mapping) else obs)
        robots = [self._robot] if self._robot else list(map(_robot, rules.SIZES))
        width = obs.shape[-1] if obs.ndim and obs.dtype.kind == "f" else 0
        for robot in robots:
            if width == robot.layout.size or (self._robot and width > robot.layout.size):
                return robot, obs[..., : robot.layout.size]
        widths = ", ".join(f"{robot.layout.size} for {robot.size.name}" for robot in robots)
        raise ConfigError(
            f"the scripted hand needs the robot level's unnormalised observations ({widths}), got "
            f"{obs.dtype} values shaped {obs.shape}. If wrappers append to them, give embody a size."
        )

    def _on_the_beat(
        self, size: rules.Size, s: Seen, boards: Floats, leading: tuple[int, ...], rng: Any
    ) -> Ints:
        """The try `(n,)` that each slot has yet to make."""
        if self._begins(s.time_left[:, 0]):
            self._step, self._all_shown = 0, False
            if callable(notify := getattr(self._policy, "on_episode_start", None)):
                notify(np.ones(leading, bool))
        left = rules.tries_left(size, boards)
        if self._step % hand.beat(size) == 0 and not self._all_shown:
            obs = np.concatenate([boards, s.goal], axis=1, dtype=np.float32)
            answer = self._policy(obs.reshape(*leading, -1), rng)
            self._rows, self._left = _tries(size, answer, leading), left
            self._all_shown = bool(rules.is_over(size, boards).all())
        self._step += 1
        return np.where(left == self._left, self._rows, rules.NO_TRY)

    def _begins(self, time_left: Floats) -> bool:
        """Whether the slots are at an episode's start. Observation noise does not mislead it."""
        before, self._time_left = self._time_left, time_left
        if not len(before):
            return True
        if len(before) != len(time_left):
            raise ConfigError(
                f"this policy remembers {len(before)} slots, and was given observations of "
                f"{len(time_left)}. Call its reset() first."
            )
        begun: Bools = (time_left == 1) | (time_left > before + 0.5)
        if begun.any() != begun.all():
            raise ConfigError(
                "embody asks its policy for all slots at once, so they must begin their episodes "
                f"together, but slot {begun.argmax()} began one and slot {begun.argmin()} did not"
            )
        return bool(begun.all())


def _robot(size: str) -> Robot:
    options = {"size": arguments.one_of("size", size, rules.SIZES)}
    return cast("Robot", find_family("lockbox-robot-v1", options))


def _boards(size: rules.Size, s: Seen) -> Floats:
    """The boards `(n, width)` as the game shows them, without any observation noise."""
    boards = np.concatenate([getattr(s, name) for name in size.signals], axis=1).clip(0.0, 1.0)
    left = rules.tries_left(size, boards)
    boards = boards.round().astype(np.float32)
    boards[:, size.places["tries_left"].start] = left / size.tries
    return boards


def _tries(size: rules.Size, answer: Any, leading: tuple[int, ...]) -> Ints:
    """A game policy's actions `(n,)`, without any extras."""
    if isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], Mapping):
        answer = answer[0]
    rows: Array = as_array(answer)
    if rows.shape != leading or not np.isin(rows, range(size.rows)).all():
        raise ActionError(
            f"the game policy's actions must be whole numbers from 0 to {size.parts}, shaped "
            f"{leading}, got {rows!r:.200}"
        )
    return rows.astype(np.int64).ravel()
