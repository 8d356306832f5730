"""Lends device memory to the trainer, and reuses it only when the trainer's streams are past it.

Every view of a lent block, in any framework, keeps its `Lease` alive. When the last view dies, an
event goes on each stream known to have had the block, and its next writer waits for those events.
CuPy has no way to name a stream, and PyTorch's does nothing for this memory. So where the driver
can do it, the writer also waits for a *fence*, which is an event behind the work of every stream.
"""

import contextlib
import functools
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import cupy

from streamloader.gpu.device import cards, driver
from streamloader.gpu.device.finalizers import when_dropped
from streamloader.gpu.device.memory import DeviceBlock

# How many blocks of a size may await the trainer's streams before a writer queues behind them.
_PENDING_BLOCKS = 4
_FENCED_BLOCKS = 16  # the same for fences, which the loader's own streams hold up too
_FENCE_SECONDS = 0.001  # between two of them, at least
_FEWEST_KEPT, _MOST_KEPT = 16, 1024  # blocks
_SMALLEST_BLOCK = 4096
# A fence alone guards a block up to this size. Events would only keep their number lower.
_LARGEST_WITHOUT_EVENTS = 2**24

# Stream handles, and the objects that keep those streams alive.
Streams = dict[int, object]
# Given the events on a lease's streams, and whether the trainer had it.
_GiveBack = Callable[[list[Any], bool], None]

_on_loan: dict[int, "weakref.ref[Lease]"] = {}  # by address


class _Fence:
    """An event behind the work of every stream. Many blocks share it, and what is known of it."""

    def __init__(self) -> None:
        self.event, self._has_passed = cupy.cuda.Event(disable_timing=True), False
        driver.record_everywhere(self.event.ptr)

    def has_passed(self) -> bool:
        self._has_passed = self._has_passed or driver.has_passed(self.event.ptr)
        return self._has_passed


@dataclass(eq=False)
class _Returned:
    block: DeviceBlock
    events: list[Any]  # those that have not been seen to pass
    spare_events: deque[Any]
    fence: _Fence | None = None

    def passed(self) -> bool:
        while self.events and driver.has_passed(self.events[-1].ptr):
            self.spare_events.append(self.events.pop())
        return not self.events and (self.fence is None or self.fence.has_passed())


class _FreeBlocks:
    """Blocks that are not on loan, oldest first."""

    def __init__(self) -> None:
        self._all: dict[_Returned, None] = {}
        self._by_size: dict[int, list[_Returned]] = {}
        self._bytes = 0

    def add(self, free: _Returned) -> None:
        self._all[free] = None
        self._by_size.setdefault(free.block.size, []).append(free)
        self._bytes += free.block.size

    def take(self, size: int) -> _Returned | None:
        pending = []
        for other, some in self._by_size.items():
            if size <= other <= 2 * size:
                # The oldest is nearly always the first to pass, and asking takes time.
                if some[0].passed():
                    return self._remove(some[0])
                pending += some
        is_behind = len(pending) >= _PENDING_BLOCKS and pending[0].events
        return self._remove(pending[0]) if is_behind or len(pending) >= _FENCED_BLOCKS else None

    def trim(self, keep: int) -> None:
        while len(self._all) > (_FEWEST_KEPT if self._bytes > keep else _MOST_KEPT):
            self._remove(next(iter(self._all)))

    def _remove(self, free: _Returned) -> _Returned:
        size = free.block.size
        del self._all[free]
        self._by_size[size].remove(free)
        if not self._by_size[size]:
            del self._by_size[size]
        self._bytes -= size
        return free


class DeviceRange(NamedTuple):
    address: int
    size: int


class Lease:
    """A block on loan, or a part of one."""

    def __init__(self, block: DeviceBlock | DeviceRange, device: int) -> None:
        self.block = block
        self.device = device
        self.streams: Streams = {}

    def holds(self, address: int) -> bool:
        return 0 <= address - self.block.address < self.block.size

    def hand_over(self, readers: Streams) -> None:
        """Says that the writer has finished, and only `readers` can be behind from here on."""
        self.streams.clear()
        self.streams.update(readers)


