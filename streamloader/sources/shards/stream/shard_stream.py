"""Reads one shard from front to back, a block at a time, and can take up at any block."""

import contextlib
import logging
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

from streamloader.formats.archives import compression, tar
from streamloader.formats.archives.compression import CompressionError
from streamloader.formats.archives.grouping import Runs, Sample, out_of_reach, return_in_words
from streamloader.formats.archives.hard_links import HardLinks
from streamloader.formats.archives.parts import Part
from streamloader.formats.archives.returns import Tails, TooManyKeys
from streamloader.formats.archives.tar_stream import Bulk, Holding, Streamed, TarStream, outlines
from streamloader.formats.archives.walk import TarWalk
from streamloader.order.streamed import Piece
from streamloader.reading.scratch import Scratch
from streamloader.runtime.tasks import on_thread
from streamloader.sources.damage import not_skipped
from streamloader.storage.files import File

from . import shard_bytes
from .joining import CURE, Joiner, Watch
from .reader import Block, ShardReader
from .shard_bytes import Bytes, Depth
from .shard_cursor import NOT_KNOWN, ShardCursor, is_untouched, other_shard, stamp
from .tar_rows import BulkRows, SingleRows, TarRows

log = logging.getLogger("streamloader")

RETURNED = "In %s, key %s. Such keys are read as two samples: if one replaces the other, pack anew."

_QUICK_STEPS = 32  # single samples or bulks in a part


@dataclass(kw_only=True)
class TarBlock(Block[TarRows]):
    """The `Block` of a tar."""

    shard: int
    entries: list[Streamed | Bulk] = field(default_factory=list)

    @property
    def singles(self) -> list[Streamed]:
        """The samples that did not come in bulk."""
        return [entry for entry in self.entries if isinstance(entry, Streamed)]

    @property
    def found(self) -> list[TarRows]:
        found: list[TarRows] = []
        for entry in self.entries:
            if isinstance(entry, Bulk):
                found.append(BulkRows(self.shard, entry))
            elif found and isinstance(last := found[-1], SingleRows):
                last.samples.append(entry)
            else:
                found.append(SingleRows(self.shard, [entry]))
        return found

    def stand_ins(self, rows: range) -> SingleRows:
        lost = [Streamed(n, b"#%d" % n, 0, (), {}, 0, self.problem, {}) for n in rows]
        return SingleRows(self.shard, lost)


