"""Scans shards on a Ray cluster. Only their indexes come back, for the caller to store."""

import asyncio
import importlib
import logging
import os
from collections.abc import Callable

from streamloader.sources.index.scan import NotIndexable, scan
from streamloader.storage.errors import StorageError
from streamloader.storage.files import File
from streamloader.storage.settings import Storage
from streamloader.storage.stores import Stores

from .commands import Failure


class RayScans:
    """A connection to a Ray cluster, whose `scan` builds indexes as the local one does."""

    def __init__(self, storage: Storage) -> None:
        try:
            self._ray = importlib.import_module("ray")
        except ImportError:
            raise Failure("--ray needs a package that is missing: pip install ray") from None
        address = os.environ.get("RAY_ADDRESS") or "auto"
        try:
            self._ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except ConnectionError:
            raise Failure(
                "--ray found no cluster. Run this on one of its nodes, or set RAY_ADDRESS."
            ) from None
        self.cpus = max(int(self._ray.cluster_resources().get("CPU", 0)), 1)
        self._storage, self._task = storage, self._ray.remote(_scan_there)

    async def scan(self, shard: File, advance: Callable[[int], None]) -> bytes:
        url = shard.given_url
        try:
            result: bytes | Exception = await self._task.remote(url, shard.size, self._storage)
        except self._ray.exceptions.RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise Failure(
                f"Ray could not scan {shard.url} ({cause}). Every node needs streamloader."
            ) from None
        if isinstance(result, StorageError):
            raise StorageError(f"On a Ray node: {result}")
        if isinstance(result, Exception):
            raise result
        advance(shard.size)
        return result

    def close(self) -> None:
        self._ray.shutdown()


def _scan_there(url: str, size: int, storage: Storage) -> bytes | Exception:
    """Scans on a node. Errors for users are returned, since Ray would wrap them in a traceback."""

    async def run() -> bytes:
        async with Stores(storage) as stores:
            shard = await stores.open(url)
            if shard.size != size:
                raise StorageError(
                    f"{shard.url} has {shard.size:,} bytes, not {size:,}. Every node must see "
                    "the same shards."
                )
            return await scan(shard, lambda _: None)

    try:
        return asyncio.run(run())
    except (StorageError, NotIndexable) as error:
        return error