class Shared:
    """A block that is lent in parts. It comes back once this, and so every part, is dropped."""

    def __init__(self, block: DeviceBlock) -> None:
        self.block = block
        # By each part's address. None until its streams have been given their events.
        self.events: dict[int, list[Any] | None] = {}

    def note(self, address: int, events: list[Any], was_delivered: bool) -> None:
        self.events[address] = events


def record(address: int, streams: Streams) -> bool:
    """Makes `streams` known for the block that holds `address`. False if it is not one of ours."""
    exact = _on_loan.get(address)
    for reference in [exact] if exact else _on_loan.copy().values():
        if (lease := reference()) is not None and lease.holds(address):
            for handle, owner in streams.items():
                lease.streams[handle] = lease.streams.get(handle) or owner
            return True
    return False


class OutputPool:
    """The blocks behind one loader's batches. Blocks on loan outlive it."""

    def __init__(self, device: int, keep: int) -> None:
        """It keeps up to `keep` bytes that are not on loan, and a few blocks of any size."""
        self._device, self._keep = device, keep
        self._process = os.getpid()
        # Finalizers run anywhere, also inside `lease`, so they append here and take no lock.
        self._returned: deque[_Returned] = deque()
        self._unfenced: deque[_Returned] = deque()
        self._has_fences, self._next_fence = driver.can_record_everywhere(), 0.0
        self._free = _FreeBlocks()
        self._spare_events: deque[Any] = deque()
        self._lock = threading.Lock()
        self._closed = False

    def lease(self, size: int, writer: Any) -> Lease:
        """Lends `size` bytes that work queued on the stream `writer` from now on may overwrite."""
        block = self._for_writing(size, writer)
        return self._lend(block, writer, functools.partial(self._give_back, block))

    def shared(self, size: int, writer: Any) -> Shared | Lease:
        """Like `lease`, but for `part` to lend. Behind a fence, the parts need no events."""
        block = self._for_writing(size, writer)
        if self._has_fences:
            _on_loan[block.address] = weakref.ref(lease := Lease(block, self._device))
            when_dropped(lease, functools.partial(self._end_shared, block))
            return lease
        whole = Shared(block)
        when_dropped(whole, functools.partial(self._reunite, whole.block, whole.events, writer))
        return whole

    def part(self, whole: Shared | Lease, offset: int, size: int, writer: Any) -> tuple[Lease, int]:
        """A lease, and where the part begins in it."""
        if isinstance(whole, Lease):
            return whole, offset
        span = DeviceRange(whole.block.address + offset, size)
        whole.events[span.address] = None
        return self._lend(span, writer, functools.partial(whole.note, span.address)), 0

    def fence(self) -> None:
        """Frees what the trainer has dropped. Call it at a delivery, when no graph is captured."""
        if not self._unfenced or (now := time.perf_counter()) < self._next_fence:
            return
        self._next_fence, dropped = now + _FENCE_SECONDS, []
        with contextlib.suppress(IndexError):
            while True:
                dropped.append(self._unfenced.popleft())
        with cards.made_current(self._device):
            fence = _Fence()
        for free in dropped:
            free.fence = fence
        self._returned.extend(dropped)

    def drop_free(self) -> None:
        """Frees the blocks that are not on loan."""
        with self._lock:
            self._returned.clear()
            self._unfenced.clear()
            self._free = _FreeBlocks()

    def close(self) -> None:
        self._closed = True
        self.drop_free()

    @property
    def _is_open(self) -> bool:
        return not self._closed and os.getpid() == self._process

    def _for_writing(self, size: int, writer: Any) -> DeviceBlock:
        size = _rounded(size)
        free = self._take(size)
        if free is None:
            return self._allocate(size)
        for event in free.events:
            driver.queue_behind(event.ptr, writer.ptr)
        if free.fence is not None and not free.fence.has_passed():
            driver.queue_behind(free.fence.event.ptr, writer.ptr)
        return free.block

    def _lend(self, block: DeviceBlock | DeviceRange, writer: Any, give_back: _GiveBack) -> Lease:
        lease = Lease(block, self._device)
        # The writer counts as a reader, in case its batch is abandoned with work still queued.
        lease.streams[writer.ptr] = writer
        _on_loan[block.address] = weakref.ref(lease)
        end = functools.partial(self._end, block, lease.streams, writer.ptr, give_back)
        when_dropped(lease, end)
        return lease

    def _allocate(self, size: int) -> DeviceBlock:
        try:
            return DeviceBlock(size)
        except MemoryError:
            self.drop_free()
            return DeviceBlock(size)

    def _take(self, size: int) -> _Returned | None:
        with self._lock:
            while self._returned:
                self._free.add(self._returned.popleft())
            taken = self._free.take(size)
            self._free.trim(self._keep)
            return taken

    def _end(
        self, block: DeviceBlock | DeviceRange, streams: Streams, writer: int, give_back: _GiveBack
    ) -> None:
        del _on_loan[block.address]
        if self._is_open:
            was_delivered = writer not in streams
            is_fenced = was_delivered and self._has_fences and block.size <= _LARGEST_WITHOUT_EVENTS
            give_back([] if is_fenced else self._events_on(streams), was_delivered)

    def _end_shared(self, block: DeviceBlock) -> None:
        del _on_loan[block.address]
        if self._is_open:
            self._give_back(block, [], was_delivered=True)

    def _give_back(self, block: DeviceBlock, events: list[Any], was_delivered: bool) -> None:
        queue = self._unfenced if was_delivered and self._has_fences else self._returned
        queue.append(_Returned(block, events, self._spare_events))

    def _reunite(self, block: DeviceBlock, parts: dict[int, list[Any] | None], writer: Any) -> None:
        """If a part's streams are not accounted for, the block is freed, which waits for them."""
        if self._is_open and None not in parts.values():
            # A part may have been dropped before it was written.
            events = self._events_on({writer.ptr: writer})
            events += [event for some in parts.values() for event in some or ()]
            self._give_back(block, events, was_delivered=True)

    def _events_on(self, streams: Streams) -> list[Any]:
        events = []
        with cards.made_current(self._device):
            for stream in streams:
                try:
                    events.append(self._spare_events.pop())
                except IndexError:
                    events.append(cupy.cuda.Event(disable_timing=True))
                driver.record(events[-1].ptr, stream)
        return events


