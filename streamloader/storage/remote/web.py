"""Files at http:// and https:// URLs."""

import asyncio
import base64
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from urllib.parse import quote, unquote_to_bytes, urljoin, urlsplit, urlunsplit

from yarl import URL

from streamloader.runtime.tasks import map_limited
from streamloader.storage.errors import ForbiddenError, MissingError, StorageError
from streamloader.storage.files import File
from streamloader.storage.http.client import HttpClient, Request
from streamloader.storage.http.fetcher import RangeFetcher
from streamloader.storage.http.file import HttpFile
from streamloader.storage.http.responses import Response
from streamloader.storage.redaction import identity, redacted
from streamloader.storage.remote_base import RemoteStore
from streamloader.storage.urls import WEB

_PRINTABLE = "".join(map(chr, range(33, 127)))
_EXPIRED = (400, 401, 403, 404, 410)  # what content networks say of a link that is too old
_HUB_PATH = re.compile(r"/[\w.-]+/[\w.-]+/resolve/[^/]+/")  # of a file on the hub or a mirror

_ADVICE = "Check that a signed link has not expired, and any token in Storage(headers=...)."


def _request(url: str, headers: Mapping[str, str]) -> Request | None:
    """The request for `url`, or None if it is no HTTP address.

    It quotes only what cannot be sent, since a signature covers the URL as it is written.
    """
    try:
        parts = urlsplit(url)
        user, _, host = parts.netloc.rpartition("@")
        path, query = (quote(part, _PRINTABLE) for part in (parts.path, parts.query))
        host = host if host.isascii() else host.encode("idna").decode()
        link = URL(urlunsplit((parts.scheme, host, path, query, "")), encoded=True)
        if link.scheme not in WEB or not link.host or not link.port:
            return None
    except ValueError:
        return None
    if user:
        pair = unquote_to_bytes(user if ":" in user else f"{user}:")
        headers = {
            name: value for name, value in headers.items() if name.lower() != "authorization"
        }
        headers["Authorization"] = "Basic " + base64.b64encode(pair).decode()
    return Request(link, headers)


def same_origin(one: URL, other: URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


class WebRoute:
    """A `Route` that follows redirects, and goes back to the first URL when their link fails."""

    def __init__(
        self,
        url: str,
        link: str,
        headers: Mapping[str, str],
        client: HttpClient,
        advice: str = _ADVICE,
        pinned: bool = False,
    ) -> None:
        first = _request(link, headers)
        if first is None:
            raise StorageError(f"{url} leads to no valid HTTP address. Check its host and port.")
        self.url, self.pinned, self._advice = url, pinned, advice
        self.server = client.server(first.url)
        self._first = first
        self.current: Request | None = first  # None while it has to be looked up

    async def request(self) -> Request:
        return self.current or self._first

    async def repair(self, request: Request, refusal: Response) -> Request | None:
        if refusal.location:
            try:
                target = _request(urljoin(str(request.url), refusal.location), {})
            except ValueError:
                return None
            if target is None:
                return None
            if same_origin(target.url, self._first.url):
                target = Request(target.url, self._first.headers)
            self.current = target
        elif refusal.status in _EXPIRED and request is not self._first:
            self.start_over()
        else:
            return None
        return await self.request()

    def start_over(self) -> None:
        # obstore must not follow a redirect: it would name a signed link as the Referer.
        if self.current is not self._first:
            self.current = None

    def error(self, refusal: Response) -> StorageError:
        self.start_over()
        url, status = self.url, refusal.status
        if refusal.location:
            return StorageError(f"{url} redirects in circles, or to no HTTP address. Check it.")
        if status in (404, 410):
            return MissingError(f"{url} does not exist ({status}). Check the name.")
        if status in (401, 403):
            return ForbiddenError(f"{url} is refused ({status}). {self._advice}")
        return StorageError(f"{url} is refused ({status}). Check the URL and any proxy.")


class SharedLinkRoute(WebRoute):
    """The route of a file on the Hugging Face hub: a signed link, which all its requests share.

    The hub has a quota for such links, and ties one to the `Range` that it was asked with. So
    `first_route` is followed once, with no range, and again when the link expires.
    """

    def __init__(
        self,
        url: str,
        hub: str,
        first_route: Callable[[], Awaitable[WebRoute]],
        client: HttpClient,
        advice: str = _ADVICE,
        pinned: bool = False,
    ) -> None:
        super().__init__(url, hub, {}, client, advice, pinned)
        self._hub, self._first_route, self._client = self._first.url, first_route, client
        # Apart from the hub's own, so that reads go on while its quota is spent.
        self.server, self.current = client.server(f"the file server of {self.server.name}"), None
        self._resolving, self._resolved_at = asyncio.Lock(), 0.0

    async def request(self) -> Request:
        async with self._resolving:
            if self.current is None:
                link = await self._client.follow(await self._first_route(), self._is_signed)
                self.current = self._first = link
                self._resolved_at = time.monotonic()
            return self.current

    async def repair(self, request: Request, refusal: Response) -> Request | None:
        if refusal.status not in _EXPIRED:
            return await super().repair(request, refusal)
        if request is self.current:
            self.current = None
        return await self.request()

    def start_over(self) -> None:
        if time.monotonic() > self._resolved_at + self.server.timing.longest_delay:
            self.current = None

    def _is_signed(self, request: Request) -> bool:
        """The hub serves small files itself, and a mirror may pass the question on to the hub."""
        return not same_origin(request.url, self._hub) and not _HUB_PATH.search(request.url.path)


class WebStore(RemoteStore):
    """The `Store` of http:// and https:// URLs."""

    def __init__(self, fetcher: RangeFetcher) -> None:
        self._fetcher, self._client = fetcher, fetcher.client

    def file(self, url: str) -> File:
        route = WebRoute(redacted(url), url, self._client.settings.headers or {}, self._client)
        if not _HUB_PATH.search(route.url):
            return HttpFile(url, identity(url), route, self._fetcher)

        async def first_route() -> WebRoute:
            route.start_over()
            return route

        shared = SharedLinkRoute(route.url, url, first_route, self._client)
        return HttpFile(url, identity(url), shared, self._fetcher)

    async def describe(self, files: Sequence[HttpFile]) -> None:
        await map_limited(HttpFile.describe, files, self._client.limiter.most)

    async def under(self, prefix: str, deep: bool) -> list[File]:
        raise StorageError(
            f"{redacted(prefix)} cannot be listed, as HTTP has no folders or globs. Name the "
            "files with braces, as in train-{0000..0099}.tar."
        )
