"""The functions that `from_gymnasium` is given, and the check that `reset` keeps what they set."""

from __future__ import annotations

import contextlib
import copy
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import gymnasium
import numpy as np

from metabench._util import arguments
from metabench.errors import ConfigError
from metabench.families.adapters import old_gym

Env: TypeAlias = gymnasium.Env[Any, Any]
Values: TypeAlias = dict[str, Any]
"""One slot's named values: numbers, and arrays for vectors."""


class Hooks(NamedTuple):
    """The functions that `from_gymnasium` was given."""

    make_env: Callable[[], Env]
    set_task: Callable[[Env, Values], object] | None
    get_task: Callable[[Env], Mapping[str, Any]] | None
    success: str | Callable[[dict[str, Any]], object] | None
    expert: Callable[[Any, Values], Any] | None
    set_parameters: Callable[[Env, Values], object] | None
    reset: Callable[[Env, Values, int], tuple[Any, dict[str, Any]]] | None = None

    def check(self) -> None:
        if self.set_task is None and self.reset is None:
            raise ConfigError("nothing gives the environment its task: pass set_task= or reset=")
        for name, hook in self._asdict().items():
            left_out = hook is None and name != "make_env"
            if not (callable(hook) or left_out or (name == "success" and isinstance(hook, str))):
                like = ', such as lambda: gymnasium.make("CartPole-v1")' * (name == "make_env")
                raise ConfigError(f"{name} must be a function{like}, got {hook!r}")

    def new_env(self) -> Env:
        if not isinstance(env := self.make_env(), gymnasium.Env):
            from_gym = any(cls.__module__.startswith("gym.") for cls in type(env).__mro__)
            hint = f". It is written for {old_gym.ADVICE}" if from_gym else ""
            raise ConfigError(f"make_env must return a gymnasium.Env, got {env!r}{hint}")
        return env

    def prepare(self, env: Env, task: Values, parameters: Values) -> None:
        """Set what is set before a reset."""
        if self.set_task:
            _apply("set_task", self.set_task, env, task)
        if self.set_parameters:
            _apply("set_parameters", self.set_parameters, env, parameters)

    def begin(self, env: Env, values: Values, seed: int) -> tuple[Any, dict[str, Any]]:
        """Reset `env`, and return its observation and `info`."""
        if self.reset is None:
            return env.reset(seed=seed)
        first = _apply("reset", self.reset, env, values, seed)
        if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], Mapping)):
            raise ConfigError(f"reset= must return (obs, info), as env.reset does, got {first!r}")
        return first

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

    def reset_erases(self, one: tuple[Values, Values], other: tuple[Values, Values]) -> bool:
        """Whether two pairs of a task and its parameters are proven to be alike after a reset.

        It is so if they make two new environments differ, and a reset makes those equal again.
        """
        try:
            (before, after), (other_before, other_after) = self._states(*one), self._states(*other)
        except Exception:  # Not every environment can be pickled, and then nothing is proven.
            return False
        return before != other_before and after == other_after

    def _states(self, task: Values, parameters: Values) -> tuple[bytes, bytes]:
        """All attributes of a new environment, before and after its reset."""
        with _global_generators_seeded(), contextlib.closing(self.new_env()) as env:
            self.prepare(env, task, parameters)
            before = _pickled(env)
            self.begin(env, task | parameters, 0)
            return before, _pickled(env)


def _apply(name: str, hook: Callable[..., Any], env: Env, values: Values, *more: int) -> Any:
    """Call a hook. An attribute set on a wrapper changes nothing, and every task would be alike."""
    before = set(vars(env))
    result = hook(env, copy.deepcopy(values), *more)
    if env is not env.unwrapped:
        for attribute in sorted(vars(env).keys() - before):
            if hasattr(env.unwrapped, attribute):
                delattr(env, attribute)
                raise ConfigError(
                    f"{name} set `env.{attribute}` on the wrapper {type(env).__name__}, where the "
                    f"environment never sees it. Set `env.unwrapped.{attribute}`."
                )
    return result


def _pickled(env: Env) -> bytes:
    """The attributes of each layer. Many environments pickle as their constructor's arguments."""
    import cloudpickle

    own = cloudpickle.dumps({name: value for name, value in vars(env).items() if name != "env"})
    return bytes(own) + (_pickled(env.env) if isinstance(env, gymnasium.Wrapper) else b"")


@contextlib.contextmanager
def _global_generators_seeded() -> Iterator[None]:
    """Many environments draw from these. They are left as they were found."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
