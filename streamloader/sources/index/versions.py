"""Which version of each shard a stored index was made from, so that `index` can pass over it.

Equal sizes and ends do not show that a shard is unchanged. Loaders have no use for this file.
"""

import hashlib
import json
import os

from streamloader.runtime.tasks import on_thread
from streamloader.storage.errors import MissingError
from streamloader.storage.files import File, read_all
from streamloader.storage.stores import Stores

NAME = "versions.json"

_FORMAT, _VERSION = "streamloader-versions", 1
_MAX_BYTES = 2**30


async def of(shard: File) -> str:
    """What changes whenever a shard is written. It is empty if its store does not tell."""
    if not shard.version or shard.remote:
        return shard.version
    try:
        status = await on_thread(os.stat, shard.url, abandon=True)
    except OSError as error:
        raise MissingError(f"{shard.url} cannot be used: {error.strerror}.") from None
    # A copy in place may keep the time of writing, but never that of the last change of status.
    return f"{shard.version}-{status.st_ctime_ns}"


def mark(version: str, digest: str) -> str:
    """Ties a shard's version to the digest of its index."""
    return hashlib.sha256(f"{version} {digest}".encode(errors="surrogatepass")).hexdigest()[:16]


async def load(stores: Stores, folder: str) -> dict[str, str]:
    """The marks by the shards' names. A file that cannot be read has none, which costs scans."""
    file = await stores.open_if_there(f"{folder}/{NAME}")
    if file is None or file.size > _MAX_BYTES:
        return {}
    try:
        document = json.loads(await read_all(file))
        is_known = (document["format"], document["version"]) == (_FORMAT, _VERSION)
        return dict(document["shards"]) if is_known else {}
    except (ValueError, TypeError, LookupError, RecursionError):
        return {}


async def save(stores: Stores, folder: str, marks: dict[str, str]) -> None:
    document = {"format": _FORMAT, "version": _VERSION, "shards": dict(sorted(marks.items()))}
    await stores.write(f"{folder}/{NAME}", json.dumps(document, separators=(",", ":")).encode())
