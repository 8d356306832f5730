"""Files on the Hugging Face hub, such as hf://datasets/OWNER/NAME[@REVISION]/PATH.

A revision is looked up once, and every read then names its commit, so a push changes nothing.
"""

import asyncio
import contextlib
import functools
import json
import os
import re
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urljoin

from yarl import URL

from streamloader.storage.errors import MissingError, StorageError
from streamloader.storage.files import File
from streamloader.storage.http.fetcher import RangeFetcher
from streamloader.storage.http.file import HttpFile
from streamloader.storage.http.responses import Response
from streamloader.storage.redaction import redacted
from streamloader.storage.remote_base import RemoteStore

from .web import SharedLinkRoute, WebRoute, same_origin

_URL = re.compile(
    r"(?P<root>hf://(?:(?P<kind>datasets|models|spaces)/)?+(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[\w.-]+|[^/]+))?)(?:/(?P<path>.*))?",
    flags=re.DOTALL,
)
_NEXT_PAGE = re.compile(r'<([^>]+)>\s*;\s*rel="?next')
_ADVICE = (
    "Check the name. A private or gated dataset needs HF_TOKEN or `hf auth login`, from an "
    "account that has accepted its terms."
)
_KEPT_ROUTES = 2**14  # of files that may be named again

Listing = dict[str, tuple[int, str]]  # the size and version at each path


def _parse(url: str) -> re.Match[str]:
    if match := _URL.fullmatch(url):
        return match
    raise StorageError(f"{redacted(url)} is not like hf://datasets/OWNER/NAME[@REVISION]/PATH.")


def _repository(parts: re.Match[str]) -> str:
    """A repository's path in the hub's API. A URL that names no kind is a model's."""
    return f"{parts['kind'] or 'models'}/{parts['repo']}"


def _token() -> str:
    if token := os.environ.get("HF_TOKEN"):
        return token.strip()
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    home = os.environ.get("HF_HOME") or f"{cache}/huggingface"
    path = os.environ.get("HF_TOKEN_PATH") or f"{home}/token"
    try:
        return Path(os.path.expanduser(path)).read_text().strip()
    except OSError:
        return ""


class HubStore(RemoteStore):
    """The `Store` of hf:// URLs.

    Its token is `HF_TOKEN`, else that in the file `HF_TOKEN_PATH`, else that under `HF_HOME`.
    """

    def __init__(self, fetcher: RangeFetcher) -> None:
        self._fetcher, self._client = fetcher, fetcher.client
        self._endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        token = _token()
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._commits: dict[str, str] = {}
        self._listings: dict[tuple[str, str, bool], Listing] = {}
        self._looking = asyncio.Lock()
        self._route = functools.lru_cache(_KEPT_ROUTES)(self._new_route)

    def file(self, url: str) -> HttpFile:
        parts = _parse(url)
        identity = f"{redacted(self._endpoint)} hf://{_repository(parts)}/{parts['path']}"
        return HttpFile(url, identity, self._route(url), self._fetcher)

    async def describe(self, files: Sequence[HttpFile]) -> None:
        for file in files:
            parts = _parse(file.url)
            path = parts["path"] or ""
            listing = await self._listing(parts, path.rpartition("/")[0], deep=False)
            if path not in listing:
                raise MissingError(f"{file.url} does not exist. Check the name and the revision.")
            self._fill_in(file, listing)

    async def under(self, prefix: str, deep: bool) -> list[File]:
        parts = _parse(prefix)
        start = parts["path"] or ""
        listing = await self._listing(parts, start.rpartition("/")[0], deep)
        files = [self.file(f"{parts['root']}/{path}") for path in listing if path.startswith(start)]
        for file in files:
            self._fill_in(file, listing)
        return list(files)

    def _fill_in(self, file: HttpFile, listing: Listing) -> None:
        file.size, file.version = listing[_parse(file.url)["path"]]

    def _new_route(self, url: str) -> SharedLinkRoute:
        first = functools.partial(self._first_route, url)
        return SharedLinkRoute(url, self._endpoint, first, self._client, _ADVICE, pinned=True)

    async def _first_route(self, url: str) -> WebRoute:
        """Where the hub is asked for a file's link."""
        parts = _parse(url)
        commit, path = await self._commit(parts), quote(parts["path"] or "")
        link = f"{self._endpoint}/{_repository(parts).removeprefix('models/')}/resolve/{commit}"
        return WebRoute(url, f"{link}/{path}", self._headers, self._client, _ADVICE)

    @property
    def _base(self) -> str:
        """The endpoint without any password, which travels as a header."""
        return redacted(self._endpoint)

    async def _commit(self, parts: re.Match[str]) -> str:
        if (root := parts["root"]) not in self._commits:
            revision = quote(unquote(parts["revision"] or "main"), safe="")
            link = f"{self._endpoint}/api/{_repository(parts)}/revision/{revision}?expand=sha"
            async with self._asking(root):
                if root not in self._commits:
                    self._commits[root] = (await self._get(root, link))[1]["sha"]
        return self._commits[root]

    async def _listing(self, parts: re.Match[str], folder: str, deep: bool) -> Listing:
        root, commit = parts["root"], await self._commit(parts)
        if (root, folder, deep) not in self._listings:
            link = f"{self._endpoint}/api/{_repository(parts)}/tree/{commit}/{quote(folder)}"
            link = link.rstrip("/") + ("?recursive=true" if deep else "")
            async with self._asking(root):
                if (root, folder, deep) not in self._listings:
                    self._listings[root, folder, deep] = await self._pages(root, link)
        return self._listings[root, folder, deep]

    @contextlib.asynccontextmanager
    async def _asking(self, root: str) -> AsyncIterator[None]:
        """A block that asks the hub's API, one at a time, and reads its answer."""
        try:
            async with self._looking:
                yield
        except (ValueError, LookupError, TypeError):
            raise StorageError(
                f"{root}: {self._base} does not answer as a hub. Check HF_ENDPOINT."
            ) from None

    async def _pages(self, root: str, link: str) -> Listing:
        listing: Listing = {}
        seen = {link}
        while True:
            try:
                response, entries = await self._get(root, link)
            except MissingError:
                if listing:
                    raise
                return listing
            listing |= {e["path"]: (e["size"], e["oid"]) for e in entries if e["type"] == "file"}
            if not (more := _NEXT_PAGE.search(response.headers.get("link", ""))):
                return listing
            if (link := urljoin(link, more[1])) in seen:
                raise ValueError("its pages go in a circle")
            seen.add(link)

    async def _get(self, root: str, link: str) -> tuple[Response, Any]:
        # A mirror's links to further pages may name the hub itself.
        headers = self._headers if same_origin(URL(link), URL(self._endpoint)) else {}
        route = WebRoute(root, link, headers, self._client, _ADVICE)
        response, body = await self._client.document(route)
        return response, json.loads(body)
