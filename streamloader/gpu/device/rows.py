"""Copies scattered spans of host memory, many in one call.

A copy for each span would take the GIL each time. So spans are widened to whole *rows*, which are
picked out of the address space by number. A row never crosses a page, so it is readable if its span
is.
"""

import bisect
import functools
import types
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from .stream_context import Ints

try:
    from . import _streaming

    IS_COMPILED = True
except ImportError:  # see setup.py
    IS_COMPILED = False

_SHORT_ROW, _LONG_ROW = 512, 4096
_LONG_ROWS_FROM = 2**16  # bytes in the mean span
_ADDRESS_SPACE = 2**57

# Given a first row and a stop, lays them at the start of an array that begins on a cache line.
Copier = Callable[[int, int, NDArray[np.uint8]], None]


@dataclass(frozen=True)
class Rows:
    """The rows that cover some spans, laid end to end in the order of their addresses."""

    size: int
    # For each span, in that order:
    ends: Ints  # the place after its last row
    shifts: Ints  # from a row's place to its number, which times the size is its address
    offsets: Ints  # of each span as it was given, in bytes

    @classmethod
    def covering(cls, addresses: Ints, sizes: Ints) -> "Rows":
        size = _LONG_ROW if sum(sizes.tolist()) >= _LONG_ROWS_FROM * len(sizes) else _SHORT_ROW
        order = addresses.argsort()
        sizes, (firsts, skews) = sizes[order], np.divmod(addresses[order], size)
        if 0 in sizes.tolist():
            skews[sizes == 0] = 0
        counts = (skews + sizes + (size - 1)) // size
        ends, offsets = counts.cumsum(), np.empty_like(addresses)
        starts = ends - counts
        offsets[order] = starts * size + skews
        return cls(size, ends, firsts - starts, offsets)

    def __len__(self) -> int:
        return int(self.ends[-1]) if len(self.ends) else 0

    @property
    def nbytes(self) -> int:
        return len(self) * self.size

    def parts(self, most: int) -> list[tuple[int, int]]:
        """The first row and the stop of each, where a part has `most` bytes at most."""
        return list(pairwise([*range(0, len(self), most // self.size), len(self)]))

    def copier(self) -> Copier:
        """A function that copies rows without the GIL, on several threads at once if need be."""
        if IS_COMPILED:
            return functools.partial(_streaming.copy, self.ends, self.shifts, self.size)
        numbers = self.shifts.repeat(np.diff(self.ends, prepend=0))
        numbers += np.arange(len(numbers))
        return lambda first, stop, out: _take(numbers[first:stop], self.size, out)


def _take(numbers: Ints, size: int, out: NDArray[np.uint8]) -> None:
    """Copies rows from each side of `out` apart, since numpy copies twice into its own source."""
    start, rows = out.ctypes.data, out[: len(numbers) * size].reshape(-1, size)
    before, after = start // size, -(-(start + rows.nbytes) // size)
    below = bisect.bisect_left(numbers.data, before)
    for begin, end, first, stop in (
        (0, below, 1, before),
        (below, len(numbers), after, _ADDRESS_SPACE // size),
    ):
        if begin < end:
            shape = stop - first, size
            about = {"version": 3, "data": (first * size, True), "typestr": "|u1", "shape": shape}
            memory = np.asarray(types.SimpleNamespace(__array_interface__=about))
            memory.take(numbers[begin:end] - first, 0, rows[begin:end], "clip")
