"""One shard's samples, with all their members, in either of the ways that a loader reads them."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from streamloader.formats.archives import tar
from streamloader.formats.archives.parts import joined_parts
from streamloader.formats.index import Span
from streamloader.order.streamed import Piece
from streamloader.reading import fetch
from streamloader.reading.buffers import BufferPool, FetchBuffers
from streamloader.sources.index.shard_index import ShardIndex
from streamloader.sources.shards.stream.shard_bytes import BLOCK_BYTES, Depth
from streamloader.sources.shards.stream.shard_cursor import ShardCursor
from streamloader.sources.shards.stream.shard_stream import ShardStream
from streamloader.storage.files import File
from streamloader.storage.stores import Stores

PORTION_BYTES = BLOCK_BYTES
_READS_AHEAD = 4
_BUFFER_BYTES = 2**22

Sample = tuple[bytes, dict[str, bytes]]  # its key, and its members by extension
Listed = tuple[bytes, dict[str, Span]]  # its key, and where its members lie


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
    stream = ShardStream(shard, Piece(0), ShardCursor(), lambda _: True, True, Depth(ahead))
    try:
        last = False
        while not last:
            block = await stream.next_block()
            samples = [
                (sample.key, {name: joined_parts(parts) for name, parts in sample.contents.items()})
                for sample in block.singles
                if not sample.fault
            ]
            faults = [f"{shard.url} {sample.fault}." for sample in block.singles if sample.fault]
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

        async def portion(samples: list[Listed]) -> Portion:
            spans = [_stored(span) for _, members in samples for span in members.values()]
            contents = iter(await fetch.contents(shard, spans, stores, buffers))
            made = Portion([], [], None, False)
            for key, members in samples:
                found = {name: next(contents) for name in members}
                try:
                    found |= {n: _filled(found[n]) for n, span in members.items() if span.is_sparse}
                    made.samples.append((key, found))
                except tar.TarError as error:
                    made.faults.append(f"{shard.url} {error}, in sample {tar.shown(key)}.")
            return made

        async for sample in listed(index):
            some.append(sample)
            # A sparse member may be of any size.
            size += sum(PORTION_BYTES if s.is_sparse else s.size for s in sample[1].values())
            if size >= PORTION_BYTES:
                yield await portion(some)
                some, size = [], 0
        last = await portion(some)
        faults = [f"{shard.url} {fault}." for fault in summary.faults]
        yield Portion(last.samples, last.faults + faults, shard.size, True, summary.ignored)


def _stored(span: Span) -> tuple[int, int]:
    """The offset and size of a member's bytes, with the map before those of a sparse one."""
    start = span.headers[0] if span.headers and span.is_sparse else span.offset
    return start, span.offset + span.size - start


def _filled(stored: bytes) -> bytes:
    member = next(tar.TarScanner().scan(stored, 0), None)
    if member and member.holes and member.holes.size > tar.MAX_SAMPLE_BYTES:
        raise tar.TarError("has a sparse member that is over the limit of 4 GiB")
    return tar.sparse_content(stored)


async def listed(index: ShardIndex) -> AsyncGenerator[Listed, None]:
    """Each sample that an index lists, without reading the shard."""
    for number in range(len(index.summary.page_ends)):
        for sample in (await index.page(number)).samples(index.summary.extensions):
            yield sample
