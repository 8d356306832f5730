"""Brings scattered spans of host memory to the device, through a few pinned slabs.

A copy for each span would take the GIL each time, and pinning the memory that they lie in costs
more than copying it. So spans are widened to whole *rows*, and one numpy call picks a slab's worth
of rows out of the address space. A row never crosses a page, so it is readable if its span is.
"""

import bisect
import queue
import types
from concurrent.futures import Executor, wait
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from .memory import pinned
from .records import Ints

SLAB_BYTES = 2**24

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


class Uploader:
    """Serves all the lanes of a device. It copies on `executor`'s threads, if it has one."""

    def __init__(self, device: int, executor: Executor | None = None, slabs: int = 2) -> None:
        self._device, self._executor = device, executor
        self._slabs: queue.SimpleQueue[tuple[NDArray[np.uint8], Any]] = queue.SimpleQueue()
        for _ in range(slabs):
            self._slabs.put((pinned(SLAB_BYTES), cupy.cuda.Event(block=True, disable_timing=True)))

    def upload(self, address: int, rows: Rows, stream: Any) -> None:
        """Queues the copies on `stream`. Host memory is not read after this returns."""
        step = len(rows.numbers) // (rows.nbytes // SLAB_BYTES + 1) + 1
        jobs = [
            (address + start * rows.size, rows.numbers[start : start + step], rows.size, stream)
            for start in range(0, len(rows.numbers), step)
        ]
        futures = []
        try:
            while self._executor is not None and len(jobs) > 1:
                futures.append(self._executor.submit(self._send, *jobs.pop()))
            for job in jobs:
                self._send(*job)
        finally:
            wait(futures)
        for future in futures:
            future.result()

    def _send(self, address: int, numbers: Ints, size: int, stream: Any) -> None:
        runtime = cupy.cuda.runtime
        if runtime.getDevice() != self._device:
            runtime.setDevice(self._device)
        slab, sent = self._slabs.get()
        try:
            sent.synchronize()
            out = slab[: len(numbers) * size].reshape(-1, size)
            take(numbers, out)
            kind = runtime.memcpyHostToDevice
            runtime.memcpyAsync(address, out.ctypes.data, out.nbytes, kind, stream.ptr)
            sent.record(stream)
        finally:
            self._slabs.put((slab, sent))


def take(numbers: Ints, out: NDArray[np.uint8]) -> None:
    """numpy copies twice if `out` lies within its source, so each side of it is taken apart."""
    size = out.shape[1]
    before, after = out.ctypes.data // size, -(-(out.ctypes.data + out.nbytes) // size)
    below = bisect.bisect_left(numbers.data, before)
    for part, first, stop in (
        (slice(below), 1, before),
        (slice(below, None), after, _ADDRESS_SPACE // size),
    ):
        if len(some := numbers[part]):
            shape = stop - first, size
            about = {"version": 3, "data": (first * size, True), "typestr": "|u1", "shape": shape}
            memory = np.asarray(types.SimpleNamespace(__array_interface__=about))
            memory.take(some - first, 0, out[part], "clip")
