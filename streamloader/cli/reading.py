"""One shard's samples, with all their members, in either of the ways that a loader reads them."""

from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass

import numpy as np

from streamloader.formats.index import Page
from streamloader.order.streamed import Piece
from streamloader.runtime.tasks import map_limited
from streamloader.sources.index.shard_index import ShardIndex
from streamloader.sources.shards.stream.shard_bytes import TURN_BYTES
from streamloader.sources.shards.stream.shard_stream import Place, ShardStream
from streamloader.storage.files import File, read

PORTION_BYTES = TURN_BYTES
_READS_AHEAD = 4

# A sample's key, and the offset and size of each of its members.
Places = tuple[bytes, dict[str, tuple[int, int]]]


@dataclass(frozen=True)
class Portion:
    samples: list[tuple[bytes, dict[str, bytes]]]  # keys, and members by extension
    faults: list[str]
    position: int | None  # how far into the file it reaches; None if the file is compressed
    last: bool
    ignored: str = ""  # members so far that belong to no sample, in words


async def streamed(shard: File, ahead: int = _READS_AHEAD) -> AsyncGenerator[Portion, None]:
    stream = ShardStream(shard, Piece(0), Place(), lambda _: True, skip=True, depth=ahead)
    try:
        last = False
        while not last:
            turn = await stream.turn()
            samples = [
                (sample.key, {name: b"".join(parts) for name, parts in sample.contents.items()})
                for sample in turn.samples
                if not sample.fault
            ]
            faults = [f"{shard.url} {sample.fault}." for sample in turn.samples if sample.fault]
            last, position = turn.place is None, turn.place.start if turn.place else shard.size
            yield Portion(
                samples,
                [*faults, *map(str, turn.damage)],
                None if stream.compressed else position,
                last,
                stream.ignored,
            )
    finally:
        await stream.close()


async def by_index(shard: File, index: ShardIndex) -> AsyncGenerator[Portion, None]:
    summary = index.summary
    some: list[Places] = []
    size = 0
    async for sample in places(index):
        some.append(sample)
        size += sum(length for _, length in sample[1].values())
        if size >= PORTION_BYTES:
            yield Portion(await _fetched(shard, some), [], None, False)
            some, size = [], 0
    faults = [f"{shard.url} {fault}." for fault in summary.faults]
    yield Portion(await _fetched(shard, some), faults, shard.size, True, summary.ignored)


async def places(index: ShardIndex) -> AsyncGenerator[Places, None]:
    for number in range(len(index.summary.page_ends)):
        for sample in _rows(await index.page(number), index.summary.extensions):
            yield sample


def _rows(page: Page, extensions: tuple[str, ...]) -> Iterator[Places]:
    members = np.stack([page.extensions, page.offsets, page.sizes], axis=1)
    for key, own in zip(page.keys, np.split(members, np.cumsum(page.counts)), strict=False):
        yield key, {extensions[code]: (offset, size) for code, offset, size in own.tolist()}


async def _fetched(shard: File, samples: list[Places]) -> list[tuple[bytes, dict[str, bytes]]]:
    """Members that lie close together share a read."""
    runs: list[list[tuple[int, int]]] = []
    for span in sorted({span for _, members in samples for span in members.values()}):
        if runs and span[0] - runs[-1][0][0] < PORTION_BYTES:
            runs[-1].append(span)
        else:
            runs.append([span])
    contents: dict[tuple[int, int], bytes] = {}

    async def fetch(run: list[tuple[int, int]]) -> None:
        start = run[0][0]
        data = memoryview(await read(shard, start, sum(run[-1]) - start))
        contents.update({(at, size): bytes(data[at - start :][:size]) for at, size in run})

    await map_limited(fetch, runs, _READS_AHEAD)
    return [(key, {name: contents[s] for name, s in members.items()}) for key, members in samples]
