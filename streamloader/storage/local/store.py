"""Files on this machine: mapped or read, as decided for each.

No descriptor outlives a read, so the number of files is free of `ulimit -n`. Methods that are not
`async` block, and belong on a thread.
"""

import contextlib
import os
import stat
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from streamloader.runtime.tasks import map_limited, on_thread
from streamloader.storage.errors import ForbiddenError, MissingError, StorageError, changed
from streamloader.storage.files import UNKNOWN, BlockingReader, Decision, File, Map, RangeReader
from streamloader.storage.reading import in_short_jobs
from streamloader.storage.urls import sibling

from . import maps
from .mounts import unreliable_mounts

_TRUST_SECONDS = 1.0
_STATS_PER_JOB = 256


def _failure(path: str, error: OSError) -> StorageError:
    if isinstance(error, StorageError):
        return error
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return MissingError(f"{path} does not exist. Check the path, and that its disk is mounted.")
    if isinstance(error, PermissionError):
        return ForbiddenError(f"{path} is not open to this user. Check its permissions.")
    return StorageError(f"{path} cannot be used: {error.strerror}.")


def _version(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns}-{status.st_ino}"


class _DiskReader:
    """The `GroupReader` of local files, whose reads share a few jobs on a thread."""

    async def read(
        self, reads: Sequence[tuple["LocalFile", int, memoryview]], in_place: bool
    ) -> list[Map | None]:
        found: list[Map | None] = [None] * len(reads)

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
        self._checked_at = 0.0
        self._ticket: maps.Ticket | None = None
        self._mapping: maps.Mapping | None = None
        self._lock = threading.Lock()

    def describe(self) -> None:
        try:
            status = os.stat(self.url)
        except OSError as error:
            raise _failure(self.url, error) from None
        if stat.S_ISDIR(status.st_mode):
            raise MissingError(f"{self.url} is a folder, not a file.")
        if not stat.S_ISREG(status.st_mode):
            raise StorageError(f"{self.url} is a pipe or a device, not a file.")
        self.size, self.version, self._device = status.st_size, _version(status), status.st_dev

    def choose_access(self, wish: bool | str, unreliable: dict[int, str]) -> None:
        """Chooses between mapping and reading. The map itself is made at first use."""
        mount = unreliable.get(self._device)
        self.decision, self._ticket = maps.choose(self.url, self.size, wish, mount)

    def mapped(self, offset: int, size: int) -> maps.Mapping | None:
        """The file's map, with this range checked and in memory; None if the file is to be read."""
        mapping = self._mapping or (self._map() if self._ticket else None)
        if mapping is not None:
            try:
                self._check(os.stat(self.url))
                if offset + size > self.size:
                    raise changed(self.url, f"it ends before byte {offset + size:,}")
                mapping.touch(offset, size)
            except OSError as error:
                raise _failure(self.url, error) from None
        return mapping

    def trusted_map(self) -> maps.Mapping | None:
        """Its map, if it has one, checked unless that was done a moment ago."""
        mapping = self._mapping or (self._map() if self._ticket else None)
        if mapping is not None and time.monotonic() - self._checked_at > _TRUST_SECONDS:
            try:
                self._check(os.stat(self.url))
            except OSError as error:
                raise _failure(self.url, error) from None
        return mapping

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
        try:
            descriptor = os.open(self.url, os.O_RDONLY)
            try:
                yield descriptor
                self._check(os.fstat(descriptor))
            finally:
                os.close(descriptor)
        except OSError as error:
            raise _failure(self.url, error) from None

    def _map(self) -> maps.Mapping | None:
        with self._lock:
            if self._mapping is None and self._ticket is not None:
                with self._opened() as descriptor:
                    try:
                        self._mapping = maps.Mapping(descriptor, self.size, self._ticket)
                    except OSError as error:
                        self._ticket = None
                        self.decision = Decision(False, f"mapping it failed: {error.strerror}")
            return self._mapping

    def _check(self, status: os.stat_result) -> None:
        if status.st_size != self.size:
            raise changed(self.url, f"from {self.size:,} bytes to {status.st_size:,}")
        if _version(status) != self.version:
            raise changed(self.url, "it was rewritten or replaced")
        self._checked_at = time.monotonic()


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
        raise _failure(folder, error) from None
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
