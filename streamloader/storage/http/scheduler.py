"""Runs the first tries at ranges on other threads, which go from one to the next by themselves.

A round through the event loop costs more than a range does, and a busy loop would leave the
connections idle. So it hears of ranges several at a time, and at once only of one that has failed.

The loop and a thread agree without a lock: each sets its own mark on an errand (`is_watched` for
the loop; `shift` and `has_ended` for the thread) before it looks at the other's.
"""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple, Protocol

from streamloader.runtime.tasks import cancel
from streamloader.storage.counters import Counters
from streamloader.storage.retry import Setback

from .concurrency import SHORT_BYTES, Flow
from .http_range import FirstTry, HttpRange

log = logging.getLogger("streamloader")

_LONGEST_TICK = 0.25  # seconds between looks for stragglers
_TELLINGS = 4  # for as many ranges as there are connections


class Courier(Protocol):
    """A connection."""

    async def serve(self, errands: Iterator["Errand"]) -> None:
        """On another thread, tries each and notes what came of it, for as long as it can.

        If cancelled, it still returns only once that thread has let go.
        """


class Way(Protocol):
    """To one server."""

    async def courier(self) -> Courier | None:
        """None if the way is shut for now."""


class Lead(NamedTuple):
    way: Way
    target: Any  # what its couriers know the file by


class Errand:
    """One try. What it leaves unfilled goes to aiohttp."""

    def __init__(self, wanted: HttpRange, target: Any, group: "Group") -> None:
        self.wanted, self.target, self.group = wanted, target, group
        # The courier's notes:
        self.is_sent = self.is_spoilt = False  # a spoilt one is retried at once
        self.filled = 0
        self.error: Exception | None = None
        self.is_watched = self.has_ended = False  # a watched one is its thread's last
        self.shift: asyncio.Task[None] | None = None
        self.began = self.ended = 0.0
        self.had_queue = False
        self._told = 0

    def reach(self, filled: int) -> None:
        self.filled = filled

    def tell(self) -> None:
        """On the loop."""
        start, self._told = self._told, self.filled
        if self._told > start:
            self.wanted.arrived(start, self._told)


class Group(Protocol):
    """Errands that someone waits for together."""

    out: set[Errand]  # those that are queued or running. Threads take theirs out

    def succeeded(self) -> None: ...

    def follow_up(self, wanted: HttpRange, first_try: FirstTry) -> None: ...


class _Line:
    """The errands that wait for one way."""

    def __init__(self) -> None:
        self.short: deque[Errand] = deque()  # they are what an index is opened with
        self.long: deque[Errand] = deque()
        self.shifts: set[asyncio.Task[None]] = set()
        self.running: set[Errand] = set()

    def __len__(self) -> int:
        return len(self.short) + len(self.long)

    def take(self) -> Errand | None:
        while self.short or self.long:
            try:
                return (self.short or self.long).popleft()
            except IndexError:  # another thread was quicker
                continue
        return None

    def drop(self, group: Group) -> None:
        for queue in (self.short, self.long):
            for errand in queue.copy():
                if errand.group is group:
                    with contextlib.suppress(ValueError):  # a thread has just taken it
                        queue.remove(errand)


