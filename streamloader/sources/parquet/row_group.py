"""Gives rows of one row group in rising order, decoding its columns only as far as those."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from streamloader.formats.parquet import footer
from streamloader.formats.parquet.schema import Column
from streamloader.formats.parquet.thrift import BadParquet
from streamloader.formats.parquet.unpacking import Spill
from streamloader.order.hashing import Ints
from streamloader.samples.addresses import LOWEST
from streamloader.samples.member_types import MemberType
from streamloader.samples.selector import Selector
from streamloader.samples.table import MISSING, Detail, Objects
from streamloader.storage.errors import StorageError

from .column_chunk import Chunks
from .columns import KEY, Reading
from .members import Members

SPARSE = 0.75  # of the rows that are decoded. If fewer are wanted, they are copied out


@dataclass
class Decoded:
    """The members of some rows of a row group, at offsets into `Buffer.over` its `owners`."""

    table: Ints  # by row: the offset of each member, and then the size of each
    details: Objects  # one for each row, or one for all
    owners: list[object]
    # For each damaged column: the group's first row that cannot be read, and a clause on why.
    damage: list[tuple[int, str]]


class Cursor:
    """A place in one row group, which only moves on. It blocks.

    Args:
        columns: Those of `reading` to decode. The members of the others are missing.
        overflow: Where the values go, if not into memory.
    """

    def __init__(
        self, chunks: Chunks, reading: Reading, columns: Sequence[Column], overflow: Spill | None
    ) -> None:
        self._reading = reading
        keys = reading.alternatives[-1] if KEY in reading.selectors else ()
        wanted = [(column, False) for column in columns if column in reading.members]
        wanted += [(column, column.is_integer) for column in keys]
        self._columns = {each: _ColumnCursor(chunks, *each, overflow) for each in wanted}

    def take(self, rows: Ints) -> Decoded:
        """These rows, which rise, and come after all that were taken before."""
        reading, count = self._reading, len(self._reading.selectors)
        taken = {each: column.take(rows) for each, column in self._columns.items()}
        table, all_members = np.empty((len(rows), 2 * count), np.int64), []
        for place, some in enumerate(reading.alternatives):
            is_key = reading.selectors[place] == KEY
            wanted = [(column, is_key and column.is_integer) for column in some]
            found = [taken[each] for each in wanted if each in taken]
            members = functools.reduce(Members.filled_from, found or [Members.missing(len(rows))])
            table[:, place] = np.where(members.size == MISSING, 0, members.address - LOWEST)
            table[:, count + place] = members.size
            all_members.append(members)
        owners: list[object] = [members.owners for members in all_members]
        damage = [column.damage for column in self._columns.values() if column.damage]
        return Decoded(table, _details(reading, all_members), owners, damage)


class _ColumnCursor:
    """The same for one column, whose rows from any damage on are missing."""

    def __init__(
        self, chunks: Chunks, column: Column, as_text: bool, overflow: Spill | None
    ) -> None:
        self.damage: tuple[int, str] | None = None
        self._name, self._overflow = column.name, overflow
        self._rows: int = chunks.metadata.row_group(chunks.number).num_rows
        self._steps: Iterator[Members] = chunks.decoded(column, as_text)
        self._ahead, self._at = Members.missing(0), 0  # decoded and not yet passed, from that row

    def take(self, rows: Ints) -> Members:
        parts, end = [], int(rows[-1]) + 1
        while self._at < end:
            if not self._ahead:
                self._ahead = self._next_step(end)
            passed = min(len(self._ahead), end - self._at)
            own = rows[slice(*rows.searchsorted([self._at, self._at + passed]))] - self._at
            if len(own):
                part = self._ahead[:passed] if len(own) == passed else self._ahead[own]
                is_copied = self._overflow or len(own) < SPARSE * passed
                parts.append(part.copied(self._overflow) if is_copied else part)
            self._ahead = self._ahead[passed:] or Members.missing(0)
            self._at += passed
        return Members.joined(parts)

    def _next_step(self, end: int) -> Members:
        if self.damage is None:
            try:
                return self._checked_step()
            except footer.ARROW_ERRORS as error:
                if isinstance(error, MemoryError | StorageError):
                    raise
                problem = f"cannot be decoded ({footer.reason(error)})"
                problem = str(error) if isinstance(error, BadParquet) else problem
                self.damage = self._at, f"its column {self._name!r} {problem}"
                self._steps = iter(())
        return Members.missing(end - self._at)

    def _checked_step(self) -> Members:
        step, left = next(filter(len, self._steps), None), self._rows - self._at
        if step is None:
            raise BadParquet(f"has only {self._at:,} of its row group's {self._rows:,} rows")
        # Running to the end also frees what the decoder holds.
        if len(step) > left or (len(step) == left and any(self._steps)):
            raise BadParquet(f"has more than its row group's {self._rows:,} rows")
        return step


@functools.lru_cache(1024)
def _detail(has: str, types: tuple[tuple[Selector, MemberType | None], ...]) -> Detail:
    """Row groups share it, since fields look at each detail of a batch."""
    return Detail(has, types={selector: kind for selector, kind in types if kind})


def _details(reading: Reading, columns: Sequence[Members]) -> Objects:
    def detail(places: Mapping[int, int]) -> Detail:
        kinds = ((one.types or [None])[places.get(n, 0)] for n, one in enumerate(columns))
        return _detail(reading.has, tuple(zip(reading.selectors, kinds, strict=True)))

    varied = [n for n, members in enumerate(columns) if len(members.types) > 1]
    if not varied:
        return np.array([detail({})])
    places = np.stack([columns[n].type for n in varied], axis=1)
    distinct, rows = np.unique(places, axis=0, return_inverse=True)
    details = np.array([detail(dict(zip(varied, some, strict=True))) for some in distinct.tolist()])
    return details[rows]
