"""Decompresses a stream piece by piece, through any number of members laid end to end."""

import importlib
import sys
import zlib
from typing import Any

SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst", ".tzst")

STEP = 2**16  # the order of a damaged tar's samples rests on it

_MAX_XZ_MEMORY = 2**30
_MAX_ZSTD_WINDOW_BITS = 31  # the most that zstd --long can be given
# What the libraries say of sound data that asks for too much, and what that means.
_LIMITS = {
    "Memory usage limit": "more than the limit of 1 GiB",
    "too much memory": "more than the limit of 2 GiB",
    "Allocation error": "more memory than can be had",
}


class CompressionError(Exception):
    """Compressed data that is damaged or cut short. The message follows the file's name."""


class _Gzip:
    """zlib, with the interface of the other decompressors."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(16 + zlib.MAX_WBITS)
        self.needs_input, self.eof, self.unused_data = True, False, b""

    def decompress(self, data: bytes | memoryview, max_length: int) -> bytes:
        out = self._zlib.decompress(self._zlib.unconsumed_tail + data, max_length)
        self.needs_input = not self._zlib.unconsumed_tail and len(out) < max_length
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        return out


def zstd_module() -> Any:
    package = "compression" if sys.version_info >= (3, 14) else "backports"
    return importlib.import_module(f"{package}.zstd")


def _member(kind: str) -> Any:
    if kind == "gzip":
        return _Gzip()
    if kind == "bzip2":
        return importlib.import_module("bz2").BZ2Decompressor()
    if kind == "xz":
        return importlib.import_module("lzma").LZMADecompressor(memlimit=_MAX_XZ_MEMORY)
    zstd = zstd_module()
    return zstd.ZstdDecompressor(
        options={zstd.DecompressionParameter.window_log_max: _MAX_ZSTD_WINDOW_BITS}
    )


class Decompressor:
    """A decompressor of one stream.

    Call `read` until it `needs_input`, then `feed`; and `finish` when there is no more.

    Args:
        step: The most that it unpacks at once, which is also the most that damage takes with it.
    """

    def __init__(self, kind: str, step: int = STEP) -> None:
        self._kind, self._most = kind, step
        self._taken = 0  # by the present member
        self._member: Any = None  # None between members
        self._input, self._at = memoryview(b""), 0
        self._fed = 0
        self._error: CompressionError | None = None

    def feed(self, data: bytes | memoryview) -> None:
        self._input, self._at, self._fed = memoryview(data), 0, self._fed + len(data)

    def read(self, most: int) -> bytes:
        """Up to `most` bytes. Any before damage come first, and the error next time."""
        if self._error:
            raise self._error
        pieces = []
        while most and (piece := self._step(min(most, self._most))) is not None:
            pieces.append(piece)
            most -= len(piece)
        if self._error and not any(pieces):
            raise self._error
        return b"".join(pieces)

    @property
    def needs_input(self) -> bool:
        is_spent = self._member is None or self._member.needs_input
        return is_spent and self._at == len(self._input) and not self._error

    def finish(self) -> None:
        if self._member is not None:
            raise CompressionError(
                f"ends inside its {self._kind} data at byte {self._fed:,}: the file is cut short. "
                "Copy it again"
            )

    def _explained(self, error: Exception) -> CompressionError:
        place = f"{self._kind} data before byte {self._fed - len(self._input) + self._at:,}"
        if need := next((need for said, need in _LIMITS.items() if said in str(error)), ""):
            return CompressionError(
                f"has {place} whose window takes {need}. Compress it again with a smaller one"
            )
        return CompressionError(f"has damaged {place} ({error}). Copy it again")

    def _step(self, most: int) -> bytes | None:
        data: bytes | memoryview = b""
        if self._member is None or self._member.needs_input:
            # What follows a member's end is copied, so a short member is given little.
            size = max(min(self._taken, self._most), STEP)
            if not (data := self._input[self._at : self._at + size]):
                return None
            self._at, self._taken = self._at + len(data), self._taken + len(data)
        if self._member is None:
            if not (data := bytes(data).lstrip(b"\0")):  # tar pads what it writes to a pipe
                return b""
            self._member = _member(self._kind)
        try:
            out: bytes = self._member.decompress(data, most)
        except MemoryError:
            raise
        except Exception as error:  # each library has its own
            self._error = self._explained(error)
            return None
        if self._member.eof:
            self._at -= len(self._member.unused_data)  # it is fed only once it needs more
            self._member, self._taken = None, 0
        return out
