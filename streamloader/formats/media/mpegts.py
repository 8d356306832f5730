"""The packets of an MPEG transport stream. FFmpeg passes over any that it cannot read."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from .framing import cut_short, damaged_at

_SYNC, _SIZE = b"G", 188
# From one packet to the next, and the bytes after the last. M2TS has a time before each, and
# broadcasts may have a checksum after it.
_STEPS = {188: 0, 192: 0, 204: 16}
_IN_A_ROW = 5  # packets that are no chance
_PROGRAM_LIST, _STREAM_PIDS, _FILLER = 0, range(0x20, 0x1FFF), 0x1FFF
_PROGRAM_TABLE = b"\0\2"  # as it begins
_PES_START, _PES_HEADER = b"\0\0\1", 14  # up to the end of its time
_VIDEO_STARTS = tuple(_PES_START + bytes([stream]) for stream in range(0xE0, 0xF0))


class _Packets:
    """What the header of each packet says."""

    def __init__(self, data: bytes, first: int, step: int) -> None:
        self.places = np.arange(first, len(data), step)
        heads = np.ndarray((len(self.places), 6), np.uint8, data, first, (step, 1))
        _, high, low, control, extension, flags = heads.T.astype(np.int32)
        is_extended = control & 0x20 > 0
        self.pids = (high & 0x1F) << 8 | low
        self.counters = control & 0x0F
        self.has_payload = control & 0x10 > 0
        self.payloads = self.places + np.where(is_extended, 5 + extension, 4)
        self.starts_part = self.has_payload & (high & 0x40 > 0)
        self.may_jump = is_extended & (extension > 0) & (flags & 0x80 > 0)
        is_marked_bad, is_empty = high & 0x80 > 0, ~(is_extended | self.has_payload)
        self.is_bad = (is_marked_bad | is_empty) & (self.pids != _FILLER)


def recognizes(data: bytes) -> bool:
    return _layout(data) is not None


def checked_packets(data: bytes) -> Counter[int]:
    """How many frames have a time in each video stream, by its PID. Raises `BadMedia`."""
    packets = _whole_packets(data)
    _require_none(packets.places[packets.is_bad])
    headers: dict[int, dict[int, bytes]] = {}  # of the parts of each stream, by their places
    starts = np.stack([packets.pids, packets.places, packets.payloads], 1)[packets.starts_part]
    for pid, at, payload in starts.tolist():
        headers.setdefault(pid, {})[at] = data[payload : at + _SIZE][:_PES_HEADER]
    frames: Counter[int] = Counter()
    for pid, parts in headers.items():
        if any(header.startswith(_VIDEO_STARTS) for header in parts.values()):
            own = np.flatnonzero(packets.has_payload & (packets.pids == pid))
            _require_no_gap(packets, own)
            _require_both_ends(data, packets, own)
            frames[pid] = _timed_frames(parts)
    return frames


def _layout(data: bytes) -> tuple[int, int] | None:
    """Where the first packet lies, and the step. A recording may begin inside a packet."""
    for first in range(max(_STEPS)):
        for step in _STEPS if data.startswith(_SYNC, first) else ():
            syncs = data[first : first + _IN_A_ROW * step : step]
            if first < step and len(syncs) >= 3 and not syncs.strip(_SYNC):
                return first, step
    return None


def _whole_packets(data: bytes) -> _Packets:
    first, step = _layout(data) or (0, _SIZE)
    syncs = data[first::step]
    if rest := syncs.lstrip(_SYNC):
        raise damaged_at(first + (len(syncs) - len(rest)) * step)
    if (end := first + (len(syncs) - 1) * step + _SIZE + _STEPS[step]) != len(data):
        raise cut_short(len(data), end if end > len(data) else end + step)
    return _Packets(data, first, step)


def _require_no_gap(packets: _Packets, own: NDArray[np.intp]) -> None:
    """Raises if the counter of a stream's packets, whose numbers are `own`, jumps unannounced."""
    jumps = np.diff(packets.counters[own]) % 16 > 1  # a packet may be sent twice
    # Where segments were joined, the list of programs and the stream both count from 0 again.
    is_first = packets.starts_part & (packets.counters == 0)
    lists = np.cumsum(is_first & (packets.pids == _PROGRAM_LIST))
    is_joint = is_first[own[1:]] & (np.diff(lists[own]) > 0)
    _require_none(packets.places[own[1:]][jumps & ~is_joint & ~packets.may_jump[own[1:]]])


def _require_both_ends(data: bytes, packets: _Packets, own: NDArray[np.intp]) -> None:
    """Raises if a stream's first packet has lost its PID, or its last part is cut."""
    if own[0] and not packets.starts_part[own[0]]:
        pid, payload = packets.pids[own[0] - 1], packets.payloads[own[0] - 1]
        is_alone = pid in _STREAM_PIDS and np.count_nonzero(packets.pids == pid) == 1
        if is_alone and not data.startswith(_PROGRAM_TABLE, payload):
            raise damaged_at(int(packets.places[own[0] - 1]))
    last = own[np.flatnonzero(packets.starts_part[own])[-1] :]
    sizes, at = packets.places[last] + _SIZE - packets.payloads[last], packets.payloads[last[0]]
    if sizes[0] >= 6 and (lack := 6 + int.from_bytes(data[at + 4 : at + 6]) - sizes.sum()) > 0:
        raise cut_short(len(data), len(data) + int(lack))


def _require_none(places: NDArray[np.int64]) -> None:
    if len(places):
        raise damaged_at(int(places[0]))


def _timed_frames(headers: dict[int, bytes]) -> int:
    """A frame may lie in several parts, of which the later have the same time or none."""
    frames, last = 0, b""
    for at, header in headers.items():
        if not header or not _PES_START.startswith(header[:3]):
            raise damaged_at(at)
        if len(header) < _PES_HEADER:  # the rest is in the next packet
            continue
        has_time, time = header[7] & 0x80, header[9:]
        # Some bits are fixed, and video has no other option without a time.
        if header[6] >> 6 != 2 or not (time[2] & time[4] & 1 if has_time else header[7] == 0):
            raise damaged_at(at)
        if has_time and time != last:
            frames, last = frames + 1, time
    return frames
