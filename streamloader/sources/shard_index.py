"""One shard's index, in a file or in memory."""

from dataclasses import dataclass

from ..errors import DataError
from ..formats import index
from ..storage.files import File, read

_FIRST_READ = 4096


@dataclass(frozen=True, slots=True)
class Entry:
    """What the order needs to know of a shard before reaching it."""

    size: int
    samples: int
    digest: str
    extensions: tuple[str, ...]
    faults: tuple[str, ...] = ()
    ignored: str = ""


class ShardIndex:
    def __init__(self, home: File | bytes, head: bytes | bytearray) -> None:
        self._home = home
        self.summary = index.decode_summary(head)
        self._pages_from = index.head_size(head)

    @classmethod
    async def open(cls, file: File) -> "ShardIndex":
        """Raises `BadIndex`."""
        head = await read(file, 0, _FIRST_READ)
        if (size := index.head_size(head)) > len(head):
            head = await read(file, 0, size)
        opened = cls(file, head)
        if opened._pages_from + (0, *opened.summary.page_ends)[-1] != file.size:
            raise index.BadIndex("is cut short")
        return opened

    @property
    def entry(self) -> Entry:
        s = self.summary
        return Entry(s.shard_size, s.samples, s.digest, s.extensions, s.faults, s.ignored)

    async def content(self) -> bytes:
        return self._home if isinstance(self._home, bytes) else bytes(await read(self._home))

    async def page(self, number: int) -> index.Page:
        start, length = index.page_span(self.summary, number)
        start += self._pages_from
        if isinstance(self._home, bytes):
            return index.decode_page(self.summary, number, self._home[start : start + length])
        try:
            return index.decode_page(self.summary, number, await read(self._home, start, length))
        except index.BadIndex as error:
            raise DataError(f"{self._home.url} {error}. Delete it and index again.") from None


async def edges(shard: File, last_header: int) -> str:
    first = await read(shard, 0, index.EDGE_BYTES)
    return index.edge_hash(first, await read(shard, last_header, index.EDGE_BYTES))
