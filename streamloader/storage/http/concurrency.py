"""How many ranges are in flight, and when a slow one is asked for a second time."""

import asyncio
import contextlib
import resource
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from streamloader.runtime.tasks import cancel
from streamloader.storage.counters import Counters
from streamloader.storage.errors import StorageError
from streamloader.storage.retry import RetryableError, Server
from streamloader.storage.timing import Timing

FEWEST, AT_FIRST, MOST = 8, 32, 256
SHORT_BYTES = 2**15

_STEP = 1.5
_SKIPPED = 4  # measurements between two trials
_EMPTY_SHARE = 0.03  # of an interval's ranges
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
        self._to_skip = 1  # the first interval is slow, with its new connections and fresh memory
        self._is_new = True

    def measured(self, rate: float, ran_empty: bool = False) -> None:
        """Takes the rate of an interval in which ranges mostly waited for a connection.

        No climb begins if their queue `ran_empty` now and then: the process is what falls behind.
        """
        if self._to_skip:
            self._to_skip -= 1
            return
        if self._before:
            limit, base = self._before
            if rate < base * (1.1 if self._upward else 0.95):
                return self._settle(limit)
            rate = max(rate, base)  # or small losses would add up on the way down
        elif ran_empty:
            self._upward = False
        wanted = round(self.limit * (_STEP if self._upward else 1 / _STEP))
        wanted = min(max(wanted, self._fewest), self._most)
        if wanted == self.limit:
            return self._settle(wanted)
        self._before, self.limit = (self.limit, rate), wanted

    def throttled(self) -> None:
        self._is_new = False
        self._settle(max(self.limit // 2, self._fewest))
        self._upward = True

    def _settle(self, limit: int) -> None:
        """Ends a trial, and turns round. The first time, no pause comes before the next."""
        self.limit, self._before = limit, None
        self._to_skip, self._is_new = 0 if self._is_new else _SKIPPED, False
        self._upward = not self._upward


class ConcurrencyLimiter:
    """Hands out a slot for each request in flight, and times ranges to know the slow ones.

    Streams and second requests take no slot. There are at most a quarter of `ulimit -n`.
    """

    def __init__(self, connections: int | None, counters: Counters, timing: Timing) -> None:
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self.most = connections or MOST
        if descriptors > 0:
            self.most = min(self.most, max(descriptors // 4, 1))
        self._tuner = None if connections else Tuner(self.most)
        self._counters, self._timing = counters, timing
        self._busy = 0
        self._short: deque[asyncio.Future[None]] = deque()
        self._long: deque[asyncio.Future[None]] = deque()
        self._durations: deque[float] = deque(maxlen=_REMEMBERED)
        self._finished = 0
        self.slow_after = 0.0  # three times the 90th percentile of ranges' times
        self.hedge_after = 2 * timing.least_hedge_after
        self._throttled_at = 0.0
        self._start_interval()

    @property
    def limit(self) -> int:
        return self._tuner.limit if self._tuner else self.most

    @property
    def wants_slots(self) -> bool:
        """Whether whoever has a slot should give it back."""
        return bool(self._short or self._long) or self._busy > self.limit

    def slot(self, size: int) -> "_Slot":
        """A block that begins once a connection is free for a request of `size` bytes.

        First come, first served, so the range that is needed soonest goes first. But short
        requests have a queue ahead of that, since they are what an index is opened with.
        """
        return _Slot(self, self._short if size <= SHORT_BYTES else self._long)

    def hedged(
        self, second: Callable[[], Awaitable[None]], server: Server, began: float
    ) -> "_Hedge":
        """A block beside which `second` runs if it straggles. Either one will do."""
        return _Hedge(self, second, server, began)

    def _leave(self) -> None:
        self._busy -= 1
        self._admit()

    def _may_hedge(self) -> bool:
        """Whether a second request is allowed. Where all are slow, more would be slower."""
        return self._counters.hedged_requests < _FREE_HEDGES + self._finished * _HEDGED_SHARE

    def _admit(self) -> None:
        while (waiting := self._short or self._long) and self._busy < self.limit:
            if not (slot := waiting.popleft()).done():
                self._busy += 1
                slot.set_result(None)

    def throttled(self) -> None:
        """Halves the limit, since a server is busy. At most once in each interval."""
        if self._tuner and time.monotonic() - self._throttled_at > self._timing.measure_for:
            self._throttled_at = time.monotonic()
            self._tuner.throttled()
            self._start_interval()

    def _start_interval(self) -> None:
        self._interval = time.monotonic(), self._counters.bytes_fetched, self._finished
        self._unqueued = 0

    def note(self, seconds: float, had_queue: bool = False) -> None:
        """Records a range's time. `had_queue` tells of others that wait, but not here."""
        self._finished += 1
        self._durations.append(seconds)
        if self._finished % 16 == 0:
            usual = sorted(self._durations)[len(self._durations) * 9 // 10]
            self.slow_after = 3 * usual
            self.hedge_after = max(self.slow_after, self._timing.least_hedge_after)

        self._unqueued += not (had_queue or self._short or self._long)
        began, fetched, finished = self._interval
        elapsed, count = time.monotonic() - began, self._finished - finished
        if self._tuner and elapsed >= self._timing.measure_for and count >= 4 * self.limit:
            # Without a queue, the rate is the trainer's and says nothing of the link.
            if self._unqueued < count / 2:
                rate = (self._counters.bytes_fetched - fetched) / elapsed
                self._tuner.measured(rate, ran_empty=self._unqueued > count * _EMPTY_SHARE)
            self._start_interval()


class _Slot:
    def __init__(self, limiter: ConcurrencyLimiter, queue: "deque[asyncio.Future[None]]") -> None:
        self._limiter, self._queue = limiter, queue

    async def __aenter__(self) -> None:
        self._queue.append(slot := asyncio.get_running_loop().create_future())
        self._limiter._admit()
        try:
            await slot
        except asyncio.CancelledError:
            if not slot.cancelled():
                self._limiter._leave()
            raise

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, RetryableError) and error.busy:
            self._limiter.throttled()
        self._limiter._leave()


class _Hedge:
    def __init__(
        self,
        limiter: ConcurrencyLimiter,
        second: Callable[[], Awaitable[None]],
        server: Server,
        began: float,
    ) -> None:
        self._limiter, self._second, self._server, self._began = limiter, second, server, began
        self._scope: asyncio.Timeout | None = None
        self._hedge: asyncio.Task[None] | None = None

    async def __aenter__(self) -> None:
        self._scope = await asyncio.timeout(None).__aenter__()
        left = self._began + self._limiter.hedge_after - time.monotonic()
        self._timer = asyncio.get_running_loop().call_later(max(left, 0), self._start_hedge)

    async def __aexit__(self, kind: Any, error: BaseException | None, trace: Any) -> bool:
        self._timer.cancel()
        # The scope holds the task, whose error would hold this object and the range's buffer.
        scope, self._scope = self._scope, None
        assert scope is not None
        is_overtaken = False
        try:
            await scope.__aexit__(kind, error, trace)
        except TimeoutError:
            is_overtaken = True
        del scope
        if self._hedge:
            await cancel([self._hedge])  # nothing may write to the destination once we return
        if is_overtaken or error is None:
            self._limiter.note(time.monotonic() - self._began)
        return is_overtaken

    def _start_hedge(self) -> None:
        if self._limiter._may_hedge() and not self._server.is_backing_off:
            self._limiter._counters.hedged_requests += 1
            self._hedge = asyncio.create_task(self._race())

    async def _race(self) -> None:
        with contextlib.suppress(RetryableError, StorageError):
            await self._second()
            if self._scope:
                self._scope.reschedule(0)


class Backlog:
    """Counts the ranges that are asked for and not yet done, so that further ones can be put off.

    A range that only waits for a connection still holds a buffer, and some objects. With
    hundreds waiting, those live long enough to keep the garbage collector busy.
    """

    def __init__(self) -> None:
        self._count = 0
        self._queue = asyncio.Lock()
        self._shrunk = asyncio.Event()

    async def below(self, limit: Callable[[], int]) -> None:
        """Waits, first come first served, until there are fewer ranges than `limit`.

        The next in line is looked at only once the caller has had time to add its ranges.
        """
        async with self._queue:
            while self._count >= limit():
                self._shrunk.clear()
                await self._shrunk.wait()

    @contextlib.contextmanager
    def counting(self, count: int) -> Iterator[Callable[[], None]]:
        """Gives a function to call as each range is done. Any others end with the block."""

        def done(some: int = 1) -> None:
            nonlocal count
            count -= some
            self._count -= some
            self._shrunk.set()

        self._count += count
        try:
            yield done
        finally:
            done(count)
