"""The pages of an Ogg file. Decoders pass over a damaged page, and stop at a cut, in silence."""

import struct
import zlib

from .framing import BadMedia, cut_short, damaged_at

_PAGE = struct.Struct("<4sxB8xIIIB")
_FIRST, _LAST = 2, 4
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_ONES = 2**32 - 1


def checked_streams(data: bytes) -> int:
    """How many streams the file has. Raises `BadMedia` unless all are whole."""
    at, streams = 0, 0
    expected: dict[int, int] = {}  # the next page of each stream that has not ended
    while data.startswith(b"OggS", at):
        if (table := at + _PAGE.size) > len(data):
            raise cut_short(len(data), table)
        _, flags, stream, number, _, segments = _PAGE.unpack_from(data, at)
        if (end := table + segments + sum(data[table : table + segments])) > len(data):
            raise cut_short(len(data), end)
        if not _sums_up(data[at:end]) or expected.get(stream, number) != number:
            raise damaged_at(at)
        if streams and not expected:
            raise BadMedia("is several Ogg files end to end. Part them, or encode them as one")
        streams += bool(flags & _FIRST)
        expected[stream], at = number + 1, end
        if flags & _LAST:
            del expected[stream]
    if expected:
        raise BadMedia(
            f"is cut short or damaged at byte {at:,}: its stream has no last page. If it was "
            "recorded so, copy it with `ffmpeg -c copy`"
        )
    return streams


def _sums_up(page: bytes) -> bool:
    """Whether its checksum is right. That is zlib's, with the bits of each byte in reverse."""
    page = page.translate(_MIRRORED)
    total = zlib.crc32(page[:22] + bytes(4) + page[26:], _ONES) ^ _ONES
    return total == int.from_bytes(page[22:26])
