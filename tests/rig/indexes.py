"""Stores indexes: streamloader's own, and DALI's."""

import asyncio
import tarfile

from streamloader import Storage
from streamloader.sources.index.index_writer import write_index
from streamloader.sources.shards import finding
from streamloader.storage.stores import Stores
from streamloader.storage.urls import expand


def store_index(urls, place=None, **options):
    async def write():
        stores = Stores(Storage())
        try:
            shards = await finding.find(stores, list(expand(urls)))
            await stores.describe(shards)
            return await write_index(stores, shards, place, lambda _: None, **options)
        finally:
            await stores.close()

    return asyncio.run(write())


def dali_index(path, version="v1.2"):
    samples = {}
    with tarfile.open(path) as archive:
        for member in archive:
            key, _, extension = member.name.partition(".")
            words = [extension, member.offset_data, member.size, member.name]
            samples.setdefault(key, []).extend(words[: 4 if version == "v1.2" else 3])
    lines = [f"{version} {len(samples)}", *(" ".join(map(str, w)) for w in samples.values())]
    return "".join(line + "\n" for line in lines).encode()
