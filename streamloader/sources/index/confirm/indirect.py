"""Reads hard links and sparse members, whose own headers do not stand right before their bytes."""

import mmap
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streamloader.formats.archives import tar
from streamloader.formats.archives.sparse import SparseMap
from streamloader.samples.addresses import address_of
from streamloader.samples.table import MISSING, Buffer, Samples
from streamloader.sources.index.catalog import refuse_oversized

from . import headers

_ALIGNMENT = 64
_MAP_BYTES = 2**28  # at most, unless one sample is larger

_Holes = dict[tuple[int, int], SparseMap]  # by row and column


def resolved(
    samples: Samples, own: Samples, listed: headers.Listed, doubts: NDArray[np.bool_]
) -> Samples:
    """The samples with their holes filled. It settles the `doubts` on indirect members, and blocks.

    Args:
        own: The same table, with each indirect member's own headers in place of its bytes.
    """
    holes: _Holes = {}
    for row, column in np.argwhere((own.size > 0) & (samples.size >= 0)).tolist():
        view, start = own.buffer[row].view, int(own.offset[row, column])
        member = headers.parsed(bytes(view[start : start + own.size[row, column]]))
        offset, size = int(samples.offset[row, column]), int(samples.size[row, column])
        doubts[row, column] = True
        if member is None:
            continue
        if member.holes and (start + member.offset, member.size) == (offset, size):
            holes[row, column] = member.holes
        elif member.kind != tar.HARD_LINK or not any(
            target.name == member.link for target in headers.before(samples, listed, row, column)
        ):
            continue
        doubts[row, column] = not headers.agrees(member, samples, listed, row, column)
    return _filled(samples, holes) if holes else samples


def _filled(stored: Samples, holes: _Holes) -> Samples:
    """Moves the samples that have `holes` to new memory, whose zeros cost nothing."""
    names = ("buffer", "offset", "size", "detail")
    filled = replace(stored, **{name: getattr(stored, name).copy() for name in names})
    for place in holes:
        filled.size[place] = holes[place].size
    refuse_oversized(filled)
    room = (np.maximum(filled.size, 0) + _ALIGNMENT - 1) & -_ALIGNMENT
    for rows in _in_groups(sorted({row for row, _ in holes}), room.sum(axis=1).tolist()):
        ends = np.cumsum(room[rows]).reshape(len(rows), -1)
        memory = memoryview(mmap.mmap(-1, max(int(ends[-1, -1]), 1), mmap.MAP_PRIVATE))
        filled.buffer[rows], filled.offset[rows] = (
            Buffer(memory, address_of(memory)),
            ends - room[rows],
        )
        for row in rows:
            for column in np.flatnonzero(filled.size[row] != MISSING).tolist():
                left = stored.buffer[row].view[stored.offset[row, column] :]
                out, sparse = memory[filled.offset[row, column] :], holes.get((row, column))
                extents = sparse.extents if sparse else (0, stored.size[row, column])
                for at, length in zip(extents[::2], extents[1::2], strict=True):
                    out[at : at + length], left = left[:length], left[length:]
    return filled


def _in_groups(rows: list[int], sizes: list[int]) -> Iterator[list[int]]:
    group: list[int] = []
    total = 0
    for row in rows:
        if group and total + sizes[row] > _MAP_BYTES:
            yield group
            group, total = [], 0
        group.append(row)
        total += sizes[row]
    yield group
