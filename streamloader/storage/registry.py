"""Which store serves which URL scheme, and the stores' start and end."""

import asyncio
import contextlib
import importlib
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from .cache.cached_blocks import Cache
from .cache.cached_store import with_cache
from .counters import Counters
from .errors import StorageError
from .files import File, Store
from .local.store import LocalStore
from .redaction import redacted
from .settings import Storage
from .timing import Timing
from .urls import WEB, scheme

if TYPE_CHECKING:
    from .http.fetcher import RangeFetcher
    from .remote.s3.store import S3Store


class Registry:
    """Starts each store when it is first needed, behind the disk cache if there is one."""

    def __init__(self, settings: Storage, counters: Counters, timing: Timing) -> None:
        self._settings, self._counters, self._timing = settings, counters, timing
        self.started: dict[str, Store] = {"": LocalStore(settings.mmap)}  # by scheme
        self._starting = asyncio.Lock()
        self._cache = Cache(settings, counters, timing) if settings.cache_dir else None
        self._fetcher: RangeFetcher | None = None
        self._s3: S3Store | None = None

    async def store(self, url: str) -> Store:
        kind = scheme(url)
        async with self._starting:
            if kind not in self.started:
                store = await self._start(kind, url)
                self.started[kind] = with_cache(store, self._cache) if self._cache else store
        return self.started[kind]

    async def s3(self) -> "S3Store":
        await self.store("s3://")
        assert self._s3 is not None
        return self._s3

    def by_store(self, files: Iterable[File]) -> list[tuple[Store, list[File]]]:
        """Sorts files by the store that named them."""
        by_scheme = defaultdict(list)
        for file in files:
            by_scheme[scheme(file.url)].append(file)
        return [(self.started[kind], some) for kind, some in by_scheme.items()]

    async def close(self) -> None:
        """Closes every part, the last named here first, even if one of them fails."""
        async with contextlib.AsyncExitStack() as closing:
            for part in (self._cache, self._fetcher, *self.started.values()):
                if part:
                    closing.push_async_callback(part.close)
            if self._fetcher:  # its workers use the stores' own threads
                closing.push_async_callback(self._fetcher.stop)

    async def _start(self, kind: str, url: str) -> Store:
        """Makes a store. It is imported only now, since its libraries take long to load."""
        if kind == "pipe":
            from .remote.pipe import PipeStore

            return PipeStore(self._settings, self._counters)
        if kind in WEB:
            from .remote.web import WebStore

            return WebStore(self._http())
        if kind == "hf":
            from .remote.hub import HubStore

            return HubStore(self._http())
        if kind == "s3":
            from .remote.s3.store import S3Store

            self._s3 = await S3Store.start(self._http(), url)
            return self._s3

        from .remote.programs import ProgramStore, has_program

        try:
            return self._fsspec(kind, url)
        except StorageError as refusal:
            if not has_program(kind):
                raise
            return ProgramStore(self._settings, self._counters, str(refusal))

    def _fsspec(self, kind: str, url: str) -> Store:
        try:
            importlib.import_module("fsspec")
        except ImportError:
            raise StorageError(
                f"{redacted(url)}: {kind}:// is read through fsspec, which is not installed. Run "
                "`pip install fsspec` and add the scheme's package (gcsfs for gs, adlfs for az)."
            ) from None
        from .remote.fsspec.store import FsspecStore

        return FsspecStore(url, self._settings, self._counters, self._timing)

    def _http(self) -> "RangeFetcher":
        """The connections that all stores behind HTTP share."""
        from .http.client import HttpClient
        from .http.fetcher import RangeFetcher

        if self._fetcher is None:
            self._fetcher = RangeFetcher(HttpClient(self._settings, self._counters, self._timing))
        return self._fetcher
