"""Builds the index of a TFRecord file, by a scan or from DALI's, in the format of a shard's."""

from collections.abc import Callable, Sequence

from streamloader.formats import index
from streamloader.formats.records import deflate, tfrecord
from streamloader.runtime.errors import DataError
from streamloader.runtime.tasks import map_limited, on_thread
from streamloader.sources import whole_files
from streamloader.sources.index import dali_index, sidecars
from streamloader.sources.index.index_cache import Builder
from streamloader.sources.index.shard_index import edges
from streamloader.storage.files import BlockingReader, File, read
from streamloader.storage.stores import Stores

from .compressed_scan import CompressedScan

# Among large records a local scan hops from length to length. Otherwise it reads straight through.
_HOP_FROM = 2**14
_LOCAL_BYTES = 2**18
_REMOTE_BYTES = 2**24
_READS_PER_JOB = 256


async def builders(
    stores: Stores, files: Sequence[File], locations: Sequence[str] | None
) -> list[Builder]:
    """What builds each file's index: from DALI's, at `locations` or beside it, or by a scan."""
    if locations is not None:
        given = await stores.find(locations, (".idx", ".index"))
        if len(given) != len(files):
            raise ValueError(f"index names {len(given):,} files, for {len(files):,} of records.")
        await stores.describe(given)
        return [_from_dali(idx, unasked=False) for idx in given]

    async def look(file: File) -> Builder:
        # A local scan is cheap, and sees damage that DALI's index would hide.
        name = file.url.rpartition("/")[2]
        for stem in dict.fromkeys([name, name.rpartition(".")[0] or name]) if file.remote else ():
            if idx := await sidecars.sidecar(stores, file, f"{stem}.idx"):
                return _from_dali(idx, unasked=True)
        return scan_records

    return await map_limited(look, files, whole_files.AT_ONCE)


async def scan_records(file: File, advance: Callable[[int], None]) -> bytes:
    try:
        if kind := await _compression(file):
            await (scan := CompressedScan(file, kind)).run(advance)
            found = scan.scanner.bounds, scan.size, scan.edges, scan.scanner.damage, scan.packing
            return await on_thread(index.encode_records, *found, abandon=True)
        scanner = await _scan_plain(file, advance)
    except tfrecord.BadRecord as error:
        raise DataError(f"{file.url} {error}.") from None
    return await _encoded(file, scanner.bounds, scanner.damage)


async def _compression(file: File) -> str | None:
    """Told by content. A record's length may look like a header, but has a checksum."""
    head = bytes(await read(file, 0, tfrecord.HEAD_BYTES))
    return None if tfrecord.record_size(head) else deflate.wrapper(head)


async def _scan_plain(file: File, advance: Callable[[int], None]) -> tfrecord.Scanner:
    scanner = tfrecord.Scanner()

    def is_done() -> bool:
        return bool(scanner.damage) or scanner.position + tfrecord.HEAD_BYTES > file.size

    def read_some(opened: BlockingReader) -> None:
        with opened() as read_into:
            for _ in range(_READS_PER_JOB):
                at = scanner.position
                length = tfrecord.HEAD_BYTES if at > len(scanner) * _HOP_FROM else _LOCAL_BYTES
                read_into(at, memoryview(data := bytearray(min(length, file.size - at))))
                scanner.scan(bytes(data), at)
                if is_done():
                    break

    while not is_done():
        before = scanner.position
        if opened := file.blocking_reader():
            await on_thread(read_some, opened, abandon=True)
        else:
            data = bytes(await read(file, before, _REMOTE_BYTES))
            await on_thread(scanner.scan, data, before, abandon=True)
        advance((file.size if is_done() else scanner.position) - before)
    scanner.finish(file.size)
    return scanner


def _from_dali(idx: File, unasked: bool) -> Builder:
    async def records_from_dali(file: File) -> bytes:
        if await _compression(file):  # only a scan finds the restarts
            return await scan_records(file, lambda _: None)
        content = await sidecars.content(idx)
        bounds = await on_thread(tfrecord.parse_index, content, file.size, abandon=True)
        for start, end in (bounds[:2], bounds[-2:]) if file.size else ():
            head = await read(file, start, tfrecord.HEAD_BYTES)
            if tfrecord.record_size(bytes(head)) != end - start:
                raise tfrecord.BadRecord(f"does not describe {file.url}")
        return await _encoded(file, bounds, "")

    return dali_index.or_scan(idx, unasked, records_from_dali, tfrecord.BadRecord, scan_records)


async def _encoded(file: File, bounds: Sequence[int], damage: str) -> bytes:
    hashed = await edges(file, bounds[max(len(bounds) - 2, 0)])
    return await on_thread(index.encode_records, bounds, file.size, hashed, damage, abandon=True)
