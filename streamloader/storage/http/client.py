"""Sends requests by aiohttp, and sorts their failures into those to retry and the rest."""

import asyncio
import contextlib
import functools
import math
import os
import ssl
import urllib.request
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import aiohttp
from yarl import URL

from streamloader.storage.counters import Counters
from streamloader.storage.errors import StorageError
from streamloader.storage.retry import Retries, RetryableError, Server
from streamloader.storage.settings import Storage
from streamloader.storage.timing import Timing

from .concurrency import ConcurrencyLimiter
from .pace import LEAST_RATE, paced
from .responses import Response

_CONNECT_SECONDS = 5.0
_MAX_REPAIRS = 2
_MAX_REDIRECTS = 10
# Offsets count stored bytes, so nothing may be compressed on the way.
_HEADERS = {"Accept-Encoding": "identity"}


@dataclass(frozen=True, repr=False)
class Request:
    """A GET that is ready to send. Its URL and headers may hold secrets."""

    url: URL
    headers: Mapping[str, str] = field(default_factory=dict)
    ca_bundle: str | None = None

    @functools.cached_property
    def server(self) -> str:
        return f"{self.url.host}:{self.url.port}"

    @functools.cached_property
    def origin(self) -> URL:
        return self.url.origin()


class Route(Protocol):
    """How one file is asked for."""

    url: str  # safe to show
    server: Server
    pinned: bool  # whether the request names one version by itself

    async def request(self) -> Request: ...

    async def repair(self, request: Request, refusal: Response) -> Request | None:
        """What to ask instead, with anything renewed that may have caused the refusal."""

    def start_over(self) -> None:
        """Forgets what earlier responses have taught, after a run of failures."""

    def error(self, refusal: Response) -> StorageError: ...


