"""Reads the footers of a dataset's files, once for each machine, and keeps them in its cache."""

import asyncio
import contextlib
import functools
import hashlib
import json
import logging
import os
import zlib
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streamloader.formats.parquet import chunks, footer, page_index
from streamloader.formats.parquet.summary import Summary, decode, encode
from streamloader.formats.parquet.thrift import BadParquet
from streamloader.order.hashing import Ints
from streamloader.order.indexed import BLOCK_BYTES
from streamloader.runtime import machine
from streamloader.runtime.progress import progress_bar
from streamloader.runtime.tasks import gather_or_cancel, map_limited, on_thread
from streamloader.sources.index import cache_pruning, index_cache
from streamloader.storage.errors import changed
from streamloader.storage.files import File, read
from streamloader.storage.local.store import write_atomically
from streamloader.storage.stores import Read, Stores

log = logging.getLogger("streamloader")

_OPEN_CHUNKS = 2**17  # column chunks in the footers that stay parsed, at about 1 kB each

_TAIL_BYTES = 2**14  # which mostly hold the page index too
_FILES_TOGETHER, _PARTS_AT_ONCE = 128, 4
_LONGER_AT_ONCE = 32  # footers that are longer than the tail
_BEST_PACKING = 8
_KEPT_BYTES = 2**26  # of packed footers, in all. A larger one is fetched again with its rows
_LEAST_OPEN = 16


