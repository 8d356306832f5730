"""Tells whether a local file is still the one that was first seen. Everything here blocks."""

import os
import zlib

from streamloader.storage.errors import ForbiddenError, MissingError, StorageError, changed

_PROBES, _PROBE_BYTES = 4, 1024


def failure(path: str, error: OSError) -> StorageError:
    if isinstance(error, StorageError):
        return error
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return MissingError(f"{path} does not exist. Check the path, and that its disk is mounted.")
    if isinstance(error, PermissionError):
        return ForbiddenError(f"{path} is not open to this user. Check its permissions.")
    return StorageError(f"{path} cannot be used: {error.strerror}.")


def version_of(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns}-{status.st_ino}"


class FirstSeen:
    """A file's size and version. A write moves its date first, so a check after a read is sound.

    A writer can set the date back, as `cp -p` does. Then only the time of the last change of
    status has moved, which `chmod` and `ln` move too, and a few probes of the content decide.
    """

    def __init__(self, path: str, size: int, version: str) -> None:
        self.path, self.size, self._version = path, size, version
        self._probed: tuple[int, int] | None = None  # the time of that change, and a checksum

    def probe(self, descriptor: int) -> None:
        """Notes some of the content, the first time that it is called."""
        if self._probed is None:
            self._probed = os.fstat(descriptor).st_ctime_ns, self._checksum(descriptor)

    def check(self, descriptor: int | None = None) -> None:
        """Raises `StorageError` if the open file, or else the one at the path, is another."""
        try:
            status = os.stat(self.path if descriptor is None else descriptor)
            if status.st_size != self.size:
                raise changed(self.path, f"from {self.size:,} bytes to {status.st_size:,}")
            if version_of(status) != self._version:
                raise changed(self.path, "it was rewritten or replaced")
            if self._probed and self._probed[0] != status.st_ctime_ns:
                with open(self.path, "rb", buffering=0) as file:
                    if self._checksum(file.fileno()) != self._probed[1]:
                        raise changed(self.path, "it was rewritten, and given its old date")
                self._probed = status.st_ctime_ns, self._probed[1]
        except OSError as error:
            raise failure(self.path, error) from None

    def _checksum(self, descriptor: int) -> int:
        starts = range(0, self.size, max(-(-self.size // _PROBES), _PROBE_BYTES))
        return zlib.crc32(b"".join([os.pread(descriptor, _PROBE_BYTES, at) for at in starts]))
