"""A shard's archive bytes in order, decompressed where they need it."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator
from typing import NamedTuple, cast

from streamloader.formats.archives import tar
from streamloader.formats.archives.compression import STEP, Decompressor
from streamloader.reading.buffers import BufferPool
from streamloader.runtime.tasks import cancel, finish_despite_cancel, on_thread
from streamloader.storage.files import BlockReader, File, Reader

# A shard is streamed in blocks of this size, after any decompression. The order rests on it.
BLOCK_BYTES = 2**20

_AHEAD_AT_FIRST, _GROWTH = 8, 4  # blocks, and further ones for each that has been taken

Bytes = bytes | memoryview


class Depth(NamedTuple):
    """How many blocks of a shard may be read ahead, and the pool of their memory."""

    blocks: int = 1
    pool: BufferPool | None = None


class ShardBytes:
    """Reads one shard. Its first byte settles `compressed`.

    Args:
        step: As for a `Decompressor`.
    """

    def __init__(self, file: File, depth: Depth, step: int = STEP) -> None:
        self._file, self._depth, self._step, self.compressed = file, depth, step, False
        self._pool = depth.pool or BufferPool((depth.blocks + 1) * BLOCK_BYTES)

    async def parts(self, start: int = 0) -> AsyncGenerator[Bytes, None]:
        """The archive's bytes, in parts that never reach over a block's end.

        Only a plain tar that is seekable can have another `start`.
        """
        read = self._read_at_offsets if self._file.seekable else self._read_in_order
        async with contextlib.aclosing(read(start)) as parts:
            part = await anext(parts, b"")
            kind = tar.compression(bytes(part[: tar.BLOCK])) if start == 0 else None
            self.compressed = kind is not None
            if kind is None:
                while part:
                    yield part
                    part = await anext(parts, b"")
                return
            decompressor, position = Decompressor(kind, self._step), 0
            while part:
                decompressor.feed(part)
                while not decompressor.needs_input:
                    if unpacked := await on_thread(decompressor.read, _to_blocks_end(position)):
                        position += len(unpacked)
                        yield unpacked
                part = await anext(parts, b"")
            decompressor.finish()

    async def _read_at_offsets(self, offset: int) -> AsyncGenerator[Bytes, None]:
        """It goes further ahead with time, so that a slow link soon gives the first block."""
        ahead: deque[asyncio.Task[memoryview]] = deque()
        first, asked, end = offset, offset, self._file.size
        try:
            while offset < end:
                taken = (offset - first) // BLOCK_BYTES
                depth = min(self._depth.blocks, _AHEAD_AT_FIRST + _GROWTH * taken)
                # Long reads cost less, but three should be under way.
                blocks = next((count for count in (4, 2) if depth >= 3 * count), 1)
                room = (depth + 1 - blocks) * BLOCK_BYTES  # a sample may still keep the last read
                while asked < end and asked - offset + blocks * BLOCK_BYTES <= room:
                    size = min(_to_blocks_end(asked) + (blocks - 1) * BLOCK_BYTES, end - asked)
                    ahead.append(asyncio.create_task(self._range(asked, size)))
                    asked += size
                rest = await ahead[0]
                ahead.popleft()
                while part := rest[: _to_blocks_end(offset)]:
                    offset, rest = offset + len(part), rest[len(part) :]
                    yield part
        finally:
            await cancel(ahead)

    async def _range(self, offset: int, size: int) -> memoryview:
        file = self._file
        if getattr(file, "gives_blocks", False):
            blocks = await cast(BlockReader, file.group_reader).read_blocks([(file, offset, size)])
            return self._pool.adopt(blocks[0]).view
        room = self._pool.lease(size).view[:size]
        await file.read_into(offset, room)
        return room

    async def _read_in_order(self, offset: int) -> AsyncGenerator[Bytes, None]:
        """The reader goes on meanwhile, so that a command or a connection is not held up."""
        reader, ahead = self._file.reader(offset), deque[asyncio.Task[memoryview]]()
        try:
            while True:
                while len(ahead) < self._depth.blocks:
                    size, before = _to_blocks_end(offset), ahead[-1] if ahead else None
                    ahead.append(asyncio.create_task(_read_after(before, reader, size)))
                    offset += size
                if not (part := await ahead[0]):
                    return
                ahead.popleft()
                yield part
        finally:
            try:
                await cancel(ahead)
            finally:
                await finish_despite_cancel(reader.close())


async def _read_after(
    before: asyncio.Task[memoryview] | None, reader: Reader, size: int
) -> memoryview:
    return memoryview(await reader.read(size) if before is None or await before else b"")


def _to_blocks_end(position: int) -> int:
    return BLOCK_BYTES - position % BLOCK_BYTES
