"""The frames of an MP3 file, which need not state its length."""

import functools
import re
from typing import NamedTuple

from .framing import BadMedia, cut_short, damaged_at
from .tags import TAGS, after_tags, is_trailer

_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_KILOBITS_AT_LOW_RATES = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_RATES = (44_100, 48_000, 32_000, 0)
_RATE_DIVISORS = {3: 1, 2: 2, 0: 4}  # of MPEG-1, 2 and 2.5
_SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_MOST_JUNK = 2**16  # bytes that are searched for a frame
_MOST_WALKED = 2**22  # a longer file is taken at its word, if it has the size that it states
_MOST_TRIMMED = 2 * 4095  # samples, at the start and the end
_LIKE_LAME = re.compile(rb"LAME|Lav[cf]")  # the encoders that do not count the frame of the count


class Frames(NamedTuple):
    """Where a file's sound lies, and how long it is."""

    start: int
    end: int
    samples: int | None  # None if the first frame states that rightly
    least: int  # samples, if it trims as many as it can
    overstated: int = 0  # samples that the first frame states for itself, though it has none


class _Header(NamedTuple):
    size: int
    samples: int
    rate: int


def first_frame(data: bytes, at: int) -> int | None:
    """Where frames begin at or soon after `at`. One alone may be chance."""
    for found in _SYNC.finditer(data, at, at + _MOST_JUNK):
        end, run = found.start(), 0
        while run < 3 and (header := _header(data[end : end + 3])):
            end, run = end + header.size, run + 1
        if run == 3 or (run and found.start() == at and end >= len(data)):
            return found.start()
    return None


def checked_frames(data: bytes, start: int) -> Frames:
    """The frames from `start` on. Raises `BadMedia` if they are cut, or broken off."""
    stated_count, stated_size = _stated(data, start)
    end, first = start + stated_size, _header(data[start : start + 3])
    least = (stated_count - 1) * first.samples - _MOST_TRIMMED if first else 0
    is_like_lame = _LIKE_LAME.search(data, start, start + (first.size if first else 0))
    if is_like_lame and stated_count and stated_size and end == len(data) > _MOST_WALKED:
        return Frames(start, end, None, least)
    at, end, count, samples, headers = start, start, 0, 0, set()
    while True:
        if header := _header(data[at : at + 3]):
            at = end = at + header.size
            count, samples = count + 1, samples + header.samples
            headers.add(header)
        elif data.startswith(TAGS, at) and (more := _after_joint(data, at)):
            at = more
        else:
            break
    if end > len(data) or data[end:] == b"\xff" or _SYNC.fullmatch(data, end):
        raise cut_short(len(data), max(end, len(data) + 1))
    if not data.startswith(TAGS, at) and _has_frames(data, at):
        raise damaged_at(at)
    if count < stated_count:
        raise BadMedia(f"is cut short: it has {count:,} of its {stated_count:,} frames")
    if len({header.rate for header in headers}) > 1:
        raise BadMedia("changes its rate midway")
    if not stated_count:
        _require_no_lost_ends(data, start, at, max(header.size for header in headers))
    # iTunes, Fraunhofer's encoder and GStreamer also count the frame that holds the count.
    if first and count == stated_count:
        if is_like_lame and end - start < stated_size:
            raise cut_short(end, start + stated_size)
        return Frames(start, end, None, least - first.samples, first.samples)
    is_right = stated_count and count <= stated_count + 1
    return Frames(start, end, None if is_right else samples, least)


def _require_no_lost_ends(data: bytes, start: int, end: int, frame_size: int) -> None:
    """With no count to go by, other bytes that have room for a frame may be a hole."""
    # The side information begins with how much of a frame's sound lies in earlier ones.
    side = start + (4 if data[start + 1] & 1 else 6)
    if start >= frame_size and any(data[side : side + 1]) and not data.startswith(b"RIFF"):
        raise BadMedia(
            f"is damaged: its first {start:,} bytes are no tag, and hide frames. If it was "
            "recorded so, copy it with `ffmpeg -c copy`"
        )
    if len(data) - end >= frame_size and not (
        is_trailer(data, end) or data.startswith(b"LIST", end)
    ):
        raise BadMedia(
            f"states no length, and has {len(data) - end:,} bytes after its frames that are no "
            "tag, as an unfinished download has. If they are only padding, copy it with "
            "`ffmpeg -c copy`"
        )


def _after_joint(data: bytes, at: int) -> int | None:
    """Where frames go on after the tags at `at`, as they do in files that were joined."""
    return first_frame(data, after_tags(data, at + 128 if data.startswith(b"TAG", at) else at))


def _has_frames(data: bytes, at: int) -> bool:
    return any(first_frame(data, n) is not None for n in range(at, len(data), _MOST_JUNK - 1))


def _stated(data: bytes, start: int) -> tuple[int, int]:
    """The frames and bytes that a Xing header gives. Each is 0 if it does not."""
    found = re.search(rb"(?s)(?:Xing|Info)\0\0\0(.)(.{4})(.{4})", data[start + 13 : start + 54])
    if not found or not found[1][0] & 1:
        return 0, 0
    return int.from_bytes(found[2]), int.from_bytes(found[3]) if found[1][0] & 2 else 0


@functools.lru_cache(1024)
def _header(head: bytes) -> _Header | None:
    """What the first three bytes of a frame of layer III say."""
    if len(head) < 3 or not _SYNC.match(head):
        return None
    divisor = _RATE_DIVISORS[head[1] >> 3 & 3]
    kilobits = (_KILOBITS if divisor == 1 else _KILOBITS_AT_LOW_RATES)[head[2] >> 4]
    rate, samples = _RATES[head[2] >> 2 & 3] // divisor, 1152 if divisor == 1 else 576
    if not (kilobits and rate):
        return None
    return _Header(samples * kilobits * 125 // rate + (head[2] >> 1 & 1), samples, rate)
