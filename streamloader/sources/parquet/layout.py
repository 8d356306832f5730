"""Where a dataset's rows lie, and in which blocks they are shuffled.

Nothing here depends on the fields or on `memory`, since the order rests on it.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamloader.formats.parquet.summary import Summary
from streamloader.order.blocks import Blocks
from streamloader.order.hashing import Ints
from streamloader.order.indexed import BLOCK_BYTES, DEFAULT_MAX_WINDOW, WINDOW_BYTES

# Media up to this size are shuffled as any other layout of the same rows is.
SMALL_BYTES = 2**28
# For bundles of row groups, two of which are held at a time, however short the window is.
LEAST_SPARE_BYTES = 2**27
_MOST_OPEN_GROUPS, _LEAST_OPEN_GROUPS = 1024, 8
_OPEN_BYTES = 2**28  # of the other columns, in the row groups whose media are being read
_BLOCKS_IN_A_WINDOW = 32  # from which on the window alone parts a block's rows
_RESUMED_BYTES = 3 * 2**34  # of row groups in turns, which a resuming rank may have to read again
_READER_BYTES = 2**14  # of a column that is open, however short it is
_SHORT_CLASSES = 4000  # in all the data
# Row groups that take turns: how many at most, and the bytes that each decodes and fetches at once.
MOST_IN_TURNS, TURN_STEP, TURN_FETCH = 512, 2**18, 2**20

Leaves = list[int] | slice


class Layout:
    """The rows of some files, numbered through all of them. Empty row groups are left out.

    A *run* is a few pages of the media column, which can be read without the rest of their group.
    """

    def __init__(self, summaries: Sequence[Summary]) -> None:
        self.summaries = summaries
        counts = [len(summary.rows) for summary in summaries]
        rows = np.concatenate([summary.rows for summary in summaries])
        weights = np.concatenate([summary.weights for summary in summaries])
        files = np.arange(len(summaries)).repeat(counts)
        totals, filled = np.bincount(files, weights, len(summaries)), rows > 0
        self.file_firsts = _firsts(np.array([summary.length for summary in summaries]))
        self.length = int(self.file_firsts[-1])
        # For each row group:
        self.group_file: Ints = files[filled]
        self.group_number: Ints = np.concatenate(list(map(np.arange, counts)))[filled]
        self.group_firsts = _firsts(rows[filled])
        self._shares = weights[filled] / totals[self.group_file]
        self.size = max(sum(int(summary.leaf_bytes.sum()) for summary in summaries), 1)
        self.has_runs = all(len(summary.runs) for summary in summaries)

    def group_bytes(self, file_bytes: Sequence[int]) -> Ints:
        """Each row group's part of so many bytes of each file."""
        return np.asarray(np.array(file_bytes)[self.group_file] * self._shares, np.int64)

    def cursor_bytes(self, leaves: Sequence[Leaves], step: int, fetch_size: int) -> int:
        """The most that is held of a row group that is read in parts, by each file's `leaves`."""
        most = 0
        for summary, own in zip(self.summaries, leaves, strict=True):
            whole = summary.leaf_bytes[own] * (summary.rows.max() / summary.length)
            held = np.minimum(summary.decoders[own] + step + fetch_size, 3 * whole)
            most = max(most, int(held.sum()) + _READER_BYTES * len(held))
        return most

    def groups_of(self, numbers: Ints) -> Ints:
        return np.searchsorted(self.group_firsts, numbers, "right") - 1

    @functools.cached_property
    def runs(self) -> tuple[Ints, Ints, Ints, Ints]:
        """The first row of each, with the count of all, and the offset, size and group of each."""
        runs = [summary.runs.reshape(-1, 3) for summary in self.summaries]
        counts, (offset, size, row) = list(map(len, runs)), np.concatenate(runs).T
        firsts = np.append(row + self.file_firsts[:-1].repeat(counts), self.length)
        return firsts, offset, size, self.groups_of(firsts[:-1])

    def blocks(self, window: int, fraction: float, open_files: int) -> tuple[Blocks, bool]:
        """The blocks for a shuffle `window`, and whether they are runs and not row groups."""
        # A window of small rows is limited by their count, and leaves bytes to spare.
        is_capped = window >= int(DEFAULT_MAX_WINDOW * fraction)
        room = int(WINDOW_BYTES * fraction) if is_capped else 0
        fits = self.length <= window or self.size <= room
        spare = max(room - window * self.size // self.length, int(LEAST_SPARE_BYTES * fraction))
        if self.has_runs and not (fits and self.size <= SMALL_BYTES):
            firsts, _, sizes, groups = self.runs
            others = max(self.size - int(sizes.sum()), 1) / len(self.group_file)
            most = int(np.clip(_OPEN_BYTES * fraction // others, _LEAST_OPEN_GROUPS, None))
            bundle = self._bundle(firsts, window, 0)
            return Blocks(firsts, groups, min(most, _MOST_OPEN_GROUPS), bundle), True
        count = len(self.group_file)
        whole = Blocks(self.group_firsts, self.group_file, open_files, count)
        if fits:
            return whole, False
        whole = replace(whole, bundle=min(self._bundle(self.group_firsts, window, spare), count))
        turns = self._in_turns(whole, window, max(room, window * self.size // self.length))
        return turns if self._mixes_better(turns, whole, window) else whole, False

    def groups_mixed(self, blocks: Blocks, window: int) -> int:
        """About how many row groups a batch draws from, if those are the blocks."""
        count = len(self.group_file)
        in_window = 0 if blocks.part else window * count // self.length
        return min(in_window + max(blocks.bundle, 1), count)

    def _in_turns(self, whole: Blocks, window: int, room: int) -> Blocks:
        """As many row groups as fit in `room` while they are open. A window has a part of each."""
        each = self.cursor_bytes([slice(None)] * len(self.summaries), TURN_STEP, TURN_FETCH)
        count = len(self.group_file)
        most = min(MOST_IN_TURNS, _RESUMED_BYTES * count // self.size, count)
        bundle = max(min(room // max(each, 1), most), 1)
        part = min(window // bundle, BLOCK_BYTES * self.length // self.size)
        return replace(whole, bundle=bundle, part=max(part, 1))

    def _mixes_better(self, turns: Blocks, whole: Blocks, window: int) -> bool:
        """Whether turns give clearly more classes in a batch, since they are slower to resume.

        They draw from more row groups. But a bundle that is longer than the window has more of
        each group, and so more of any classes that are shorter than a group. The gain on long
        classes must be twice that loss, as a factor.
        """
        groups, count = self.groups_mixed(whole, window), len(self.group_file)
        in_bundle = groups + _SHORT_CLASSES * whole.bundle / count
        in_turns = turns.bundle + _SHORT_CLASSES * window / self.length
        return turns.bundle / groups > 2 * max(in_bundle / in_turns, 1)

    def _bundle(self, firsts: Ints, window: int, spare: int) -> int:
        longest = int(np.diff(firsts).max())
        if longest * _BLOCKS_IN_A_WINDOW <= window:
            return 0
        return max(spare * self.length // (2 * longest * self.size), 1)


def _firsts(counts: Ints) -> Ints:
    return np.concatenate([[0], counts.cumsum()]).astype(np.int64)
