"""Running any Gymnasium environment as a family."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import gymnasium
import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Array, Floats, Ints, Rows, row_numbers
from metabench.errors import ConfigError, SimulationError
from metabench.families.adapters import old_gym
from metabench.tasks.family import (
    NOISE_PARAMETERS,
    BaseFamily,
    Outcome,
    Params,
    Settings,
    Simulator,
    View,
    dtype_of,
    for_user,
)
from metabench.tasks.keyed import Draws

Env: TypeAlias = gymnasium.Env[Any, Any]
Values: TypeAlias = dict[str, Any]
"""One slot's named values: numbers, and arrays for vectors."""

_FIXED_SEED = 0


class Hooks(NamedTuple):
    """The functions that `from_gymnasium` was given."""

    make_env: Callable[[], Env]
    set_task: Callable[[Env, Values], object]
    get_task: Callable[[Env], Mapping[str, Any]] | None
    success: str | Callable[[dict[str, Any]], object] | None
    expert: Callable[[Any, Values], Any] | None
    set_parameters: Callable[[Env, Values], object] | None

    def check(self) -> None:
        for name, hook in self._asdict().items():
            left_out = hook is None and name not in ("make_env", "set_task")
            if not (callable(hook) or left_out or (name == "success" and isinstance(hook, str))):
                like = ', such as lambda: gymnasium.make("CartPole-v1")' * (name == "make_env")
                raise ConfigError(f"{name} must be a function{like}, got {hook!r}")

    def new_env(self) -> Env:
        if not isinstance(env := self.make_env(), gymnasium.Env):
            from_gym = any(cls.__module__.startswith("gym.") for cls in type(env).__mro__)
            hint = f". It is written for {old_gym.ADVICE}" if from_gym else ""
            raise ConfigError(f"make_env must return a gymnasium.Env, got {env!r}{hint}")
        return env

    def solved(self, info: dict[str, Any]) -> bool:
        if not isinstance(self.success, str):
            return self.success is not None and bool(self.success(info))
        if self.success not in info:
            raise ConfigError(
                f"success={self.success!r} is not in the environment's info, which has "
                f"{arguments.quoted(info) or 'no keys'}. For a key that only some steps have, pass "
                f"success=lambda info: info.get({self.success!r})."
            )
        return bool(info[self.success])


class Wrapped(BaseFamily):
    """The base of the families that `from_gymnasium` makes."""

    hooks: Hooks
    made_by_user = True
    integer_parameters: tuple[str, ...] = ()

    def values(self, task: Params, row: int) -> Values:
        """One task of a batch, as the hooks take it."""
        whole: Values = {name: task[name].astype(np.int64) for name in self.integer_parameters}
        return _row({**task, **whole}, row)

    @property
    def reads_task(self) -> bool:  # type: ignore[override]
        return self.hooks.get_task is not None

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
        self._obs = np.zeros(settings.size, dtype_of(family.observation_space))
        self._goals = np.zeros((settings.size, family.goal_size))

    def start(
        self, family: BaseFamily, slots: Ints, task: Params, draws: Draws, parameters: Params
    ) -> Floats:
        own = {key: p for key, p in family.parameters.items() if key not in NOISE_PARAMETERS}
        defaults = {key: float(parameter.default) for key, parameter in own.items()}
        drawn = {key: values for key, values in parameters.items() if key in own}
        self._goals[slots] = family.goal(task)
        starts = []
        for row, seed in enumerate(draws.integers("seed", 2**32).tolist()):
            slot, values = int(slots[row]), self._family.values(task, row)
            self._begin(slot, History(values, defaults, seed))
            starts.append(_numbers(self._obs[slot : slot + 1]))
            if drawn:  # They may show in the observation, and must not count as another start.
                self._begin(slot, History(values, defaults | _row(drawn, row), seed))
        return np.array(starts)

    def _begin(self, slot: int, history: History) -> None:
        hooks, random_init = self._family.hooks, self._settings.random_init
        if slot not in self._envs:
            self._envs[slot] = hooks.new_env()
        env = self._envs[slot]
        _apply("set_task", hooks.set_task, env, history.task)
        if hooks.set_parameters:
            _apply("set_parameters", hooks.set_parameters, env, history.parameters)
        try:
            obs, _ = env.reset(seed=history.seed if random_init else _FIXED_SEED)
            _store(self._obs, slot, obs, self._family.name)
        except Exception:
            self._refuse_old_gym(history.task)
            raise
        if not random_init:  # The start is fixed, but what chance does afterwards is not.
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
        return Outcome(np.asarray(reward, float).item(), solved, bool(terminated), bool(truncated))

    def _refuse_old_gym(self, task: Values) -> None:
        """After a failure, try a new environment without its wrappers, whose errors hide the cause."""
        hooks, sign = self._family.hooks, None
        with contextlib.suppress(Exception), contextlib.closing(hooks.new_env()) as env:
            _apply("set_task", hooks.set_task, env, task)
            sign = old_gym.find_sign(env.unwrapped)
        if sign:
            raise ConfigError(f"in {self._family.name}, {sign}. That is {old_gym.ADVICE}")

    def observe(self, slots: Rows) -> Array:
        return self._obs[slots]

    def goal(self, slots: Rows) -> Floats:
        family = self._family
        if (get_task := family.hooks.get_task) is None:
            return self._goals[slots]
        live = [get_task(self._envs[s]) for s in row_numbers(slots, self._settings.size).tolist()]
        try:
            task = {
                key: np.array([each[key] for each in live], float).reshape(len(live), *values.shape)
                for key, values in family.task_space.items()
            }
        except (LookupError, TypeError, ValueError):
            raise ConfigError(
                f"get_task must return a dict like the one that set_task takes, with "
                f"{arguments.quoted(family.task_space)}, got {live[0]!r}"
            ) from None
        return family.goal(task)

    def read_parameter(self, name: str, slots: Rows) -> Floats:
        numbers = row_numbers(slots, self._settings.size).tolist()
        if (get_task := self._family.hooks.get_task) is None:
            return np.array([self._histories[slot].parameters[name] for slot in numbers])
        live = [get_task(self._envs[slot]) for slot in numbers]
        try:
            return np.array([each[name] for each in live], float).reshape(len(live))
        except (LookupError, TypeError, ValueError):
            raise ConfigError(
                f"{name!r} is part of these tasks of {self._family.name}, so get_task must also "
                f"return its value, for the verifier to check. It returned {live[0]!r}."
            ) from None

    def render(self, slot: int, view: View) -> Array:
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


def _apply(name: str, hook: Callable[[Env, Values], object], env: Env, values: Values) -> None:
    """Call a hook. An attribute set on a wrapper changes nothing, and every task would be alike."""
    before = set(vars(env))
    hook(env, copy.deepcopy(values))
    if env is not env.unwrapped:
        for attribute in sorted(vars(env).keys() - before):
            if hasattr(env.unwrapped, attribute):
                delattr(env, attribute)
                raise ConfigError(
                    f"{name} set `env.{attribute}` on the wrapper {type(env).__name__}, where the "
                    f"environment never sees it. Set `env.unwrapped.{attribute}`."
                )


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
    if batch.dtype.names is None:
        return batch.astype(float).ravel()
    return np.concatenate([_numbers(batch[key]) for key in batch.dtype.names])
