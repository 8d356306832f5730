"""Indexes plain JSONL files, and finds their lines by number."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from streamloader.formats import index
from streamloader.formats.archives.compression import CompressionError
from streamloader.formats.jsonl.lines import NotLines, Part, Splitter, extended
from streamloader.order.hashing import Ints
from streamloader.reading.fetch import Located
from streamloader.runtime.quantities import readable_bytes
from streamloader.runtime.tasks import on_thread
from streamloader.sources import whole_files
from streamloader.sources.catalog import catalog_source
from streamloader.sources.damage import ShardDamage, judge
from streamloader.sources.index import index_cache
from streamloader.sources.index.catalog import IndexCatalog
from streamloader.sources.index.scan import NotIndexable, require_seekable
from streamloader.sources.index.shard_index import ShardIndex
from streamloader.sources.key_runs import KeyRun, Keys, numbered_runs, runs_in_files
from streamloader.sources.shards import finding, modes
from streamloader.sources.shards.stream.shard_bytes import Depth, ShardBytes
from streamloader.sources.source import Context, Source
from streamloader.storage.files import File, read

from . import names
from .columns import LINE, Columns, blank_details

_DEPTH = Depth(8)
_KEY_READ_BYTES = 2**21


async def open_indexed(
    files: Sequence[File], columns: Columns, counts: modes.Counts, insist: bool, context: Context
) -> Source:
    """The indexed source, or `NotIndexable`. With `insist`, remote files may be of any size."""
    stores = context.stores
    if packed := next((file for file in files if names.is_compressed(file.url)), None):
        raise _compressed(packed)
    require_seekable(files)
    await stores.describe(files)
    require_seekable(files)
    remote = sum(file.size for file in files if file.remote)
    if remote > modes.MAX_SCANNED_BYTES and not insist:
        raise NotIndexable(
            f"indexing would read {readable_bytes(remote)} of remote files",
            "For a better shuffle, a length and elastic resume, pass index=True.",
        )
    stores.choose_access(files)  # first, so that a scan fills the disk cache
    indexes = await index_cache.indexes(files, [scan_lines] * len(files), context.shows_progress)
    stated: Sequence[int | None] = [None] * len(files)
    if counts is not None:
        stated = (await finding.stated_counts(stores, files, counts)).tolist()
    found = [
        ShardDamage(file.url, file.size, entry.samples, entry.faults, entry.broken_at, count)
        for file, entry, count in zip(files, (one.entry for one in indexes), stated, strict=True)
    ]
    damage = judge(context, found)
    catalog = _Catalog(files, indexes, columns)
    catalog.extensions = columns.learn(await catalog.first_line())
    return catalog_source(catalog, context, "the files can be scanned", damage, parse=columns.parse)


def _compressed(file: File) -> NotIndexable:
    return NotIndexable(f"{file.url} is compressed", "Plain files can be indexed.")


async def scan_lines(file: File, advance: Callable[[int], None]) -> bytes:
    """The index of a described file. Its digest rests on every byte."""
    source, splitter = ShardBytes(file, _DEPTH), Splitter()
    found, checksum, damage = [np.empty((3, 0), np.int64)], 0, ""

    def split(part: Part) -> None:
        nonlocal checksum
        checksum, base = extended(checksum, part), splitter.start
        lines = splitter.feed([part], is_last=splitter.position + len(part) == file.size)
        found.append(np.stack([lines.starts + base, lines.sizes, lines.blanks]))

    try:
        async with contextlib.aclosing(source.parts()) as parts:
            async for part in parts:
                if source.compressed:
                    break
                await on_thread(split, part, abandon=True)
                advance(len(part))
    except NotLines as error:
        damage = str(error)
    except CompressionError:
        pass
    if source.compressed:
        raise _compressed(file)

    def encode() -> bytes:
        lines = np.concatenate(found, axis=1)
        return index.encode_lines(lines, file.size, f"{checksum:08x}", damage, splitter.start)

    return await on_thread(encode, abandon=True)


class _Catalog(IndexCatalog):
    """The catalog of lines."""

    def __init__(
        self, files: Sequence[File], indexes: Sequence[ShardIndex], columns: Columns
    ) -> None:
        async def open_index(number: int) -> ShardIndex:
            return indexes[number]

        super().__init__(files, [one.entry for one in indexes], open_index, (LINE,))
        self.identity["files"] = self.identity.pop("shards")
        self._columns, self._stems = columns, [names.stem(file.url) for file in files]

    async def locate(self, numbers: Ints) -> Located:
        located = await super().locate(numbers)
        samples, within = located.samples, numbers - self._starts[located.file]
        if (samples.key != b"0").any():
            samples.detail[:] = blank_details(samples.key.astype(np.int64))
        keys = whole_files.numbered_keys(self._stems, located.file, within)
        return replace(located, samples=replace(samples, key=keys))

    def key_runs(self) -> Iterable[KeyRun]:
        if self._columns.key is None:
            return numbered_runs(self.files, self._starts, self._stems)
        return runs_in_files(self.files, self._starts, self._keys_in_column)

    async def first_line(self) -> bytes:
        located = await self.locate(np.zeros(1, np.int64))
        offset, size = (int(column[0]) for column in located.samples.column(LINE))
        return bytes(await read(self.files[int(located.file[0])], offset, size))

    async def _keys_in_column(self, file: int, start: int, stop: int) -> Keys:
        """Reads the lines, some at a time."""
        samples = (await self.locate(self._starts[file] + np.arange(start, stop))).samples
        offsets, sizes = samples.column(LINE)
        steps = np.flatnonzero(np.diff(offsets // _KEY_READ_BYTES)) + 1
        keys: list[bytes] = []
        for rows in np.split(np.arange(stop - start), steps):
            base, end = int(offsets[rows[0]]), int(offsets[rows[-1]] + sizes[rows[-1]])
            data = bytes(await read(self.files[file], base, end - base))
            spans = zip((offsets[rows] - base).tolist(), sizes[rows].tolist(), strict=True)
            lines = [data[at : at + size] for at, size in spans]
            keys += await on_thread(self._columns.keys, lines, samples.key[rows].tolist())
        return np.array(keys, bytes)
