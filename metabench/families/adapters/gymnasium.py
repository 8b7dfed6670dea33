"""Running any Gymnasium environment as a family."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from metabench._util import arguments
from metabench._util.arrays import Array, Floats, Ints, Rows, row_numbers
from metabench.errors import ConfigError, SimulationError
from metabench.families.adapters import blow_ups, old_gym
from metabench.families.adapters.hooks import Env, Hooks, Values
from metabench.tasks.family import (
    NOISE_PARAMETERS,
    BaseFamily,
    Outcome,
    Parameter,
    Params,
    Settings,
    Simulator,
    View,
    dtype_of,
    for_user,
)
from metabench.tasks.keyed import Draws

_OUR_KEYS = {
    *("task_id", "task_index", "family", "goal", "success", "repeat_success", "step", "start_id"),
    *("parameters", "diverged", "task_unread", "final_obs", "final_info", "episode"),
}
"""Entries of `info` that metabench or Gymnasium gives a meaning. An environment's own get `env_`."""


class Wrapped(BaseFamily):
    """The base of the families that `from_gymnasium` makes."""

    hooks: Hooks
    made_by_user = True
    has_own_info = True
    integer_parameters: tuple[str, ...] = ()
    reset_seed: int | None = 0
    """Every family declares its own, but those in older pickles do not."""

    def values(self, task: Params, row: int) -> Values:
        """One task of a batch, as the hooks take it."""
        whole: Values = {name: task[name].astype(np.int64) for name in self.integer_parameters}
        return _row({**task, **whole}, row)

    @property
    def reads_task(self) -> bool:  # type: ignore[override]
        return self.hooks.get_task is not None

    @property
    def has_fixed_start(self) -> bool:  # type: ignore[override]
        return self.reset_seed is not None

    @functools.cached_property
    def own_parameters(self) -> dict[str, Parameter]:
        """Those that the environment applies."""
        return {key: each for key, each in self.parameters.items() if key not in NOISE_PARAMETERS}

    @functools.cached_property
    def defaults(self) -> Values:
        """The values of `own_parameters` where nothing varies them."""
        return {key: float(each.default) for key, each in self.own_parameters.items()}

    @functools.cached_property
    def erased(self) -> list[str]:
        """The task parameters and `parameters` that the environment's reset is proven to replace."""
        shares = np.array([0.1, 0.9])
        both = {
            name: values.quantile(np.multiply.outer(shares, np.ones(values.shape)))
            for name, values in self.task_space.items()
        }
        task, other, defaults = self.values(both, 0), self.values(both, 1), self.defaults
        changed = {name: (task | {name: other[name]}, defaults) for name in task}
        for name, parameter in self.own_parameters.items():
            changed[name] = task, defaults | {name: _other_value(parameter)}
        return [
            name for name in changed if self.hooks.reset_erases((task, defaults), changed[name])
        ]

    def simulator(self, settings: Settings) -> Simulator:
        return GymnasiumSimulator(self, settings)


class WithExpert(Wrapped):
    """A class of its own, because a family has an expert exactly if it defines this method."""

    def expert(self, obs: Array, task: Params) -> Array:
        assert self.hooks.expert is not None
        return np.array(
            [self.hooks.expert(for_user(one), self.values(task, i)) for i, one in enumerate(obs)]
        )


@dataclass
class History:
    """All that an episode has depended on. Environments pickle badly, so a copy replays this."""

    task: Values
    parameters: Values
    seed: int
    actions: list[Any] = field(default_factory=list)


