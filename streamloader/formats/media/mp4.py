"""The boxes of an MP4 or QuickTime file, and the sizes of its tables."""

from collections import Counter
from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .framing import FOUR_CHARACTERS, BadMedia, cut_short, damaged_at

MAX_FRAMES = 2**20  # of a video: nine hours at 30 a second
MAX_PACKETS = 2**23  # of any other track: two days of AAC
_MAX_EDITED = 2**24  # a track's packets times its edits, each of which may play them all
_SAMPLES_IN_A_PACKET = 160  # the fewest that FFmpeg joins, where a table lists single ones
_EMPTY_TABLE = 16  # bytes, at most, of one that lists nothing
_LOOSE_END = 2  # frames at the end of a table of times, which some writers get wrong

_STARTS = b"ftyp", b"styp", b"moov", b"mdat", b"free", b"skip", b"wide", b"junk", b"pnot", b"uuid"
_TOP_LEVEL = (*_STARTS, b"moof", b"sidx", b"mfra")
_PATH_TO_TABLES = b"edts", b"mdia", b"minf", b"stbl"


class _Box(NamedTuple):
    kind: bytes
    at: int
    body: int  # where that begins
    end: int


class _Tables:
    """The boxes that describe a track. One that is absent reads as zeros."""

    def __init__(self, data: bytes, track: _Box) -> None:
        self._bodies: dict[bytes, bytes] = {}
        parents = [track]
        while parents:
            for box in _children(data, parents.pop()):
                if box.kind in _PATH_TO_TABLES:
                    parents.append(box)
                elif box.kind != b"hdlr" or box.kind not in self._bodies:  # QuickTime has two
                    self._bodies[box.kind] = data[box.body : box.end]
        self.handler = self.number(b"hdlr", 8).to_bytes(4)
        self.id = self.after_times(b"tkhd")

    def size(self, kind: bytes) -> int:
        return len(self._bodies.get(kind, b""))

    def after_times(self, kind: bytes) -> int:
        """The number after a header's two dates, whose width depends on its version."""
        return self.number(kind, 20 if self.number(kind, 0) >> 24 == 1 else 12)

    def number(self, kind: bytes, at: int) -> int:
        return int.from_bytes(self._bodies.get(kind, b"")[at : at + 4])

    def columns(self, kind: bytes, width: int, start: int = 8) -> NDArray[np.float64]:
        """Those of a table whose rows begin at `start`, after their count."""
        body = self._bodies.get(kind, b"")[start:]
        rows = min(self.number(kind, start - 4), len(body) // (4 * width))
        return np.frombuffer(body, ">u4", rows * width).reshape(rows, width).T.astype(np.float64)


def recognizes(data: bytes) -> bool:
    return data[4:8] in _STARTS


def checked_packets(data: bytes) -> Counter[int]:
    """How many packets the fragments list for each track, by its ID. Raises `BadMedia`.

    FFmpeg sets memory aside for each listed packet as it opens a file, so the limits come first.
    """
    top = list(_boxes(data, 0, len(data)))
    if top and top[-1].end > len(data) and top[-1].kind in _TOP_LEVEL:
        raise cut_short(len(data), top[-1].end)
    movie = [part for box in top if box.kind == b"moov" for part in _children(data, box)]
    kinds = {box.kind for box in movie}
    if b"cmov" in kinds:
        raise BadMedia("has compressed tables. Copy it with `ffmpeg -c copy`")
    tracks = {}
    for box in movie:
        if box.kind == b"trak":
            _check_track(data, tables := _Tables(data, box))
            tracks[tables.id] = tables
    packets: Counter[int] = Counter()
    if b"mvex" in kinds:
        _require_all_fragments(data, top)
    for box in top:
        if box.kind == b"moof":
            packets.update(_packets_in_fragment(data, box, tracks))
    for track, count in packets.items():
        _require_within_limits(data, count, tracks[track])
    return packets


def require_few_frames(frames: int) -> None:
    if frames > MAX_FRAMES:
        raise BadMedia(f"has over {MAX_FRAMES:,} frames, which is the limit. Cut it into parts")


def _require_within_limits(data: bytes, packets: int, tables: _Tables) -> None:
    if tables.handler == b"vide":
        require_few_frames(packets)
    if packets > MAX_PACKETS:
        raise BadMedia(f"has over {MAX_PACKETS:,} packets, which is the limit. Cut it into parts")
    if packets > len(data):
        raise cut_short(len(data), packets)


def _check_track(data: bytes, tables: _Tables) -> None:
    size, listed = tables.number(b"stsz", 4), tables.number(b"stsz", 8)
    counts, durations = tables.columns(b"stts", 2)
    packets = max(listed, tables.number(b"stz2", 8), int(counts.sum()))
    if tables.handler == b"soun" and durations.tolist() == [1]:  # which lists single samples
        packets = max(packets, _samples_in_chunks(tables)) // _SAMPLES_IN_A_PACKET
    elif (needed := size * listed or int(tables.columns(b"stsz", 1, 12).sum())) > len(data):
        raise cut_short(len(data), needed)
    _require_within_limits(data, packets, tables)
    if (edits := tables.number(b"elst", 4)) > 1 and edits * packets > _MAX_EDITED:
        limit = f"their product may be {_MAX_EDITED:,}. Encode it again"
        raise BadMedia(f"has {edits:,} edits of {packets:,} frames, and {limit}")
    if tables.handler == b"vide" and listed and not _tables_agree(tables, listed):
        raise BadMedia("is damaged: the tables of its frames do not agree")


def _samples_in_chunks(tables: _Tables) -> int:
    firsts, samples, _ = tables.columns(b"stsc", 3)  # of each run of like chunks
    chunks = max(tables.number(b"stco", 4), tables.number(b"co64", 4))
    return int(np.diff(firsts, append=chunks + 1).clip(0) @ samples)


def _tables_agree(tables: _Tables, frames: int) -> bool:
    """Whether each frame has a place, and a time within the track. FFmpeg drops any other."""
    counts, durations = tables.columns(b"stts", 2)
    delayed, delays = tables.columns(b"ctts", 2)
    delays = delays[:-_LOOSE_END].astype(np.uint32).view(np.int32).astype(np.int64)
    return bool(
        tables.after_times(b"mdhd")  # the ticks in a second
        and _samples_in_chunks(tables) >= frames
        and abs(counts.sum() - frames) <= _LOOSE_END
        and (tables.size(b"ctts") <= _EMPTY_TABLE or abs(delayed.sum() - frames) <= _LOOSE_END)
        and (not len(delays) or np.ptp(delays) <= counts @ durations)
    )


def _require_all_fragments(data: bytes, top: list[_Box]) -> None:
    """No table says how many there are, so nothing else may follow them, unless their index has."""
    last = top[-1]
    if last.kind == b"moof":
        raise cut_short(len(data), last.end + 8)  # its packets follow
    if last.end != len(data) and all(box.kind != b"mfra" for box in top):
        raise damaged_at(last.end if last.end < len(data) else last.at)


def _packets_in_fragment(data: bytes, fragment: _Box, tracks: Container[int]) -> Counter[int]:
    packets: Counter[int] = Counter()
    for part in _whole_children(data, fragment):
        track = -1
        for box in _whole_children(data, part) if part.kind == b"traf" else ():
            number = int.from_bytes(data[box.body + 4 : box.body + 8])
            if box.kind == b"tfhd":
                track = number
            elif box.kind == b"trun":
                if track not in tracks or (not number and box.end - box.body > _EMPTY_TABLE):
                    raise damaged_at(part.at)
                packets[track] += number
    return packets


def _whole_children(data: bytes, parent: _Box) -> list[_Box]:
    children = list(_boxes(data, parent.body, parent.end))
    if (end := children[-1].end if children else parent.body) != parent.end:
        raise damaged_at(min(end, parent.end))
    return children


def _children(data: bytes, parent: _Box) -> list[_Box]:
    boxes = _boxes(data, parent.body, parent.end)
    return [box._replace(end=parent.end) if box.end > parent.end else box for box in boxes]


def _boxes(data: bytes, at: int, end: int) -> Iterator[_Box]:
    """Up to anything that is no box, such as what some cameras add. The last may pass `end`."""
    while at + 8 <= end and FOUR_CHARACTERS.match(data, at + 4):
        size, kind, body = int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8], at + 8
        if size == 0 and kind in _STARTS:
            size = end - at
        elif size == 1:
            size, body = int.from_bytes(data[at + 8 : at + 16].ljust(8, b"\xff")), at + 16
        if at + size < body:
            return
        yield _Box(kind, at, body, at + size)
        at += size
