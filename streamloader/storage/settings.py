"""The user's storage settings."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtp", 1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}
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
        endpoint_url: An S3-compatible server. Defaults to AWS's variables and config file.
        region: The first region to try. A bucket in another one is followed there.
        profile: A profile in the AWS config files. Defaults to the standard credential chain.
        anonymous: Sends unsigned requests, for public buckets.
        requester_pays: Agrees to pay for reads from a requester-pays bucket.
        headers: Sent with `http(s)://` requests, but not after a redirect to another origin.
        transport: What reads ranges from S3. `"auto"` is obstore if it is installed and the
            endpoint is https, else aiohttp. Over plain http, aiohttp leaves first tries to sockets
            on threads, which are faster than either.
        connections: The most ranges in flight at once. By default it follows the bandwidth.
        retries: How often in a row a request may fail. The default lasts over two minutes.
        timeout: Seconds of silence after which a request has failed.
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
        if not isinstance(self.mmap, bool) and self.mmap != "auto":
            raise ValueError(f'mmap must be "auto", True or False, not {self.mmap!r}.')
        if self.transport not in ("auto", "aiohttp", "obstore"):
            raise ValueError(
                f'transport must be "auto", "aiohttp" or "obstore", not {self.transport!r}.'
            )
        for name in ("endpoint_url", "region", "profile"):
            if not isinstance(getattr(self, name), str | None):
                raise TypeError(f"{name} must be a string, not {getattr(self, name)!r}.")
        for name in ("anonymous", "requester_pays"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        for name, least in (("connections", 1), ("retries", 0)):
            value = getattr(self, name)
            is_default = value is None and name == "connections"
            if not is_default and (type(value) is not int or value < least):
                raise ValueError(f"{name} must be an int of at least {least}, not {value!r}.")
        if type(self.timeout) not in (int, float) or not 0 < self.timeout < float("inf"):
            raise ValueError(f"timeout must be a positive number of seconds, not {self.timeout!r}.")
        if self.endpoint_url is not None:
            if not self.endpoint_url.startswith(("http://", "https://")):
                raise ValueError("endpoint_url must start with http:// or https://.")
            if "@" in self.endpoint_url:
                raise ValueError("endpoint_url cannot hold credentials: use the AWS variables.")
        if self.anonymous and self.requester_pays:
            raise ValueError("requester_pays needs credentials, so it cannot go with anonymous.")
        if self.headers is not None:
            object.__setattr__(self, "headers", _checked_headers(self.headers))
        if self.cache_dir is not None:
            object.__setattr__(self, "cache_dir", _folder(self.cache_dir))
        if self.cache_size is not None:
            object.__setattr__(self, "cache_size", _byte_count(self.cache_size))
            if self.cache_dir is None:
                raise ValueError("cache_size needs a cache_dir.")


def _checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Errors quote nothing, since a header in the wrong form is a secret all the same."""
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
    if not path or "://" in path:
        raise ValueError("cache_dir must be a folder on this machine.")
    return os.path.abspath(os.path.expanduser(path))


def _byte_count(size: int | str) -> int:
    count = size
    if isinstance(size, str):
        match = re.fullmatch(r"\s*(\d+\.?\d*)\s*([a-z]*)\s*", size.lower())
        if match and match[2] in _UNITS:
            count = int(float(match[1]) * _UNITS[match[2]])
    if type(count) is not int or count < 1:
        raise ValueError(
            f'cache_size must be a positive int of bytes, or text like "100GB", not {size!r}.'
        )
    return count
