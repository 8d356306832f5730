"""What a rule that plans over a pool provides."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamloader.fields.field import Field
from streamloader.order.hashing import Ints, hashed
from streamloader.samples.table import Faults, Samples

Lengths = NDArray[np.float64]


class Arguments(NamedTuple):
    """Those of the loader that a rule depends on."""

    fields: Mapping[str, Field] | None
    batch_size: int | None
    last_batch: str
    has_maps: bool


class Cut(NamedTuple):
    """The batches of one part of a pool, with their samples end to end."""

    used: int  # how many of the samples on offer they took, from the first on
    samples: Samples
    sizes: list[int]  # how many of the samples each has
    slots: list[int]  # the rows of each, padding included
    buckets: Sequence[tuple[int, int]] = ()  # the height and width of each, if it has any
    waiting: Ints = np.empty(0, np.int64)  # used rows, in order, that come again with the next part


class PoolRule(Protocol):
    """A pool is the next samples whose weights add up to no more than `capacity`.

    It is cut all at once, unless the rule has a `part`. Nothing is carried over to the next pool.
    """

    @property
    def description(self) -> str:
        """All that decides its batches, for a state to be checked against."""

    @property
    def capacity(self) -> int: ...

    @property
    def part(self) -> int | None:
        """How many new samples are cut at a time, if a pool is not held whole. It needs `size`."""

    @property
    def size(self) -> int | None:
        """The samples in every whole batch, if that is fixed. Each then has a weight of 1."""

    @property
    def sorts(self) -> bool:
        """Whether it puts like samples together, so that a pool should be no longer than a pass."""

    @property
    def repeats_own(self) -> bool:
        """Whether a bad sample's stand-in is of its own batch, since no other would suit that."""

    def pool_bytes(self, sample: float) -> int:
        """About how much a pool holds, where a usual `sample` has so many bytes."""

    def measured(self, samples: Samples) -> tuple[Samples, Lengths, Faults]:
        """Blocks. The samples as a pool is to hold them, their lengths, and their faults."""

    def weights(self, lengths: Lengths) -> Ints:
        """Each is at least 1."""

    def cut(self, samples: Samples, lengths: Lengths, is_last: bool, seed: int | None) -> Cut:
        """Blocks. With a `seed`, the batches are shuffled. Only a pass's last may be short.

        `is_last` says that the samples end a pass or, with `part`, a pool.
        """


def filled_in(lengths: Lengths, first: float) -> Lengths:
    """Gives each bad sample the length of the one before it, so that no batch is all stand-ins."""
    if not any(map(math.isnan, lengths.tolist())):
        return lengths
    known = np.maximum.accumulate(np.where(np.isnan(lengths), 0, np.arange(len(lengths))))
    return np.nan_to_num(lengths[known], nan=first)


def order_of(firsts: list[int], seed: int | None) -> list[int]:
    """The order of some groups of samples: random, or else that of the first sample in each."""
    keys = np.array(firsts) if seed is None else hashed(seed, np.arange(len(firsts)))
    order: list[int] = np.argsort(keys, kind="stable").tolist()
    return order


def value_of(sample: Mapping[str, Any], name: str) -> Any:
    """Raises `Unusable` unless the sample has it."""
    if name not in sample:
        raise Unusable(f"it has no {name!r} for batching=, only {', '.join(map(repr, sample))}")
    return sample[name]


def require_field(arguments: Arguments, name: str) -> None:
    if not (arguments.has_maps or arguments.fields is None or name in arguments.fields):
        known = ", ".join(map(repr, arguments.fields))
        raise ValueError(f"batching= names {name!r}, and the fields are {known}.")


class Unusable(Exception):
    """Why a sample cannot be grouped. The message follows the sample's name."""
