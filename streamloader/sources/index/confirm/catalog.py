"""The catalog of indexed tars, which believes an index only as far as the shard's headers agree."""

import functools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streamloader.formats.archives.tar import BLOCK
from streamloader.formats.manifest import Entry
from streamloader.order.hashing import Ints
from streamloader.reading.fetch import Located
from streamloader.runtime import machine
from streamloader.runtime.tasks import gather_or_cancel, map_limited, on_thread
from streamloader.samples.table import MISSING, Detail, Samples, Selector
from streamloader.sources.index.catalog import IndexCatalog, Rows
from streamloader.sources.index.shard_index import ShardIndex
from streamloader.storage.files import File

from . import headers, indirect
from .rescans import Rescans

_BYTES_PER_THREAD = 2**28  # of mapped samples, each of whose headers may cost a page fault
_MOST_THREADS = 4
_UNKNOWN_NAME_BYTES = 512  # the longest to expect of a name that the index lacks


class TarCatalog(IndexCatalog):
    """The `Catalog` of tars, whose samples are confirmed once they are fetched.

    Args:
        check_ends: Called for each shard whose last sample is read. One rank does so in a pass.
    """

    def __init__(
        self,
        files: Sequence[File],
        entries: Sequence[Entry],
        open_index: Callable[[int], Awaitable[ShardIndex]],
        selectors: tuple[Selector, ...] | None,
        rescans: Rescans,
        check_ends: Callable[[int], Awaitable[None]] | None,
    ) -> None:
        last_headers = self._last_headers = np.zeros(len(files), np.int64)

        async def opened(number: int) -> ShardIndex:
            index = await open_index(number)
            last_headers[number] = min(index.summary.last_header, index.summary.shard_size - BLOCK)
            return index

        super().__init__(files, entries, opened, selectors)
        self._rescans, self._check_ends = rescans, check_ends
        self._nameless = np.zeros(len(files), bool)
        self._nameless[list(rescans.nameless)] = True
        names = [name.encode(errors="surrogateescape") for one in self._selectors for name in one]
        self._longest_extension = max(map(len, names), default=0)
        self._is_ascii = b"".join(names).isascii()

    async def locate(self, numbers: Ints) -> Located:
        located, slices = await self._locate(numbers)
        if self._check_ends:
            ended = located.file[numbers + 1 == self._starts[located.file + 1]]
            await map_limited(self._check_ends, ended.tolist(), at_once=32)
        samples, tables = located.samples, {table for table, _, _ in slices}
        keys = samples.key.astype("S", copy=False)
        longest = max(table.width for table in tables) + self._longest_extension
        if self._rescans.nameless:
            keys, longest = np.where(self._nameless[located.file], b"", keys), _UNKNOWN_NAME_BYTES
        is_indirect = any(table.own_headers is not None for table in tables)
        if is_indirect:  # a link's target has a name of its own
            longest = max(longest, _UNKNOWN_NAME_BYTES)
        lead = headers.lead(longest, self._is_ascii and all(table.is_ascii for table in tables))
        listed = headers.Listed(samples.offset, keys, self._last_headers[located.file], lead)
        if is_indirect:
            samples = _with_own_headers(samples, slices)
        confirm = functools.partial(self._confirm, listed, located.file)
        return Located(samples, located.file, margins=(lead, BLOCK), confirm=confirm)

    async def _confirm(
        self, listed: headers.Listed, shards: Ints, samples: Samples, rows: slice
    ) -> Samples:
        """The fetched `rows`, with a fault on each that damage has reached. Raises if stale."""
        listed, shards = listed[rows], shards[rows]
        count = min(len(samples) * self.size // self.length // _BYTES_PER_THREAD, _MOST_THREADS)
        if count < 2 or (count := min(count, machine.cores())) < 2:
            samples, doubts = await on_thread(_checked, samples, listed)
        else:
            step = -(-len(samples) // count)
            parts = await gather_or_cancel(
                on_thread(_checked, samples[at : at + step], listed[at : at + step])
                for at in range(0, len(samples), step)
            )
            samples = Samples.joined([some for some, _ in parts])
            doubts = np.concatenate([some for _, some in parts])
        if 1 not in doubts.tobytes():
            return samples
        in_doubt = doubts.any(axis=1)
        numbers = np.unique(shards[in_doubt]).tolist()
        damages = await map_limited(self._rescans.damage, numbers, at_once=8)
        size, detail = samples.size.copy(), samples.detail.copy()
        for number, damage in zip(numbers, damages, strict=True):
            for row in np.flatnonzero(in_doubt & (shards == number)).tolist() if damage else ():
                place = int(listed.shard_offsets[row, doubts[row].argmax()])
                problem = f"its member at byte {place:,} is lost, as the shard {damage}."
                size[row], detail[row] = MISSING, Detail(fault=samples.error(row, problem))
        return replace(samples, size=size, detail=detail)


def _with_own_headers(samples: Samples, slices: list[Rows]) -> Samples:
    """Gives each column a second one, in which indirect members' own headers are fetched."""
    spans = np.full((len(samples), 2, len(samples.selectors)), MISSING, np.int64)
    row = 0
    for table, first, stop in slices:
        if table.own_headers is not None:
            spans[row : row + stop - first] = table.own_headers[first:stop]
        row += stop - first
    spans[:, 1][samples.size == MISSING] = MISSING
    offset, size = np.hstack([samples.offset, spans[:, 0]]), np.hstack([samples.size, spans[:, 1]])
    return replace(samples, selectors=samples.selectors * 2, offset=offset, size=size)


def _checked(fetched: Samples, listed: headers.Listed) -> tuple[Samples, NDArray[np.bool_]]:
    """The samples as they are to be delivered, and which members are in doubt. It blocks."""
    count = listed.shard_offsets.shape[1]
    if len(fetched.selectors) == count:
        samples, doubts = fetched, headers.doubted(fetched, listed)
    else:
        samples, own = (
            replace(
                fetched,
                selectors=fetched.selectors[half],
                offset=fetched.offset[:, half],
                size=fetched.size[:, half],
            )
            for half in (slice(count), slice(count, None))
        )
        direct = replace(samples, size=np.where(own.size > 0, MISSING, samples.size))
        doubts = headers.doubted(direct, listed)
        samples = indirect.resolved(samples, own, listed, doubts)
    return samples, doubts
