"""The stated lengths of WAV, AIFF and NIST SPHERE files, which libsndfile does not hold them to."""

import re

from .framing import BadMedia, cut_short
from .tags import TAGS

_LARGEST = 2**32 - 1
# What programs that write to a pipe put for a size: about the largest signed or unsigned number.
_UNKNOWN = range(0x7FFF0000, 0x80001000), range(0xFFFF0000, 2**32)
_SOX_AIFF = range(0x7EFFF000, 0x7F001000)
_MOST_CHUNKS = 1024
_CHUNK_NAME = re.compile(rb"(?!RIFF)[ -~]{4}")
_MOST_JUNK = 1024  # bytes after a whole file, such as those that an upload leaves


def whole_wav(data: bytes) -> bytes:
    """The file, with its true size if it was written to a pipe. A cut one is `BadMedia`."""
    at, block, long_size = 12, 1, 0
    for _ in range(_MOST_CHUNKS):
        if at + 8 > len(data):
            raise cut_short(len(data), at + 8)
        name, size, at = data[at : at + 4], _number(data, at + 4, 4), at + 8
        if name == b"data":
            break
        if name == b"fmt ":
            block = max(_number(data, at + 12, 2), 1)
        elif name == b"ds64":
            long_size = _number(data, at + 8, 8)
        at += size + size % 2
    else:
        raise BadMedia(f"is damaged: there is no sound in its first {_MOST_CHUNKS:,} chunks")
    left = len(data) - at
    is_unset = size == 0 and _number(data, 4, 4) + 8 != len(data)
    if long_size or not (is_unset or any(size in sizes for sizes in _UNKNOWN)):
        if (size := long_size or size) > left:
            raise cut_short(len(data), at + size)
        if _has_more_sound(data, at + size):
            raise BadMedia(
                f"has {left - size:,} bytes after its sound that are no chunk: its header is "
                "damaged or out of date, or it is several files end to end"
            )
        return data
    is_padded = block % 2 == 1 and left % 2 == 0 and left % block == 1
    if left % block and not is_padded:
        raise cut_short(len(data), len(data) + -left % block)
    if len(data) > _LARGEST:
        raise BadMedia("states no length, and is over the limit of 4 GiB for such a WAV")
    sizes = [size.to_bytes(4, "little") for size in (len(data) - 8, left)]
    return b"".join([b"RIFF", sizes[0], data[8 : at - 4], sizes[1], memoryview(data)[at:]])


def _has_more_sound(data: bytes, end: int) -> bool:
    """Whether what follows a WAV's sound, which ends at `end`, may be more of it."""
    if _number(data, 4, 4) + 8 <= end + 1 and len(data) - end <= _MOST_JUNK:
        return False
    for at in (end, end + end % 2):  # the byte that makes its length even is often left out
        is_chunk = _CHUNK_NAME.match(data, at) and at + _number(data, at + 4, 4) <= len(data)
        if is_chunk or data.startswith((b"LIST", b"id3 ", *TAGS), at):
            return False
    return bool(data[end + end % 2 :].strip(b"\0"))


def aiff_frames(data: bytes) -> int:
    """The frames that it states, or 0 if it was written to a pipe. A cut one is `BadMedia`."""
    size, at = int.from_bytes(data[4:8]), 12
    if not size or any(size in sizes for sizes in (*_UNKNOWN, _SOX_AIFF)):
        return 0
    # The byte that makes its length even is often left out.
    if size + 7 > len(data):
        raise cut_short(len(data), size + 8)
    for _ in range(_MOST_CHUNKS):
        if at >= len(data) or data.startswith(b"COMM", at):
            break
        size = int.from_bytes(data[at + 4 : at + 8])
        at += 8 + size + size % 2
    return int.from_bytes(data[at + 10 : at + 14])


def sphere_frames(data: bytes) -> int:
    """The frames that it states, or 0 if it was written to a pipe."""
    head = data[:1024]
    if b"embedded-" in head:
        raise BadMedia("is a compressed SPHERE file. Convert it with sph2pipe")
    stated_size = re.match(rb"NIST_1A\s+(\d{1,9})", head)
    if not stated_size or b"end_head" not in data[: int(stated_size[1])]:
        raise BadMedia("is cut short or damaged in its header")
    found = re.search(rb"sample_count -\w+ (\d{1,18})", head)
    return int(found[1]) if found else 0


def _number(data: bytes, at: int, width: int) -> int:
    return int.from_bytes(data[at : at + width], "little")