class Errands:
    """It belongs to the event loop that made it.

    A *shift* is a task that holds a turn and a courier for as long as there are errands.
    """

    def __init__(self, flow: Flow, counters: Counters) -> None:
        self._flow, self._counters = flow, counters
        self._loop = asyncio.get_running_loop()
        self._lines: dict[Way, _Line] = {}
        self._ended: deque[Errand] = deque()
        self._tick: asyncio.TimerHandle | None = None

    @property
    def are_running(self) -> bool:
        return bool(self._lines)

    def add(self, wanted: HttpRange, lead: Lead, group: Group) -> None:
        group.out.add(errand := Errand(wanted, lead.target, group))
        if (line := self._lines.get(lead.way)) is None:
            line = self._lines[lead.way] = _Line()
        (line.short if len(wanted.destination) <= SHORT_BYTES else line.long).append(errand)
        self._staff(lead.way, line)

    async def withdraw(self, group: Group) -> None:
        """Once it has returned, nothing writes to the destinations, or refers to them."""
        errands = list(group.out)
        for errand in errands:
            errand.is_watched = True
        for line in self._lines.values():
            line.drop(group)
        try:
            await cancel([e.shift for e in errands if e.shift and not e.has_ended])
        finally:
            group.out.clear()
            self._collect()

    async def close(self) -> None:
        lines, self._lines = self._lines.values(), {}
        await cancel([shift for line in lines for shift in line.shifts])
        if self._tick:
            self._tick.cancel()

    def _staff(self, way: Way, line: _Line) -> None:
        while len(line.shifts) < min(self._flow.limit, len(line) + len(line.running)):
            line.shifts.add(shift := asyncio.create_task(self._shift(way, line)))
            shift.add_done_callback(lambda shift: self._relieve(way, line, shift))
        self._tick = self._tick or self._next_tick()

    def _relieve(self, way: Way, line: _Line, shift: asyncio.Task[None]) -> None:
        line.shifts.discard(shift)
        if self._lines.get(way) is line:
            self._staff(way, line)
            if not line.shifts:
                del self._lines[way]

    async def _shift(self, way: Way, line: _Line) -> None:
        async with self._flow.turn(0 if line.short else SHORT_BYTES + 1):
            errands = self._handed_out(line, asyncio.current_task())
            try:
                if len(line) and (courier := await way.courier()):
                    await courier.serve(errands)
                else:
                    self._ended.extend(iter(line.take, None))
            except Exception as error:  # such as that no thread can be had
                log.debug("Ranges are left to aiohttp, because of a %s.", type(error).__name__)
                self._ended.extend(iter(line.take, None))
            finally:
                errands.close()
                self._collect()

    def _handed_out(
        self, line: _Line, shift: asyncio.Task[None] | None
    ) -> Generator[Errand, None, None]:
        """On the courier's thread."""
        flow, errand = self._flow, line.take()
        while errand is not None:
            wanted = errand.wanted
            errand.began, errand.shift = time.monotonic(), shift
            line.running.add(errand)
            try:
                if not (errand.is_watched or wanted.file.route.server.hushed):
                    yield errand
            finally:
                errand.ended, errand.had_queue = time.monotonic(), bool(line.long or line.short)
                line.running.remove(errand)
                errand.has_ended = True
                self._ended.append(errand)
                errand.group.out.discard(errand)
            if errand.is_watched or flow.wants_turns:
                return
            is_news = not errand.group.out or errand.filled < len(wanted.destination)
            if (errand := line.take()) and (is_news or len(self._ended) * _TELLINGS >= flow.limit):
                self._loop.call_soon_threadsafe(self._collect)

    def _collect(self) -> None:
        while self._ended:
            errand = self._ended.popleft()
            errand.has_ended, errand.shift = True, None
            errand.group.out.discard(errand)
            errand.tell()
            self._counters.requests += errand.is_sent
            if errand.is_watched:
                continue
            if errand.wanted.is_filled:
                self._flow.note(errand.ended - errand.began, errand.had_queue)
                errand.group.succeeded()
            else:
                self._follow_up(errand)

    def _next_tick(self) -> asyncio.TimerHandle:
        return self._loop.call_later(min(self._flow.patience / 4, _LONGEST_TICK), self._look)

    def _look(self) -> None:
        self._tick = self._next_tick() if self._lines else None
        self._collect()
        late = time.monotonic() - self._flow.patience
        for way, line in self._lines.items():
            self._staff(way, line)  # an errand that was being taken may not have been counted
            for errand in line.running.copy():
                errand.tell()
                if errand.began < late and not errand.is_watched:
                    self._follow_up(errand)

    def _follow_up(self, errand: Errand) -> None:
        errand.is_watched = True
        errand.group.follow_up(errand.wanted, lambda: self._outcome(errand))

    async def _outcome(self, errand: Errand) -> None:
        """Waits for its end, with a second request beside it. Raises what it met."""
        wanted = errand.wanted
        try:
            if (shift := errand.shift) and not errand.has_ended:
                async with self._flow.hedged(
                    wanted.receive, wanted.file.route.server, errand.began
                ):
                    await shift
            errand.tell()
            if wanted.is_filled:
                return
            self._counters.retries += errand.is_spoilt
            if isinstance(errand.error, Setback) and errand.error.busy:
                self._flow.throttled()
            if errand.error:
                raise errand.error
        finally:
            errand.error = shift = None  # or their tracebacks would hold this frame
