"""Fits documents into rows, from their lengths alone."""

import bisect
from typing import NamedTuple

import numpy as np

from streamloader.order.hashing import Ints

_MOST_ROWS = 2**32
_AIM = 0.997  # best fit leaves about this much of the rows full, so one try is usually enough


class Pieces(NamedTuple):
    """Parts of documents, in the order in which they were put into rows."""

    documents: Ints
    starts: Ints  # among the document's tokens
    stops: Ints
    rows: Ints

    @property
    def height(self) -> int:
        """How many rows they take."""
        return int(self.rows.max()) + 1


def best_fit(lengths: Ints, width: int, turns: Ints) -> Pieces:
    """Rows of `width` tokens. From the longest down, each piece takes the tightest gap.

    Documents wait for those of all earlier `turns`, which parts copies that would lie side by side.
    """
    whole_rows = np.maximum(lengths - 1, 0) // width  # of each, before its last piece
    owners = np.arange(len(lengths)).repeat(whole_rows)
    own_rows = np.arange(len(owners))
    starts = (own_rows - (whole_rows.cumsum() - whole_rows)[owners]) * width
    rests = lengths - whole_rows * width
    order = np.lexsort((-rests, turns))
    return Pieces(
        np.append(owners, order),
        np.append(starts, (lengths - rests)[order]),
        np.append(starts + width, lengths[order]),
        np.append(own_rows, len(owners) + _tightest(rests[order], width)),
    )


def filled(lengths: Ints, width: int, most: int, turns: Ints) -> tuple[int, Pieces]:
    """About as many of the first documents as fit in `most` rows, or else one; and their pieces."""
    ends, tokens = lengths.cumsum(), most * width * _AIM
    while True:
        count = max(int(ends.searchsorted(tokens, "right")), 1)
        pieces = best_fit(lengths[:count], width, turns[:count])
        if pieces.height <= most or count == 1:
            return count, pieces
        taken = int(ends[count - 1])
        tokens = min(taken * most / pieces.height, taken - 1)


def _tightest(lengths: Ints, width: int) -> Ints:
    """The row of each piece, as they come."""
    # A gap is the room in a row and its number, as one integer, which is quicker to compare.
    gaps: list[int] = []
    taken = []
    for needed in (lengths * _MOST_ROWS).tolist():
        at = bisect.bisect_left(gaps, needed)
        gap = gaps.pop(at) if at < len(gaps) else width * _MOST_ROWS + len(gaps)
        taken.append(gap)
        bisect.insort(gaps, gap - needed, 0, at)
    return np.array(taken, np.int64) % _MOST_ROWS