class HttpClient:
    """aiohttp's connections, and the limit on all requests. It belongs to one event loop."""

    def __init__(self, settings: Storage, counters: Counters, timing: Timing) -> None:
        self.settings, self.counters, self.timing = settings, counters, timing
        self.limiter = ConcurrencyLimiter(settings.connections, counters, timing)
        self._servers: dict[str, Server] = {}
        self.proxy = functools.cache(_proxy_for)
        self._tls = functools.cache(_tls)
        self.connect_timeout = min(settings.timeout, _CONNECT_SECONDS)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(
                sock_connect=self.connect_timeout, sock_read=settings.timeout
            ),
            auto_decompress=False,
            headers=_HEADERS,
            cookie_jar=aiohttp.DummyCookieJar(),
            # Small, so that aiohttp stops early and leaves a range's bytes to `body.receive`.
            read_bufsize=2**14,
        )

    def server(self, url: URL | str) -> Server:
        """That of a URL's origin, or the one with this name."""
        name = url if isinstance(url, str) else f"{url.scheme}://{url.host}:{url.port}"
        if name not in self._servers:
            self._servers[name] = Server(name, self.settings.retries, self.counters, self.timing)
        return self._servers[name]

    async def close(self) -> None:
        await self._session.close()

    async def document(self, route: Route) -> tuple[Response, bytes]:
        """The whole of a short response."""

        async def attempt() -> tuple[Response, bytes]:
            async with self.ask(route, {}) as (response, raw):
                return response, await self.short_body(raw)

        return await Retries(route.server, route.url).run(attempt)

    async def short_body(self, raw: aiohttp.ClientResponse, enough: float = math.inf) -> bytes:
        """A body, or its start if that is `enough` bytes."""
        body = bytearray()
        async with paced(self.settings.timeout, LEAST_RATE) as progress:
            while len(body) < enough and (piece := await raw.content.readany()):
                body += piece
                progress(len(piece))
        return bytes(body)

    async def follow(self, route: Route, is_goal: Callable[[Request], bool]) -> Request:
        """Where redirects lead a request without a range: to their end, or the first goal."""

        async def attempt() -> Request:
            if raw := await self._open(route, {}, is_goal):
                raw.release()
            return await route.request()

        return await Retries(route.server, route.url).run(attempt)

    @contextlib.asynccontextmanager
    async def ask(
        self, route: Route, headers: Mapping[str, str]
    ) -> AsyncIterator[tuple[Response, aiohttp.ClientResponse]]:
        """Gives a response of 200, 206 or 416. A passing fault, in its body too, is retryable."""
        raw = await self.open(route, headers)
        try:
            yield Response(raw.status, raw.headers), raw
        except (aiohttp.ClientError, TimeoutError) as error:
            raise as_retryable(error) from None
        finally:
            raw.release()  # which closes a connection with unread bytes

    async def open(self, route: Route, headers: Mapping[str, str]) -> aiohttp.ClientResponse:
        """Like `ask`, but the caller releases the response, and sees to faults in its body."""
        raw = await self._open(route, headers, lambda _: False)
        assert raw is not None
        return raw

    async def _open(
        self, route: Route, headers: Mapping[str, str], is_goal: Callable[[Request], bool]
    ) -> aiohttp.ClientResponse | None:
        repairs = redirects = 0
        await route.server.ready()
        request: Request | None = await route.request()
        while request:
            refusal = await self._send(route, request, headers)
            if not isinstance(refusal, Response):
                route.server.answered = True
                return refusal
            if refusal.location:
                redirects += 1
            else:
                route.server.answered = True
                repairs += 1
            if retryable := refusal.retryable():
                raise retryable
            if repairs > _MAX_REPAIRS or redirects > _MAX_REDIRECTS:
                break
            request = await route.repair(request, refusal)
            if request and is_goal(request):
                route.server.answered = True
                return None
        assert isinstance(refusal, Response)
        raise route.error(refusal)

    async def _send(
        self, route: Route, request: Request, headers: Mapping[str, str]
    ) -> aiohttp.ClientResponse | Response:
        url = request.url
        self.counters.requests += 1
        try:
            # aiohttp's own timeout begins again with each byte of the headers.
            async with asyncio.timeout(self.connect_timeout + self.settings.timeout):
                raw = await self._session.get(
                    url,
                    headers={**request.headers, **headers},
                    allow_redirects=False,
                    proxy=self.proxy(url.scheme, request.server),
                    ssl=self._tls(request.ca_bundle) if url.scheme == "https" else True,
                )
            if raw.status in (200, 206, 416):
                return raw
            async with raw:
                body = await self.short_body(raw, enough=4096)
            return Response(raw.status, raw.headers, body.decode(errors="replace"))
        except aiohttp.ClientConnectorCertificateError as error:
            distrust = getattr(error.certificate_error, "verify_message", "it is invalid")
        except (aiohttp.ClientError, TimeoutError) as error:
            raise as_retryable(error) from None
        raise StorageError(
            f"{route.url}: the server's certificate is not trusted ({distrust}). Name its "
            "authority in SSL_CERT_FILE or, for S3, AWS_CA_BUNDLE."
        )


def _proxy_for(scheme: str, host: str) -> str | None:
    """The proxy that the environment names. aiohttp would ask a thread, for every request."""
    proxy = urllib.request.getproxies().get(scheme)
    if not proxy or urllib.request.proxy_bypass(host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _tls(ca_bundle: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_bundle)
    except OSError:
        raise StorageError(f"{ca_bundle} holds no certificates. Check AWS_CA_BUNDLE.") from None


def as_retryable(error: BaseException) -> RetryableError:
    """Puts a connection's failure in our own words, since aiohttp's may quote a signed URL."""
    if isinstance(error, TimeoutError):
        return RetryableError("the server went silent")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return RetryableError(f"the proxy answered {error.status}")
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return RetryableError("its name is not known")
    if isinstance(error, aiohttp.ClientSSLError):
        return RetryableError("the TLS handshake failed")
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return RetryableError(os.strerror(error.errno).lower())
    return RetryableError("the connection broke off")
