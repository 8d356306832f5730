"""Every store behind one door."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from .errors import ForbiddenError, MissingError
from .files import UNKNOWN, File, Store
from .local import LocalFile, LocalStore
from .maps import Mapping
from .settings import Storage
from .tasks import each, together
from .urls import Glob, scheme


class Read(NamedTuple):
    file: File
    offset: int
    destination: memoryview


class Stores:
    """The stores of one loader, each started when first needed. It belongs to one event loop."""

    def __init__(self, settings: Storage) -> None:
        self.settings = settings
        self._local = LocalStore(settings.mmap)
        self._stores: dict[str, Store] = {"": self._local}
        self._starting = asyncio.Lock()

    async def find(self, urls: Sequence[str], suffixes: tuple[str, ...]) -> list[File]:
        """The files that `urls` name. A folder stands for its files with one of `suffixes`.

        A URL with such a suffix itself is taken at its word, and is not described.
        """
        found: dict[str, list[File]] = {}
        unsure = []
        for url in dict.fromkeys(urls):
            if Glob(url).is_literal and url.lower().endswith(suffixes):
                found[url] = [(await self._store(url)).file(url)]
            else:
                unsure.append(url)
        answers = await each(lambda url: self._search(url, suffixes), unsure, at_once=16)
        found.update(zip(unsure, answers, strict=True))
        return [file for url in urls for file in found[url]]

    async def describe(self, files: Sequence[File]) -> None:
        """Learns the size and version of each file that lacks them."""
        by_store = defaultdict(list)
        for file in files:
            if file.size == UNKNOWN:
                by_store[scheme(file.url)].append(file)
        await together(self._stores[kind].describe(some) for kind, some in by_store.items())

    async def open(self, url: str) -> File:
        """One described file."""
        store = await self._store(url)
        file = store.file(url)
        await store.describe([file])
        return file

    async def open_if_there(self, url: str) -> File | None:
        try:
            return await self.open(url)
        except (MissingError, ForbiddenError):
            return None

    def decide(self, files: Sequence[File]) -> None:
        """Chooses between mapping and reading, for described files that will be read at length."""
        self._local.decide([file for file in dict.fromkeys(files) if isinstance(file, LocalFile)])

    async def read(self, reads: Sequence[Read], in_place: bool) -> list[Mapping | None]:
        """Does many reads at once. If `in_place`, a mapped file gives its map and copies nothing."""
        mappings: list[Mapping | None] = [None] * len(reads)

        def read_local() -> None:
            for place, (file, offset, destination) in enumerate(reads):
                if isinstance(file, LocalFile):
                    if in_place:
                        mappings[place] = file.mapped(offset, len(destination))
                    if mappings[place] is None:
                        file.fill(offset, destination)

        others = [read for read in reads if not isinstance(read.file, LocalFile)]
        jobs = [each(lambda r: r.file.read_into(*r[1:]), others, self.settings.connections)]
        await together(
            jobs if len(others) == len(reads) else [asyncio.to_thread(read_local), *jobs]
        )
        return mappings

    async def write(self, url: str, content: bytes) -> None:
        await (await self._store(url)).write(url, content)

    async def close(self) -> None:
        for store in self._stores.values():
            await store.close()

    async def _search(self, url: str, suffixes: tuple[str, ...]) -> list[File]:
        store, glob = await self._store(url), Glob(url)
        if not url.endswith("/") and (file := await self.open_if_there(url)):
            return [file]
        folder = url.rstrip("/") + "/"
        files = [f for f in await store.under(folder, True) if f.url.lower().endswith(suffixes)]
        start = len(folder)
        if not files and not glob.is_literal:
            files = await store.under(glob.prefix, glob.deep)
            matches = glob.select(file.url for file in files)
            files = [file for file in files if file.url in matches]
            start = len(glob.prefix.rpartition("/")[0]) + 1
        # Hidden files are the likes of macOS's ._x.tar, and of downloads in progress.
        files = [file for file in files if "/." not in "/" + file.url[start:]]
        if not files:
            what = f"is not a file, or a folder with {suffixes[0]} files"
            raise MissingError(f"{url} {what if glob.is_literal else 'matches no file'}.")
        return sorted(files, key=lambda file: file.url)

    async def _store(self, url: str) -> Store:
        kind = scheme(url)
        async with self._starting:
            if kind not in self._stores:
                from .s3 import S3Store

                store = S3Store(self.settings)
                try:
                    await store.start(url)
                except BaseException:
                    await store.close()
                    raise
                self._stores[kind] = store
        return self._stores[kind]
