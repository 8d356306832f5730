"""Reads one shard from front to back, a turn at a time, and can take up at any turn."""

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


class Place(NamedTuple):
    """How far a shard has been read, at the end of a turn."""

    start: int = 0  # of the first sample that has not been given out
    row: int = 0  # that sample's number
    check: int = 0  # CRC-32 of its key
    turns: int = 0
    compressed: int = 0  # if so, the way back to `start` is from the file's first byte
    archive: int = 0  # where the tar that holds `start` begins, of several laid end to end


@dataclass
class Turn:
    samples: list[Streamed] = field(default_factory=list)
    place: Place | None = None  # None once the piece has ended
    damage: list[Exception] = field(default_factory=list)
    remains: ShardDamage | None = None  # once the piece has ended


class ShardStream:
    """Starts at once, and stays one turn ahead, with up to `depth` reads under way."""

    def __init__(
        self,
        file: File,
        piece: Piece,
        place: Place,
        wants: Callable[[str], bool],
        skip: bool,
        depth: int,
    ) -> None:
        self.file, self.piece, self.place = file, piece, place
        self._skip = skip
        self._tar = TarStream(place.start, place.row, piece.takes, wants, place.archive)
        # The place may be from a command that unpacked this file.
        packed = bool(place.compressed) or file.url.lower().endswith(compression.SUFFIXES)
        self._bytes = ShardBytes(file, depth, packed)
        self._links: HardLinks | None = None
        self._turns = place.turns
        self._expected = place.check if place.turns else None
        self._told_apart = False
        self._blocks = self._bytes.blocks(place.start)
        self._next = asyncio.create_task(self._turn())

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

    async def turn(self) -> Turn:
        turn = await self._next
        if turn.place is not None:
            self.place = turn.place
            self._next = asyncio.create_task(self._turn())
        return turn

    async def close(self) -> None:
        async def stop() -> None:
            await cancel([self._next])
            await self._blocks.aclose()

        await finish_despite_cancel(stop())

    async def _turn(self) -> Turn:
        turn, stream, piece = Turn(), self._tar, self.piece
        self._turns += 1
        ended, problem = False, ""
        try:
            while not ended and stream.position < self._turns * shard_bytes.TURN_BYTES:
                block = await anext(self._blocks, b"")
                self._check_resumed()
                ended = not block
                await on_thread(
                    turn.samples.extend, stream.feed(block) if block else stream.finish()
                )
        except (tar.TarError, CompressionError) as error:
            ended, problem = True, str(error)
        for number, sample in enumerate(turn.samples):
            if sample.links:
                turn.samples[number] = await self._linked(sample)
        damage = problem
        if piece.stop is not None and stream.row >= piece.stop:
            ended, problem, damage = True, "", ""
        elif ended and not problem and piece.count not in (None, stream.row):
            problem = (
                f"holds {stream.row:,} samples, and its count is {piece.count:,}. Correct that"
            )
        if not self._skip:
            problems = [sample.fault for sample in turn.samples] + [
                stream.apart,
                stream.oversized(),
                problem,
            ]
            if first := next(filter(None, problems), ""):
                raise not_skipped(self.file.url, first)
        if stream.apart and not self._told_apart:
            self._told_apart = True
            turn.damage.append(Damage(f"{self.file.url} {stream.apart}."))
        if problem:
            # Stand-ins take the place of what a count promised, so that ranks stay level.
            lost = [row for row in range(stream.row, piece.count or 0) if piece.takes(row)]
            turn.samples += [Streamed(row, b"#%d" % row, (), {}, 0, problem, {}) for row in lost]
            turn.damage += [] if lost else [Damage(f"{self.file.url} {problem}.")]
        if ended:
            turn.remains = self._remains(damage)
        else:
            start, key = stream.pending
            turn.place = Place(
                start,
                stream.row,
                zlib.crc32(key),
                self._turns,
                int(self.compressed),
                stream.archive,
            )
        return turn

    def _remains(self, damage: str) -> ShardDamage:
        stream, count = self._tar, self.piece.count
        size = stream.position if self.compressed else max(stream.position, self.file.size)
        if damage:
            return ShardDamage(self.file.url, size, stream.row, [damage], stream.pending[0], count)
        return ShardDamage(
            self.file.url, size, stream.row if count is None else count, stated=count
        )

    def _check_resumed(self) -> None:
        if (
            self._expected is not None
            and self._tar.position == (self._turns - 1) * shard_bytes.TURN_BYTES
        ):
            if (
                zlib.crc32(self._tar.pending[1]) != self._expected
                or self._tar.row != self.place.row
            ):
                raise DataError(
                    f"{self.file.url} is not the shard that the loaded state was saved from: it "
                    f"has another sample at byte {self.place.start:,}."
                )
            self._expected = None

    async def _linked(self, sample: Streamed) -> Streamed:
        """What a hard link stands for has gone by, so the shard is read twice more to get it."""
        if self._links is None:
            log.warning(
                "%s has hard links, so streaming reads it three times. Index it, or pack it again "
                "with tar --hard-dereference.",
                self.file.url,
            )
            links = HardLinks()
            for step in (links.find, links.collect):
                # Damage further on is met, and reported, by the turns themselves.
                with contextlib.suppress(tar.TarError, CompressionError):
                    async with contextlib.aclosing(self._bytes.blocks(0)) as blocks:
                        while not links.complete and (block := await anext(blocks, b"")):
                            await on_thread(step, block)
            self._links = links
        contents, size = dict(sample.contents), sample.size
        for extension, link in sample.links.items():
            if (content := self._links.content(link.start)) is None:
                return sample._replace(contents={}, size=0, fault=out_of_reach(link))
            contents[extension], size = [memoryview(content)], size + len(content)
        return sample._replace(contents=contents, size=size)
