"""Builds the index of a TFRecord file, by a scan or from DALI's, in the format of a shard's."""

from collections.abc import Callable, Sequence

from streamloader.formats import index, tfrecord
from streamloader.formats.grouping import Sample
from streamloader.runtime.tasks import map_limited, on_thread
from streamloader.sources import whole_files
from streamloader.sources.index import dali_index, sidecars
from streamloader.sources.index.index_cache import Builder
from streamloader.sources.index.shard_index import edges
from streamloader.storage.files import BlockingReader, File, read
from streamloader.storage.stores import Stores

MEMBER = "record"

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
    scanner = tfrecord.Scanner(file.size)

    def read_some(opened: BlockingReader) -> None:
        with opened() as read_into:
            for _ in range(_READS_PER_JOB):
                at = scanner.position
                length = (
                    tfrecord.HEAD_BYTES if at > len(scanner.spans) * _HOP_FROM else _LOCAL_BYTES
                )
                read_into(at, memoryview(data := bytearray(min(length, file.size - at))))
                scanner.scan(bytes(data))
                if scanner.done:
                    break

    while not scanner.done:
        before = scanner.position
        if opened := file.blocking_reader():
            await on_thread(read_some, opened, abandon=True)
        else:
            await on_thread(
                scanner.scan, bytes(await read(file, before, _REMOTE_BYTES)), abandon=True
            )
        advance(scanner.position - before)
    return await _encoded(file, scanner.spans, [scanner.damage] if scanner.damage else [])


def _from_dali(idx: File, unasked: bool) -> Builder:
    async def records_from_dali(file: File) -> bytes:
        spans = await on_thread(
            tfrecord.parse_index, await sidecars.content(idx), file.size, abandon=True
        )
        for offset, size in spans[:1] + spans[-1:]:
            head = await read(file, offset, tfrecord.HEAD_BYTES)
            if tfrecord.record_size(bytes(head)) != size:
                raise tfrecord.BadRecord(f"does not describe {file.url}")
        return await _encoded(file, spans, [])

    return dali_index.or_scan(idx, unasked, records_from_dali, tfrecord.BadRecord, scan_records)


async def _encoded(file: File, spans: list[tfrecord.Span], faults: list[str]) -> bytes:
    last = spans[-1][0] if spans else 0
    hashed = await edges(file, last)

    def encode() -> bytes:
        samples = [Sample(b"%d" % n, span[0], {MEMBER: span}) for n, span in enumerate(spans)]
        return index.encode(samples, file.size, last, hashed, faults)

    return await on_thread(encode, abandon=True)
