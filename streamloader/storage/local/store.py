"""Files on this machine: mapped or read, as decided for each.

No descriptor outlives a read, so the number of files is free of `ulimit -n`. Methods that are not
`async` block, and belong on a thread.
"""

import contextlib
import os
import stat
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from streamloader.runtime.tasks import map_limited, on_thread
from streamloader.storage.errors import MissingError, StorageError, changed
from streamloader.storage.files import (
    UNKNOWN,
    BlockingReader,
    Decision,
    File,
    MemoryMap,
    RangeReader,
)
from streamloader.storage.reading import in_short_jobs
from streamloader.storage.urls import sibling

from . import maps
from .mounts import unreliable_mounts
from .version import FirstSeen, failure, version_of

_STATS_PER_JOB = 256


class _DiskReader:
    """The `GroupReader` of local files, whose reads share a few jobs on a thread."""

    async def read(
        self, reads: Sequence[tuple["LocalFile", int, memoryview]], in_place: bool
    ) -> list[MemoryMap | None]:
        found: list[MemoryMap | None] = [None] * len(reads)

        def read(places: range) -> None:
            for place in places:
                file, offset, destination = reads[place]
                if in_place:
                    found[place] = file.mapped(offset, len(destination))
                if found[place] is None:
                    file.fill(offset, destination)

        await in_short_jobs(read, len(reads))
        return found

    async def wait_for_room(self) -> None:
        pass


class _FileMap(maps.Mapping):
    def __init__(self, first_seen: FirstSeen, descriptor: int, ticket: maps.Ticket) -> None:
        super().__init__(first_seen.path, descriptor, first_seen.size, ticket)
        self._first_seen = first_seen

    def check(self) -> None:
        self._first_seen.check()


