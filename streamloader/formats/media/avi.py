"""The chunks of an AVI file. After a damaged one, FFmpeg goes on with the next that it finds."""

import re
from collections import Counter
from collections.abc import Iterator

from .framing import FOUR_CHARACTERS, BadMedia, cut_short, damaged_at

_HEADER = 8  # bytes of a chunk's name and size
_FROM_A_PIPE = 2**32 - 1  # as a size
_AMONG_FRAMES = re.compile(rb"(\d\d)d[bc]|\d\d[a-zA-Z_\d]{2}|7Fxx|ix\d\d|[A-Z]{4}|idx1|indx")


def recognizes(data: bytes) -> bool:
    return data.startswith(b"RIFF") and data[8:12] == b"AVI "


def checked_packets(data: bytes) -> Counter[int]:
    """How many frames each video stream has, by its index. Raises `BadMedia`."""
    lists = [_frames(data, start, end) for start, end in _lists_of_frames(data)]
    if not lists:
        raise BadMedia("is damaged, or has no frames")
    return sum(lists, Counter())


def _lists_of_frames(data: bytes) -> Iterator[tuple[int, int]]:
    """Where the chunks of each begin and end."""
    at = 0
    while data.startswith(b"RIFF", at):  # a large file has several
        is_first, end, at = at == 0, _end(data, at), at + 12
        if end > len(data) + _HEADER:  # which some writers count too
            raise cut_short(len(data), end)
        while at + _HEADER <= min(end, len(data)):
            name, stop = data[at : at + 4], _end(data, at)
            if not FOUR_CHARACTERS.match(name):
                raise damaged_at(at)
            if stop > len(data):
                raise cut_short(len(data), stop) if end > len(data) else damaged_at(at)
            if name == b"LIST" and data.startswith(b"movi", at + _HEADER):
                if is_first and stop <= at + 12:  # its writer could not go back to state a size
                    stop = end = len(data)
                yield at + 12, stop
            at = end if name == b"idx1" else stop + stop % 2  # writers leave anything after it
        at = end + end % 2


def _frames(data: bytes, at: int, end: int) -> Counter[int]:
    frames: Counter[int] = Counter()
    while at < end:
        if at + _HEADER > len(data):
            raise cut_short(len(data), at + _HEADER)
        if not (name := _AMONG_FRAMES.match(data, at)):
            raise damaged_at(at)
        stop = at + 12 if name[0] == b"LIST" else _end(data, at)
        if stop > end:
            raise cut_short(end, stop) if end == len(data) else damaged_at(at)
        if name[1] and stop > at + _HEADER:  # an empty one repeats the last
            frames[int(name[1])] += 1
        at = stop + stop % 2
    return frames


def _end(data: bytes, at: int) -> int:
    size = int.from_bytes(data[at + 4 : at + _HEADER], "little")
    return len(data) if size == _FROM_A_PIPE else at + _HEADER + size
