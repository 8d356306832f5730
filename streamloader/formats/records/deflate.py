"""Unpacks gzip and zlib data from the start of any of its blocks, as zlib's `zran.c` does.

Python's own `zlib` neither tells where a block ends nor begins inside a byte, so this calls the
same library directly.
"""

import ctypes
import ctypes.util
import functools
import re
import weakref
from typing import NamedTuple

from streamloader.formats.archives.compression import CompressionError

WINDOW_BYTES = 2**15

_RAW_BITS = -15
_WRAPPERS = {"gzip": (31, 8), "zlib": (15, 4)}  # zlib's number for each, and its trailer's bytes
_NO_FLUSH, _TO_BLOCK_END = 0, 5
_OK, _STREAM_END, _NO_MEMORY, _NO_PROGRESS = 0, 1, -4, -5
_UNUSED_BITS, _IN_LAST_BLOCK, _BETWEEN_BLOCKS = 63, 64, 128
_MOST_OUT = 2**30
_NOT_ZERO = re.compile(rb"[^\0]")


class Restart(NamedTuple):
    """A place between two blocks, from which unpacking can begin."""

    offset: int  # in the unpacked data
    bit: int  # in the file
    window: bytes  # the unpacked bytes before it, to which later ones may refer


class _Stream(ctypes.Structure):
    _fields_ = (
        ("next_in", ctypes.c_void_p),
        ("avail_in", ctypes.c_uint),
        ("total_in", ctypes.c_ulong),
        ("next_out", ctypes.c_void_p),
        ("avail_out", ctypes.c_uint),
        ("total_out", ctypes.c_ulong),
        ("msg", ctypes.c_char_p),
        ("private", ctypes.c_void_p * 4),
        ("data_type", ctypes.c_int),
        ("adler", ctypes.c_ulong),
        ("reserved", ctypes.c_ulong),
    )


@functools.cache
def _zlib() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libz.so.1")
    except OSError:
        return ctypes.CDLL(ctypes.util.find_library("z") or "libz.dylib")


def wrapper(head: bytes) -> str | None:
    """Whether data that begins so is "gzip" or "zlib"."""
    if head.startswith(b"\x1f\x8b"):
        return "gzip"
    is_zlib = len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0
    return "zlib" if is_zlib else None


class Inflater:
    """Unpacks a file of any number of members, from its start or from a `restart`.

    Call `feed` with the file's bytes from `fed` on, and then `fill` until `is_hungry`.
    """

    def __init__(self, kind: str, restart: Restart | None = None) -> None:
        self._kind, (self._wrapper_bits, self._trailer) = kind, _WRAPPERS[kind]
        self.position, bit, window = restart or (0, 0, b"")
        self.fed, self._spent_bits = divmod(bit, 8)
        self.is_hungry = True
        self._input = b""
        self._is_raw, self._is_between_members, self._to_skip = restart is not None, False, 0
        self._stream = _Stream()
        self._pointer = ctypes.byref(self._stream)
        bits = _RAW_BITS if restart else self._wrapper_bits
        if _zlib().inflateInit2_(self._pointer, bits, b"1", ctypes.sizeof(_Stream)):
            raise MemoryError
        weakref.finalize(self, _zlib().inflateEnd, self._pointer).atexit = False
        if window:
            _zlib().inflateSetDictionary(self._pointer, window, len(window))

    def feed(self, data: bytes) -> None:
        self._input, self.fed, self.is_hungry = data, self.fed + len(data), False
        self._leave(len(data))
        if spent := self._spent_bits:
            _zlib().inflatePrime(self._pointer, 8 - spent, data[0] >> spent)
            self._leave(len(data) - 1)
            self._spent_bits = 0

    def fill(self, out: memoryview, to_block_end: bool = False) -> int:
        """Unpacks some bytes into `out`, and gives their number. Damage raises at the next call."""
        stream = self._stream
        if self._is_between_members and not self._begin_member():
            self.is_hungry = True
            return 0
        room = stream.avail_out = min(len(out), _MOST_OUT)
        stream.next_out = ctypes.addressof(ctypes.c_char.from_buffer(out))
        status = _zlib().inflate(self._pointer, _TO_BLOCK_END if to_block_end else _NO_FLUSH)
        count: int = room - stream.avail_out
        self.position += count
        self.is_hungry = status == _NO_PROGRESS and not stream.avail_in
        if status == _STREAM_END:
            self._is_between_members, self._to_skip = True, self._trailer * self._is_raw
        elif status == _NO_MEMORY:
            raise MemoryError
        elif status not in (_OK, _NO_PROGRESS) and not count:
            raise CompressionError(
                f"has damaged {self._kind} data before byte {self.fed - stream.avail_in:,} "
                f"({(stream.msg or b'it needs a dictionary').decode()}). Copy it again"
            )
        return count

    def restart(self) -> Restart | None:
        """Where it stands, if that is between two blocks."""
        stream = self._stream
        place = stream.data_type & (_BETWEEN_BLOCKS | _IN_LAST_BLOCK)
        if place != _BETWEEN_BLOCKS or self._is_between_members:
            return None
        window, length = ctypes.create_string_buffer(WINDOW_BYTES), ctypes.c_uint()
        _zlib().inflateGetDictionary(self._pointer, window, ctypes.byref(length))
        bit = 8 * (self.fed - stream.avail_in) - (stream.data_type & _UNUSED_BITS)
        return Restart(self.position, bit, window.raw[: length.value])

    def finish(self) -> None:
        """Raises unless the file may end here."""
        if not self._is_between_members:
            raise CompressionError(
                f"ends inside its {self._kind} data at byte {self.fed:,}: the file is cut short. "
                "Copy it again"
            )

    def _begin_member(self) -> bool:
        """Passes over a trailer and any zeros, and tells whether more follows."""
        skipped = min(self._to_skip, self._stream.avail_in)
        self._to_skip -= skipped
        found = _NOT_ZERO.search(self._input, len(self._input) - self._stream.avail_in + skipped)
        self._leave(len(self._input) - found.start() if found else 0)
        if found:
            _zlib().inflateReset2(self._pointer, self._wrapper_bits)
            self._is_raw = self._is_between_members = False
        return found is not None

    def _leave(self, count: int) -> None:
        """Makes the last `count` bytes that were fed the ones to come."""
        start = ctypes.cast(ctypes.c_char_p(self._input), ctypes.c_void_p).value or 0
        self._stream.next_in, self._stream.avail_in = start + len(self._input) - count, count
