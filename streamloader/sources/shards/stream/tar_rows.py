"""A streamed tar's samples on their way into a table, and the copying of their members."""

import itertools
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streamloader.formats.archives.parts import Part, chunks
from streamloader.formats.archives.tar_stream import Bulk, Streamed, outlines
from streamloader.order.hashing import Ints
from streamloader.samples.addresses import address_of
from streamloader.samples.copies import copy_into, copy_views_into
from streamloader.samples.table import MISSING, Selector


@dataclass(slots=True)
class SingleRows:
    """The `Rows` of samples that were read one by one."""

    shard: int
    samples: list[Streamed]

    @property
    def keys(self) -> list[bytes]:
        return [sample.key for sample in self.samples]

    @property
    def numbers(self) -> list[int]:
        return [sample.row for sample in self.samples]

    @property
    def wanted(self) -> list[str]:
        return [extension for sample in self.samples for extension in sample.contents]

    @property
    def sizes(self) -> Ints:
        return np.array([sample.size for sample in self.samples], np.int64)

    @property
    def nbytes(self) -> int:
        return sum([sample.size for sample in self.samples])

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, rows: slice) -> "SingleRows":
        return SingleRows(self.shard, self.samples[rows])

    def extensions(self, row: int) -> tuple[str, ...]:
        return self.samples[row].extensions

    def outlines(self, before: int) -> "array[int]":
        return outlines(before, self.keys, [sample.start for sample in self.samples])

    def sound(self) -> "SingleRows":
        return SingleRows(self.shard, [sample for sample in self.samples if not sample.fault])

    def contents(self) -> Iterator[bytes | memoryview]:
        for sample in self.samples:
            yield sample.key
            yield from chunks(itertools.chain(*sample.contents.values()))


@dataclass(slots=True)
class BulkRows:
    """The `Rows` of a `Bulk`."""

    shard: int
    bulk: Bulk

    @property
    def keys(self) -> list[bytes]:
        return self.bulk.runs.keys

    @property
    def numbers(self) -> list[int]:
        return self.bulk.rows

    @property
    def wanted(self) -> tuple[str, ...]:
        return self.bulk.wanted

    @property
    def sizes(self) -> Ints:
        sizes: Ints = np.array(self.bulk.spans[1::2], np.int64).reshape(len(self), -1).sum(axis=1)
        return sizes

    @property
    def nbytes(self) -> int:
        return sum(self.bulk.spans[1::2])

    def __len__(self) -> int:
        return len(self.bulk.rows)

    def __getitem__(self, rows: slice) -> "BulkRows":
        return BulkRows(self.shard, self.bulk.between(*rows.indices(len(self))[:2]))

    def extensions(self, row: int) -> tuple[str, ...]:
        return self.bulk.runs.extensions

    def outlines(self, before: int) -> "array[int]":
        return outlines(before, self.keys, self.bulk.runs.starts)

    def sound(self) -> "BulkRows":
        return self

    def contents(self) -> Iterator[bytes | memoryview]:
        spans, part, base = iter(self.bulk.spans), self.bulk.part, self.bulk.base
        for key in self.keys:
            yield key
            yield from (part[next(spans) - base :][: next(spans)] for _ in self.wanted)


TarRows = SingleRows | BulkRows


def copy_members(
    parts: Sequence[TarRows], selectors: tuple[Selector, ...], memory: memoryview
) -> Ints:
    """Copies members into `memory`. Gives an offset and a size for each row and selector."""
    singles, single_rows = list[Streamed](), list[int]()
    bulks: dict[tuple[str, ...], tuple[list[Bulk], list[int]]] = {}
    count = 0
    for part in parts:
        if isinstance(part, SingleRows):
            singles += part.samples
            rows = single_rows
        else:
            alike, rows = bulks.setdefault(part.wanted, ([], []))
            alike.append(part.bulk)
        rows += range(count, count := count + len(part))
    spans = np.full((count, len(selectors), 2), (0, MISSING), np.int64)
    spans[single_rows], end = _copy_singles(singles, selectors, memory)
    for wanted, (alike, rows) in bulks.items():
        copied = _copy_bulks(alike, memory, end).reshape(len(rows), len(wanted), 2)
        end += int(copied[..., 1].sum())
        for column, selector in enumerate(selectors):
            if found := [wanted.index(extension) for extension in selector if extension in wanted]:
                spans[rows, column] = copied[:, found[0]]
    return spans


def _copy_bulks(bulks: Sequence[Bulk], memory: memoryview, start: int) -> Ints:
    """Copies members to `start` and on. Gives the offset and the size of each."""
    offsets, sizes = np.frombuffer(b"".join([b.spans for b in bulks]), np.int64).reshape(-1, 2).T
    bases = [address_of(bulk.part) - bulk.base for bulk in bulks]
    addresses = offsets + np.repeat(bases, [len(bulk.spans) // 2 for bulk in bulks])
    copy_into(memory[start:], addresses, sizes)
    return np.stack([start + sizes.cumsum() - sizes, sizes], axis=1)


def _copy_singles(
    samples: Sequence[Streamed], selectors: tuple[Selector, ...], memory: memoryview
) -> tuple[Ints, int]:
    """As `copy_members`, and gives where they end too."""
    parts, found, end = list[Part](), list[int](), 0
    for sample in samples:
        spans = {}
        for extension, own in sample.contents.items():
            size = sum(map(len, own))
            spans[extension] = end, size
            parts += own
            end += size
        for selector in selectors:
            found += next(filter(None, map(spans.get, selector)), (0, MISSING))
    for kind, some in itertools.groupby(parts, type):
        # Those that are made on demand are never all in memory.
        for views in [list(chunks(some))] if kind is memoryview else zip(chunks(some)):
            memory = memory[copy_views_into(memory, views) :]
    return np.array(found, np.int64).reshape(len(samples), len(selectors), 2), end
