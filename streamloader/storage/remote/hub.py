"""Files on the Hugging Face hub, such as hf://datasets/OWNER/NAME[@REVISION]/PATH.

A revision is looked up once, and every read then names its commit, so a push changes nothing.
"""

import asyncio
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urljoin

from yarl import URL

from streamloader.storage.errors import MissingError, StorageError
from streamloader.storage.files import File
from streamloader.storage.http.client import Request
from streamloader.storage.http.fetcher import RangeFetcher
from streamloader.storage.http.file import HttpFile
from streamloader.storage.http.responses import Response
from streamloader.storage.redaction import redacted
from streamloader.storage.remote_base import RemoteStore

from .web import WebRoute, same_origin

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


class _FileRoute(WebRoute):
    """The route of one file. It is pinned to a commit later, as naming a file asks nothing."""

    def pin(self, link: str) -> None:
        self._first = self._current = Request(URL(link, encoded=True), self._first.headers)


class HubStore(RemoteStore):
    """The `Store` of hf:// URLs."""

    def __init__(self, fetcher: RangeFetcher) -> None:
        self._fetcher, self._client = fetcher, fetcher.client
        self._endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        token = _token()
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._commits: dict[str, str] = {}
        self._listings: dict[tuple[str, str, bool], Listing] = {}
        self._looking = asyncio.Lock()

    def file(self, url: str) -> HttpFile:
        parts, client = _parse(url), self._client
        route = _FileRoute(url, self._endpoint, self._headers, client, _ADVICE, pinned=True)
        identity = f"{redacted(self._endpoint)} hf://{_repository(parts)}/{parts['path']}"
        return HttpFile(url, identity, route, self._fetcher)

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
        assert isinstance(file.route, _FileRoute)
        parts = _parse(file.url)
        commit, path = self._commits[parts["root"]], quote(parts["path"])
        repository = _repository(parts).removeprefix("models/")
        file.route.pin(f"{self._base}/{repository}/resolve/{commit}/{path}")
        file.size, file.version = listing[parts["path"]]

    @property
    def _base(self) -> str:
        """The endpoint without any password, which travels as a header."""
        return redacted(self._endpoint)

    async def _listing(self, parts: re.Match[str], folder: str, deep: bool) -> Listing:
        root, api = parts["root"], f"{self._endpoint}/api/{_repository(parts)}"
        async with self._looking:
            try:
                if root not in self._commits:
                    revision = quote(unquote(parts["revision"] or "main"), safe="")
                    about = await self._get(root, f"{api}/revision/{revision}?expand=sha")
                    self._commits[root] = about[1]["sha"]
                if (root, folder, deep) not in self._listings:
                    link = f"{api}/tree/{self._commits[root]}/{quote(folder)}".rstrip("/")
                    link += "?recursive=true" if deep else ""
                    self._listings[root, folder, deep] = await self._pages(root, link)
            except (ValueError, LookupError, TypeError):
                pass
            else:
                return self._listings[root, folder, deep]
        raise StorageError(f"{root}: {self._base} does not answer as a hub. Check HF_ENDPOINT.")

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
