"""A shard's index: where each sample's members lie. docs/formats.md describes the bytes.

Samples are kept in pages that are read and checked one by one, so that a rank holds only those
that its order is passing through, however large the shard.
"""

import hashlib
import json
import struct
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from .grouping import Sample

VERSION = 1
PAGE_SAMPLES = 1024
EDGE_BYTES = 4096

_MAGIC = b"SLINDEX\0"
_PREAMBLE = struct.Struct("<8sIII")  # magic, version, the summary's length, its CRC-32
_MAX_PAGE_BYTES = 2**30


class BadIndex(Exception):
    """An index or manifest that cannot be read. The message follows its name."""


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


@dataclass(frozen=True)
class Page:
    """The keys and members of consecutive samples. Each has `counts` members, listed in order."""

    joined_keys: bytes  # each followed by a zero byte
    counts: NDArray[np.int64]
    extensions: NDArray[np.int64]
    offsets: NDArray[np.int64]
    sizes: NDArray[np.int64]

    @property
    def keys(self) -> list[bytes]:
        return self.joined_keys.split(b"\0")[:-1]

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
    digest = hashlib.sha256(json.dumps([shard_size, edges, extensions]).encode())
    pages = []
    for start in range(0, len(samples), PAGE_SAMPLES):
        some = samples[start : start + PAGE_SAMPLES]
        rows = [
            (codes[e], *place) for sample in some for e, place in sorted(sample.members.items())
        ]
        code, offset, size = np.array(rows, np.int64).reshape(-1, 3).T
        counts = [len(sample.members) for sample in some]
        numbers = np.concatenate([counts, code, np.diff(offset, prepend=0), size]).astype("<i8")
        raw = numbers.tobytes() + b"\0".join(sample.key for sample in some)
        digest.update(raw)
        pages.append(zlib.compress(raw))
    summary = Summary(
        shard_size,
        len(samples),
        tuple(extensions),
        last_header,
        edges,
        digest.hexdigest()[:32],
        tuple(accumulate(map(len, pages))),
        tuple(faults),
        ignored,
        returned,
        broken_at,
    )
    fields = asdict(summary)
    if not returned and broken_at is None:
        del fields["returned"], fields["broken_at"]
    text = json.dumps(fields, separators=(",", ":")).encode()
    return b"".join([_PREAMBLE.pack(_MAGIC, VERSION, len(text), zlib.crc32(text)), text, *pages])


def head_size(start: bytes | bytearray) -> int:
    """How many bytes `decode_summary` needs, going by the first few. The pages follow them."""
    if len(start) < _PREAMBLE.size or not start.startswith(_MAGIC):
        raise BadIndex("is not a streamloader index")
    _, version, length, _ = _PREAMBLE.unpack_from(start)
    if version != VERSION:
        raise BadIndex(f"has format version {version}, which needs a newer streamloader")
    return _PREAMBLE.size + int(length)


def decode_summary(head: bytes | bytearray) -> Summary:
    text = head[_PREAMBLE.size : head_size(head)]
    try:
        if zlib.crc32(text) != _PREAMBLE.unpack_from(head)[3]:
            raise ValueError
        fields = json.loads(text)
        for name in ("extensions", "page_ends", "faults"):
            fields[name] = tuple(fields[name])
        summary = Summary(**fields)
        if len(summary.page_ends) != -(-summary.samples // PAGE_SAMPLES):
            raise ValueError
    except (ValueError, TypeError, KeyError):
        raise BadIndex("is damaged") from None
    return summary


def page_span(summary: Summary, number: int) -> tuple[int, int]:
    """A page's offset from the end of the head, and its length."""
    start = summary.page_ends[number - 1] if number else 0
    return start, summary.page_ends[number] - start


def decode_page(summary: Summary, number: int, packed: bytes | bytearray) -> Page:
    samples = min(PAGE_SAMPLES, summary.samples - number * PAGE_SAMPLES)
    try:
        unpacker = zlib.decompressobj()
        raw = unpacker.decompress(packed, _MAX_PAGE_BYTES)
        counts = np.frombuffer(raw, "<i8", samples)
        if not unpacker.eof or counts.min() < 0:
            raise ValueError
        members = int(counts.sum())
        code, step, size = np.frombuffer(raw, "<i8", 3 * members, 8 * samples).reshape(3, members)
        page = Page(raw[8 * (samples + 3 * members) :] + b"\0", counts, code, step.cumsum(), size)
        sound = (code >= 0) & (code < len(summary.extensions)) & (page.offsets >= 0)
        sound &= (size >= 0) & (size <= summary.shard_size - page.offsets)
        if page.joined_keys.count(b"\0") != samples or not sound.all():
            raise ValueError
    except (ValueError, OverflowError, zlib.error):
        raise BadIndex("is damaged") from None
    return page
