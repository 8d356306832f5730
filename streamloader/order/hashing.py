"""Counter-based randomness. numpy's generators are free to change between its releases."""

import functools
import hashlib

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Hashes = NDArray[np.uint64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = 8
_SORT_UP_TO = 4096
_TABLE_UP_TO = 2**15  # worked out whole and kept, which changes no result


def key(*parts: int | str) -> int:
    """64 bits that stand for `parts`."""
    text = "\0".join(map(str, parts)).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")


def hashed(keys: int | Hashes, counters: Ints | Hashes) -> Hashes:
    """Output number `counters` of the SplitMix64 generator that `keys` seeds."""
    x: Hashes = (counters.astype(np.uint64) + 1) * _GOLDEN + np.asarray(keys, np.uint64)
    x ^= x >> 30
    x *= 0xBF58476D1CE4E5B9
    x ^= x >> 27
    x *= 0x94D049BB133111EB
    x ^= x >> 31
    return x


def uniform(keys: int | Hashes, counters: Ints) -> NDArray[np.float64]:
    """Random numbers in [0, 1), from `hashed`."""
    return (hashed(keys, counters) >> np.uint64(11)) * 2.0**-53


def permuted(seed: int, size: int, places: Ints) -> Ints:
    """Some entries of a random permutation of range(size), at a cost that is free of `size`."""
    if size <= _TABLE_UP_TO:
        return _table(seed, size)[places]
    if len(places) > 1 and not (differs := np.diff(places, prepend=-1) != 0).all():
        return np.asarray(_walked(seed, size, places[differs])[differs.cumsum() - 1])
    return _walked(seed, size, places)


@functools.lru_cache(32)
def _table(seed: int, size: int) -> Ints:
    if size <= _SORT_UP_TO:
        # A Feistel network over so few bits would favour some permutations.
        return np.argsort(hashed(seed, np.arange(size)), kind="stable")
    return _walked(seed, size, np.arange(size))


def _walked(seed: int, size: int, places: Ints) -> Ints:
    """Goes through a permutation of the next power of two until it lands below `size`."""
    bits = (size - 1).bit_length()
    round_keys = hashed(seed, np.arange(_ROUNDS)).tolist()
    values = _feistel(places.astype(np.uint64), bits, round_keys)
    while len(outside := np.flatnonzero(values >= size)):
        values[outside] = _feistel(values[outside], bits, round_keys)
    return values.astype(np.int64)


def _feistel(values: Hashes, bits: int, round_keys: list[int]) -> Hashes:
    low_bits, high_bits = bits // 2, bits - bits // 2
    low, high = values & np.uint64(2**low_bits - 1), values >> np.uint64(low_bits)
    for first, second in zip(round_keys[::2], round_keys[1::2], strict=True):
        high ^= hashed(first, low) >> np.uint64(64 - high_bits)
        low ^= hashed(second, high) >> np.uint64(64 - low_bits)
    return np.asarray(high << np.uint64(low_bits) | low)
