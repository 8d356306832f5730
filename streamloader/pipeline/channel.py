"""The last queue: from the loader's threads to the trainer's `for` or `async for`."""

import asyncio
import contextlib
import itertools
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Generic, TypeVar

T = TypeVar("T")
Results = Future[deque[T | BaseException]]

# Waking the loop costs more than a small batch does, so a long queue is refilled in so many steps.
_TELLINGS = 8


class Channel(Generic[T]):
    """Gives out results in the order that their futures were put, and holds `size` futures at most.

    A future has one result or several. One that is an error is raised when its turn comes.
    Waiting and taking are separate steps, so a wait that is cancelled or interrupted loses nothing.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, size: int) -> None:
        self._loop, self._size = loop, size
        self._room = asyncio.Semaphore(size)
        self._futures: deque[Results[T]] = deque()
        self._results: deque[T | BaseException] = deque()  # left of the future last taken
        self._taken = 0  # that the loop has not been told of
        self._wakers: list[Callable[[], object]] = []
        self._closed_because: str | None = None
        self.on_room: Callable[[], None] | None = None  # called on the loop, after takes

    def __len__(self) -> int:
        return len(self._futures)

    @property
    def fill(self) -> float:
        """How full of finished results it is."""
        return sum(1 for _ in itertools.takewhile(Future.done, self._futures.copy())) / self._size

    async def reserve(self) -> None:
        await self._room.acquire()

    def put(self, future: Results[T]) -> None:
        self._futures.append(future)
        future.add_done_callback(self._wake)
        if self._closed_because:
            self.close(self._closed_because)

    def close(self, reason: str) -> None:
        """Drops what is queued. Takes no lock of ours, so a finalizer may call it."""
        self._closed_because = self._closed_because or reason
        self._results.clear()
        with contextlib.suppress(IndexError):
            while True:
                self._futures.popleft().cancel()
        self._wake()

    def wait(self) -> None:
        while not self._ready():
            self._tell_taken()
            woken = threading.Event()
            self._wakers.append(woken.set)
            if not self._ready():
                woken.wait()

    async def wait_async(self) -> None:
        loop = asyncio.get_running_loop()
        if self._ready():
            await asyncio.sleep(0)  # the trainer's other tasks get a turn even when we are ahead
        while not self._ready():
            self._tell_taken()
            woken = asyncio.Event()
            self._wakers.append(lambda woken=woken: call_soon(loop, woken.set))  # type: ignore[misc]
            if not self._ready():
                await woken.wait()

    def peek(self) -> T | BaseException | None:
        """What `take` will give. Call after a wait."""
        try:
            return None if self._closed_because else (self._results or self._futures[0].result())[0]
        except (IndexError, CancelledError):
            return None

    def take(self) -> T:
        """Call after a wait."""
        if self._closed_because or not self._results:
            self._results = self._next_results()
        try:
            result = self._results.popleft()
        except IndexError:
            raise self._refusal() from None
        if not isinstance(result, BaseException):
            return result
        try:
            raise result
        finally:
            del result  # or its traceback would hold it in a cycle

    def _next_results(self) -> deque[T | BaseException]:
        try:
            future = self._futures.popleft()
        except IndexError:
            raise self._refusal() from None
        if self._closed_because:
            raise self._refusal()
        self._taken += 1
        if self._taken * _TELLINGS >= self._size:
            self._tell_taken()
        return future.result()

    def _refusal(self) -> RuntimeError:
        return RuntimeError(self._closed_because or "Two loops share one iterator.")

    def _tell_taken(self) -> None:
        count, self._taken = self._taken, 0
        if count:
            call_soon(self._loop, lambda: self._make_room(count))

    def _make_room(self, count: int) -> None:
        for _ in range(count):
            self._room.release()
        if self.on_room is not None:
            self.on_room()

    def _ready(self) -> bool:
        try:
            return bool(self._closed_because or self._results) or self._futures[0].done()
        except IndexError:
            return self._closed_because is not None

    def _wake(self, _: object = None) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._wakers.pop()()


def call_soon(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    """From any thread. A loop that has closed has nobody left to tell."""
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(callback)
