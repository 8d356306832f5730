"""TFRecord's framing, and DALI's index of it.

A record is its payload's length (8 bytes), a checksum of that (4), the payload, and a checksum of
that (4), all little-endian.
"""

import struct

import google_crc32c

from .lists.typed_text import BadText, lines_of

HEAD_BYTES = 12
FRAME_BYTES = 16

Span = tuple[int, int]  # the offset and size of a whole record

_HEAD = struct.Struct("<QI")
_MASK_DELTA = 0xA282EAD8


class BadRecord(Exception):
    """A record or index that cannot be read. The message follows its name."""


def checksum(content: bytes) -> int:
    crc: int = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def record_size(head: bytes) -> int | None:
    """The size of the whole record that `head` begins; None if no record begins so."""
    if len(head) < HEAD_BYTES:
        return None
    length, expected = _HEAD.unpack_from(head)
    return int(length) + FRAME_BYTES if checksum(head[:8]) == expected else None


def payload(record: memoryview) -> bytes:
    if record_size(record[:HEAD_BYTES].tobytes()) != len(record):
        raise BadRecord("its length is damaged, or the index is of another file")
    content = record[HEAD_BYTES:-4].tobytes()
    if checksum(content) != int.from_bytes(record[-4:], "little"):
        raise BadRecord("its checksum is wrong. Copy the file again")
    return content


class Scanner:
    """Finds a file's records from their lengths alone.

    Call `scan` with at least `HEAD_BYTES` from `position` on, or all that is left.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self.position = 0
        self.spans: list[Span] = []
        self.damage = ""  # follows the file's name

    @property
    def done(self) -> bool:
        return self.position == self._size

    def scan(self, data: bytes) -> None:
        base = self.position
        while not self.done:
            at, left = self.position, self._size - self.position
            head = data[at - base : at - base + HEAD_BYTES]
            if len(head) < min(HEAD_BYTES, left):
                return
            size = record_size(head)
            if size is None or size > left:
                self.damage, self.position = self._why(head, size), self._size
            else:
                self.spans.append((at, size))
                self.position += size

    def _why(self, head: bytes, size: int | None) -> str:
        where = f"record {len(self.spans):,}, at byte {self.position:,}"
        if size is not None or len(head) < HEAD_BYTES:
            return f"ends inside {where}: the file is cut short. Copy it again"
        if self.position:
            return f"has a damaged length in {where}, so the rest is lost. Copy it again"
        if head.startswith((b"\x1f\x8b", b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")):
            return "is compressed, so it cannot be read at an offset. Decompress it"
        return "does not begin with a TFRecord. Leave it out"


def parse_index(content: bytes | bytearray, size: int) -> list[Span]:
    """Reads DALI's `offset size` lines, which must cover a file of `size` bytes exactly."""
    try:
        lines = lines_of(content)
    except BadText:
        raise BadRecord("is not DALI's index of a TFRecord file, which is text") from None
    spans, end = [], 0
    for number, line in lines:
        words = line.split()
        if len(words) != 2 or not all(w.isascii() and w.isdigit() and len(w) < 19 for w in words):
            raise BadRecord(f"is not DALI's index of a TFRecord file, at line {number}")
        if int(words[0]) != end or int(words[1]) < FRAME_BYTES:
            raise BadRecord(f"has a gap or an overlap at line {number}")
        spans.append((end, int(words[1])))
        end += int(words[1])
    if end != size:
        raise BadRecord(f"covers {end:,} bytes, and its file has {size:,}")
    return spans
