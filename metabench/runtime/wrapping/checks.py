"""Running a user's wrapper on copies, and refusing whatever would break a guarantee."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from metabench._util import arguments
from metabench._util.arrays import ALL, Array, Bools, Rows
from metabench.errors import ConfigError
from metabench.runtime.policies import bounds_of
from metabench.runtime.wrapping.interface import HOOKS, Memory, Transition, Wrapper, learn_online
from metabench.runtime.wrapping.state import shared_containers, snapshot
from metabench.tasks.family import dtype_of, for_user, from_user
from metabench.tasks.keyed import key_of
from metabench.tasks.task_set import TaskSet

_WRITABLE = ("obs", "reward", "terminated")
_READ_ONLY = ("task_index", "actions", "truncated", "success", "step", "goal")
_DECLARE = " The method observation_space(space, tasks) declares another space."

_SMALL_SNAPSHOT_BYTES = 20_000
"""A wrapper with more attributes than this is compared with its former self only now and then."""
_ROUNDING = 1e-3
"""How far a row may move with the size of its batch, as a share of the largest entry."""


class _Result(NamedTuple):
    obs: Array
    reward: Array
    terminated: Bools
    memory: Memory


class CheckedWrapper:
    """Stands in for a user's wrapper, which is given observations of `space`.

    Its `position` in the stack picks its random numbers.

    Attributes:
        space, shapes: what the wrapper's `observation_space` and `memory` returned.
    """

    def __init__(self, wrapper: Wrapper, position: int, space: Space[Any], tasks: TaskSet) -> None:
        self._wrapper, self._inner = wrapper, space
        self._name = name = type(wrapper).__name__
        for hook, names in HOOKS.items():
            try:
                inspect.signature(getattr(wrapper, hook)).bind(*names)
            except TypeError:
                raise ConfigError(
                    f"{name}.{hook} must be a method, {hook}(self, {', '.join(names)})"
                ) from None
        self.space = wrapper.observation_space(space, tasks)
        if not isinstance(self.space, Space):
            raise ConfigError(
                f"{name}.observation_space must return a Gymnasium space, got {self.space!r:.100}"
            )
        self._dtype = dtype_of(self.space)
        self._same_space = self.space is space
        self.shapes = wrapper.memory(space, tasks)
        if not isinstance(self.shapes, Mapping) or not all(map(_is_shape, self.shapes.values())):
            raise ConfigError(
                f"{name}.memory must return the shapes for one slot, such as "
                f"{{'count': (), 'last_obs': space.shape}}, got {self.shapes!r:.100}"
            )
        self._stream = np.uint64(key_of("wrapper", position))
        self._shared = shared_containers(wrapper)
        self._calls = 0
        self._small = True

    def apply(self, transition: Transition, memory: Memory) -> None:
        wrapper = self._wrapper
        self._calls += 1
        if has_pictures := bool(transition.beside):
            whole = {**transition.beside, "state": transition.obs}
            transition.obs, transition.beside = from_user(whole, dtype_of(self._inner)), {}
        thorough = self._calls & (self._calls - 1) == 0  # Calls 1, 2, 4, 8 and so on.
        before = snapshot(wrapper, self._shared) if thorough or self._small else None
        result = self._run(transition, memory, ALL)
        if before is not None:
            self._small = sum(map(len, before.values())) < _SMALL_SNAPSHOT_BYTES
            self._check_unchanged(before)
        if thorough:
            self._check_repeatable(transition, memory, result)
        transition.obs, transition.reward, transition.terminated, remembered = result
        if has_pictures and "state" in (names := self._dtype.names or ()) and len(names) > 1:
            transition.beside = {name: result.obs[name] for name in names}
            transition.obs = transition.beside.pop("state")
        for name, values in remembered.items():
            memory[name][...] = values
        if transition.online and not wrapper.frozen:
            learn_online(wrapper, transition, memory)

    def _run(self, given: Transition, memory: Memory, rows: Rows) -> _Result:
        """What the wrapper makes of `rows`."""
        read_only = {name: getattr(given, name) for name in _READ_ONLY}
        read_only = {name: values[rows] for name, values in read_only.items() if values is not None}
        obs, reward, terminated = given.obs[rows], given.reward[rows], given.terminated[rows]
        draws = given.draws[rows].branch(self._stream)
        fixed: dict[str, Any] = {"tasks": given.tasks, "online": False, "draws": draws}
        fixed |= {"learning": ALL, "pictures": {}, "beside": {}}
        fixed |= {"actions": None} | {name: values.copy() for name, values in read_only.items()}
        own = Transition(
            obs=for_user(obs.copy()), reward=reward.copy(), terminated=terminated.copy(), **fixed
        )
        remembered = {name: values[rows].copy() for name, values in memory.items()}

        returned: object = self._wrapper.apply(own, remembered)

        if returned is not None and returned is not own:
            raise self._error("returned a value. Assign it instead, as in transition.obs = ...")
        self._check_fields(own, fixed, read_only)
        wrapped = self._checked_obs(own.obs, obs)
        if given.actions is not None:
            reward = self._checked_reward(own.reward, len(obs))
            terminated = self._checked_ending(own.terminated, terminated)
        return _Result(wrapped, reward, terminated, self._checked_memory(remembered, len(obs)))

    def _check_fields(
        self, own: Transition, fixed: dict[str, Any], read_only: dict[str, Array]
    ) -> None:
        for name, value in vars(own).items():
            if name in _WRITABLE:
                continue
            if name not in fixed:
                raise self._error(
                    f"set transition.{name}, which nothing reads. A wrapper may change obs, reward "
                    f"and terminated.{arguments.did_you_mean(name, _WRITABLE)}"
                )
            if value is not fixed[name] or (
                name in read_only and value.tobytes() != read_only[name].tobytes()
            ):
                raise self._error(
                    f"changed transition.{name}, which reports what really happened. A wrapper may "
                    "change only obs, reward and terminated."
                )

    def _checked_memory(self, remembered: Memory, count: int) -> Memory:
        for name in remembered.keys() ^ self.shapes.keys():
            raise self._error(
                f"added or removed memory[{name!r}]. The method memory(space, tasks) declares what "
                "is remembered."
            )
        return {
            name: self._array(f"memory[{name!r}]", remembered[name], (count, *shape), "fiub")
            for name, shape in self.shapes.items()
        }

    def _checked_reward(self, given: object, count: int) -> Array:
        reward = self._array("transition.reward", given, (count,), "fiub").astype(float)
        if np.count_nonzero(np.isfinite(reward)) < count:
            raise self._error(f"gave the reward {reward[~np.isfinite(reward)][0]}")
        return reward

    def _checked_ending(self, given: object, before: Bools) -> Bools:
        terminated = self._array("transition.terminated", given, before.shape, "b").copy()
        if terminated.tobytes() == before.tobytes():
            return before
        if (before & ~terminated).any():
            raise self._error(
                "cleared terminated, but an episode that has ended cannot go on. Add endings with |="
            )
        if not self._wrapper.ends_episodes:
            raise self._error(
                "ended an episode. Set ends_episodes = True in its class, so that evaluation, which "
                "scores whole episodes, leaves it out."
            )
        return terminated

    def _checked_obs(self, given: object, before: Array) -> Array:
        obs = np.zeros(len(before), self._dtype)
        if self._same_space and isinstance(given, np.ndarray) and _identical(given, before):
            obs[...] = before
            return obs
        for name, space, values, out in self._leaves("transition.obs", self.space, given, obs):
            kinds = "fiub" if out.dtype.kind == "f" else "iub"
            values = self._array(name, values, out.shape, kinds, _DECLARE)
            out[...] = values
            # Floats count as they are stored, and integers before they can overflow.
            outside = _outside(space, out if out.dtype.kind == "f" else values)
            if not np.count_nonzero(outside):
                continue
            outside[self._outside_rows(before)] = False  # Those are the family's fault.
            if outside.any():
                where = tuple(np.argwhere(outside)[0].tolist())
                raise self._error(
                    f"left {values[where]} in {name}{list(where)}, which is outside the space "
                    f"{space!s:.200}.{_DECLARE}"
                )
        if self._wrapper.ends_episodes and not _equal(obs, before):
            raise self._error(
                "changed the observation, which evaluation would not, since it leaves out wrappers "
                "that end episodes. Make two wrappers of it."
            )
        return obs

    def _outside_rows(self, obs: Array) -> Bools:
        leaves = self._leaves("", self._inner, for_user(obs), obs)
        outside = [_outside(space, values).reshape(len(obs), -1) for _, space, values, _ in leaves]
        return np.asarray(np.concatenate(outside, axis=1).any(axis=1))

    def _leaves(
        self, name: str, space: Space[Any], given: Any, out: Array
    ) -> Iterator[tuple[str, Space[Any], Any, Array]]:
        """The name, space, values and place in `out` of each array in an observation."""
        if not isinstance(space, spaces.Dict):
            yield name, space, given, out
            return
        if not isinstance(given, Mapping) or given.keys() != space.keys():
            found = list(given) if isinstance(given, Mapping) else type(given).__name__
            raise self._error(f"must make {name} a dict of {list(space)}, got {found}.{_DECLARE}")
        for key, part in space.items():
            yield from self._leaves(f"{name}[{key!r}]", part, given[key], out[key])

    def _array(
        self, name: str, given: object, shape: tuple[int, ...], kinds: str, hint: str = ""
    ) -> Array:
        values = np.asarray(given)
        if values.dtype.kind not in kinds:
            wanted = "numbers" if "f" in kinds else "integers" if "i" in kinds else "bools"
            found = type(given).__name__ if values.dtype == object else values.dtype
            raise self._error(f"must leave {wanted} in {name}, got {found}.{hint}")
        if values.shape != shape:
            raise self._error(
                f"must leave {name} with the shape {shape}, a row for each slot, got "
                f"{values.shape}.{hint}"
            )
        return values

    def _check_unchanged(self, before: dict[str, bytes]) -> None:
        if (after := snapshot(self._wrapper, self._shared)) != before:
            name = next(name for name in before | after if before.get(name) != after.get(name))
            raise self._error(
                f"changed self.{name}, which would be neither saved nor sent back by workers. Keep "
                "each slot's state in `memory`, change statistics in `learn`, and take random "
                "numbers from transition.draws."
            )

    def _check_repeatable(self, given: Transition, memory: Memory, result: _Result) -> None:
        """Workers split the batch, and a collect that loses one repeats its steps."""
        if not _equal(result._asdict(), self._run(given, memory, ALL)._asdict()):
            raise self._error(
                "gave two results for one input, so no run could be repeated. Take random numbers "
                "from transition.draws, and keep state in `memory`."
            )
        if len(given.obs) > 1:
            last = slice(-1, None)
            alone = self._run(given, memory, last)
            for name, together in result._asdict().items():
                if not _equal(together, getattr(alone, name), last, _ROUNDING):
                    raise self._error(
                        f"made a slot's {name} depend on the other rows of its batch, so results "
                        "would depend on the workers. Gather statistics over slots in `learn`."
                    )

    def _error(self, problem: str) -> ConfigError:
        return ConfigError(f"{self._name}.apply {problem}")


def _is_shape(shape: object) -> bool:
    return isinstance(shape, tuple) and all(
        isinstance(length, int | np.integer) and length >= 0 for length in shape
    )


def _identical(first: Array, second: Array) -> bool:
    alike = first.shape == second.shape and first.dtype == second.dtype
    return alike and first.tobytes() == second.tobytes()


def _outside(space: Space[Any], values: Array) -> Bools:
    """Which entries of `values` `(n, ...)` are NaN or beyond the bounds."""
    low, high = (space.low, space.high) if isinstance(space, spaces.Box) else bounds_of(space)
    return np.asarray(~((values >= low) & (values <= high)))


def _equal(whole: Any, part: Any, rows: Rows = ALL, tolerance: float = 0) -> bool:
    """Whether `part` is the `rows` of `whole`. They are arrays, or dicts of those."""
    if isinstance(whole, dict):
        return all(_equal(whole[name], part[name], rows, tolerance) for name in whole)
    if whole.dtype != part.dtype or whole[rows].shape != part.shape:
        return False
    if whole.dtype.names:
        return _equal(for_user(whole), for_user(part), rows, tolerance)
    if _identical(whole[rows], part):
        return True
    scale = np.abs(whole[np.isfinite(whole)].astype(float)).max(initial=1)
    return np.allclose(whole[rows], part, rtol=0, atol=tolerance * scale, equal_nan=True)
