"""Fetches samples whose offsets are known, in few large reads."""

import bisect
import functools
import itertools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamloader.order.hashing import Ints
from streamloader.samples.table import Buffer, Objects, Samples
from streamloader.storage.files import BlockReader, File, MemoryMap
from streamloader.storage.stores import Read, Stores

from .buffers import BLOCK_COST, FetchBuffers

# Unwanted bytes that are read over, since a second read would cost more.
LOCAL_GAP = 2**15
REMOTE_GAP = 2**18

_OFFSET_BITS = 46
_READ_ALIGNMENT = 64
_RUNS_IN_A_BUFFER = 8  # at the least, for cuts between runs to fill it well


@dataclass(frozen=True)
class Located:
    """Samples whose offsets count from the start of their files."""

    samples: Samples
    file: Ints
    files: Sequence[File] = ()  # what `file` counts in, if not the catalog's own
    margins: tuple[int, int] = (0, 0)  # bytes to fetch before and after each member, for `confirm`
    # Holds some fetched rows against their files, and gives them as they are to be delivered.
    confirm: Callable[[Samples, slice], Awaitable[Samples]] | None = None

    def __getitem__(self, rows: slice) -> "Located":
        return Located(self.samples[rows], self.file[rows], self.files, self.margins)


@dataclass(frozen=True)
class Reads:
    """The reads that bring some neighbouring rows into one buffer."""

    rows: slice
    located: Located
    size: int
    # For each read:
    file: Ints
    start: Ints
    length: Ints
    destination: Ints
    # For each member that has any bytes or margins:
    member: Ints  # its index in the flattened table
    read: Ints

    @functools.cached_property
    def of_rows(self) -> Ints | None:
        """The read of each row, or None if a row takes several."""
        rows = self.member // self.located.samples.size.shape[1]
        read = np.zeros(len(self.located.samples), np.int64)
        read[rows] = self.read
        return read if read[rows].tobytes() == self.read.tobytes() else None


def plan(located: Located, numbers: Ints, block: int, gap: int, size: int) -> Iterator[Reads]:
    """Cuts `located` into parts that fill a buffer of `size`, or that are one larger sample.

    Only the samples of one block share a read, so that no byte is fetched for another's sake.
    """
    steps = np.diff(numbers)
    new_run = np.concatenate(
        [[True], (steps <= 0) | (steps > block) | (np.diff(located.file) != 0)]
    )
    runs, run_starts = np.cumsum(new_run), np.flatnonzero(new_run)
    weights = np.concatenate([[0], np.cumsum(np.maximum(located.samples.size, 0).sum(axis=1) + 1)])
    if weights[-1] * _RUNS_IN_A_BUFFER <= size * len(run_starts):
        whole = _coalesce(located, runs, slice(0, len(numbers)), gap)
        if parts := _cut_between_runs(whole, runs, run_starts, size):
            yield from parts
            return
    start, density = 0, 1.0
    while start < len(numbers):
        limit = len(numbers)
        while True:
            stop = int(np.searchsorted(weights, weights[start] + int(size * density), "right")) - 1
            stop = max(min(stop, limit), start + 1)
            if stop < len(numbers) and (edge := int(run_starts[runs[stop] - 1])) * 2 > start + stop:
                stop = edge
            reads = _coalesce(located, runs, slice(start, stop), gap)
            density = 0.98 * int(weights[stop] - weights[start]) / max(reads.size, 1)
            if reads.size <= size or stop == start + 1:
                break
            limit = stop - 1
        yield reads
        start = stop


