"""Nameless temporary files, for the streamed bytes that must be kept and do not fit in memory."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from streamloader.formats.archives.parts import Part, chunks
from streamloader.storage.errors import StorageError

_READ_BYTES = 2**20


class _File:
    """An open file, whose room is free again once nothing refers to it."""

    def __init__(self) -> None:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.descriptor, self.size = file.fileno(), 0
        weakref.finalize(self, file.close).atexit = False


@dataclass(frozen=True, slots=True)
class Stretch:
    """Bytes in a temporary file. It is a `Stored` part."""

    file: _File
    offset: int
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, stretch: slice) -> "Stretch":
        start, stop, _ = stretch.indices(self.size)
        return Stretch(self.file, self.offset + start, max(stop - start, 0))

    def chunks(self) -> Iterator[memoryview]:
        for at in range(0, self.size, _READ_BYTES):
            size = min(self.size - at, _READ_BYTES)
            yield memoryview(os.pread(self.file.descriptor, size, self.offset + at))


class Scratch:
    """Puts bytes aside, from any thread.

    Args:
        advice: What the user can do if there is no room.
        file_bytes: Begins another file after so many, so that the older ones can go.
    """

    def __init__(self, advice: str, file_bytes: float = float("inf")) -> None:
        self._advice, self._file_bytes = advice, file_bytes
        self._lock = threading.Lock()
        self._file: _File | None = None

    def put(self, parts: Iterable[Part]) -> Stretch:
        parts = list(parts)
        try:
            stretch = self._reserve(sum(map(len, parts)))
            at = stretch.offset
            for chunk in chunks(parts):
                done = 0 if np.frombuffer(chunk, np.uint8).any() else len(chunk)  # zeros are a hole
                while done < len(chunk):
                    done += os.pwrite(stretch.file.descriptor, chunk[done:], at + done)
                at += done
        except OSError as error:
            raise StorageError(
                f"Streamed data cannot be put in a temporary file ({error}). Point TMPDIR at a "
                f"disk with room, or {self._advice}."
            ) from None
        return stretch

    def everything(self) -> Stretch | None:
        """All that has been put in the present file."""
        return Stretch(self._file, 0, self._file.size) if self._file else None

    def _reserve(self, size: int) -> Stretch:
        with self._lock:
            if self._file is None or self._file.size >= self._file_bytes:
                self._file = _File()
            os.ftruncate(self._file.descriptor, self._file.size + size)
            self._file.size += size
            return Stretch(self._file, self._file.size - size, size)
