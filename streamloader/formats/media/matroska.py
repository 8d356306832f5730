"""The blocks of a Matroska or WebM file. FFmpeg passes over any that it cannot read."""

import zlib
from collections import Counter
from collections.abc import Iterator

from .framing import cut_short, damaged_at

_EBML, _SEGMENT, _CLUSTER = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_TRACKS, _TRACK, _NUMBER, _TYPE = b"\x16\x54\xae\x6b", b"\xae", b"\xd7", b"\x83"
_STREAM_TYPES = 1, 2, 17, 33  # video, sound, subtitles and metadata. FFmpeg leaves out the rest
_SIMPLE_BLOCK, _GROUP, _BLOCK, _CHECKSUM = b"\xa3", b"\xa0", b"\xa1", b"\xbf"
# Also a cluster's time, its place, the last one's size, padding, and two that are out of use.
_SHORT_NAMES = {_SIMPLE_BLOCK, _GROUP, _CHECKSUM}
_SHORT_NAMES |= {b"\xe7", b"\xa7", b"\xab", b"\xec", b"\xaf", b"\x58\x54"}
# Also the list of these, the file's own facts, its index, attachments, chapters and tags.
_LONG_NAMES = {_EBML, _SEGMENT, _CLUSTER, _TRACKS, b"\x11\x4d\x9b\x74", b"\x15\x49\xa9\x66"}
_LONG_NAMES |= {b"\x1c\x53\xbb\x6b", b"\x19\x41\xa4\x69", b"\x10\x43\xa7\x70", b"\x12\x54\xc3\x67"}
_LACING = 6


def recognizes(data: bytes) -> bool:
    return data.startswith(_EBML)


def checked_packets(data: bytes) -> Counter[int]:
    """How many packets each stream has, by its index. Raises `BadMedia`."""
    packets: Counter[int] = Counter()
    tracks: dict[int, int] = {}
    for name, start, end in _parts(data):
        if name == _TRACKS:
            tracks = tracks or _tracks(data, start, end)
        elif name == _GROUP:
            start, end = _fields(data, start, end).get(_BLOCK, (end, end))
        if name in (_SIMPLE_BLOCK, _GROUP):
            track, time_at = _number(data, start)
            if time_at + 3 > end or (tracks and track not in tracks):
                raise damaged_at(start)
            if time_at + 3 < end and track in tracks:
                is_laced = data[time_at + 2] & _LACING
                packets[tracks[track]] += 1 + data[time_at + 3] if is_laced else 1
    return packets


def _parts(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """The name, start and end of each element in the segment, or in one of its clusters."""
    at, end, cluster_end = 0, len(data), 0
    while at < end:
        name, start, size = _element(data, at)
        stop, is_in_cluster = start + (size or 0), at < cluster_end
        is_known = name in _SHORT_NAMES or (name in _LONG_NAMES and not is_in_cluster)
        if stop > len(data) and (is_known or start > len(data)):
            raise cut_short(len(data), stop)
        if not is_known or stop > (cluster_end if is_in_cluster else end):
            raise damaged_at(at)
        # One that states no size was written to a pipe.
        if name == _SEGMENT and size is not None:
            end = stop
        elif name == _CLUSTER and size is not None:
            cluster_end = stop
            if not _sums_up(data, start, stop):
                raise damaged_at(at)
        yield name, start, stop
        at = start if name in (_SEGMENT, _CLUSTER) else stop


def _sums_up(data: bytes, start: int, end: int) -> bool:
    """Whether a cluster has no checksum, or the right one."""
    if not data.startswith(_CHECKSUM + b"\x84", start, end):
        return True
    stated = int.from_bytes(data[start + 2 : start + 6], "little")
    return zlib.crc32(memoryview(data)[start + 6 : end]) == stated


def _tracks(data: bytes, start: int, end: int) -> dict[int, int]:
    """Each track's index among the streams, or -1, by its number."""
    tracks, streams = {}, 0
    for name, *span in _children(data, start, end):
        if name == _TRACK:
            fields = _fields(data, *span)
            number, kind = (
                int.from_bytes(data[slice(*fields.get(field, (0, 0)))])
                for field in (_NUMBER, _TYPE)
            )
            tracks[number] = streams if kind in _STREAM_TYPES else -1
            streams += kind in _STREAM_TYPES
    return tracks


def _fields(data: bytes, start: int, end: int) -> dict[bytes, tuple[int, int]]:
    return {name: (first, last) for name, first, last in _children(data, start, end)}


def _children(data: bytes, at: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    while at < end:
        name, start, size = _element(data, at)
        if size is None or start + size > end:
            raise damaged_at(at)
        yield name, start, (at := start + size)


def _element(data: bytes, at: int) -> tuple[bytes, int, int | None]:
    """The name of the element at `at`, where its content begins, and any size that it states."""
    size_at = at + 9 - data[at].bit_length()
    size, start = _number(data, size_at)
    is_unknown = size == (1 << 7 * (start - size_at)) - 1
    return data[at:size_at], start, None if is_unknown else size


def _number(data: bytes, at: int) -> tuple[int, int]:
    """Its value and its end. Its leading zero bits say how many more bytes it has."""
    width = 9 - data[at].bit_length() if at < len(data) else 1
    return int.from_bytes(data[at : at + width]) & (1 << 7 * width) - 1, at + width
