"""Reads an index that is stored with the data, and checks each shard against it at first use."""

import asyncio
import functools
from collections import OrderedDict, deque
from collections.abc import Sequence

from streamloader.formats import manifest
from streamloader.formats.counts import ByName
from streamloader.formats.index import BadIndex, TooNew
from streamloader.formats.manifest import Entry
from streamloader.runtime.errors import DataError
from streamloader.runtime.tasks import gather_or_cancel, map_limited, on_thread
from streamloader.storage.errors import MissingError
from streamloader.storage.files import UNKNOWN, File, Presumable
from streamloader.storage.stores import Stores
from streamloader.storage.urls import WEB, scheme

from . import sidecars
from .shard_index import ZEROED_END, ShardIndex, change_at_ends

MANY_RANKS = 64  # from which each reads too little of a remote shard to afford checking all of it

_READ_WHOLE_UP_TO = {False: 2**15, True: 2**18}  # by whether the index is remote
_HELD_BYTES = 2**26  # of indexes that were read whole
_KEPT_OPEN = 2048
_DESCRIBED_AT_START = 20_000  # local shards; more than these are left until their first use
_CURE = "Run streamloader index again, or pass index=False."


async def read_manifest(file: File, renewing: bool = False) -> dict[str, Entry]:
    """Its entries. If `renewing`, a damaged one has none, unless the file may be another tool's."""
    content = await sidecars.content(file)
    try:
        return await on_thread(manifest.decode, content, abandon=True)
    except BadIndex as error:
        is_ours = file.url.endswith(f"/{manifest.FOLDER}/{manifest.NAME}")
        is_ours |= manifest.FORMAT.encode() in content[:100]
        if isinstance(error, TooNew) or not is_ours:
            raise DataError(f"{file.url} {error}. Delete it, and run streamloader index.") from None
        if not renewing:
            raise DataError(f"{file.url} {error}. {_CURE}") from None
        return {}


def manifest_url(folder: str) -> str:
    """The URL of the manifest in an index's folder."""
    return f"{folder.rstrip('/')}/{manifest.NAME}"


