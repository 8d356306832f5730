"""The files and the store of one of fsspec's schemes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import fsspec
import fsspec.asyn

from streamloader.runtime.tasks import map_limited
from streamloader.storage.counters import Counters
from streamloader.storage.errors import MissingError, StorageError, changed
from streamloader.storage.files import File, check_range
from streamloader.storage.http.concurrency import AT_FIRST
from streamloader.storage.reading import SeparateReads, reads_at_once
from streamloader.storage.redaction import identity, redacted
from streamloader.storage.remote_base import RemoteFile, RemoteStore
from streamloader.storage.retry import Retries, RetryableError, Server
from streamloader.storage.settings import Storage
from streamloader.storage.timing import Timing
from streamloader.storage.urls import scheme

from .azure import AzureDriver
from .calls import Calls, outlast_main_thread
from .drivers import AnyDriver, Described, Driver
from .gcs import GcsDriver

_PART_BYTES = 8 * 2**20
_DRIVERS: dict[str, Any] = {"gcsfs": GcsDriver, "adlfs": AzureDriver}  # by the package


class FsspecFile(RemoteFile):
    """A `File` in one of fsspec's file systems."""

    def __init__(self, url: str, store: "FsspecStore") -> None:
        super().__init__(url, identity(url), store.group_reader)
        self._store = store

    async def describe(self) -> None:
        self.size, self.version = await self._store.driver.describe(self.given_url)

    async def read_into(self, offset: int, destination: memoryview) -> None:
        check_range(self, offset, len(destination))
        await map_limited(
            lambda at: self._fetch_part(offset + at, destination[at : at + _PART_BYTES]),
            range(0, len(destination), _PART_BYTES),
            at_once=self._store.calls.at_once,
        )

    async def _fetch_part(self, offset: int, destination: memoryview) -> None:
        # A stored index is read undescribed, with only its size known.
        url, known, driver = self.given_url, Described(self.size, self.version), self._store.driver

        async def attempt() -> bytes:
            content = await driver.read(url, offset, offset + len(destination), known)
            if content is None:
                raise changed(self.url, "it was replaced")
            if len(content) > len(destination):
                raise StorageError(
                    f"{self.url} is served whole or unpacked, when a range is asked for. Store "
                    "it without a Content-Encoding."
                )
            if len(content) < len(destination):
                if (size := (await driver.describe(url)).size) != known.size:
                    raise changed(self.url, f"from {known.size:,} bytes to {size:,}")
                raise RetryableError("the answer was cut short")
            return content

        # Copied here, since the thread of a cancelled read runs on.
        destination[:] = await Retries(self._store.server, self.url).run(attempt)
        self._store.server.counters.bytes_fetched += len(destination)


class FsspecStore(RemoteStore):
    """The `Store` of one of fsspec's schemes."""

    def __init__(self, url: str, settings: Storage, counters: Counters, timing: Timing) -> None:
        kind = scheme(url)
        try:
            system = fsspec.get_filesystem_class(kind)
        except (ImportError, ValueError) as error:
            raise StorageError(
                f"{redacted(url)}: fsspec cannot read {kind}:// ({error}). Check the scheme, and "
                "install its package."
            ) from None
        if system.async_impl:
            outlast_main_thread(fsspec.asyn.get_loop())
        self.group_reader = SeparateReads(reads_at_once(settings))
        self.server = Server(f"The {kind}:// store", settings.retries, counters, timing)
        self.calls = Calls(self.server, settings.timeout, settings.connections or AT_FIRST)
        package = system.__module__.partition(".")[0]
        self.driver: Driver = _DRIVERS.get(package, AnyDriver)(self.calls)

    def file(self, url: str) -> FsspecFile:
        return FsspecFile(url, self)

    async def describe(self, files: Sequence[FsspecFile]) -> None:
        await map_limited(FsspecFile.describe, files, self.calls.at_once)

    async def under(self, prefix: str, deep: bool) -> list[File]:
        folder, _, start = prefix.rpartition("/")
        try:
            found = await self.driver.under(folder + "/", start, deep)
        except MissingError:
            return []
        files: list[File] = []
        for name, described in found.items():
            files.append(self.file(f"{folder}/{name}"))
            files[-1].url = f"{redacted(folder)}/{name}"  # whole, even if it looks like a query
            files[-1].size, files[-1].version = described
        return files

    async def write(self, url: str, content: bytes) -> None:
        await self.calls.blocking(url, lambda fs, path: fs.pipe_file(path, content), len(content))

    async def move_in(self, url: str, source: Path) -> None:
        """Uploads under a hidden name first, as not every file system puts a file whole."""

        def upload(system: Any, path: str) -> None:
            partial = f"{path.rpartition('/')[0]}/.{os.urandom(8).hex()}.partial"
            system.put_file(str(source), partial)
            system.mv(partial, path)

        await self.calls.blocking(url, upload, source.stat().st_size)

    async def remove(self, url: str) -> None:
        await self.calls.blocking(url, lambda system, path: system.rm_file(path))

    async def close(self) -> None:
        self.calls.close()
