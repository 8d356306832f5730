"""The last queue: from the decode threads to the trainer's `for` or `async for`."""

import asyncio
import contextlib
import functools
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable

from streamloader.runtime.tasks import call_soon

from .groups import GroupIterator

Result = GroupIterator | BaseException

_queues: "weakref.WeakSet[OutputQueue]" = weakref.WeakSet()


class QueueSlot:
    """The place of one decode job's results."""

    def __init__(self, start: int) -> None:
        self.start = start  # the number of its first batch, among all that the queue has had
        self.results: deque[Result] | None = None

    def groups(self) -> list[GroupIterator]:
        results = self.results
        return [
            one for one in (results.copy() if results else ()) if isinstance(one, GroupIterator)
        ]

    def clear(self) -> None:
        """Drops its results. An error's traceback leads back here, so that would be a cycle."""
        for group in self.groups():
            group.drop()
        self.results = None


class OutputQueue:
    """Gives out groups in the order of their slots. An error among them is raised in its turn.

    A group stays at the head until it is spent, so a wait that is cancelled or interrupted loses
    nothing. Ctrl-C can strike between any two of the trainer's steps, and would leave the lock of a
    `Future` or an `Event` held. So the trainer takes no lock that another thread needs.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._slots: deque[QueueSlot] = deque()
        self._wakers: list[Callable[[], object]] = []
        self._closed_because: str | None = None
        self.added = self.delivered = 0  # batches; the second counts whole groups
        self._told = 0  # how many of those the loop has been told of
        self.on_room: Callable[[], None] | None = None  # called on the loop as groups are spent
        _queues.add(self)

    @property
    def closed(self) -> bool:
        return self._closed_because is not None

    @property
    def ready(self) -> int:
        """How many batches are finished, and wait for nothing but the trainer."""
        unfinished = [slot.start for slot in self._slots.copy() if slot.results is None]
        return min(unfinished, default=self.added) - self.delivered

    def add(self, batches: int) -> QueueSlot:
        slot, self.added = QueueSlot(self.added), self.added + batches
        self._slots.append(slot)
        if self._closed_because:
            self.close(self._closed_because)
        return slot

    def put(self, slot: QueueSlot, results: list[Result]) -> None:
        """Fills a slot, from any thread."""
        stop = slot.start
        for result in results:
            if isinstance(result, GroupIterator):
                stop += max(result.length, 1)
                result.on_empty = functools.partial(self._emptied, stop)
        slot.results = deque(results)
        if self._closed_because:
            slot.clear()
        self._wake()

    def close(self, reason: str) -> None:
        """Drops what is queued. It takes no lock of ours, so a finalizer may call it."""
        self._closed_because = self._closed_because or reason
        for slot in self._slots.copy():
            slot.clear()
        self._slots.clear()
        self._wake()

    def wait(self) -> None:
        while self._head() is None:
            (asleep := threading.Lock()).acquire()
            self._wakers.append(asleep.release)
            if self._head() is None:
                asleep.acquire()

    async def wait_async(self) -> None:
        loop = asyncio.get_running_loop()
        while self._head() is None:
            woken = asyncio.Event()
            self._wakers.append(functools.partial(call_soon, loop, woken.set))
            if self._head() is None:
                await woken.wait()

    def first(self) -> GroupIterator:
        """The first group that is not spent. Call it after a wait."""
        if isinstance(head := self._head(), GroupIterator):
            return head
        try:
            raise head or RuntimeError("Two loops share one iterator.")
        finally:
            del head  # or its traceback would hold it in a cycle

    def _head(self) -> Result | None:
        try:
            while not self._closed_because and (results := self._slots[0].results) is not None:
                if not results:
                    self._slots.popleft()
                elif isinstance(head := results[0], GroupIterator) and head.is_spent:
                    head.on_empty()
                    results.popleft()
                else:
                    return head
        except IndexError:
            pass
        return RuntimeError(self._closed_because) if self._closed_because else None

    def _emptied(self, stop: int) -> None:
        if self._told < stop:
            self.delivered = stop
            call_soon(self._loop, self._make_room)
            self._told = stop

    def _make_room(self) -> None:
        if self.on_room is not None:
            self.on_room()

    def _wake(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._wakers.pop()()


def _halt_all() -> None:
    """Refuses a forked child at once. Asking for the process's id would slow every sample."""
    for queue in list(_queues):
        for slot in queue._slots:
            for group in slot.groups():
                group.halt()


os.register_at_fork(after_in_child=_halt_all)
