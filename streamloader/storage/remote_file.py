"""What all remote files share: their reads go through the disk cache, once it has taken them on."""

from typing import TYPE_CHECKING

from .errors import changed, not_seekable
from .files import UNKNOWN, Decision, RangeReader, Reader
from .redaction import redacted
from .urls import sibling

if TYPE_CHECKING:
    from .cache.cached_file import CachedFile


class RemoteFile:
    remote = True
    decision = Decision(False, "it is remote")

    def __init__(self, url: str, identity: str) -> None:
        self.given_url = url  # may hold secrets
        self.url, self.identity = redacted(url), identity
        self.size = UNKNOWN
        self.version = ""
        self.seekable = True
        self.cached: CachedFile | None = None

    async def read_into(self, offset: int, destination: memoryview) -> None:
        self.check_range(offset, len(destination))
        await (self.cached.read_into if self.cached else self.fetch)(offset, destination)

    def reader(self, offset: int) -> Reader:
        if self.seekable:
            return RangeReader(self, offset)
        return self.cached.reader(offset) if self.cached else self.stream(offset)

    def blocking_reader(self) -> None:
        return None

    def trusted_map(self) -> None:
        return None

    def sibling(self, name: str) -> str | None:
        return sibling(self.given_url, name)

    def check_range(self, offset: int, size: int) -> None:
        if not self.seekable:
            raise not_seekable(self.url)
        if offset + size > self.size:
            raise changed(self.url, f"it ends before byte {offset + size:,}")

    async def fetch(self, offset: int, destination: memoryview) -> None:
        """From the store itself. Seekable files have it."""
        raise not_seekable(self.url)

    def stream(self, offset: int) -> Reader:
        """From the store itself. Files that are not seekable have it."""
        raise NotImplementedError