class LocalFile:
    """A `File` at a path."""

    group_reader = _DiskReader()
    remote = False
    seekable = True
    decision = Decision(False, "it is read once")

    def __init__(self, path: str) -> None:
        self.url = self.given_url = self.identity = path
        self.size = UNKNOWN
        self.version = ""
        self._device = 0
        self._first_seen: FirstSeen | None = None  # kept for a file that is read at length
        self._ticket: maps.Ticket | None = None
        self._mapping: maps.Mapping | None = None
        self._lock = threading.Lock()

    def describe(self) -> None:
        try:
            status = os.stat(self.url)
        except OSError as error:
            raise failure(self.url, error) from None
        if stat.S_ISDIR(status.st_mode):
            raise MissingError(f"{self.url} is a folder, not a file.")
        if not stat.S_ISREG(status.st_mode):
            raise StorageError(f"{self.url} is a pipe or a device, not a file.")
        self.size, self.version, self._device = status.st_size, version_of(status), status.st_dev

    def choose_access(self, wish: bool | str, unreliable: dict[int, str]) -> None:
        """Chooses between mapping and reading. The map itself is made at first use."""
        mount = unreliable.get(self._device)
        self._first_seen = FirstSeen(self.url, self.size, self.version)
        self.decision, self._ticket = maps.choose(self.url, self.size, wish, mount)

    def forgo_map(self, reason: str) -> None:
        """Makes a file that was to be mapped one that is read."""
        if self.decision.mapped:
            self.decision = Decision(False, reason)
            self.release()

    def mapped(self, offset: int, size: int) -> maps.Mapping | None:
        """The file's map, with this range checked and in memory; None if the file is to be read."""
        if (mapping := self.trusted_map()) is not None:
            maps.confirm([mapping])
            if offset + size > self.size:
                raise changed(self.url, f"it ends before byte {offset + size:,}")
            try:
                mapping.touch(offset, size)
            except OSError as error:
                maps.confirm([mapping])
                raise failure(self.url, error) from None
        return mapping

    def trusted_map(self) -> maps.Mapping | None:
        if (mapping := self._mapping) is not None and not mapping.is_lost:
            return mapping
        return self._map() if self._ticket else None

    def fill(self, offset: int, destination: memoryview) -> None:
        if len(destination) and (mapping := self.mapped(offset, len(destination))):
            mapping.copy(offset, destination)
        else:
            with self.plain_reads() as read_into:
                read_into(offset, destination)

    async def read_into(self, offset: int, destination: memoryview) -> None:
        await on_thread(self.fill, offset, destination)

    def reader(self, offset: int) -> RangeReader:
        return RangeReader(self, offset)

    def blocking_reader(self) -> BlockingReader:
        return self.plain_reads

    def sibling(self, name: str) -> str | None:
        return sibling(self.url, name)

    @contextlib.contextmanager
    def plain_reads(self) -> Iterator[Callable[[int, memoryview], None]]:
        """Plain reads through one descriptor. They can be trusted once the block has ended."""

        def read_into(offset: int, destination: memoryview) -> None:
            while len(destination):
                count = os.preadv(descriptor, [destination], offset)
                if count == 0:
                    raise changed(self.url, f"it now ends before byte {offset + 1:,}")
                offset, destination = offset + count, destination[count:]

        with self._opened() as descriptor:
            yield read_into

    def release(self) -> None:
        """Lets go of the map. It lasts while views of it do."""
        self._ticket = self._mapping = None

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int]:
        first_seen = self._first_seen or FirstSeen(self.url, self.size, self.version)
        try:
            descriptor = os.open(self.url, os.O_RDONLY)
            try:
                if first_seen is self._first_seen:
                    first_seen.probe(descriptor)
                try:
                    yield descriptor
                except Exception:
                    first_seen.check(descriptor)  # what looks like damage may be a change
                    raise
                first_seen.check(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise failure(self.url, error) from None

    def _map(self) -> maps.Mapping | None:
        with self._lock:
            ticket, first_seen = self._ticket, self._first_seen
            if ticket and first_seen and (self._mapping is None or self._mapping.is_lost):
                with self._opened() as descriptor:
                    try:
                        self._mapping = _FileMap(first_seen, descriptor, ticket)
                    except OSError as error:
                        self._ticket = self._mapping = None
                        self.decision = Decision(False, f"mapping it failed: {error.strerror}")
            return self._mapping


class LocalStore:
    """The `Store` of paths."""

    def __init__(self, mmap: bool | str) -> None:
        self._mmap = mmap
        self._decided: list[LocalFile] = []

    def file(self, url: str) -> File:
        return LocalFile(url)

    async def describe(self, files: Sequence[LocalFile]) -> None:
        def describe_from(start: int) -> None:
            for file in files[start : start + _STATS_PER_JOB]:
                file.describe()

        starts = range(0, len(files), _STATS_PER_JOB)
        # A mount may hang, and neither this nor a listing touches a buffer.
        await map_limited(
            lambda start: on_thread(describe_from, start, abandon=True), starts, at_once=8
        )

    def choose_access(self, files: Sequence[LocalFile]) -> None:
        unreliable = unreliable_mounts()
        for file in files:
            file.choose_access(self._mmap, unreliable)
        self._decided += files

    async def under(self, prefix: str, deep: bool) -> list[File]:
        folder, start = os.path.split(prefix)
        paths = await on_thread(lambda: list(_walk(folder, start, deep, frozenset())), abandon=True)
        return [LocalFile(path) for path in paths]

    async def write(self, url: str, content: bytes) -> None:
        try:
            await on_thread(write_atomically, Path(url), content)
        except OSError as error:
            raise StorageError(f"{url} cannot be written: {error.strerror}.") from None

    async def move_in(self, url: str, source: Path) -> None:
        """Renames `source`, which must be on the same file system."""

        def move() -> None:
            # Otherwise a power cut could leave the name on data that never reached the disk.
            with source.open("rb") as file:
                os.fsync(file.fileno())
            source.replace(url)

        try:
            await on_thread(move)
        except OSError as error:
            raise StorageError(f"{url} cannot be written: {error.strerror}.") from None

    async def remove(self, url: str) -> None:
        try:
            await on_thread(lambda: Path(url).unlink(missing_ok=True))
        except OSError as error:
            raise StorageError(f"{url} cannot be removed: {error.strerror}.") from None

    async def close(self) -> None:
        while self._decided:
            self._decided.pop().release()


def _walk(folder: str, start: str, deep: bool, ancestors: frozenset[str]) -> Iterator[str]:
    """The paths of the files in `folder` whose names begin with `start`.

    It follows links, but not in circles. A folder that cannot be listed is an error.
    """
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    try:
        with os.scandir(folder) as listing:
            entries = [(e.path, e.is_dir()) for e in listing if e.name.startswith(start)]
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise failure(folder, error) from None
    for path, is_folder in entries:
        if not is_folder:
            yield path
        elif deep and not os.path.basename(path).startswith((".", "lost+found")):
            yield from _walk(path, "", deep, ancestors | {real})


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
