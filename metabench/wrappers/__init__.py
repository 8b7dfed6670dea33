"""Wrappers for `mb.make`, `mb.make_vec` and `mb.Sampler`, passed as `wrappers=[...]`.

Each can also be given by name: "one_hot", "rl2", "normalize_observation", "normalize_reward",
"sparse_reward", "end_on_success" and "pixels". They apply in the order given. Subclass `Wrapper` for
your own. An environment with `trial=` adds `EpisodeEnd` by itself.

`ActionRepeat` and `VectorActionRepeat` are Gymnasium wrappers, which go around an environment.
"""

from metabench.runtime.wrapping import EpisodeEnd, Pixels, Transition, Wrapper
from metabench.wrappers.episodic import EndOnSuccess, OneHotFamily, RL2Observation, SparseReward
from metabench.wrappers.normalizers import NormalizeObservation, NormalizeReward
from metabench.wrappers.repeat import ActionRepeat, VectorActionRepeat

__all__ = [
    "ActionRepeat",
    "EndOnSuccess",
    "EpisodeEnd",
    "NormalizeObservation",
    "NormalizeReward",
    "OneHotFamily",
    "Pixels",
    "RL2Observation",
    "SparseReward",
    "Transition",
    "VectorActionRepeat",
    "Wrapper",
]
