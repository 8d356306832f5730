"""Objects in S3. aiobotocore finds credentials, lists and signs; the transport moves the bytes."""

import asyncio
import contextlib
import os
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import Any

from aiobotocore.config import AioConfig
from aiobotocore.session import AioSession
from botocore import UNSIGNED, exceptions
from yarl import URL

from .errors import ForbiddenError, MissingError, StorageError
from .files import UNKNOWN, File
from .retry import Attempts, Setback
from .settings import Storage
from .tasks import each
from .transport import Refusal, RemoteFile, Request, Transport, raise_if_passing

# Credentials that expire are renewed at least ten minutes before they do, and a link dies with
# the credentials that signed it.
RESIGN_SECONDS = 300.0
_LINK_SECONDS = 3600
_LIST_FROM = 16  # objects in one folder, from which a listing is cheaper than asking for each
_PAGE_KEYS = 1000


def _split(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


def _element(name: str, xml: str) -> str:
    match = re.search(f"<{name}>([\\w.-]+)</{name}>", xml)
    return match[1] if match else ""


def _error(url: str, status: int, code: str, anonymous: bool) -> StorageError:
    answer = f"{status} {code}".strip()
    if status == 404:
        return MissingError(f"{url} does not exist ({answer}). Check the name and the endpoint.")
    if status in (401, 403):
        advice = (
            "It is not public: drop anonymous=True and give credentials."
            if anonymous
            else "Check the name, and that the credentials may read it (s3:GetObject, and "
            "s3:ListBucket for folders and globs). A requester-pays bucket needs "
            "Storage(requester_pays=True)."
        )
        return ForbiddenError(f"{url} is refused ({answer}). {advice}")
    return StorageError(f"{url} is refused ({answer}). Check the endpoint, region and credentials.")


@contextlib.asynccontextmanager
async def _explained(url: str) -> AsyncIterator[None]:
    try:
        yield
    except exceptions.NoCredentialsError:
        raise ForbiddenError(
            f"{url} needs AWS credentials, and none were found. Set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. For a public bucket, pass "
            "storage=Storage(anonymous=True)."
        ) from None
    except (exceptions.BotoCoreError, exceptions.ClientError, ValueError) as error:
        raise StorageError(f"{url} cannot be asked for: {error}") from None


class _Route:
    def __init__(self, store: "S3Store", url: str) -> None:
        self._store, self._url = store, url
        self._request: Request | None = None
        self._signed_at = 0.0

    async def request(self) -> Request:
        if self._request is None or time.monotonic() - self._signed_at > RESIGN_SECONDS:
            self._request = await self._store.sign(self._url)
            self._signed_at = time.monotonic()
        return self._request

    async def repair(self, request: Request, refusal: Refusal) -> bool:
        region = refusal.headers.get("x-amz-bucket-region") or _element("Region", refusal.body)
        if refusal.status not in (301, 307, 400, 401, 403):
            return False
        if request is self._request:
            self._request = None
            await self._store.correct(_split(self._url)[0], region, self._signed_at)
        return True

    def error(self, refusal: Refusal) -> StorageError:
        code = _element("Code", refusal.body)
        return _error(self._url, refusal.status, code, self._store.settings.anonymous)


class S3Store:
    def __init__(self, settings: Storage) -> None:
        self.settings = settings
        self._payer = {"RequestPayer": "requester"} if settings.requester_pays else {}
        self._regions: dict[str, str] = {}
        self._clients: dict[str | None, Any] = {}
        self._making = asyncio.Lock()
        self._open = contextlib.AsyncExitStack()
        self._session = AioSession(profile=settings.profile)
        self._session_at = time.monotonic()
        self._endpoint = ""

    async def start(self, url: str) -> None:
        async with _explained(url):
            self._transport = Transport(
                self.settings, self._session.get_config_variable("ca_bundle")
            )
            self._open.push_async_callback(self._transport.close)
            self._endpoint = (await self._client("")).meta.endpoint_url

    def file(self, url: str) -> RemoteFile:
        return RemoteFile(url, f"{self._endpoint} {url}", _Route(self, url), self._transport)

    async def describe(self, files: Sequence[File]) -> None:
        folders = defaultdict(list)
        for file in files:
            if not _split(file.url)[1]:
                raise MissingError(f"{file.url} is a bucket, not an object.")
            folders[file.url.rpartition("/")[0]].append(file)
        for neighbours in folders.values():
            if len(neighbours) >= _LIST_FROM:
                with contextlib.suppress(ForbiddenError):
                    await self._describe_by_listing(neighbours)
        rest = [f for f in files if isinstance(f, RemoteFile) and f.size == UNKNOWN]
        await each(RemoteFile.describe, rest, self._transport.connections)

    async def under(self, prefix: str, deep: bool) -> list[File]:
        files: list[File] = []
        async for page in self._pages(prefix, **({} if deep else {"Delimiter": "/"})):
            for url, size, version in page:
                if not url.endswith("/"):
                    files.append(self.file(url))
                    files[-1].size, files[-1].version = size, version
        return files

    async def write(self, url: str, content: bytes) -> None:
        await self._call("put_object", url, Key=_split(url)[1], Body=content)

    async def close(self) -> None:
        await self._open.aclose()

    async def sign(self, url: str) -> Request:
        bucket, key = _split(url)
        async with _explained(url):
            client = await self._client(bucket)
            link = await client.generate_presigned_url(
                "get_object", {"Bucket": bucket, "Key": key, **self._payer}, _LINK_SECONDS
            )
        headers = {"x-amz-request-payer": "requester"} if self._payer else {}
        return Request(URL(link, encoded=True), headers)

    async def correct(self, bucket: str, region: str | None, signed_at: float) -> None:
        """After a refusal: follows the bucket to its region, or else looks for credentials anew."""
        if region and region != (await self._client(bucket)).meta.region_name:
            self._regions[bucket] = region
        elif signed_at > self._session_at + 1:
            self._session = AioSession(profile=self.settings.profile)
            self._session_at = time.monotonic()
            self._clients = {}

    async def _describe_by_listing(self, files: list[File]) -> None:
        """Gives up, leaving files undescribed, where they are few among many other objects."""
        urls = sorted(file.url for file in files)
        prefix = os.path.commonprefix(urls)
        found = {}
        pages_left = len(files) // _LIST_FROM
        before_first = _split(urls[0])[1][:-1]
        start = {"StartAfter": before_first} if before_first else {}
        async with contextlib.aclosing(self._pages(prefix, Delimiter="/", **start)) as pages:
            async for page in pages:
                found.update({url: (size, version) for url, size, version in page})
                pages_left -= 1
                if not pages_left or (page and page[-1][0] >= urls[-1]):
                    break
        for file in files:
            file.size, file.version = found.get(file.url, (UNKNOWN, ""))

    async def _pages(self, prefix: str, **options: str) -> Any:
        bucket, key = _split(prefix)
        while True:
            page = await self._call(
                "list_objects_v2", prefix, Prefix=key, MaxKeys=_PAGE_KEYS, **options
            )
            yield [
                (f"s3://{bucket}/{entry['Key']}", entry["Size"], entry.get("ETag", ""))
                for entry in page.get("Contents", ())
            ]
            if not page.get("IsTruncated"):
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    async def _call(self, operation: str, url: str, **arguments: Any) -> Any:
        bucket = _split(url)[0]
        async with _explained(url):
            client = await self._client(bucket)
            server = self._transport.server(URL(client.meta.endpoint_url))
            attempts = Attempts(server, url)
            while True:
                await server.turn()
                try:
                    try:
                        answer = await getattr(client, operation)(
                            Bucket=bucket, **self._payer, **arguments
                        )
                    except exceptions.ClientError as error:
                        server.answered = True
                        about = error.response["ResponseMetadata"]
                        status, code = (
                            about["HTTPStatusCode"],
                            error.response["Error"].get("Code", ""),
                        )
                        raise_if_passing(Refusal(status, about["HTTPHeaders"], f"<Code>{code}<"))
                        raise _error(url, status, code, self.settings.anonymous) from None
                    except exceptions.SSLError:
                        raise
                    except (exceptions.ConnectionError, exceptions.HTTPClientError):
                        raise Setback("the connection failed") from None
                except Setback as setback:
                    await attempts.failed(setback)
                else:
                    server.answered = True
                    return answer

    async def _client(self, bucket: str) -> Any:
        region = self._regions.get(bucket, self.settings.region)
        async with self._making:
            if region not in self._clients:
                client = await self._connect(region, None)
                if URL(client.meta.endpoint_url).host.endswith(".amazonaws.com"):  # type: ignore[union-attr]
                    # Otherwise links name the global endpoint, which newer regions do not serve.
                    style = (client.meta.config.s3 or {}).get("addressing_style", "virtual")
                    client = await self._connect(region, {"addressing_style": style})
                self._clients[region] = client
            return self._clients[region]

    async def _connect(self, region: str | None, s3: dict[str, str] | None) -> Any:
        settings = self.settings
        config = AioConfig(
            signature_version=UNSIGNED if settings.anonymous else "s3v4",
            retries={"total_max_attempts": 1},
            connect_timeout=min(settings.timeout, 5),
            read_timeout=settings.timeout,
            request_checksum_calculation="when_required",
            s3=s3,
        )
        return await self._open.enter_async_context(
            self._session.create_client(
                "s3", region_name=region, endpoint_url=settings.endpoint_url, config=config
            )
        )
