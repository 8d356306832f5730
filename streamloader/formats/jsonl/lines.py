"""Cuts a file's bytes, which come in order, into the lines that are not blank."""

import bisect
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import google_crc32c
import numpy as np
from numpy.typing import NDArray

try:
    from . import _breaks

    IS_COMPILED = True
except ImportError:  # see setup.py
    IS_COMPILED = False

MAX_LINE_BYTES = 2**28

Part = bytes | memoryview

_NEWLINE, _BRACE = b"\n{"
_BLANK = re.compile(rb"(?:\xef\xbb\xbf)?[ \t\r\n]*+")  # files that are joined keep their BOMs
_OBJECT_FOLLOWS = re.compile(rb"[^\n]*+\n\s*+\{[^\n]*\}[ \t\r]*(?:\n|\Z)")
_ONE_TO_A_LINE = "Put each object on a line of its own, as jq -c does"
_OTHER_FORMATS = {
    rb"\xff\xfe|\xfe\xff|\{\0|\0\{": "is in UTF-16 or UTF-32. Save it as UTF-8",
    rb"\[": f"is a JSON list, and not JSON Lines. {_ONE_TO_A_LINE} with '.[]'",
    rb"\{[ \t\r]*\n": f"is indented JSON, and not JSON Lines. {_ONE_TO_A_LINE}",
    rb"\{[^\r\n]*+(?<=\})\r+\{": "ends its lines with CR alone. Save it with LF or CRLF",
    rb"version https://git-lfs": "is a Git LFS pointer. Fetch its content with git lfs pull",
    rb"<": "is a web page or XML, and not JSON Lines. Download it again",
    rb"PAR1": "is a Parquet file. Read it with sl.parquet",
    rb"PK\x03\x04|\x04\x22\x4d\x18": "is a zip or lz4 file. Unpack it, or use gzip or zstd",
    rb"(?s:.){257}ustar": "is a tar archive. Read it with sl.shards",
}


class NotLines(Exception):
    """A file that cannot be cut into lines from here on. The message follows its name."""


class Parts:
    """Bytes that lie in several parts, which are not copied to be joined."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._views = [memoryview(part) for part in parts]
        self._starts = list(itertools.accumulate(map(len, parts), initial=0))

    def between(self, start: int, end: int) -> Iterator[memoryview]:
        number = bisect.bisect_right(self._starts, start) - 1
        while start < end:
            base = self._starts[number]
            yield self._views[number][start - base : end - base]
            number += 1
            start = self._starts[number]

    def at(self, places: NDArray[np.int64]) -> NDArray[np.uint8]:
        """The byte at each of some places, which ascend."""
        found, cuts = np.empty(len(places), np.uint8), places.searchsorted(self._starts).tolist()
        for view, base, first, stop in zip(self._views, self._starts, cuts, cuts[1:], strict=False):
            if first < stop:
                found[first:stop] = np.frombuffer(view, np.uint8)[places[first:stop] - base]
        return found


@dataclass(frozen=True)
class Lines:
    """Some lines of one file, each with its line break."""

    data: Parts
    starts: NDArray[np.int64]  # in `data`
    sizes: NDArray[np.int64]
    rows: NDArray[np.int64]  # their numbers among those that are not blank, from 0
    blanks: NDArray[np.int64]  # how many blank lines come before each, in all

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, some: slice | NDArray[np.bool_]) -> "Lines":
        arrays = self.starts, self.sizes, self.rows, self.blanks
        return Lines(self.data, *(array[some] for array in arrays))

    def contents(self) -> Iterator[memoryview]:
        """Their bytes, in few pieces."""
        starts, ends = self.starts, self.starts + self.sizes
        gaps = np.flatnonzero(starts[1:] != ends[:-1])
        firsts, lasts = starts[:1].tolist(), ends[gaps].tolist()
        for start, end in zip(
            firsts + starts[gaps + 1].tolist(), lasts + ends[-1:].tolist(), strict=True
        ):
            yield from self.data.between(start, end)


NO_LINES = Lines(Parts([]), *np.empty((4, 0), np.int64))


class Splitter:
    """Finds the lines of one file from `start` on, which so many `row`s and `blanks` precede."""

    def __init__(self, start: int = 0, row: int = 0, blanks: int = 0) -> None:
        self.start, self.row, self.blanks = start, row, blanks  # of the line that is not complete
        self.position = start
        self._pending: list[Part] = []

    def feed(self, parts: Sequence[Part], is_last: bool) -> Lines:
        """The lines that end in these further bytes. Their `data` begins at the earlier `start`."""
        if parts and not self.position:
            _refuse_other_formats(b"".join(parts))
        found = [np.empty(0, np.int64)]
        for part in parts:
            found.append(_line_ends(part) + (self.position - self.start))
            self.position += len(part)
        self._pending += parts
        ends, size = np.concatenate(found), self.position - self.start
        if is_last and size > (ends[-1] if len(ends) else 0):
            ends = np.append(ends, size)
        self._check_length(int(ends[0]) if len(ends) else size)
        if not len(ends):
            return NO_LINES
        data, starts = Parts(self._pending), np.concatenate([[0], ends[:-1]])
        initials = data.at(starts)
        is_kept = initials != _NEWLINE
        for line in np.flatnonzero(is_kept & (initials != _BRACE)).tolist():
            is_kept[line] = not _BLANK.fullmatch(b"".join(data.between(starts[line], ends[line])))
        kept = np.flatnonzero(is_kept)
        rows = np.arange(len(kept))
        lines = Lines(
            data, starts[kept], (ends - starts)[kept], self.row + rows, self.blanks + kept - rows
        )
        self.start += int(ends[-1])
        self._pending = [b"".join(data.between(int(ends[-1]), size))]
        self.row, self.blanks = self.row + len(kept), self.blanks + len(ends) - len(kept)
        return lines

    def _check_length(self, length: int) -> None:
        if length > MAX_LINE_BYTES:
            raise NotLines(
                f"has over 256 MiB in line {self.row + self.blanks + 1:,}, which is the limit. "
                "Split that line into several objects"
            )


def extended(checksum: int, part: Part) -> int:
    """The CRC-32C of a file, with a further part of it."""
    # The library refuses a memoryview, but takes an array.
    return int(google_crc32c.extend(checksum, np.frombuffer(part, np.uint8)))


def _line_ends(part: Part) -> NDArray[np.int64]:
    """The place after each line break."""
    if IS_COMPILED:
        return np.frombuffer(_breaks.line_ends(part), np.int64)
    return np.flatnonzero(np.frombuffer(part, np.uint8) == _NEWLINE) + 1


def _refuse_other_formats(head: bytes) -> None:
    """Raises if a file is plainly something else, and does not just begin with a bad line."""
    blank = _BLANK.match(head)
    start = blank.end() if blank else 0
    for pattern, problem in _OTHER_FORMATS.items():
        if re.compile(pattern).match(head, start) and (
            b"\0" in head[:512] or not _OBJECT_FOLLOWS.match(head, start)
        ):
            raise NotLines(problem)
