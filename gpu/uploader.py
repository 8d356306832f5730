"""Brings scattered spans of host memory to the device, through a few pinned slabs.

A copy for each span would take the GIL each time, and pinning the memory that they lie in costs
more than copying it. So spans are widened to whole *rows*, and one numpy call picks a slab's worth
of rows out of the address space. A row never crosses a page, so it is readable if its span is.
"""

import queue
import types
from concurrent.futures import Executor, wait
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from .layout import Ints
from .memory import pinned

SLAB_BYTES = 2**23

_SHORT_ROW, _LONG_ROW = 512, 4096
_LONG_ROWS_FROM = 2**16  # bytes in the mean span


@dataclass(frozen=True)
class Rows:
    """The rows that cover some spans, with the spans in the order of their addresses."""

    size: int
    numbers: Ints  # a row's address is its number times its size
    offsets: Ints  # of each span, once the rows lie end to end

    @classmethod
    def covering(cls, addresses: Ints, sizes: Ints) -> "Rows":
        size = _LONG_ROW if sizes.sum() >= _LONG_ROWS_FROM * len(sizes) else _SHORT_ROW
        order = np.argsort(addresses)
        firsts, skews = np.divmod(addresses[order], size)
        counts = (skews + sizes[order] + (size - 1)) // size * (sizes[order] > 0)
        ends, offsets = np.cumsum(counts), np.empty_like(addresses)
        offsets[order] = (ends - counts) * size + skews * (counts > 0)
        return cls(size, np.repeat(firsts - (ends - counts), counts) + np.arange(ends[-1]), offsets)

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
        step = SLAB_BYTES // rows.size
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
        runtime.setDevice(self._device)
        slab, sent = self._slabs.get()
        try:
            sent.synchronize()
            out = slab[: len(numbers) * size].reshape(-1, size)
            start = out.ctypes.data
            # numpy would copy twice if the slab lay between the rows.
            below = int(np.count_nonzero(numbers < start // size))
            _take(numbers[:below], out[:below])
            _take(numbers[below:], out[below:])
            runtime.memcpyAsync(address, start, out.nbytes, runtime.memcpyHostToDevice, stream.ptr)
            sent.record(stream)
        finally:
            self._slabs.put((slab, sent))


def _take(numbers: Ints, out: NDArray[np.uint8]) -> None:
    if len(numbers):
        low, size = int(numbers.min()), out.shape[1]
        shape = int(numbers.max()) - low + 1, size
        interface = {"version": 3, "data": (low * size, True), "typestr": "|u1", "shape": shape}
        memory = np.asarray(types.SimpleNamespace(__array_interface__=interface))
        memory.take(numbers - low, 0, out, "clip")
