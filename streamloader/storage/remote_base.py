"""What all remote files, and all their stores, have in common."""

from collections.abc import Sequence

from .errors import not_seekable, read_only
from .files import UNKNOWN, Decision, File, GroupReader, RangeReader, Reader
from .redaction import redacted
from .urls import sibling


class RemoteFile:
    """A `File` that is never mapped. A subclass gives it `read_into`, `reader` or both."""

    remote = True
    decision = Decision(False, "it is remote")

    def __init__(self, url: str, identity: str, group_reader: GroupReader) -> None:
        self.given_url = url  # may hold secrets
        self.url, self.identity = redacted(url), identity
        self.group_reader = group_reader
        self.size = UNKNOWN
        self.version = ""
        self.seekable = True

    async def read_into(self, offset: int, destination: memoryview) -> None:
        raise not_seekable(self.url)

    def reader(self, offset: int) -> Reader:
        return RangeReader(self, offset)

    def blocking_reader(self) -> None:
        return None

    def trusted_map(self) -> None:
        return None

    def sibling(self, name: str) -> str | None:
        return sibling(self.given_url, name)


class RemoteStore:
    """The defaults of a remote `Store`: it maps nothing, writes nothing and holds nothing."""

    def choose_access(self, files: Sequence[File]) -> None:
        pass

    async def write(self, url: str, content: bytes) -> None:
        raise read_only(redacted(url))

    async def close(self) -> None:
        pass
