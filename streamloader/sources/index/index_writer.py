"""Stores an index with the data. Stopped and run again, it scans only what is new."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from streamloader.formats import index, manifest
from streamloader.formats.manifest import Entry
from streamloader.runtime.errors import DataError
from streamloader.runtime.tasks import map_limited
from streamloader.storage.files import File
from streamloader.storage.stores import Stores
from streamloader.storage.urls import decoded

from . import sidecars, versions
from .index_cache import Builder
from .scan import NotIndexable, require_offsets, scan
from .shard_index import ShardIndex, change_at_ends
from .stored_index import manifest_url, read_manifest

SAVE_EVERY_SECONDS = 20.0

_READ_WHOLE_UP_TO = 2**24


@dataclass
class Written:
    """What `write_index` did."""

    manifests: list[str] = field(default_factory=list)  # safe to show
    entries: dict[File, Entry] = field(default_factory=dict)
    scanned: int = 0  # the others were indexed already


async def write_index(
    stores: Stores,
    shards: Sequence[File],
    location: str | None,
    advance: Callable[[int], None],
    scanner: Builder = scan,
    at_once: int = 8,
    force: bool = False,
    repeatable: bool = False,
    gone: Collection[str] = (),
) -> Written:
    """Indexes described shards: into the folder `location`, or else into one beside each of them.

    With `force`, a shard is scanned even if it has not been written since it was indexed.
    If `repeatable`, nothing is stored that differs between two copies of the shards.
    The shards at the URLs `gone` are taken out of the manifests beside them.
    """
    scans = asyncio.Semaphore(at_once)
    job = _Job(stores, advance, scanner, at_once, scans, force, repeatable, Written())
    shards = list(dict.fromkeys(shards))

    async def add(numbers: list[int]) -> str:
        some = [shards[number] for number in numbers]
        folder = location or some[0].sibling(manifest.FOLDER)
        if folder is None:
            raise ValueError(f"Nothing can be stored beside {some[0].url}: name a folder.")
        await stores.writable(folder)
        # One folder may be given the shards of several others, in several runs.
        names, home = _names(some, 2 if location else 1), some[0].url.rpartition("/")[0]
        dropped = {url.rpartition("/")[2] for url in gone if url.rpartition("/")[0] == home}
        return await _Folder(job, manifest_url(folder)).add(some, names, dropped)

    try:
        require_offsets(shards)
        groups = [list(range(len(shards)))] if location else sidecars.folders(shards)
        job.written.manifests = await map_limited(add, groups, at_once)
    except NotIndexable as reason:
        raise DataError(f"No index can be made, because {reason}. {reason.cure}") from None
    return job.written


@dataclass(frozen=True)
class _Job:
    stores: Stores
    advance: Callable[[int], None]
    scanner: Builder
    at_once: int
    scans: asyncio.Semaphore  # shared by all folders
    force: bool
    repeatable: bool
    written: Written


class _Folder:
    """One index's folder, and its manifest at `url`."""

    def __init__(self, job: _Job, url: str) -> None:
        self._job, self._stores, self._url = job, job.stores, url
        self._folder = url.rpartition("/")[0]
        self._entries: dict[str, Entry] = {}
        self._marks: dict[str, str] = {}
        self._saved_at = time.monotonic()

    async def add(self, shards: Sequence[File], names: Sequence[str], dropped: set[str]) -> str:
        """Indexes `shards` under `names`, and gives the manifest's URL, safe to show."""
        if file := await self._stores.open_if_there(self._url):
            self._entries = await read_manifest(file, renewing=True)
            self._marks = await versions.load(self._stores, self._folder)
        before = dict(self._entries), dict(self._marks)
        for name in [name for name in self._entries if name.rpartition("/")[2] in dropped]:
            del self._entries[name]
            self._marks.pop(name, None)
        try:
            await map_limited(
                self._add_one, list(zip(shards, names, strict=True)), self._job.at_once
            )
        finally:
            if (self._entries, self._marks) != before:
                await self._save()
        return (await self._stores.open(self._url)).url

    async def _add_one(self, named: tuple[File, str]) -> None:
        job, (shard, name) = self._job, named
        async with job.scans:
            version = await versions.of(shard)
            known = self._entries.get(name) if version and not job.force else None
            is_same = known and self._marks.get(name) == versions.mark(version, known.digest)
            if known and is_same and await self._holds(shard, known):
                job.advance(shard.size)
            else:
                content = await job.scanner(shard, job.advance)
                entry = ShardIndex(content, content, shard.url).entry
                await self._stores.write(f"{self._folder}/{entry.file_name}", content)
                self._entries[name], self._marks[name] = entry, versions.mark(version, entry.digest)
                job.written.scanned += 1
                if time.monotonic() - self._saved_at > SAVE_EVERY_SECONDS:
                    await self._save()
        job.written.entries[shard] = self._entries[name]

    async def _holds(self, shard: File, entry: Entry) -> bool:
        file = await self._stores.open_if_there(f"{self._folder}/{entry.file_name}")
        if file is None or entry.size != shard.size or entry.faults:
            return False
        try:
            stored = await ShardIndex.open(file, _READ_WHOLE_UP_TO)
            for number in range(len(stored.summary.page_ends)):
                await stored.page(number)
        except (index.BadIndex, DataError):
            return False
        return stored.entry == entry and not await change_at_ends(shard, stored.summary)

    async def _save(self) -> None:
        """Writes the manifest, which lists only indexes that have been written whole."""
        self._saved_at = time.monotonic()
        await self._stores.write(self._url, manifest.encode(self._entries))
        if not self._job.repeatable:
            await versions.save(self._stores, self._folder, self._marks)


def _names(shards: Sequence[File], depth: int) -> list[str]:
    """The shortest ends of their URLs that tell the shards apart, of at least `depth` parts."""
    urls = [decoded(shard.url).split("/") for shard in shards]
    distinct = len({decoded(shard.url) for shard in shards})
    while len({tuple(parts[-depth:]) for parts in urls}) < distinct:
        depth += 1
    return ["/".join(parts[-depth:]) for parts in urls]
