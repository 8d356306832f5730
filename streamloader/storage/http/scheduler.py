"""Runs the first attempts at ranges on threads, which go from one to the next by themselves.

A round through the event loop costs more than a range does, and a busy loop would leave the
connections idle. So it hears of ranges several at a time, and at once only of one that has failed.

The loop and a thread agree without a lock: each sets its own mark on an attempt (`is_watched` for
the loop; `worker` and `has_ended` for the thread) before it looks at the other's.
"""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Generator
from dataclasses import dataclass
from typing import Protocol

from streamloader.runtime.tasks import cancel
from streamloader.storage.counters import Counters
from streamloader.storage.retry import RetryableError

from .attempts import BackendTarget, RangeAttempt, RangeBackend
from .concurrency import SHORT_BYTES, ConcurrencyLimiter
from .ranges import FirstAttempt, HttpRange

log = logging.getLogger("streamloader")

_LONGEST_TICK = 0.25  # seconds between looks for stragglers
_REPORTS = 4  # for as many ranges as there are connections


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class ScheduledAttempt(RangeAttempt):
    """An attempt with the scheduler's own notes, which no backend sees."""

    wanted: HttpRange
    group: "Group"
    is_watched: bool = False  # a watched one is its thread's last
    has_ended: bool = False
    worker: asyncio.Task[None] | None = None
    began: float = 0.0
    ended: float = 0.0
    had_queue: bool = False
    _reported: int = 0

    def report_progress(self) -> None:
        """Tells the range of the bytes that have come since the last call. On the loop."""
        start, self._reported = self._reported, self.filled
        if self._reported > start:
            self.wanted.arrived(start, self._reported)


class Group(Protocol):
    """Attempts that someone waits for together."""

    out: set[ScheduledAttempt]  # those that are queued or running. Threads take theirs out

    def succeeded(self) -> None: ...

    def follow_up(self, wanted: HttpRange, first_attempt: FirstAttempt) -> None: ...


class _Queue:
    """The attempts that wait for one backend."""

    def __init__(self) -> None:
        self.short: deque[ScheduledAttempt] = deque()  # they are what an index is opened with
        self.long: deque[ScheduledAttempt] = deque()
        self.workers: set[asyncio.Task[None]] = set()
        self.running: set[ScheduledAttempt] = set()

    def __len__(self) -> int:
        return len(self.short) + len(self.long)

    def take(self) -> ScheduledAttempt | None:
        while self.short or self.long:
            try:
                return (self.short or self.long).popleft()
            except IndexError:  # another thread was quicker
                continue
        return None

    def drop(self, group: Group) -> None:
        for waiting in (self.short, self.long):
            for attempt in waiting.copy():
                if attempt.group is group:
                    with contextlib.suppress(ValueError):  # a thread has just taken it
                        waiting.remove(attempt)


