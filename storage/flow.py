"""How many ranges are in flight, and when a slow one is asked for a second time."""

import asyncio
import contextlib
import resource
import time
from collections import deque
from collections.abc import Awaitable, Callable

from .counters import Counters
from .errors import StorageError
from .retry import Server, Setback
from .tasks import cancel

FEWEST, AT_FIRST, MOST = 8, 32, 256
MEASURE_SECONDS = 0.5
LEAST_PATIENCE = 1.0

_STEP = 1.5
_SHORT_BYTES = 2**15
_RESTS = 4  # measurements between two trials
_HEDGED_SHARE = 0.04
_FREE_HEDGES = 4
_REMEMBERED = 128  # durations


class Tuner:
    """Climbs to the fewest connections that give the full rate, by trying more and fewer."""

    def __init__(self, most: int) -> None:
        self._fewest, self._most = min(FEWEST, most), most
        self.limit = min(AT_FIRST, most)
        self._upward = True
        self._before: tuple[int, float] | None = None  # the limit and rate that a trial must beat
        self._rests = 0

    def measured(self, rate: float) -> None:
        """Takes the rate of a spell in which every connection was in use."""
        if self._rests:
            self._rests -= 1
            return
        if self._before:
            limit, base = self._before
            if rate < base * (1.1 if self._upward else 0.95):
                return self._settle(limit)
            rate = max(rate, base)  # or small losses would add up on the way down
        wanted = round(self.limit * (_STEP if self._upward else 1 / _STEP))
        wanted = min(max(wanted, self._fewest), self._most)
        if wanted == self.limit:
            return self._settle(wanted)
        self._before, self.limit = (self.limit, rate), wanted

    def throttled(self) -> None:
        self._settle(max(self.limit // 2, self._fewest))
        self._upward = True

    def _settle(self, limit: int) -> None:
        self.limit, self._before, self._rests = limit, None, _RESTS
        self._upward = not self._upward


class Flow:
    def __init__(self, connections: int | None, counters: Counters) -> None:
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self.most = connections or MOST
        if descriptors > 0:
            self.most = min(self.most, max(descriptors // 4, 1))
        self._tuner = None if connections else Tuner(self.most)
        self._counters = counters
        self._busy = 0
        self._short: deque[asyncio.Future[None]] = deque()
        self._long: deque[asyncio.Future[None]] = deque()
        self._durations: deque[float] = deque(maxlen=_REMEMBERED)
        self._finished = 0
        self._patience = 2 * LEAST_PATIENCE
        self._throttled_at = 0.0
        self._start_spell()

    @property
    def limit(self) -> int:
        return self._tuner.limit if self._tuner else self.most

    async def in_turn(self, size: int, request: Callable[[], Awaitable[None]]) -> None:
        """Runs a request for `size` bytes once a connection is free.

        First come, first served, so the range that is needed soonest goes first. But short
        requests have a queue ahead of that, since they are what an index is opened with.
        """
        turn = asyncio.get_running_loop().create_future()
        (self._short if size <= _SHORT_BYTES else self._long).append(turn)
        self._admit()
        try:
            await turn
            await request()
        except Setback as setback:
            if setback.busy:
                self._throttled()
            raise
        finally:
            if not turn.cancelled():
                self._busy -= 1
            self._admit()

    async def hedged(
        self, first: Awaitable[None], second: Callable[[], Awaitable[None]], server: Server
    ) -> None:
        """Waits for `first`. If it straggles, `second` runs beside it, and either one will do."""
        loop, counters, began = asyncio.get_running_loop(), self._counters, time.monotonic()
        twins: list[asyncio.Task[None]] = []

        async def twin() -> None:
            with contextlib.suppress(Setback, StorageError):
                await second()
                if scope:
                    scope.reschedule(0)

        def start_twin() -> None:
            # Where everything is slow, asking twice would only make it slower.
            allowed = _FREE_HEDGES + self._finished * _HEDGED_SHARE
            if counters.hedged_requests < allowed and not server.hushed:
                counters.hedged_requests += 1
                twins.append(loop.create_task(twin()))

        scope: asyncio.Timeout | None = None
        timer = loop.call_later(self._patience, start_twin)
        try:
            async with asyncio.timeout(None) as scope:
                await first
        except TimeoutError:
            if not (scope and scope.expired()):
                raise
        finally:
            scope = None  # it holds the task, whose error would hold this frame and its buffers
            timer.cancel()
            if twins:
                await cancel(twins)  # nothing may write to the destination once we return
        self._note(time.monotonic() - began)

    def _admit(self) -> None:
        while (waiting := self._short or self._long) and self._busy < self.limit:
            if not (turn := waiting.popleft()).done():
                self._busy += 1
                turn.set_result(None)

    def _throttled(self) -> None:
        if self._tuner and time.monotonic() - self._throttled_at > MEASURE_SECONDS:
            self._throttled_at = time.monotonic()
            self._tuner.throttled()
            self._start_spell()

    def _start_spell(self) -> None:
        self._spell = time.monotonic(), self._counters.bytes_fetched, self._finished
        self._unqueued = 0

    def _note(self, seconds: float) -> None:
        self._finished += 1
        self._durations.append(seconds)
        if self._finished % 16 == 0:
            usual = sorted(self._durations)[len(self._durations) * 9 // 10]
            self._patience = max(3 * usual, LEAST_PATIENCE)

        self._unqueued += not (self._short or self._long)
        began, fetched, finished = self._spell
        elapsed, count = time.monotonic() - began, self._finished - finished
        if self._tuner and elapsed >= MEASURE_SECONDS and count >= 4 * self.limit:
            # Without a queue, the rate is the trainer's and says nothing of the link.
            if self._unqueued < count / 2:
                self._tuner.measured((self._counters.bytes_fetched - fetched) / elapsed)
            self._start_spell()
