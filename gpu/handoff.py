"""Lends device memory to the trainer, and reuses it only when the trainer's streams are past it.

Every view of a lent block, in any framework, keeps its `Lease` alive. When the last view dies, an
event goes on each stream known to have had the block, and its next writer waits for those events.
"""

import math
import sys
import threading
import weakref
from collections import deque
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np

from .memory import DeviceBlock

# How many blocks of a size may await the trainer's streams before a lane queues behind them.
_PENDING_BLOCKS = 2
_MAX_FREE_BLOCKS = 64


@dataclass(frozen=True, eq=False)
class _Returned:
    block: DeviceBlock
    events: list[Any]


class Lease:
    """A block on loan. `streams` maps handles to the objects that keep those streams alive."""

    def __init__(self, block: DeviceBlock, device: int) -> None:
        self.block = block
        self.device = device
        self.streams: dict[int, object] = {}

    def hand_over(self, readers: dict[int, object]) -> None:
        """Call when the writer has finished. From here on, only `readers` can be behind."""
        self.streams.clear()
        self.streams.update(readers)

    def view(self, shape: tuple[int, ...], dtype: np.dtype[Any], offset: int = 0) -> Any:
        """A CuPy array over part of the block."""
        size = math.prod(shape) * dtype.itemsize
        memory = cupy.cuda.UnownedMemory(self.block.address + offset, size, self, self.device)
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))


class OutputPool:
    """The blocks behind one loader's batches. Blocks on loan outlive it."""

    def __init__(self, device: int) -> None:
        self._device = device
        # Finalizers run anywhere, also inside `lease`, so they append here and take no lock.
        self._returned: deque[_Returned] = deque()
        self._free: list[_Returned] = []
        self._lock = threading.Lock()

    def lease(self, size: int, writer: Any) -> Lease:
        """Lends `size` bytes that work queued on the stream `writer` from now on may overwrite."""
        free = self._take(size)
        block = free.block if free else DeviceBlock(size)
        for event in free.events if free else ():
            writer.wait_event(event)
        lease = Lease(block, self._device)
        # The writer counts as a reader, in case its batch is abandoned with work still queued.
        lease.streams[writer.ptr] = writer
        returning = weakref.finalize(lease, _give_back, weakref.ref(self), block, lease.streams)
        returning.atexit = False  # type: ignore[misc]
        return lease

    def _take(self, size: int) -> _Returned | None:
        with self._lock:
            while self._returned:
                self._free.append(self._returned.popleft())
            fitting = [free for free in self._free if size <= free.block.size <= 2 * size + 16]
            taken = next((free for free in fitting if all(e.done for e in free.events)), None)
            if taken is None and len(fitting) >= _PENDING_BLOCKS:
                taken = fitting[0]
            if taken is not None:
                self._free.remove(taken)
            elif not fitting:
                # Sizes have changed, or we are warming up: let go of one that was too small.
                outgrown = (f for f in self._free if size // 8 < f.block.size < size)
                if (old := next(outgrown, None)) is not None:
                    self._free.remove(old)
            del self._free[:-_MAX_FREE_BLOCKS]
            return taken


def _give_back(
    owner: "weakref.ref[OutputPool]", block: DeviceBlock, streams: dict[int, object]
) -> None:
    pool = owner()
    if pool is None:
        return
    events = []
    with cupy.cuda.Device(pool._device):
        for stream in streams:
            events.append(cupy.cuda.Event(disable_timing=True))
            cupy.cuda.runtime.eventRecord(events[-1].ptr, stream)
    pool._returned.append(_Returned(block, events))


def current_streams(device: int) -> dict[int, object]:
    """The calling thread's current streams on `device`: CuPy's and, if it is in use, PyTorch's."""
    stream = cupy.cuda.get_current_stream(device)
    streams = {stream.ptr: stream}
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        stream = torch.cuda.current_stream(device)
        streams[stream.cuda_stream] = stream
    return streams
