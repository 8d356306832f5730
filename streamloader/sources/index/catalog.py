"""Finds samples in indexed files, loading index pages as the order reaches them."""

import hashlib
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamloader.formats.archives.tar import MAX_SAMPLE_BYTES
from streamloader.formats.index import PAGE_SAMPLES, Page
from streamloader.formats.manifest import Entry
from streamloader.order.hashing import Ints
from streamloader.reading.fetch import Located
from streamloader.runtime.errors import DataError
from streamloader.runtime.tasks import map_limited
from streamloader.samples.projection import FEWER_COLUMNS
from streamloader.samples.table import MISSING, Detail, Objects, Samples, Selector, lacking
from streamloader.sources.key_runs import KeyRun, Keys, runs_in_files
from streamloader.storage.files import File

from .shard_index import ShardIndex

PAGE_CACHE_BYTES = 2**28
MAX_RAW_COLUMNS = 1024

_PAGE_BITS = 32
_WIDEST_KEYS = 128  # bytes, beyond which one long key would swell all that it travels with


@dataclass(frozen=True, eq=False)
class Table:
    """A page, cut down to the wanted members. As bytes, whose short slices are quicker to join."""

    spans: bytes  # numbers, by [sample, offset or size, selector]
    keys: bytes  # padded with zeros to `width`
    width: int
    is_ascii: bool
    notes: Objects | None
    own_headers: Ints | None  # laid out as `spans`, if any member is indirect

    @classmethod
    def of(
        cls, page: Page, spans: NDArray[Any], notes: Objects | None = None, own: Ints | None = None
    ) -> "Table":
        keys, is_ascii = page.key_array(), page.joined_keys.isascii()
        return cls(spans.tobytes(), keys.tobytes(), keys.itemsize, is_ascii, notes, own)

    @property
    def size(self) -> int:
        own = 0 if self.own_headers is None else self.own_headers.nbytes
        return len(self.spans) + len(self.keys) + 8 * len(self.keys) // self.width + own + 512


Rows = tuple[Table, int, int]  # a table, and the first and the stop of some of its rows


