"""One shard's samples, with all their members, in either of the ways that a loader reads them."""

import contextlib
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass

import numpy as np

from streamloader.formats.index import Page
from streamloader.order.streamed import Piece
from streamloader.reading import fetch
from streamloader.reading.buffers import BufferPool, FetchBuffers
from streamloader.sources.index.shard_index import ShardIndex
from streamloader.sources.shards.stream.shard_bytes import BLOCK_BYTES
from streamloader.sources.shards.stream.shard_stream import ShardCursor, ShardStream
from streamloader.storage.files import File
from streamloader.storage.stores import Stores

PORTION_BYTES = BLOCK_BYTES
_READS_AHEAD = 4
_BUFFER_BYTES = 2**22

Sample = tuple[bytes, dict[str, bytes]]  # its key, and its members by extension
# A sample's key, and the offset and size of each of its members.
Listed = tuple[bytes, dict[str, tuple[int, int]]]


@dataclass(frozen=True)
class Portion:
    """About `PORTION_BYTES` of a shard's samples, and what was wrong among them."""

    samples: list[Sample]
    faults: list[str]
    position: int | None  # how far into the file it reaches; None if the file is compressed
    last: bool
    ignored: str = ""  # members so far that belong to no sample, in words


async def streamed(shard: File, ahead: int = _READS_AHEAD) -> AsyncGenerator[Portion, None]:
    """A shard's samples as a stream finds them, a block at a time."""
    stream = ShardStream(shard, Piece(0), ShardCursor(), lambda _: True, skip=True, depth=ahead)
    try:
        last = False
        while not last:
            block = await stream.next_block()
            samples = [
                (sample.key, {name: b"".join(parts) for name, parts in sample.contents.items()})
                for sample in block.samples
                if not sample.fault
            ]
            faults = [f"{shard.url} {sample.fault}." for sample in block.samples if sample.fault]
            last, position = (
                block.cursor is None,
                block.cursor.start if block.cursor else shard.size,
            )
            yield Portion(
                samples,
                [*faults, *map(str, block.damage)],
                None if stream.compressed else position,
                last,
                stream.ignored,
            )
    finally:
        await stream.close()


async def by_index(stores: Stores, shard: File, index: ShardIndex) -> AsyncGenerator[Portion, None]:
    """A shard's samples as its index has them. Its faults come with the last portion."""
    summary = index.summary
    some: list[Listed] = []
    size = 0
    with contextlib.closing(BufferPool(_BUFFER_BYTES)) as pool:
        buffers = FetchBuffers(pool, _BUFFER_BYTES, _BUFFER_BYTES)

        async def with_contents(samples: list[Listed]) -> list[Sample]:
            spans = [span for _, members in samples for span in members.values()]
            contents = iter(await fetch.contents(shard, spans, stores, buffers))
            return [(key, {name: next(contents) for name in members}) for key, members in samples]

        async for sample in listed(index):
            some.append(sample)
            size += sum(length for _, length in sample[1].values())
            if size >= PORTION_BYTES:
                yield Portion(await with_contents(some), [], None, False)
                some, size = [], 0
        faults = [f"{shard.url} {fault}." for fault in summary.faults]
        yield Portion(await with_contents(some), faults, shard.size, True, summary.ignored)


async def listed(index: ShardIndex) -> AsyncGenerator[Listed, None]:
    """Each sample that an index lists, without reading the shard."""
    for number in range(len(index.summary.page_ends)):
        for sample in _rows(await index.page(number), index.summary.extensions):
            yield sample


def _rows(page: Page, extensions: tuple[str, ...]) -> Iterator[Listed]:
    members = np.stack([page.extensions, page.offsets, page.sizes], axis=1)
    for key, own in zip(page.keys, np.split(members, np.cumsum(page.counts)), strict=False):
        yield key, {extensions[code]: (offset, size) for code, offset, size in own.tolist()}