class ShardStream(ShardReader[TarBlock]):
    """The reader of a tar.

    Args:
        joiner: The dataset's. By default, it has one for all members.
        joins: If false, each run of members is a sample.
        in_bulk: Whether plain samples may come in bulk.
    """

    def __init__(
        self,
        file: File,
        piece: Piece,
        cursor: ShardCursor,
        wants: Callable[[str], bool],
        skip: bool,
        depth: Depth,
        holding: Holding | None = None,
        joiner: Joiner | None = None,
        joins: bool = True,
        in_bulk: bool = False,
    ) -> None:
        super().__init__(file, piece, cursor, skip, depth)
        self.returned = ""  # says so, if a key has come back as another sample
        self._wants, self._holding, self._in_bulk = wants, holding, in_bulk
        self._joiner = (joiner or Joiner(None)) if joins else None  # None once it has searched
        self._links: HardLinks | None = None
        self._tails, self._joined_from = Tails(), cursor.joined_from
        self._is_too_long_to_search = self._is_appended = False
        self._is_quick = False  # whether a part takes less time to parse than to hand to a thread
        # A cursor of version 1 may be from a command that unpacked this file.
        is_plain = not file.url.lower().endswith(compression.SUFFIXES)
        is_trusted = is_plain if cursor.outline == NOT_KNOWN else is_untouched(file, cursor.stamp)
        self._rewind(is_trusted)
        self._watch = Watch(cursor.shapes if self._tar.position else None)
        self._read_on()

    @property
    def position(self) -> int:
        return self._tar.position

    @property
    def ignored(self) -> str:
        return self._tar.ignored

    def _rewind(self, is_trusted: bool) -> None:
        """Goes to the cursor; or to the shard's start, from where the cursor can be checked."""
        cursor, piece = self.cursor, self.piece
        can_seek = is_trusted and self.file.seekable and not cursor.compressed
        at = cursor if can_seek else ShardCursor()
        runs = self._runs = list[Runs]()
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
            note=lambda run: runs.append(Runs.of(run)),
            holding=self._holding,
            defers=self._is_appended,
        )
        self._parts = self._bytes.parts(at.start)

    async def _read_block(self) -> TarBlock:
        block, ended, problem = TarBlock(shard=self.piece.shard), False, ""
        try:
            if self._joiner and self._joined_from != NOT_KNOWN:
                await self._search(lambda: math.inf)
            ended, problem = await self._advance(block)
            if self._reach() and await self._search(self._reach):
                block = TarBlock(shard=self.piece.shard)
                ended, problem = await self._advance(block)
        except TooManyKeys as error:
            block, ended, problem = TarBlock(shard=self.piece.shard), True, str(error)
        for number, entry in enumerate(block.entries):
            if isinstance(entry, Streamed) and entry.links:
                block.entries[number] = await self._linked(entry)
        return self._judged(block, ended, problem)

    async def _advance(self, block: TarBlock) -> tuple[bool, str]:
        """Reads the block after the cursor. Gives whether the shard ended, and any damage."""
        stream, cursor, ended, problem = self._tar, self.cursor, False, ""
        start = cursor.blocks * shard_bytes.BLOCK_BYTES
        try:
            while not ended and stream.position < start + shard_bytes.BLOCK_BYTES:
                part = await anext(self._parts, b"")
                if not self._is_at_cursor and stream.position == start:
                    self._check_resumed()
                ended = not part
                if self._is_quick:
                    self._parse(part, block)
                else:
                    await on_thread(self._parse, part, block)
        except (tar.TarError, CompressionError) as error:
            if isinstance(error, tar.DoubtfulJoint) and await self._passes_joint():
                block.entries, block.damage = [], []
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
        walk = TarWalk(0, defers=True)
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

    def _parse(self, part: Bytes, block: TarBlock) -> None:
        stream, row, has_tails = self._tar, self._tar.row, self._joined_from != NOT_KNOWN
        try:
            if part and self._in_bulk and not has_tails:
                block.entries.extend(stream.feed_in_bulk(part, self._runs.append))
            else:
                samples = stream.feed(part) if part else stream.finish()
                block.entries.extend(map(self._tails.joined, samples) if has_tails else samples)
        finally:
            # With no new rows, a large sample may be going to disk.
            self._is_quick = stream.row > row and len(self._runs) <= _QUICK_STEPS
            self._note_runs(block)

    def _note_runs(self, block: TarBlock) -> None:
        if self._outline != NOT_KNOWN:
            for _, keys, starts in self._runs:
                self._outline = outlines(self._outline, keys, starts)[-1]
        if self._joiner:
            self._watch.add(self._runs)
            if self._watch.returned:
                self.returned = return_in_words(self._watch.returned)
        for extensions, (key,), (start,) in (
            self._runs if self._tails and self._is_at_cursor else ()
        ):
            head = self._tails.head_of(start)
            if head is not None and head < self._joined_from and any(map(self._wants, extensions)):
                self._report(block, _too_late(key, start))
        self._runs.clear()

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

    def _first_fault(self, block: TarBlock, problem: str) -> str:
        repeats = self._tails.faults.values() if problem else ()  # they explain a wrong count
        problems = [*(s.fault for s in block.singles), self._tar.oversized(), *repeats, problem]
        return next(filter(None, problems), "")

    def _judged(self, block: TarBlock, ended: bool, problem: str) -> TarBlock:
        stream, (start, key) = self._tar, self._tar.pending
        if self._settle(block, stream.row, start, ended, problem):
            return block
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


def _too_late(key: bytes, start: int) -> str:
    return (
        f"has members of sample {tar.shown(key)} apart from each other, the later at byte "
        f"{start:,}, and nothing showed that before the first were given out. To read them "
        f"together, {CURE}"
    )
