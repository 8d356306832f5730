"""TFRecord's framing, and DALI's index of it.

A record is its payload's length (8 bytes), a checksum of that (4), the payload, and a checksum of
that (4), all little-endian.
"""

import io
import struct
from array import array

import google_crc32c

from streamloader.formats.archives import tar
from streamloader.formats.lists.typed_text import BadText, text_of

HEAD_BYTES = 12
FRAME_BYTES = 16
MAX_RECORDS = 10**8  # in one file

_HEAD = struct.Struct("<QI")
_MASK_DELTA = 0xA282EAD8
_BEYOND_ANY_FILE = 2**62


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

    Call `scan` with bytes that take in `HEAD_BYTES` from `position` on, and `finish` at the end.
    """

    def __init__(self) -> None:
        self.bounds = array("q", [0])  # where each record begins, and where the last one ends
        self.damage = ""  # follows the file's name

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def position(self) -> int:
        return self.bounds[-1]

    def scan(self, data: bytes, base: int) -> None:
        """Takes the file's bytes from `base` on."""
        at = self.position - base
        while at + HEAD_BYTES <= len(data):
            if (size := record_size(data[at : at + HEAD_BYTES])) is None:
                self.damage = self._why(data[at:])
                return
            at += min(size, _BEYOND_ANY_FILE)
            self.bounds.append(base + at)
        if len(self) > MAX_RECORDS:
            raise BadRecord(f"has over {MAX_RECORDS:,} records, which is the limit. Split it")

    def finish(self, size: int, damage: str = "") -> None:
        """Ends a file of `size` bytes, to which any `damage` has cut it."""
        if self.position > size:
            self.bounds.pop()
        self.damage = self.damage or damage
        if self.position < size and not self.damage:
            self.damage = f"ends inside {self._where}: the file is cut short. Copy it again"

    @property
    def _where(self) -> str:
        return f"record {len(self):,}, at byte {self.position:,}"

    def _why(self, head: bytes) -> str:
        if self.position:
            return f"has a damaged length in {self._where}, so the rest is lost. Copy it again"
        if kind := tar.compression(head):
            return f"is compressed with {kind}, and not once with gzip or zlib. Decompress it"
        return "does not begin with a TFRecord. Leave it out"


def parse_index(content: bytes | bytearray, size: int) -> "array[int]":
    """The bounds in DALI's `offset size` lines, which must cover a file of `size` bytes exactly."""
    try:
        lines = io.StringIO(text_of(content), newline=None)
    except BadText:
        raise BadRecord("is not DALI's index of a TFRecord file, which is text") from None
    bounds = array("q", [0])
    for number, line in enumerate(lines, 1):
        if not (words := line.split(maxsplit=2)):
            continue
        if len(words) != 2 or not all(w.isascii() and w.isdigit() and len(w) < 19 for w in words):
            raise BadRecord(f"is not DALI's index of a TFRecord file, at line {number}")
        if int(words[0]) != bounds[-1] or int(words[1]) < FRAME_BYTES:
            raise BadRecord(f"has a gap or an overlap at line {number}")
        bounds.append(bounds[-1] + int(words[1]))
    if bounds[-1] != size:
        raise BadRecord(f"covers {bounds[-1]:,} bytes, and its file has {size:,}")
    return bounds
