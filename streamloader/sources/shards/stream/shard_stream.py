"""Reads one shard from front to back, a block at a time, and can take up at any block."""

import asyncio
import contextlib
import logging
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from streamloader.formats import compression, tar
from streamloader.formats.compression import CompressionError
from streamloader.formats.grouping import out_of_reach
from streamloader.formats.hard_links import HardLinks
from streamloader.formats.tar_stream import Streamed, TarStream
from streamloader.order.streamed import Piece
from streamloader.runtime.errors import Damage, DataError
from streamloader.runtime.tasks import cancel, finish_despite_cancel, on_thread
from streamloader.sources.damage import ShardDamage, not_skipped
from streamloader.storage.files import File

from . import shard_bytes
from .shard_bytes import ShardBytes

log = logging.getLogger("streamloader")

RETURNED = "In %s, key %s. Such keys are read as two samples: if one replaces the other, pack anew."


class ShardCursor(NamedTuple):
    """How far a shard has been read, at the end of a block."""

    start: int = 0  # of the first sample that has not been given out
    row: int = 0  # that sample's number
    check: int = 0  # CRC-32 of its key
    blocks: int = 0  # read so far
    compressed: int = 0  # if so, the way back to `start` is from the file's first byte
    archive: int = 0  # where the tar that holds `start` begins, of several laid end to end


@dataclass
class Block:
    """The samples that end in one block of a shard, and the damage met there."""

    samples: list[Streamed] = field(default_factory=list)
    cursor: ShardCursor | None = None  # None once the piece has ended
    damage: list[Exception] = field(default_factory=list)
    outcome: ShardDamage | None = None  # once the piece has ended


class ShardStream:
    """Reads a piece of a shard from `cursor` on.

    It starts at once, and stays one block ahead, with up to `depth` reads under way.
    """

    def __init__(
        self,
        file: File,
        piece: Piece,
        cursor: ShardCursor,
        wants: Callable[[str], bool],
        skip: bool,
        depth: int,
    ) -> None:
        self.file, self.piece, self.cursor = file, piece, cursor
        self._skip = skip
        self._tar = TarStream(cursor.start, cursor.row, piece.takes, wants, cursor.archive)
        # The cursor may be from a command that unpacked this file.
        packed = bool(cursor.compressed) or file.url.lower().endswith(compression.SUFFIXES)
        self._bytes = ShardBytes(file, depth, packed)
        self._links: HardLinks | None = None
        self._blocks = cursor.blocks
        self._expected = cursor.check if cursor.blocks else None
        self._told_apart = False
        self._parts = self._bytes.parts(cursor.start)
        self._next = asyncio.create_task(self._read_block())

    @property
    def compressed(self) -> bool:
        return self._bytes.compressed

    @property
    def position(self) -> int:
        return self._tar.position

    @property
    def ignored(self) -> str:
        return self._tar.ignored

    @property
    def returned(self) -> str:
        return self._tar.returned

    async def next_block(self) -> Block:
        block = await self._next
        if block.cursor is not None:
            self.cursor = block.cursor
            self._next = asyncio.create_task(self._read_block())
        return block

    async def close(self) -> None:
        async def stop() -> None:
            await cancel([self._next])
            await self._parts.aclose()

        await finish_despite_cancel(stop())

    async def _read_block(self) -> Block:
        block, stream, piece = Block(), self._tar, self.piece
        self._blocks += 1
        ended, problem = False, ""
        try:
            while not ended and stream.position < self._blocks * shard_bytes.BLOCK_BYTES:
                part = await anext(self._parts, b"")
                self._check_resumed()
                ended = not part
                await on_thread(
                    block.samples.extend, stream.feed(part) if part else stream.finish()
                )
        except (tar.TarError, CompressionError) as error:
            ended, problem = True, str(error)
        for number, sample in enumerate(block.samples):
            if sample.links:
                block.samples[number] = await self._linked(sample)
        damage = problem
        if piece.stop is not None and stream.row >= piece.stop:
            ended, problem, damage = True, "", ""
        elif ended and not problem and piece.count not in (None, stream.row):
            problem = (
                f"holds {stream.row:,} samples, and its count is {piece.count:,}. Correct that"
            )
        if not self._skip:
            problems = [sample.fault for sample in block.samples] + [
                stream.apart,
                stream.oversized(),
                problem,
            ]
            if first := next(filter(None, problems), ""):
                raise not_skipped(self.file.url, first)
        if stream.apart and not self._told_apart:
            self._told_apart = True
            block.damage.append(Damage(f"{self.file.url} {stream.apart}."))
        if problem:
            # Stand-ins replace what a count promised, so that ranks stay level.
            lost = [row for row in range(stream.row, piece.count or 0) if piece.takes(row)]
            block.samples += [Streamed(row, b"#%d" % row, (), {}, 0, problem, {}) for row in lost]
            block.damage += [] if lost else [Damage(f"{self.file.url} {problem}.")]
        if ended:
            block.outcome = self._outcome(damage)
        else:
            start, key = stream.pending
            block.cursor = ShardCursor(
                start,
                stream.row,
                zlib.crc32(key),
                self._blocks,
                int(self.compressed),
                stream.archive,
            )
        return block

    def _outcome(self, damage: str) -> ShardDamage:
        stream, count = self._tar, self.piece.count
        size = stream.position if self.compressed else max(stream.position, self.file.size)
        if damage:
            return ShardDamage(self.file.url, size, stream.row, [damage], stream.pending[0], count)
        return ShardDamage(
            self.file.url, size, stream.row if count is None else count, stated=count
        )

    def _check_resumed(self) -> None:
        """Raises unless the sample at a resumed cursor is the one that was there before."""
        if (
            self._expected is not None
            and self._tar.position == (self._blocks - 1) * shard_bytes.BLOCK_BYTES
        ):
            if (
                zlib.crc32(self._tar.pending[1]) != self._expected
                or self._tar.row != self.cursor.row
            ):
                raise DataError(
                    f"{self.file.url} is not the shard that the loaded state was saved from: it "
                    f"has another sample at byte {self.cursor.start:,}."
                )
            self._expected = None

    async def _linked(self, sample: Streamed) -> Streamed:
        """Fills in hard links. Their targets have gone by, so the shard is read twice more."""
        if self._links is None:
            log.warning(
                "%s has hard links, so streaming reads it three times. Index it, or pack it again "
                "with tar --hard-dereference.",
                self.file.url,
            )
            links = HardLinks()
            for step in (links.find, links.collect):
                # Damage further on is met, and reported, when its block is read.
                with contextlib.suppress(tar.TarError, CompressionError):
                    async with contextlib.aclosing(self._bytes.parts(0)) as parts:
                        while not links.complete and (part := await anext(parts, b"")):
                            await on_thread(step, part)
            self._links = links
        contents, size = dict(sample.contents), sample.size
        for extension, link in sample.links.items():
            if (content := self._links.content(link.start)) is None:
                return sample._replace(contents={}, size=0, fault=out_of_reach(link))
            contents[extension], size = [memoryview(content)], size + len(content)
        return sample._replace(contents=contents, size=size)
