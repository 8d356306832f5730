"""One shard's index, in a file or in memory."""

from collections.abc import Awaitable, Callable
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamloader.formats import index
from streamloader.formats.archives import tar
from streamloader.formats.manifest import Entry
from streamloader.runtime.errors import DataError
from streamloader.runtime.tasks import gather_or_cancel, on_thread
from streamloader.storage.files import File, read

T = TypeVar("T")
Locate = Callable[[index.Summary], tuple[int, int]]  # a part's offset and length
Packed = bytes | bytearray

ZEROED_END = "its first or last header is zeros"

_FIRST_READ = 4096


class ShardIndex:
    """A summary, and pages that are read from `home` when they are wanted."""

    def __init__(self, home: File | bytes, head: bytes | bytearray, name: str) -> None:
        self._home, self._name = home, name
        self._origin = home
        self.summary = index.decode_summary(head)
        self._pages_from = index.head_size(head)
        self._size = self._pages_from + self.summary.size
        if self._size != (len(home) if isinstance(home, bytes) else home.size):
            raise index.BadIndex("is cut short")

    @classmethod
    async def open(cls, file: File, whole_up_to: int) -> Self:
        """Reads the summary, or raises `BadIndex`. Up to `whole_up_to` bytes stay in memory."""
        if file.size <= whole_up_to:
            content = bytes(await read(file))
            opened = cls(content, content, file.url)
            opened._origin = file
            return opened
        head = await read(file, 0, _FIRST_READ)
        if (size := index.head_size(head)) > len(head):
            head = await read(file, 0, size)
        return cls(file, head, file.url)

    @property
    def entry(self) -> Entry:
        s = self.summary
        notes = s.faults, s.ignored, s.returned, s.broken_at
        return Entry(s.shard_size, s.samples, s.digest, self._size, s.extensions, *notes)

    @property
    def held(self) -> int:
        """The bytes that `let_go` would free."""
        return 0 if self._home is self._origin else self._size

    def let_go(self) -> None:
        """Reads its pages from the file that it was opened from, from now on."""
        self._home = self._origin

    async def page(self, number: int) -> index.Page:
        async def decode(packed: Packed) -> index.Page:
            return index.decode_page(self.summary, number, packed)

        return await self._part(lambda summary: index.page_span(summary, number), decode)

    async def keys(self, pages: range) -> NDArray[np.bytes_]:
        """Those of some pages, which are read at once and decoded on a thread."""

        def span(summary: index.Summary) -> tuple[int, int]:
            start = index.page_span(summary, pages[0])[0]
            return start, summary.page_ends[pages[-1]] - start

        async def decode(packed: Packed) -> NDArray[np.bytes_]:
            return await on_thread(index.decode_keys, self.summary, pages, packed)

        return await self._part(span, decode)

    async def window(self, number: int) -> bytes:
        """That of one of a compressed file's restarts."""

        async def decode(packed: Packed) -> bytes:
            return index.decode_window(packed)

        return await self._part(lambda summary: index.window_span(summary, number), decode)

    async def _part(self, span: Locate, decode: Callable[[Packed], Awaitable[T]]) -> T:
        start, length = span(self.summary)
        start += self._pages_from
        home = self._home
        packed = (
            home[start : start + length]
            if isinstance(home, bytes)
            else await read(home, start, length)
        )
        try:
            return await decode(packed)
        except index.BadIndex as error:
            raise DataError(f"{self._name} {error}. Delete it and index again.") from None


async def edges(shard: File, last_header: int) -> str:
    """The hash of a shard's first and last headers, by which a change in it shows."""
    return index.edge_hash(*await _edge_bytes(shard, last_header))


async def change_at_ends(shard: File, summary: index.Summary) -> str:
    """How a tar's two ends differ from those that were indexed, if they do."""
    first, last = await _edge_bytes(shard, summary.last_header)
    if index.edge_hash(first, last) != summary.edges:
        is_zeroed = summary.broken_at is None and bytes(tar.BLOCK) in (
            first[: tar.BLOCK],
            last[: tar.BLOCK],
        )
        return ZEROED_END if is_zeroed else "its first or last header differs"
    scanner = tar.TarScanner(summary.last_header)
    try:
        member = next(scanner.scan(bytes(last[: tar.BLOCK]), summary.last_header), None)
    except tar.TarError:  # the block is part of a sparse member's map
        member = None
    if member is None or summary.broken_at is not None:
        return ""
    if scanner.position + tar.BLOCK <= summary.last_header + index.EDGE_BYTES:
        return ""
    # tar -r writes into the padding, which leaves the size as it was.
    base = scanner.position - tar.BLOCK
    try:
        added = next(scanner.scan(end := bytes(await read(shard, base, 2 * tar.BLOCK)), base), None)
    except tar.TarError:
        return "it is damaged at its end"
    return "members have been added to it" if added or any(end[tar.BLOCK :]) else ""


async def _edge_bytes(shard: File, last_header: int) -> list[bytearray]:
    return await gather_or_cancel(read(shard, at, index.EDGE_BYTES) for at in (0, last_header))
