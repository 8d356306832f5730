"""What a format of shards supplies in order to be streamed, and what all their readers share."""

import asyncio
from abc import ABC, abstractmethod
from array import array
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

from streamloader.formats.archives.compression import STEP
from streamloader.formats.archives.tar_stream import Holding
from streamloader.order.hashing import Ints
from streamloader.order.streamed import Piece
from streamloader.runtime.errors import Damage
from streamloader.runtime.tasks import cancel, finish_despite_cancel
from streamloader.samples.table import Buffer, Samples
from streamloader.sources.damage import ShardDamage, not_skipped
from streamloader.sources.source import Parse
from streamloader.storage.files import File

from .shard_bytes import Bytes, Depth, ShardBytes
from .shard_cursor import OtherShard, ShardCursor

MAX_CHUNK_ROWS = 2**14

_MOST_WASTED_BLOCKS = 8  # that are read beyond a piece's end


class Rows(Protocol):
    """Some samples of one block, in order, which are yet to be put in a table."""

    @property
    def sizes(self) -> Ints:
        """The bytes that each will take there."""

    @property
    def nbytes(self) -> int:
        """The sum of those."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice) -> Self: ...

    def outlines(self, before: int) -> "array[int]":
        """The checksum of a pass after each of them, given that `before` them."""

    def sound(self) -> Self:
        """Those that are not known to be bad."""

    def contents(self) -> Iterable[bytes | memoryview]:
        """All that they hold, for the dataset's identity."""


R = TypeVar("R", bound=Rows)


@dataclass
class Block(ABC, Generic[R]):
    """The samples that end in one block of a shard, and the damage met there."""

    cursor: ShardCursor | None = None  # None once the piece has ended
    damage: list[Exception] = field(default_factory=list)
    outcome: ShardDamage | None = None  # once the piece has ended
    lost: Sequence[range] = ()  # rows that a count promised, and that `problem` has cost
    problem: str = ""

    @property
    @abstractmethod
    def found(self) -> Sequence[R]:
        """The samples that were read."""

    @abstractmethod
    def stand_ins(self, rows: range) -> R:
        """Samples that have `problem` as their fault."""

    def __len__(self) -> int:
        return sum(map(len, self.found)) + sum(map(len, self.lost))

    def __iter__(self) -> Iterator[R]:
        """Its samples, and stand-ins for the lost ones, so that ranks stay level."""
        yield from self.found
        for rows in self.lost:
            for start in range(0, len(rows), MAX_CHUNK_ROWS):
                yield self.stand_ins(rows[start : start + MAX_CHUNK_ROWS])


B = TypeVar("B", bound=Block[Any])


class ShardReader(ABC, Generic[B]):
    """Reads a piece of a shard from `cursor` on.

    It starts at once, and parses one block ahead. A subclass sets `_parts`, and then calls
    `_read_on`.

    Args:
        step: As for a `Decompressor`.
    """

    _parts: AsyncGenerator[Bytes, None]

    def __init__(
        self,
        file: File,
        piece: Piece,
        cursor: ShardCursor,
        skip: bool,
        depth: Depth,
        step: int = STEP,
    ) -> None:
        self.file, self.piece, self.cursor, self._skip = file, piece, cursor, skip
        self.opening = cursor.opening
        if piece.stop is not None:
            depth = depth._replace(blocks=min(depth.blocks, _MOST_WASTED_BLOCKS))
        self._bytes = ShardBytes(file, depth, step)

    @property
    def compressed(self) -> bool:
        return self._bytes.compressed

    @property
    @abstractmethod
    def position(self) -> int:
        """How far it has read, after any decompression."""

    async def confirm(self) -> None:
        """Raises if the shard is not the one that its cursor is from. Other errors wait."""
        await asyncio.wait([self._next])
        if isinstance(error := self._next.exception(), OtherShard):
            raise error

    async def next_block(self) -> B:
        block = await self._next
        if block.cursor is not None:
            self.cursor = block.cursor
            self._read_on()
        return block

    async def close(self) -> None:
        async def stop() -> None:
            await cancel([self._next])
            await self._parts.aclose()

        await finish_despite_cancel(stop())

    def _read_on(self) -> None:
        self._next: asyncio.Task[B] = asyncio.create_task(self._read_block())

    @abstractmethod
    async def _read_block(self) -> B:
        """The block after the cursor."""

    def _first_fault(self, block: B, problem: str) -> str:
        """What ends a run that skips nothing, if anything in this block does."""
        return problem

    def _settle(self, block: B, row: int, start: int, ended: bool, problem: str) -> bool:
        """Holds a block against its piece's count, and acts on damage. Gives whether that ended.

        Args:
            row: The number of the shard's next sample.
            start: Where that begins.
        """
        piece, damage = self.piece, problem
        if piece.stop is not None and row >= piece.stop:
            ended, problem, damage = True, "", ""
        elif ended and not problem and piece.count not in (None, row):
            problem = f"holds {row:,} samples, and its count is {piece.count:,}. Correct that"
        if not self._skip and (fault := self._first_fault(block, problem)):
            raise not_skipped(self.file.url, fault)
        if problem:
            block.lost, block.problem = piece.rows_from(row), problem
            if not any(block.lost):
                self._report(block, problem)
        if ended:
            url, count = self.file.url, piece.count
            size = self.position if self.compressed else max(self.position, self.file.size)
            if damage:
                block.outcome = ShardDamage(url, size, row, [damage], start, count)
            else:
                block.outcome = ShardDamage(
                    url, size, row if count is None else count, stated=count
                )
        return ended

    def _report(self, block: B, problem: str) -> None:
        if not self._skip:
            raise not_skipped(self.file.url, problem)
        block.damage.append(Damage(f"{self.file.url} {problem}."))


class ShardFormat(ABC, Generic[R, B]):
    """A format of shards, as one dataset's files and fields have it."""

    noun: ClassVar[str]  # what messages call a shard
    how_to_count: ClassVar[str]  # ends the advice for a loader that has no length
    parse: Parse | None = None

    @abstractmethod
    def reader(
        self, piece: Piece, cursor: ShardCursor, skip: bool, depth: Depth, holding: Holding
    ) -> ShardReader[B]:
        """A reader of what the fields want."""

    @abstractmethod
    def probe_reader(self, shard: int, skip: bool, holding: Holding | None) -> ShardReader[B]:
        """A reader that gives the same whatever the fields are, and wherever the shard lies.

        Without `holding`, only its `opening` is wanted.
        """

    @abstractmethod
    def begin(self, first: Sequence[R], is_sequential: bool) -> Sequence[str]:
        """Learns from the data's first samples, and gives the names of their members."""

    def note(self, reader: ShardReader[B], block: B) -> None:
        """Is shown each block of a pass, before its samples are packed."""

    @abstractmethod
    def packed(self, parts: Sequence[R], buffer: Buffer, seed: int) -> Samples:
        """Copies samples into `buffer`, on a thread."""
