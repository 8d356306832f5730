"""JSONL files as a format that is streamed, a block of lines at a time."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamloader.formats.archives.compression import STEP, CompressionError
from streamloader.formats.archives.tar_stream import Holding
from streamloader.formats.jsonl.lines import NO_LINES, Lines, NotLines, Part, Splitter, extended
from streamloader.order.hashing import Ints, hashed
from streamloader.order.streamed import Piece
from streamloader.runtime.errors import Damage
from streamloader.samples.copies import copy_views_into
from streamloader.samples.table import Buffer, Detail, Samples
from streamloader.sources import whole_files
from streamloader.sources.shards.stream import shard_bytes
from streamloader.sources.shards.stream.reader import Block, ShardFormat, ShardReader
from streamloader.sources.shards.stream.shard_bytes import Depth
from streamloader.sources.shards.stream.shard_cursor import (
    ShardCursor,
    is_untouched,
    other_shard,
    stamp,
)
from streamloader.storage.files import File

from . import names
from .columns import LINE, Columns, blank_details


@dataclass(frozen=True)
class LineRows:
    """The `Rows` of a JSONL file."""

    shard: int
    lines: Lines
    checksum: int  # of the file, up to the end of their block
    fault: str = ""  # if they stand in for lost ones

    @property
    def sizes(self) -> Ints:
        return self.lines.sizes

    @property
    def nbytes(self) -> int:
        return int(self.lines.sizes.sum())

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> "LineRows":
        return self if rows == slice(0, len(self)) else replace(self, lines=self.lines[rows])

    def outlines(self, before: int) -> "array[int]":
        sums = hashed(self.checksum, self.lines.rows).cumsum() + np.uint64(before)
        return array("I", sums.astype(np.uint32).tobytes())

    def sound(self) -> "LineRows":
        return self

    def contents(self) -> Iterator[memoryview]:
        return self.lines.contents()


@dataclass(kw_only=True)
class LineBlock(Block[LineRows]):
    """The `Block` of a JSONL file."""

    rows: LineRows

    @property
    def found(self) -> list[LineRows]:
        return [self.rows] if self.rows else []

    def stand_ins(self, rows: range) -> LineRows:
        numbers, zeros = np.arange(rows.start, rows.stop, rows.step), np.zeros(len(rows), np.int64)
        lines = Lines(NO_LINES.data, zeros, zeros, numbers, zeros)
        return replace(self.rows, lines=lines, fault=self.problem)


class LineStream(ShardReader[LineBlock]):
    """The reader of a JSONL file.

    Its cursor's `check` counts blank lines, and its `outline` is the CRC-32C of the blocks so far.
    """

    def __init__(
        self, file: File, piece: Piece, cursor: ShardCursor, skip: bool, depth: Depth
    ) -> None:
        # Long steps are faster, but damage takes the good lines of its step with it.
        step = STEP if skip else shard_bytes.BLOCK_BYTES
        super().__init__(file, piece, cursor, skip, depth, step)
        self._seeks = is_untouched(file, cursor.stamp) and file.seekable and not cursor.compressed
        at = cursor if self._seeks else ShardCursor()
        self._splitter, self._checksum = Splitter(at.start, at.row, at.check), 0
        self._is_at_cursor = not cursor.blocks
        self._parts = self._bytes.parts(at.start)
        self._read_on()

    @property
    def position(self) -> int:
        return self._splitter.position

    async def _read_block(self) -> LineBlock:
        if not self._is_at_cursor:
            await self._go_to_cursor()
        splitter, blocks = self._splitter, self.cursor.blocks + 1
        lines, ended, problem = await self._lines_up_to(blocks * shard_bytes.BLOCK_BYTES)
        if blocks == 1:
            self.opening = self._checksum
        if not self.file.size and names.is_compressed(self.file.url):
            problem = "is empty, which no compressed file is. Copy it again"
        if (taken := self.piece.among(lines.rows)) is not None:
            lines = lines[taken]
        block = LineBlock(rows=LineRows(self.piece.shard, lines, self._checksum))
        if not self._settle(block, splitter.row, splitter.start, ended, problem):
            block.cursor = ShardCursor(
                splitter.start,
                splitter.row,
                splitter.blanks,
                blocks,
                int(self.compressed),
                stamp=stamp(self.file),
                opening=self.opening,
                outline=self._checksum,
            )
        return block

    async def _lines_up_to(self, stop: int) -> tuple[Lines, bool, str]:
        """The lines that end by the end of a block, whether the file ended, and any damage."""
        parts, position, ended, problem = list[Part](), self.position, False, ""
        try:
            while position < stop and not ended:
                if part := await anext(self._parts, b""):
                    parts.append(part)
                    self._checksum = extended(self._checksum, part)
                position, ended = position + len(part), not part
        except CompressionError as error:
            ended, problem = True, str(error)
        try:
            return self._splitter.feed(parts, ended and not problem), ended, problem
        except NotLines as error:
            return NO_LINES, True, str(error)

    async def _go_to_cursor(self) -> None:
        """Reads up to the cursor's block, and raises unless what precedes that is as it was."""
        cursor, splitter, size = self.cursor, self._splitter, shard_bytes.BLOCK_BYTES
        while self.position < cursor.blocks * size:
            _, ended, problem = await self._lines_up_to((self.position // size + 1) * size)
            if ended:
                raise other_shard(self.file, f"it {problem or 'ends early'}".partition(". ")[0])
        if self._seeks:
            self._checksum = cursor.outline
        now = splitter.start, splitter.row, splitter.blanks, self._checksum
        if now != (cursor.start, cursor.row, cursor.check, cursor.outline):
            raise other_shard(self.file, f"it has other lines before byte {self.position:,}")
        self._is_at_cursor = True


class LinesFormat(ShardFormat[LineRows, LineBlock]):
    """The `ShardFormat` of JSONL files."""

    noun = "file"
    how_to_count = "counts= to sl.jsonl. Plain files also get a length from index=True"

    def __init__(self, files: Sequence[File], columns: Columns) -> None:
        self._files, self._columns, self.parse = files, columns, columns.parse

    def reader(
        self, piece: Piece, cursor: ShardCursor, skip: bool, depth: Depth, holding: Holding
    ) -> LineStream:
        return LineStream(self._files[piece.shard], piece, cursor, skip, depth)

    def probe_reader(self, shard: int, skip: bool, holding: Holding | None) -> LineStream:
        return LineStream(self._files[shard], Piece(shard), ShardCursor(), skip, Depth())

    def begin(self, first: Sequence[LineRows], is_sequential: bool) -> list[str]:
        return self._columns.learn(b"".join(first[0][:1].contents()))

    def packed(self, parts: Sequence[LineRows], buffer: Buffer, seed: int) -> Samples:
        counts = list(map(len, parts))
        samples = Samples.blank((LINE,), sum(counts))
        copy_views_into(buffer.view, [piece for part in parts for piece in part.contents()])
        sizes = np.concatenate([part.lines.sizes for part in parts])
        rows = np.concatenate([part.lines.rows for part in parts])
        owners = np.arange(len(parts)).repeat(counts)
        urls = [self._files[part.shard].url for part in parts]
        shards = np.array([part.shard for part in parts])[owners]
        samples.offset[:, 0], samples.size[:, 0] = sizes.cumsum() - sizes, sizes
        samples.buffer[:], samples.url[:] = buffer, np.array(urls, object)[owners]
        samples.seed[:] = hashed(hashed(seed, shards), rows)
        if (blanks := np.concatenate([part.lines.blanks for part in parts])).any():
            samples.detail[:] = blank_details(blanks)
        for number, (part, url) in enumerate(zip(parts, urls, strict=True)):
            if part.fault:
                samples.detail[owners == number] = Detail(fault=Damage(f"{url} {part.fault}."))
        keys = whole_files.numbered_keys(list(map(names.stem, urls)), owners, rows)
        return replace(samples, key=keys)
