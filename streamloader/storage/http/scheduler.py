"""Runs obstore's attempts at ranges on a few tasks, which go from one to the next.

A task and a timer for each range would cost as much Python as all the rest of its way. So a range
gets its own task only once its attempt has failed, or straggles.
"""

import asyncio
import time
from collections import deque
from dataclasses import dataclass
from typing import Protocol, cast

from streamloader.runtime.tasks import cancel
from streamloader.storage.retry import RetryableError

from .concurrency import SHORT_BYTES, ConcurrencyLimiter
from .obstore import Target
from .pace import TOO_SLOW
from .ranges import FirstAttempt, HttpRange

_LONGEST_TICK = 0.25  # seconds between looks for stragglers


class Group(Protocol):
    """Ranges that someone waits for together."""

    def succeeded(self) -> None: ...

    def follow_up(self, wanted: HttpRange, first_attempt: FirstAttempt) -> None: ...


@dataclass(eq=False, repr=False, slots=True)
class _Attempt:
    wanted: HttpRange
    target: Target
    group: Group
    began: float = 0.0
    is_watched: bool = False  # by its range's own task. It is then its worker's last
    error: Exception | None = None


class RangeScheduler:
    """Queues attempts, and keeps workers on them. It belongs to one event loop.

    A *worker* is a task that holds a slot for as long as there are attempts.
    """

    def __init__(self, limiter: ConcurrencyLimiter, timeout: float) -> None:
        self._limiter, self._timeout = limiter, timeout
        self._short: deque[_Attempt] = deque()  # they are what an index is opened with
        self._long: deque[_Attempt] = deque()
        self._workers: set[asyncio.Task[None]] = set()
        self._running: dict[_Attempt, asyncio.Task[None]] = {}
        self._tick: asyncio.TimerHandle | None = None

    @property
    def is_running(self) -> bool:
        return bool(self._workers)

    def add(self, wanted: HttpRange, target: Target, group: Group) -> None:
        """Queues the first attempt at a range. `group` hears what comes of it."""
        queue = self._short if wanted.size <= SHORT_BYTES else self._long
        queue.append(_Attempt(wanted, target, group))
        self._start_workers()

    async def withdraw(self, group: Group) -> None:
        """Ends a group's attempts. Then nothing writes to their destinations, or holds them."""
        self._short = deque(a for a in self._short if a.group is not group)
        self._long = deque(a for a in self._long if a.group is not group)
        await cancel([worker for a, worker in self._running.items() if a.group is group])

    async def close(self) -> None:
        self._short.clear()
        self._long.clear()
        await cancel(self._workers)
        if self._tick:
            self._tick.cancel()

    def _start_workers(self) -> None:
        workers, waiting = self._workers, len(self._short) + len(self._long)
        while waiting and len(workers) < min(self._limiter.limit, waiting + len(self._running)):
            workers.add(worker := asyncio.create_task(self._work()))
            worker.add_done_callback(self._on_exit)
        if workers and not self._tick:
            wait = min(self._limiter.hedge_after / 4, self._timeout / 4, _LONGEST_TICK)
            self._tick = asyncio.get_running_loop().call_later(wait, self._look_for_stragglers)

    def _on_exit(self, worker: asyncio.Task[None]) -> None:
        self._workers.discard(worker)
        self._start_workers()

    async def _work(self) -> None:
        async with self._limiter.slot(0 if self._short else SHORT_BYTES + 1):
            while queue := self._short or self._long:
                attempt = queue.popleft()
                attempt.began = time.monotonic()
                self._running[attempt] = cast(asyncio.Task[None], asyncio.current_task())
                try:
                    await attempt.wanted.fetch_by(attempt.target)
                except asyncio.CancelledError:
                    if attempt.is_watched:  # it was overtaken, or given up
                        attempt.target.pool.note_failure()
                    raise
                except Exception as error:
                    attempt.error = error.with_traceback(None)  # or it would hold the attempt
                finally:
                    del self._running[attempt]
                if attempt.is_watched:
                    return
                if attempt.wanted.is_filled:
                    has_queue = bool(self._short or self._long)
                    self._limiter.note(time.monotonic() - attempt.began, has_queue)
                    attempt.group.succeeded()
                else:
                    self._follow_up(attempt)
                if self._limiter.wants_slots:
                    return

    def _look_for_stragglers(self) -> None:
        self._tick = None
        late = time.monotonic() - min(self._limiter.hedge_after, self._timeout)
        for attempt in self._running:
            if attempt.began < late and not attempt.is_watched:
                self._follow_up(attempt)
        self._start_workers()

    def _follow_up(self, attempt: _Attempt) -> None:
        attempt.is_watched = True
        attempt.group.follow_up(attempt.wanted, lambda: self._outcome(attempt))

    async def _outcome(self, attempt: _Attempt) -> None:
        """Waits for an attempt's end, with a second request beside it. Raises what it met.

        obstore shows no progress, so an attempt is too slow once it has outlasted both the timeout
        and its peers.
        """
        wanted, limiter = attempt.wanted, self._limiter
        try:
            if attempt in self._running:
                left = attempt.began + max(self._timeout, limiter.slow_after) - time.monotonic()
                hedge = limiter.hedged(wanted.receive, wanted.route.server, attempt.began)
                async with asyncio.timeout(left), hedge:
                    await self._running[attempt]
            if attempt.error and not wanted.is_filled:
                if isinstance(attempt.error, RetryableError) and attempt.error.busy:
                    limiter.throttled()
                raise attempt.error
        except TimeoutError:
            raise RetryableError(TOO_SLOW) from None
        finally:
            attempt.error = None  # or its traceback would hold this frame
