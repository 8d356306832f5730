"""Reads one shard from front to back, a block at a time, and can take up at any block."""

import asyncio
import contextlib
import logging
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from streamloader.formats.archives import compression, tar
from streamloader.formats.archives.compression import CompressionError
from streamloader.formats.archives.grouping import Sample, out_of_reach, return_in_words
from streamloader.formats.archives.hard_links import HardLinks
from streamloader.formats.archives.parts import Part
from streamloader.formats.archives.returns import Tails, TooManyKeys
from streamloader.formats.archives.tar_stream import Holding, Streamed, TarStream, outlined
from streamloader.order.streamed import Piece
from streamloader.reading.scratch import Scratch
from streamloader.runtime.errors import Damage
from streamloader.runtime.tasks import cancel, finish_despite_cancel, on_thread
from streamloader.sources.damage import ShardDamage, not_skipped
from streamloader.storage.files import File

from . import shard_bytes
from .joining import CURE, Joiner, Watch
from .shard_bytes import ShardBytes
from .shard_cursor import NOT_KNOWN, OtherShard, ShardCursor, is_untouched, other_shard, stamp

log = logging.getLogger("streamloader")

RETURNED = "In %s, key %s. Such keys are read as two samples: if one replaces the other, pack anew."


@dataclass
class Block:
    """The samples that end in one block of a shard, and the damage met there."""

    samples: list[Streamed] = field(default_factory=list)
    cursor: ShardCursor | None = None  # None once the piece has ended
    damage: list[Exception] = field(default_factory=list)
    outcome: ShardDamage | None = None  # once the piece has ended
    lost: Sequence[range] = ()  # rows that a count promised, and that `problem` has cost
    problem: str = ""

    def __len__(self) -> int:
        return len(self.samples) + sum(map(len, self.lost))

    def __iter__(self) -> Iterator[Streamed]:
        """Its samples, and stand-ins for the lost ones, so that ranks stay level."""
        yield from self.samples
        for rows in self.lost:
            yield from (Streamed(n, b"#%d" % n, 0, (), {}, 0, self.problem, {}) for n in rows)