class GymnasiumSimulator(Simulator):
    """Keeps one environment for each slot, and steps them in turn."""

    def __init__(self, family: Wrapped, settings: Settings) -> None:
        self._family = family
        self._settings = settings
        self._envs: dict[int, Env] = {}
        self._histories: dict[int, History] = {}
        self._mujoco_data: dict[int, Any] = {}
        self._infos: dict[int, Mapping[str, Any]] = {}
        self._obs = np.zeros(settings.size, dtype_of(family.observation_space))
        self._goals = np.zeros((settings.size, family.goal_size))

    def start(
        self, family: BaseFamily, slots: Ints, task: Params, draws: Draws, parameters: Params
    ) -> Floats:
        defaults = self._family.defaults
        drawn = {key: values for key, values in parameters.items() if key in defaults}
        self._goals[slots] = family.goal(task)
        starts = []
        for row, seed in enumerate(draws.integers("seed", 2**32).tolist()):
            slot, values = int(slots[row]), self._family.values(task, row)
            self._begin(slot, History(values, defaults, seed))
            starts.append(_numbers(self._obs[slot : slot + 1]))
            if drawn:  # They may show in the observation, and must not count as another start.
                self._begin(slot, History(values, defaults | _row(drawn, row), seed))
            self._check_task_was_kept(slot)
        return np.array(starts)

    def _check_task_was_kept(self, slot: int) -> None:
        family, history = self._family, self._histories[slot]
        erased = family.erased
        if not erased and (wrong := self._wrong_values(slot)):
            # If setting it again does not help either, the verifier will report the wrong goal.
            family.hooks.prepare(self._envs[slot], history.task, history.parameters)
            erased = sorted(wrong - self._wrong_values(slot))
        if erased:
            raise ConfigError(
                f"in {family.name}, the environment's reset() replaces {arguments.quoted(erased)} "
                "after it was set. Set it after or through that reset: give from_gymnasium "
                "reset=, a function of (env, task, seed) that returns (obs, info)."
            )

    def _wrong_values(self, slot: int) -> set[str]:
        """The task parameters of which `get_task` shows another value than the slot was given."""
        if not self._family.reads_task:
            return set()
        given = self._histories[slot].task
        live = self._read_tasks(np.array([slot]), given)
        return {name for name in live if not np.allclose(live[name][0], given[name], atol=1e-6)}

    def _begin(self, slot: int, history: History) -> None:
        family, hooks = self._family, self._family.hooks
        if slot not in self._envs:
            self._envs[slot] = hooks.new_env()
            self._mujoco_data[slot] = blow_ups.watch(self._envs[slot].unwrapped)
        env = self._envs[slot]
        fixed_seed = None if self._settings.random_init else family.reset_seed
        seed = history.seed if fixed_seed is None else fixed_seed
        hooks.prepare(env, history.task, history.parameters)
        try:
            obs, self._infos[slot] = hooks.begin(env, history.task | history.parameters, seed)
            _store(self._obs, slot, obs, family.name)
        except Exception:
            self._refuse_old_gym(history.task)
            raise
        if fixed_seed is not None:  # The start is fixed, but what chance does afterwards is not.
            env.unwrapped.np_random = np.random.default_rng(history.seed)
        self._histories[slot] = history

    def step(self, slots: Rows, actions: Array, draws: Draws) -> Outcome:
        numbers = row_numbers(slots, self._settings.size).tolist()
        outcomes = [self._step(slot, action) for slot, action in zip(numbers, actions, strict=True)]
        return Outcome(*map(np.array, zip(*outcomes, strict=True)))

    def _step(self, slot: int, action: Any) -> Outcome:
        try:
            obs, reward, terminated, truncated, info = self._envs[slot].step(action.copy())
        except Exception:
            self._refuse_old_gym(self._histories[slot].task)
            raise
        self._histories[slot].actions.append(action.copy())
        _store(self._obs, slot, obs, self._family.name)
        solved = self._family.hooks.solved(info)
        self._infos[slot] = info
        if self._mujoco_data[slot] is not None and blow_ups.blew_up(self._mujoco_data[slot]):
            reward = np.nan
        return Outcome(np.asarray(reward, float).item(), solved, bool(terminated), bool(truncated))

    def _refuse_old_gym(self, task: Values) -> None:
        """After a failure, try a new environment without its wrappers, whose errors hide the cause."""
        hooks, sign = self._family.hooks, None
        with contextlib.suppress(Exception), contextlib.closing(hooks.new_env()) as env:
            hooks.prepare(env, task, self._family.defaults)
            sign = old_gym.find_sign(env.unwrapped)
        if sign:
            raise ConfigError(f"in {self._family.name}, {sign}. That is {old_gym.ADVICE}")

    def observe(self, slots: Rows) -> Array:
        return self._obs[slots]

    def goal(self, slots: Rows) -> Floats:
        family = self._family
        if not family.reads_task:
            return self._goals[slots]
        return family.goal(self._read_tasks(slots, family.task_space))

    def read_parameter(self, name: str, slots: Rows) -> Floats:
        if self._family.reads_task:
            return self._read_tasks(slots, [name])[name]
        numbers = row_numbers(slots, self._settings.size).tolist()
        return np.array([self._histories[slot].parameters[name] for slot in numbers])

    def _read_tasks(self, slots: Rows, names: Collection[str]) -> Params:
        """What `get_task` shows of some task parameters, which may be physical ones."""
        get_task, space = self._family.hooks.get_task, self._family.task_space
        assert get_task
        live = [get_task(self._envs[s]) for s in row_numbers(slots, self._settings.size).tolist()]
        read = {}
        for name in names:
            shape = (len(live), *(space[name].shape if name in space else ()))
            try:
                read[name] = np.array([each[name] for each in live], float).reshape(shape)
            except (LookupError, TypeError, ValueError):
                raise ConfigError(
                    f"{name!r} is part of these tasks of {self._family.name}, so get_task must "
                    f"also return its value, in a dict and shaped {shape[1:]}. It returned {live[0]!r}."
                ) from None
        return read

    def own_info(self, slot: int) -> dict[str, Any]:
        info = copy.deepcopy(self._infos[slot])
        return {f"env_{name}" if name in _OUR_KEYS else f"{name}": info[name] for name in info}

    def render(self, slot: int, view: View) -> Array:
        if not view.show_goal:
            raise ConfigError(
                f"{self._family.name} draws its own pictures, so metabench cannot keep a hidden goal "
                "out of them. Pass show_goal=True to see them as they are."
            )
        if view != View():
            raise ConfigError(f"{self._family.name} is drawn as make_env sets it up: choose there")
        return np.array(self._envs[slot].render())

    def close(self) -> None:
        while self._envs:
            self._envs.popitem()[1].close()

    def state_dict(self) -> dict[str, Any]:
        episodes = {
            slot: vars(history) | {"actions": np.array(history.actions)}
            for slot, history in self._histories.items()
        }
        return {"observations": self._obs.copy(), "goals": self._goals.copy(), "episodes": episodes}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        family, obs = self._family, saved["observations"]
        self._goals[:] = saved["goals"]
        for slot, episode in saved["episodes"].items():
            self._begin(slot, History(episode["task"], episode["parameters"], episode["seed"]))
            for action in episode["actions"]:
                self._step(slot, action)
        if not np.array_equal(_numbers(self._obs), _numbers(obs), equal_nan=True):
            raise SimulationError(
                f"{family.name} cannot be copied in mid-episode: replaying the episode gave other "
                "observations. Its environment must draw all random numbers from `self.np_random`, "
                "and keep nothing from earlier episodes."
            )


