"""The header of numpy's `.npy` format, versions 1 to 3, for numeric arrays.

numpy's own reader evaluates the header as Python, which is too slow to do for each sample, and
warns of those that Python 2 wrote.
"""

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAGIC = b"\x93NUMPY"
MAX_HEADER_BYTES = 2**14

Region = Sequence[tuple[int | None, int | None]]  # a slice's start and stop, for the first axes

_MAX_AXES = 31  # a batch adds one
_MAX_ITEMS = 2**46
_ALIGNMENT = 64
_ENTRY = re.compile(rb"""\s*['"](\w+)['"]\s*:\s*('[^']*'|"[^"]*"|\w+|\([^()]*\))\s*(?:,|$)""")
_SIDE = re.compile(rb"\s*(\d{1,19})L?\s*")
_NUMERIC = re.compile(r"[<>|=]?(b1|[iu][1248]|f(2|4|8|16)|c(8|16|32))")


class BadArray(ValueError):
    """An array that cannot be read. The message follows its name."""


@dataclass(frozen=True)
class Header:
    """An array's type, shape and order."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran: bool = False
    size: int = 0  # of the header itself, which the items follow

    @functools.cached_property
    def data_size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        inner = (
            self.shape[:axis] if self.fortran else self.shape[axis + 1 :]
            for axis in range(len(self.shape))
        )
        return tuple(math.prod(sides) * self.dtype.itemsize for sides in inner)

    def check(self, size: int) -> None:
        """Raises unless `size` bytes hold the header and all the items."""
        if size < self.size + self.data_size:
            raise BadArray(
                f"ends at byte {size:,}, and its header promises {self.size + self.data_size:,}: "
                "it is cut short. Copy it again"
            )

    def part(self, region: Region) -> tuple[tuple[int, ...], int, int]:
        """A region's shape, and where its bytes start and stop among the items."""
        if len(region) > len(self.shape):
            raise BadArray(f"has shape {self.shape}, and the region more axes. Correct region=")
        slices = [slice(*bounds) for bounds in region] + [slice(None)] * len(self.shape)
        axes = [range(side)[some] for side, some in zip(self.shape, slices, strict=False)]
        shape = tuple(map(len, axes))
        if 0 in shape:
            return shape, 0, 0
        first, last = (
            sum(axis[end] * stride for axis, stride in zip(axes, self.strides, strict=True))
            for end in (0, -1)
        )
        return shape, first, last + self.dtype.itemsize


def header_size(start: bytes | bytearray | memoryview) -> int:
    """The size of an array's header, going by its first 12 bytes."""
    if start[: len(MAGIC)] != MAGIC or len(start) < 12:
        raise BadArray("is not in npy format. Write it with numpy.save")
    if start[6] not in (1, 2, 3):
        raise BadArray(f"has npy version {start[6]}, and only 1 to 3 exist. Copy it again")
    text_from = _text_from(start[6])
    size = text_from + int.from_bytes(start[8:text_from], "little")
    if not 12 <= size <= MAX_HEADER_BYTES:
        raise BadArray(f"has a header of {size:,} bytes, which no numeric array has. Copy it again")
    return size


def parse(start: bytes | bytearray | memoryview) -> Header:
    """The header that `start` begins with."""
    size = header_size(start)
    if len(start) < size:
        raise BadArray(
            f"ends at byte {len(start):,}, in its header: it is cut short. Copy it again"
        )
    return _parse(bytes(start[:size]))


def load(content: bytes) -> NDArray[Any]:
    """The array that `content` holds, as a view of it."""
    shape, dtype, start, strides, stop = _layout(content[: _known_size(content[:12])])
    if len(content) < stop:
        parse(content).check(len(content))
    return np.ndarray(shape, dtype, content, start, strides)


_known_size = functools.lru_cache(64)(header_size)


@functools.lru_cache(4096)
def _layout(head: bytes) -> tuple[tuple[int, ...], np.dtype[Any], int, tuple[int, ...], int]:
    """What `load` needs of a header. Short arrays come by the million, and share a few."""
    header = parse(head)
    return header.shape, header.dtype, header.size, header.strides, header.size + header.data_size


@functools.lru_cache(4096)
def encode(header: Header) -> bytes:
    entries = {"descr": header.dtype.str, "fortran_order": header.fortran, "shape": header.shape}
    text = repr(entries).encode()
    text += b" " * (-(_text_from(1) + len(text) + 1) % _ALIGNMENT) + b"\n"
    return MAGIC + b"\1\0" + len(text).to_bytes(2, "little") + text


def _text_from(version: int) -> int:
    return 10 if version == 1 else 12


@functools.lru_cache(4096)
def _parse(head: bytes) -> Header:
    text = head[_text_from(head[6]) :].strip()
    if re.search(rb"descr.\s*:\s*\[", text):
        raise BadArray("is a structured array. Save each of its fields as a numeric array")
    damaged = BadArray("has a damaged header. Copy it again")
    if not (text.startswith(b"{") and text.endswith(b"}")):
        raise damaged
    entries, at, text = {}, 0, text[1:-1].strip()
    while match := _ENTRY.match(text, at):
        entries[match[1]], at = match[2], match.end()
    if at < len(text) or entries.keys() != {b"descr", b"fortran_order", b"shape"}:
        raise damaged
    descr = entries[b"descr"][1:-1].decode("latin-1")
    if not _NUMERIC.fullmatch(descr):
        kind = "Python objects" if "O" in descr else f"items of type {descr[:20]!r}"
        raise BadArray(f"holds {kind}, not numbers. Save it with a numeric dtype")
    order, listed = entries[b"fortran_order"], entries[b"shape"]
    inside = listed[1:-1].strip().removesuffix(b",")
    sides = [_SIDE.fullmatch(side) for side in inside.split(b",")] if inside else []
    shape = tuple(int(side[1]) for side in sides if side)
    if order not in (b"True", b"False") or not listed.startswith(b"(") or None in sides:
        raise damaged
    if len(shape) > _MAX_AXES:
        raise BadArray(f"has {len(shape)} axes, and {_MAX_AXES} is the limit. Reshape it")
    if math.prod(filter(None, shape)) >= _MAX_ITEMS:
        raise BadArray(f"has shape {shape}, and {_MAX_ITEMS:,} items is the limit. Copy it again")
    try:
        return Header(np.dtype(descr), shape, order == b"True", len(head))
    except TypeError:
        raise BadArray(f"holds {descr!r}, which this platform lacks. Save it as float64") from None