class ShardStream:
    """Reads a piece of a shard from `cursor` on.

    It starts at once, and stays one block ahead, with up to `depth` reads under way.

    Args:
        joiner: The dataset's. By default, it has one for all members.
        joins: If false, each run of members is a sample.
    """

    def __init__(
        self,
        file: File,
        piece: Piece,
        cursor: ShardCursor,
        wants: Callable[[str], bool],
        skip: bool,
        depth: int,
        holding: Holding | None = None,
        joiner: Joiner | None = None,
        joins: bool = True,
    ) -> None:
        self.file, self.piece, self.cursor = file, piece, cursor
        self.opening = cursor.opening
        self.returned = ""  # says so, if a key has come back as another sample
        self._wants, self._skip, self._holding = wants, skip, holding
        self._joiner = (joiner or Joiner(None)) if joins else None  # None once it has searched
        self._bytes = ShardBytes(file, depth)
        self._links: HardLinks | None = None
        self._tails, self._joined_from = Tails(), cursor.joined_from
        self._is_too_long_to_search = self._is_appended = False
        # A cursor of version 1 may be from a command that unpacked this file.
        is_plain = not file.url.lower().endswith(compression.SUFFIXES)
        is_trusted = is_plain if cursor.outline == NOT_KNOWN else is_untouched(file, cursor.stamp)
        self._rewind(is_trusted)
        self._watch = Watch(cursor.shapes if self._tar.position else None)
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

    async def confirm(self) -> None:
        """Raises if the shard is not the one that its cursor is from. Other errors wait."""
        await asyncio.wait([self._next])
        if isinstance(error := self._next.exception(), OtherShard):
            raise error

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

    def _rewind(self, is_trusted: bool) -> None:
        """Goes to the cursor; or to the shard's start, from where the cursor can be checked."""
        cursor, piece = self.cursor, self.piece
        can_seek = is_trusted and self.file.seekable and not cursor.compressed
        at = cursor if can_seek else ShardCursor()
        self._runs: list[Sample] = []
        self._outline = at.outline if at.start else 0
        self._is_at_cursor = not cursor.blocks
        tails, first = self._tails, cursor.row
        self._tar = TarStream(
            at.start,
            at.row,
            lambda row: row >= first and piece.takes(row),
            self._wants,
            at.archive,
            is_sample=(lambda run: tails.head_of(run.start) is None) if tails else _always,
            note=self._runs.append,
            holding=self._holding,
            defers=self._is_appended,
        )
        self._parts = self._bytes.parts(at.start)

    async def _read_block(self) -> Block:
        block, ended, problem = Block(), False, ""
        try:
            if self._joiner and self._joined_from != NOT_KNOWN:
                await self._search(lambda: math.inf)
            ended, problem = await self._advance(block)
            if self._reach() and await self._search(self._reach):
                block = Block()
                ended, problem = await self._advance(block)
        except TooManyKeys as error:
            block, ended, problem = Block(), True, str(error)
        for number, sample in enumerate(block.samples):
            if sample.links:
                block.samples[number] = await self._linked(sample)
        return self._judged(block, ended, problem)

    async def _advance(self, block: Block) -> tuple[bool, str]:
        """Reads the block after the cursor. Gives whether the shard ended, and any damage."""
        stream, cursor, ended, problem = self._tar, self.cursor, False, ""
        start = cursor.blocks * shard_bytes.BLOCK_BYTES
        try:
            while not ended and stream.position < start + shard_bytes.BLOCK_BYTES:
                part = await anext(self._parts, b"")
                if not self._is_at_cursor and stream.position == start:
                    self._check_resumed()
                ended = not part
                await on_thread(self._parse, part, block)
        except (tar.TarError, CompressionError) as error:
            if isinstance(error, tar.DoubtfulJoint) and await self._passes_joint():
                block.samples, block.damage = [], []
                return await self._advance(block)
            ended, problem = True, str(error)
        if not self._is_at_cursor and stream.position >= start:
            self._check_resumed()
        if not self._is_at_cursor:
            raise other_shard(self.file, f"it {problem or 'ends early'}".partition(". ")[0])
        if not cursor.blocks:
            self.opening = zlib.crc32(stream.pending[1], self._outline)
        return ended, problem

    async def _passes_joint(self) -> bool:
        """Whether the shard bears out its doubtful joint. If so, it goes back to the cursor."""
        if self._is_appended:
            return False
        await self._parts.aclose()
        walk = tar.TarWalk(0, defers=True)
        with contextlib.suppress(tar.TarError, CompressionError):
            async with contextlib.aclosing(self._bytes.parts()) as parts:
                async for part in parts:
                    await on_thread(list, walk.feed(part))
            walk.finish()
        if walk.doubt:
            return False
        self._is_appended, self._watch = True, Watch(None)
        self._rewind(is_trusted=False)
        return True

    def _parse(self, part: bytes, block: Block) -> None:
        samples: list[Streamed] = []
        try:
            samples.extend(self._tar.feed(part) if part else self._tar.finish())
        finally:
            # A few small views would keep the whole of `part` until their chunk is full.
            if sum([sample.size for sample in samples]) < len(part) // 2 and len(samples) < 256:
                samples = list(map(_copied, samples))
            has_tails = self._joined_from != NOT_KNOWN
            block.samples += map(self._tails.joined, samples) if has_tails else samples
            self._note_runs(block)

    def _note_runs(self, block: Block) -> None:
        runs = self._runs
        if self._outline != NOT_KNOWN:
            for run in runs:
                self._outline = outlined(self._outline, run.key, run.start)
        if self._joiner:
            self._watch.add(runs)
            if self._watch.returned:
                self.returned = return_in_words(self._watch.returned)
        for run in runs if self._tails and self._is_at_cursor else ():
            head = self._tails.head_of(run.start)
            if head is not None and head < self._joined_from and any(map(self._wants, run.members)):
                self._report(block, _too_late(run))
        runs.clear()

    def _reach(self) -> float:
        if self._joiner is None or (self._is_too_long_to_search and not self._watch.is_certain):
            return 0
        return self._joiner.reach(self.file, self._watch, self._tar.has_folders)

    async def _search(self, reach: Callable[[], float]) -> bool:
        """Looks for members that lie apart. If there are any, it goes back to the cursor."""
        assert self._joiner is not None
        try:
            found = await self._joiner.search(self.file, self._wants, self._holding, reach)
        except TooManyKeys:
            if self._watch.is_certain or self._joined_from != NOT_KNOWN:
                raise
            found, self._is_too_long_to_search = None, True
        if found is None or not (found.tails or found.tails.faults):
            return False
        if found.tails and found.damage and not self._skip:
            raise not_skipped(self.file.url, found.damage)  # any sample may have lost members to it
        self._joiner, self._tails = None, found.tails
        self.returned = found.tails.returned
        if self._joined_from == NOT_KNOWN:
            self._joined_from = self.cursor.start
        await self._parts.aclose()
        self._rewind(self._is_at_cursor or self._tar.position > 0)
        return True

    def _judged(self, block: Block, ended: bool, problem: str) -> Block:
        stream, piece, damage = self._tar, self.piece, problem
        if piece.stop is not None and stream.row >= piece.stop:
            ended, problem, damage = True, "", ""
        elif ended and not problem and piece.count not in (None, stream.row):
            problem = (
                f"holds {stream.row:,} samples, and its count is {piece.count:,}. Correct that"
            )
        if not self._skip:
            repeats = self._tails.faults.values() if problem else ()  # they explain a wrong count
            problems = [*(s.fault for s in block.samples), stream.oversized(), *repeats, problem]
            if first := next(filter(None, problems), ""):
                raise not_skipped(self.file.url, first)
        if problem:
            block.lost, block.problem = piece.rows_from(stream.row), problem
            if not any(block.lost):
                self._report(block, problem)
        if ended:
            block.outcome = self._outcome(damage)
            return block
        start, key = stream.pending
        block.cursor = ShardCursor(
            start,
            stream.row,
            zlib.crc32(key),
            self.cursor.blocks + 1,
            int(self.compressed),
            stream.archive,
            stamp(self.file),
            self.opening,
            self._outline,
            self._joined_from,
            self._watch.checksums,
        )
        return block

    def _report(self, block: Block, problem: str) -> None:
        if not self._skip:
            raise not_skipped(self.file.url, problem)
        block.damage.append(Damage(f"{self.file.url} {problem}."))

    def _outcome(self, damage: str) -> ShardDamage:
        stream, count = self._tar, self.piece.count
        size = stream.position if self.compressed else max(stream.position, self.file.size)
        if damage:
            return ShardDamage(self.file.url, size, stream.row, [damage], stream.pending[0], count)
        return ShardDamage(
            self.file.url, size, stream.row if count is None else count, stated=count
        )

    def _check_resumed(self) -> None:
        """Raises unless the samples up to the cursor are those that were there before."""
        cursor, (start, key) = self.cursor, self._tar.pending
        if (start, zlib.crc32(key), self._tar.row) != (cursor.start, cursor.check, cursor.row):
            raise other_shard(self.file, f"it has another sample at byte {cursor.start:,}")
        if cursor.outline not in (NOT_KNOWN, self._outline):
            raise other_shard(self.file, f"it has other samples before byte {cursor.start:,}")
        self._is_at_cursor = True

    async def _linked(self, sample: Streamed) -> Streamed:
        """Fills in hard links. Their targets have gone by, so the shard is read twice more."""
        if self._links is None:
            log.warning(
                "%s has hard links, so streaming reads it three times. Index it, or pack it again "
                "with tar --hard-dereference.",
                self.file.url,
            )
            links = HardLinks(Scratch("pack the shard again with tar --hard-dereference").put)
            for step in (links.find, links.collect):
                # Damage further on is met, and reported, when its block is read.
                with contextlib.suppress(tar.TarError, CompressionError):
                    async with contextlib.aclosing(self._bytes.parts()) as parts:
                        while not links.complete and (part := await anext(parts, b"")):
                            await on_thread(step, part)
            self._links = links
        contents: dict[str, list[Part]] = {}
        for extension, link in sample.links.items():
            if (content := self._links.content(link.start)) is None:
                return sample.spoilt(out_of_reach(link))
            contents[extension] = content
        return sample.with_contents(contents)


def _always(run: Sample) -> bool:
    return True


def _copied(sample: Streamed) -> Streamed:
    for parts in sample.contents.values():
        parts[:] = [memoryview(bytes(p)) if isinstance(p, memoryview) else p for p in parts]
    return sample


def _too_late(tail: Sample) -> str:
    return (
        f"has members of sample {tar.shown(tail.key)} apart from each other, the later at byte "
        f"{tail.start:,}, and nothing showed that before the first were given out. To read them "
        f"together, {CURE}"
    )
