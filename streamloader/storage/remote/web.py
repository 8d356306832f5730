"""Files at http:// and https:// URLs."""

import base64
from collections.abc import Mapping, Sequence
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
EXPIRED = (400, 401, 403, 404, 410)  # what content networks say of a link that is too old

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
        elif refusal.status in EXPIRED and request is not self._first:
            self.start_over()
        else:
            return None
        return self.current

    def start_over(self) -> None:
        self.current = self._first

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


class WebStore(RemoteStore):
    """The `Store` of http:// and https:// URLs."""

    def __init__(self, fetcher: RangeFetcher) -> None:
        self._fetcher, self._client = fetcher, fetcher.client

    def file(self, url: str) -> File:
        route = WebRoute(redacted(url), url, self._client.settings.headers or {}, self._client)
        return HttpFile(url, identity(url), route, self._fetcher)

    async def describe(self, files: Sequence[HttpFile]) -> None:
        await map_limited(HttpFile.describe, files, self._client.limiter.most)

    async def under(self, prefix: str, deep: bool) -> list[File]:
        raise StorageError(
            f"{redacted(prefix)} cannot be listed, as HTTP has no folders or globs. Name the "
            "files with braces, as in train-{0000..0099}.tar."
        )
