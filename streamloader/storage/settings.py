"""The user's storage settings."""

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from streamloader.runtime import arguments

from .naming.variables import substituted

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", flags=re.ASCII)
_OWN_HEADERS = ("range", "accept-encoding", "host")


@dataclass(frozen=True, kw_only=True)
class Storage:
    """How files and objects are reached. No setting here changes what a loader yields.

    Args:
        mmap: `"auto"` maps files on local disks, `True` maps wherever that is possible, and
            `False` never maps. Remote files are read, unless they are in the disk cache.
        cache_dir: A folder on a local disk in which fetched data is kept.
        cache_size: The most that the cache may hold: bytes, or text such as `"100GB"`. Defaults
            to 80% of the space that the disk has for it.
        endpoint_url: An S3-compatible server. Defaults to `AWS_ENDPOINT_URL_S3`,
            `AWS_ENDPOINT_URL` or the config file's.
        region: The first region to try. A bucket in another one is followed there. Defaults to
            `AWS_REGION`, `AWS_DEFAULT_REGION` or the config file's.
        profile: A profile in the AWS config files. Defaults to the standard credential chain.
        anonymous: Sends unsigned requests, for public buckets.
        requester_pays: Agrees to pay for reads from a requester-pays bucket.
        headers: Sent with `http(s)://` requests, but not after a redirect to another origin.
        transport: What moves the bytes of ranges over HTTP. `"auto"` and `"obstore"` use obstore
            wherever it can serve, and aiohttp for the rest. `"aiohttp"` uses nothing else.
        connections: The most ranges in flight at once. By default it follows the bandwidth.
        retries: How often in a row a request may fail. Each further 16 KiB of a body resets the
            count. The default lasts over two minutes.
        timeout: Seconds of silence after which a request has failed. So has a range that comes at
            under 32 KiB/s for that long, or any other body at under 1 KiB/s. A call through
            fsspec shows no progress, so it has that long in all, and as long again for each MiB.
    """

    mmap: bool | Literal["auto"] = "auto"
    cache_dir: str | os.PathLike[str] | None = None
    cache_size: int | str | None = None
    endpoint_url: str | None = None
    region: str | None = None
    profile: str | None = None
    anonymous: bool = False
    requester_pays: bool = False
    headers: Mapping[str, str] | None = field(default=None, repr=False, hash=False)
    transport: Literal["auto", "aiohttp", "obstore"] = "auto"
    connections: int | None = None
    retries: int = 32
    timeout: float = 20.0

    def __post_init__(self) -> None:
        arguments.choice("mmap", self.mmap, ("auto", True, False))
        arguments.choice("transport", self.transport, ("auto", "aiohttp", "obstore"))
        for name in ("endpoint_url", "region", "profile"):
            if not isinstance(getattr(self, name), str | None):
                raise TypeError(f"{name} must be a string, not {getattr(self, name)!r}.")
        for name in ("anonymous", "requester_pays"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        if self.connections is not None:
            self._set("connections", arguments.integer("connections", self.connections, 1))
        self._set("retries", arguments.integer("retries", self.retries, 0))
        if arguments.real("timeout", self.timeout) <= 0:
            raise ValueError(f"timeout must be a positive number of seconds, not {self.timeout!r}.")
        self._set("timeout", float(self.timeout))
        if self.endpoint_url is not None:
            if not self.endpoint_url.startswith(("http://", "https://")):
                raise ValueError("endpoint_url must start with http:// or https://.")
            if "@" in self.endpoint_url:
                raise ValueError("endpoint_url cannot hold credentials: use the AWS variables.")
        if self.anonymous and self.requester_pays:
            raise ValueError("requester_pays needs credentials, so it cannot go with anonymous.")
        if self.headers is not None:
            self._set("headers", _checked_headers(self.headers))
        if self.cache_dir is not None:
            self._set("_given_cache_dir", self.cache_dir)
            self._set("cache_dir", _folder(self.cache_dir))
        if self.cache_size is not None:
            self._set("cache_size", arguments.byte_count("cache_size", self.cache_size))
            if self.cache_dir is None:
                raise ValueError("cache_size needs a cache_dir.")

    def _arguments(self) -> dict[str, object]:
        """The settings, with `cache_dir` as it was given if its variable still leads there."""
        text = os.fspath(vars(self).get("_given_cache_dir", ""))
        with contextlib.suppress(ValueError):
            is_absolute = "${" in text and substituted(text).startswith(("/", "~"))
            if is_absolute and _folder(text) == self.cache_dir:
                return vars(self) | {"cache_dir": text}
        return vars(self)

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)


def _checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """A checked copy. Errors quote nothing, since a malformed header is still a secret."""
    if not isinstance(headers, Mapping) or not all(
        isinstance(part, str) for pair in headers.items() for part in pair
    ):
        raise TypeError("headers must be a dict from names to values, all strings.")
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name) or not value.replace("\t", " ").isprintable():
            raise ValueError("headers has an invalid name, or a value with a line break in it.")
        if name.lower() in _OWN_HEADERS:
            raise ValueError(f"headers cannot set {name}, which the loader sets itself.")
    return dict(headers)


def _folder(cache_dir: str | os.PathLike[str]) -> str:
    path = os.fspath(cache_dir) if isinstance(cache_dir, os.PathLike) else cache_dir
    if not isinstance(path, str):
        raise TypeError(f"cache_dir must be a path, not {cache_dir!r}.")
    path = path if os.path.lexists(path) else substituted(path)
    if not path or "://" in path:
        raise ValueError("cache_dir must be a folder on this machine.")
    return os.path.abspath(os.path.expanduser(path))
