"""A gzip or zlib file as its plain twin, whose ranges are unpacked from restarts."""

import asyncio
import bisect
import contextlib
from collections import deque
from collections.abc import Callable, Sequence

from streamloader.formats.archives.compression import CompressionError
from streamloader.formats.records.deflate import Inflater, Restart
from streamloader.runtime.errors import DataError
from streamloader.runtime.tasks import map_limited, on_thread
from streamloader.sources.index import index_cache
from streamloader.sources.index.shard_index import ShardIndex
from streamloader.storage.files import Decision, File, MemoryMap, RangeReader, read

_READ_BYTES = 2**21
_SKIP_BYTES = 2**17
_LOCAL_AT_ONCE, _REMOTE_AT_ONCE = 8, 32

_Ranges = deque[tuple[int, memoryview]]  # each one's offset and destination, in order and apart


class Unpacking:
    """The `GroupReader` of one dataset's compressed files. Neighbouring ranges share one pass."""

    def __init__(self, is_remote: bool) -> None:
        self._at_once = _REMOTE_AT_ONCE if is_remote else _LOCAL_AT_ONCE
        self._passes = asyncio.Semaphore(self._at_once)  # which bounds the packed bytes in hand

    async def read(
        self, reads: Sequence[tuple["UnpackedFile", int, memoryview]], in_place: bool
    ) -> list[MemoryMap | None]:
        async def unpack(one: tuple[UnpackedFile, _Ranges]) -> None:
            async with self._passes:
                await one[0].unpack(one[1])

        passes: list[tuple[UnpackedFile, _Ranges]] = []
        end = 0
        for file, offset, destination in sorted(reads, key=lambda one: (id(one[0]), one[1])):
            if not (passes and passes[-1][0] is file and file.restart_of(offset) <= end <= offset):
                passes.append((file, deque()))
            passes[-1][1].append((offset, destination))
            end = offset + len(destination)
        await map_limited(unpack, passes, self._at_once)
        return [None] * len(reads)

    async def wait_for_room(self) -> None:
        pass


class UnpackedFile:
    """The `File` of what `packed` holds.

    Args:
        forget: Discards `index`, once the file has proved it wrong.
    """

    seekable = True
    decision = Decision(False, "it is compressed")

    def __init__(
        self, packed: File, index: ShardIndex, reader: Unpacking, forget: Callable[[], None]
    ) -> None:
        self._packed, self._index, self.group_reader, self._forget = packed, index, reader, forget
        self.url, self.given_url, self.identity = packed.url, packed.given_url, packed.identity
        self.remote, self.version = packed.remote, packed.version
        self.size = index.summary.shard_size
        self._offsets, self._bits = index.summary.restarts[::3], index.summary.restarts[1::3]

    def restart_of(self, offset: int) -> int:
        """The offset from which `offset` is unpacked."""
        return self._offsets[bisect.bisect(self._offsets, offset) - 1]

    async def unpack(self, ranges: _Ranges) -> None:
        """Fills all of `ranges` in one pass."""
        offsets, bits = self._offsets, self._bits
        first = bisect.bisect(offsets, ranges[0][0]) - 1
        after = bisect.bisect_left(offsets, ranges[-1][0] + len(ranges[-1][1]))
        stop = bits[after] // 8 + 1 if after < len(bits) else self._packed.size
        restart = Restart(offsets[first], bits[first], await self._index.window(first))
        inflater = Inflater(self._index.summary.compression, restart)
        stop = min(stop, self._packed.size)
        with contextlib.suppress(CompressionError):
            while ranges and (length := min(stop - inflater.fed, _READ_BYTES)) > 0:
                data = await read(self._packed, inflater.fed, length)
                await on_thread(_fill, inflater, data, ranges)
        if ranges:
            self._forget()
            raise DataError(f"{self.url} has changed since it was indexed. {index_cache.CURE}")

    async def read_into(self, offset: int, destination: memoryview) -> None:
        await self.group_reader.read([(self, offset, destination)], in_place=False)

    def reader(self, offset: int) -> RangeReader:
        return RangeReader(self, offset)

    def blocking_reader(self) -> None:
        return None

    def trusted_map(self) -> None:
        return None

    def sibling(self, name: str) -> str | None:
        return self._packed.sibling(name)


def _fill(inflater: Inflater, data: bytearray, ranges: _Ranges) -> None:
    """Unpacks `data`, and takes each range that it completes out of `ranges`."""
    inflater.feed(bytes(data))
    unwanted = memoryview(bytearray(_SKIP_BYTES))
    while ranges and not inflater.is_hungry:
        offset, destination = ranges[0]
        done = inflater.position - offset
        if done < len(destination):
            inflater.fill(unwanted[:-done] if done < 0 else destination[done:])
        if inflater.position == offset + len(destination):
            ranges.popleft()
