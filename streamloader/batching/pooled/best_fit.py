"""Fits documents into rows, from their lengths alone."""

import bisect
import itertools
from collections.abc import Sequence

Piece = tuple[int, int, int]  # a document's number, and where its tokens start and stop
Row = list[Piece]

_AIM = 0.997  # best fit leaves about this much of the rows full, so one try is usually enough


def best_fit(lengths: Sequence[int], width: int) -> list[Row]:
    """Rows of `width` tokens. From the longest down, each piece takes the tightest gap."""
    rows: list[Row] = []
    rests = []
    for number, length in enumerate(lengths):
        whole = max(length - 1, 0) // width * width
        if whole:
            rows += ([(number, start, start + width)] for start in range(0, whole, width))
        rests.append((whole - length, number, whole))
    gaps: list[tuple[int, int]] = []  # the room in a row, and its number
    for minus, number, start in sorted(rests):
        if (at := bisect.bisect_left(gaps, (-minus, 0))) < len(gaps):
            room, row = gaps.pop(at)
        else:
            room, row = width, len(rows)
            rows.append([])
        rows[row].append((number, start, start - minus))
        bisect.insort(gaps, (room + minus, row))
    return rows


def filled(lengths: Sequence[int], width: int, most: int) -> tuple[int, list[Row]]:
    """About as many of the first documents as fit in `most` rows, or else one; and their rows."""
    ends = list(itertools.accumulate(lengths))
    tokens = most * width * _AIM
    while True:
        count = max(bisect.bisect_right(ends, tokens), 1)
        rows = best_fit(lengths[:count], width)
        if len(rows) <= most or count == 1:
            return count, rows
        tokens = min(ends[count - 1] * most / len(rows), ends[count - 1] - 1)
