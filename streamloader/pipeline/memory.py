"""Divides `memory` among the sources, and recycles the buffers that fetched bytes land in."""

import asyncio
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .. import machine
from ..arguments import readable_bytes
from ..fields import Image
from ..samples import Buffer
from ..settings import Settings

SMALLEST_BUFFER = 2**16
LARGEST_BUFFER = 2**24  # but for a sample that is larger still
READ_AHEAD = 2**28

_PREFETCH_SAMPLES = 2048
_PREFETCH_BYTES = 2**30
_SLACK = 1.25  # buffers are not filled to the brim, and samples differ in size


@dataclass(frozen=True)
class Demand:
    """The bytes that one source needs at the least."""

    window: int
    batch: int  # its part of one
    fraction: float  # of all samples
    fixed: int = 0  # held outside the buffers


@dataclass(frozen=True)
class Allotment:
    total: int
    decoding: int  # batches that may hold their buffers at once
    budgets: list[int]  # for each source's window and read-ahead
    buffer_sizes: list[int]


def default_prefetch(settings: Settings, demands: Sequence[Demand]) -> int:
    """Enough batches to keep every lane busy, unless they are large."""
    size = sum(demand.batch for demand in demands)
    for field in (settings.fields or {}).values():
        if isinstance(field, Image):
            sample = (
                20 * size if field.size is None else settings.rows * 3 * int(np.prod(field.size))
            )
            size += sample * {"uint8": 1, "float32": 4}.get(field.dtype, 2)
    return max(
        min(max(_PREFETCH_SAMPLES // settings.rows, 6), _PREFETCH_BYTES // max(size, 1), 64), 2
    )


def allot(memory: int | None, demands: Sequence[Demand], lanes: int) -> Allotment:
    """`lanes` is how many batches are worth decoding at once."""
    batch = int(sum(demand.batch for demand in demands) * _SLACK)
    floors = [int((d.window + d.batch) * _SLACK) + 2 * SMALLEST_BUFFER for d in demands]
    least = sum(floors) + batch + sum(demand.fixed for demand in demands)
    total = memory or max(min(least + lanes * batch + READ_AHEAD, machine.memory() // 2), least)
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
    return Allotment(
        total,
        1 + more_batches,
        [floor + extra for floor, extra in zip(floors, extras, strict=True)],
        [
            _buffer_size(floor // 32 + extra // 8)
            for floor, extra in zip(floors, extras, strict=True)
        ],
    )


def _buffer_size(most: int) -> int:
    return min(1 << (max(most, SMALLEST_BUFFER).bit_length() - 1), LARGEST_BUFFER)


def capacity(size: int) -> int:
    """Of the buffer that `size` bytes get. There are few capacities, so that buffers are reused."""
    step = 1 << max(size - 1, 1).bit_length()
    if size > LARGEST_BUFFER:
        step //= 16
    return max(-(-size // step) * step, SMALLEST_BUFFER)


class BufferPool:
    """A buffer comes back by itself when the last view of it dies, and never before."""

    def __init__(self, allocate: Callable[[int], NDArray[np.uint8]], limit: int) -> None:
        self._allocate, self._limit = allocate, limit
        self._free: deque[NDArray[np.uint8]] = deque()  # finalizers append to it, on any thread
        self._lock = threading.Lock()
        self.allocated = 0

    async def lease(self, size: int) -> Buffer:
        size = capacity(size)
        memory = self._reuse(size)
        if memory is None:
            memory = await asyncio.to_thread(self._make, size)
        loan = memory[:]
        weakref.finalize(loan, _give_back, weakref.ref(self), memory).atexit = False
        return Buffer(loan.data, loan.ctypes.data)

    def close(self) -> None:
        self._free = deque(maxlen=0)

    def _reuse(self, size: int) -> NDArray[np.uint8] | None:
        with self._lock:
            for _ in range(len(self._free)):
                if len(memory := self._free.popleft()) == size:
                    return memory
                self._free.append(memory)
        return None

    def _make(self, size: int) -> NDArray[np.uint8]:
        dropped = []
        with self._lock:
            self.allocated += size
            while self.allocated > self._limit and self._free:
                dropped.append(self._free.popleft())
                self.allocated -= len(dropped[-1])
        dropped.clear()  # freeing pinned memory is slow, so not under the lock
        return self._allocate(size)


def _give_back(owner: "weakref.ref[BufferPool]", memory: NDArray[np.uint8]) -> None:
    if (pool := owner()) is not None:
        pool._free.append(memory)


@dataclass(frozen=True)
class Supply:
    """What one source fetches with."""

    pool: BufferPool
    budget: int
    buffer_size: int
    in_place: bool  # whether samples may stay in a mapped file
