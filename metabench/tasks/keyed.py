"""Keyed random numbers.

Every number is a hash of a key and a purpose, so nothing depends on the order of calls, on the size
of a batch, or on NumPy's generators. Task sets are drawn from these functions: they can never change.
"""

from __future__ import annotations

import functools
import hashlib
import math

import numpy as np

from metabench._util.arrays import Bools, Floats, Ints, Keys, Rows

ID_BITS = 48
"""Ids of this size survive JSON, CSV and float64."""
HALF_BITS = ID_BITS // 2
"""An id's high or low half is exact in an int32, and in a float32 too."""

# The constants of SplitMix64 (Steele, Lea and Flood, 2014).
GAMMA = np.uint64(0x9E3779B97F4A7C15)
FIRST = np.uint64(0xBF58476D1CE4E5B9)
SECOND = np.uint64(0x94D049BB133111EB)
_SHIFTS = (np.uint64(30), np.uint64(27), np.uint64(31))
_ONE = np.uint64(1)
_STEP_STRIDE = np.uint64((int(GAMMA) << 32) % 2**64)
"""Steps lie 2**32 places apart in a stream."""
_RADIANS = 2.0 * math.pi * 2.0**-32
_PHASES = np.array([0.0, math.pi / 2], np.float32)[:, None, None]
"""A sine at these two phases is a sine and a cosine."""


def key_of(*parts: int | str) -> int:
    """A 64-bit key for a sequence of names and numbers."""
    text = "\x1f".join(map(str, parts))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def derive(keys: Keys | int, counters: Ints | int) -> Keys:
    """The `counters`-th child of each key. The arguments broadcast, and the result has an axis."""
    steps = np.array(counters, np.uint64, ndmin=1) + _ONE
    return _mix(_mix(np.array(keys, np.uint64, ndmin=1)) + steps * GAMMA)


def hash_rows(values: Floats) -> Ints:
    """An id `(n,)` for each row of `values` `(n, m)`."""
    words = (np.asarray(values, np.float64) + 0.0).view(np.uint64)  # Adding 0 turns -0.0 into 0.0.
    total = derive(words, np.arange(words.shape[1])).sum(axis=1, dtype=np.uint64)
    return (_mix(total) >> np.uint64(64 - ID_BITS)).astype(np.int64)


class Draws:
    """One random stream for each of `n` rows.

    Methods take a `purpose`, any name, and return arrays shaped `(n, *shape)`. They hold no state:
    the same purpose gives the same numbers, and different purposes are independent.
    """

    def __init__(self, keys: Keys, counters: Ints | None = None) -> None:
        self._roots = keys
        self._counters = counters

    @functools.cached_property
    def keys(self) -> Keys:
        """Each row's key `(n,)`. Derived on first use, since most steps draw nothing."""
        return self._roots if self._counters is None else derive(self._roots, self._counters)

    def __len__(self) -> int:
        return len(self._roots)

    def __getitem__(self, rows: Rows | Bools) -> Draws:
        return Draws(self._roots[rows], None if self._counters is None else self._counters[rows])

    def branch(self, key: np.uint64) -> Draws:
        """Streams for the same rows that are independent of these, and of any other `key`'s."""
        return Draws(self._roots ^ key, self._counters)

    def uniform(self, purpose: str, shape: tuple[int, ...] = ()) -> Floats:
        """Numbers `(n, *shape)` strictly between 0 and 1."""
        streams = self.keys ^ _purpose_key(purpose)
        bits = derive(streams[:, None], np.arange(math.prod(shape))) >> np.uint64(12)
        return ((bits + 0.5) * 2.0**-52).reshape(len(self), *shape)

    def normal(self, purpose: str, shape: tuple[int, ...] = ()) -> Floats:
        """Standard normal numbers `(n, *shape)`."""
        radius = np.sqrt(-2.0 * np.log(self.uniform(f"{purpose}/radius", shape)))
        values: Floats = radius * np.cos(2.0 * np.pi * self.uniform(f"{purpose}/angle", shape))
        return values

    def noise(self, purpose: str, count: int) -> Floats:
        """Standard normal float32 numbers `(count, n)`, for use at every step.

        This is several times quicker than `normal`: one hash gives two numbers, and each step just
        reads on in one stream, whose key must come from `derive`.
        """
        streams = self._roots ^ _purpose_key(purpose)
        if self._counters is not None:
            streams += self._counters.astype(np.uint64) * _STEP_STRIDE
        pairs = (count + 1) // 2
        halves = _mix(streams + _places(pairs)).view(np.uint32)
        # Box and Muller's method, in place.
        radius, turn = halves[:, 0::2].astype(np.float32), halves[:, 1::2].astype(np.float32)
        radius += 0.5
        radius *= 2.0**-32
        np.log(radius, out=radius)
        radius *= -2.0
        noise = turn * _RADIANS + _PHASES
        np.sin(noise, out=noise)
        noise *= np.sqrt(radius, out=radius)
        return np.reshape(noise, (2 * pairs, -1))[:count]

    def integers(self, purpose: str, count: int, shape: tuple[int, ...] = ()) -> Ints:
        """Whole numbers `(n, *shape)` from 0 to `count` - 1."""
        return (self.uniform(purpose, shape) * count).astype(np.int64)


@functools.lru_cache(maxsize=1024)
def _purpose_key(purpose: str) -> np.uint64:
    return np.uint64(key_of("purpose", purpose))


@functools.cache
def _places(count: int) -> Keys:
    return np.arange(count, dtype=np.uint64)[:, None] * GAMMA


def _mix(x: Keys) -> Keys:
    x = x ^ (x >> _SHIFTS[0])
    x *= FIRST
    x ^= x >> _SHIFTS[1]
    x *= SECOND
    x ^= x >> _SHIFTS[2]
    return x