def _cut_between_runs(whole: Reads, runs: Ints, run_starts: Ints, size: int) -> list[Reads] | None:
    """Cuts `whole` into parts of up to `size`, or gives None if a run of neighbours is too large.

    It takes far fewer steps than planning each part by itself.
    """
    if whole.size <= size:
        return [whole]
    located, columns = whole.located, whole.located.samples.size.shape[1]
    # For each run, and for the end: its first row, member, read and byte.
    rows = np.append(run_starts, len(runs))
    members = np.searchsorted(runs[whole.member // columns], np.arange(1, len(rows) + 1))
    reads = np.append(whole.read, len(whole.file))[members]
    offsets = np.append(whole.destination, whole.size)[reads]
    if int(np.diff(offsets).max()) * 2 > size:
        return None
    parts, first, ends = [], 0, offsets.tolist()
    while first < len(run_starts):
        stop = bisect.bisect_right(ends, ends[first] + size) - 1
        row, member, read = (slice(int(at[first]), int(at[stop])) for at in (rows, members, reads))
        parts.append(
            Reads(
                row,
                located[row],
                ends[stop] - ends[first],
                whole.file[read],
                whole.start[read],
                whole.length[read],
                whole.destination[read] - ends[first],
                whole.member[member] - row.start * columns,
                whole.read[member] - read.start,
            )
        )
        first = stop
    return parts


def _coalesce(located: Located, runs: Ints, rows: slice, gap: int) -> Reads:
    """Merges the members of each run that lie within `gap` of each other into one read."""
    part = located[rows]
    sizes, columns = part.samples.size.ravel(), part.samples.size.shape[1]
    before, after = part.margins
    member = np.flatnonzero(sizes >= 0 if before else sizes > 0)
    offsets = part.samples.offset.ravel()[member]
    # One axis for all runs, on which they lie too far apart to merge.
    starts = (runs[rows][member // columns] << _OFFSET_BITS) + offsets
    by_start = np.argsort(starts)
    member, starts = member[by_start], starts[by_start]
    reach = np.maximum.accumulate(starts + sizes[member]) + after
    starts -= np.minimum(offsets[by_start], before)
    is_first = np.ones(len(member) + 1, bool)
    is_first[1:-1] = starts[1:] > reach[:-1] + gap
    bounds = np.flatnonzero(is_first)
    firsts = bounds[:-1]
    length = reach[bounds[1:] - 1] - starts[firsts]
    room = (length + (_READ_ALIGNMENT - 1)) & -_READ_ALIGNMENT
    return Reads(
        rows,
        part,
        int(room.sum()),
        part.file[member[firsts] // columns],
        starts[firsts] & (2**_OFFSET_BITS - 1),
        length,
        np.cumsum(room) - room,
        member,
        np.cumsum(is_first[:-1]) - 1,
    )


def cost(reads: Reads, files: Sequence[File], stores: Stores, buffers: FetchBuffers) -> int:
    """The bytes of memory that `fetch` will take."""
    if _block_reader(reads, _files_of(reads, files), stores):
        return int(reads.size * BLOCK_COST)
    return buffers.capacity(reads.size)


async def fetch(
    reads: Reads, files: Sequence[File], stores: Stores, buffers: FetchBuffers
) -> Samples:
    """Does the reads, and gives their samples: in a buffer, a store's blocks or files' maps."""
    samples, files = reads.located.samples, _files_of(reads, files)
    if files:
        await stores.room_for(files[0])
    spans = list(zip(files, reads.start.tolist(), reads.length.tolist(), strict=True))
    if reader := _block_reader(reads, files, stores):
        blocks = [buffers.pool.adopt(block) for block in await reader.read_blocks(spans)]
        return _placed(reads, np.array(blocks)[reads.of_rows], -reads.start)
    buffer = buffers.pool.lease(buffers.capacity(reads.size))
    wanted = [
        Read(file, start, buffer.view[at : at + length])
        for (file, start, length), at in zip(spans, reads.destination.tolist(), strict=True)
    ]
    mappings = await stores.read(wanted, in_place=True)
    if _splits_a_sample(reads, mappings):
        await stores.read(list(itertools.compress(wanted, mappings)), in_place=False)
        mappings = []
    owners = np.full(len(samples), buffer)
    shift = reads.destination - reads.start
    if any(mappings):
        places = np.array([Buffer.of_map(m) if m else buffer for m in mappings])
        owners[reads.member // samples.size.shape[1]] = places[reads.read]
        shift[[mapping is not None for mapping in mappings]] = 0
    return _placed(reads, owners, shift)


def _files_of(reads: Reads, files: Sequence[File]) -> list[File]:
    files = reads.located.files or files
    return [files[number] for number in reads.file.tolist()]


def _block_reader(reads: Reads, files: Sequence[File], stores: Stores) -> BlockReader | None:
    """What gives each read a buffer of its own, if that will do: a sample must lie in one."""
    reader = stores.block_reader(files) if files and files[0].remote else None
    return reader if reader and reads.of_rows is not None else None


def _placed(reads: Reads, owners: Objects, shift: Ints) -> Samples:
    """The samples in their buffers, given how far each read's bytes have moved."""
    samples = reads.located.samples
    offset = np.zeros(samples.offset.size, np.int64)
    offset[reads.member] = samples.offset.ravel()[reads.member] + shift[reads.read]
    return replace(samples, buffer=owners, offset=offset.reshape(samples.offset.shape))


async def contents(
    file: File, spans: Sequence[tuple[int, int]], stores: Stores, buffers: FetchBuffers
) -> list[bytes]:
    """Copies of some parts of one file, each given by its offset and size."""
    if not spans:
        return []
    only = ("",)
    parts, numbers = Samples.blank((only,), len(spans)), np.arange(len(spans))
    parts.offset[:, 0], parts.size[:, 0] = np.array(spans, np.int64).T
    located, gap = Located(parts, np.zeros_like(numbers)), REMOTE_GAP if file.remote else LOCAL_GAP
    copies: list[bytes] = []
    for reads in plan(located, numbers, 1, gap, buffers.buffer_size):
        copies += (await fetch(reads, [file], stores, buffers)).contents(only)
    return copies


def _splits_a_sample(reads: Reads, mappings: Sequence[MemoryMap | None]) -> bool:
    """Whether a cache mapped only some of a sample's members, which must share one buffer."""
    if not any(mappings) or len(set(mappings)) == 1:
        return False
    homes = np.array([mapping.address if mapping else 0 for mapping in mappings])[reads.read]
    rows = reads.member // reads.located.samples.size.shape[1]
    of_row = np.zeros(len(reads.located.samples), np.int64)
    of_row[rows] = homes
    return bool((of_row[rows] != homes).any())
