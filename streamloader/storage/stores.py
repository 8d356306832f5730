"""Every store behind one door."""

import asyncio
import contextlib
import itertools
from collections import defaultdict
from collections.abc import Awaitable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

from streamloader.runtime.tasks import gather_or_cancel, map_limited, on_thread

from .cache.cache_entry import Span
from .cache.cached_file import Cache, CachedFile
from .counters import Counters
from .errors import ForbiddenError, MissingError, read_only
from .files import UNKNOWN, File, Store, WritableStore
from .http.concurrency import MOST
from .local.maps import Mapping
from .local.store import LocalFile, LocalStore
from .redaction import has_query
from .remote_file import RemoteFile
from .settings import Storage
from .urls import WEB, Glob, is_literal, redacted, scheme

if TYPE_CHECKING:
    from .http.client import HttpClient

_READS_PER_JOB = 256  # a job that has begun is waited for, even by `close`


class Read(NamedTuple):
    file: File
    offset: int
    destination: memoryview


class Stores:
    """The stores of one loader, each started when first needed. It belongs to one event loop."""

    def __init__(self, settings: Storage) -> None:
        self.settings = settings
        self.counters = Counters()
        self._local = LocalStore(settings.mmap)
        self._stores: dict[str, Store] = {"": self._local}
        self._starting = asyncio.Lock()
        self._client: HttpClient | None = None
        self._cache = Cache(settings, self.counters) if settings.cache_dir else None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def find(self, urls: Sequence[str], suffixes: tuple[str, ...]) -> list[File]:
        """The files that `urls` name. A folder stands for its files with one of `suffixes`.

        A URL with such a suffix itself, a link and a command are taken at their word, and are not
        described.
        """
        named: dict[str, File] = {}
        unsure = []
        for url in dict.fromkeys(urls):
            if _names_one_file(url, kind := scheme(url), suffixes):
                named[url] = (self._stores.get(kind) or await self.store(url)).file(url)
            else:
                unsure.append(url)
        results = await map_limited(lambda url: self._search(url, suffixes), unsure, at_once=16)
        found = dict(zip(unsure, results, strict=True))
        return [file for url in urls for file in found.get(url) or (named[url],)]

    async def describe(self, files: Sequence[File]) -> None:
        """Learns the size and version of each file that lacks them."""
        by_store = defaultdict(list)
        for file in files:
            if file.size == UNKNOWN:
                by_store[scheme(file.url)].append(file)
        await gather_or_cancel(self._stores[kind].describe(some) for kind, some in by_store.items())

    async def open(self, url: str) -> File:
        """One described file."""
        store = await self.store(url)
        file = store.file(url)
        await store.describe([file])
        return file

    async def open_if_there(self, url: str) -> File | None:
        try:
            return await self.open(url)
        except (MissingError, ForbiddenError):
            return None

    def choose_access(self, files: Sequence[File]) -> None:
        """Chooses between mapping and reading, for described files that will be read at length.

        Remote ones go through the disk cache from now on.
        """
        files = list(dict.fromkeys(files))
        self._local.choose_access([file for file in files if isinstance(file, LocalFile)])
        if self._cache:
            self._cache.attach_cache([file for file in files if isinstance(file, RemoteFile)])

    async def room_for(self, file: File) -> None:
        """Waits, first come first served, until the connections will soon need more to `read`."""
        if (client := self._client) and isinstance(file, RemoteFile) and not file.cached:
            await client.backlog.below(lambda: client.backlog_limit)

    async def read(self, reads: Sequence[Read], in_place: bool) -> list[Mapping | None]:
        """Does many reads at once. If `in_place`, mapped data gives its map and copies nothing."""
        mappings: list[Mapping | None] = [None] * len(reads)
        on_disk: dict[int, LocalFile | CachedFile] = {}
        absent: dict[int, list[Span]] = {}
        for place, (file, offset, destination) in enumerate(reads):
            if isinstance(file, LocalFile):
                on_disk[place] = file
            elif isinstance(file, RemoteFile) and file.cached:
                file.check_range(offset, len(destination))
                on_disk[place] = file.cached

        def read_disk(some: list[tuple[int, LocalFile | CachedFile]]) -> None:
            for place, file in some:
                _, offset, destination = reads[place]
                if in_place:
                    mappings[place] = file.mapped(offset, len(destination))
                if isinstance(file, CachedFile):
                    absent[place] = [] if mappings[place] else file.load(offset, destination)
                elif mappings[place] is None:
                    file.fill(offset, destination)

        async def complete(place: int) -> None:
            _, offset, destination = reads[place]
            if isinstance(cached := on_disk[place], CachedFile):
                await cached.complete(offset, destination, absent[place])

        async def disk_then_misses() -> None:
            waiting = iter(on_disk.items())
            while some := list(itertools.islice(waiting, _READS_PER_JOB)):
                await on_thread(read_disk, some)
            await map_limited(complete, list(absent), at_once)

        at_once = self.settings.connections or MOST
        direct = [read for place, read in enumerate(reads) if place not in on_disk]
        await gather_or_cancel(
            [*([disk_then_misses()] if on_disk else ()), *self._fetches(direct, at_once)]
        )
        return mappings

    async def write(self, url: str, content: bytes) -> None:
        await (await self.store(url)).write(url, content)

    async def writable(self, url: str) -> WritableStore:
        if not isinstance(store := await self.store(url), WritableStore):
            raise read_only(redacted(url))
        return store

    async def aws_identity(self) -> tuple[str, str | None]:
        """S3's endpoint, and where its credentials come from, in words. Asks S3 nothing."""
        from .remote.s3.store import S3Store

        store = await self.store("s3://")
        assert isinstance(store, S3Store)
        return await store.identity()

    async def close(self) -> None:
        async with contextlib.AsyncExitStack() as closing:
            for part in (self._cache, self._client, *self._stores.values()):
                if part:
                    closing.push_async_callback(part.close)
            if self._client:  # first of all, since they use the stores' own threads
                closing.push_async_callback(self._client.scheduler.close)

    def _fetches(self, reads: list[Read], at_once: int) -> list[Awaitable[object]]:
        """Those over HTTP go as one group, which costs far less than a task for each."""
        jobs: list[Awaitable[object]] = []
        if self._client is not None:
            from .http import range_group
            from .http.http_file import HttpFile

            ranges = []
            for file, offset, destination in reads:
                if isinstance(file, HttpFile):
                    file.check_range(offset, len(destination))
                    ranges += file.ranges(offset, destination)
            reads = [read for read in reads if not isinstance(read.file, HttpFile)]
            jobs += [range_group.fetch(self._client, ranges)] if ranges else ()
        if reads:
            jobs.append(
                map_limited(lambda r: r.file.read_into(r.offset, r.destination), reads, at_once)
            )
        return jobs

    async def _search(self, url: str, suffixes: tuple[str, ...]) -> list[File]:
        store, shown = await self.store(url), redacted(url)
        glob = Glob(shown)
        if scheme(url) in WEB:
            return await store.under(url, True)
        if not url.endswith("/") and (file := await self.open_if_there(url)):
            return [file]
        folder = url.rstrip("/") + "/"
        files = [f for f in await store.under(folder, True) if f.url.lower().endswith(suffixes)]
        start = len(shown.rstrip("/")) + 1
        if not files and not is_literal(shown):
            files = await store.under(Glob(url).prefix, glob.deep)
            matches = glob.select(file.url for file in files)
            files = [file for file in files if file.url in matches]
            start = len(glob.prefix.rpartition("/")[0]) + 1
        # Hidden files are the likes of macOS's ._x.tar, and of downloads in progress.
        files = [file for file in files if "/." not in "/" + file.url[start:]]
        if not files:
            what = f"is not a file, or a folder with {suffixes[0]} files"
            raise MissingError(f"{shown} {what if is_literal(shown) else 'matches no file'}.")
        return sorted(files, key=lambda file: file.url)

    async def store(self, url: str) -> Store:
        kind = scheme(url)
        async with self._starting:
            if kind not in self._stores:
                self._stores[kind] = await self._start(kind, url)
        return self._stores[kind]

    async def _start(self, kind: str, url: str) -> Store:
        """Imports a store only now, since its libraries take long to load."""
        if kind == "pipe":
            from .remote.pipe import PipeStore

            return PipeStore(self.settings, self.counters)
        if kind not in ("s3", "hf", *WEB):
            from .remote.fsspec import FsspecStore

            return FsspecStore(url, self.settings, self.counters)

        from .http.client import HttpClient
        from .remote.hub import HubStore
        from .remote.web import WebStore

        self._client = self._client or HttpClient(self.settings, self.counters)
        if kind != "s3":
            return (HubStore if kind == "hf" else WebStore)(self._client)

        from .remote.s3.store import S3Store

        store = S3Store(self._client)
        try:
            await store.start(url)
        except BaseException:
            await store.close()
            raise
        return store


def _names_one_file(url: str, kind: str, suffixes: tuple[str, ...]) -> bool:
    shown = redacted(url) if kind else url
    if kind in WEB:
        return has_query(url) or not (shown.endswith("/") or "*" in shown)
    return kind == "pipe" or (is_literal(shown) and shown.lower().endswith(suffixes))
