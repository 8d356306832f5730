"""Gives rows in any order, and loads each row group or run once while it is needed."""

import asyncio
import functools
import weakref
from collections import OrderedDict, deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamloader.order.hashing import Ints
from streamloader.order.indexed import RankOrder
from streamloader.reading import fetch
from streamloader.reading.buffers import FetchBuffers
from streamloader.reading.fetch import Reads
from streamloader.reading.in_maps import InMaps
from streamloader.reading.read_ahead import Chunk, ReadAhead
from streamloader.runtime.tasks import gather_or_cancel, map_limited, on_thread
from streamloader.samples.compaction import compacted
from streamloader.samples.table import Buffer, Samples

from .holding import FIRST_CHUNK_BYTES, SPAN
from .loading import Loading
from .row_group import SPARSE
from .rows import Rows

_MAPPED_BUFFERS = 4  # whose worth a chunk has, where it needs none
_GROUPS_AT_ONCE = 64


@dataclass(slots=True)
class _Slot:
    """A row group or a run, which the chunk that first needs it loads."""

    loaded: asyncio.Event
    rows: int
    given: int = 0
    value: Any = None


class _Recent:
    """The row groups, or the runs, that were needed last."""

    def __init__(self, firsts: Ints, capacity: int) -> None:
        self._firsts, self._capacity = firsts, capacity
        self.slots: OrderedDict[int, _Slot] = OrderedDict()
        self.is_sparse = False  # whether few rows were wanted of those that went last

    def parts(self, numbers: Ints) -> Ints:
        return np.searchsorted(self._firsts, numbers, "right") - 1

    def claim(self, numbers: Ints, loaded: asyncio.Event) -> tuple[dict[int, _Slot], list[int]]:
        """The slots that hold these rows, and those of them that are new."""
        backwards = self.parts(numbers)[::-1]
        parts, lasts, counts = np.unique(backwards, return_index=True, return_counts=True)
        order = np.argsort(-lasts)
        parts, counts = parts[order], counts[order]
        sizes = self._firsts[parts + 1] - self._firsts[parts]
        slots, new = {}, []
        for part, count, rows in zip(parts.tolist(), counts.tolist(), sizes.tolist(), strict=True):
            if (slot := self.slots.pop(part, None)) is None:
                slot = _Slot(loaded, rows)
                new.append(part)
            slot.given += count
            slots[part] = self.slots[part] = slot
        gone = [self.slots.popitem(last=False)[1] for _ in range(len(self.slots) - self._capacity)]
        if gone:
            self.is_sparse = sum(s.given for s in gone) < SPARSE * sum(s.rows for s in gone)
        return slots, new


class _Kept(NamedTuple):
    """What one stream has loaded, or is loading."""

    groups: _Recent
    runs: _Recent | None
    in_maps: InMaps | None
    pending: deque[tuple[asyncio.Event, int]]  # of chunks, with the bytes that they load

    @property
    def blocks(self) -> _Recent:
        return self.runs or self.groups


class _Work(NamedTuple):
    """How one chunk of samples is made."""

    numbers: Ints
    groups: dict[int, _Slot]
    new_groups: list[int]
    runs: dict[int, _Slot]
    new_runs: Ints
    reads: list[Reads]  # that fetch those
    mapped: Samples | None  # or where they lie, if they need no fetching
    loaded: asyncio.Event
    is_sparse: bool