class StoredIndex:
    """What manifests say of `files`, and each one's own index, opened at its first use.

    Among many ranks, a remote shard's ends are left to the one that calls `check_ends`. In S3
    without a disk cache, its first range then tells its size and version. So reaching a shard
    costs one request, for its index, or two if that is too large to read whole.
    """

    def __init__(self, stores: Stores, files: Sequence[File], world_size: int = 1) -> None:
        self._stores, self._files = stores, files
        self.shares_checks = world_size >= MANY_RANKS
        self.entries: dict[int, Entry] = {}  # by the shard's number
        self._manifests: dict[int, File] = {}
        self._decided: set[int] = set()
        self._checked: set[int] = set()
        self._open: OrderedDict[int, ShardIndex] = OrderedDict()
        self._held: deque[ShardIndex] = deque()
        self._held_bytes = 0
        self._opening: dict[int, asyncio.Lock] = {}

    async def add(self, file: File, numbers: Sequence[int]) -> None:
        """Takes the entries that the manifest `file` has for the shards with these numbers."""
        entries = await read_manifest(file)
        # Bare names, as most manifests have, need no search for the best match.
        by_name = ByName(list(entries.items())) if any("/" in name for name in entries) else None
        for number in numbers:
            for name in sidecars.names(self._files[number]):
                if entry := by_name.get(name) if by_name else entries.get(name.rpartition("/")[2]):
                    self.entries[number], self._manifests[number] = entry, file
                    break
        # An index is of no use if the server ignores ranges. One shard shows whether it does.
        for shard in [self._files[number] for number in numbers[:1]]:
            if not file.seekable or scheme(shard.url) in WEB:
                await self._stores.describe([shard])

    async def describe_local(self) -> None:
        numbers = [number for number in self.entries if not self._files[number].remote]
        if len(numbers) <= _DESCRIBED_AT_START:
            await self._describe(numbers)

    async def check_doubtful(self) -> None:
        """Checks the shards with faults or no samples, whose entries are acted on at once."""
        doubtful = [n for n, entry in self.entries.items() if entry.faults or not entry.samples]
        await map_limited(self.check_ends, doubtful, at_once=32)

    async def open(self, number: int) -> ShardIndex:
        async with self._opening.setdefault(number, asyncio.Lock()):
            if number not in self._open:
                self._open[number] = await self._fetch(number)
            self._open.move_to_end(number)
            index = self._open[number]
        self._opening.pop(number, None)
        if len(self._open) > _KEPT_OPEN:
            self._open.popitem(last=False)
        return index

    async def check_ends(self, number: int) -> None:
        """Raises if a listed shard's ends are not those that were indexed."""
        if number in self.entries and number not in self._checked:
            await self._check_ends(number, await self.open(number))

    async def _fetch(self, number: int) -> ShardIndex:
        shard = self._files[number]
        is_shared = self.shares_checks and shard.remote
        if is_shared and shard.size == UNKNOWN and isinstance(shard, Presumable):
            shard.presume(self.entries[number].size, functools.partial(self._resized, number))
        index, _ = await gather_or_cancel([self._read(number), self._describe([number])])
        assert index is not None
        self._hold(index)
        if not is_shared:
            await self._check_ends(number, index)
        return index

    async def _check_ends(self, number: int, index: ShardIndex) -> None:
        if number not in self._checked:
            change = await change_at_ends(self._files[number], index.summary)
            # Zeros are damage, which each sample's own headers show. A new index would hide it.
            if change and change != ZEROED_END:
                raise self.stale(number, change)
            self._checked.add(number)

    def _hold(self, index: ShardIndex) -> None:
        """Makes room for an index that was read whole. The oldest go back to reading by pages."""
        if index.held:
            self._held.append(index)
            self._held_bytes += index.held
        while self._held_bytes > _HELD_BYTES or len(self._held) > _KEPT_OPEN:
            self._held_bytes -= self._held[0].held
            self._held.popleft().let_go()

    async def _read(self, number: int) -> ShardIndex | None:
        entry, home = self.entries[number], self._manifests[number]
        url = home.sibling(entry.file_name)
        if url is None:
            raise DataError(
                f"{home.url} is a signed link, so the files beside it are out of reach."
            )
        # The name is a digest of the content, so no request is spent on a size and version.
        (file,) = await self._stores.find([url], (".slidx",))
        try:
            if file.remote:
                file.size = entry.index_size
            else:
                await self._stores.describe([file])
            index = await ShardIndex.open(file, _READ_WHOLE_UP_TO[file.remote])
            if index.summary.digest != entry.digest:
                raise BadIndex("is not the one that the manifest lists")
        except BadIndex as error:
            raise DataError(f"{file.url} {error}. Delete it, and run streamloader index.") from None
        except MissingError:
            raise MissingError(f"{file.url}, which {home.url} lists, is missing. {_CURE}") from None
        if index.entry != entry:
            raise DataError(
                f"{home.url} has been edited: what it says of {self._files[number].url} is not "
                f"what that shard's own index says. {_CURE}"
            )
        return index

    async def _describe(self, numbers: Sequence[int]) -> None:
        new = [self._files[number] for number in numbers if self._files[number].size == UNKNOWN]
        await self._stores.describe(new)
        for number in numbers:
            if (size := self._files[number].size) != self.entries[number].size:
                raise self._resized(number, size)
        self._stores.choose_access([self._files[n] for n in numbers if n not in self._decided])
        self._decided.update(numbers)

    def _resized(self, number: int, size: int | None) -> DataError:
        has = "fewer" if size is None else f"{size:,}"
        return self.stale(number, f"it has {has} bytes, and had {self.entries[number].size:,}")

    def stale(self, number: int, how: str) -> DataError:
        """The error for a shard that has changed since it was indexed."""
        shard, home = self._files[number], self._manifests[number]
        return DataError(f"{shard.url} is not the shard that {home.url} describes: {how}. {_CURE}")


async def find(
    stores: Stores, files: Sequence[File], locations: Sequence[str], world_size: int = 1
) -> StoredIndex:
    """The index at `locations`, which the user named; else those in the shards' own folders."""
    stored = StoredIndex(stores, files, world_size)

    async def look_beside(numbers: list[int]) -> None:
        name = f"{manifest.FOLDER}/{manifest.NAME}"
        if file := await sidecars.sidecar(stores, files[numbers[0]], name):
            await stored.add(file, numbers)

    if not locations:
        await map_limited(look_beside, sidecars.folders(files), at_once=32)
    for location in locations:
        if not location.endswith(".idx") and (
            file := await stores.open_if_there(manifest_url(location))
        ):
            await stored.add(file, range(len(files)))
    return stored
