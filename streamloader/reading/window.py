"""Holds fetched samples until the order releases them."""

from collections import deque
from dataclasses import replace

import numpy as np

from streamloader.order.delay import Delay
from streamloader.order.hashing import Ints
from streamloader.samples.gil import in_gil_chunks
from streamloader.samples.table import Samples


class Window:
    """The shuffle window: takes samples by their places, and gives them by their release keys.

    Those with keys below `next_key` are dropped. The others wait in a ring, and leave it a chunk's
    worth at a time, so that a small batch costs no more than a slice.
    """

    def __init__(self, delay: Delay, next_key: int) -> None:
        self.delay = delay
        self.next_key = next_key
        self.ready = 0  # samples that no later arrival can overtake
        self._keys: Ints = np.empty(0, np.int64)  # of the rows in the ring, in order
        self._ring = _Ring(self.oldest, delay.window)
        self._lined_up: deque[tuple[Ints, Samples]] = deque()
        self._out_of_ring = self._chunk = 0

    @property
    def oldest(self) -> int:
        """The earliest place that may be held, or still to come."""
        return self.delay.oldest(self.next_key)

    def add(self, places: Ints, samples: Samples, arrived: int) -> None:
        """Takes a chunk. `places` ascend, and `arrived` is the first that is still to come."""
        keys = in_gil_chunks(self.delay.release_keys, places)
        if len(keys) and self.delay.horizon(int(places[0])) < self.next_key:
            due = keys >= self.next_key
            places, samples, keys = places[due], samples[due], keys[due]
        self._chunk = len(keys)
        if len(keys) and self.delay.window == 1:
            self._line_up(keys, samples)
        elif len(keys):
            self._ring.put(places, samples)
            self._keys = np.concatenate([self._keys, np.sort(keys)])
            self._keys.sort(kind="stable")
        self.ready = self._out_of_ring + int(self._keys.searchsorted(self.delay.horizon(arrived)))

    def end(self) -> None:
        """Makes all that it holds ready, since nothing more will arrive."""
        self.ready = self._out_of_ring + len(self._keys)

    def pop(self, most: int) -> tuple[Ints, Samples]:
        """The release keys and the samples of at least one of those that are ready."""
        if not self._lined_up:
            assert self.ready
            count = min(max(most, self._chunk), self.ready)
            keys, self._keys = self._keys[:count], self._keys[count:]
            self._line_up(keys, self._ring.get(in_gil_chunks(self.delay.places, keys)))
            self._ring.drop_before(self.delay.oldest(int(keys[-1]) + 1))
        keys, samples = self._lined_up.popleft()
        if len(keys) > most:
            self._lined_up.appendleft((keys[most:], samples[most:]))
            keys, samples = keys[:most], samples[:most]
        self.ready -= len(keys)
        self._out_of_ring -= len(keys)
        self.next_key = int(keys[-1]) + 1
        return keys, samples

    def _line_up(self, keys: Ints, samples: Samples) -> None:
        self._lined_up.append((keys, samples))
        self._out_of_ring += len(keys)


class _Ring:
    """Samples by their places, from `first` on.

    Picking objects from all over a large table is slow, and holds the GIL. Neighbours mostly share
    their buffer, URL and detail, so those are taken from their *model*: the last of such a run.
    """

    def __init__(self, first: int, window: int) -> None:
        self._first, self._end, self._window = first, first, window
        self._table: Samples | None = None
        self._to_model: Ints = np.empty(0, np.int64)  # for each row, how many rows further on

    def put(self, places: Ints, samples: Samples) -> None:
        end = int(places[-1]) + 1
        table = self._make_room(samples, end - self._first)
        rows, self._end = _rows(places, len(table)), end
        table[rows] = samples
        shared = b"".join([c.tobytes() for c in (samples.buffer, samples.url, samples.detail)])
        ids = np.frombuffer(shared, np.intp).reshape(3, -1)
        ends = np.flatnonzero(np.append((ids[:, 1:] != ids[:, :-1]).any(axis=0), True))
        self._to_model[rows] = places[ends].repeat(np.diff(ends, prepend=-1)) - places

    def get(self, places: Ints) -> Samples:
        table = self._table
        assert table is not None
        rows = places % len(table)
        models = rows + self._to_model.take(rows)
        return Samples(
            table.selectors,
            buffer=table.buffer.take(models, mode="wrap"),
            url=table.url.take(models, mode="wrap"),
            detail=table.detail.take(models, mode="wrap"),
            offset=table.offset.take(rows, 0),
            size=table.size.take(rows, 0),
            key=table.key.take(rows),
            seed=table.seed.take(rows),
        )

    def drop_before(self, place: int) -> None:
        if self._table is not None and (place := min(place, self._end)) > self._first:
            rows = _rows(np.arange(self._first, place), len(self._table))
            self._table.buffer[rows] = self._table.detail[rows] = None
            self._first = place

    def _make_room(self, samples: Samples, span: int) -> Samples:
        old = self._table
        selectors = tuple(dict.fromkeys((old.selectors if old else ()) + samples.selectors))
        keys = np.promote_types(samples.key.dtype, (old or samples).key.dtype)
        if old and span <= len(old) and (selectors, keys) == (old.selectors, old.key.dtype):
            return old
        # A span ends up a little over the window, unless the data is shorter than that.
        length = min(16 * span, max(span, self._window) * 5 // 4)
        table = self._table = replace(Samples.blank(selectors, length), key=np.zeros(length, keys))
        to_model, self._to_model = self._to_model, np.zeros(length, np.int64)
        if old and self._end > self._first:
            places = np.arange(self._first, self._end)
            before, after = _rows(places, len(old)), _rows(places, length)
            table[after], self._to_model[after] = old[before], to_model[before]
        return table


def _rows(places: Ints, length: int) -> slice | Ints:
    """Of a ring of `length`, for places that ascend."""
    first = int(places[0]) % length
    is_run = places[-1] - places[0] < len(places) <= length - first
    return slice(first, first + len(places)) if is_run else places % length
