"""The maps of a tar's sparse members, which say where the stored bytes go among the holes."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .parts import Part, chunks

MAX_EXTENTS = 2**20

_HOLE = memoryview(bytes(2**16))
_MAX_DIGITS = 19


class BadMap(Exception):
    """A map that cannot be followed. The message says what the tar has in its place."""


class SparseMap(NamedTuple):
    """A sparse member's real size, and the stretches of it that are stored."""

    size: int
    extents: "array[int]"  # an offset and a length for each, in order

    def filled(self, stored: Iterable[memoryview]) -> Iterator[memoryview]:
        """The member's content in pieces, given what is stored of it."""
        pieces, piece, position = iter(stored), _HOLE[:0], 0
        for offset, length in zip(self.extents[::2], self.extents[1::2], strict=True):
            yield from _zeros(offset - position)
            position = offset + length
            while length:
                piece = piece or next(pieces)
                yield (part := piece[:length])
                piece, length = piece[len(part) :], length - len(part)
        yield from _zeros(self.size - position)


@dataclass(frozen=True)
class Filled:
    """A sparse member's content, as a `Deferred` part."""

    holes: SparseMap
    stored: Sequence[Part]

    def __len__(self) -> int:
        return self.holes.size

    def chunks(self) -> Iterator[memoryview]:
        return self.holes.filled(chunks(self.stored))


class MapReader:
    """Collects a map's numbers, from headers or from the lines before a member's data."""

    def __init__(self) -> None:
        self._numbers = array("q")
        self._lines_left: int | None = None
        self._line = b""

    def add(self, number: int) -> None:
        if len(self._numbers) == 2 * MAX_EXTENTS:
            raise _too_many()
        if number >= 2**62:
            raise BadMap("a malformed sparse map")
        self._numbers.append(number)

    def add_text(self, text: bytes) -> None:
        self.add(_decimal(text))

    def add_lines(self, block: bytes) -> bool:
        """Takes a block of a count and that many pairs, a number to a line. Tells if it goes on."""
        *lines, self._line = (self._line + block).split(b"\n")
        for line in lines:
            if self._lines_left is None:
                self._lines_left = 2 * _decimal(line)
                if self._lines_left > 2 * MAX_EXTENTS:
                    raise _too_many()
            elif self._lines_left:
                self.add_text(line)
                self._lines_left -= 1
        if self._lines_left != 0 and len(self._line) > _MAX_DIGITS:
            raise BadMap("a malformed sparse map")
        return self._lines_left != 0

    def finish(self, size: int, stored: int) -> SparseMap:
        """The map of a member of `size` bytes, of which `stored` are in the tar."""
        if len(self._numbers) % 2:
            raise BadMap("a malformed sparse map")
        extents, end = array("q"), 0
        for offset, length in zip(self._numbers[::2], self._numbers[1::2], strict=True):
            if length:
                if offset < end:
                    raise BadMap("a sparse map that is out of order")
                extents.extend((offset, length))
                end = offset + length
        if end > size or sum(extents[1::2]) != stored:
            raise BadMap("a sparse map that does not fit its member")
        return SparseMap(size, extents)


def _zeros(count: int) -> Iterator[memoryview]:
    for left in range(count, 0, -len(_HOLE)):
        yield _HOLE[:left]


def _decimal(text: bytes) -> int:
    if not text.isdigit() or len(text) > _MAX_DIGITS:
        raise BadMap("a malformed sparse map")
    return int(text)


def _too_many() -> BadMap:
    return BadMap(f"a sparse member in more than the limit of {MAX_EXTENTS:,} stretches")