def _other_value(parameter: Parameter) -> float:
    """An allowed value beside the default."""
    step = abs(parameter.default) / 10 or 0.1
    above = min(parameter.default + step, parameter.high)
    return above if above != parameter.default else max(parameter.default - step, parameter.low)


def _row(batch: Params, row: int) -> Values:
    return {key: v[row].item() if v.ndim == 1 else v[row].copy() for key, v in batch.items()}


def _store(batch: Array, slot: int, obs: Any, where: str) -> None:
    """Write one observation, which for a structured `batch` is a dict."""
    if batch.dtype.names is None:
        if np.shape(obs) != batch.shape[1:]:
            raise ConfigError(
                f"{where} gave an observation shaped {np.shape(obs)}, but its observation space "
                f"has the shape {batch.shape[1:]}"
            )
        batch[slot] = obs
        return
    for key in batch.dtype.names:
        if not isinstance(obs, Mapping) or key not in obs:
            raise ConfigError(f"{where} gave an observation without the {key!r} of its Dict space")
        _store(batch[key], slot, obs[key], f"{where}[{key!r}]")


def _numbers(batch: Array) -> Floats:
    """All numbers of some observations, in one row."""
    flat = structured_to_unstructured(batch, float) if batch.dtype.names else batch.astype(float)
    return flat.ravel()
