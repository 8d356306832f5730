"""Azure Blob Storage, through the client that adlfs has set up.

adlfs's own reads do not tell which version they gave, and its `find` lists every depth.
"""

import functools
from typing import Any
from urllib.parse import unquote

from .calls import Calls
from .drivers import Described, is_folder

_ONCE = {"retry_total": 0}  # the SDK's first retry would come after 15 s
_PAST_THE_END = 416


class AzureDriver:
    """The `Driver` of adlfs. A version is a blob's ETag."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls

    async def describe(self, url: str) -> Described:
        async def get(system: Any, _path: str) -> Described:
            container, name, version = _split(system, url)
            if name:
                client = system.service_client.get_blob_client(container, name)
                blob = await client.get_blob_properties(version_id=version, **_ONCE)
                if _is_file(blob):
                    return _described(blob)
            raise is_folder(url)

        return await self._calls.awaited(url, get)

    async def read(self, url: str, start: int, end: int, known: Described) -> bytes | None:
        async def get(system: Any, _path: str) -> bytes | None:
            container, name, version = _split(system, url)
            client = system.service_client.get_blob_client(container, name)
            try:
                body = await client.download_blob(start, end - start, version_id=version, **_ONCE)
            except Exception as error:
                if getattr(error, "status_code", 0) != _PAST_THE_END:
                    raise
                return None
            content: bytes = await body.readall()
            return content if known.version in ("", _described(body.properties).version) else None

        return await self._calls.awaited(url, get, end - start)

    async def under(self, folder: str, start: str, deep: bool) -> dict[str, Described]:
        found: dict[str, Described] = {}

        async def get(token: str | None, system: Any, _path: str) -> Any:
            container, inside, _ = _split(system, folder)
            client = system.service_client.get_container_client(container)
            lister = client.list_blobs if deep else client.walk_blobs
            pages = lister(inside + start, ["metadata"], **_ONCE).by_page(token)
            blobs = [blob async for blob in await anext(pages) if _is_file(blob)]
            return {b.name.removeprefix(inside): _described(b) for b in blobs}, pages

        token = None
        while True:
            page, pages = await self._calls.awaited(folder, functools.partial(get, token))
            found |= page
            if not (token := pages.continuation_token):
                return found


def _split(system: Any, url: str) -> tuple[str, str, str | None]:
    """The container, name and version. adlfs would cut a name at `#`, and read another blob."""
    container, name, version = system.split_path(url.replace("%", "%25").replace("#", "%23"))
    return container, unquote(name), version and unquote(version)


def _is_file(blob: Any) -> bool:
    """A hierarchical namespace, and adlfs, keep empty blobs that stand for folders."""
    marks = {name.lower(): value for name, value in (blob.get("metadata") or {}).items()}
    is_marked = "true" in (marks.get("hdi_isfolder"), marks.get("is_directory"))
    return not (is_marked or blob.name.endswith("/"))


def _described(blob: Any) -> Described:
    """A listing's ETags have no quotes, and a header's do."""
    return Described(blob.size, '"{}"'.format(blob.etag.strip('"')))
