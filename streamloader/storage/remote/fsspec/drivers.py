"""How a file system is asked for a version, a range and a listing."""

from typing import Any, NamedTuple, Protocol

from streamloader.storage.errors import MissingError, StorageError
from streamloader.storage.files import UNKNOWN
from streamloader.storage.redaction import redacted

from .calls import Calls

# Each file system has its own word for it. The first one present is the version.
_VERSION_KEYS = (
    *("generation", "etag", "ETag", "sha", "md5Hash"),
    *("mtime", "LastModified", "last_modified", "updated", "modify", "created"),
)
_LISTING_BYTES = 2**25  # what a listing that comes in one call is given time for


class Described(NamedTuple):
    size: int
    version: str  # empty if there is none to compare


class Driver(Protocol):
    """The requests of one kind of file system."""

    async def describe(self, url: str) -> Described: ...

    async def read(self, url: str, start: int, end: int, known: Described) -> bytes | None:
        """A range of the `known` file, or None if another has taken its place."""

    async def under(self, folder: str, start: str, deep: bool) -> dict[str, Described]:
        """The files in `folder` whose names there begin with `start`."""


class AnyDriver:
    """The `Driver` that needs only what all of fsspec's file systems have."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls

    async def describe(self, url: str) -> Described:
        info = await self._calls.blocking(url, _fresh_info)
        if info["type"] == "directory":
            raise is_folder(url)
        if info.get("size") is None:
            raise StorageError(f"{redacted(url)} has no known size. Read it through pipe: instead.")
        return Described(info["size"], _version(info))

    async def read(self, url: str, start: int, end: int, known: Described) -> bytes | None:
        def read(system: Any, path: str) -> bytes | None:
            content: bytes = system.cat_file(path, start=start, end=end)
            # fsspec has no conditional read, so the version is looked at afterwards.
            info = _fresh_info(system, path)
            is_same = info["size"] == known.size and known.version in ("", _version(info))
            return content if is_same else None

        return await self._calls.blocking(url, read, end - start)

    async def under(self, folder: str, start: str, deep: bool) -> dict[str, Described]:
        def names(system: Any, path: str) -> list[str]:
            system.invalidate_cache(path)
            inside = path.strip("/") + "/" if path.strip("/") else ""
            found = (name.lstrip("/") for name in system.find(path, None if deep else 1))
            return [name.removeprefix(inside) for name in found if name.startswith(inside + start)]

        # Left undescribed, since a listing may word versions otherwise than `info` does.
        found = await self._calls.blocking(folder, names, _LISTING_BYTES)
        return dict.fromkeys(found, Described(UNKNOWN, ""))


def is_folder(url: str) -> MissingError:
    return MissingError(f"{redacted(url)} is a folder, not a file.")


def _version(info: dict[str, Any]) -> str:
    return next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")


def _fresh_info(system: Any, path: str) -> Any:
    system.invalidate_cache(path)
    return system.info(path)
