"""Objects in S3. aiobotocore finds credentials, lists and signs; `http` moves the bytes."""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from pathlib import Path
from typing import Self

from streamloader.runtime.tasks import map_limited
from streamloader.storage.errors import ForbiddenError, MissingError, StorageError
from streamloader.storage.files import UNKNOWN, File
from streamloader.storage.http.client import Request
from streamloader.storage.http.fetcher import RangeFetcher
from streamloader.storage.http.file import HttpFile
from streamloader.storage.http.responses import Response
from streamloader.storage.redaction import redacted
from streamloader.storage.remote_base import RemoteStore

from .clients import Clients
from .file import S3File
from .names import in_directory_bucket, split
from .obstore import ObstoreBuckets
from .upload import upload

_LIST_FROM = 16  # objects in one folder, from which a listing is cheaper than asking for each
_PAGE_KEYS = 1000


class _Route:
    """The `Route` of one object: a signed request, renewed as it ages or is refused."""

    pinned = False

    def __init__(self, url: str, clients: Clients) -> None:
        self.url, self.server, self._clients = url, clients.server, clients
        self._request: Request | None = None
        self._signed_at = 0.0

    async def request(self) -> Request:
        if self._request is None or self._clients.outdated(self._signed_at, self.url):
            signed_at = time.monotonic()
            self._request = await self._clients.sign(self.url)
            self._signed_at = signed_at
        return self._request

    async def repair(self, request: Request, refusal: Response) -> Request | None:
        if refusal.status not in (301, 307, 400, 401, 403):
            return None
        if request is self._request:
            await self._clients.correct(self.url, refusal, self._signed_at)
            self.start_over()
        return await self.request()

    def start_over(self) -> None:
        self._request = None

    def error(self, refusal: Response) -> StorageError:
        return self._clients.error(self.url, refusal)


class S3Store(RemoteStore):
    """The `Store` of s3:// URLs."""

    def __init__(self, fetcher: RangeFetcher) -> None:
        self._fetcher, self._http = fetcher, fetcher.client
        self._clients = Clients(self._http)
        self._obstore = ObstoreBuckets(self._clients, self._http)

    @classmethod
    async def start(cls, fetcher: RangeFetcher, url: str) -> Self:
        """A store that knows its endpoint. `url` is for error messages."""
        store = cls(fetcher)
        try:
            await store._clients.start(url)
        except BaseException:
            await store.close()
            raise
        return store

    def file(self, url: str) -> HttpFile:
        identity = f"{redacted(self._clients.endpoint)} {url}"
        chooser = self._obstore.choose
        return S3File(url, identity, _Route(url, self._clients), self._fetcher, chooser)

    async def describe(self, files: Sequence[HttpFile]) -> None:
        folders = defaultdict(list)
        for file in files:
            if not split(file.url)[1]:
                raise MissingError(f"{file.url} is a bucket, not an object.")
            folders[file.url.rpartition("/")[0]].append(file)
        for neighbours in folders.values():
            if len(neighbours) >= _LIST_FROM:
                with contextlib.suppress(ForbiddenError):
                    await self._describe_by_listing(neighbours)
        rest = [file for file in files if file.size == UNKNOWN]
        await map_limited(HttpFile.describe, rest, self._http.limiter.most)

    async def under(self, prefix: str, deep: bool) -> list[File]:
        files: list[File] = []
        async for page in self._pages(prefix, **({} if deep else {"Delimiter": "/"})):
            for url, size, version in page:
                if not url.endswith("/"):
                    files.append(self.file(url))
                    files[-1].size, files[-1].version = size, version
        return files

    async def write(self, url: str, content: bytes) -> None:
        await upload(self._clients, url, len(content), lambda at, size: content[at : at + size])

    async def move_in(self, url: str, source: Path) -> None:
        with source.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            await upload(self._clients, url, size, lambda at, n: os.pread(file.fileno(), n, at))

    async def remove(self, url: str) -> None:
        await self._clients.call("delete_object", url, Key=split(url)[1])

    async def identity(self) -> tuple[str, str | None]:
        return redacted(self._clients.endpoint), await self._clients.identity()

    async def close(self) -> None:
        self._obstore.close()
        await self._clients.close()

    async def _describe_by_listing(self, files: list[HttpFile]) -> None:
        """Describes files from a listing. It gives up where they are few among many others."""
        urls = sorted(file.url for file in files)
        prefix = os.path.commonprefix(urls)  # noqa: RUF071 (an S3 prefix is not a path)
        found = {}
        pages_left = len(files) // _LIST_FROM
        before_first = split(urls[0])[1][:-1]
        is_sorted = not in_directory_bucket(prefix)
        start = {"StartAfter": before_first} if before_first and is_sorted else {}
        async with contextlib.aclosing(self._pages(prefix, Delimiter="/", **start)) as pages:
            async for page in pages:
                found.update({url: (size, version) for url, size, version in page})
                pages_left -= 1
                if not pages_left or (is_sorted and page and page[-1][0] >= urls[-1]):
                    break
        for file in files:
            file.size, file.version = found.get(file.url, (UNKNOWN, ""))

    async def _pages(
        self, prefix: str, **options: str
    ) -> AsyncGenerator[list[tuple[str, int, str]], None]:
        bucket, key = split(prefix)
        # A directory bucket lists only whole folders, and in no order.
        asked = key[: key.rfind("/") + 1] if in_directory_bucket(prefix) else key
        while True:
            page = await self._clients.call(
                "list_objects_v2", prefix, Prefix=asked, MaxKeys=_PAGE_KEYS, **options
            )
            yield [
                (f"s3://{bucket}/{entry['Key']}", entry["Size"], entry.get("ETag", ""))
                for entry in page.get("Contents", ())
                if entry["Key"].startswith(key)
            ]
            if not page.get("IsTruncated"):
                return
            options["ContinuationToken"] = page["NextContinuationToken"]