class Footers:
    """What a dataset's files say of themselves."""

    def __init__(self, files: Sequence[File], summaries: Sequence[Summary]) -> None:
        self.summaries = summaries
        self._summary_of = dict(zip(files, summaries, strict=True))
        self._parsed: OrderedDict[File, Any] = OrderedDict()
        self._parsing: dict[File, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.most_open = most_open(self.summaries)

    @classmethod
    async def read(
        cls, files: Sequence[File], stores: Stores, shows_progress: bool | None
    ) -> "Footers":
        """Of described files. Of the ranks of one machine, the first fetches and the rest wait."""
        if not all(file.version for file in files):  # a change could not be told
            return cls(files, await _fetch_all(files, stores, shows_progress))
        path = await on_thread(_cache_path, files, abandon=True)
        if not (summaries := await on_thread(_load, path, abandon=True)):
            async with index_cache.lock(path.with_suffix(".lock")):
                if not (summaries := await on_thread(_load, path, abandon=True)):
                    summaries = await _fetch_all(files, stores, shows_progress)
                    await on_thread(_save, path, summaries)
        return cls(files, summaries)

    async def metadata(self, file: File) -> Any:
        """pyarrow's `FileMetaData` of a sound file."""
        async with self._parsing[file]:
            if file not in self._parsed:
                summary = self._summary_of[file]
                packed = summary.footer
                start = file.size - summary.footer_size
                content = zlib.decompress(packed) if packed else bytes(await read(file, start))
                if footer.digest(content) != summary.digest:
                    raise changed(file.url, "its footer is another")
                self._parsed[file] = await on_thread(footer.parse, content)
                if len(self._parsed) > 2 * self.most_open:
                    self._parsed.popitem(last=False)
            self._parsed.move_to_end(file)
            return self._parsed[file]


def most_open(summaries: Sequence[Summary]) -> int:
    """How many files are read from at once. The order rests on it."""
    most = max(len(summary.rows) * len(summary.leaf_bytes) for summary in summaries)
    return max(_OPEN_CHUNKS // max(most, 1), _LEAST_OPEN)


async def _fetch_all(
    files: Sequence[File], stores: Stores, shows_progress: bool | None
) -> list[Summary]:
    """The ends of many files are read together, and then more of the few that need it."""
    longer, one_thread = asyncio.Semaphore(_LONGER_AT_ONCE), asyncio.Lock()
    summary = functools.partial(_summary, _KEPT_BYTES // len(files), footer.Schemas())

    async def complete(file: File, tail: bytes, found: Summary | int) -> Summary:
        while isinstance(found, int):
            async with longer:
                more = bytes(await read(file, file.size - found, found - len(tail)))
                found = await on_thread(summary, file, tail := more + tail)
        advance(1)
        return found

    async def fetch(some: Sequence[File]) -> list[Summary]:
        ends = [(file, bytearray(min(file.size, _TAIL_BYTES))) for file in some]
        reads = [Read(file, file.size - len(end), memoryview(end)) for file, end in ends if end]
        await stores.read(reads, in_place=False)
        tails = [bytes(end) for _, end in ends]
        async with one_thread:  # since more would only contend for the GIL
            found: list[Any] = await on_thread(list, map(summary, some, tails))
        advance(sum(isinstance(one, Summary) for one in found))
        short = [n for n, one in enumerate(found) if isinstance(one, int)]
        rest = await gather_or_cancel(complete(some[n], tails[n], found[n]) for n in short)
        for n, one in zip(short, rest, strict=True):
            found[n] = one
        return found

    parts = [files[at : at + _FILES_TOGETHER] for at in range(0, len(files), _FILES_TOGETHER)]
    with progress_bar("Reading footers", len(files), shows_progress, in_bytes=False) as advance:
        every = await map_limited(fetch, parts, _PARTS_AT_ONCE)
    return [one for part in every for one in part]


def _summary(most: int, schemas: footer.Schemas, file: File, tail: bytes) -> Summary | int:
    """A file's summary, or how long a `tail` that takes. It keeps a footer of `most` bytes."""
    try:
        if (size := footer.footer_size(tail, file.size)) > len(tail):
            return size
        metadata, summary = footer.summarise(content := tail[-size:], schemas)
    except BadParquet as error:
        return Summary(fault=str(error))
    if (leaf := summary.media) is not None:
        try:
            spans = page_index.index_spans(content, leaf)
            needed = file.size - min(offset for offset, _ in spans)
            if not size <= needed <= min(size + _KEPT_BYTES, file.size):
                raise BadParquet("has a damaged page index")
            if needed > len(tail):
                return needed
            indexes = [tail[offset - file.size :][:length] for offset, length in spans]
            summary.runs = _runs(metadata, leaf, indexes, file.size)
        except BadParquet:  # pyarrow needs no page index
            summary.media = None
    packed = zlib.compress(content, 1) if file.remote and size <= _BEST_PACKING * most else b""
    summary.footer = packed if len(packed) <= most else b""
    return summary


def _runs(metadata: Any, leaf: int, indexes: Sequence[bytes], file_size: int) -> Ints:
    """The runs of pages of a whole file, with rows counted from its start."""
    runs, first = [], 0
    for number, index in enumerate(indexes):
        if rows := (group := metadata.row_group(number)).num_rows:
            if not 0 < (chunk := chunks.span(group.column(leaf)))[0] <= file_size - chunk[1]:
                raise BadParquet("has a column that lies outside it")
            found = page_index.page_runs(index, chunk, rows, BLOCK_BYTES)
            runs += [[offset, size, first + row] for offset, size, row in found]
            first += rows
    return np.array(runs, np.int64).ravel()


def _cache_path(files: Sequence[File]) -> Path:
    """A local file's date can be kept through a write, but its time of change cannot."""
    facts = [
        (file.identity, file.size, file.version, 0 if file.remote else _changed_at(file.url))
        for file in files
    ]
    name = hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:40]
    return machine.cache_folder() / "footers-v1" / f"{name}{cache_pruning.FOOTERS}"


def _changed_at(path: str) -> int:
    with contextlib.suppress(OSError):  # which reading it will report
        return os.stat(path).st_ctime_ns
    return 0


def _load(path: Path) -> list[Summary]:
    """None, if the file is missing or spoilt."""
    with contextlib.suppress(OSError):
        cache_pruning.note_use(path, path.stat())
        return decode(path.read_bytes())
    return []


def _save(path: Path, summaries: Sequence[Summary]) -> None:
    try:
        write_atomically(path, encode(summaries))
        cache_pruning.remove_unused(path.parent)
    except OSError as error:
        log.warning(
            "Parquet footers cannot be kept (%s), so each run reads them again. "
            "Point XDG_CACHE_HOME at a folder that can be written.",
            error,
        )
