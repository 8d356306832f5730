"""Decodes one column of a row group from its start, a step at a time."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamloader.formats.parquet import chunks, schema
from streamloader.formats.parquet.schema import Column
from streamloader.formats.parquet.stretch import Fetch, Stretch
from streamloader.formats.parquet.unpacking import Spill
from streamloader.samples.member_types import Encoding

from .byte_arrays import ByteArrays
from .members import MEMBER_BYTES, Members, members_of
from .partitions import Partition

_INDEX_BYTES = 4  # at most, for a value that is in a dictionary
_LARGE_DICTIONARY = 2**24
_BYTE_ARRAYS = ("string", "binary")


@dataclass(frozen=True)
class Chunks:
    """The column chunks of one row group, and how they are read."""

    metadata: Any  # of the file
    number: int
    partition: Partition
    fetch: Fetch
    fetch_size: int | None  # None if they are at hand
    step: int  # bytes that are decoded at a time
    spill: Spill | None

    def decoded(self, column: Column, as_text: bool) -> Iterator[Members]:
        """A column's rows, some at a time. `as_text` turns integers into strings."""
        if not column.leaves:
            return self._repeated(self.partition.get(column.name), as_text)
        group, leaf = self.metadata.row_group(self.number), column.leaves[0]
        chunk, levels = group.column(leaf), self.metadata.schema.column(leaf)
        if column.type not in _BYTE_ARRAYS or not chunks.has_long_values(chunk, levels):
            return self._by_pyarrow(column, as_text)
        start, size = chunks.span(chunk)
        return ByteArrays(
            codec=chunk.compression,
            depth=levels.max_definition_level,
            rows=group.num_rows,
            type=Encoding.TEXT if column.type == "string" else None,
            step=self.step,
            spill=self.spill,
        ).read(Stretch(self.fetch, start, start + size, self.fetch_size or size))

    def _repeated(self, value: str | int | None, as_text: bool) -> Iterator[Members]:
        one = members_of(pa.array([str(value) if as_text and value is not None else value]))
        rows, count = self.metadata.row_group(self.number).num_rows, self.step // MEMBER_BYTES
        for start in range(0, rows, count):
            yield one[np.zeros(min(count, rows - start), np.int64)]

    def _by_pyarrow(self, column: Column, as_text: bool) -> Iterator[Members]:
        group = self.metadata.row_group(self.number)
        own, rows = [group.column(leaf) for leaf in column.leaves], group.num_rows
        dictionary = max(map(chunks.dictionary_bytes, own))
        size = sum(max(c.total_uncompressed_size, c.num_values * _INDEX_BYTES) for c in own)
        count = rows * self.step // (size + rows * MEMBER_BYTES)
        is_large = dictionary > _LARGE_DICTIONARY
        if repeats := column.type in _BYTE_ARRAYS and not is_large and _is_all_indices(own[0]):
            count = max(count, dictionary)  # since each batch has a copy of it
        spans = list(map(chunks.span, own))
        is_short = not self.fetch_size or max(size for _, size in spans) <= self.fetch_size
        with _File(self.fetch, max(map(sum, spans))) as source:
            file = pq.ParquetFile(
                source,
                metadata=self.metadata,
                read_dictionary=list(column.leaves) if repeats else None,
                buffer_size=0 if is_short else self.fetch_size,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            count, leaves = max(min(count, rows), 1), list(column.leaves)
            # By number, since a name with a dot could be a path too.
            for batch in file.reader.iter_batches(count, [self.number], leaves, False):
                array = schema.taken(batch.column(0), column.path[1:])
                array = array.cast(pa.string()) if as_text and column.is_integer else array
                yield members_of(array)
        if is_large:  # or each thread would keep that much
            pa.default_memory_pool().release_unused()


def _is_all_indices(chunk: Any) -> bool:
    """Whether its values are to stay in their dictionary, which may be far smaller."""
    start, size = chunks.span(chunk)
    indices = size - (chunk.data_page_offset - start)
    return bool(chunk.has_dictionary_page and indices <= _INDEX_BYTES * chunk.num_values + 2**14)


class _File(io.RawIOBase):
    """What pyarrow reads from. Closing it lets go of whatever `fetch` holds."""

    def __init__(self, fetch: Fetch, size: int) -> None:
        self._fetch: Fetch | None = fetch
        self._size, self._at = size, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (self._size if whence == io.SEEK_END else 0)
        return self._at

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._at

    def read(self, size: int = -1) -> Any:
        assert self._fetch is not None
        return self._fetch(self._at, size)

    def close(self) -> None:
        self._fetch = None
        super().close()
