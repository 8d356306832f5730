"""Makes samples of rows, out of the row groups and runs that hold them."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamloader.order.hashing import Hashes, Ints
from streamloader.runtime.tasks import on_thread
from streamloader.samples.gil import concatenated
from streamloader.samples.selector import Selector
from streamloader.samples.table import MISSING, Buffer, Detail, Objects, Samples
from streamloader.sources import whole_files
from streamloader.sources.key_runs import KeyRun, Keys, numbered_runs

from .columns import KEY
from .loading import Loading, Run
from .partitions import stem
from .row_group import Decoded


class Rows:
    """Lays out the samples of one dataset, and gives their keys."""

    def __init__(self, loading: Loading, selectors: tuple[Selector, ...], has_key: bool) -> None:
        self._loading, self._layout = loading, loading.layout
        self._selectors, self._has_key = selectors, has_key
        self._urls = np.array([file.url for file in loading.files], object)
        self._stems = [stem(file.url) for file in loading.files]
        # By file and member. Of two columns of media, each file has the larger read in place.
        self._is_in_place = np.array([table.reads_media() for table in loading.tables], bool)

    def samples(
        self, numbers: Ints, seeds: Hashes, groups: Mapping[int, Decoded], runs: Mapping[int, Run]
    ) -> Samples:
        """The samples with these distinct numbers, put together in sorted order. It blocks."""
        layout, count = self._layout, len(numbers)
        order = None if (np.diff(numbers) >= 0).all() else np.argsort(numbers)
        rising = numbers if order is None else numbers[order]
        selectors = (*self._selectors, KEY) if self._has_key else self._selectors
        problems: dict[int, str] = {}
        parts = _Parts.of(rising, layout.group_firsts)
        held = [groups[number] for number in parts.numbers]
        own_files, counts = layout.group_file[parts.numbers], parts.counts
        files = own_files.repeat(counts)
        table = parts.taken([group.table for group in held])
        offset, size = table[:, : len(selectors)], table[:, len(selectors) :]
        detail = parts.spread([group.details[0] for group in held])
        for group, (start, stop) in zip(held, parts.spans, strict=True):
            if len(group.details) > 1:
                detail[start:stop] = _picked(group.details, parts.rows[start:stop])
            for first, problem in group.damage:
                bad = range(start + int(parts.rows[start:stop].searchsorted(first)), stop)
                problems |= dict.fromkeys(bad, problem)
        if runs:
            firsts, *_, group_of = layout.runs
            parts = _Parts.of(rising, firsts)
            own = [runs[number] for number in parts.numbers]
            media = parts.taken([run.table for run in own])
            is_in_place = self._is_in_place[files]
            np.copyto(offset, media[:, :1], where=is_in_place)
            np.copyto(size, media[:, 1:], where=is_in_place)
            pairs = zip(own, group_of[parts.numbers].tolist(), strict=True)
            buffers = [Buffer.over((groups[n].owners, r.buffer), r.buffer.map) for r, n in pairs]
            for run, span in zip(own, parts.spans, strict=True):
                if run.damage:
                    problems |= dict.fromkeys(range(*span), run.damage)
        else:
            buffers = [Buffer.over(group.owners) for group in held]
        buffer = parts.spread(buffers)
        rows = rising - layout.file_firsts[files]
        keys = whole_files.numbered_keys(self._stems, files, rows)
        urls = self._urls[own_files].repeat(counts)
        samples = Samples(selectors, buffer, offset, size, keys, urls, detail, seeds)
        if self._has_key:
            samples = self._keyed(samples, problems)
        for at, problem in problems.items():
            fault = samples.error(at, f"it is row {rows[at]:,} of the file, and {problem}.")
            samples.detail[at], samples.size[at] = Detail(fault=fault), MISSING
        if order is not None:
            places = np.empty_like(order)
            places[order] = np.arange(count)
            samples = samples[places]
        return replace(samples, seed=seeds)

    def key_runs(self) -> Iterator[KeyRun]:
        layout, files = self._layout, self._loading.files
        if not self._has_key:
            yield from numbered_runs(files, layout.file_firsts, self._stems)
            return
        for group, file in enumerate(layout.group_file.tolist()):
            start, stop = layout.group_firsts[group : group + 2].tolist()
            keys = functools.partial(self._fetch_keys, group)
            yield KeyRun(start, stop, [files[file].url].copy, keys)

    async def _fetch_keys(self, group: int) -> Keys:
        """Those of one row group, for which only their column is fetched."""
        reading = self._loading.table_of(group).reading
        alone = replace(reading, selectors=(KEY,), alternatives=reading.alternatives[-1:])
        return await on_thread(self._keys, group, await self._loading.group(group, alone))

    def _keys(self, number: int, group: Decoded) -> Keys:
        """The keys in a row group of which only those were decoded. A bad one is its number."""
        layout, file = self._layout, self._layout.group_file[number]
        rows = np.arange(*layout.group_firsts[number : number + 2]) - layout.file_firsts[file]
        samples = Samples.blank((KEY,), len(rows))
        samples.buffer[:] = Buffer.over(group.owners)
        samples.offset[:, 0], samples.size[:, 0] = group.table.T
        numbered = whole_files.numbered_keys(self._stems, np.full_like(rows, file), rows)
        return self._keyed(replace(samples, key=numbered), {}).key.astype(bytes)

    def _keyed(self, samples: Samples, problems: dict[int, str]) -> Samples:
        """With the last member as their keys. A row with a bad one keeps its number."""
        keys, is_null = samples.stored(KEY), samples.column(KEY)[1] == MISSING
        if is_null.any() or b"\0" in b"".join(keys):
            for at, key in enumerate(keys):
                if is_null[at] or b"\0" in key:
                    problems.setdefault(at, f"its key {'is null' if is_null[at] else 'has a NUL'}")
                    keys[at] = bytes(samples.key[at])
        offset, size = samples.offset[:, :-1], samples.size[:, :-1]
        return replace(
            samples, selectors=self._selectors, offset=offset, size=size, key=np.array(keys, object)
        )


def _picked(table: NDArray[Any], rows: Ints) -> NDArray[Any]:
    """Some rising rows of a table, which has either all of its part's or just these."""
    if len(table) == len(rows):
        return table
    first, last = rows.item(0), rows.item(-1)
    return table[first : last + 1] if last + 1 - first == len(rows) else table.take(rows, 0)


class _Parts(NamedTuple):
    """The row groups, or the runs, that some rising sample numbers lie in."""

    numbers: list[int]
    spans: list[tuple[int, int]]  # for each, which of the samples it has
    rows: Ints  # for each sample, its row in its own

    @classmethod
    def of(cls, samples: Ints, firsts: Ints) -> "_Parts":
        parts = np.searchsorted(firsts, samples, "right") - 1
        starts = [0, *(np.flatnonzero(parts[1:] != parts[:-1]) + 1).tolist()]
        spans = list(itertools.pairwise([*starts, len(samples)]))
        return cls(parts[starts].tolist(), spans, samples - firsts[parts])

    @property
    def counts(self) -> list[int]:
        return [stop - start for start, stop in self.spans]

    def taken(self, tables: Sequence[Ints]) -> Ints:
        """Each sample's row of its part's table."""
        pairs = zip(tables, self.spans, strict=True)
        return concatenated([_picked(table, self.rows[slice(*span)]) for table, span in pairs])

    def spread(self, objects: Sequence[object]) -> Objects:
        """Each part's object, once for each of its samples."""
        each = np.fromiter(objects, object, len(objects))
        return each.repeat(self.counts)
