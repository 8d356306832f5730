"""Holds fetched samples until their turn comes."""

from collections import deque
from dataclasses import replace

import numpy as np

from ..order.delay import Delay
from ..order.hashing import Ints
from ..samples import Samples


class Window:
    """Rows wait in a ring, by their place. Samples with turns before `next_turn` are dropped.

    They leave it a chunk's worth at a time, so that a small batch costs no more than a slice.
    """

    def __init__(self, delay: Delay, next_turn: int) -> None:
        self._delay = delay
        self.next_turn = next_turn
        self.ready = 0  # samples that no later arrival can overtake
        self._turns: Ints = np.empty(0, np.int64)  # of the rows in the ring, in order
        self._ring: Samples | None = None
        self._lined_up: deque[tuple[Ints, Samples]] = deque()
        self._out_of_ring = self._chunk = 0

    @property
    def oldest(self) -> int:
        """No place before this one is held, or still to come."""
        return self._delay.oldest(self.next_turn)

    def add(self, places: Ints, samples: Samples, arrived: int) -> None:
        """`places` ascend, and `arrived` is the first that is still to come."""
        turns = self._delay.turns(places)
        if len(turns) and turns.min() < self.next_turn:
            due = turns >= self.next_turn
            places, samples, turns = places[due], samples[due], turns[due]
        self._chunk = len(turns)
        if len(turns) and self._delay.window == 1:
            self._line_up(turns, samples)
        elif len(turns):
            ring = self._make_room(samples, arrived - self.oldest)
            first = int(places[0]) % len(ring)
            is_run = places[-1] - places[0] < len(places) <= len(ring) - first
            ring[slice(first, first + len(places)) if is_run else places % len(ring)] = samples
            self._turns = np.concatenate([self._turns, np.sort(turns)])
            self._turns.sort(kind="stable")
        self.ready = self._out_of_ring + int(self._turns.searchsorted(self._delay.horizon(arrived)))

    def end(self) -> None:
        self.ready = self._out_of_ring + len(self._turns)

    def pop(self, most: int) -> Samples:
        """At least one of the samples that are ready."""
        if not self._lined_up:
            assert self._ring is not None and self.ready
            count = min(max(most, self._chunk), self.ready)
            turns, self._turns = self._turns[:count], self._turns[count:]
            rows = self._delay.places(turns) % len(self._ring)
            self._line_up(turns, self._ring[rows])
            self._ring.buffer[rows] = self._ring.detail[rows] = None
        turns, samples = self._lined_up.popleft()
        if len(turns) > most:
            self._lined_up.appendleft((turns[most:], samples[most:]))
            turns, samples = turns[:most], samples[:most]
        self.ready -= len(turns)
        self._out_of_ring -= len(turns)
        self.next_turn = int(turns[-1]) + 1
        return samples

    def _line_up(self, turns: Ints, samples: Samples) -> None:
        self._lined_up.append((turns, samples))
        self._out_of_ring += len(turns)

    def _make_room(self, samples: Samples, span: int) -> Samples:
        old = self._ring
        selectors = tuple(dict.fromkeys((old.selectors if old else ()) + samples.selectors))
        keys = np.promote_types(samples.key.dtype, (old or samples).key.dtype)
        if old and span <= len(old) and (selectors, keys) == (old.selectors, old.key.dtype):
            return old
        # A span ends up a little over the window, unless the data is shorter than that.
        length = min(16 * span, max(span, self._delay.window) * 5 // 4)
        ring = self._ring = replace(Samples.blank(selectors, length), key=np.empty(length, keys))
        if old is not None:
            places = self._delay.places(self._turns)
            ring[places % len(ring)] = old[places % len(old)]
        return ring