class IndexCatalog:
    """The `Catalog` of files that each have an index: tars, and TFRecord files."""

    def __init__(
        self,
        files: Sequence[File],
        entries: Sequence[Entry],
        open_index: Callable[[int], Awaitable[ShardIndex]],
        selectors: tuple[Selector, ...] | None,
    ) -> None:
        self.files, self._open_index = files, open_index
        self._starts = np.fromiter(accumulate((e.samples for e in entries), initial=0), np.int64)
        self._urls = np.fromiter((file.url for file in files), object, len(files))
        self.length = int(self._starts[-1])
        self.size = sum(entry.size for entry in entries)
        # Entries share these, and hashing each anew would take shards times extensions.
        kinds = {id(entry.extensions): entry.extensions for entry in entries}.values()
        self.extensions: Sequence[str] = sorted({name for kind in kinds for name in kind})
        digest = hashlib.sha256()
        for entry in entries:
            digest.update(entry.digest.encode())
        self.identity: dict[str, Any] = {
            "shards": len(files),
            "samples": self.length,
            "bytes": self.size,
            "content": digest.hexdigest()[:32],
        }
        if selectors is None and len(self.extensions) > MAX_RAW_COLUMNS:
            raise DataError(
                f"{files[0].url} and its fellows have {len(self.extensions):,} extensions, such as "
                f"{self.extensions[0]!r}, which is too many columns. A name is cut at its first "
                f"dot, so keys must have none. {FEWER_COLUMNS}"
            )
        self._selectors = selectors or tuple((extension,) for extension in self.extensions)
        # The narrower type halves the pages, whose fresh memory is much of what they cost.
        self._number = np.dtype(np.int32 if all(e.size < 2**31 for e in entries) else np.int64)
        self._wants_notes = selectors is not None
        self._tables: OrderedDict[int, Table] = OrderedDict()
        self._cached_bytes = 0

    async def locate(self, numbers: Ints) -> Located:
        return (await self._locate(numbers))[0]

    def key_runs(self) -> Iterable[KeyRun]:
        async def keys(shard: int, start: int, stop: int) -> Keys:
            index = await self._open_index(shard)
            return await index.keys(range(start // PAGE_SAMPLES, -(-stop // PAGE_SAMPLES)))

        return runs_in_files(self.files, self._starts, keys)

    async def size_of(self, numbers: Ints) -> int:
        shards = np.searchsorted(self._starts, numbers, side="right") - 1
        pages, rows = np.divmod(numbers - self._starts[shards], PAGE_SAMPLES)

        async def in_page(place: tuple[int, int]) -> int:
            page = await (await self._open_index(place[0])).page(place[1])
            ends = np.append(0, page.sizes.cumsum())[page.counts.cumsum()]
            mine = rows[(shards == place[0]) & (pages == place[1])]
            return int(np.diff(ends, prepend=0)[mine].sum())

        places = sorted(set(zip(shards.tolist(), pages.tolist(), strict=True)))
        return sum(await map_limited(in_page, places, at_once=32))

    async def _locate(self, numbers: Ints) -> tuple[Located, list[Rows]]:
        shards = np.searchsorted(self._starts, numbers, side="right") - 1
        pages, rows = np.divmod(numbers - self._starts[shards], PAGE_SAMPLES)
        pages += shards << _PAGE_BITS
        breaks = np.flatnonzero(np.diff(pages) | (np.diff(rows) - 1)) + 1
        starts = np.concatenate([[0], breaks])
        wanted, firsts = pages[starts].tolist(), rows[starts]
        stops = firsts + np.diff(starts, append=len(numbers))
        tables = await self._load(set(wanted))
        slices = list(
            zip(map(tables.__getitem__, wanted), firsts.tolist(), stops.tolist(), strict=True)
        )

        count, step = len(numbers), 2 * self._number.itemsize * len(self._selectors)
        content = b"".join(
            [table.spans[first * step : stop * step] for table, first, stop in slices]
        )
        spans = np.frombuffer(content, self._number).reshape(count, 2, len(self._selectors))
        detail = np.empty(count, object)
        if any(table.notes is not None for table in tables.values()):
            for start, (table, first, stop) in zip(starts.tolist(), slices, strict=True):
                if table.notes is not None:
                    detail[start : start + stop - first] = table.notes[first:stop]
        samples = Samples(
            self._selectors,
            buffer=np.empty(count, object),
            offset=spans[:, 0].astype(np.int64),
            size=spans[:, 1].astype(np.int64),
            key=_keys(slices, {table.width for table in tables.values()}),
            url=self._urls.take(shards),
            detail=detail,
            seed=np.zeros(count, np.uint64),
        )
        if int(samples.size.max(initial=0)) * len(self._selectors) > MAX_SAMPLE_BYTES:
            refuse_oversized(samples)
        return Located(samples, shards), slices

    async def _load(self, pages: set[int]) -> dict[int, Table]:
        async def load(page: int) -> None:
            index = await self._open_index(page >> _PAGE_BITS)
            content = await index.page(page % 2**_PAGE_BITS)
            tables[page] = table = self._table(content, index.summary.extensions)
            if page not in self._tables:
                self._tables[page] = table
                self._cached_bytes += table.size

        tables = {page: self._tables[page] for page in pages if page in self._tables}
        for page in tables:
            self._tables.move_to_end(page)
        if len(tables) < len(pages):
            await map_limited(load, sorted(pages - tables.keys()), at_once=32)
            while self._cached_bytes > PAGE_CACHE_BYTES:
                self._cached_bytes -= self._tables.popitem(last=False)[1].size
        return tables

    def _table(self, page: Page, extensions: tuple[str, ...]) -> Table:
        if not len(page.indirect) and (spans := self._regular(page, extensions)) is not None:
            return Table.of(page, spans.astype(self._number))
        count = len(page.counts)
        owners = np.repeat(np.arange(count), page.counts)
        members = np.full((count, len(self._selectors)), -1)  # each one's number in the page
        for column, selector in enumerate(self._selectors):
            for extension in reversed(selector):
                if extension in extensions:
                    chosen = np.flatnonzero(page.extensions == extensions.index(extension))
                    members[owners[chosen], column] = chosen
        offsets, sizes = np.append(page.offsets, 0), np.append(page.sizes, MISSING)
        spans = np.stack([offsets[members], sizes[members]], axis=1)
        notes = own = None
        if len(page.indirect):
            headers = np.full((len(offsets), 2), MISSING)
            headers[page.indirect[:, 0]] = page.indirect[:, 1:]
            own = headers[members].swapaxes(1, 2)
        if self._wants_notes and (missing := spans[:, 1] == MISSING).any():
            notes = np.empty(count, object)
            codes = np.split(page.extensions, np.cumsum(page.counts))
            for row in np.flatnonzero(missing.any(axis=1)).tolist():
                notes[row] = lacking([extensions[code] for code in codes[row].tolist()])
        return Table.of(page, spans.astype(self._number), notes, own)

    def _regular(self, page: Page, extensions: tuple[str, ...]) -> Ints | None:
        """The spans, in a few steps, where all samples have the same members and lack none."""
        count, each = len(page.counts), int(page.counts[0])
        for array, length in ((page.counts, 1), (page.extensions, each)):
            if array.tobytes() != array[:length].tobytes() * count:
                return None
        had = {extensions[code]: at for at, code in enumerate(page.extensions[:each].tolist())}
        columns = [next((had[e] for e in one if e in had), -1) for one in self._selectors]
        if -1 in columns:
            return None
        both = np.concatenate([a.reshape(count, each) for a in (page.offsets, page.sizes)], axis=1)
        return both.take([columns, [each + column for column in columns]], axis=1)


def _keys(slices: list[Rows], widths: set[int]) -> NDArray[Any]:
    parts = [table.keys[first * table.width : stop * table.width] for table, first, stop in slices]
    if len(widths) == 1 and max(widths) <= _WIDEST_KEYS:
        return np.frombuffer(bytearray().join(parts), f"S{max(widths)}")
    arrays = [
        np.frombuffer(part, f"S{rows[0].width}") for part, rows in zip(parts, slices, strict=True)
    ]
    return np.concatenate(arrays, dtype=object if max(widths) > _WIDEST_KEYS else None)


def refuse_oversized(samples: Samples) -> None:
    """Puts a fault in place of each sample that is too large to hold."""
    problem = "it is over the limit of 4 GiB. Split it, or leave its large member out of fields."
    for row in np.flatnonzero(samples.size.sum(axis=1) > MAX_SAMPLE_BYTES).tolist():
        samples.detail[row], samples.size[row] = Detail(fault=samples.error(row, problem)), MISSING
