"""Holds fetched samples until their turn comes."""

import numpy as np

from ..order.delay import Delay
from ..order.hashing import Ints
from ..samples import Samples


class Window:
    """Rows live in a ring, by their place. Samples with turns before `next_turn` are dropped."""

    def __init__(self, delay: Delay, next_turn: int) -> None:
        self._delay = delay
        self.next_turn = next_turn
        self.ready = 0  # samples that no later arrival can overtake
        self._turns: Ints = np.empty(0, np.int64)
        self._ring: Samples | None = None

    @property
    def oldest(self) -> int:
        """No place before this one is held, or still to come."""
        return self._delay.oldest(self.next_turn)

    def add(self, places: Ints, samples: Samples, arrived: int) -> None:
        """`arrived` is the first place that is still to come."""
        turns = self._delay.turns(places)
        if len(turns) and turns.min() < self.next_turn:
            due = turns >= self.next_turn
            places, samples, turns = places[due], samples[due], turns[due]
        if len(turns):
            ring = self._make_room(samples, arrived - self.oldest)
            ring[places % len(ring)] = samples
            self._turns = np.sort(np.concatenate([self._turns, np.sort(turns)]), kind="stable")
        self.ready = int(np.searchsorted(self._turns, self._delay.horizon(arrived)))

    def end(self) -> None:
        self.ready = len(self._turns)

    def pop(self, count: int) -> Samples:
        assert self._ring is not None and 0 < count <= self.ready
        turns, self._turns = self._turns[:count], self._turns[count:]
        self.ready -= count
        self.next_turn = int(turns[-1]) + 1
        rows = self._delay.places(turns) % len(self._ring)
        samples = self._ring[rows]
        self._ring.buffer[rows] = None
        return samples

    def _make_room(self, samples: Samples, span: int) -> Samples:
        old = self._ring
        selectors = tuple(dict.fromkeys((old.selectors if old else ()) + samples.selectors))
        if old is not None and span <= len(old) and selectors == old.selectors:
            return old
        ring = self._ring = Samples.blank(selectors, 2 * span)
        if old is not None:
            places = self._delay.places(self._turns)
            ring[places % len(ring)] = old[places % len(old)]
        return ring
