"""The map of a cache entry, which notices when another program cuts or overwrites the entry."""

import contextlib
import ctypes
import os

from streamloader.storage.errors import StorageError
from streamloader.storage.local import maps

from .cache_entry import LASTING_HEADER_BYTES, Entry, footprint

_PROBES, _PROBE_BYTES = 16, 64


class EntryMap(maps.Mapping):
    """An entry's date moves as it is filled, so the check goes by bytes that never change.

    It reads them through the map, since the entry may have been evicted, which does no harm.
    """

    def __init__(self, path: str, entry: Entry, ticket: maps.Ticket) -> None:
        self._inode, self._size = entry.inode, footprint(entry.capacity)
        super().__init__(path, entry.descriptor, self._size, ticket, entry.data_start)
        self._start = self.address - entry.data_start
        # An offset and its bytes, for the header and for each part of the entry that has been read.
        self._probes = {-1: (0, os.pread(entry.descriptor, LASTING_HEADER_BYTES, 0))}

    def note(self, entry: Entry, offset: int, size: int) -> None:
        """Remembers how a range that is present begins, unless one near it is remembered."""
        if size and (part := offset * _PROBES // entry.capacity) not in self._probes:
            at = entry.data_start + offset
            self._probes[part] = at, os.pread(entry.descriptor, min(size, _PROBE_BYTES), at)

    def check(self) -> None:
        maps.arm()
        ctypes.string_at(self._start + self._size - 1, 1)  # a fault, if the entry was cut
        probes = self._probes.copy().values()
        is_sound = all(ctypes.string_at(self._start + at, len(b)) == b for at, b in probes)
        with contextlib.suppress(OSError):
            if (status := os.stat(self.path)).st_ino == self._inode:
                is_sound = is_sound and status.st_size == self._size
                if not is_sound:
                    os.unlink(self.path)
        if not is_sound:
            raise StorageError(
                f"{self.path}, in the disk cache, was overwritten while it was being read. Make a "
                "new Loader, which fetches the data again. To free space, delete the cache's files."
            )
