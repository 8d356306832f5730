"""A shard's index: where each sample's members lie. docs/formats.md describes the bytes.

Samples are kept in pages that are read and checked one by one, so that a rank holds only those
that its order is passing through, however large the shard.
"""

import contextlib
import hashlib
import json
import struct
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .archives.grouping import Sample
from .archives.tar import BLOCK, MAX_NAME_BYTES
from .records.deflate import WINDOW_BYTES, Restart

# Version 2 lists hard links and sparse members, and counts less as damage. The index of a sound
# shard that has neither is still written as version 1. Version 3 is for compressed files alone.
VERSION = 3
PAGE_SAMPLES = 1024
EDGE_BYTES = 4096
RECORD = "record"  # the one extension of a TFRecord file
LINE = "line"  # and that of a JSONL file

_MAGIC = b"SLINDEX\0"
_PREAMBLE = struct.Struct("<8sIII")  # magic, version, the summary's length, its CRC-32
_MAX_SUMMARY_BYTES = 2**28
_MAX_PAGE_MEMBERS = 2**24
_MAX_PAGE_BYTES = 2**28  # as it is stored


class BadIndex(Exception):
    """An index or manifest that cannot be read. The message follows its name."""


class TooNew(BadIndex):
    """An index or manifest of a later release."""

    def __init__(self, version: int) -> None:
        super().__init__(f"has format version {version}, which needs a newer streamloader")


@dataclass(frozen=True)
class Summary:
    """What an index says of its shard as a whole, and where its pages lie."""

    shard_size: int
    samples: int
    extensions: tuple[str, ...]
    last_header: int  # offset of the header of the shard's last member, or just before damage
    edges: str  # see edge_hash
    digest: str  # of all that the index says
    page_ends: tuple[int, ...]  # counted from the end of the summary
    faults: tuple[str, ...]  # what is wrong with the shard; the index leaves out those samples
    ignored: str  # members that belong to no sample, in words
    returned: str = ""  # a key that is two samples, in words
    broken_at: int | None = None  # from where on damage makes the shard unreadable
    version: int = 1  # from the preamble
    compression: str = ""  # if so, all offsets and sizes count in unpacked bytes
    restarts: Sequence[int] = ()  # for each: its offset, its bit, and where its window ends

    @property
    def size(self) -> int:
        """Of the pages and windows."""
        return (self.restarts or self.page_ends or (0,))[-1]


class Packing(NamedTuple):
    """How a file is compressed, and its restarts, each with its window compressed by zlib."""

    compression: str
    restarts: Sequence[Restart]


class Span(NamedTuple):
    """Where a member's bytes lie."""

    offset: int
    size: int  # as it is stored
    headers: tuple[int, int] | None  # the offset and size of its own, if it is indirect

    @property
    def is_sparse(self) -> bool:
        """A hard link's own headers lie after its bytes, and a sparse member's before."""
        return self.headers is not None and self.headers[0] < self.offset


@dataclass(frozen=True)
class Page:
    """The keys and members of consecutive samples. Each has `counts` members, listed in order."""

    joined_keys: bytes  # each followed by a zero byte
    counts: NDArray[np.int64]
    extensions: NDArray[np.int64]
    offsets: NDArray[np.int64]
    sizes: NDArray[np.int64]
    # For each hard link and sparse member: its number here, and its own headers' offset and size.
    indirect: NDArray[np.int64]

    @property
    def keys(self) -> list[bytes]:
        return self.joined_keys.split(b"\0")[:-1]

    def samples(self, extensions: Sequence[str]) -> Iterator[tuple[bytes, dict[str, Span]]]:
        """Each sample's key, and its members by extension."""
        own = {number: (start, size) for number, start, size in self.indirect.tolist()}
        members = enumerate(np.stack([self.extensions, self.offsets, self.sizes], 1).tolist())
        for key, count in zip(self.keys, self.counts.tolist(), strict=True):
            mine = islice(members, count)
            yield key, {extensions[e]: Span(at, size, own.get(n)) for n, (e, at, size) in mine}

    def key_array(self) -> NDArray[np.bytes_]:
        """The keys as an array. Those that are equally long, as most are, need no splitting."""
        count, joined = len(self.counts), self.joined_keys
        width, rest = divmod(len(joined), count)
        if not rest and joined[width - 1 :: width] == bytes(count):
            return np.frombuffer(joined, f"S{width}")
        # Rounded up, so that most pages agree on it.
        keys = self.keys
        return np.array(keys, f"S{max(map(len, keys)) // 8 * 8 + 8}")


