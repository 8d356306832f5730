"""Brings scattered spans of host memory to the device, through a few pinned slabs.

Pinning the memory that they lie in would cost more than copying it.
"""

import queue
from collections.abc import Iterator
from concurrent.futures import Executor, wait
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from . import driver
from .memory import pinned
from .rows import IS_COMPILED, Copier, Rows

# Each slab costs a wait for the GIL. But numpy's copy is far slower if they outgrow the cache.
SLAB_BYTES = 2**24 if IS_COMPILED else 2**23
_SPARE_SLABS = 2  # on their way to the device, while every copier fills another


class Uploader:
    """Copies for all the streams of a device, on `copiers` threads of `executor`."""

    def __init__(self, device: int, executor: Executor | None = None, copiers: int = 1) -> None:
        self._device, self._executor, self._copiers = device, executor, copiers
        self._slabs: queue.SimpleQueue[tuple[NDArray[np.uint8], int, Any]] = queue.SimpleQueue()
        for slab in pinned((copiers + _SPARE_SLABS) * SLAB_BYTES).reshape(-1, SLAB_BYTES):
            sent = cupy.cuda.Event(block=True, disable_timing=True)
            self._slabs.put((slab, slab.ctypes.data, sent))

    def upload(self, address: int, rows: Rows, stream: int) -> None:
        """Queues the copies on `stream`. Host memory is not read after this returns."""
        parts = rows.parts(SLAB_BYTES)
        work = address, rows.size, rows.copier(), iter(parts), stream
        if self._executor is None or len(parts) <= 1:
            return self._send(*work)
        futures = []
        try:
            for _ in range(min(self._copiers, len(parts))):
                futures.append(self._executor.submit(self._send, *work))
        finally:
            wait(futures)
        for future in futures:
            future.result()

    def _send(
        self, address: int, size: int, copy: Copier, parts: Iterator[tuple[int, int]], stream: int
    ) -> None:
        """Other threads take from `parts` too."""
        cupy.cuda.runtime.setDevice(self._device)
        for first, stop in parts:
            slab, source, sent = free = self._slabs.get()
            try:
                if not driver.has_passed(sent.ptr):
                    sent.synchronize()
                copy(first, stop, slab)
                driver.copy(address + first * size, source, (stop - first) * size, stream)
                driver.record(sent.ptr, stream)
            finally:
                self._slabs.put(free)
