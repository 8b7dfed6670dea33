"""An experiment: what one file describes, and the environment and Sampler that it asks for."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from gymnasium import Space, spaces

from metabench._util import arguments, files, yaml_files
from metabench.benchmarks.benchmark import Benchmark
from metabench.config.reading import Resolved, resolve
from metabench.config.schema import Learner
from metabench.envs.common import spread_over_families
from metabench.envs.single import Env, make
from metabench.envs.vector import VectorEnv, make_vec
from metabench.errors import ConfigError
from metabench.evaluation.evaluating import evaluation_wrappers
from metabench.runtime.wrapping import Wrapper, WrapperStack
from metabench.runtime.wrapping.interface import is_built_in
from metabench.runtime.wrapping.state import saved_state
from metabench.samplers.options import SamplerOptions
from metabench.samplers.sampler import Sampler
from metabench.wrappers import NormalizeReward, SparseReward
from metabench.wrappers.names import as_wrappers

_SHARED_OUT = {
    "sampler": ("meta_batch_size", "num_envs", "total_steps"),
    "learner": tuple(Learner.model_fields),
}


def parse_config(path: files.PathLike, overrides: Sequence[str] | None = None) -> Experiment:
    """Read and check an experiment file. No simulator or worker starts until it is used.

    Args:
        overrides: such as `["sampler.workers=2", "benchmark.seed=1"]`. Values are read as YAML.
    """
    return Experiment(resolve(path, () if overrides is None else overrides))


class Experiment:
    """What `mb.parse_config` returns. As a context manager, it closes what it has built.

    A pickle or a copy holds the settings and the seed, but no running environment or Sampler.

    Attributes:
        rank: the number of this process among those that share the job; see `for_rank`.
        world_size: how many processes share the job.
    """

    def __init__(self, resolved: Resolved, rank: int = 0, world_size: int = 1) -> None:
        self.rank, self.world_size = rank, world_size
        self._resolved = resolved
        self._settings = copy.deepcopy(resolved.settings)
        for section, names in _SHARED_OUT.items():
            values = self._settings[section]
            values |= {
                name: math.ceil(values[name] / world_size) for name in names if values.get(name)
            }
        self._env: Env | VectorEnv | None = None
        self._sampler: Sampler | None = None

    @property
    def seed(self) -> int:
        """The seed of everything but the tasks. Under `seed: null`, the one that was drawn."""
        return int(self._settings["seed"])

    @property
    def benchmark(self) -> Benchmark:
        """The train and test tasks."""
        return self._resolved.benchmark

    @property
    def env(self) -> Env | VectorEnv:
        """A seeded environment for the training tasks: a vector one if `sampler.num_envs` is set."""
        if self._env is None:
            self._env = self._new_env()
        return self._env

    @property
    def sampler(self) -> Sampler:
        """The Sampler for the training tasks."""
        if self._sampler is None:
            self._sampler = Sampler(self.benchmark.train_tasks, **self.sampler_options)
        return self._sampler

    @property
    def sampler_options(self) -> dict[str, Any]:
        """The keyword arguments of `sampler`, for making a like one on other tasks."""
        # A pickle from an earlier release lacks the newer options.
        options = {**dataclasses.asdict(SamplerOptions()), **self._settings["sampler"]}
        del options["num_envs"], options["resample"]
        return options | {
            "workers": min(options["workers"], options["meta_batch_size"]),
            "total_steps": options["total_steps"] or self.learner.get("total_steps"),
            "seed": self.seed,
            "wrappers": copy.deepcopy(self._settings["wrappers"]),
            "randomize": dict(self._resolved.randomize),
            "rank": self.rank,
            "world_size": self.world_size,
        }

    @property
    def learner(self) -> dict[str, Any]:
        """The `learner` section."""
        return copy.deepcopy(dict(self._settings["learner"]))

    @property
    def evaluation(self) -> dict[str, Any] | None:
        """Keyword arguments for `mb.evaluate`. None on every rank but 0, which evaluates.

        The wrappers default to the experiment's, without any that end episodes. Normalisers are
        those of `sampler` or `env`, whichever is in use, with what they have learned.
        `action_repeat` defaults to the sampler's.
        """
        if self.rank:
            return None
        options = copy.deepcopy(dict(self._settings["evaluation"]))
        if (repeat := self.sampler_options["action_repeat"]) > 1:
            options.setdefault("action_repeat", repeat)
        if "randomize" in options:
            options["randomize"] = dict(self._resolved.evaluation_randomize)
        in_use = self._sampler or self._env
        trained = in_use.wrappers if in_use else as_wrappers(self._settings["wrappers"])
        if "wrappers" in options:
            options["wrappers"] = [
                _as_trained(w, trained) for w in as_wrappers(options["wrappers"])
            ]
        elif trained:
            options["wrappers"] = evaluation_wrappers(trained)
        return options

    def raw_observation_spec(self, field: str | None = None) -> Space[Any]:
        """The space of one observation before the wrappers, or of a field such as "hand.position"."""
        return self._observation_spec([], field)

    def observation_spec(self, field: str | None = None) -> Space[Any]:
        """The space of one observation after the wrappers, or of a field such as "goal"."""
        return self._observation_spec(self._settings["wrappers"], field)

    def action_spec(self) -> Space[Any]:
        """The space of one action."""
        return copy.deepcopy(self.benchmark.train_tasks.definitions[0].action_space)

    def reward_spec(self) -> spaces.Box:
        """The space of one reward. It is unbounded unless a built-in wrapper bounds it."""
        low, high = -np.inf, np.inf
        for wrapper in as_wrappers(self._settings["wrappers"]):
            if not is_built_in(wrapper):
                low, high = -np.inf, np.inf
            elif isinstance(wrapper, NormalizeReward):
                low, high = -wrapper.clip, wrapper.clip
            elif isinstance(wrapper, SparseReward):
                low, high = 0.0, 1.0
        return spaces.Box(low, high, (), np.float64)

    def for_rank(self, rank: int | None = None, world_size: int | None = None) -> Experiment:
        """One process's share of the job. The defaults come from `RANK` and `WORLD_SIZE`.

        The sampler's `meta_batch_size`, `num_envs` and `total_steps`, and the learner's
        `minibatch_size`, `total_steps` and `initial_steps`, are divided and rounded up. All ranks
        have the same tasks; each takes its slice of one meta-batch and has its own episode streams.
        """
        if self.world_size > 1:
            raise ConfigError(
                f"this is rank {self.rank}'s share already: call for_rank once, on the whole experiment"
            )
        if world_size is None:
            world_size = _from_environment("WORLD_SIZE", default=1)
        world_size = arguments.integer("world_size", world_size)
        if rank is None:
            rank = _from_environment("RANK", default=0 if world_size == 1 else None)
        if arguments.integer("rank", rank, minimum=0) >= world_size:
            raise ConfigError(f"rank must be below world_size={world_size}, got {rank}")
        if self._resolved.seed_was_drawn and world_size > 1 and "RANK" in os.environ:
            raise ConfigError(
                f"{self._resolved.source} has `seed: null`, so each launched process would draw its "
                "own seed, and they would not share one meta-batch. Set a seed, as with seed=1."
            )
        return Experiment(self._resolved, int(rank), world_size)

    def to_dict(self) -> dict[str, Any]:
        """Every setting as plain data, with defaults, overrides, the seed and this rank's sizes."""
        return copy.deepcopy(self._settings)

    def save(self, path: files.PathLike) -> None:
        """Write a file that repeats this experiment: the whole job's, also from a rank's share."""
        files.write_text(path, yaml_files.dump(self._resolved.settings))

    def close(self) -> None:
        """Release the environment and the Sampler. The next use builds them afresh."""
        env, sampler, self._env, self._sampler = self._env, self._sampler, None, None
        with contextlib.ExitStack() as stack:
            for built in filter(None, (sampler, env)):
                stack.callback(built.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Experiment, (self._resolved, self.rank, self.world_size)

    def __repr__(self) -> str:
        share = f", rank {self.rank} of {self.world_size}" if self.world_size > 1 else ""
        return (
            f"<Experiment {self._resolved.source}: {self.benchmark.name}, seed={self.seed}{share}>"
        )

    def _observation_spec(self, wrappers: list[Any], field: str | None) -> Space[Any]:
        """`field` is a dotted path of Dict keys, or a named part of a flat observation."""
        stack = WrapperStack(as_wrappers(wrappers), self.benchmark.train_tasks, 0, online=False)
        space = stack.observation_space
        if field is None:
            return copy.deepcopy(space)
        fields = dict(_nested(space, ""))
        if isinstance(space, spaces.Box):
            for name, part in stack.observation_parts.items():
                fields[name] = spaces.Box(space.low[part], space.high[part], dtype=space.dtype.type)
        if not isinstance(field, str) or field not in fields:
            raise ConfigError(
                f"the observation has no field {field!r}.{arguments.did_you_mean(field, fields)} "
                f"Its fields are: {', '.join(fields) or 'none'}."
            )
        return copy.deepcopy(fields[field])

    def _new_env(self) -> Env | VectorEnv:
        """The ranks' environments are consecutive slots of one vector environment."""
        tasks, given = self.benchmark.train_tasks, self._settings["sampler"] | self.sampler_options
        options = {k: given[k] for k in ("action_repeat", "resample", "randomize", "wrappers")}
        size = given["num_envs"] or 1
        first = self.rank * size
        spread = spread_over_families(tasks, size * self.world_size)[first : first + size]
        env: Env | VectorEnv
        if given["num_envs"] is None:
            env = make(tasks, **options)
            env.set_task(tasks[spread[0]])
        else:
            options |= {name: given[name] for name in ("threads", "timeout", "max_restarts")}
            workers = self._settings["sampler"]["workers"] if given["backend"] == "local" else 0
            env = make_vec(tasks, size, min(workers, size), **options)
            env.set_task([tasks[position] for position in spread])
        try:
            # Slots take consecutive seeds, so this keeps the runs of neighbouring seeds apart.
            env.reset(seed=self.seed * size * self.world_size + first)
        except BaseException:
            env.close()
            raise
        return env


def _as_trained(wrapper: Wrapper, trained: Sequence[Wrapper]) -> Wrapper:
    """An evaluation's wrapper, with what training's wrapper of that class has learned."""
    alike = [each for each in trained if type(each) is type(wrapper) and each.state_dict()]
    if same := [each for each in alike if repr(each) == repr(wrapper)]:
        return same[-1]
    if alike and is_built_in(wrapper):
        return alike[-1]
    if alike:
        wrapper.load_state_dict(saved_state(alike[-1]))
    return wrapper


def _nested(space: Space[Any], prefix: str) -> Iterator[tuple[str, Space[Any]]]:
    if isinstance(space, spaces.Dict):
        for name, part in space.items():
            yield prefix + name, part
            yield from _nested(part, f"{prefix}{name}.")


def _from_environment(name: str, default: int | None) -> int:
    text = os.environ.get(name, "").strip()
    if text.isdecimal():
        return int(text)
    if text or default is None:
        raise ConfigError(
            f"for_rank needs {name.lower()}=, or a whole number in the environment variable {name}, "
            f"which is {repr(text) if text else 'not set'}"
        )
    return default
