"""Reads a `tf.train.Example` from protobuf's wire format.

A protobuf library would copy each string, where this gives its place: a picture is then decoded
straight from the buffer that it was fetched into.

    Example {1: Features}    Features {1: repeated {1: name, 2: Feature}}
    Feature {1: BytesList | 2: FloatList | 3: Int64List}    each List {1: repeated value}
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .tfrecord import BadRecord

ByteSpan = tuple[int, int]  # start and stop, in the payload

MAX_PARTS = 2**20  # that are read of one Example: up to nine for a feature, and one for a string
MAX_INTEGERS = 2**26  # in all

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_BYTES, _FLOATS, _INTS = 1, 2, 3
_MAX_VARINT_BYTES = 10
_NOT_LAST = bytes(range(0x80, 0x100))  # a varint goes on after these
_STEP_BYTES = 2**18  # of varints, each of which takes some 40 while it is decoded


def _malformed() -> BadRecord:
    return BadRecord("it is not a tf.train.Example")


class Example:
    """One record's payload. Only the `features` that are wanted need be read further."""

    def __init__(self, payload: bytes) -> None:
        self._payload = payload
        self._parts_left, self._integers_left = iter(range(MAX_PARTS)), MAX_INTEGERS
        self.features: dict[str, ByteSpan] = {}
        for number, wire, body in self._fields((0, len(payload))):
            if (number, wire) == (2, _SIZED):
                raise BadRecord("it is a SequenceExample, and only tf.train.Example is read")
            if (number, wire) != (1, _SIZED):
                raise _malformed()
            for entry in self._sized(body):
                parts = {n: place for n, w, place in self._fields(entry) if w == _SIZED}
                name = payload[slice(*parts.get(1, (0, 0)))].decode(errors="replace")
                self.features[name] = parts.get(2, (0, 0))

    def values(self, feature: ByteSpan) -> list[ByteSpan] | NDArray[Any] | None:
        """A feature's numbers, or where its strings lie; None if it is of no kind."""
        lists = [(n, place) for n, w, place in self._fields(feature) if w == _SIZED and n <= _INTS]
        if not lists:
            return None
        kind = lists[-1][0]
        bodies = [place for number, place in lists if number == kind]
        if kind == _BYTES:
            return [place for body in bodies for place in self._sized(body)]
        # Numbers come packed or one by one, and their bytes are the same either way.
        wires = (_SIZED, _FIXED32 if kind == _FLOATS else _VARINT)
        pieces = [(w, place) for body in bodies for n, w, place in self._fields(body) if n == 1]
        packed = b"".join(self._payload[start:stop] for _, (start, stop) in pieces)
        if any(wire not in wires for wire, _ in pieces) or (kind == _FLOATS and len(packed) % 4):
            raise _malformed()
        if kind == _FLOATS:
            return np.frombuffer(packed, "<f4")
        self._integers_left -= len(packed.translate(None, _NOT_LAST))
        if self._integers_left < 0:
            raise BadRecord(f"it has over {MAX_INTEGERS:,} integers, which is the limit")
        return _integers(packed) if len(packed) <= _STEP_BYTES else _integers_in_steps(packed)

    def _sized(self, message: ByteSpan) -> Iterator[ByteSpan]:
        """The values of a message's field 1."""
        for number, wire, place in self._fields(message):
            if number == 1:
                if wire != _SIZED:
                    raise _malformed()
                yield place

    def _fields(self, message: ByteSpan) -> Iterator[tuple[int, int, ByteSpan]]:
        data, (at, stop) = self._payload, message
        for _ in self._parts_left:
            if at == stop:
                return
            tag, start = _varint(data, at, stop)
            wire = tag & 7
            if wire == _SIZED:
                length, start = _varint(data, start, stop)
                at = start + length
            elif wire == _VARINT:
                at = _varint(data, start, stop)[1]
            elif wire in (_FIXED32, _FIXED64):
                at = start + (4 if wire == _FIXED32 else 8)
            else:
                raise _malformed()
            if at > stop or not tag >> 3:
                raise _malformed()
            yield tag >> 3, wire, (start, at)
        raise BadRecord(
            f"its features, strings and unpacked numbers come to over {MAX_PARTS:,} parts, which "
            "is the limit"
        )


def _varint(data: bytes, at: int, stop: int) -> tuple[int, int]:
    """The value of the varint at `at`, and where it ends."""
    if at < stop and data[at] < 0x80:
        return data[at], at + 1
    value = 0
    for count, byte in enumerate(data[at : min(at + _MAX_VARINT_BYTES, stop)]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise _malformed()


def _integers_in_steps(packed: bytes) -> NDArray[np.int64]:
    parts, start = [], 0
    while start < len(packed):
        step = packed[start : start + _STEP_BYTES]
        step = step.rstrip(_NOT_LAST) or step
        parts.append(_integers(step))
        start += len(step)
    return np.concatenate(parts)


def _integers(packed: bytes) -> NDArray[np.int64]:
    codes = np.frombuffer(packed, np.uint8)
    if packed.isascii():
        return codes.astype(np.int64)
    value, end = _varint(packed, 0, len(packed))
    if end == len(packed):
        return np.array([value % 2**64], np.uint64).view(np.int64)
    ends = np.flatnonzero(codes < 0x80) + 1
    lengths = np.diff(ends, prepend=0)
    if ends[-1] != len(packed) or lengths.max() > _MAX_VARINT_BYTES:
        raise _malformed()
    shifts = 7 * (np.arange(len(packed)) - np.repeat(ends - lengths, lengths))
    return np.bitwise_or.reduceat((codes & 0x7F).astype(np.int64) << shifts, ends - lengths)
