"""Every other scheme, such as gs:// and az://, through fsspec's blocking calls on threads."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from streamloader.runtime.tasks import map_limited, on_thread
from streamloader.runtime.threads import Threads
from streamloader.storage.counters import Counters
from streamloader.storage.errors import ForbiddenError, MissingError, StorageError, changed
from streamloader.storage.files import File, check_range
from streamloader.storage.http.concurrency import AT_FIRST
from streamloader.storage.reading import SeparateReads, reads_at_once
from streamloader.storage.redaction import identity, redacted, scrubbed
from streamloader.storage.remote_base import RemoteFile, RemoteStore
from streamloader.storage.retry import Retries, RetryableError, Server
from streamloader.storage.settings import Storage
from streamloader.storage.timing import Timing
from streamloader.storage.urls import scheme

T = TypeVar("T")

_PART_BYTES = 8 * 2**20
# Each file system has its own word for it. The first one present is the version.
_VERSION_KEYS = (
    *("generation", "etag", "ETag", "sha", "md5Hash"),
    *("mtime", "LastModified", "last_modified", "updated", "modify", "created"),
)


def _version(info: dict[str, Any]) -> str:
    return next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")


def _fresh_info(system: Any, path: str) -> Any:
    system.invalidate_cache(path)
    return system.info(path)


class FsspecFile(RemoteFile):
    """A `File` in one of fsspec's file systems."""

    def __init__(self, url: str, store: "FsspecStore") -> None:
        super().__init__(url, identity(url), store.group_reader)
        self._store = store

    async def describe(self) -> None:
        info = await self._store.call(self.given_url, _fresh_info)
        if info["type"] == "directory":
            raise MissingError(f"{self.url} is a folder, not a file.")
        if info.get("size") is None:
            raise StorageError(f"{self.url} has no known size. Read it through pipe: instead.")
        self.size, self.version = info["size"], _version(info)

    async def read_into(self, offset: int, destination: memoryview) -> None:
        check_range(self, offset, len(destination))
        await map_limited(
            lambda at: self._fetch_part(offset + at, destination[at : at + _PART_BYTES]),
            range(0, len(destination), _PART_BYTES),
            at_once=self._store.threads,
        )

    async def _fetch_part(self, offset: int, destination: memoryview) -> None:
        def read(system: Any, path: str) -> bytes:
            content: bytes = system.cat_file(path, start=offset, end=offset + len(destination))
            # fsspec has no conditional read, so the version is looked at afterwards.
            info = _fresh_info(system, path)
            # A stored index is read undescribed, with only its size known.
            if info["size"] != self.size or self.version not in ("", _version(info)):
                raise changed(self.url, "it was replaced")
            if len(content) != len(destination):
                raise RetryableError("the answer was cut short")
            return content

        # Copied here, since the thread of a cancelled read runs on.
        destination[:] = await self._store.call(self.given_url, read)
        self._store.counters.bytes_fetched += len(destination)


class FsspecStore(RemoteStore):
    """The `Store` of one of fsspec's schemes."""

    def __init__(self, url: str, settings: Storage, counters: Counters, timing: Timing) -> None:
        kind = scheme(url)
        try:
            import fsspec
        except ImportError:
            raise StorageError(
                f"{redacted(url)}: {kind}:// is read through fsspec, which is not installed. Run "
                "`pip install fsspec` and add the scheme's package (gcsfs for gs, adlfs for az)."
            ) from None
        try:
            fsspec.get_filesystem_class(kind)
        except (ImportError, ValueError) as error:
            raise StorageError(
                f"{redacted(url)}: fsspec cannot read {kind}:// ({error}). Check the scheme, and "
                "install its package."
            ) from None
        self._locate = fsspec.core.url_to_fs
        self.counters = counters
        self.group_reader = SeparateReads(reads_at_once(settings))
        self.threads = settings.connections or AT_FIRST
        self._server = Server(f"The {kind}:// store", settings.retries, counters, timing)
        self._pool = Threads(self.threads, "streamloader-fsspec")

    def file(self, url: str) -> FsspecFile:
        return FsspecFile(url, self)

    async def describe(self, files: Sequence[FsspecFile]) -> None:
        await map_limited(FsspecFile.describe, files, self.threads)

    async def under(self, prefix: str, deep: bool) -> list[File]:
        folder, _, start = prefix.rpartition("/")

        def names(system: Any, path: str) -> list[str]:
            system.invalidate_cache(path)
            inside = path.strip("/") + "/" if path.strip("/") else ""
            found = (name.lstrip("/") for name in system.find(path, None if deep else 1))
            return [name.removeprefix(inside) for name in found if name.startswith(inside + start)]

        try:
            # Left undescribed, since a listing may word versions otherwise than `info` does.
            return [self.file(f"{folder}/{name}") for name in await self.call(folder + "/", names)]
        except MissingError:
            return []

    async def write(self, url: str, content: bytes) -> None:
        await self.call(url, lambda system, path: system.pipe_file(path, content))

    async def move_in(self, url: str, source: Path) -> None:
        """Uploads under a hidden name first, as not every file system puts a file whole."""

        def upload(system: Any, path: str) -> None:
            partial = f"{path.rpartition('/')[0]}/.{os.urandom(8).hex()}.partial"
            system.put_file(str(source), partial)
            system.mv(partial, path)

        await self.call(url, upload)

    async def remove(self, url: str) -> None:
        await self.call(url, lambda system, path: system.rm_file(path))

    async def close(self) -> None:
        # A call cannot be interrupted, and touches nothing of ours, so it is not waited for.
        self._pool.shutdown(wait=False, cancel_futures=True)

    async def call(self, url: str, function: Callable[[Any, str], T]) -> T:
        """Runs `function` with the file system and path of `url`, until it succeeds."""
        shown = redacted(url)

        async def attempt() -> T:
            self.counters.requests += 1
            failure: Exception
            try:
                result = await on_thread(
                    lambda: function(*self._locate(url)), threads=self._pool, abandon=True
                )
            except (StorageError, RetryableError):
                raise
            except (FileNotFoundError, NotADirectoryError):
                failure = MissingError(f"{shown} does not exist. Check the name.")
            except PermissionError:
                failure = ForbiddenError(f"{shown} is refused. Check the store's credentials.")
            except (NotImplementedError, TypeError) as error:
                failure = StorageError(f"{shown} cannot be used: {scrubbed(repr(error), url)}")
            except Exception as error:  # each file system has its own kinds
                failure = RetryableError(f"{type(error).__name__}: {scrubbed(str(error), url)}")
            else:
                self._server.answered = True
                return result
            raise failure

        return await Retries(self._server, shown).run(attempt)
