"""Shares the cache's space among processes. Everything here blocks, and belongs on a thread.

An entry is charged its full size when it is made, and stays while any running loader names it in
a lease. So a set larger than the cache keeps the part that came first, and hits on that part in
every epoch. Evicting by recency would drop each piece shortly before its next use.

A file that does not fit is cached from its start, as far as there is room. Leased entries are
evicted only if `cache_size` has been lowered.
"""

import contextlib
import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from . import cache_entry
from .cache_entry import BLOCK, VERSION, capacity_within, footprint, locked

_ENTRY = re.compile(r"[0-9a-f]{32}\.blocks")
_LEASE = re.compile(r"[0-9a-f]{32}\.lease")
_LEASE_MAGIC = b"sllease\n"
_LEDGER = re.compile(rb"slusage (\d{20})\n")
_DEFAULT_SHARE = 0.8
_LEAST_CAPACITY = 16 * BLOCK  # of an entry for part of a file


class _Found(NamedTuple):
    is_leased: bool
    used_at: int
    path: str
    size: int


class CacheFolder:
    """Makes and evicts entries, within the limit on their total size."""

    def __init__(self, cache_dir: str, limit: int | None, recount_after: float) -> None:
        self.path = os.path.join(cache_dir, f"streamloader-v{VERSION}")
        self._given_limit, self.recount_after = limit, recount_after
        self._limit = 0
        self._usage = 0  # valid under the lock
        self._counted_at: float | None = None
        self._idle: list[_Found] = []  # the longest unused last
        self._lease: BinaryIO | None = None
        self._unleased: list[str] = []

    def want(self, names: Iterable[str]) -> None:
        """Protects entries from eviction, from the next `admit` on. It does not block."""
        self._unleased += names

    def admit(self, name: str, size: int) -> int:
        """Finds or makes the entry of a file. Gives its capacity, or 0 if there is no room."""
        path = os.path.join(self.path, name)
        with self._ledger() as ledger:
            with cache_entry.opened(path, size) as entry:
                capacity = entry.capacity if entry else 0
            if capacity < size:
                self._make_room(footprint(size) - (capacity and footprint(capacity)))
            room = self._limit - self._usage
            can_grow = capacity < size and room + footprint(capacity) >= footprint(size)
            if capacity and not can_grow:
                with contextlib.suppress(PermissionError):
                    os.utime(path)
                return capacity
            if os.path.lexists(path) and not self._remove(path):
                return 0
            room = self._limit - self._usage
            capacity = size if footprint(size) <= room else min(capacity_within(room), size)
            if capacity < min(size, _LEAST_CAPACITY):
                return 0
            # Charged first, so that a death in between errs on the safe side.
            self._usage += footprint(capacity)
            self._record(ledger)
            cache_entry.create(path, size, capacity)
            return capacity

    def close(self) -> None:
        if self._lease:
            with contextlib.suppress(OSError), self._lease as lease:
                os.unlink(lease.name)
            self._lease = None

    @contextlib.contextmanager
    def _ledger(self) -> Iterator[int]:
        """Locks the folder, against other threads too, and keeps the total of its entries."""
        os.makedirs(self.path, exist_ok=True)
        ledger = os.open(os.path.join(self.path, "usage"), os.O_RDWR | os.O_CREAT, 0o666)
        try:
            with locked(ledger, fcntl.LOCK_EX):
                self._extend_lease()
                match = _LEDGER.fullmatch(os.pread(ledger, 64, 0))
                if match and self._counted_at is not None:
                    self._usage = int(match[1])
                else:
                    self._recount()
                yield ledger
                self._record(ledger)
        finally:
            os.close(ledger)

    def _record(self, ledger: int) -> None:
        os.pwrite(ledger, b"slusage %020d\n" % max(self._usage, 0), 0)

    def _extend_lease(self) -> None:
        if self._lease is None:
            path = os.path.join(self.path, f"{os.urandom(16).hex()}.lease")
            self._lease = open(path, "xb")  # noqa: SIM115 (its lock says that we are alive)
            fcntl.flock(self._lease, fcntl.LOCK_EX)
            self._lease.write(_LEASE_MAGIC)
        while self._unleased:
            self._lease.write(self._unleased.pop().encode() + b"\n")
        self._lease.flush()

    def _make_room(self, needed: int) -> None:
        assert self._counted_at is not None
        is_due = time.monotonic() - self._counted_at > self.recount_after
        if self._usage + needed > self._limit and is_due:
            self._recount()
        if self._usage + needed > self._limit and self._idle:
            leased = self._leased()  # other loaders may have started since the count
            self._idle = [f for f in self._idle if os.path.basename(f.path) not in leased]
        while self._usage + needed > self._limit and self._idle:
            self._remove(self._idle.pop().path)

    def _recount(self) -> None:
        leased, found, on_disk = self._leased(), [], 0
        with os.scandir(self.path) as listing:
            for item in listing:
                if _ENTRY.fullmatch(item.name) and item.is_file(follow_symlinks=False):
                    status = item.stat()
                    on_disk += status.st_blocks * 512
                    is_leased = item.name in leased
                    found.append(_Found(is_leased, status.st_mtime_ns, item.path, status.st_size))
        limit = self._given_limit or int(
            (shutil.disk_usage(self.path).free + on_disk) * _DEFAULT_SHARE
        )
        self._limit = limit - max(limit // 1000, 4 * BLOCK)  # the rest is for leases and ledger
        self._usage = sum(item.size for item in found)
        found.sort(reverse=True)
        # The default limit moves with the disk's other files, and only stops the cache's growth.
        while self._given_limit and self._usage > self._limit and found:
            self._remove(found.pop().path)
        self._idle = [item for item in found if not item.is_leased]
        self._counted_at = time.monotonic()

    def _leased(self) -> set[str]:
        """The entries that running loaders want. Clears away the leases of dead ones."""
        names: set[str] = set()
        for name in filter(_LEASE.fullmatch, os.listdir(self.path)):
            with contextlib.suppress(OSError), open(os.path.join(self.path, name), "rb") as lease:
                if lease.read(len(_LEASE_MAGIC)) not in (_LEASE_MAGIC, b""):
                    continue
                try:
                    fcntl.flock(lease, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    names.update(lease.read().decode(errors="replace").split())
                else:
                    os.unlink(lease.name)
        return names

    def _remove(self, path: str) -> bool:
        try:
            if os.path.islink(path) or not cache_entry.is_entry(path):
                return False
            size = os.path.getsize(path)
            os.unlink(path)
        except OSError:
            return False
        self._usage -= size
        return True
