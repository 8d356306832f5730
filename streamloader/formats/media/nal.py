"""The NAL units of H.264 and HEVC packets, as far as they say what other frames depend on."""

from collections.abc import Iterator
from typing import NamedTuple

_START_CODE, _HOLE = b"\0\0\1", bytes(16)
_SLICES = {"h264": range(1, 6), "hevc": range(32)}
_FIRST_SLICES = {"h264": range(5, 6), "hevc": range(16, 32)}  # of frames that need no other
_EXTRAS = {"h264": (6, 9, 12), "hevc": (35, 38, 39, 40)}  # SEI, delimiters and filler
_HEVC_UNREFERENCED = range(0, 16, 2)  # by the frames of their own temporal layer


class Role(NamedTuple):
    """What a packet is to others."""

    layer: int  # temporal. Frames refer to none of a higher layer
    is_leaf: bool  # whether no packet of its own layer needs it


def length_bytes(codec: str, extradata: bytes) -> int:
    """The size of the length before each unit, or 0 if start codes part them."""
    at = 4 if codec == "h264" else 21
    if len(extradata) <= at or extradata.startswith((_START_CODE, b"\0" + _START_CODE)):
        return 0
    return (extradata[at] & 3) + 1


def role(codec: str, packet: bytes, prefix: int) -> Role:
    """`prefix` is the stream's `length_bytes`."""
    layer, slices, is_leaf = 0, 0, True
    for unit in _units(packet, prefix):
        if (kind := _kind(codec, unit)) not in _SLICES[codec]:
            is_leaf &= kind in _EXTRAS[codec]
            continue
        slices += 1
        if codec == "h264":
            is_leaf &= unit[0] >> 5 == 0
        else:
            is_leaf &= kind in _HEVC_UNREFERENCED
            layer = max(layer, (unit[1] & 7) - 1)
    return Role(layer, is_leaf and slices > 0)


def is_inter(codec: str, packet: bytes, prefix: int) -> bool:
    """Whether it is a well-formed frame that does not begin a stream."""
    if prefix and not _lengths_add_up(packet, prefix):
        return False
    kinds = {_kind(codec, unit) for unit in _units(packet, prefix)}
    slices, first = _SLICES[codec], _FIRST_SLICES[codec]
    return not kinds.isdisjoint(slices) and kinds.isdisjoint(first)


def has_hole(codec: str, packet: bytes, prefix: int) -> bool:
    """Whether zeros lie within a slice, or where a unit should begin.

    No encoder writes them, and decoders may not notice.
    """
    if _HOLE not in packet:
        return False
    if prefix and not _lengths_add_up(packet, prefix):
        return True
    return any(_HOLE in unit.rstrip(b"\0") for unit in _slices_with_zeros(codec, packet, prefix))


def has_zeros(codec: str, stream: bytes) -> bool:
    """The same between start codes, but also at a slice's end, where they may be only padding."""
    return any(_slices_with_zeros(codec, stream, 0))


def _lengths_add_up(packet: bytes, prefix: int) -> bool:
    at = 0
    while at < len(packet) and (size := int.from_bytes(packet[at : at + prefix])):
        at += prefix + size
    return at <= len(packet) and not any(packet[at:])


def _slices_with_zeros(codec: str, packet: bytes, prefix: int) -> Iterator[bytes]:
    for unit in map(bytes, _units(packet, prefix)) if _HOLE in packet else ():
        if _kind(codec, unit) in _SLICES[codec] and _HOLE in unit:
            yield unit


def _kind(codec: str, unit: bytes | memoryview) -> int:
    return unit[0] & 31 if codec == "h264" else unit[0] >> 1 & 63


def _units(packet: bytes, prefix: int) -> Iterator[memoryview]:
    """Those that are long enough to have a header."""
    at, whole = 0 if prefix else packet.find(_START_CODE), memoryview(packet)
    while 0 <= at < len(packet):
        if prefix:
            start = at + prefix
            at = start + int.from_bytes(packet[at:start])
        else:
            start = at + len(_START_CODE)
            at = packet.find(_START_CODE, start)
        if len(unit := whole[start : len(packet) if at < 0 else at]) >= 2:
            yield unit
