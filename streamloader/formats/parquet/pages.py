"""Pages of byte arrays: their headers, their levels, and where their plain values lie."""

import struct
import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .thrift import BadParquet, Bytes, Wanted, read_struct, varint

try:
    from . import _pages

    IS_COMPILED = True
except ImportError:  # see setup.py
    IS_COMPILED = False

NULL = -1  # as a value's size
LENGTH_BYTES = 4  # before each plain value, and before the levels of a page of version 1

DATA_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 = 0, 2, 3
PLAIN, PLAIN_DICTIONARY, RLE_DICTIONARY = 0, 2, 8

# Fields of PageHeader, and of the header within it for each kind of page.
_KIND, _SIZE, _STORED_SIZE, _CRC = 1, 2, 3, 4
_INNER = {DATA_PAGE: 5, DICTIONARY_PAGE: 7, DATA_PAGE_V2: 8}
_COUNT, _ENCODING = 1, 2
_V2_NULLS, _V2_ENCODING, _V2_LEVEL_BYTES, _V2_IS_COMPRESSED = 2, 4, 5, 7
_EVERY_FIELD: Wanted = {number: {} for number in range(1, 9)}
_HEADER: Wanted = dict.fromkeys(_EVERY_FIELD, _EVERY_FIELD)
_MOST_BITS = 32
_length_at = struct.Struct("<I").unpack_from


class Header(NamedTuple):
    """What a page says of itself."""

    kind: int
    size: int
    stored_size: int
    values: int  # with the nulls
    may_have_nulls: bool
    encoding: int
    level_bytes: int  # of version 2, whose levels come first and are never compressed
    is_compressed: bool  # if its column is
    crc: int | None

    def verify(self, stored: Bytes) -> None:
        if self.crc is not None and zlib.crc32(stored) != self.crc % 2**32:
            raise BadParquet("has a page that fails its checksum")


def read_header(data: Bytes, at: int = 0) -> tuple[Header, int]:
    """The header at `at`, and where it ends. Raises `BadParquet`."""
    fields, end = read_struct(data, at, _HEADER)
    try:
        inner, is_v2 = fields[_INNER[fields[_KIND]]], fields[_KIND] == DATA_PAGE_V2
        header = Header(
            kind=fields[_KIND],
            size=int(fields[_SIZE]),
            stored_size=fields[_STORED_SIZE],
            values=inner[_COUNT],
            may_have_nulls=not is_v2 or inner[_V2_NULLS] != 0,
            encoding=inner[_V2_ENCODING if is_v2 else _ENCODING],
            level_bytes=inner[_V2_LEVEL_BYTES] if is_v2 else 0,
            is_compressed=not is_v2 or bool(inner.get(_V2_IS_COMPRESSED, True)),
            crc=int(fields[_CRC]) if _CRC in fields else None,
        )
        if 0 <= header.level_bytes <= header.stored_size and header.values >= 0:
            return header, end
    except (LookupError, TypeError):
        pass
    raise BadParquet("has a page that makes no sense")


def hybrid(data: Bytes, count: int, width: int) -> NDArray[np.int64]:
    """Levels or indices of `width` bits, from runs that are repeated or packed."""
    if width > _MOST_BITS:
        raise BadParquet("has a page that makes no sense")
    numbers, done, at = np.empty(count, np.int64), 0, 0
    while done < count:
        head, at = varint(data, at)
        is_packed, length = head & 1, head >> 1
        size = length * width if is_packed else -(-width // 8)
        run, at = data[at : at + size], at + size
        out = numbers[done : done + (8 * length if is_packed else length)]
        if len(run) * 8 < (len(out) * width if is_packed else width):
            raise BadParquet("has a page with too few levels or indices")
        if is_packed:
            bits = np.unpackbits(np.frombuffer(run, np.uint8), bitorder="little")
            out[:] = bits[: len(out) * width].reshape(len(out), width) @ (1 << np.arange(width))
        else:
            out[:] = int.from_bytes(run, "little")
        done += len(out)
    return numbers


def presence(levels: Bytes, count: int, depth: int) -> NDArray[np.bool_]:
    """Which rows have a value, whose definition level is `depth`."""
    return np.asarray(hybrid(levels, count, depth.bit_length()) == depth)


def value_ends(values: memoryview, most: int) -> NDArray[np.int64]:
    """Where each plain value ends whose length is among these bytes. The last may end beyond."""
    ends = np.empty(min(most, len(values) // LENGTH_BYTES), np.int64)
    if IS_COMPILED:
        return ends[: _pages.value_ends(values, ends)]
    count = at = 0
    while count < len(ends) and at + LENGTH_BYTES <= len(values):
        at += LENGTH_BYTES + _length_at(values, at)[0]
        ends[count], count = at, count + 1
    return ends[:count]


def plain_values(runs: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The address and size of every value in many runs, and the runs that `values` must look at.

    Args:
        runs: For each, the address and size of its pages, and the other arguments of `values`.
    """
    found, doubts = np.zeros((runs[:, 2].sum(), 2), np.int64), np.ones(len(runs), bool)
    if IS_COMPILED:
        _pages.walk(np.ascontiguousarray(runs), found, doubts)
    return found, doubts


def values(pages: Bytes, rows: int, depth: int) -> tuple[list[int], list[int]]:
    """The offsets and sizes of the values in some whole, uncompressed pages. Raises `BadParquet`.

    Args:
        rows: How many there must be.
        depth: The definition level of a value that is not null.
    """
    offsets: list[int] = []
    sizes: list[int] = []
    at = 0
    try:
        while at < len(pages):
            present, at, end = _page(pages, at, rows - len(sizes), depth)
            for is_present in present:
                size = NULL
                if is_present:
                    (size,) = _length_at(pages, at)
                    at += LENGTH_BYTES + size
                offsets.append(at - size)
                sizes.append(size)
            if at != end:
                raise BadParquet("has a page whose values do not fill it")
    except struct.error:
        raise BadParquet("has a page that makes no sense") from None
    if len(sizes) != rows:
        raise BadParquet(f"has pages of {len(sizes):,} rows, where its index has {rows:,}")
    return offsets, sizes


def _page(pages: Bytes, at: int, most: int, depth: int) -> tuple[list[bool], int, int]:
    """Which of a page's rows have a value, where the first lies, and where the page ends."""
    header, at = read_header(pages, at)
    first, end = at + header.level_bytes, at + header.stored_size
    if end > len(pages) or header.values > most:
        raise BadParquet("has a page that is longer than its index says")
    header.verify(pages[at:end])
    if header.encoding != PLAIN or header.kind == DICTIONARY_PAGE:
        raise BadParquet("has a page that is not plain, though its footer says so")
    if not (depth and header.may_have_nulls):
        return [True] * header.values, first, end
    if header.kind == DATA_PAGE:
        at, first = at + LENGTH_BYTES, at + LENGTH_BYTES + _length_at(pages, at)[0]
    return presence(pages[at:first], header.values, depth).tolist(), first, end
