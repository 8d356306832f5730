"""Runs the first tries at ranges on other threads, which go from one to the next by themselves.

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
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple, Protocol

from streamloader.runtime.tasks import cancel
from streamloader.storage.counters import Counters
from streamloader.storage.retry import RetryableError

from .concurrency import SHORT_BYTES, ConcurrencyLimiter
from .http_range import FirstTry, HttpRange

log = logging.getLogger("streamloader")

_LONGEST_TICK = 0.25  # seconds between looks for stragglers
_REPORTS = 4  # for as many ranges as there are connections


class RangeConnection(Protocol):
    """A connection."""

    async def serve(self, attempts: Iterator["RangeAttempt"]) -> None:
        """On another thread, tries each and notes what came of it, for as long as it can.

        If cancelled, it still returns only once that thread has let go.
        """


class RangeBackend(Protocol):
    """To one server."""

    async def connect(self) -> RangeConnection | None:
        """None if the backend is disabled for now."""


class BackendTarget(NamedTuple):
    backend: RangeBackend
    request: Any  # what its connections know the file by


class RangeAttempt:
    """One try. What it leaves unfilled goes to aiohttp."""

    def __init__(self, wanted: HttpRange, request: Any, group: "Group") -> None:
        self.wanted, self.request, self.group = wanted, request, group
        # The connection's notes:
        self.is_sent = self.retry_at_once = False  # the latter skips the wait
        self.filled = 0
        self.error: Exception | None = None
        self.is_watched = self.has_ended = False  # a watched one is its thread's last
        self.worker: asyncio.Task[None] | None = None
        self.began = self.ended = 0.0
        self.had_queue = False
        self._reported = 0

    def set_filled(self, filled: int) -> None:
        self.filled = filled

    def report_progress(self) -> None:
        """On the loop."""
        start, self._reported = self._reported, self.filled
        if self._reported > start:
            self.wanted.arrived(start, self._reported)


class Group(Protocol):
    """Attempts that someone waits for together."""

    out: set[RangeAttempt]  # those that are queued or running. Threads take theirs out

    def succeeded(self) -> None: ...

    def follow_up(self, wanted: HttpRange, first_try: FirstTry) -> None: ...


class _Queue:
    """The attempts that wait for one backend."""

    def __init__(self) -> None:
        self.short: deque[RangeAttempt] = deque()  # they are what an index is opened with
        self.long: deque[RangeAttempt] = deque()
        self.workers: set[asyncio.Task[None]] = set()
        self.running: set[RangeAttempt] = set()

    def __len__(self) -> int:
        return len(self.short) + len(self.long)

    def take(self) -> RangeAttempt | None:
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
    """It belongs to the event loop that made it.

    A *worker* is a task that holds a slot and a connection for as long as there are attempts.
    """

    def __init__(self, limiter: ConcurrencyLimiter, counters: Counters) -> None:
        self._limiter, self._counters = limiter, counters
        self._loop = asyncio.get_running_loop()
        self._queues: dict[RangeBackend, _Queue] = {}
        self._ended: deque[RangeAttempt] = deque()
        self._tick: asyncio.TimerHandle | None = None

    @property
    def are_running(self) -> bool:
        return bool(self._queues)

    def add(self, wanted: HttpRange, target: BackendTarget, group: Group) -> None:
        group.out.add(attempt := RangeAttempt(wanted, target.request, group))
        if (queue := self._queues.get(target.backend)) is None:
            queue = self._queues[target.backend] = _Queue()
        (queue.short if len(wanted.destination) <= SHORT_BYTES else queue.long).append(attempt)
        self._start_workers(target.backend, queue)

    async def withdraw(self, group: Group) -> None:
        """Once it has returned, nothing writes to the destinations, or refers to them."""
        attempts = list(group.out)
        for attempt in attempts:
            attempt.is_watched = True
        for queue in self._queues.values():
            queue.drop(group)
        try:
            await cancel([e.worker for e in attempts if e.worker and not e.has_ended])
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
    ) -> Generator[RangeAttempt, None, None]:
        """On the connection's thread."""
        limiter, attempt = self._limiter, queue.take()
        while attempt is not None:
            wanted = attempt.wanted
            attempt.began, attempt.worker = time.monotonic(), worker
            queue.running.add(attempt)
            try:
                if not (attempt.is_watched or wanted.file.route.server.is_backing_off):
                    yield attempt
            finally:
                attempt.ended, attempt.had_queue = time.monotonic(), bool(queue.long or queue.short)
                queue.running.remove(attempt)
                attempt.has_ended = True
                self._ended.append(attempt)
                attempt.group.out.discard(attempt)
            if attempt.is_watched or limiter.wants_slots:
                return
            is_news = not attempt.group.out or attempt.filled < len(wanted.destination)
            if (attempt := queue.take()) and (
                is_news or len(self._ended) * _REPORTS >= limiter.limit
            ):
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
        self._tick = self._next_tick() if self._queues else None
        self._collect()
        late = time.monotonic() - self._limiter.hedge_after
        for backend, queue in self._queues.items():
            self._start_workers(
                backend, queue
            )  # an attempt that was being taken may not have been counted
            for attempt in queue.running.copy():
                attempt.report_progress()
                if attempt.began < late and not attempt.is_watched:
                    self._follow_up(attempt)

    def _follow_up(self, attempt: RangeAttempt) -> None:
        attempt.is_watched = True
        attempt.group.follow_up(attempt.wanted, lambda: self._outcome(attempt))

    async def _outcome(self, attempt: RangeAttempt) -> None:
        """Waits for its end, with a second request beside it. Raises what it met."""
        wanted = attempt.wanted
        try:
            if (worker := attempt.worker) and not attempt.has_ended:
                async with self._limiter.hedged(
                    wanted.receive, wanted.file.route.server, attempt.began
                ):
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
