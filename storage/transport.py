"""Moves ranges of remote objects over aiohttp, and sees each one through whatever goes wrong."""

import asyncio
import contextlib
import email.utils
import functools
import os
import re
import resource
import ssl
import time
import urllib.request
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Protocol

import aiohttp
from yarl import URL

from .errors import StorageError, changed
from .files import UNKNOWN, Decision, RangeReader
from .retry import Attempts, Server, Setback
from .settings import Storage
from .tasks import each

PART_BYTES = 4 * 2**20  # a longer read goes over several connections

_CONNECT_SECONDS = 5.0
_MAX_REPAIRS = 2
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")


@dataclass(frozen=True)
class Request:
    url: URL
    headers: Mapping[str, str]


@dataclass(frozen=True)
class Refusal:
    """An answer that is neither data nor a passing fault."""

    status: int
    headers: Mapping[str, str]
    body: str


class Route(Protocol):
    """How one object is asked for."""

    async def request(self) -> Request: ...

    async def repair(self, request: Request, refusal: Refusal) -> bool:
        """Renews whatever may have caused the refusal. False if nothing could have."""

    def error(self, refusal: Refusal) -> StorageError: ...


class RemoteFile:
    remote = True
    seekable = True
    decision = Decision(False, "it is remote")

    def __init__(self, url: str, identity: str, route: Route, transport: "Transport") -> None:
        self.url, self.identity, self.route = url, identity, route
        self.size = UNKNOWN
        self.version = ""
        self._transport = transport

    async def describe(self) -> None:
        await self._transport.describe(self)

    def reader(self, offset: int) -> RangeReader:
        return RangeReader(self, offset)

    async def read_into(self, offset: int, destination: memoryview) -> None:
        await each(
            lambda at: self._transport.get(self, offset + at, destination[at : at + PART_BYTES]),
            range(0, len(destination), PART_BYTES),
            at_once=self._transport.connections,
        )


class Transport:
    """One pool of connections. It belongs to the event loop that made it."""

    def __init__(self, settings: Storage, ca_bundle: str | None) -> None:
        self._settings = settings
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        spare = settings.connections if descriptors < 0 else max(descriptors // 4, 1)
        self.connections = min(settings.connections, spare)
        self._slots = asyncio.Semaphore(self.connections)
        self._servers: dict[str, Server] = {}
        self._ca_bundle = ca_bundle
        self._proxy = functools.cache(_proxy)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(
                sock_connect=min(settings.timeout, _CONNECT_SECONDS), sock_read=settings.timeout
            ),
            # Offsets count stored bytes.
            auto_decompress=False,
            headers={"Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=2**20,
        )

    def server(self, url: URL) -> Server:
        name = f"{url.scheme}://{url.host}:{url.port}"
        if name not in self._servers:
            self._servers[name] = Server(name, self._settings.retries)
        return self._servers[name]

    async def close(self) -> None:
        await self._session.close()

    async def describe(self, file: RemoteFile) -> None:
        """Asks for the first byte: unlike a HEAD, that works on a signed link and explains errors."""
        attempts = await self._attempts(file)
        while True:
            try:
                async with self._ask(file, "bytes=0-0") as response:
                    if response.status == 206:
                        await response.read()
                    file.size = 0 if response.status == 416 else _extent(file, response)[1]
                    file.version = response.headers.get("ETag", "")
                    return
            except Setback as setback:
                await attempts.failed(setback)

    async def get(self, file: RemoteFile, offset: int, destination: memoryview) -> None:
        """Fills `destination`. A body that breaks off is taken up at the byte where it did."""
        attempts = await self._attempts(file)
        done, size = 0, len(destination)
        while done < size:
            try:
                async with self._ask(
                    file, f"bytes={offset + done}-{offset + size - 1}"
                ) as response:
                    _check_range(file, response, offset + done)
                    before = done
                    while done < size and (piece := await response.content.readany()):
                        count = min(len(piece), size - done)
                        destination[done : done + count] = memoryview(piece)[:count]
                        done += count
                        attempts.progressed()
                    if done == before:
                        raise Setback("the answer was empty")
            except Setback as setback:
                await attempts.failed(setback)

    async def _attempts(self, file: RemoteFile) -> Attempts:
        return Attempts(self.server((await file.route.request()).url), file.url)

    @contextlib.asynccontextmanager
    async def _ask(self, file: RemoteFile, span: str) -> AsyncIterator[aiohttp.ClientResponse]:
        """Gives an answer of 200, 206 or 416. A passing fault, also in the body, is a `Setback`."""
        async with self._slots:
            for repairs in range(_MAX_REPAIRS + 1):
                request = await file.route.request()
                try:
                    async with await self._send(request, span, file.version) as response:
                        if response.status in (200, 206, 416):
                            yield response
                            return
                        body = await response.content.read(4096)
                except aiohttp.ClientConnectorCertificateError as error:
                    raise StorageError(
                        f"{file.url}: the server's certificate is not trusted "
                        f"({error.certificate_error}). Name its authority in AWS_CA_BUNDLE."
                    ) from None
                except (aiohttp.ClientError, TimeoutError) as error:
                    raise Setback(_cause(error)) from None
                refusal = Refusal(response.status, response.headers, body.decode(errors="replace"))
                raise_if_passing(refusal)
                if refusal.status == 412:
                    raise changed(file.url, "it was replaced")
                if repairs == _MAX_REPAIRS or not await file.route.repair(request, refusal):
                    raise file.route.error(refusal)

    async def _send(self, request: Request, span: str, version: str) -> aiohttp.ClientResponse:
        url, headers = request.url, {**request.headers, "Range": span}
        if version:
            headers["If-Match"] = version
        server = self.server(url)
        await server.turn()
        response = await self._session.get(
            url,
            headers=headers,
            allow_redirects=False,
            proxy=self._proxy(url.scheme, f"{url.host}:{url.port}"),
            ssl=self._tls if url.scheme == "https" else True,
        )
        server.answered = True
        return response

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self._ca_bundle)