class RangeScheduler:
    """Queues attempts for each backend, and keeps workers on them. It belongs to one event loop.

    A *worker* is a task that holds a slot and a connection for as long as there are attempts.
    """

    def __init__(self, limiter: ConcurrencyLimiter, counters: Counters) -> None:
        self._limiter, self._counters = limiter, counters
        self._loop = asyncio.get_running_loop()
        self._queues: dict[RangeBackend, _Queue] = {}
        self._ended: deque[ScheduledAttempt] = deque()
        self._tick: asyncio.TimerHandle | None = None

    @property
    def are_running(self) -> bool:
        return bool(self._queues)

    def add(self, wanted: HttpRange, target: BackendTarget, group: Group) -> None:
        """Queues the first attempt at a range. `group` hears what comes of it."""
        attempt = ScheduledAttempt(
            target.request,
            wanted.offset,
            wanted.destination,
            wanted.expected,
            wanted.route.server,
            wanted=wanted,
            group=group,
        )
        group.out.add(attempt)
        if (queue := self._queues.get(target.backend)) is None:
            queue = self._queues[target.backend] = _Queue()
        (queue.short if len(wanted.destination) <= SHORT_BYTES else queue.long).append(attempt)
        self._start_workers(target.backend, queue)

    async def withdraw(self, group: Group) -> None:
        """Ends a group's attempts. Then nothing writes to their destinations, or holds them."""
        attempts = list(group.out)
        for attempt in attempts:
            attempt.is_watched = True
        for queue in self._queues.values():
            queue.drop(group)
        try:
            await cancel([a.worker for a in attempts if a.worker and not a.has_ended])
        finally:
            group.out.clear()
            self._collect()

    async def close(self) -> None:
        queues, self._queues = self._queues.values(), {}
        await cancel([worker for queue in queues for worker in queue.workers])
        if self._tick:
            self._tick.cancel()

    def _start_workers(self, backend: RangeBackend, queue: _Queue) -> None:
        while len(queue.workers) < min(self._limiter.limit, len(queue) + len(queue.running)):
            queue.workers.add(worker := asyncio.create_task(self._worker(backend, queue)))
            worker.add_done_callback(lambda worker: self._on_worker_exit(backend, queue, worker))
        self._tick = self._tick or self._next_tick()

    def _on_worker_exit(
        self, backend: RangeBackend, queue: _Queue, worker: asyncio.Task[None]
    ) -> None:
        queue.workers.discard(worker)
        if self._queues.get(backend) is queue:
            self._start_workers(backend, queue)
            if not queue.workers:
                del self._queues[backend]

    async def _worker(self, backend: RangeBackend, queue: _Queue) -> None:
        async with self._limiter.slot(0 if queue.short else SHORT_BYTES + 1):
            attempts = self._take_attempts(queue, asyncio.current_task())
            try:
                if len(queue) and (connection := await backend.connect()):
                    await connection.serve(attempts)
                else:
                    self._ended.extend(iter(queue.take, None))
            except Exception as error:  # such as that no thread can be had
                log.debug("Ranges are left to aiohttp, because of a %s.", type(error).__name__)
                self._ended.extend(iter(queue.take, None))
            finally:
                attempts.close()
                self._collect()

    def _take_attempts(
        self, queue: _Queue, worker: asyncio.Task[None] | None
    ) -> Generator[ScheduledAttempt, None, None]:
        """Yields attempts until the worker should give up its slot. On the connection's thread."""
        limiter, attempt = self._limiter, queue.take()
        while attempt is not None:
            attempt.began, attempt.worker = time.monotonic(), worker
            queue.running.add(attempt)
            try:
                if not (attempt.is_watched or attempt.server.is_backing_off):
                    yield attempt
            finally:
                attempt.ended, attempt.had_queue = time.monotonic(), bool(queue.long or queue.short)
                queue.running.remove(attempt)
                attempt.has_ended = True
                self._ended.append(attempt)
                attempt.group.out.discard(attempt)
            if attempt.is_watched or limiter.wants_slots:
                return
            is_news = not attempt.group.out or attempt.filled < len(attempt.destination)
            attempt = queue.take()
            if attempt and (is_news or len(self._ended) * _REPORTS >= limiter.limit):
                self._loop.call_soon_threadsafe(self._collect)

    def _collect(self) -> None:
        while self._ended:
            attempt = self._ended.popleft()
            attempt.has_ended, attempt.worker = True, None
            attempt.group.out.discard(attempt)
            attempt.report_progress()
            self._counters.requests += attempt.is_sent
            if attempt.is_watched:
                continue
            if attempt.wanted.is_filled:
                self._limiter.note(attempt.ended - attempt.began, attempt.had_queue)
                attempt.group.succeeded()
            else:
                self._follow_up(attempt)

    def _next_tick(self) -> asyncio.TimerHandle:
        return self._loop.call_later(min(self._limiter.hedge_after / 4, _LONGEST_TICK), self._check)

    def _check(self) -> None:
        """Collects what has ended, and hands each straggler to its group."""
        self._tick = self._next_tick() if self._queues else None
        self._collect()
        late = time.monotonic() - self._limiter.hedge_after
        for backend, queue in self._queues.items():
            # An attempt that was being taken may not have been counted.
            self._start_workers(backend, queue)
            for attempt in queue.running.copy():
                attempt.report_progress()
                if attempt.began < late and not attempt.is_watched:
                    self._follow_up(attempt)

    def _follow_up(self, attempt: ScheduledAttempt) -> None:
        attempt.is_watched = True
        attempt.group.follow_up(attempt.wanted, lambda: self._outcome(attempt))

    async def _outcome(self, attempt: ScheduledAttempt) -> None:
        """Waits for an attempt's end, with a second request beside it. Raises what it met."""
        wanted = attempt.wanted
        try:
            if (worker := attempt.worker) and not attempt.has_ended:
                async with self._limiter.hedged(wanted.receive, attempt.server, attempt.began):
                    await worker
            attempt.report_progress()
            if wanted.is_filled:
                return
            self._counters.retries += attempt.retry_at_once
            if isinstance(attempt.error, RetryableError) and attempt.error.busy:
                self._limiter.throttled()
            if attempt.error:
                raise attempt.error
        finally:
            attempt.error = worker = None  # or their tracebacks would hold this frame
