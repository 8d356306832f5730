"""Divides `memory` among the sources, and recycles the buffers that fetched bytes land in."""

import contextlib
import mmap
import weakref
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamloader.devices.device import Device
from streamloader.fields.field import Image
from streamloader.pipeline.settings import Settings
from streamloader.runtime import machine
from streamloader.runtime.arguments import readable_bytes
from streamloader.samples.table import Buffer

SMALLEST_BUFFER = 2**16
LARGEST_BUFFER = 2**24  # but for a sample that is larger still
READ_AHEAD = 2**28
# Larger steps save Python time. They cost nothing where samples are mapped, and leave their buffers
# untouched, and little where they are remote and go through a window, which is far larger.
_LONG_STRIDE = 4

_MOST_PREFETCHED = 256
_HUGE_PAGE = 2**21
_RESERVE = 2**29
_SLACK = 1.25  # buffers are not filled to the brim, and samples differ in size


@dataclass(frozen=True)
class MemoryNeed:
    """The bytes that one source needs at the least."""

    window: int
    batch: int  # its part of one
    fraction: float  # of all samples
    fixed: int = 0  # held outside the buffers
    mapped: bool = False  # whether its samples can stay in their files' maps
    remote: bool = False  # whether they come in blocks from a server


@dataclass(frozen=True)
class MemoryPlan:
    total: int
    decoding: int  # batches that may hold their buffers at once
    budgets: list[int]  # for each source's window and read-ahead
    buffer_sizes: list[int]


def default_prefetch(
    settings: Settings, demands: Sequence[MemoryNeed], backend: Device, lanes: int
) -> int:
    """Enough batches to keep every lane busy, unless they are large."""
    encoded, decoded = sum(demand.batch for demand in demands), 0
    for field in (settings.fields or {}).values():
        if isinstance(field, Image):
            levels = (
                20 * encoded if field.size is None else settings.rows * 3 * int(np.prod(field.size))
            )
            decoded += levels * {"uint8": 1, "float32": 4}.get(field.dtype, 2)
    size = max(encoded, decoded)  # a batch is held in one form or the other
    useful = (lanes + 1) * max(backend.samples_together // settings.rows, 1)
    return max(min(useful, backend.prefetch_bytes // max(size, 1), _MOST_PREFETCHED), 2)


def allot(memory: int | None, demands: Sequence[MemoryNeed], lanes: int) -> MemoryPlan:
    """`lanes` is how many batches are worth decoding at once."""
    batch = int(sum(demand.batch for demand in demands) * _SLACK)
    floors = [int((d.window + d.batch) * _SLACK) + 2 * SMALLEST_BUFFER for d in demands]
    least = sum(floors) + batch + sum(demand.fixed for demand in demands)
    strides = [_LONG_STRIDE if d.mapped or (d.remote and d.window) else 1 for d in demands]
    ahead = READ_AHEAD * (2 if all(demand.mapped for demand in demands) else 1)
    total = memory or max(min(least + lanes * batch + ahead, machine.memory() // 2), least)
    if total < least or (memory is None and least > machine.memory()):
        had = f"memory is {readable_bytes(total)}"
        if memory is None:
            had = f"This rank's share of the machine is {readable_bytes(machine.memory())}"
        window = sum(demand.window for demand in demands)
        raise ValueError(
            f"{had}, but the loader needs {readable_bytes(least)} ({least} bytes) for a shuffle "
            f"window of {readable_bytes(window)} and batches of {readable_bytes(batch / _SLACK)}. "
            "Raise memory, or lower shuffle_window or batch_size."
        )
    more_batches = min(lanes - 1, (total - least) // max(2 * batch, 1))
    spare = total - least - more_batches * batch
    extras = [int(spare * demand.fraction) for demand in demands]
    return MemoryPlan(
        total,
        1 + more_batches,
        [floor + extra for floor, extra in zip(floors, extras, strict=True)],
        [
            _buffer_size(min(floor // 32 + extra // 8, LARGEST_BUFFER * stride))
            for floor, extra, stride in zip(floors, extras, strides, strict=True)
        ],
    )


def _buffer_size(most: int) -> int:
    return 1 << (max(most, SMALLEST_BUFFER).bit_length() - 1)


def capacity(size: int) -> int:
    """Of the buffer that `size` bytes get. There are few capacities, so that buffers are reused."""
    step = 1 << max(size - 1, 1).bit_length()
    if size > LARGEST_BUFFER:
        step //= 16
    return max(-(-size // step) * step, SMALLEST_BUFFER)


class BufferPool:
    """A buffer comes back by itself when the last view of it dies, and never before."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._free: deque[NDArray[np.uint8]] = deque()  # finalizers append to it, on any thread
        self._allocated = 0
        self._reserve: mmap.mmap | None = None
        self._carved = 0

    def lease(self, size: int) -> Buffer:
        size = capacity(size)
        memory = self._reuse(size)
        if memory is None:
            self._allocated += size
            while self._allocated > self._limit and self._free:
                self._allocated -= len(self._free.popleft())
            memory = self._fresh(size)
        loan = memory[:]
        weakref.finalize(loan, _give_back, weakref.ref(self), memory).atexit = False
        return Buffer(loan.data, loan.ctypes.data)

    def close(self) -> None:
        self._free, self._reserve = deque(maxlen=0), None

    def _fresh(self, size: int) -> NDArray[np.uint8]:
        """Straight from the kernel: pages cost nothing until used, and go back when freed.

        Large buffers are cut from one map. Making a map holds the GIL while it waits for every
        thread that is touching a new page, and those that receive ranges do little else at first.
        """
        if size < _HUGE_PAGE:
            return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
        if self._reserve is None or self._carved + size > len(self._reserve):
            length = max(min(self._limit & -_HUGE_PAGE, _RESERVE), size)
            self._reserve, self._carved = mmap.mmap(-1, length, mmap.MAP_PRIVATE), 0
            if hasattr(mmap, "MADV_HUGEPAGE"):
                with contextlib.suppress(OSError):
                    self._reserve.madvise(mmap.MADV_HUGEPAGE)
        pages, start = self._reserve, self._carved
        self._carved += size
        memory = np.frombuffer(pages, np.uint8, size, start)
        weakref.finalize(memory, _discard, pages, start, size).atexit = False
        return memory

    def _reuse(self, size: int) -> NDArray[np.uint8] | None:
        for _ in range(len(self._free)):
            if len(memory := self._free.pop()) == size:
                return memory
            self._free.appendleft(memory)
        return None


def _discard(pages: mmap.mmap, start: int, size: int) -> None:
    with contextlib.suppress(OSError):  # the application may have locked its memory
        pages.madvise(mmap.MADV_DONTNEED, start, size)


def _give_back(owner: "weakref.ref[BufferPool]", memory: NDArray[np.uint8]) -> None:
    if (pool := owner()) is not None:
        pool._free.append(memory)


@dataclass(frozen=True)
class FetchBuffers:
    """What one source fetches with."""

    pool: BufferPool
    budget: int
    buffer_size: int

    def capacity(self, size: int) -> int:
        """Of the buffer for a chunk."""
        return capacity(1 << (size - 1).bit_length() if size <= self.buffer_size else size)
