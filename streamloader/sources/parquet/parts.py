"""Gives rows of row groups that are read in parts, with a cursor in each of those that are open."""

import asyncio
import contextlib
import functools
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamloader.order.hashing import Ints
from streamloader.order.indexed import RankOrder
from streamloader.reading.buffers import FetchBuffers
from streamloader.reading.read_ahead import Chunk, ReadAhead
from streamloader.runtime.tasks import gather_or_cancel, on_thread
from streamloader.samples.table import Samples
from streamloader.storage.local import maps

from .blocking_file import BlockingFile
from .holding import FIRST_CHUNK_BYTES, ROW_BYTES, SPAN
from .loading import Loading
from .row_group import Cursor, Decoded
from .rows import Rows

# Without a window, the read-ahead is short, so that its memory is soon used again.
_SHORT_CHUNK_BYTES, _SHORT_CHUNKS = 2**23, 4
_OVERFLOWING_CHUNKS = 3  # that are made at once, where the read-ahead does not count them


class _OpenGroup:
    """A row group, and how far the parts that are planned will have read it."""

    def __init__(self, loading: Loading, number: int) -> None:
        self.number, self.next_row = number, 0
        self.latest: asyncio.Event | None = None  # set once those parts are read
        self._loading, self._file = loading, BlockingFile(loading.table_of(number).file)
        self._cursor: Cursor | None = None

    async def take(self, rows: Ints) -> Decoded:
        loading, file = self._loading, self._file
        metadata = None if self._cursor else await loading.metadata(self.number)

        def decode() -> Decoded:
            maps.arm()
            if self._cursor is None:
                fetch_size = None if file.open() else loading.holding.fetch_size
                self._cursor = loading.cursor(self.number, metadata, file.fetch, fetch_size)
            decoded = self._cursor.take(rows)
            file.confirm()
            return decoded

        return await file.serving(decode, loading.threads)


class _Part(NamedTuple):
    """The rows that one chunk has of one row group."""

    group: _OpenGroup
    rows: Ints
    after: asyncio.Event | None
    done: asyncio.Event

    async def read(self) -> Decoded:
        if self.after:
            await self.after.wait()
        decoded = await self.group.take(self.rows)
        self.done.set()
        return decoded


class _OpenGroups:
    """Those that one stream has needed last, and not finished."""

    def __init__(self, loading: Loading) -> None:
        self._loading = loading
        self._groups: OrderedDict[int, _OpenGroup] = OrderedDict()

    def parts(self, numbers: Ints) -> Iterator[_Part]:
        """Plans the reading of some samples. Going back within a row group opens it anew."""
        firsts, rising = self._loading.layout.group_firsts, np.sort(numbers)
        groups = self._loading.layout.groups_of(rising)
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        for number, own in zip(groups[starts].tolist(), np.split(rising, starts[1:]), strict=True):
            rows, group = own - firsts[number], self._groups.pop(number, None)
            if group is None or rows[0] < group.next_row:
                group = _OpenGroup(self._loading, number)
            part = _Part(group, rows, group.latest, asyncio.Event())
            group.latest, group.next_row = part.done, int(rows[-1]) + 1
            if own[-1] + 1 < firsts[number + 1]:
                self._groups[number] = group
            yield part
        while len(self._groups) > self._loading.holding.groups + len(starts):
            self._groups.popitem(last=False)


class PartProducer:
    """The `Producer` for an order that goes through each row group from its start."""

    def __init__(self, loading: Loading, rows: Rows) -> None:
        self._loading, self._rows = loading, rows
        counts = np.diff(loading.layout.group_firsts)
        self._row_bytes = loading.holding.group_bytes // counts + ROW_BYTES  # by row group
        self._open: weakref.WeakKeyDictionary[ReadAhead, _OpenGroups] = weakref.WeakKeyDictionary()
        self._room = asyncio.Semaphore(_OVERFLOWING_CHUNKS) if loading.overflow else None

    async def produce(
        self, order: RankOrder, ahead: ReadAhead, buffers: FetchBuffers, is_awaited: bool
    ) -> None:
        async def chunk(places: Ints, numbers: Ints, parts: list[_Part]) -> Chunk:
            async with self._room or contextlib.nullcontext():
                return Chunk(places, await self._read(order, numbers, parts), int(places[-1]) + 1)

        groups = self._open.setdefault(ahead, _OpenGroups(self._loading))
        need = self._loading.holding.need
        largest, least_cost = buffers.buffer_size, 0
        if need.window == 1:
            largest, least_cost = min(largest, _SHORT_CHUNK_BYTES), buffers.budget // _SHORT_CHUNKS
        size = FIRST_CHUNK_BYTES if is_awaited else largest
        for start in range(order.first_place, order.count, SPAN):
            places, numbers, totals = await on_thread(self._span, order, start, abandon=True)
            at = 0
            while at < len(places):
                size = min(size, largest)
                stop = max(int(totals.searchsorted(totals[at] + size, "right")) - 1, at + 1)
                cost = max(int(totals[stop] - totals[at]), least_cost)
                await ahead.room_for(cost := 0 if need.is_window_elsewhere else cost)
                parts = list(groups.parts(numbers[at:stop]))
                ahead.start(
                    cost, functools.partial(chunk, places[at:stop], numbers[at:stop], parts)
                )
                at, size = stop, 2 * size
                del parts  # or they would keep cursors while the next chunk waits

    async def fetch(self, order: RankOrder, numbers: Ints, buffers: FetchBuffers) -> Samples:
        return await self._read(order, numbers, list(_OpenGroups(self._loading).parts(numbers)))

    async def close(self) -> None:
        self._open.clear()
        await self._loading.close()

    def _span(self, order: RankOrder, start: int) -> tuple[Ints, Ints, Ints]:
        """Some places, their samples, and about how many bytes come before each and the end."""
        places, numbers = order.reads(start, start + SPAN)
        sizes = self._row_bytes[self._loading.layout.groups_of(numbers)]
        return places, numbers, np.append(0, sizes.cumsum())

    async def _read(self, order: RankOrder, numbers: Ints, parts: list[_Part]) -> Samples:
        decoded = await gather_or_cancel(part.read() for part in parts)
        groups = {part.group.number: one for part, one in zip(parts, decoded, strict=True)}
        return await on_thread(
            lambda: self._rows.samples(numbers, order.seeds(numbers), groups, {})
        )
