"""Uses DALI's `.idx` files in place of a scan."""

import contextlib
import logging
import os
from collections.abc import Awaitable, Callable, Sequence

from streamloader.formats import dali, index
from streamloader.formats.archives import tar
from streamloader.formats.archives.grouping import Grouper, Sample, joined
from streamloader.runtime.errors import DataError
from streamloader.runtime.tasks import map_limited, on_thread
from streamloader.storage.errors import MissingError
from streamloader.storage.files import File, read
from streamloader.storage.stores import Stores
from streamloader.storage.urls import decoded, sibling

from . import sidecars
from .index_cache import Builder
from .scan import scan
from .shard_index import ShardIndex, edges

log = logging.getLogger("streamloader")

_MAX_TAIL_BYTES = 2**21  # after the last member that the index knows
_MOST_GAPS, _GAP_BYTES = 16, 2**14  # that are searched for members, and how far


async def find(
    stores: Stores, shards: Sequence[File], locations: Sequence[str]
) -> dict[File, File]:
    """Each shard's `.idx`: at `locations`, where one must be; or else beside a remote shard."""
    if not locations:
        # A local scan is cheap, and sees damage that DALI's index would hide.
        remote = [shard for shard in shards if shard.remote]

        async def look(shard: File) -> File | None:
            return await sidecars.sidecar(stores, shard, _name(shard.url))

        if not remote or not await look(remote[0]):
            return {}
        found = await map_limited(look, remote, at_once=32)
        return {shard: idx for shard, idx in zip(remote, found, strict=True) if idx}
    if not shards:
        return {}
    if all(location.endswith(".idx") for location in locations):
        files = await stores.find(locations, (".idx",))
        if len(files) != len(shards):
            raise ValueError(f"index names {len(files):,} .idx files, for {len(shards):,} shards.")
    else:
        folder = locations[0].rstrip("/") + "/"
        names = [_name(decoded(shard.url)) for shard in shards]
        files = await stores.find([sibling(folder, n) or folder + n for n in names], (".idx",))
    try:
        await stores.describe(files)
    except MissingError as error:
        raise MissingError(
            f"index= holds no index for {shards[0].url}, or another of {len(shards):,} shards. "
            f"Run streamloader index. As for DALI's: {error}"
        ) from None
    return dict(zip(shards, files, strict=True))


def builder(idx: File, unasked: bool) -> Builder:
    """What builds a shard's index from `idx`, which the user named unless it is `unasked`."""

    async def from_dali(shard: File) -> bytes:
        if idx.size > 2 * shard.size:  # a name is in it twice at most
            raise index.BadIndex(f"is too long to describe {shard.url}")
        listed = await on_thread(
            dali.parse, await sidecars.content(idx), _stem(shard), abandon=True
        )
        last_header = await _check(shard, listed, _stem(shard))
        hashed = await edges(shard, last_header)
        samples, faults, returned = await on_thread(joined, listed, abandon=True)
        return await on_thread(
            lambda: index.encode(
                samples, shard.size, last_header, hashed, faults, returned=returned
            ),
            abandon=True,
        )

    return or_scan(idx, unasked, from_dali, index.BadIndex, scan)


def or_scan(
    idx: File,
    unasked: bool,
    convert: Callable[[File], Awaitable[bytes]],
    bad: type[Exception],
    scanner: Builder,
) -> Builder:
    """Converts `idx`. A `bad` one is an error if it was asked for, or else gives way to a scan."""

    async def build(file: File, advance: Callable[[int], None]) -> bytes:
        try:
            content = await convert(file)
        except bad as error:
            if not unasked:
                raise DataError(f"{idx.url} {error}. Make it again, or leave index= out.") from None
            log.warning("%s %s, so %s is scanned.", idx.url, error, file.url)
            return await scanner(file, advance)
        advance(file.size)
        return content

    # The name goes into the cache's key, so that a corrected .idx is read anew.
    build.__name__ = f"{convert.__name__} {idx.identity} {idx.size} {idx.version} {unasked}"
    return build


async def lacks_names(shard: File, made: ShardIndex) -> bool:
    """Whether its keys are those made up for an index of version 1.1."""
    return bool(made.summary.samples) and (await made.page(0)).keys[0] == _stem(shard) + b"/0"


def _name(url: str) -> str:
    return url.rpartition("/")[2].removesuffix(".tar") + ".idx"


def _stem(shard: File) -> bytes:
    return os.fsencode(_name(decoded(shard.url)).removesuffix(".idx"))


async def _check(shard: File, samples: list[Sample], stem: bytes) -> int:
    """Holds the index against the shard's ends and gaps, and gives the shard's last header."""
    stale = index.BadIndex(f"does not describe {shard.url}")
    spans = sorted((*span, sample.key) for sample in samples for span in sample.members.values())
    if not spans or not all(shard.size - offset - size > 0 for offset, size, _ in spans):
        raise stale
    end = -(-sum(spans[-1][:2]) // tar.BLOCK) * tar.BLOCK
    if shard.size - end > _MAX_TAIL_BYTES:
        raise stale
    try:
        for offset, size, key in (spans[0], spans[-1]):
            header = bytes(await read(shard, offset - tar.BLOCK, tar.BLOCK))
            member = next(tar.TarScanner(offset - tar.BLOCK).scan(header, offset - tar.BLOCK), None)
            # A long or foreign name is in a header further back, and version 1.1 has none.
            is_plain = key.isascii() and len(key) < 90 and not key.startswith(stem + b"/")
            if not member or member.size != size or (is_plain and not member.name.startswith(key)):
                raise stale
        tail, scanner, grouper = bytes(await read(shard, end)), tar.TarScanner(end), Grouper(False)
        last_header = spans[-1][0] - tar.BLOCK
        for member in scanner.scan(tail, end):
            grouper.add(member)
            last_header = member.offset - tar.BLOCK
        scanner.finish(shard.size, tail[scanner.position - end :])
    except tar.TarError:
        raise stale from None
    if grouper.current or await _skips_or_repeats(shard, [span[:2] for span in spans]):
        raise stale
    return last_header


async def _skips_or_repeats(shard: File, spans: list[tuple[int, int]]) -> bool:
    """Whether sorted members overlap, or have others between them, which no read would notice.

    Extended headers and folders make gaps too, but of few lengths. One of each is searched.
    """
    ends = [0] + [-(-(offset + size) // tar.BLOCK) * tar.BLOCK for offset, size in spans[:-1]]
    gaps = {offset - tar.BLOCK - end: end for end, (offset, _) in zip(ends, spans, strict=True)}

    async def holds_member(length: int) -> bool:
        start, grouper = gaps[length], Grouper(False)
        data = bytes(await read(shard, start, min(length, _GAP_BYTES)))
        with contextlib.suppress(tar.TarError):
            for member in tar.TarScanner(start).scan(data, start):
                grouper.add(member)
        return grouper.current is not None

    longest = sorted(filter(None, gaps))[-_MOST_GAPS:]
    return min(gaps) < 0 or any(await map_limited(holds_member, longest, _MOST_GAPS))
