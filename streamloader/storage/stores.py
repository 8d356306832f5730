"""`Stores`, through which the rest of the package finds, reads and writes files."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self, cast

from streamloader.runtime.tasks import gather_or_cancel

from . import finding
from .counters import Counters
from .errors import read_only
from .files import UNKNOWN, BlockReader, File, MemoryMap, Store, WritableStore
from .reading import read_in_groups
from .redaction import redacted
from .registry import Registry
from .settings import Storage
from .timing import Timing


class Read(NamedTuple):
    """A range of a file, and the memory that it goes to."""

    file: File
    offset: int
    destination: memoryview


class Stores:
    """The stores of one loader, each started when first needed. It belongs to one event loop."""

    def __init__(self, settings: Storage, timing: Timing | None = None) -> None:
        self.settings = settings
        self.counters = Counters()
        self._registry = Registry(settings, self.counters, timing or Timing())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def store(self, url: str) -> Store:
        """The store of a URL's scheme."""
        return await self._registry.store(url)

    async def find(
        self,
        urls: Sequence[str],
        suffixes: tuple[str, ...],
        check: finding.FolderCheck | None = None,
    ) -> list[File]:
        """The files that `urls` name. A folder stands for its files with one of `suffixes`.

        A URL with such a suffix itself, a link and a command are taken at their word, and are not
        described.
        """
        return await finding.find(self._registry, urls, suffixes, check)

    async def open(self, url: str) -> File:
        """One described file."""
        return await finding.open_file(self._registry, url)

    async def open_if_there(self, url: str) -> File | None:
        """One described file, or None if it is missing or forbidden."""
        return await finding.open_if_there(self._registry, url)

    async def describe(self, files: Sequence[File]) -> None:
        """Learns the size and version of each file that lacks them."""
        groups = self._registry.by_store([file for file in files if file.size == UNKNOWN])
        await gather_or_cancel(store.describe(some) for store, some in groups)

    def choose_access(self, files: Sequence[File]) -> None:
        """Chooses between mapping and reading, for described files that will be read at length.

        Remote ones go through the disk cache from now on.
        """
        for store, some in self._registry.by_store(dict.fromkeys(files)):
            store.choose_access(some)

    async def room_for(self, file: File) -> None:
        """Waits, first come first served, until the connections will soon need more to `read`."""
        await file.group_reader.wait_for_room()

    async def read(self, reads: Sequence[Read], in_place: bool) -> list[MemoryMap | None]:
        """Does many reads at once. If `in_place`, mapped data gives its map and copies nothing."""
        return await read_in_groups(reads, in_place)

    def block_reader(self, files: Iterable[File]) -> BlockReader | None:
        """What reads all of these files into its own memory, if that saves a copy."""
        reader, *others = {file.group_reader for file in files}
        # Not isinstance, which takes long for a protocol.
        if others or not getattr(reader, "gives_blocks", False):
            return None
        return cast(BlockReader, reader)

    async def write(self, url: str, content: bytes) -> None:
        await (await self.store(url)).write(url, content)

    async def writable(self, url: str) -> WritableStore:
        """The store of `url`. Raises if it only reads."""
        if not isinstance(store := await self.store(url), WritableStore):
            raise read_only(redacted(url))
        return store

    async def aws_identity(self) -> tuple[str, str | None]:
        """S3's endpoint, and where its credentials come from, in words. Asks S3 nothing."""
        return await (await self._registry.s3()).identity()

    async def close(self) -> None:
        await self._registry.close()
