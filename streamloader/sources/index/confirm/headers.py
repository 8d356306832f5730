"""Holds fetched members against the tar headers before them, thousands in one call."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamloader.formats.archives.grouping import split_name
from streamloader.formats.archives.tar import BLOCK, FILE, Member, TarError, TarScanner
from streamloader.order.hashing import Ints
from streamloader.samples.addresses import address_of
from streamloader.samples.gather import gather
from streamloader.samples.table import Samples, Selector

try:
    from . import _headers

    IS_COMPILED = True
except ImportError:  # see setup.py
    IS_COMPILED = False

NAME_BYTES = 100

_SIZE, _SUM, _KIND, _PREFIX = slice(124, 135), slice(148, 156), 156, 345
_ROWS_AT_ONCE = 2048  # whose headers stay in the processor's cache


@dataclass(frozen=True)
class Listed:
    """What an index says of some samples, beyond their table."""

    shard_offsets: Ints  # the members'
    keys: NDArray[np.bytes_]  # empty where the index has no names
    last_headers: Ints  # of each sample's shard
    lead: int  # how many bytes before a member are there to read, unless its shard begins sooner

    def __getitem__(self, rows: slice) -> "Listed":
        return Listed(self.shard_offsets[rows], self.keys[rows], self.last_headers[rows], self.lead)


def lead(longest_name: int, is_ascii: bool) -> int:
    """How many bytes before a member take in the header that has its name."""
    if longest_name < NAME_BYTES and is_ascii:
        return BLOCK
    # An extended header, the name, and a block for other PAX records.
    return 3 * BLOCK + -(-longest_name // BLOCK) * BLOCK


def doubted(samples: Samples, listed: Listed) -> NDArray[np.bool_]:
    """Which members are not what the index says. It blocks, where pages must be read.

    A member passes if a header with a sound checksum, its name and its size stands before it, and
    no zeros run from inside it into the next header. So a block after it must be there to read.
    """
    doubts = _doubted_at_once(samples, listed)
    for row, column in np.argwhere(doubts).tolist() if 1 in doubts.tobytes() else ():
        doubts[row, column] = not any(
            agrees(member, samples, listed, row, column)
            for member in before(samples, listed, row, column)
        )
    return doubts


def parsed(headers: bytes) -> Member | None:
    """The member whose headers these are, if they are sound and hold no more."""
    try:
        member = next(TarScanner().scan(headers, 0), None)
    except TarError:
        return None
    return member if member and member.offset == len(headers) else None


def before(samples: Samples, listed: Listed, row: int, column: int) -> Iterator[Member]:
    """Each reading of the blocks before a member as the headers of a file of its size."""
    view, offset = samples.buffer[row].view, int(samples.offset[row, column])
    for length in range(BLOCK, min(listed.lead, int(listed.shard_offsets[row, column])) + 1, BLOCK):
        member = parsed(bytes(view[offset - length : offset]))
        if member and member.kind == FILE and member.size == samples.size[row, column]:
            yield member


def agrees(member: Member, samples: Samples, listed: Listed, row: int, column: int) -> bool:
    """Whether `member` has the name that is listed, and no zeros run on from inside its bytes."""
    key, extension = split_name(member.name) or (b"", None)
    if listed.keys[row] not in (key, b"") or extension not in samples.selectors[column]:
        return False
    view, offset = samples.buffer[row].view, int(samples.offset[row, column])
    size = int(samples.size[row, column])
    padded = (size + BLOCK - 1) & -BLOCK
    is_followed = (
        size > 0 and listed.shard_offsets[row, column] + padded <= listed.last_headers[row]
    )
    return not is_followed or bool(view[offset + size - 1] or view[offset + padded])


def _doubted_at_once(samples: Samples, listed: Listed) -> NDArray[np.bool_]:
    """The members that are not plainly right, which the tar parser is left to judge."""
    doubts = np.zeros(samples.size.shape, bool)
    if IS_COMPILED:
        columns = (
            _bases(samples),
            samples.offset,
            listed.shard_offsets,
            samples.size,
            listed.last_headers,
        )
        bases, offsets, shard_offsets, sizes, last_headers = map(np.ascontiguousarray, columns)
        names = b"".join(b"\0".join([*_encoded(one), b"/"]) for one in samples.selectors)
        keys = np.ascontiguousarray(listed.keys)
        _headers.doubt(
            bases, offsets, shard_offsets, sizes, last_headers, keys, names, listed.lead, doubts
        )
        return doubts
    for start in range(0, len(samples), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        for column in range(len(samples.selectors)):
            doubts[rows, column] = _doubted_by_numpy(samples[rows], listed[rows], column)
    return doubts


def _encoded(selector: Selector) -> list[bytes]:
    return [one.encode(errors="surrogateescape") for one in selector if "/" not in one]


def _bases(samples: Samples) -> Ints:
    """As `Samples.bases`, with a step for each run of samples that share a buffer."""
    owners = np.frombuffer(samples.buffer.tobytes(), np.intp)
    starts = np.flatnonzero(np.diff(owners, prepend=0))
    found = [b.address or address_of(b.view) for b in samples.buffer[starts].tolist()]
    return np.array(found, np.int64).repeat(np.diff(starts, append=len(owners)))


def _doubted_by_numpy(samples: Samples, listed: Listed, column: int) -> NDArray[np.bool_]:
    """One column's doubts. Only a name that its header has whole, and as it is listed, passes."""
    doubts: NDArray[np.bool_] = samples.size[:, column] >= 0
    rows = np.flatnonzero(doubts & (listed.shard_offsets[:, column] >= BLOCK))
    if not len(rows):
        return doubts
    sizes, data = samples.size[rows, column], (_bases(samples) + samples.offset[:, column])[rows]
    headers = _bytes_at(data - BLOCK, BLOCK)
    total = headers.sum(axis=1, dtype=np.int64) - (headers[:, _SUM] - np.int64(32)).sum(axis=1)
    stated = headers[:, _SUM]
    is_sound = (_octal(stated[:, :6]) == total) | (_octal(stated[:, :7]) == total)
    is_sound &= (_octal(headers[:, _SIZE]) == sizes) & np.isin(headers[:, _KIND], (0, ord("0")))
    is_sound &= (headers[:, _PREFIX] == 0) & (headers[:, NAME_BYTES - 1] == 0)
    names = headers[:, :NAME_BYTES].copy().view(f"S{NAME_BYTES}")[:, 0]
    is_named = np.zeros(len(rows), bool)
    for extension in _encoded(samples.selectors[column]):
        for spelling in (extension, extension.upper()):
            is_named |= names == np.char.add(listed.keys[rows], b"." + spelling)
    padded = (sizes + BLOCK - 1) & -BLOCK
    is_followed = (sizes > 0) & (
        listed.shard_offsets[rows, column] + padded <= listed.last_headers[rows]
    )
    following = _bytes_at(np.where(is_followed, data + padded, data - BLOCK), 1)
    is_zeroed = is_followed & ((following | _bytes_at(data + sizes - 1, 1))[:, 0] == 0)
    doubts[rows] = ~(is_sound & is_named) | is_zeroed
    return doubts


def _bytes_at(addresses: Ints, count: int) -> NDArray[np.uint8]:
    found = np.empty((len(addresses), count), np.uint8)
    gather(addresses, found.dtype, (1,), found)
    return found


def _octal(fields: NDArray[np.uint8]) -> NDArray[Any]:
    """The number in each row, or -1 if it has anything but octal digits."""
    digits = fields - np.uint8(ord("0"))
    numbers = digits @ 8 ** np.arange(fields.shape[1])[::-1]
    return np.where((digits < 8).all(axis=1), numbers, -1)
