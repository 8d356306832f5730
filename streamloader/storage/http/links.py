"""Sets obstore up for http:// and https:// links."""

import resource
import time
from typing import Protocol
from urllib.parse import quote

from obstore.store import HTTPStore
from yarl import URL

from .client import HttpClient, Request
from .obstore import FAILURES, NO_RETRIES, Pool, Target, client_options, is_usable, takes_path

_AS_IT_IS = "/!$&'()*+,;=:@[]|^"  # what obstore does not quote in a path
_LEAST_BYTES = 2**18  # of a range, for its link to be given a pool
_MOST_LINKS, _IDLE_EACH = 256, 8


class _LinkRoute(Protocol):
    current: Request | None  # None while it has to be looked up, which is aiohttp's work


class LinkPools:
    """Keeps a pool for each origin. It belongs to one event loop.

    obstore takes no query with a request, so a signed link needs a pool to itself. That costs some
    milliseconds, and its own handshakes, so only a limited number of links have one at a time.
    """

    def __init__(self, client: HttpClient) -> None:
        self._client = client
        self._origins: dict[URL, Pool | None] = {}
        self._links: dict[URL, Pool | None] = {}  # the one used longest ago comes first
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        room = descriptors // 4 // _IDLE_EACH if descriptors > 0 else _MOST_LINKS
        self._most_links = min(room, _MOST_LINKS)

    async def choose(self, route: _LinkRoute, size: int) -> Target | None:
        """The `Chooser` of links."""
        request = route.current
        # obstore follows redirects by itself, and would take headers along to another origin.
        if request is None or request.headers or not is_usable(self._client):
            return None
        link = request.url
        path = "" if link.raw_query_string else _path(link)
        pool = self._of_origin(request) if path else self._of_link(request, size)
        return Target(pool, path) if pool and not pool.is_disabled else None

    def close(self) -> None:
        for pool in filter(None, [*self._origins.values(), *self._links.values()]):
            pool.close()

    def _of_origin(self, request: Request) -> Pool | None:
        if (origin := request.origin) not in self._origins:
            self._origins[origin] = self._make(origin)
        return self._origins[origin]

    def _of_link(self, request: Request, size: int) -> Pool | None:
        link, links = request.url, self._links
        if link in links:
            links[link] = links.pop(link)
        elif size >= _LEAST_BYTES and _is_sent_unchanged(link) and self._make_room():
            links[link] = self._make(link, pool_max_idle_per_host=str(_IDLE_EACH))
        return links.get(link)

    def _make_room(self) -> bool:
        if len(self._links) >= self._most_links and self._links:
            link, pool = next(iter(self._links.items()))
            if not pool or pool.used_at < time.monotonic() - self._client.timing.keep_idle_for:
                del self._links[link]
        return len(self._links) < self._most_links

    def _make(self, base: URL, **more: str) -> Pool | None:
        options = client_options(self._client, base) | more
        options["default_headers"] = {"Accept-Encoding": "identity"}
        try:
            store = HTTPStore(str(base), client_options=options, retry_config=NO_RETRIES)
        except FAILURES:
            return None
        return Pool(store, self._client.timing)


def _path(link: URL) -> str:
    """The path from which obstore would make this very link again; empty if there is none."""
    path = link.path[1:]
    return path if takes_path(path) and quote(path, _AS_IT_IS) == link.raw_path[1:] else ""


def _is_sent_unchanged(link: URL) -> bool:
    """A signature covers a link as it is written, and obstore would respell these."""
    respelled = set("\"'<>`{}\\") & set(link.raw_path_qs)
    return not respelled and not {".", ".."} & set(link.path.split("/"))
