"""Decompresses a page a part at a time. By pyarrow's defaults, one of pictures is 100 MB."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from streamloader.formats.archives.compression import zstd_module

from .stretch import Stretch
from .thrift import BadParquet, varint

try:
    from . import _snappy

    IS_COMPILED = True
except ImportError:  # see setup.py
    IS_COMPILED = False

UNCOMPRESSED = "UNCOMPRESSED"
_SNAPPY_HISTORY = 2**16  # beyond which most writers copy nothing
_ZSTD_WINDOW_BITS = 21  # which the usual levels keep to
_LONGEST_TAG = 5

# The codecs that can be read in parts, and what each keeps from one part to the next.
CODEC_BYTES = {
    UNCOMPRESSED: 0,
    "SNAPPY": _SNAPPY_HISTORY,
    "ZSTD": 2**_ZSTD_WINDOW_BITS + 2**19,
}

# Gives the same bytes, in a place where they may stay for long.
Spill = Callable[[memoryview], memoryview]


class Unpacking:
    """The `size` bytes that the `stored` ones of a page stand for.

    What cannot be done in parts is left to pyarrow, whose verdict stands. Its result is spilt.
    """

    def __init__(self, stored: Stretch, codec: str, size: int, spill: Spill) -> None:
        self.left = self._size = size
        self._again, self._codec, self._spill = stored.again(), codec, spill
        self._source = _opened(stored, codec)

    def fill(self, out: memoryview) -> None:
        """With the next bytes. Raises `BadParquet`, or what pyarrow does."""
        if len(out) > self.left:
            raise BadParquet("has a page whose values do not fit in it")
        while out:
            if not (count := self._read_into(out)):
                self._source, count = self._rest_at_once(), 0
            out, self.left = out[count:], self.left - count
            if not self.left and self._read_into(memoryview(bytearray(1))) != 0:
                raise BadParquet("has a page that does not end where its header says")

    def read(self, size: int) -> memoryview:
        self.fill(out := np.empty(size, np.uint8).data)
        return out

    def _read_into(self, out: memoryview) -> int | None:
        """How many bytes it has written, or None if it cannot go on."""
        try:
            return int(self._source.readinto(out))
        except (ValueError, EOFError, zstd_module().ZstdError):
            return None

    def _rest_at_once(self) -> Stretch:
        stored = self._again.peek(self._again.left)
        is_short = isinstance(self._source, Stretch)
        if is_short or (self._codec == "SNAPPY" and varint(stored, 0)[0] != self._size):
            raise BadParquet("has a page of another size than its header says")
        whole = pa.decompress(stored, self._size, self._codec.lower())
        return Stretch.over(self._spill(memoryview(whole).cast("B")[-self.left :]))


def _opened(stored: Stretch, codec: str) -> Any:
    """Something with `readinto`."""
    if codec == "SNAPPY":
        return _Snappy(stored)
    if codec == "ZSTD":
        zstd = zstd_module()
        options = {zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_BITS}
        return zstd.ZstdFile(stored, options=options)
    return stored


class _Snappy:
    """Raises ValueError for a copy that reaches further back than its history."""

    def __init__(self, stored: Stretch) -> None:
        self._stored, self._history = stored, b""
        self._element: tuple[int, int] | None = None

    def readinto(self, out: memoryview) -> int:
        stored = self._stored
        if not IS_COMPILED:
            return 0
        if self._element is None:
            _, end = varint(stored.peek(_LONGEST_TAG), 0)  # the size, which the header has too
            stored.skip(end)
            self._element = (0, 0)
        used, made = 1, 0
        while used and not made:
            source = stored.peek(_LONGEST_TAG)
            used, made, self._element = _snappy.step(source, out, self._history, self._element)
            stored.skip(used)
        if not made and (stored.left or self._element[0]):
            raise EOFError
        latest = out[:made][-_SNAPPY_HISTORY:]
        surplus = max(len(self._history) + len(latest) - _SNAPPY_HISTORY, 0)
        self._history = self._history[surplus:] + latest
        return made
