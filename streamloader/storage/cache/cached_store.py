"""A `Store` that wraps each file of a remote store in a `CachedFile`."""

from collections.abc import Sequence
from pathlib import Path

from streamloader.storage.files import Decision, File, Store, WritableStore

from .cached_blocks import Cache
from .cached_file import CachedFile, CacheReader

_NOT_CACHED = "; it is not cached, for want of a size and a version"


def with_cache(store: Store, cache: Cache) -> Store:
    """`store` behind the disk cache. It can be written to if `store` can."""
    if isinstance(store, WritableStore):
        return _WritableCachedStore(store, cache)
    return _CachedStore(store, cache)


class _CachedStore:
    def __init__(self, inner: Store, cache: Cache) -> None:
        self._inner, self._cache = inner, cache
        self._reader = CacheReader(cache.reads_at_once)

    def file(self, url: str) -> File:
        return CachedFile(self._inner.file(url))

    async def describe(self, files: Sequence[CachedFile]) -> None:
        await self._inner.describe([file.inner for file in files])

    def choose_access(self, files: Sequence[CachedFile]) -> None:
        new = []
        for file in files:
            if file.blocks or not file.size:
                continue
            if file.size > 0 and file.version:
                new.append(file)
            else:
                reason = file.decision.reason.removesuffix(_NOT_CACHED)
                file.decision = Decision(False, reason + _NOT_CACHED)
        for file, blocks in zip(new, self._cache.add([file.inner for file in new]), strict=True):
            file.attach_cache(blocks, self._reader)

    async def under(self, prefix: str, deep: bool) -> list[File]:
        return [CachedFile(file) for file in await self._inner.under(prefix, deep)]

    async def write(self, url: str, content: bytes) -> None:
        await self._inner.write(url, content)

    async def close(self) -> None:
        await self._inner.close()


class _WritableCachedStore(_CachedStore):
    _inner: WritableStore

    async def move_in(self, url: str, source: Path) -> None:
        await self._inner.move_in(url, source)

    async def remove(self, url: str) -> None:
        await self._inner.remove(url)
