"""Stores an index with the data. Stopped and run again, it scans only what is new."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..errors import DataError
from ..formats import index, manifest
from ..formats.manifest import Entry
from ..storage.files import File
from ..storage.stores import Stores
from ..storage.tasks import each
from . import shard_files
from .index_cache import Builder
from .scan import NotIndexable, require_offsets, scan
from .shard_index import ShardIndex, edges
from .stored_index import manifest_url, read_manifest

SAVE_EVERY_SECONDS = 20.0


@dataclass
class Written:
    manifests: list[str] = field(default_factory=list)  # safe to show
    entries: dict[File, Entry] = field(default_factory=dict)
    scanned: int = 0  # the others were indexed already


async def write_index(
    stores: Stores,
    shards: Sequence[File],
    place: str | None,
    advance: Callable[[int], None],
    scanner: Builder = scan,
    at_once: int = 8,
) -> Written:
    """Indexes described shards: into the folder `place`, or else into one beside each of them."""
    written = Written()
    try:
        require_offsets(shards)
        for numbers in [list(range(len(shards)))] if place else shard_files.folders(shards):
            some = [shards[number] for number in numbers]
            folder = place or stores.sibling(some[0], manifest.FOLDER)
            if folder is None:
                raise ValueError(f"Nothing can be stored beside {some[0].url}: name a folder.")
            await _Folder(stores, manifest_url(folder), written).add(
                some, advance, scanner, at_once
            )
    except NotIndexable as reason:
        raise DataError(f"No index can be made, because {reason}. {reason.cure}") from None
    return written


class _Folder:
    def __init__(self, stores: Stores, url: str, written: Written) -> None:
        self._stores, self._url, self._written = stores, url, written
        self._folder = url.rpartition("/")[0]
        self._entries: dict[str, Entry] = {}
        self._saved_at = time.monotonic()

    async def add(
        self, shards: Sequence[File], advance: Callable[[int], None], scanner: Builder, at_once: int
    ) -> None:
        if file := await self._stores.open_if_there(self._url):
            self._entries = await read_manifest(file)
        before = dict(self._entries)

        async def add_one(named: tuple[File, str]) -> None:
            shard, name = named
            if name in self._entries and await self._holds(shard, self._entries[name]):
                advance(shard.size)
            else:
                content = await scanner(shard, advance)
                entry = ShardIndex(content, content, shard.url).entry
                await self._stores.write(f"{self._folder}/{entry.file_name}", content)
                self._entries[name] = entry
                self._written.scanned += 1
                if time.monotonic() - self._saved_at > SAVE_EVERY_SECONDS:
                    await self._save()
            self._written.entries[shard] = self._entries[name]

        try:
            await each(add_one, list(zip(shards, _names(shards), strict=True)), at_once)
        finally:
            if self._entries != before:
                await self._save()
        self._written.manifests.append((await self._stores.open(self._url)).url)

    async def _holds(self, shard: File, entry: Entry) -> bool:
        file = await self._stores.open_if_there(f"{self._folder}/{entry.file_name}")
        if file is None or entry.size != shard.size or entry.faults:
            return False
        try:
            summary = (await ShardIndex.open(file)).summary
        except index.BadIndex:
            return False
        return await edges(shard, summary.last_header) == summary.edges

    async def _save(self) -> None:
        """Lists only indexes that have been written whole."""
        self._saved_at = time.monotonic()
        await self._stores.write(self._url, manifest.encode(self._entries))


def _names(shards: Sequence[File]) -> list[str]:
    """The shortest ends of their URLs that tell the shards apart."""
    urls = [shard.url.split("/") for shard in shards]
    distinct, depth = len({shard.url for shard in shards}), 1
    while len({tuple(parts[-depth:]) for parts in urls}) < distinct:
        depth += 1
    return ["/".join(parts[-depth:]) for parts in urls]