def _proxy(scheme: str, host: str) -> str | None:
    """aiohttp's own `trust_env` would work this out on a thread, for every request."""
    return None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(scheme)


def _cause(error: BaseException) -> str:
    """aiohttp's own messages may quote a signed URL."""
    if isinstance(error, TimeoutError):
        return "the server went silent"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name is not known"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed"
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno).lower()
    return "the connection broke off"


def raise_if_passing(refusal: Refusal) -> None:
    status = refusal.status
    busy = status == 429 or (status >= 500 and status not in (501, 505))
    if busy or status == 408 or "<Code>RequestTimeout<" in refusal.body:
        wait = _seconds(refusal.headers.get("retry-after", "0"))
        raise Setback(f"the server answered {status}", busy=busy, retry_after=wait)


def _seconds(retry_after: str) -> float:
    if retry_after.strip().isdecimal():
        return float(retry_after)
    try:
        return email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    except ValueError:
        return 0.0


def _extent(file: RemoteFile, response: aiohttp.ClientResponse) -> tuple[int, int]:
    """Where in the object the body starts, and the object's size."""
    if response.status == 200 and response.content_length is not None:
        return 0, response.content_length
    if match := _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", "")):
        return int(match[1]), int(match[3])
    raise StorageError(f"{file.url}: the server does not say which bytes it sent.")


def _check_range(file: RemoteFile, response: aiohttp.ClientResponse, offset: int) -> None:
    """Some servers ignore If-Match or Range, so the answer is checked as well."""
    if response.status == 416:
        raise changed(file.url, f"it now ends before byte {offset + 1:,}")
    start, size = _extent(file, response)
    if size != file.size:
        raise changed(file.url, f"from {file.size:,} bytes to {size:,}")
    tag = response.headers.get("ETag", file.version)
    if file.version and tag.strip('"') != file.version.strip('"'):
        raise changed(file.url, "it was replaced")
    if start != offset:
        raise StorageError(f"{file.url}: the server sent other bytes than the range asked for.")
