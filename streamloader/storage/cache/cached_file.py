"""A `File` that reads another through the disk cache."""

from collections.abc import Sequence
from dataclasses import dataclass

from streamloader.runtime.tasks import map_limited, on_thread
from streamloader.storage.files import (
    BlockingReader,
    Decision,
    File,
    GroupReader,
    MemoryMap,
    RangeReader,
    Reader,
    check_range,
)
from streamloader.storage.reading import in_short_jobs

from .cache_entry import BLOCK, Span, rounded_up
from .cached_blocks import CachedBlocks


class CachedFile:
    """Wraps a remote file, and passes all on to it until `attach_cache` is called.

    So a file that is only looked at, or has no version, leaves nothing in the cache.
    """

    remote = True

    def __init__(self, inner: File) -> None:
        self.inner = inner
        self.url, self.given_url = inner.url, inner.given_url
        self.blocks: CachedBlocks | None = None
        self.group_reader: GroupReader = _PassThrough(inner.group_reader)

    def attach_cache(self, blocks: CachedBlocks, reader: "CacheReader") -> None:
        self.blocks, self.group_reader = blocks, reader

    @property
    def size(self) -> int:
        return self.inner.size

    @size.setter
    def size(self, size: int) -> None:
        self.inner.size = size

    @property
    def version(self) -> str:
        return self.inner.version

    @version.setter
    def version(self, version: str) -> None:
        self.inner.version = version

    @property
    def decision(self) -> Decision:
        return (self.blocks or self.inner).decision

    @decision.setter
    def decision(self, decision: Decision) -> None:
        (self.blocks or self.inner).decision = decision

    @property
    def seekable(self) -> bool:
        return self.inner.seekable

    @property
    def identity(self) -> str:
        return self.inner.identity

    async def read_into(self, offset: int, destination: memoryview) -> None:
        await self.group_reader.read([(self, offset, destination)], in_place=False)

    def reader(self, offset: int) -> Reader:
        if self.seekable:
            return RangeReader(self, offset)
        return _CachingReader(self.blocks, offset) if self.blocks else self.inner.reader(offset)

    def blocking_reader(self) -> BlockingReader | None:
        return None  # a miss would not be quick

    def trusted_map(self) -> MemoryMap | None:
        return None  # an entry may have holes

    def sibling(self, name: str) -> str | None:
        return self.inner.sibling(name)


@dataclass(frozen=True, eq=False)
class CacheReader:
    """The `GroupReader` of cached files: takes what is on disk, then fetches and keeps the rest."""

    at_once: int

    async def read(
        self, reads: Sequence[tuple[CachedFile, int, memoryview]], in_place: bool
    ) -> list[MemoryMap | None]:
        wanted = []
        for file, offset, destination in reads:
            assert file.blocks is not None
            check_range(file.inner, offset, len(destination))
            wanted.append((file.blocks, offset, destination))
        found: list[MemoryMap | None] = [None] * len(reads)
        absent: dict[int, list[Span]] = {}

        def load(places: range) -> None:
            for place in places:
                blocks, offset, destination = wanted[place]
                if in_place:
                    found[place] = blocks.mapped(offset, len(destination))
                absent[place] = [] if found[place] else blocks.load(offset, destination)

        async def complete(place: int) -> None:
            blocks, offset, destination = wanted[place]
            await blocks.complete(offset, destination, absent[place])

        await in_short_jobs(load, len(reads))
        await map_limited(complete, range(len(reads)), self.at_once)
        return found

    async def wait_for_room(self) -> None:
        pass


@dataclass(frozen=True, slots=True)
class _PassThrough:
    """The `GroupReader` of files that are not cached: that of the files inside them."""

    inner: GroupReader

    async def read(
        self, reads: Sequence[tuple[CachedFile, int, memoryview]], in_place: bool
    ) -> list[MemoryMap | None]:
        unwrapped = [(file.inner, offset, destination) for file, offset, destination in reads]
        return await self.inner.read(unwrapped, in_place)

    async def wait_for_room(self) -> None:
        await self.inner.wait_for_room()


class _CachingReader:
    """Reads a file that is not seekable: from the cache up to a miss, then from the store."""

    def __init__(self, blocks: CachedBlocks, offset: int) -> None:
        self._blocks, self._offset = blocks, offset
        self._stream: Reader | None = None
        self._streamed_to = 0  # always the end of a block, or of the file
        self._last_block = b""  # what the stream gave beyond `_offset`

    async def read(self, size: int) -> bytes | bytearray:
        blocks, counters = self._blocks, self._blocks.cache.counters
        size = max(min(size, blocks.file.size - self._offset), 0)
        if self._stream is None:
            hit = bytearray(size)
            if not size or not await on_thread(blocks.load, self._offset, memoryview(hit)):
                self._offset += size
                counters.cache_hit_bytes += size
                return hit
            self._streamed_to = self._offset // BLOCK * BLOCK
            self._stream = blocks.file.reader(self._streamed_to)
        piece = await self._stream.read(rounded_up(max(self._offset + size - self._streamed_to, 0)))
        if piece:
            await on_thread(blocks.store, self._streamed_to, memoryview(piece))
        self._streamed_to += len(piece)
        held = self._last_block + piece
        start = len(held) - (self._streamed_to - self._offset)
        self._offset += size
        self._last_block = held[start + size :]
        counters.cache_miss_bytes += size
        return held[start : start + size]

    async def close(self) -> None:
        if self._stream:
            await self._stream.close()
