"""Keeps the blocks of remote files on disk. A cache that fails is passed by, with a warning.

An entry that another program cuts or overwrites is fetched again. If it is mapped just then, that
is a `StorageError`.
"""

import asyncio
import contextlib
import hashlib
import logging
import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from streamloader.runtime.tasks import finish_despite_cancel, gather_or_cancel, on_thread
from streamloader.storage.counters import Counters
from streamloader.storage.files import Decision, File
from streamloader.storage.local import maps
from streamloader.storage.local.mounts import unreliable_mounts
from streamloader.storage.reading import reads_at_once
from streamloader.storage.settings import Storage
from streamloader.storage.timing import Timing

from . import cache_entry, cache_folder
from .cache_entry import BLOCK, Entry, Span, rounded_up
from .entry_map import EntryMap

log = logging.getLogger("streamloader")

# A miss is widened by this share on each side, and then to whole blocks. That closes the gaps
# between one epoch's reads, which the next epoch's reads will span.
_MARGIN = 1 / 128
_PAUSE_SECONDS = 60.0  # without writes, after one has failed


def entry_name(identity: str, size: int, version: str) -> str:
    key = f"{identity}\0{size}\0{version}".encode(errors="surrogatepass")
    return hashlib.sha256(key).hexdigest()[:32] + ".blocks"


def _without(spans: Iterable[Span], holes: Iterable[Span]) -> list[Span]:
    rest = list(spans)
    for low, high in holes:
        cut = (part for a, b in rest for part in ((a, min(b, low)), (max(a, high), b)))
        rest = [(start, stop) for start, stop in cut if start < stop]
    return rest


class Cache:
    """One loader's use of the cache folder."""

    def __init__(self, settings: Storage, counters: Counters, timing: Timing) -> None:
        assert settings.cache_dir is not None and not isinstance(settings.cache_size, str)
        self.folder = cache_folder.CacheFolder(
            os.fspath(settings.cache_dir), settings.cache_size, timing.recount_cache_after
        )
        self.mmap, self.counters = settings.mmap, counters
        self.reads_at_once = reads_at_once(settings)
        self._files: list[CachedBlocks] = []
        self._failed_at: float | None = None

    @property
    def writable(self) -> bool:
        return self._failed_at is None or time.monotonic() - self._failed_at > _PAUSE_SECONDS

    def add(self, files: Sequence[File]) -> list["CachedBlocks"]:
        """Gives described files their place in the cache, which lasts until `close`."""
        mount = self._mount()
        new = [CachedBlocks(file, self, mount) for file in files]
        self._files += new
        self.folder.want([blocks.name for blocks in new])
        return new

    @contextlib.contextmanager
    def tolerant(self) -> Iterator[None]:
        """Turns a failure of the disk into one warning, and a pause in writing."""
        try:
            yield
        except OSError as error:
            is_first, self._failed_at = self._failed_at is None, time.monotonic()
            if is_first:
                log.warning(
                    "The cache in %s has failed (%s), so data is fetched again in each epoch. "
                    "Check the disk's space and permissions, or lower cache_size.",
                    self.folder.path,
                    error.strerror or error,
                )

    async def close(self) -> None:
        def close() -> None:
            while self._files:
                self._files.pop().close()
            self.folder.close()

        await finish_despite_cancel(on_thread(close))

    def _mount(self) -> str | None:
        for folder in (Path(self.folder.path), *Path(self.folder.path).parents):
            with contextlib.suppress(OSError):
                return unreliable_mounts().get(folder.stat().st_dev)
        return None