@functools.lru_cache(64)
def _rounded(size: int) -> int:
    """One of few sizes, so that columns whose size varies still find blocks to reuse."""
    step = max(1 << size.bit_length() >> 4, _SMALLEST_BLOCK)
    return max(-(-size // step), 1) * step


def current_streams(device: int) -> Streams:
    """The calling thread's current streams on `device`: CuPy's and, if it is in use, PyTorch's."""
    stream = cupy.cuda.get_current_stream(device)
    streams = {stream.ptr: stream}
    torch = sys.modules.get("torch")
    if torch is not None and hasattr(torch, "cuda") and torch.cuda.is_initialized():
        stream = torch.cuda.current_stream(device)
        streams[stream.cuda_stream] = stream
    return streams


def as_streams(stream: Any, device: int) -> Streams:
    """`Streams` for a CuPy or PyTorch stream, anything with `__cuda_stream__`, or a handle."""
    if isinstance(stream, int):
        handle = stream
    elif hasattr(stream, "cuda_stream"):
        handle = stream.cuda_stream
    elif hasattr(stream, "ptr"):
        handle = stream.ptr
    elif hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        raise TypeError(f"stream must be a CuPy or PyTorch stream, or a handle, not {stream!r}.")
    # A bare handle keeps nothing alive, so look for the object that it came from.
    return {handle: current_streams(device).get(handle, stream)}
