"""Which shards, and which of their samples, a rank streams in one pass."""

from dataclasses import dataclass

import numpy as np

from .hashing import Ints, key, permuted
from .indexed import share, shares_before


@dataclass(frozen=True)
class Piece:
    """A rank's part of one shard: every `step`-th sample from `first`, or else just `rows`."""

    shard: int
    first: int = 0
    step: int = 1
    rows: frozenset[int] | None = None
    count: int | None = None  # of the whole shard, as it has been stated
    stop: int | None = None  # the rest of the shard is for other ranks to read and check

    def takes(self, row: int) -> bool:
        if self.rows is not None:
            return row in self.rows
        return row % self.step == self.first and (self.count is None or row < self.count)


class Pieces:
    """With `counts` the samples are split evenly. Without, the shards are."""

    def __init__(
        self, shards: int, counts: Ints | None, seed: int | None, cycle: int, seats: int, rank: int
    ) -> None:
        """`seed` is None for no shuffle."""
        order = np.arange(shards)
        if seed is not None:
            order = permuted(key(seed, cycle, "shards"), shards, order)
        self._seats = seats
        self._order, self._counts = order, None if counts is None else counts[order]
        if self._counts is None:
            # Seats move round with each pass, so that no rank is left with nothing for ever.
            self._seat = (rank + cycle) % seats
            self._mine = np.arange(self._seat % shards, shards, seats)
            return
        self._ends = np.cumsum(self._counts)
        starts, total = self._ends - self._counts, int(self._ends[-1])
        # With fewer samples than ranks, the rest have another's, for epochs that never run dry.
        self._seat = rank % total
        low, high = (shares_before(total, seats, seat) for seat in (self._seat, self._seat + 1))
        overlaps = (starts < high) & (self._ends > low)
        # Someone must see that a shard said to be empty really is.
        checks = (self._counts == 0) & (np.arange(shards) % seats == rank)
        self._mine = np.flatnonzero((overlaps & (self._counts > 0)) | checks)

    def __len__(self) -> int:
        return len(self._mine)

    def __getitem__(self, number: int) -> Piece:
        place, shards = int(self._mine[number]), len(self._order)
        shard = int(self._order[place])
        if self._counts is None:
            if shards >= self._seats:
                return Piece(shard)
            return Piece(shard, self._seat // shards, share(self._seats, shards, place))
        count, end, total = int(self._counts[place]), int(self._ends[place]), int(self._ends[-1])
        seats = np.arange(self._seats + 1)
        bounds = total // self._seats * seats + np.minimum(seats, total % self._seats)
        quotas = np.diff(np.clip(bounds, end - count, end)).astype(np.int64)
        if quotas[self._seat] == count:
            return Piece(shard, count=count)
        rows = _in_turn(quotas, self._seat)
        stop = int(rows[-1]) + 1
        return Piece(shard, 0, 1, frozenset(rows.tolist()), count, None if stop == count else stop)


def _in_turn(quotas: Ints, seat: int) -> Ints:
    """The rows that `seat` gets, when they are dealt round to each seat still short of its quota.

    So a rank that shares a shard has samples at once, where a cut would make it read up to them.
    """
    rounds = np.arange(quotas[seat])
    rows = np.zeros_like(rounds)
    for quota in np.unique(quotas).tolist():
        rows += np.minimum(rounds, quota) * np.count_nonzero(quotas == quota)
        rows += (rounds < quota) * np.count_nonzero(quotas[:seat] == quota)
    return rows
