"""What the order costs one rank of a very large job, and how well it mixes sorted data.

    python benchmarks/plan.py [--shards 1000000] [--ranks 4096] [--rounds 3] [NAME ...]

plan: from a manifest's entries, already in memory, to the reads of the first batch. That takes in
the catalog, the order, and decoding the index pages that those reads need. It leaves out all I/O.

opening: what comes before that in a real loader, up to `len(loader)`. It expands the shards'
names, and reads and parses a manifest on the local disk.

requests: those that one rank makes in an epoch on 100,000 shards in S3, for indexes and for data.
The loader's own code asks for them, of a store that only counts. It runs only if it is named.

classes: different classes in a batch of each of some sizes, where each shard holds one class.
"""

import argparse
import asyncio
import resource
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from counted_requests import requests
from harness import Figures, alone, private_megabytes, report

import streamloader as sl
from streamloader.formats import index, manifest
from streamloader.formats.archives.grouping import Sample
from streamloader.order.indexed import Order, Position, default_window
from streamloader.reading import fetch
from streamloader.reading.buffers import LARGEST_BUFFER
from streamloader.sources.index.catalog import IndexCatalog
from streamloader.sources.index.shard_index import ShardIndex

BATCH = 256
SAMPLE_BYTES = 112_640
EACH = 10_000  # samples in a shard

_SPAN = 2048
_MIXED_BATCHES = (BATCH, 512, 2048)
_DESCRIBED_LATE = 20_001  # fewer local shards than this would have to exist


class _Named(NamedTuple):
    url: str


def _entries(shards: int) -> list[manifest.Entry]:
    kind = ("cls", "jpg")
    return [
        manifest.Entry(EACH * SAMPLE_BYTES + 512 * (n % 99), EACH, f"{n:032x}", 60_000, kind)
        for n in range(shards)
    ]


def _one_index() -> bytes:
    """It stands for every shard's, and is decoded anew for each."""
    samples = []
    for n in range(EACH):
        at = n * SAMPLE_BYTES
        samples.append(sample := Sample(b"%012d" % n, at))
        sample.members.update(cls=(at + 512, 3), jpg=(at + 1536, SAMPLE_BYTES - 1536))
    return index.encode(samples, EACH * SAMPLE_BYTES, 0, "")


def _order(samples: int, size: int) -> Order:
    return Order(samples, size, True, 0, default_window(samples, size, 1.0))


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def plan(shards: int, ranks: int, done: float) -> Figures:
    """`done` is the share of the epoch that is over. The peak is the whole process's."""
    files = [_Named(f"s3://bucket/train-{n:07d}.tar") for n in range(shards)]
    entries, content = _entries(shards), _one_index()
    opened = set()

    async def open_index(shard: int) -> ShardIndex:
        opened.add(shard)
        return ShardIndex(content, content, files[shard].url)

    async def first_batch() -> Figures:
        memory, began = private_megabytes(), time.perf_counter()
        catalog = IndexCatalog(files, entries, open_index, (("jpg",), ("cls",)))
        order = _order(catalog.length, catalog.size)
        drawn = int(done * catalog.length) // (ranks * BATCH) * ranks * BATCH
        rank_order = order.for_rank(order.advance(Position(), ranks, drawn), ranks, ranks // 2)
        start, ready, release_keys = rank_order.first_place, 0, np.empty(0, np.int64)
        while ready < BATCH and start < rank_order.count:
            places, numbers = rank_order.reads(start, start + _SPAN)
            if len(places):
                located = await catalog.locate(numbers)
                list(
                    fetch.plan(located, numbers, rank_order.block, fetch.REMOTE_GAP, LARGEST_BUFFER)
                )
            start, release_keys = (
                start + _SPAN,
                np.concatenate([release_keys, rank_order.delay.release_keys(places)]),
            )
            ready = np.count_nonzero(release_keys < rank_order.delay.horizon(start))
        return {
            "s": time.perf_counter() - began,
            "MB added": private_megabytes() - memory,
            "peak MB": _peak_megabytes(),
            "samples located": len(release_keys),
            "indexes opened": len(opened),
        }

    return asyncio.run(first_batch())


def opening(folder: Path, shards: int, ranks: int) -> Figures:
    began = time.perf_counter()
    data = sl.shards(f"{folder}/{{0000000..{shards - 1:07d}}}.tar")
    loader = sl.Loader(data, batch_size=BATCH, shuffle=True, rank=0, world_size=ranks, device="cpu")
    len(loader)
    figures = {"s": time.perf_counter() - began, "peak MB": _peak_megabytes()}
    loader.close()
    return figures


def _store_manifest(folder: Path, shards: int) -> Figures:
    entries = {f"{n:07d}.tar": entry for n, entry in enumerate(_entries(shards))}
    (folder / manifest.FOLDER).mkdir()
    return {
        "bytes": (folder / manifest.FOLDER / manifest.NAME).write_bytes(manifest.encode(entries))
    }


def classes(ranks: int, shards: int = 1000, each: int = 1280) -> Figures:
    """The mean and the fewest over a whole epoch, on up to 8 of the ranks."""
    order = _order(shards * each, shards * each * SAMPLE_BYTES)
    rank_orders = [
        order.for_rank(Position(), ranks, rank) for rank in range(0, ranks, max(ranks // 8, 1))
    ]
    epochs = [rank_order.deliveries(rank_order.count) // each for rank_order in rank_orders]
    figures = {}
    for size in _MIXED_BATCHES:
        batches = [labels[: len(labels) // size * size].reshape(-1, size) for labels in epochs]
        counts = [len(set(batch)) for batch in np.concatenate(batches).tolist()]
        figures |= {f"in {size}": float(np.mean(counts)), f"in {size} at the fewest": min(counts)}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=["plan", "opening", "classes"])
    parser.add_argument("--shards", type=int, default=1_000_000)
    parser.add_argument("--ranks", type=int, default=4096)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    if unknown := set(given.names) - {*parser.get_default("names"), "requests"}:
        parser.error(f"there is no benchmark {min(unknown)!r}")
    shards, ranks = given.shards, given.ranks
    if "plan" in given.names:
        cases = {f"from {done:.0%}": partial(plan, shards, ranks, done) for done in (0, 0.9)}
        title = f"One rank's plan: {shards:,} shards of {EACH:,} samples, {ranks:,} ranks"
        report(title, cases, given.rounds)
    if "opening" in given.names:
        shards = max(shards, _DESCRIBED_LATE)
        with tempfile.TemporaryDirectory() as folder:
            # Apart, since a child's peak memory starts from its parent's.
            alone(partial(_store_manifest, Path(folder), shards))
            cases = {"len(loader)": partial(opening, Path(folder), shards, ranks)}
            report(f"Opening a loader on {shards:,} shards", cases, 1)
    if "requests" in given.names:
        cases = {f"world_size={ranks}": partial(requests, ranks)}
        report("One rank's requests in an epoch, on 100,000 shards", cases, 1)
    if "classes" in given.names:
        cases = {f"world_size={count}": partial(classes, count) for count in (1, 8, 64)}
        report("Classes in a batch, from 1,000 shards of one class each", cases, 1)


if __name__ == "__main__":
    main()
