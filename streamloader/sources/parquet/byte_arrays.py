"""Reads a column chunk of long strings or media from its start, and holds little of it at a time.

pyarrow holds a whole page and the dictionary, and copies the values out. Here they stay where
they were decompressed.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from streamloader.formats.parquet import pages
from streamloader.formats.parquet.pages import LENGTH_BYTES, Header
from streamloader.formats.parquet.stretch import Stretch
from streamloader.formats.parquet.thrift import BadParquet
from streamloader.formats.parquet.unpacking import UNCOMPRESSED, Spill, Unpacking
from streamloader.order.hashing import Ints
from streamloader.samples.addresses import address_of
from streamloader.samples.member_types import MemberType

from .members import Members

_HEADER_BYTES = (2**6, 2**14, 2**24)  # tried in turn, since statistics can hold whole values
_SPARE_VALUES = 4  # for which there is room beyond a step, so that its last one seldom moves it
_NULL = -1  # as an index

_Page = tuple[Header, Stretch]


@dataclass(frozen=True)
class ByteArrays:
    """How one column chunk is read."""

    codec: str
    depth: int  # the definition level of a value that is not null
    rows: int
    type: MemberType | None
    step: int  # bytes that are decompressed at a time
    spill: Spill | None  # for what must be kept and is longer than that

    def read(self, chunk: Stretch) -> Iterator[Members]:
        """Its rows, some at a time. Raises `BadParquet`, or what pyarrow does."""
        dictionary = None
        for kind, some in itertools.groupby(self._pages(chunk), _kind):
            if kind == "dictionary":
                dictionary = next(some)
            elif kind == "plain":
                for page in some:
                    yield from self._plain_rows(*page)
            elif dictionary is None:
                raise BadParquet("has indices and no dictionary")
            else:
                indices = np.concatenate([self._indices(*page) for page in some])
                header, stored = dictionary
                dictionary = header, stored.again()
                yield from self._looked_up(indices, header, stored)

    def _pages(self, chunk: Stretch) -> Iterator[_Page]:
        left = self.rows
        while left and chunk.left:
            header = _next_header(chunk)
            left -= 0 if header.kind == pages.DICTIONARY_PAGE else header.values
            if left < 0 or header.stored_size > chunk.left:
                raise BadParquet("has a page that is longer than its column")
            yield header, chunk.split_off(header.stored_size)

    def _opened(self, header: Header, stored: Stretch) -> tuple[NDArray[np.bool_], Unpacking]:
        """Which rows of a page have a value, and the bytes of those."""
        if header.crc is not None:  # no row is given before all are known to be sound
            was_at_hand, content = stored.is_at_hand, stored.peek(stored.left)
            header.verify(content)
            stored = Stretch.over(content if was_at_hand else self._spilt(content))
        levels = stored.peek(header.level_bytes)[: header.level_bytes]
        stored.skip(header.level_bytes)
        codec = self.codec if header.is_compressed else UNCOMPRESSED
        size = stored.left if codec == UNCOMPRESSED else header.size - header.level_bytes
        if not 0 <= size < 2**31:
            raise BadParquet("has a page that makes no sense")
        body = Unpacking(stored, codec, size, self._spilt)
        if not self.depth or header.kind == pages.DICTIONARY_PAGE:
            return np.broadcast_to(True, header.values), body
        if header.kind == pages.DATA_PAGE:
            levels = body.read(int.from_bytes(body.read(LENGTH_BYTES), "little"))
        return pages.presence(levels, header.values, self.depth), body

    def _plain_rows(self, header: Header, stored: Stretch) -> Iterator[Members]:
        present, body = self._opened(header, stored)
        if present.all():
            yield from self._values(body, len(present))
            return
        rows, done = np.flatnonzero(present), 0
        for values in self._values(body, len(rows)):
            own, rows = np.split(rows, [len(values)])
            yield values.spread(own - done, own[-1] + 1 - done)
            done = own[-1] + 1
        yield Members.missing(len(present) - done)

    def _values(self, body: Unpacking, count: int) -> Iterator[Members]:
        """Plain values, about a step's worth at a time, in memory that ends with the last one."""
        while count:
            size = max(body.left if body.left < 2 * self.step else self.step, LENGTH_BYTES)
            memory = np.empty(size + min(_SPARE_VALUES * body.left // count, size), np.uint8)
            filled = _filled(memory, 0, size, body)
            ends = pages.value_ends(memory.data[:filled], count)
            if len(ends) < count and ends[-1] < filled:  # it ends within a length
                filled = _filled(memory, filled, int(ends[-1]) + LENGTH_BYTES, body)
                ends = pages.value_ends(memory.data[:filled], count)
            memory.resize(_filled(memory, filled, int(ends[-1]), body), refcheck=False)
            starts = np.concatenate([[0], ends[:-1]]) + LENGTH_BYTES
            count -= len(ends)
            yield Members(address_of(memory.data) + starts, ends - starts, [memory], [self.type])

    def _indices(self, header: Header, stored: Stretch) -> Ints:
        present, body = self._opened(header, stored)
        indices, content = np.full(len(present), _NULL), body.read(body.left)
        if count := int(present.sum()):
            width = int.from_bytes(content[:1], "little")
            indices[present] = pages.hybrid(content[1:], count, width)
        return indices

    def _looked_up(self, indices: Ints, header: Header, stored: Stretch) -> Iterator[Members]:
        """Writers list entries as they first meet them, so only those that recur need be kept."""
        count = int(indices.max(initial=_NULL)) + 1
        if count > min(header.values, header.size // LENGTH_BYTES):
            raise BadParquet("has an index that lies outside its dictionary")
        _, body = self._opened(header, stored)
        entries = replace(Members.missing(count + 1), types=[self.type])  # the last is for nulls
        last_rows = np.full(count + 1, -1)
        last_rows[indices] = np.arange(len(indices))
        furthest = np.maximum.accumulate(indices)
        known = done = kept_bytes = 0
        for values in self._values(body, count):
            new = np.arange(known, known + len(values))
            entries.address[new], entries.size[new] = values.address, values.size
            known += len(values)
            stop = int(furthest.searchsorted(known))
            yield replace(entries[indices[done:stop]], owners=[*values.owners, entries.owners])
            done = stop
            if (recurs := last_rows[new] >= done).any():
                if self.spill:
                    kept_bytes += int(values.size[recurs].sum())
                    values = values[recurs].copied(self.spill if kept_bytes > self.step else None)
                    entries.address[new[recurs]] = values.address
                entries.owners.extend(values.owners)
        yield Members.missing(len(indices) - done)

    def _spilt(self, content: memoryview) -> memoryview:
        return self.spill(content) if self.spill and len(content) > self.step else content


def _kind(page: _Page) -> str:
    header, _ = page
    if header.kind == pages.DICTIONARY_PAGE:
        return "dictionary"
    if header.encoding in (pages.PLAIN_DICTIONARY, pages.RLE_DICTIONARY):
        return "indices"
    if header.encoding != pages.PLAIN:
        raise BadParquet("has a page in an encoding that its footer does not name")
    return "plain"


def _next_header(chunk: Stretch) -> Header:
    for size in _HEADER_BYTES:
        try:
            header, end = pages.read_header(chunk.peek(size))
        except BadParquet:
            continue
        chunk.skip(end)
        return header
    raise BadParquet("has a page that makes no sense")


def _filled(memory: NDArray[np.uint8], filled: int, size: int, body: Unpacking) -> int:
    """Reads on until `memory` has at least `size` bytes, and gives their count. It may move."""
    if size - filled > body.left:
        raise BadParquet("has a page whose values do not fit in it")
    if size > len(memory):
        memory.resize(size, refcheck=False)
    body.fill(memory.data[filled:size])
    return max(filled, size)
