"""Finished batches, which pass to the trainer as a group and are handed out one by one."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from streamloader.batching.encoded_group import After
from streamloader.batching.plan import Progress
from streamloader.order.hashing import Ints
from streamloader.samples.table import total_size

Batch = dict[str, Any]  # or a single sample
Finish = Callable[
    [int, Batch], None
]  # given its number in the encoded group, on the trainer's thread


@dataclass(frozen=True)
class Tally:
    """What delivering some batches means. It is worked out only when someone asks."""

    progress: After  # of the encoded group that they were made from
    first: int  # the number of the first of them in it
    good: Sequence[int]  # samples in each, without fillers, stand-ins and padding
    rows: Sequence[int]  # where each begins in `sizes`, and where the last ends
    sizes: Ints  # of every encoded member
    skips: Sequence[Exception] = ()  # those of the first batch; the others have none
    ends_epoch: bool = False

    def after(self, count: int) -> Progress:
        return self.progress(self.first + count)

    def encoded_bytes(self, start: int, stop: int) -> int:
        return total_size(self.sizes[self.rows[start] : self.rows[stop]])


class GroupIterator:
    """Hands out a group's batches, to any number of threads.

    Python raises Ctrl-C only as a function begins, a loop goes round or a builtin returns. `take`
    does none of these between its guarded part and its caller, so an interrupt loses no batch.
    """

    def __init__(self, batches: list[Batch], finish: Finish | None, tally: Tally) -> None:
        self.tally, self.length = tally, len(batches)
        self.given = 0
        self.given_at = 0.0
        self.finishing = 0.0  # seconds of the trainer's thread, since someone last reset this
        self.is_open = False  # whether the trainer's loop has it
        self.on_empty: Callable[[], None] = _nothing
        self._finish, self._is_dropped = finish, False
        self._left: deque[Any] = deque(
            batches if finish is None else enumerate(batches, tally.first)
        )
        self._popped: Iterator[Any] = iter(self._left.popleft, None)

    @property
    def is_spent(self) -> bool:
        return self._is_dropped or (self.is_open and not self._left)

    def take(self) -> Batch | None:
        """The next batch; None once all are given, or once it is dropped."""
        finish = self._finish
        try:
            for item in self._popped:  # noqa: B007 (a call of popleft could be interrupted)
                break
            else:
                return None
        except IndexError:
            self._finish = None
            return None
        batch: Batch = item
        try:
            if finish is None:
                self.given_at = time.perf_counter()
            else:
                started, batch = time.perf_counter(), item[1]
                finish(*item)
                self.given_at = time.perf_counter()
                self.finishing += self.given_at - started
            if not self._left:
                self.on_empty()
        except BaseException:
            self._left.appendleft(item)
            raise
        self.given += 1
        return batch

    def halt(self) -> None:
        """Makes `take` give no more, and frees nothing."""
        self._popped = iter(())

    def drop(self) -> None:
        """Lets go of what is left. It takes no lock, so a finalizer may call it."""
        # In this order, so that `take` never finds a batch and nothing to finish it with.
        self._is_dropped = True
        self.halt()
        self._left.clear()
        self._finish = None


class Decoded(NamedTuple):
    """What an encoded group became. The results stop after the first error."""

    results: list[GroupIterator | BaseException]
    batch_bytes: int | None  # the size of a batch, if it was measured


def _nothing() -> None:
    pass