class CachedBlocks:
    """What the cache has of one remote `file`, from which it fetches the rest.

    Methods that are not `async` block, and belong on a thread.
    """

    def __init__(self, file: File, cache: Cache, mount: str | None) -> None:
        self.file, self.cache, self._mount = file, cache, mount
        self.name = entry_name(file.identity, file.size, file.version)
        self._path = os.path.join(cache.folder.path, self.name)
        self._lock = threading.Lock()
        self._capacity = 0
        self._ask_again_at = 0.0  # for room in the cache
        self._written = self._is_closed = False
        self._mapping: EntryMap | None = None
        self._mapped_inode = 0
        self._in_flight: dict[Span, asyncio.Event] = {}  # only the loop touches it
        # The ticket is taken only with the map, as many files may never find room in the cache.
        self._choose(file.size)

    def mapped(self, offset: int, size: int) -> maps.Mapping | None:
        """The entry's map, if all of this range is in it and it is to be mapped."""
        with self.cache.tolerant(), self._entry() as entry:
            if entry and self.decision.mapped and not entry.absent(offset, offset + size):
                if mapping := self._map(entry):
                    mapping.note(entry, offset, size)
                    mapping.touch(offset, size)
                return mapping
        return None

    def load(self, offset: int, destination: memoryview) -> list[Span]:
        """Copies in what the cache has, and gives the spans that it lacks."""
        wanted = (offset, offset + len(destination))
        with self.cache.tolerant(), self._entry() as entry:
            if entry:
                absent = entry.absent(*wanted)
                for start, stop in _without([wanted], absent):
                    entry.read(start, destination[start - offset : stop - offset])
                return absent
        return [wanted]

    def store(self, offset: int, content: memoryview) -> None:
        if self.cache.writable and offset < self._capacity:
            with self.cache.tolerant(), self._entry(writable=True) as entry:
                if entry:
                    self._written = True
                    entry.write(offset, content)

    async def complete(self, offset: int, destination: memoryview, absent: list[Span]) -> None:
        """Fetches what `load` could not give, and keeps it."""

        async def fetch_plainly(start: int, stop: int, look_first: bool) -> None:
            part = destination[start - offset : stop - offset]
            spans = await on_thread(self.load, start, part) if look_first else [(start, stop)]
            await gather_or_cancel(
                self.file.read_into(a, part[a - start : b - start]) for a, b in spans
            )

        missed = sum(stop - start for start, stop in absent)
        self.cache.counters.cache_hit_bytes += len(destination) - missed
        self.cache.counters.cache_miss_bytes += missed
        keep = bool(absent) and absent[0][0] < self._capacity and self.cache.writable
        if keep:
            absent = _without(absent, await self._fetch_and_keep(offset, destination))
        await gather_or_cancel(fetch_plainly(*span, look_first=keep) for span in absent)

    def close(self) -> None:
        self._is_closed, self._mapping = True, None
        if self._written:
            with self.cache.tolerant(), self._entry(writable=True) as entry:
                if entry:
                    entry.settle()

    async def _fetch_and_keep(self, offset: int, destination: memoryview) -> list[Span]:
        """Fetches and stores the blocks around a range, and gives the spans that it fetched.

        Those that other reads are fetching, it waits for.
        """
        end, margin = offset + len(destination), int(len(destination) * _MARGIN)
        wide = (
            max(offset - margin, 0) // BLOCK * BLOCK,
            min(rounded_up(end + margin), self.file.size),
        )
        others = [done for (a, b), done in self._in_flight.items() if a < end and offset < b]
        claims = dict.fromkeys(_without([wide], self._in_flight), ours := asyncio.Event())

        def still_absent() -> list[Span]:
            with self.cache.tolerant(), self._entry() as entry:
                if entry:
                    return [span for claim in claims for span in entry.absent(*claim)]
            return list(claims)

        def keep(start: int, content: memoryview) -> None:
            low, high = max(start, offset), min(start + len(content), end)
            if low < high:
                target = np.asarray(destination[low - offset : high - offset])
                np.copyto(target, np.asarray(content[low - start : high - start]))
            self.store(start, content)

        async def fetch(start: int, stop: int) -> None:
            content = np.empty(stop - start, np.uint8).data
            await self.file.read_into(start, content)
            await on_thread(keep, start, content)

        self._in_flight |= claims
        try:
            spans = await on_thread(still_absent)
            await gather_or_cancel(fetch(*span) for span in spans)
        finally:
            for claim in claims:
                del self._in_flight[claim]
            ours.set()
        for done in others:
            await done.wait()
        return spans

    @contextlib.contextmanager
    def _entry(self, writable: bool = False) -> Iterator[Entry | None]:
        """Opens the entry, anew each time: another process may have evicted or replaced it."""
        with self._lock:
            if (
                not self._capacity
                and time.monotonic() >= self._ask_again_at
                and not self._is_closed
            ):
                self._ask_again_at = time.monotonic() + self.cache.folder.recount_after
                with self.cache.tolerant():
                    self._capacity = self.cache.folder.admit(self.name, self.file.size)
                if self._capacity:
                    self._choose(self._capacity)
                else:
                    self.decision = Decision(False, "it is remote; the cache has no room")
        with cache_entry.opened(self._path, self.file.size, writable) as entry:
            if entry is None:
                self._capacity, self._mapping = 0, None
            yield entry

    def _choose(self, size: int) -> maps.Ticket | None:
        decision, ticket = maps.choose(self.file.url, size, self.cache.mmap, self._mount)
        if not self.file.seekable:
            decision, ticket = Decision(False, "it is streamed"), None
        how = "mapped" if decision.mapped else f"read, as {decision.reason}"
        self.decision = Decision(decision.mapped, f"it is remote; its cached data is {how}")
        return ticket

    def _map(self, entry: Entry) -> EntryMap | None:
        with self._lock:
            if self._mapping is None or self._mapping.is_lost or self._mapped_inode != entry.inode:
                self._mapping, self._mapped_inode = None, entry.inode
                if ticket := self._choose(entry.capacity):
                    try:
                        self._mapping = EntryMap(self._path, entry, ticket)
                    except OSError as error:
                        self.decision = Decision(False, f"mapping it failed: {error.strerror}")
            return self._mapping
