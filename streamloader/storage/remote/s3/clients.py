"""botocore's part in reading S3: credentials, regions, signatures and API calls."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import aiohttp
from aiobotocore.config import AioConfig
from aiobotocore.session import AioSession
from botocore import UNSIGNED, exceptions, loaders
from yarl import URL

from streamloader.storage.errors import ForbiddenError, MissingError, StorageError
from streamloader.storage.http.client import HttpClient, Request
from streamloader.storage.http.responses import Response
from streamloader.storage.redaction import scrubbed
from streamloader.storage.retry import Retries, RetryableError, Server

T = TypeVar("T")

_LINK_SECONDS = 3600
_STALE_CREDENTIALS = frozenset(
    {"ExpiredToken", "InvalidToken", "InvalidTokenId", "TokenRefreshRequired"}
    | {"InvalidAccessKeyId", "SignatureDoesNotMatch"}
)
_BROKEN_CONNECTION = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    aiohttp.ClientError,
    TimeoutError,
)

_SOURCES = {  # by botocore's name
    "env": "keys in the environment",
    "shared-credentials-file": "profile {!r} in the credentials file",
    "config-file": "profile {!r} in the config file",
    "custom-process": "the credential_process of profile {!r}",
    "sso": "the single sign-on of profile {!r}",
    "assume-role": "the role that profile {!r} assumes",
    "assume-role-with-web-identity": "a role assumed with a web identity token",
    "container-role": "the container's role",
    "iam-role": "the instance's role",
}

_MODELS = loaders.create_loader()  # shared, since parsing them is most of a client's start


def _session(profile: str | None) -> Any:
    session = AioSession(profile=profile)
    session.register_component("data_loader", _MODELS)
    return session


def split(url: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


class Clients:
    """One client for each region, all with the same credentials."""

    server: Server
    endpoint: str

    def __init__(self, http: HttpClient) -> None:
        self._http, self._settings = http, http.settings
        self._payer = {"RequestPayer": "requester"} if self._settings.requester_pays else {}
        self._regions: dict[str, str] = {}
        self._clients: dict[str | None, Any] = {}
        self._making = asyncio.Lock()
        # Calls in flight may still use the clients of the session before this one.
        self._open, self._retired = contextlib.AsyncExitStack(), contextlib.AsyncExitStack()
        self._session = _session(self._settings.profile)
        self._started = False
        self.ca_bundle: str | None = None
        self._changed_at = time.monotonic()  # what was signed before this is out of date

    async def start(self, url: str) -> None:
        async def endpoint(client: Any) -> str:
            self.ca_bundle = self._session.get_config_variable("ca_bundle")
            return str(client.meta.endpoint_url)

        self.endpoint = await self._using(url, endpoint)
        self.server = self._http.server(URL(self.endpoint))
        self._started = True

    async def close(self) -> None:
        await self._retired.aclose()
        await self._open.aclose()

    def outdated(self, signed_at: float) -> bool:
        return signed_at < max(self._changed_at, time.monotonic() - self._http.timing.resign_after)

    async def sign(self, url: str) -> Request:
        bucket, key = split(url)
        about = {"Bucket": bucket, "Key": key, **self._payer}
        link: str = await self._using(
            url, lambda client: client.generate_presigned_url("get_object", about, _LINK_SECONDS)
        )
        headers = {"x-amz-request-payer": "requester"} if self._payer else {}
        return Request(URL(link, encoded=True), headers, self.ca_bundle)

    async def credentials(self, url: str) -> Any:
        """The keys as they are now, or None if requests go unsigned."""

        async def frozen(_: Any) -> Any:
            return await (await self._session.get_credentials()).get_frozen_credentials()

        return None if self._settings.anonymous else await self._using(url, frozen)

    async def identity(self) -> str | None:
        """Where the credentials come from, in words that hold no secret; None if nowhere."""

        async def source(_: Any) -> str | None:
            if (credentials := await self._session.get_credentials()) is None:
                return None
            profile = self._session.get_config_variable("profile") or "default"
            return _SOURCES.get(credentials.method, credentials.method).format(profile)

        return (
            "unsigned requests" if self._settings.anonymous else await self._using("s3://", source)
        )

    async def correct(self, url: str, refusal: Response, signed_at: float) -> None:
        """Follows a bucket to its region, or looks for credentials anew, as a refusal suggests."""
        bucket = split(url)[0]
        region = refusal.headers.get("x-amz-bucket-region") or refusal.element("Region")
        async with self._making:
            client = self._clients.get(self._region(bucket))
            if signed_at < self._changed_at or client is None:
                return  # another request has seen to it
            if refusal.element("Code") in _STALE_CREDENTIALS:
                await self._retired.aclose()
                self._retired, self._clients = self._open.pop_all(), {}
                self._session = _session(self._settings.profile)
                self._changed_at = time.monotonic()
            if region and region != client.meta.region_name:
                self._regions[bucket] = region
                self._changed_at = time.monotonic()

    async def call(self, operation: str, url: str, **arguments: Any) -> Any:
        arguments |= {"Bucket": split(url)[0], **self._payer}

        async def send(client: Any) -> Any:
            self._http.counters.requests += 1
            try:
                return await getattr(client, operation)(**arguments)
            except exceptions.ClientError as error:
                about, code = (
                    error.response["ResponseMetadata"],
                    error.response["Error"].get("Code"),
                )
                return Response(
                    about["HTTPStatusCode"], about["HTTPHeaders"], f"<Code>{code}</Code>"
                )

        async def attempt() -> Any:
            for _ in range(2):
                await self.server.ready()
                signed_at = time.monotonic()
                response = await self._using(url, send)
                self.server.answered = True
                if not isinstance(response, Response):
                    return response
                if retryable := response.retryable():
                    raise retryable
                await self.correct(url, response, signed_at)
                if self._changed_at < signed_at:
                    break
            raise self.error(url, response, writing=not operation.startswith("list"))

        return await Retries(self.server, url).run(attempt)

    def error(self, url: str, refusal: Response, writing: bool = False) -> StorageError:
        status, code = refusal.status, refusal.element("Code")
        said = f"{status} {code}" if code and not code.isdecimal() else str(status)
        if status == 404:
            return MissingError(f"{url} does not exist ({said}). Check the name and endpoint.")
        if code in _STALE_CREDENTIALS:
            # Not a ForbiddenError, which callers may take for a file that is not there.
            return StorageError(f"{url} is refused ({said}). Check or renew the credentials.")
        if status in (401, 403) and writing:
            return ForbiddenError(
                f"{url} cannot be written ({said}). It needs credentials with s3:PutObject, and "
                "with s3:DeleteObject to overwrite shards."
            )
        if status in (401, 403):
            advice = (
                "It is not public: drop anonymous=True and give credentials."
                if self._settings.anonymous
                else "Check the name, and that the credentials may read it (s3:GetObject, and "
                "s3:ListBucket for folders and globs). A requester-pays bucket needs "
                "Storage(requester_pays=True)."
            )
            return ForbiddenError(f"{url} is refused ({said}). {advice}")
        return StorageError(f"{url} is refused ({said}). Check the endpoint and the region.")

    async def _using(self, url: str, function: Callable[[Any], Awaitable[T]]) -> T:
        """Calls `function` with the bucket's client, and puts botocore's errors in our words."""
        failure: Exception
        try:
            return await function(await self._client(split(url)[0]))
        except exceptions.NoCredentialsError:
            failure = ForbiddenError(
                f"{url} needs AWS credentials, and none were found. Set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. For a public bucket, pass "
                "storage=Storage(anonymous=True)."
            )
        except (
            *_BROKEN_CONNECTION,
            exceptions.BotoCoreError,
            exceptions.ClientError,
            ValueError,
        ) as error:
            failure = StorageError(f"{url} cannot be asked for: {scrubbed(str(error), url)}")
            if isinstance(error, exceptions.SSLError):
                failure = StorageError(
                    f"{url}: the TLS handshake failed. If the server's certificate is not "
                    "trusted, name its authority in AWS_CA_BUNDLE."
                )
            elif self._started and isinstance(error, _BROKEN_CONNECTION):
                failure = RetryableError("the connection failed")
            elif (
                self._started
                and self.server.answered
                and isinstance(error, exceptions.CredentialRetrievalError)
            ):
                failure = RetryableError("the credentials could not be renewed")
        raise failure

    def _region(self, bucket: str) -> str | None:
        return self._regions.get(bucket, self._settings.region)

    async def _client(self, bucket: str) -> Any:
        async with self._making:
            region = self._region(bucket)
            if region not in self._clients:
                client = await self._connect(region, None)
                if (URL(client.meta.endpoint_url).host or "").endswith(".amazonaws.com"):
                    # Otherwise links name the global endpoint, which newer regions do not serve.
                    style = (client.meta.config.s3 or {}).get("addressing_style", "virtual")
                    client = await self._connect(region, {"addressing_style": style})
                self._clients[region] = client
            return self._clients[region]

    async def _connect(self, region: str | None, s3: dict[str, str] | None) -> Any:
        settings = self._settings
        config = AioConfig(
            signature_version=UNSIGNED if settings.anonymous else "s3v4",
            retries={"total_max_attempts": 1},
            connect_timeout=self._http.connect_timeout,
            read_timeout=settings.timeout,
            request_checksum_calculation="when_required",
            s3=s3,
        )
        return await self._open.enter_async_context(
            self._session.create_client(
                "s3", region_name=region, endpoint_url=settings.endpoint_url, config=config
            )
        )
