"""Counts the requests of one rank's epoch on a billion samples, for plan.py. No data moves."""

import asyncio
import tarfile
from collections import Counter

import numpy as np
from harness import Figures

from streamloader.formats import index, manifest
from streamloader.formats.archives.grouping import Sample
from streamloader.formats.archives.tar import BLOCK
from streamloader.order.indexed import Order, Position, default_window
from streamloader.reading import fetch
from streamloader.reading.buffers import LARGEST_BUFFER
from streamloader.sources.index.confirm.catalog import TarCatalog
from streamloader.sources.index.confirm.rescans import Rescans
from streamloader.sources.index.shard_index import ShardIndex
from streamloader.sources.index.stored_index import StoredIndex
from streamloader.storage.files import UNKNOWN, Presumable

SHARDS, EACH, JPEG_BYTES = 100_000, 10_000, 110_000

_SPAN = 2048


class _Object(Presumable):
    """An object with this content, or else a shard, of which only the ends are ever read."""

    remote = seekable = True

    def __init__(self, store: "_Store", url: str, content: bytes | None = None) -> None:
        self.store, self.content = store, content
        self.url = self.given_url = url
        self.size = len(content) if content else UNKNOWN

    def presume(self, size: int, misfit: object) -> None:
        self.size = size

    def sibling(self, name: str) -> str:
        return name

    async def read_into(self, offset: int, destination: memoryview) -> None:
        size = len(destination)
        self.store.counts["index" if self.content else "check"] += 1
        if self.content:
            destination[:] = self.content[offset : offset + size]
        elif size == index.EDGE_BYTES:
            destination[:] = self.store.edge


class _Store:
    """Stands for `Stores`. Every shard has the same index."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        samples, at = [], 0
        sizes = np.random.default_rng(0).integers(JPEG_BYTES // 2, JPEG_BYTES * 3 // 2, EACH)
        for number, size in enumerate(sizes.tolist()):
            samples.append(sample := Sample(b"%012d" % number, at))
            sample.members.update(cls=(at + BLOCK, 3), jpg=(at + 3 * BLOCK, size))
            at += 3 * BLOCK + -(-size // BLOCK) * BLOCK
        (last := tarfile.TarInfo("last.jpg")).size = size
        self.edge = last.tobuf().ljust(index.EDGE_BYTES, b"x")
        edges = index.edge_hash(self.edge, self.edge)
        self.index = index.encode(samples, at + 2 * BLOCK, samples[-1].start + 2 * BLOCK, edges)
        self.entry = ShardIndex(self.index, self.index, "").entry

    async def find(self, urls: list[str], suffixes: object) -> list[_Object]:
        return [_Object(self, urls[0], self.index)]

    async def describe(self, files: list[_Object]) -> None:
        for file in files:
            self.counts["check"] += 1
            file.size = self.entry.size

    def choose_access(self, files: object) -> None:
        pass


def requests(ranks: int) -> Figures:
    async def epoch() -> Figures:
        store, names = _Store(), [f"{number:06d}.tar" for number in range(SHARDS)]
        files, entries = [_Object(store, name) for name in names], [store.entry] * SHARDS
        listed = manifest.encode(dict(zip(names, entries, strict=True)))
        stored = StoredIndex(store, files, ranks)
        await stored.add(_Object(store, manifest.NAME, listed), range(SHARDS))
        rescans = Rescans(files, stored.open, stored.stale, set())
        check_ends = stored.check_ends if stored.shares_checks else None
        catalog = TarCatalog(files, entries, stored.open, (("jpg",), ("cls",)), rescans, check_ends)
        window = default_window(catalog.length, catalog.size, 1.0)
        order = Order(catalog.length, catalog.size, True, 0, window).for_rank(Position(), ranks, 1)
        data = 0
        for start in range(0, order.count, _SPAN):
            _, numbers = order.reads(start, start + _SPAN)
            located = await catalog.locate(numbers)
            plans = fetch.plan(located, numbers, order.block, fetch.REMOTE_GAP, LARGEST_BUFFER)
            data += sum(len(reads.file) for reads in plans)
        return {
            "for data": data,
            "for indexes": store.counts["index"],
            "to check shards": store.counts["check"],
            "for each of data": store.counts.total() / data,
            "KB in an index": len(store.index) / 1000,
        }

    return asyncio.run(epoch())
