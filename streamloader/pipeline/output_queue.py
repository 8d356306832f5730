"""The last queue: from the loader's threads to the trainer's `for` or `async for`."""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from streamloader.runtime.tasks import call_soon

T = TypeVar("T")

# Waking the loop costs more than a small batch does, so a long queue is refilled in so many steps.
_TELLINGS = 8


class Place(Generic[T]):
    """In the queue. It gets one result or several."""

    results: deque[T | BaseException] | None = None


class OutputQueue(Generic[T]):
    """Gives out results in the order of their places, and holds `size` places at most.

    A result that is an error is raised when its turn comes. Waiting and taking are separate steps,
    so a wait that is cancelled or interrupted loses nothing.

    Ctrl-C can strike between any two of the trainer's steps, and would leave the lock of a `Future`
    or an `Event` held. So the trainer takes no lock that a lane needs.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, size: int) -> None:
        self._loop, self._size = loop, size
        self._room = asyncio.Event()
        self._places: deque[Place[T]] = deque()
        self._results: deque[T | BaseException] = deque()  # left of the place last taken
        self._taken = 0  # that the loop has not been told of
        self._wakers: list[Callable[[], object]] = []
        self._closed_because: str | None = None
        self.on_room: Callable[[], None] | None = None  # called on the loop, after takes

    def __len__(self) -> int:
        return len(self._places)

    @property
    def closed(self) -> bool:
        return self._closed_because is not None

    @property
    def fill(self) -> float:
        """How full of finished results it is."""
        places = self._places.copy()
        return next((n for n, p in enumerate(places) if not p.results), len(places)) / self._size

    async def room(self) -> None:
        """Waits until there is room for a place. A closed channel has none."""
        while len(self._places) >= self._size or self.closed:
            self._room.clear()
            await self._room.wait()

    def add(self) -> Place[T]:
        place: Place[T] = Place()
        self._places.append(place)
        if self._closed_because:
            self.close(self._closed_because)
        return place

    def put(self, place: Place[T], results: list[T | BaseException]) -> None:
        """From any thread."""
        place.results = deque(results)
        self._wake()

    def close(self, reason: str) -> None:
        """Drops what is queued. Takes no lock of ours, so a finalizer may call it."""
        self._closed_because = self._closed_because or reason
        self._results.clear()
        self._places.clear()
        self._wake()

    def wait(self) -> None:
        while not self._ready():
            self._tell_taken()
            (asleep := threading.Lock()).acquire()
            self._wakers.append(asleep.release)
            if not self._ready():
                asleep.acquire()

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
            return None if self.closed else (self._results or self._places[0].results or [None])[0]
        except IndexError:
            return None

    def take(self) -> T:
        """Call after a wait."""
        if self.closed or not self._results:
            self._take_place()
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

    def _take_place(self) -> None:
        self._taken += 1
        try:
            self._results = self._places[0].results or deque()
            if self._results:
                del self._places[0]
        except IndexError:
            raise self._refusal() from None
        if self.closed:
            self._results.clear()
        if self._taken * _TELLINGS >= self._size:
            self._tell_taken()

    def _refusal(self) -> RuntimeError:
        return RuntimeError(self._closed_because or "Two loops share one iterator.")

    def _tell_taken(self) -> None:
        if self._taken:
            call_soon(self._loop, self._make_room)
            self._taken = 0

    def _make_room(self) -> None:
        self._room.set()
        if self.on_room is not None:
            self.on_room()

    def _ready(self) -> bool:
        try:
            return self.closed or bool(self._results) or self._places[0].results is not None
        except IndexError:
            return self.closed

    def _wake(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._wakers.pop()()
