"""Wrappers that rescale by running statistics."""

from __future__ import annotations

import copy
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from typing_extensions import TypedDict

from metabench._util import arguments, files
from metabench._util.arrays import Floats
from metabench._util.kernels import kernel
from metabench.errors import ConfigError, FormatError
from metabench.runtime.wrapping import Memory, Transition, Wrapper
from metabench.runtime.wrapping.interface import learn_online
from metabench.runtime.wrapping.state import check_trained
from metabench.tasks.task_set import TaskSet
from metabench.wrappers.episodic import flat_box

FORMAT = 1
_KIND = "normalizer file"
_EPSILON = 1e-8


class _Statistics(TypedDict):
    count: float
    mean: float | Sequence[float]
    variance: float | Sequence[float]


class _Normalizer(Wrapper):
    """Keeps a running mean and variance.

    Each slot sums its own values, and the sums are merged in slot order: after every step in
    an environment, after every collect in a Sampler. So workers never change the result.
    Test and validation tasks are scaled, but never learned from.
    """

    def __init__(self, clip: float, frozen: bool) -> None:
        self.clip = arguments.positive("clip", clip)
        self.frozen = arguments.flag("frozen", frozen)
        self.count = 0.0
        self.mean: Floats = np.zeros(())
        self.variance: Floats = np.ones(())

    @property
    def _lacks_statistics(self) -> bool:
        return not self.count and not self.frozen

    def learn(self, memory: Memory) -> None:
        added = float(memory["count"].sum())
        if added and not self.frozen:
            total = self.count + added
            shift = memory["sum"].sum(axis=0) / total
            squares = self.variance * self.count + memory["squares"].sum(axis=0)
            self.variance = np.maximum(squares / total - shift * shift, 0.0)
            self.mean, self.count = self.mean + shift, total
        for name in ("count", "sum", "squares"):
            memory[name][:] = 0

    def state_dict(self) -> dict[str, Any]:
        """The statistics, as plain data."""
        return {
            "format": FORMAT,
            "wrapper": type(self).__name__,
            "count": self.count,
            "mean": self.mean.tolist(),
            "variance": self.variance.tolist(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over the statistics that `state_dict` returned."""
        files.check_format(state, "the state", _KIND, FORMAT)
        if state.get("wrapper") != type(self).__name__:
            raise FormatError(
                f"these statistics are those of {state.get('wrapper')}, not {type(self).__name__}"
            )
        plain = {k: v.tolist() if hasattr(v, "tolist") else v for k, v in state.items()}
        stored = files.validated(_Statistics, plain, "the normalizer's state")
        count, mean, variance = stored["count"], stored["mean"], stored["variance"]
        if np.shape(mean) != np.shape(variance):
            raise FormatError("the normalizer's mean and variance differ in length")
        if not np.isfinite(np.r_[count, mean, variance]).all() or np.r_[count, variance].min() < 0:
            raise FormatError("the normalizer's statistics are damaged: they are negative or NaN")
        self.count, self.mean, self.variance = count, np.array(mean), np.array(variance)

    def save(self, path: files.PathLike) -> None:
        """Write the statistics as JSON."""
        files.write_text(path, json.dumps(self.state_dict()) + "\n")

    def load(self, path: files.PathLike) -> None:
        """Take over the statistics that `save` wrote."""
        self.load_state_dict(files.read_document(path, _KIND, FORMAT))


def frozen_copy(wrapper: Wrapper) -> Wrapper:
    """A copy that learns nothing. A normaliser must have something to scale by."""
    wrapper = copy.copy(wrapper)
    check_trained([wrapper])
    vars(wrapper)["frozen"] = True  # It may be a frozen dataclass.
    return wrapper


class NormalizeObservation(_Normalizer):
    """Standardises each component of the observation.

    Args:
        clip: the bound on the results.
        frozen: whether the statistics stay as they are. This is an attribute too.
        min_std: the least standard deviation to divide by, so that what hardly varies is not blown up.

    Attributes:
        mean: the mean of each component, `(obs_dim,)`, once anything has been seen.
        variance: the variance of each component, `(obs_dim,)`, once anything has been seen.
        count: how many observations the statistics have seen.
    """

    def __init__(self, clip: float = 10.0, frozen: bool = False, min_std: float = 1e-4) -> None:
        super().__init__(clip, frozen)
        self.min_std = arguments.positive("min_std", min_std)

    def observation_space(self, space: Space[Any], tasks: TaskSet) -> Space[Any]:
        shape = flat_box(space, self).shape
        if self.mean.shape not in ((), shape):
            raise ConfigError(
                f"NormalizeObservation holds statistics of shape {self.mean.shape}, but these "
                f"observations have the shape {shape}"
            )
        return spaces.Box(-self.clip, self.clip, shape)

    def memory(self, space: Space[Any], tasks: TaskSet) -> dict[str, tuple[int, ...]]:
        shape = flat_box(space, self).shape
        return {"count": (), "sum": shape, "squares": shape}

    def _restored(self, obs: Floats) -> Floats:
        """Observations as they were, unless clipped, and without what later wrappers appended."""
        own = obs[..., : self.mean.size] if self.mean.ndim else obs
        return np.asarray(own * np.maximum(np.sqrt(self.variance), self.min_std) + self.mean)

    def apply(self, transition: Transition, memory: Memory) -> None:
        obs = transition.obs
        obs = np.ascontiguousarray(obs, np.float32 if obs.dtype == np.float32 else float)
        transition.obs = np.empty(obs.shape, np.float32)
        self._scale(obs, not self.frozen, memory, transition.obs)
        if transition.online and not self.frozen:
            learn_online(self, transition, memory)
            self._scale(obs, False, memory, transition.obs)

    def _scale(self, obs: Floats, gather: bool, memory: Memory, out: Floats) -> None:
        mean, variance = _row(self.mean, obs), _row(self.variance, obs)
        sums = memory["count"], memory["sum"], memory["squares"]
        _standardize(obs, mean, variance, self.min_std, self.clip, gather, *sums, out)

    def __repr__(self) -> str:
        return f"NormalizeObservation(clip={self.clip}, min_std={self.min_std})"


class NormalizeReward(_Normalizer):
    """Divides rewards by the discounted return's standard deviation. `Rollouts.returns` stay raw.

    Args:
        gamma: the discount; 0 gives the standard deviation of single rewards.
        clip: the bound on the results.
        frozen: whether the statistics stay as they are. This is an attribute too.

    Attributes:
        count: how many discounted returns the statistics have seen.
        mean: the mean of the discounted return. It is not subtracted from the rewards.
        variance: the variance of the discounted return.
    """

    def __init__(self, gamma: float = 0.99, clip: float = 10.0, frozen: bool = False) -> None:
        super().__init__(clip, frozen)
        self.gamma = arguments.share("gamma", gamma)

    def memory(self, space: Space[Any], tasks: TaskSet) -> dict[str, tuple[int, ...]]:
        return {"count": (), "sum": (), "squares": (), "return": ()}

    def apply(self, transition: Transition, memory: Memory) -> None:
        if transition.actions is None:
            memory["return"][:] = 0
            return
        reward, transition.reward = transition.reward, np.empty(len(transition.reward))
        self._scale(reward, True, memory, transition.reward)
        if transition.online and not self.frozen:
            learn_online(self, transition, memory)
            self._scale(reward, False, memory, transition.reward)

    def _scale(self, reward: Floats, gather: bool, memory: Memory, out: Floats) -> None:
        statistics = float(self.mean), float(self.variance), self.clip, self.gamma
        sums = memory["return"], memory["count"], memory["sum"], memory["squares"]
        _divide(reward, *statistics, gather, self.frozen, *sums, out)

    def __repr__(self) -> str:
        return f"NormalizeReward(gamma={self.gamma}, clip={self.clip})"


def _row(statistic: Floats, values: Floats) -> Floats:
    """A statistic for each column of `values`. Until anything has been seen, it is one number."""
    row = np.ascontiguousarray(statistic, float)
    return row if len(row) == values.shape[1] else np.full(values.shape[1], row)


@kernel(
    *(
        f"void({x}[:, ::1], f8[::1], f8[::1], f8, f8, b1, f8[::1], f8[:, ::1], f8[:, ::1], f4[:, ::1])"
        for x in ("f4", "f8")
    )
)
def _standardize(
    obs: Floats,
    mean: Floats,
    variance: Floats,
    min_std: float,
    clip: float,
    gather: bool,
    counts: Floats,
    sums: Floats,
    squares: Floats,
    out: Floats,
) -> None:
    """Fill `out`. With `gather`, also sum the offsets, which keep their precision far from zero."""
    std = np.maximum(np.sqrt(variance), min_std)
    for slot in range(len(obs)):
        counts[slot] += gather
        for i in range(len(mean)):
            offset = obs[slot, i] - mean[i]
            scaled = offset / std[i]
            out[slot, i] = -clip if scaled < -clip else clip if scaled > clip else scaled
            if gather:
                sums[slot, i] += offset
                squares[slot, i] += offset * offset


@kernel("void(f8[:], f8, f8, f8, f8, b1, b1, f8[::1], f8[::1], f8[::1], f8[::1], f8[::1])")
def _divide(
    rewards: Floats,
    mean: float,
    variance: float,
    clip: float,
    gamma: float,
    gather: bool,
    frozen: bool,
    returns: Floats,
    counts: Floats,
    sums: Floats,
    squares: Floats,
    out: Floats,
) -> None:
    """Fill `out`. With `gather`, also advance the returns and, unless `frozen`, their sums."""
    std = np.sqrt(variance + _EPSILON)
    for slot in range(len(rewards)):
        out[slot] = min(max(rewards[slot] / std, -clip), clip)
        if gather:
            returns[slot] = gamma * returns[slot] + rewards[slot]
        if gather and not frozen:
            offset = returns[slot] - mean
            counts[slot] += 1
            sums[slot] += offset
            squares[slot] += offset * offset
