"""Google Cloud Storage, with gcsfs's credentials and connections.

Its `info` also lists the bucket, at many times a read's price, and its `find` lists every depth.
"""

import functools
from typing import Any

from streamloader.storage.errors import MissingError

from .calls import Calls
from .drivers import Described, is_folder


class GcsDriver:
    """The `Driver` of gcsfs. A version is an object's generation."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls

    async def describe(self, url: str) -> Described:
        async def get(system: Any, path: str) -> Any:
            bucket, key, generation = system.split_path(path)
            if not key:
                raise is_folder(url)
            return await system._call(
                "GET", "b/{}/o/{}", bucket, key, json_out=True, generation=generation
            )

        return _described(await self._calls.awaited(url, get))

    async def read(self, url: str, start: int, end: int, known: Described) -> bytes | None:
        async def get(system: Any, path: str) -> bytes:
            content: bytes = await system._cat_file(path, start=start, end=end)
            return content

        # gcsfs asks for the generation that a URL ends in.
        mark = f"#{known.version}" if known.version else ""
        try:
            return await self._calls.awaited(url.removesuffix(mark) + mark, get, end - start)
        except MissingError:
            if not mark:
                raise
            return None

    async def under(self, folder: str, start: str, deep: bool) -> dict[str, Described]:
        async def get(token: str | None, system: Any, path: str) -> tuple[Any, str]:
            bucket, inside, _ = system.split_path(path)
            query = {"prefix": inside + start, "delimiter": None if deep else "/"}
            page = await system._call(
                "GET", "b/{}/o", bucket, json_out=True, pageToken=token, **query
            )
            return page, inside

        found, token = {}, None
        while True:
            page, inside = await self._calls.awaited(folder, functools.partial(get, token))
            for item in page.get("items", ()):
                if not item["name"].endswith("/"):
                    found[item["name"].removeprefix(inside)] = _described(item)
            if not (token := page.get("nextPageToken")):
                return found


def _described(item: dict[str, Any]) -> Described:
    return Described(int(item["size"]), str(item.get("generation", "")))