class BlockProducer:
    """The `Producer` of rows whose blocks are loaded whole."""

    def __init__(self, loading: Loading, rows: Rows) -> None:
        self._loading, self._layout, self._holding = loading, loading.layout, loading.holding
        self._rows = rows
        self._kept: weakref.WeakKeyDictionary[ReadAhead, _Kept] = weakref.WeakKeyDictionary()

    async def produce(
        self, order: RankOrder, ahead: ReadAhead, buffers: FetchBuffers, is_awaited: bool
    ) -> None:
        async def chunk(places: Ints, work: _Work) -> Chunk:
            return Chunk(places, await self._make(order, work, buffers), int(places[-1]) + 1)

        kept, need = self._kept.setdefault(ahead, self._nothing_kept()), self._holding.need
        largest = buffers.buffer_size * (_MAPPED_BUFFERS if need.mapped else 1)
        size = FIRST_CHUNK_BYTES if is_awaited else largest
        for start in range(order.first_place, order.count, SPAN):
            places, numbers = await on_thread(order.reads, start, start + SPAN, abandon=True)
            new_bytes = await on_thread(self._new_bytes, kept, numbers, abandon=True)
            at = 0
            while at < len(places):
                size = min(size, largest)
                rows = slice(at, self._chunk_end(new_bytes, at, size))
                work = await self._plan(kept, numbers[rows], buffers)
                await self._pace(kept, work, buffers)
                cost = int(len(work.numbers) * need.sample)
                if work.reads and not work.is_sparse:
                    cost = self._loading.cost(work.reads, buffers)
                cost = 0 if need.is_window_elsewhere else cost
                await ahead.put(cost, functools.partial(chunk, places[rows], work))
                at, size = rows.stop, 2 * size
                del work  # or it would keep row groups while the next chunk waits

    async def fetch(self, order: RankOrder, numbers: Ints, buffers: FetchBuffers) -> Samples:
        kept, parts, at = self._nothing_kept(), [], 0
        new_bytes = self._new_bytes(kept, numbers)
        while at < len(numbers):
            rows = slice(at, self._chunk_end(new_bytes, at, buffers.buffer_size))
            work = await self._plan(kept, numbers[rows], buffers)
            parts.append(await self._make(order, work._replace(is_sparse=True), buffers))
            at = rows.stop
        return Samples.joined(parts)

    async def close(self) -> None:
        self._kept.clear()
        await self._loading.close()

    def _nothing_kept(self) -> _Kept:
        layout, holding = self._layout, self._holding
        runs = _Recent(layout.runs[0], holding.runs) if holding.runs else None
        in_maps = InMaps(self._loading.files) if holding.need.mapped else None
        return _Kept(_Recent(layout.group_firsts, holding.groups), runs, in_maps, deque())

    def _new_bytes(self, kept: _Kept, numbers: Ints) -> Ints:
        """How much has been loaded by the time of each row, at its block's first need."""
        sizes = self._layout.runs[2] if kept.runs else self._holding.group_bytes
        blocks, firsts = np.unique(kept.blocks.parts(numbers), return_index=True)
        is_new = np.array([block not in kept.blocks.slots for block in blocks.tolist()], bool)
        added = np.zeros(len(numbers), np.int64)
        added[firsts[is_new]] = sizes[blocks[is_new]]
        return added.cumsum()

    def _chunk_end(self, new_bytes: Ints, start: int, size: int) -> int:
        """A chunk loads up to `size` bytes, or one block. Its rows come to about as much."""
        most = max((new_bytes[start - 1] if start else 0) + size, new_bytes[start])
        stop = int(np.searchsorted(new_bytes, most, "right"))
        rows = int(size * (2 if self._holding.runs else 1) / self._holding.need.sample)
        return min(stop, start + max(rows, 1))

    async def _plan(self, kept: _Kept, numbers: Ints, buffers: FetchBuffers) -> _Work:
        loaded = asyncio.Event()
        groups, new_groups = kept.groups.claim(numbers, loaded)
        runs, new = kept.runs.claim(numbers, loaded) if kept.runs else ({}, [])
        new_runs = np.array(new, np.int64)
        reads, mapped = await on_thread(self._reads, kept, new_runs, buffers) if new else ([], None)
        is_sparse = kept.blocks.is_sparse
        return _Work(numbers, groups, new_groups, runs, new_runs, reads, mapped, loaded, is_sparse)

    def _reads(
        self, kept: _Kept, runs: Ints, buffers: FetchBuffers
    ) -> tuple[list[Reads], Samples | None]:
        located = self._loading.locate(runs)
        if kept.in_maps and (mapped := kept.in_maps.samples(located, runs)):
            return [], mapped
        return list(fetch.plan(located, runs, 1, 0, buffers.buffer_size)), None

    async def _pace(self, kept: _Kept, work: _Work, buffers: FetchBuffers) -> None:
        """Waits until there is room for what a chunk loads, and does not go on to hold."""
        holding, pending = self._holding, kept.pending
        size, most = int(holding.group_bytes[work.new_groups].sum()), holding.loading
        if kept.runs:
            most += max(buffers.budget - holding.need.window_bytes, 0)
            size += sum(reads.size for reads in work.reads) if work.is_sparse else 0
        while pending and (
            pending[0][0].is_set() or (size and size + sum(n for _, n in pending) > most)
        ):
            await pending.popleft()[0].wait()
        if size:
            pending.append((work.loaded, size))

    async def _make(self, order: RankOrder, work: _Work, buffers: FetchBuffers) -> Samples:
        async def load_group(group: int) -> None:
            work.groups[group].value = await self._loading.group(group)

        async def load_runs() -> None:
            fetched = work.mapped or await self._loading.fetch(work.reads, buffers)
            runs = await on_thread(self._loading.walked, work.new_runs, fetched)
            for number, run in zip(work.new_runs.tolist(), runs, strict=True):
                work.runs[number].value = run

        loads: list[Any] = [load_runs()] if len(work.new_runs) else []
        if work.new_groups:
            loads.append(map_limited(load_group, work.new_groups, _GROUPS_AT_ONCE))
        await gather_or_cancel(loads)
        work.loaded.set()
        for event in {slot.loaded for slots in (work.groups, work.runs) for slot in slots.values()}:
            await event.wait()
        return await on_thread(self._samples, order, work)

    def _samples(self, order: RankOrder, work: _Work) -> Samples:
        groups = {number: slot.value for number, slot in work.groups.items()}
        runs = {number: slot.value for number, slot in work.runs.items()}
        samples = self._rows.samples(work.numbers, order.seeds(work.numbers), groups, runs)
        if not work.is_sparse:
            return samples
        samples = compacted(samples)
        if (overflow := self._loading.overflow) and not runs:
            samples.buffer[:] = Buffer(overflow.put(samples.buffer[0].view))
        return samples
