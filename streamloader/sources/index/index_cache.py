"""Builds indexes on first use, once for each machine, and keeps them in the user's cache folder."""

import asyncio
import contextlib
import fcntl
import hashlib
import logging
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path

from streamloader.formats.index import BadIndex
from streamloader.runtime import machine
from streamloader.runtime.errors import DataError
from streamloader.runtime.progress import progress_bar
from streamloader.runtime.quantities import counted
from streamloader.runtime.tasks import map_limited, on_thread
from streamloader.storage.errors import StorageError
from streamloader.storage.files import File
from streamloader.storage.local.store import LocalFile, write_atomically

from . import cache_pruning
from .shard_index import Locate, Packed, ShardIndex, T

log = logging.getLogger("streamloader")

Builder = Callable[[File, Callable[[int], None]], Awaitable[bytes]]

CURE = "Make a new Loader, which indexes it again."

_BUILDS_AT_ONCE = 8
_LOCK_RETRY_SECONDS = 0.05
_PRUNING_SECONDS = 5.0  # for which it is waited for, since it may meet a mount that hangs
_KEPT_BYTES = 2**24  # in all. Reading a page from its file costs as much as unpacking it


async def indexes(
    shards: Sequence[File], builders: Sequence[Builder], progress: bool | None
) -> list[ShardIndex]:
    """The index of each described shard, from the cache or from its builder."""
    folder = _folder()
    jobs = list(zip(shards, builders, strict=True))
    paths = [folder / _name(*job) for job in jobs]
    wanted = dict(zip(paths, jobs, strict=True))
    found: dict[Path, ShardIndex] = {}

    async def look(path: Path) -> None:
        with contextlib.suppress(StorageError, BadIndex):
            if await on_thread(_is_current, path, wanted[path][0], abandon=True):
                index = await _open(path, *wanted[path], len(wanted))
                # Version 1 took some sound files for damaged.
                if not index.summary.faults or index.summary.version > 1:
                    found[path] = index

    async def missing() -> list[Path]:
        await map_limited(look, [path for path in wanted if path not in found], at_once=8)
        return [path for path in wanted if path not in found]

    if await missing():
        async with lock(folder / f"{_digest(*sorted(path.name for path in wanted))}.lock"):
            if todo := await missing():
                found |= await _build({path: wanted[path] for path in todo}, len(wanted), progress)
        if built := {path: wanted[path][0] for path in todo if wanted[path][0].version}:
            with contextlib.suppress(OSError):
                pruning = on_thread(cache_pruning.prune, folder, built, abandon=True)
                await asyncio.wait_for(pruning, _PRUNING_SECONDS)
    return [found[path] for path in paths]


def forget(shard: File, build: Builder) -> None:
    """Removes an index that has proved wrong, so that the next loader builds it anew."""
    _remove(_folder() / _name(shard, build))


class _Cached(ShardIndex):
    """An index in the cache, which is built again if its file is removed or spoilt meanwhile."""

    origin: tuple[File, Builder]
    _rebuilding: asyncio.Lock | None = None

    async def _part(self, span: Locate, decode: Callable[[Packed], Awaitable[T]]) -> T:
        with contextlib.suppress(StorageError, DataError):
            return await super()._part(span, decode)
        shard, build = self.origin
        self._rebuilding = self._rebuilding or asyncio.Lock()
        async with self._rebuilding:
            with contextlib.suppress(StorageError, DataError):
                return await super()._part(span, decode)
            forget(shard, build)
            content = await build(shard, lambda _: None)
            if ShardIndex(content, content, shard.url).summary.digest != self.summary.digest:
                raise DataError(f"{shard.url} has changed since it was indexed. {CURE}")
            ShardIndex.__init__(self, content, content, f"The index of {shard.url}")
        return await super()._part(span, decode)


def _is_current(path: Path, shard: File) -> bool:
    """Whether an index is there, and is younger than any write to its file.

    Its name has the file's date, but a copy in place can keep that.
    """
    try:
        status = path.stat()
        cache_pruning.note_use(path, status)
        return shard.remote or not status.st_mtime < os.stat(shard.url).st_ctime <= time.time()
    except OSError:
        return False


async def _build(
    shards: dict[Path, tuple[File, Builder]], count: int, progress: bool | None
) -> dict[Path, ShardIndex]:
    unsaved: list[OSError] = []

    async def make(path: Path) -> ShardIndex:
        shard, build = shards[path]
        content = await build(shard, advance)
        # Without a version, a changed shard could not be told from this one.
        if shard.version:
            try:
                await on_thread(write_atomically, path, content)
                with contextlib.suppress(StorageError):  # another process may replace or prune it
                    return await _open(path, shard, build, count)
            except OSError as error:
                unsaved.append(error)
        return ShardIndex(content, content, f"The index of {shard.url}")

    log.info("Indexing %d shards.", len(shards))
    total = sum(shard.size for shard, _ in shards.values())
    with progress_bar(f"Indexing {counted(len(shards), 'shard')}", total, progress) as advance:
        made = await map_limited(make, list(shards), _BUILDS_AT_ONCE)
    if unsaved:
        log.warning(
            "Indexes cannot be kept (%s), so each run builds them again. "
            "Point XDG_CACHE_HOME at a folder that can be written.",
            unsaved[0],
        )
    return dict(zip(shards, made, strict=True))


async def _open(path: Path, shard: File, build: Builder, count: int) -> ShardIndex:
    """Opens one of `count` cached indexes, which share the memory for keeping them whole."""
    file = LocalFile(str(path))
    await on_thread(file.describe, abandon=True)
    index = await _Cached.open(file, _KEPT_BYTES // count)
    index.origin = shard, build
    return index


def _folder() -> Path:
    return machine.cache_folder() / "index-v1"


def _name(shard: File, build: Builder) -> str:
    """A cache file's name. It tells builders apart, so a node's cache changes no sample."""
    return _digest(shard.identity, str(shard.size), shard.version, build.__name__) + ".slidx"


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:40]


@contextlib.asynccontextmanager
async def lock(path: Path) -> AsyncIterator[None]:
    """Holds a lock that dies with its process. Where none can be had, work may be done twice."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            handle = stack.enter_context(path.open("a"))
            # A forked child shares the lock, so closing our descriptor would not be enough.
            stack.callback(_unlock, handle.fileno())
            while True:
                try:
                    fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    # A blocking flock could not be cancelled when the loader is closed.
                    await asyncio.sleep(_LOCK_RETRY_SECONDS)
            # Those that wait have it open already, and later ones find the indexes.
            stack.callback(_remove, path)
        yield


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _unlock(descriptor: int) -> None:
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)
