"""Brings scattered spans of host memory to the device, through a few pinned slabs.

A copy for each span would take the GIL each time, and pinning the memory that they lie in costs
more than copying it. So spans are widened to whole *rows*, and one numpy call picks a slab's worth
of rows out of the address space. A row never crosses a page, so it is readable if its span is.
"""

import bisect
import queue
import types
from collections.abc import Iterator
from concurrent.futures import Executor, wait
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from . import driver
from .memory import pinned
from .records import Ints

# All the slabs together should stay in the processor's cache, where a copy costs half as much.
SLAB_BYTES = 2**23
_SPARE_SLABS = 2  # on their way to the device, while every copier fills another

_SHORT_ROW, _LONG_ROW = 512, 4096
_LONG_ROWS_FROM = 2**16  # bytes in the mean span
_ADDRESS_SPACE = 2**57


@dataclass(frozen=True)
class Rows:
    """The rows that cover some spans, with the spans in the order of their addresses."""

    size: int
    numbers: Ints  # a row's address is its number times its size
    offsets: Ints  # of each span, once the rows lie end to end

    @classmethod
    def covering(cls, addresses: Ints, sizes: Ints) -> "Rows":
        size = _LONG_ROW if sum(sizes.tolist()) >= _LONG_ROWS_FROM * len(sizes) else _SHORT_ROW
        order = addresses.argsort()
        sizes, (firsts, skews) = sizes[order], np.divmod(addresses[order], size)
        if 0 in sizes.tolist():
            skews[sizes == 0] = 0
        counts = (skews + sizes + (size - 1)) // size
        starts, offsets = counts.cumsum() - counts, np.empty_like(addresses)
        offsets[order] = starts * size + skews
        numbers = (firsts - starts).repeat(counts)
        numbers += np.arange(len(numbers))
        return cls(size, numbers, offsets)

    @property
    def nbytes(self) -> int:
        return len(self.numbers) * self.size


# Rows to copy in one go: where they go on the device, the memory that they are in, and which.
Load = tuple[int, NDArray[np.uint8], Ints]


class Uploader:
    """Serves all the lanes of a device. It copies on `copiers` threads of `executor`."""

    def __init__(self, device: int, executor: Executor | None = None, copiers: int = 1) -> None:
        self._device, self._executor, self._copiers = device, executor, copiers
        self._memory = pinned((copiers + _SPARE_SLABS) * SLAB_BYTES)
        self._slabs: queue.SimpleQueue[tuple[NDArray[np.uint8], int, Any]] = queue.SimpleQueue()
        for slab in self._memory.reshape(-1, SLAB_BYTES):
            sent = cupy.cuda.Event(block=True, disable_timing=True)
            self._slabs.put((slab, slab.ctypes.data, sent))

    def upload(self, address: int, rows: Rows, stream: int) -> None:
        """Queues the copies on `stream`. Host memory is not read after this returns."""
        all_loads = list(loads(address, rows, self._memory, SLAB_BYTES))
        left = iter(all_loads)
        if self._executor is None or rows.nbytes <= SLAB_BYTES:
            return self._send(left, stream)
        futures = []
        try:
            for _ in range(min(self._copiers, len(all_loads))):
                futures.append(self._executor.submit(self._send, left, stream))
        finally:
            wait(futures)
        for future in futures:
            future.result()

    def _send(self, left: Iterator[Load], stream: int) -> None:
        cupy.cuda.runtime.setDevice(self._device)
        for address, memory, numbers in left:
            slab, source, sent = free = self._slabs.get()
            try:
                if not driver.has_passed(sent.ptr):
                    sent.synchronize()
                out = slab[: len(numbers) * memory.shape[1]].reshape(len(numbers), -1)
                memory.take(numbers, 0, out, "clip")
                driver.copy(address, source, out.nbytes, stream)
                driver.record(sent.ptr, stream)
            finally:
                self._slabs.put(free)


def loads(address: int, rows: Rows, slabs: NDArray[np.uint8], most: int) -> Iterator[Load]:
    """numpy copies twice into memory that lies within its source, so no source spans `slabs`."""
    size, start = rows.size, slabs.ctypes.data
    before, after = start // size, -(-(start + slabs.nbytes) // size)
    below, step = bisect.bisect_left(rows.numbers.data, before), most // size
    for begin, end, first, stop in (
        (0, below, 1, before),
        (below, len(rows.numbers), after, _ADDRESS_SPACE // size),
    ):
        if begin < end:
            shape = stop - first, size
            about = {"version": 3, "data": (first * size, True), "typestr": "|u1", "shape": shape}
            memory = np.asarray(types.SimpleNamespace(__array_interface__=about))
            numbers = rows.numbers[begin:end] - first
            for at in range(0, len(numbers), step):
                yield address + (begin + at) * size, memory, numbers[at : at + step]