def edge_hash(first: bytes | bytearray, last: bytes | bytearray) -> str:
    """A hash of EDGE_BYTES at a shard's start and at its last header: cheap proof of an index."""
    return hashlib.sha256(bytes(first) + bytes(last)).hexdigest()[:32]


def encode(
    samples: Sequence[Sample],
    shard_size: int,
    last_header: int,
    edges: str,
    faults: Sequence[str] = (),
    ignored: str = "",
    returned: str = "",
    broken_at: int | None = None,
) -> bytes:
    extensions = sorted({extension for sample in samples for extension in sample.members})
    codes = {extension: code for code, extension in enumerate(extensions)}

    def pages() -> Iterator[tuple[bytes, bytes]]:
        for start in range(0, len(samples), PAGE_SAMPLES):
            some = samples[start : start + PAGE_SAMPLES]
            rows = [(codes[e], *place) for s in some for e, place in sorted(s.members.items())]
            code, offset, size = np.array(rows, np.int64).reshape(-1, 3).T
            counts, keys = [len(s.members) for s in some], (s.key for s in some)
            yield _indirect(some) if version > 1 else b"", _page(counts, code, offset, size, keys)

    version = 2 if faults or any(s.indirect for s in samples) else 1
    facts = shard_size, len(samples), tuple(extensions), last_header, edges
    notes = tuple(faults), ignored, returned, broken_at
    return _assembled(Summary(*facts, "", (), *notes, version), pages())


def encode_records(
    bounds: Sequence[int], size: int, edges: str, damage: str = "", packing: Packing | None = None
) -> bytes:
    """The index of a file whose samples lie between `bounds`, and each are one `RECORD`."""
    count, version = len(bounds) - 1, 3 if packing else 2 if damage else 1

    def pages() -> Iterator[tuple[bytes, bytes]]:
        for start in range(0, count, PAGE_SAMPLES):
            some = np.array(bounds[start : start + PAGE_SAMPLES + 1], np.int64)
            ones = np.ones(len(some) - 1, np.int64)
            keys = (b"%d" % number for number in range(start, start + len(ones)))
            lead = _indirect([]) if version > 1 else b""
            yield lead, _page(ones, ones - 1, some[:-1], np.diff(some), keys)

    facts = size, count, (RECORD,) if count else (), bounds[-2] if count else 0, edges
    summary = Summary(*facts, "", (), (damage,) if damage else (), "", version=version)
    return _assembled(summary, pages(), packing)


def encode_lines(
    lines: NDArray[np.int64], size: int, checksum: str, damage: str, stopped_at: int
) -> bytes:
    """The index of a file whose samples are each one `LINE`.

    Args:
        lines: Three rows: each one's offset, its size, and the blank lines before it, which are
            stored as its key.
    """
    count, version = lines.shape[1], 2 if damage else 1

    def pages() -> Iterator[tuple[bytes, bytes]]:
        for start in range(0, count, PAGE_SAMPLES):
            offsets, sizes, blanks = lines[:, start : start + PAGE_SAMPLES]
            ones = np.ones(len(sizes), np.int64)
            keys = [b"%d" % n for n in blanks.tolist()] if blanks[-1] else [b"0"] * len(sizes)
            yield _indirect([]) if damage else b"", _page(ones, ones - 1, offsets, sizes, keys)

    facts = size, count, (LINE,) if count else (), 0, checksum
    faults, broken_at = ((damage,), stopped_at) if damage else ((), None)
    return _assembled(Summary(*facts, "", (), faults, "", "", broken_at, version), pages())


