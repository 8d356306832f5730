"""Batches that hold each of their samples several times, for repeated augmentation."""

from dataclasses import dataclass

import numpy as np

from streamloader.order.hashing import hashed, key
from streamloader.samples.table import Samples

from .batcher import BatchSpec
from .fixed_size import FixedSize

_SALT = np.uint64(key("repeats"))  # parts the seeds of copies from a sample's own draws


@dataclass(frozen=True)
class Repeated:
    """The rule behind `repeats`. An epoch has as many batches as without it, and all are full."""

    plain: FixedSize
    repeats: int

    @property
    def size(self) -> int:
        return self.plain.size

    def count(self, fewest: int, most: int) -> int:
        return self.plain.count(fewest, most)

    def samples_in(self, batches: int) -> int:
        return batches * -(-self.size // self.repeats)

    def batcher(self) -> "_Batcher":
        return _Batcher(self.samples_in(1), self.size)


class _Batcher:
    """Lays out a batch's distinct samples over and over, so that no two copies are neighbours."""

    def __init__(self, distinct: int, size: int) -> None:
        self._distinct, self._inner = distinct, FixedSize(distinct).batcher()
        self._copies, self._rows = np.divmod(np.arange(size), distinct)

    def wanted(self, batches: int) -> int:
        return self._inner.wanted(batches)

    def push(self, samples: Samples) -> BatchSpec | None:
        if (spec := self._inner.push(samples)) is None:
            return None
        count = len(spec.sizes)
        repeated = spec.samples[(np.arange(count)[:, None] * self._distinct + self._rows).ravel()]
        copies = np.tile(self._copies, count)
        repeated.seed[:] = np.where(copies, hashed(repeated.seed ^ _SALT, copies), repeated.seed)
        sizes = [len(self._rows)] * count
        return BatchSpec(repeated, sizes, sizes, spec.ends)

    def flush(self) -> None:
        """Its samples are endless, so none is ever left."""
