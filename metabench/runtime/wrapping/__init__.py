"""Wrappers as the episode loop sees them: their interface, their stack, and checks on users' own."""

from metabench.runtime.wrapping.episode_end import EpisodeEnd
from metabench.runtime.wrapping.interface import Memory, Transition, Wrapper
from metabench.runtime.wrapping.pixels import Pixels
from metabench.runtime.wrapping.stack import WrapperStack

__all__ = ["EpisodeEnd", "Memory", "Pixels", "Transition", "Wrapper", "WrapperStack"]