def _page(
    counts: ArrayLike, codes: ArrayLike, offsets: ArrayLike, sizes: ArrayLike, keys: Iterable[bytes]
) -> bytes:
    numbers = np.concatenate([counts, codes, np.diff(offsets, prepend=0), sizes])
    return bytes(numbers.astype("<i8").tobytes()) + b"\0".join(keys)


def _assembled(
    summary: Summary, pages: Iterable[tuple[bytes, bytes]], packing: Packing | None = None
) -> bytes:
    """An index, from a summary that lacks its digest and its ends, and each page's two parts."""
    facts = [summary.shard_size, summary.edges, summary.extensions]
    digest, parts = hashlib.sha256(json.dumps(facts).encode()), []
    for indirect, raw in pages:
        digest.update(raw)
        parts.append(zlib.compress(indirect + raw))
    ends = tuple(accumulate(map(len, parts)))
    fields = asdict(replace(summary, digest=digest.hexdigest()[:32], page_ends=ends))
    del fields["version"], fields["compression"], fields["restarts"]
    if not summary.returned and summary.broken_at is None:
        del fields["returned"], fields["broken_at"]
    if packing:
        end, fields["compression"], fields["restarts"] = (0, *ends)[-1], packing.compression, []
        for offset, bit, window in packing.restarts:
            fields["restarts"] += offset, bit, (end := end + len(window))
            parts.append(window)
    text = json.dumps(fields, separators=(",", ":")).encode()
    preamble = _PREAMBLE.pack(_MAGIC, summary.version, len(text), zlib.crc32(text))
    return b"".join([preamble, text, *parts])


def _indirect(samples: Sequence[Sample]) -> bytes:
    """How a page of version 2 begins. The digest leaves it out, so that both versions agree."""
    members = (sample.indirect.get(e) for sample in samples for e in sorted(sample.members))
    rows = [(n, own.start, own.offset - own.start) for n, own in enumerate(members) if own]
    return np.array([len(rows), *(number for row in rows for number in row)], "<i8").tobytes()


def head_size(start: bytes | bytearray) -> int:
    """How many bytes `decode_summary` needs, going by the first few. The pages follow them."""
    if len(start) < _PREAMBLE.size or not start.startswith(_MAGIC):
        raise BadIndex("is not a streamloader index")
    _, version, length, _ = _PREAMBLE.unpack_from(start)
    if not 1 <= version <= VERSION:
        raise TooNew(version)
    if length > _MAX_SUMMARY_BYTES:
        raise BadIndex(f"has a summary of {length:,} bytes, over the limit of 256 MiB")
    return _PREAMBLE.size + int(length)


def decode_summary(head: bytes | bytearray) -> Summary:
    text = head[_PREAMBLE.size : head_size(head)]
    try:
        if zlib.crc32(text) != _PREAMBLE.unpack_from(head)[3]:
            raise ValueError
        fields = json.loads(text)
        for name in ("extensions", "page_ends", "faults"):
            fields[name] = tuple(fields[name])
        if "restarts" in fields:
            fields["restarts"] = array("q", fields["restarts"])  # since a dataset has very many
        summary = Summary(**fields, version=_PREAMBLE.unpack_from(head)[1])
        _check(summary)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise BadIndex("is damaged") from None
    return summary


