"""What every store offers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable


@dataclass(frozen=True)
class Decision:
    """Whether a file is mapped or read, and why."""

    mapped: bool
    reason: str


# Opens a file for a thread, as a function that fills a destination from an offset. What it has read
# can be trusted once the block has ended.
BlockingReader = Callable[[], AbstractContextManager[Callable[[int, memoryview], None]]]


class Map(Protocol):
    """A whole file in memory."""

    address: int

    def view(self) -> memoryview:
        """Its bytes. The map lasts while this does."""


class Reader(Protocol):
    """A file's bytes in order, from some offset on."""

    async def read(self, size: int) -> bytes | bytearray:
        """The next `size` bytes; fewer only at the end of the file."""

    async def close(self) -> None: ...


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
        """Whether `read_into` works. True of an undescribed file unless its URL says otherwise."""

    @property
    def identity(self) -> str:
        """Tells it from every other file anywhere. Holds no secret."""

    async def read_into(self, offset: int, destination: memoryview) -> None:
        """Fills all of `destination`, or raises."""

    def reader(self, offset: int) -> Reader:
        """For any described file. One that is not seekable is read from its start, to get there."""

    def blocking_reader(self) -> BlockingReader | None:
        """For many small reads on one thread. None unless each would be quick."""

    def trusted_map(self) -> Map | None:
        """Its map, if it has one, checked unless that was done a moment ago. It blocks."""

    def sibling(self, name: str) -> str | None:
        """The URL of `name` in its folder, as secret as `given_url`.

        None for a command, and for a link with a query.
        """


class Store(Protocol):
    def file(self, url: str) -> File:
        """Names a file, without looking for it."""

    async def describe(self, files: Sequence[File]) -> None:
        """Fills in sizes and versions, or raises for a file that is not there."""

    async def under(self, prefix: str, deep: bool) -> list[File]:
        """The files whose URLs start with `prefix`; if `deep`, those in further folders too."""

    async def write(self, url: str, content: bytes) -> None:
        """Puts a whole file in place, or nothing."""

    async def close(self) -> None: ...


@runtime_checkable
class WritableStore(Store, Protocol):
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
