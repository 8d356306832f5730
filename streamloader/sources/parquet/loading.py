"""Fetches row groups, and runs of pages, and finds their rows' members."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamloader.formats.parquet import chunks, pages
from streamloader.formats.parquet.schema import Column
from streamloader.formats.parquet.stretch import Fetch
from streamloader.formats.parquet.summary import Summary
from streamloader.formats.parquet.thrift import BadParquet
from streamloader.order.hashing import Ints
from streamloader.reading import fetch
from streamloader.reading.buffers import FetchBuffers
from streamloader.reading.fetch import Located, Reads
from streamloader.runtime import machine
from streamloader.runtime.tasks import gather_or_cancel, map_limited, on_thread
from streamloader.runtime.threads import Threads
from streamloader.samples.addresses import LOWEST
from streamloader.samples.table import MISSING, Buffer, Samples
from streamloader.storage.files import File, MemoryMap, read
from streamloader.storage.local import maps
from streamloader.storage.stores import Read, Stores

from .column_chunk import Chunks
from .columns import KEY, Reading
from .footers import Footers
from .holding import Holding
from .layout import Layout
from .overflow import Overflow
from .partitions import Partition
from .row_group import Cursor, Decoded

_PAGES = ("",)  # the one member of a run, while it is fetched
_MOST_THREADS = 8
_WAITING_THREADS = 64  # where each waits for its own fetches
_COPIED_BYTES = 2**21  # at a time, on their way to a temporary file


@dataclass(frozen=True)
class Table:
    """One file, and what is read of it."""

    file: File
    summary: Summary
    partition: Partition
    reading: Reading

    @functools.cached_property
    def media(self) -> Column | None:
        """The column that can be read in place, if it is read, and only as it is."""
        pairs = zip(self.reading.selectors, self.reading.alternatives, strict=True)
        users = list(itertools.compress(pairs, self.reads_media()))
        is_plain = all(
            s != KEY and len(some) == 1 and some[0].type == "binary" for s, some in users
        )
        return users[0][1][0] if users and is_plain else None

    def reads_media(self) -> list[bool]:
        """For each member, whether it is `media`, by whichever name."""
        leaf = self.summary.media
        return [any(leaf in column.leaves for column in some) for some in self.reading.alternatives]

    def columns(self, with_media: bool) -> list[Column]:
        every = self.reading.columns
        return every if with_media else [c for c in every if self.summary.media not in c.leaves]

    def leaves(self, with_media: bool) -> list[int]:
        return list({leaf for column in self.columns(with_media) for leaf in column.leaves})

    def size(self, with_media: bool) -> int:
        return int(self.summary.leaf_bytes[self.leaves(with_media)].sum())


class Run(NamedTuple):
    """The media of some rows."""

    table: Ints  # by row: its offset into `Buffer.over`, and its size
    buffer: Buffer
    damage: str = ""  # a clause on why none of them can be read


class Loading:
    """Loads the parts of one dataset."""

    def __init__(
        self,
        tables: Sequence[Table],
        layout: Layout,
        footers: Footers,
        stores: Stores,
        holding: Holding,
    ) -> None:
        self.tables, self.layout, self.holding = tables, layout, holding
        self.files = [table.file for table in tables]
        self._depths = np.array([table.summary.depth for table in tables])
        self._footers, self._stores = footers, stores
        self._scratch = Overflow()
        self.overflow = self._scratch if holding.overflows else None
        self._put = self._scratch.put if holding.overflows else None
        is_waiting = holding.is_in_parts and holding.need.remote
        count = _WAITING_THREADS if is_waiting else min(machine.cores(), _MOST_THREADS)
        self.threads = Threads(count, "streamloader-parquet")

    async def close(self) -> None:
        await on_thread(self.threads.shutdown)

    async def group(self, group: int, reading: Reading | None = None) -> Decoded:
        """A row group, but for media that are read in place. Or only the members of `reading`."""
        table, number = self.table_of(group), int(self.layout.group_number[group])
        columns = reading.columns if reading else table.columns(not self.holding.runs)
        metadata = await self.metadata(group)
        leaves = sorted({leaf for column in columns for leaf in column.leaves})
        stated = metadata.row_group(number)
        spans = _joined(chunks.spans(stated, leaves, table.file.size))
        fetched, mappings = await self._fetched(table.file, spans)

        def decode() -> Decoded:
            maps.arm()
            fetch = functools.partial(_slice, fetched)
            source = Chunks(
                metadata, number, table.partition, fetch, None, self.holding.step, self._put
            )
            cursor = Cursor(source, reading or table.reading, columns, self._put)
            decoded = cursor.take(np.arange(stated.num_rows))
            maps.confirm(mappings)
            return decoded

        return await on_thread(decode, threads=self.threads)

    async def metadata(self, group: int) -> Any:
        """That of a row group's file."""
        return await self._footers.metadata(self.table_of(group).file)

    def cursor(self, group: int, metadata: Any, fetch: Fetch, fetch_size: int | None) -> Cursor:
        """At the start of a row group that is read in parts."""
        table, number = self.table_of(group), int(self.layout.group_number[group])
        step, spill = self.holding.step, self._scratch.put
        source = Chunks(metadata, number, table.partition, fetch, fetch_size, step, spill)
        return Cursor(source, table.reading, table.reading.columns, self._put)

    def table_of(self, group: int) -> Table:
        return self.tables[int(self.layout.group_file[group])]

    def locate(self, runs: Ints) -> Located:
        """A sample for each run, which is its pages."""
        _, offsets, sizes, groups = self.layout.runs
        wanted = Samples.blank((_PAGES,), len(runs))
        wanted.offset[:, 0], wanted.size[:, 0] = offsets[runs], sizes[runs]
        return Located(wanted, self.layout.group_file[groups[runs]])

    def cost(self, plans: Sequence[Reads], buffers: FetchBuffers) -> int:
        return sum(fetch.cost(reads, self.files, self._stores, buffers) for reads in plans)

    async def fetch(self, plans: Sequence[Reads], buffers: FetchBuffers) -> Samples:
        fetches = (fetch.fetch(reads, self.files, self._stores, buffers) for reads in plans)
        return Samples.joined(await gather_or_cancel(fetches))

    def walked(self, runs: Ints, fetched: Samples) -> list[Run]:
        """Finds the values in fetched runs. It blocks."""
        firsts, _, _, groups = self.layout.runs
        counts, files = firsts[runs + 1] - firsts[runs], self.layout.group_file[groups[runs]]
        offsets, sizes = fetched.column(_PAGES)
        facts = np.stack([fetched.addresses(_PAGES), sizes, counts, self._depths[files]], axis=1)
        found, doubts = pages.plain_values(facts)
        bounds = itertools.pairwise([0, *counts.cumsum().tolist()])
        tables, damage = [found[start:stop] for start, stop in bounds], [""] * len(runs)
        for n in np.flatnonzero(doubts).tolist():
            address, size, count, depth = facts[n].tolist()
            try:
                view = fetched.buffer[n].view[offsets[n] :][:size]
                tables[n][:, 0], tables[n][:, 1] = pages.values(view, count, depth)
                tables[n][:, 0] += address
            except BadParquet as error:
                media = self.tables[files[n]].media
                assert media is not None
                tables[n][:], damage[n] = (LOWEST, MISSING), f"its column {media.name!r} {error}"
        fetched.confirm()
        found[:, 0] -= LOWEST
        return list(map(Run, tables, fetched.buffer.tolist(), damage))

    async def _fetched(
        self, file: File, spans: Sequence[tuple[int, int]]
    ) -> tuple[dict[int, memoryview], list[MemoryMap]]:
        """The bytes of some spans by their offsets, and the maps that any of them lie in."""
        if self.overflow and not file.decision.mapped:
            return {at: await self._set_aside(file, at, n, self.overflow) for at, n in spans}, []
        if not spans:
            return {}, []
        # Pages that are never written, as where the file is mapped, take no memory.
        reads = [Read(file, offset, np.empty(size, np.uint8).data) for offset, size in spans]
        await self._stores.room_for(file)
        mappings = await self._stores.read(reads, in_place=True)
        fetched = {
            at: mapping.view()[at : at + len(destination)] if mapping else destination
            for (_, at, destination), mapping in zip(reads, mappings, strict=True)
        }
        return fetched, [mapping for mapping in mappings if mapping]

    async def _set_aside(
        self, file: File, offset: int, size: int, overflow: Overflow
    ) -> memoryview:
        async def copy(at: int) -> None:
            content = await read(file, offset + at, min(_COPIED_BYTES, size - at))
            await on_thread(overflow.write, target, start + at, memoryview(content))

        target, start = await on_thread(overflow.reserve, size)
        at_once = max(self.holding.loading // _COPIED_BYTES, 1)
        await map_limited(copy, range(0, size, _COPIED_BYTES), at_once)
        return memoryview(target)[start : start + size]


def _slice(fetched: dict[int, memoryview], offset: int, size: int) -> memoryview:
    for start, content in fetched.items():
        if start <= offset < start + len(content):
            return content[offset - start :][:size]
    return memoryview(b"")


def _joined(spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """The same bytes, with the spans that touch made one."""
    joined: list[tuple[int, int]] = []
    for offset, size in sorted(spans):
        if joined and offset <= sum(joined[-1]):
            start, length = joined.pop()
            offset, size = start, max(length, offset + size - start)
        joined.append((offset, size))
    return joined
