"""The buffers that fetched bytes land in, and their recycling."""

import contextlib
import mmap
import weakref
from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamloader.runtime import machine
from streamloader.samples.addresses import address_of
from streamloader.samples.table import Buffer

SMALLEST_BUFFER = 2**16
LARGEST_BUFFER = 2**24  # but for a sample that is larger still
_HUGE_PAGE = 2**21
_RESERVE = 2**29
# What malloc takes for each byte of the blocks that a store has received on several threads.
BLOCK_COST = 1.25
_TRIMMED_FROM = 2**26  # bytes of blocks


def capacity(size: int) -> int:
    """The length of the buffer that `size` bytes get. There are few, so that buffers are reused."""
    step = 1 << max(size - 1, 1).bit_length()
    if size > LARGEST_BUFFER:
        step //= 16
    return max(-(-size // step) * step, SMALLEST_BUFFER)


class BufferPool:
    """Lends buffers. One comes back by itself when the last view of it dies, and never before."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._free: deque[NDArray[np.uint8]] = deque()  # finalizers append to it, on any thread
        self._allocated = 0
        self._reserve: mmap.mmap | None = None
        self._carved = 0
        self._adopted = 0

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

    def adopt(self, block: memoryview) -> Buffer:
        """A buffer of memory that a store has given away."""
        self._adopted += len(block)
        return Buffer(block, address_of(block))

    def close(self) -> None:
        self._free, self._reserve = deque(maxlen=0), None
        if self._adopted >= _TRIMMED_FROM:
            machine.release_free_memory()

    def _fresh(self, size: int) -> NDArray[np.uint8]:
        """New memory from the kernel, whose pages cost nothing until used, and go back when freed.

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
    """One source's share of memory: at most `budget` bytes, in buffers of `buffer_size`."""

    pool: BufferPool
    budget: int
    buffer_size: int
    open_reads: int = 0  # bytes besides, for reads that are not yet samples

    def capacity(self, size: int) -> int:
        """The length of the buffer for a chunk of `size` bytes."""
        return capacity(1 << (size - 1).bit_length() if size <= self.buffer_size else size)
