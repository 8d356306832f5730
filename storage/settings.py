"""The user's storage settings."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Storage:
    """How files and objects are reached. No setting here changes what a loader yields.

    Args:
        mmap: `"auto"` maps files on local disks, `True` maps wherever that is possible, and
            `False` never maps. Objects in S3 are always read.
        endpoint_url: An S3-compatible server. Defaults to AWS's variables and config file.
        region: The first region to try. A bucket in another one is followed there.
        profile: A profile in the AWS config files. Defaults to the standard credential chain.
        anonymous: Sends unsigned requests, for public buckets.
        requester_pays: Agrees to pay for reads from a requester-pays bucket.
        connections: The most requests in flight at once.
        retries: How often in a row a request may fail. The default lasts over two minutes.
        timeout: Seconds of silence after which a request has failed.
    """

    mmap: bool | Literal["auto"] = "auto"
    endpoint_url: str | None = None
    region: str | None = None
    profile: str | None = None
    anonymous: bool = False
    requester_pays: bool = False
    connections: int = 32
    retries: int = 32
    timeout: float = 20.0

    def __post_init__(self) -> None:
        if not isinstance(self.mmap, bool) and self.mmap != "auto":
            raise ValueError(f'mmap must be "auto", True or False, not {self.mmap!r}.')
        for name in ("endpoint_url", "region", "profile"):
            if not isinstance(getattr(self, name), str | None):
                raise TypeError(f"{name} must be a string, not {getattr(self, name)!r}.")
        for name in ("anonymous", "requester_pays"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        for name, least in (("connections", 1), ("retries", 0)):
            value = getattr(self, name)
            if type(value) is not int or value < least:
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
