"""Memory maps that hold no descriptor, and the process's one budget for them.

Python's own `mmap` keeps a descriptor for each map, and takes page faults with the GIL held.

A mapped file may change under its readers. `_guard.c` sees to it that they survive, and whoever
has read a map calls `confirm` before trusting the bytes.
"""

import abc
import ctypes
import errno
import functools
import mmap
import os
import resource
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from streamloader.runtime.machine import memory_file
from streamloader.storage.errors import StorageError
from streamloader.storage.files import Decision, MemoryMap

try:
    from . import _guard

    IS_GUARDED = True
except ImportError:  # see setup.py
    IS_GUARDED = False

_POPULATE_READ = 22  # Linux 5.14 and later
_FIRST_PROBES, _MOST_VECTORS = 8, 1024
_PROBES_PER_MISS = 16  # a warm cache loses a page now and then
_DEFAULT_MAX_MAP_COUNT = 65_530
_COMPRESSED_SUFFIXES = (".gz", ".tgz", ".bz2", ".xz", ".zst")


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    span: list[Any] = [ctypes.c_void_p, ctypes.c_size_t]
    libc.mmap.argtypes = [*span, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    libc.mmap.restype = ctypes.c_ssize_t
    libc.munmap.argtypes = span
    libc.madvise.argtypes = [*span, ctypes.c_int]
    libc.writev.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_int]
    libc.writev.restype = ctypes.c_ssize_t
    return libc


class Ticket:
    """A place in the budget, given back when the ticket dies."""


class MapBudget:
    """Counts maps, and the bytes that they span: page tables grow with every page touched."""

    def __init__(self, maps: int, span: int) -> None:
        self._maps, self._span = maps, span
        self._lock = threading.Lock()
        self._returned: deque[int] = deque()  # finalizers must not wait for the lock

    def reserve(self, size: int, insist: bool) -> Ticket | None:
        """A place for one map of `size` bytes, or None if the budget is spent.

        `insist` overrides the limit on bytes, which is ours, but not the kernel's on maps.
        """
        with self._lock:
            while self._returned:
                self._maps += 1
                self._span += self._returned.popleft()
            if self._maps < 1 or (size > self._span and not insist):
                return None
            self._maps -= 1
            self._span -= size
        ticket = Ticket()
        weakref.finalize(ticket, self._returned.append, size)
        return ticket


def max_map_count() -> int:
    try:
        return int(Path("/proc/sys/vm/max_map_count").read_text())
    except (OSError, ValueError):
        return _DEFAULT_MAX_MAP_COUNT


def _process_budget() -> MapBudget:
    # The other half is for the trainer's libraries, threads and allocators.
    return MapBudget(max_map_count() // 2, os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE)


budget = _process_budget()


def choose(
    name: str, size: int, wish: bool | str, mount: str | None
) -> tuple[Decision, Ticket | None]:
    """Whether to map a file. `mount` is the type of its file system, if that is unreliable.

    The budget is half of `vm.max_map_count` and, unless `wish` is True, the machine's memory.
    """
    if wish is False:
        reason = "mmap=False"
    elif size == 0:
        reason = "it is empty"
    elif name.lower().endswith(_COMPRESSED_SUFFIXES):
        reason = "it is compressed"
    elif not IS_GUARDED:
        reason = "streamloader was installed without a C compiler, which safe maps need"
    elif mount and wish is not True:
        reason = f"it is on a {mount} mount; mmap=True would map it"
    elif ticket := budget.reserve(size, insist=wish is True):
        return Decision(True, "mmap=True" if wish is True else "it is on a local disk"), ticket
    else:
        reason = "the process's budget of maps is spent"
    return Decision(False, reason), None


class Mapping(abc.ABC):
    """A file from byte `skip` on, read-only. Unmapped when it and every view of it are gone."""

    def __init__(
        self, path: str, descriptor: int, size: int, ticket: Ticket, skip: int = 0
    ) -> None:
        # Private, because FUSE mounts may refuse a shared map.
        address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_PRIVATE, descriptor, 0)
        if address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self.address: int = address + skip
        self.path, self._ticket = path, ticket
        self._watch = _guard.watch(address, size, os.fsencode(path))
        self.__array_interface__ = {
            "version": 3,
            "shape": (size - skip,),
            "typestr": "|u1",
            "data": (self.address, True),
        }
        # At exit a thread may still be reading, so unmapping is then left to the kernel.
        weakref.finalize(self, _unmap, self._watch, address, size).atexit = False

    @abc.abstractmethod
    def check(self) -> None:
        """Raises `StorageError` if the file, whose status has moved, has changed in content."""

    @property
    def is_lost(self) -> bool:
        """Whether a page could not be read, so that all of the map is zeros from then on."""
        return _guard.faulted(self._watch)

    def view(self) -> memoryview:
        return np.asarray(self).data

    def touch(self, offset: int, size: int) -> None:
        """Brings pages in without the GIL. Raises if they cannot be read."""
        skew = (self.address + offset) % mmap.PAGESIZE
        start = self.address + offset - skew
        if _libc().madvise(start, size + skew, _POPULATE_READ) == 0:
            return
        if ctypes.get_errno() == errno.EFAULT:
            raise OSError(errno.EIO, "its mapped pages cannot be read")
        _libc().madvise(start, size + skew, mmap.MADV_WILLNEED)

    def copy(self, offset: int, destination: memoryview) -> None:
        target = ctypes.byref(ctypes.c_char.from_buffer(destination))
        arm()
        ctypes.memmove(target, self.address + offset, len(destination))
        confirm([self])


def _unmap(watch: object, address: int, size: int) -> None:
    _guard.unwatch(watch)
    _libc().munmap(address, size)


def arm() -> None:
    """Makes maps safe to read. Call it before each round of reads: others set handlers too."""
    if IS_GUARDED:
        _guard.arm()


def confirm(maps: Sequence[MemoryMap]) -> None:
    """Raises `StorageError` unless all that was read from these maps is of the first version."""
    if not maps:
        return
    mappings = cast("Sequence[Mapping]", maps)
    for place, stamp in _guard.doubtful([mapping._watch for mapping in mappings]):
        mapping = mappings[place]
        mapping.check()
        if mapping.is_lost:
            raise StorageError(
                f"{mapping.path} could not be read through its map: it was cut short for a time, "
                "or its disk has failed. Check the disk, and leave the file alone during a run."
            )
        _guard.trust(mapping._watch, stamp)


def mostly_in_memory(addresses: NDArray[np.int64]) -> bool:
    """Whether nearly all of these mapped bytes are there without a read from disk.

    The kernel reads them, many in one call and without the GIL.
    """
    if not hasattr(resource, "RUSAGE_THREAD"):
        return False
    vectors = np.ones((len(addresses), 2), np.int64)
    vectors[:, 0] = addresses
    faults = resource.getrusage(resource.RUSAGE_THREAD).ru_majflt
    try:
        sink = memory_file()
    except OSError:
        return False
    try:
        # A few first, since each byte that is not there is waited for.
        cuts = [0, *range(_FIRST_PROBES, len(vectors), _MOST_VECTORS), len(vectors)]
        for start, stop in pairwise(cuts):
            some = vectors[start:stop]
            if _libc().writev(sink, some.ctypes.data, len(some)) != len(some):
                return False
            misses = resource.getrusage(resource.RUSAGE_THREAD).ru_majflt - faults
            if misses > 1 + stop // _PROBES_PER_MISS:
                return False
        return True
    finally:
        os.close(sink)
