"""A seeded permutation of range(size) that needs no table: any position is computed on its own."""

import hashlib

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Seed = tuple[int, ...]

_ROUNDS = 8
_MIN_BITS = 8  # narrower Feistel halves mix poorly
_MIX_1, _MIX_2 = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)


def permute(positions: Ints, size: int, seed: Seed) -> Ints:
    """Return where each of `positions` goes."""
    bits = max(_MIN_BITS, (size - 1).bit_length())
    keys = np.frombuffer(hashlib.blake2b(repr(seed).encode(), digest_size=8 * _ROUNDS).digest(), "<u8")
    values = _feistel(positions.astype(np.uint64), bits, keys)
    # The network permutes a power of two. Following a value's cycle until it is back in range keeps that
    # a permutation of the smaller range.
    outside = np.flatnonzero(values >= size)
    while len(outside):
        values[outside] = _feistel(values[outside], bits, keys)
        outside = outside[values[outside] >= size]
    return values.astype(np.int64)


def _feistel(values: NDArray[np.uint64], bits: int, keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    high_bits, low_bits = bits // 2, bits - bits // 2
    high, low = values >> np.uint64(low_bits), values & np.uint64((1 << low_bits) - 1)
    for key in keys:
        noise = (low + key) * _MIX_1
        noise = (noise ^ (noise >> np.uint64(32))) * _MIX_2
        high, low = low, high ^ (noise >> np.uint64(64 - high_bits))
        high_bits, low_bits = low_bits, high_bits
    return np.asarray((high << np.uint64(low_bits)) | low)
