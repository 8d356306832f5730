"""The protocols of files and stores, and plain ways to read any file."""

import abc
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from .errors import changed, not_seekable


@dataclass(frozen=True)
class Decision:
    """Whether a file is mapped or read, and why."""

    mapped: bool
    reason: str


# Opens a file for a thread, as a function that fills a destination from an offset. What it has read
# can be trusted once the block has ended.
BlockingReader = Callable[[], AbstractContextManager[Callable[[int, memoryview], None]]]


class MemoryMap(Protocol):
    """A whole file in memory. What is read from it counts only after `local.maps.confirm`."""

    address: int

    def view(self) -> memoryview:
        """Its bytes. The map lasts while this does."""


class Reader(Protocol):
    """A file's bytes in order, from some offset on."""

    async def read(self, size: int) -> bytes | bytearray | memoryview:
        """The next `size` bytes; fewer only at the end of the file."""

    async def close(self) -> None: ...


class GroupReader(Protocol):
    """Does many reads at once, for all the files that have this reader or an equal one."""

    async def read(
        self, reads: Sequence[tuple[Any, int, memoryview]], in_place: bool
    ) -> list[MemoryMap | None]:
        """Fills each (file, offset, destination), or raises.

        If `in_place`, a read of mapped data gives its map instead, and copies nothing.
        """

    async def wait_for_room(self) -> None:
        """Waits, first come first served, until further reads would soon be begun."""


class BlockReader(Protocol):
    """A `GroupReader` that receives into memory of its own, which it can give away."""

    @property
    def gives_blocks(self) -> bool:
        """Whether `read_blocks` saves a copy over `read`."""

    async def read_blocks(self, spans: Sequence[tuple[Any, int, int]]) -> list[memoryview]:
        """The bytes of each (file, offset, size), in memory that is freed with its last view."""


class File(Protocol):
    """One file or object. Once its size and version are known, every read is tied to them."""

    url: str  # safe to show
    given_url: str  # as it was named, with any secret: open it, but do not show it
    remote: bool
    size: int  # UNKNOWN until its store has described it; UNSIZED if only reading it will tell
    version: str
    decision: Decision

    @property
    def seekable(self) -> bool:
        """Whether offsets are cheap. True of an undescribed file unless its URL says otherwise."""

    @property
    def identity(self) -> str:
        """Tells it from every other file anywhere. Holds no secret."""

    @property
    def group_reader(self) -> GroupReader:
        """What reads its ranges together with those of other files."""

    async def read_into(self, offset: int, destination: memoryview) -> None:
        """Fills all of `destination`, or raises."""

    def reader(self, offset: int) -> Reader:
        """Reads on from `offset`. A file that is not seekable is read from its start."""

    def blocking_reader(self) -> BlockingReader | None:
        """A way to do many small reads on one thread. None unless each would be quick."""

    def trusted_map(self) -> MemoryMap | None:
        """Its map, if it has one without holes. It blocks."""

    def sibling(self, name: str) -> str | None:
        """The URL of `name` in its folder, as secret as `given_url`.

        None for a command, and for a link with a query.
        """


class Presumable(abc.ABC):
    """A file that can do without being described, as its first read tells as much."""

    @abc.abstractmethod
    def presume(self, size: int, misfit: Callable[[int | None], Exception]) -> None:
        """Takes `size` on trust. If the first read finds another, it raises `misfit` of that.

        That is None if the read shows only that the file is shorter.
        """


class Store(Protocol):
    """The files of one URL scheme. It is only ever given files that it has named itself."""

    def file(self, url: str) -> File:
        """Names a file, without looking for it."""

    async def describe(self, files: Sequence[Any]) -> None:
        """Fills in sizes and versions, or raises for a file that is not there."""

    def choose_access(self, files: Sequence[Any]) -> None:
        """Settles how described files will be read at length, and notes it in `decision`."""

    async def under(self, prefix: str, deep: bool) -> list[File]:
        """The files whose URLs start with `prefix`; if `deep`, those in further folders too."""

    async def write(self, url: str, content: bytes) -> None:
        """Puts a whole file in place, or nothing."""

    async def close(self) -> None: ...


@runtime_checkable
class WritableStore(Store, Protocol):
    """A store that can take a set of shards."""

    async def move_in(self, url: str, source: Path) -> None:
        """Puts a local file of any size in place, whole or not at all. It may use `source` up."""

    async def remove(self, url: str) -> None: ...


UNKNOWN, UNSIZED = -1, -2


class RangeReader:
    """The `Reader` of a seekable file."""

    def __init__(self, file: File, offset: int) -> None:
        self._file, self._offset = file, offset

    async def read(self, size: int) -> bytearray:
        content = await read(self._file, self._offset, size)
        self._offset += len(content)
        return content

    async def close(self) -> None:
        pass


def check_range(file: File, offset: int, size: int) -> None:
    """Raises unless the file, as it was described, has this range to read."""
    if file.size == UNSIZED:
        raise not_seekable(file.url)
    if offset + size > file.size:
        raise changed(file.url, f"it ends before byte {offset + size:,}")


async def read(file: File, offset: int = 0, size: int | None = None) -> bytearray:
    """Up to `size` bytes of a described file."""
    left = max(file.size - offset, 0)
    content = bytearray(left if size is None else min(size, left))
    if content:
        await file.read_into(offset, memoryview(content))
    return content


async def read_all(file: File) -> bytes:
    """The whole of a small described file, seekable or not."""
    if file.seekable:
        return bytes(await read(file))
    reader, content = file.reader(0), bytearray()
    try:
        while piece := await reader.read(2**20):
            content += piece
    finally:
        await reader.close()
    return bytes(content)