def _check(s: Summary) -> None:
    """Raises ValueError unless a summary's types and numbers are possible ones."""
    numbers = s.shard_size, s.samples, s.last_header, s.broken_at or 0, *s.page_ends
    texts = s.edges, s.digest, s.ignored, s.returned, *s.extensions, *s.faults
    ends = pairwise((0, *s.page_ends, *s.restarts[2::3]))
    if not (
        all(type(number) is int and 0 <= number < 2**46 for number in numbers)
        and all(type(text) is str for text in texts)
        and len(s.page_ends) == -(-s.samples // PAGE_SAMPLES)
        and all(0 < end - start <= _MAX_PAGE_BYTES for start, end in ends)
        and s.compression in ("", "gzip", "zlib")
        and len(s.restarts) % 3 == 0
    ):
        raise ValueError


def window_span(summary: Summary, number: int) -> tuple[int, int]:
    """The offset of a restart's window from the end of the head, and its length."""
    start = summary.restarts[3 * number - 1] if number else (0, *summary.page_ends[-1:])[-1]
    return start, summary.restarts[3 * number + 2] - start


def decode_window(packed: bytes | bytearray) -> bytes:
    unpacker = zlib.decompressobj()
    with contextlib.suppress(zlib.error):
        window = unpacker.decompress(packed, WINDOW_BYTES + 1)
        if unpacker.eof:
            return window
    raise BadIndex("is damaged")


def page_span(summary: Summary, number: int) -> tuple[int, int]:
    """A page's offset from the end of the head, and its length."""
    start = summary.page_ends[number - 1] if number else 0
    return start, summary.page_ends[number] - start


def decode_page(summary: Summary, number: int, packed: bytes | bytearray) -> Page:
    page = _unpacked(summary, number, packed)
    code, offsets, size, indirect = page.extensions, page.offsets, page.sizes, page.indirect
    sound = (code >= 0) & (code < len(summary.extensions)) & (offsets >= 0)
    sound &= (size >= 0) & (size <= summary.shard_size - offsets)
    is_indirect_sound = not len(indirect) or (
        indirect.min() >= 0
        and indirect[:, 0].max() < len(code)
        and (indirect[:, 2] <= summary.shard_size - indirect[:, 1]).all()
    )
    if not (sound.all() and is_indirect_sound):
        raise BadIndex("is damaged")
    return page


def decode_keys(summary: Summary, pages: range, packed: bytes | bytearray) -> NDArray[np.bytes_]:
    """The keys of some pages, which lie end to end in `packed`."""
    first, keys = page_span(summary, pages[0])[0], []
    for number in pages:
        start, length = page_span(summary, number)
        page = _unpacked(summary, number, packed[start - first : start - first + length])
        keys.append(page.key_array())
    return np.concatenate(keys)


def _unpacked(summary: Summary, number: int, packed: bytes | bytearray) -> Page:
    """A page whose members' numbers are yet to be checked."""
    samples = min(PAGE_SAMPLES, summary.samples - number * PAGE_SAMPLES)
    # A member of a tar takes at least a header, and a sample of any other file has one member.
    most = min(max(summary.shard_size // BLOCK, samples), _MAX_PAGE_MEMBERS)
    unpacker = zlib.decompressobj()

    def numbers(count: int, limit: int) -> NDArray[np.int64]:
        """The next ones, so that no more is ever unpacked than the page has owned up to."""
        nonlocal packed
        if not 0 <= count <= limit:
            raise ValueError
        if not count:
            return np.empty(0, np.int64)
        raw, packed = unpacker.decompress(packed, 8 * count), unpacker.unconsumed_tail
        return np.frombuffer(raw, "<i8", count)

    try:
        count = int(numbers(1, 1)[0]) if summary.version > 1 else 0
        indirect = numbers(3 * count, 3 * most).reshape(count, 3)
        counts = numbers(samples, samples)
        if not 0 <= counts.min() <= counts.max() <= most:
            raise ValueError
        if (members := int(counts.sum())) > _MAX_PAGE_MEMBERS:
            raise BadIndex(f"has {members:,} members in a page, over the limit of 16,777,216")
        code, step, size = numbers(3 * members, 3 * most).reshape(3, members)
        keys = unpacker.decompress(packed, samples * (MAX_NAME_BYTES + 1)) + b"\0"
        if not unpacker.eof or keys.count(b"\0") != samples:
            raise ValueError
    except (ValueError, OverflowError, zlib.error):
        raise BadIndex("is damaged") from None
    return Page(keys, counts, code, step.cumsum(), size, indirect)
