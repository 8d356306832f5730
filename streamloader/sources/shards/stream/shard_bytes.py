"""A shard's archive bytes in order, decompressed where they need it."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator

import numpy as np

from streamloader.formats import tar
from streamloader.formats.compression import Decompressor
from streamloader.runtime.tasks import cancel, finish_despite_cancel, on_thread
from streamloader.storage.files import File

# A turn reads this much of a shard, after any decompression. The streamed order rests on it.
TURN_BYTES = 2**20


class ShardBytes:
    """Keeps up to `depth` reads under way. `compressed` is found out at the first byte."""

    def __init__(self, file: File, depth: int, compressed: bool) -> None:
        self._file, self._depth, self.compressed = file, depth, compressed

    async def blocks(self, start: int) -> AsyncGenerator[bytes, None]:
        """The archive's bytes from `start`, in blocks that no turn ends inside."""
        offset = 0 if self.compressed else start
        async with contextlib.aclosing(self._stored_blocks(offset)) as blocks:
            block = await anext(blocks, b"")
            kind = tar.compression(block) if offset == 0 else None
            self.compressed = kind is not None
            if kind is None:
                while block:
                    yield block
                    block = await anext(blocks, b"")
                return
            decompressor, position = Decompressor(kind), 0
            while block:
                decompressor.feed(block)
                while plain := await on_thread(decompressor.read, _to_turns_end(position)):
                    position += len(plain)
                    if position > start:
                        yield plain[max(len(plain) - (position - start), 0) :]
                block = await anext(blocks, b"")
            decompressor.finish()

    async def _stored_blocks(self, offset: int) -> AsyncGenerator[bytes, None]:
        file = self._file
        if not file.seekable:
            reader = file.reader(offset)
            try:
                while block := await reader.read(_to_turns_end(offset)):
                    offset += len(block)
                    yield bytes(block)
            finally:
                await finish_despite_cancel(reader.close())
            return
        ahead: deque[asyncio.Task[bytes]] = deque()
        spare: list[memoryview] = []  # used again, since fresh memory costs more than a copy

        async def fetch(start: int) -> bytes:
            room = spare.pop() if spare else np.empty(TURN_BYTES, np.uint8).data
            block = room[: min(_to_turns_end(start), file.size - start)]
            await file.read_into(start, block)
            spare.append(room)
            return block.tobytes()

        try:
            while ahead or offset < file.size:
                while len(ahead) < self._depth and offset < file.size:
                    ahead.append(asyncio.create_task(fetch(offset)))
                    offset += _to_turns_end(offset)
                yield await ahead[0]
                ahead.popleft()
        finally:
            await cancel(ahead)


def _to_turns_end(position: int) -> int:
    return TURN_BYTES - position % TURN_BYTES
