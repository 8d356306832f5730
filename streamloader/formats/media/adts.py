"""The frames of a bare AAC file, which states no length."""

from .framing import cut_short, damaged_at
from .tags import is_trailer

STARTS = (b"\xff\xf0", b"\xff\xf1", b"\xff\xf8", b"\xff\xf9")
_HEADER = 7


def checked_frames(data: bytes) -> bytes:
    """The frames, without padding or tags. Raises `BadMedia` unless all are whole."""
    at = 0
    while data.startswith(STARTS, at):
        at += max(int.from_bytes(data[at + 3 : at + 6]) >> 5 & 0x1FFF, _HEADER)
    if at > len(data):
        raise cut_short(len(data), at)
    if not is_trailer(data, at):
        raise damaged_at(at)
    return data[:at]
