"""Lays the pieces of documents out as a batch of rows."""

import itertools
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamloader.order.hashing import Ints

T = TypeVar("T")


class Rows:
    """Where each piece lies, given its start and stop in its document, and its row, in order."""

    def __init__(self, starts: Ints, stops: Ints, rows: Ints, height: int, width: int) -> None:
        self._shape = height, width
        self._spans = starts, stops
        firsts = rows.searchsorted(np.arange(height + 1))
        self._firsts = firsts.tolist()
        lengths = stops - starts
        self._gaps = width - np.diff(np.append(0, lengths.cumsum())[firsts])
        # Each row's documents that have tokens, and then any padding, are its segments.
        so_far = np.append(0, (lengths > 0).cumsum())
        numbers = np.insert(so_far[1:] - so_far[firsts][rows], firsts[1:], 0)
        counts = np.insert(lengths, firsts[1:], self._gaps)
        self._counts, self._numbers = counts[counts > 0], numbers[counts > 0].astype(np.int32)
        self.bounds = np.append(0, self._counts.cumsum()).astype(np.int32)

    def of(self, values: list[T]) -> list[list[T]]:
        """A list for each row, given a value for each piece."""
        return [values[start:stop] for start, stop in itertools.pairwise(self._firsts)]

    def packed(self, documents: Sequence[NDArray[Any]], fill: int, dtype: Any) -> NDArray[Any]:
        """The rows, given each piece's whole document."""
        (starts, stops), pieces = self._spans, list(documents)
        for at in np.flatnonzero(stops - starts < list(map(len, pieces))).tolist():
            pieces[at] = pieces[at][starts[at] : stops[at]]
        packed = np.empty(self._shape, dtype)
        for row, some, gap in zip(packed, self.of(pieces), self._gaps.tolist(), strict=True):
            if filled := len(row) - gap:
                np.concatenate(some, out=row[:filled], casting="unsafe")
            row[filled:] = fill
        return packed

    def positions(self) -> Ints:
        """Each token's place in its segment."""
        positions = np.arange(self.bounds[-1], dtype=np.int64)
        positions -= self.bounds[:-1].astype(np.int64).repeat(self._counts)
        return positions.reshape(self._shape)

    def segments(self) -> NDArray[np.int32]:
        """The number of each token's document in its row, from 1, or 0 for padding."""
        return self._numbers.repeat(self._counts).reshape(self._shape)
