"""What `for` and `async for` take their batches from."""

import asyncio
import threading
import time
import weakref
from collections.abc import Callable

from streamloader.pipeline.prefetch.groups import Batch
from streamloader.pipeline.prefetch.prefetcher import Prefetcher
from streamloader.runtime.locks import holding

from .session import LoopState, Session

_YIELD_EVERY = 0.001  # seconds; a turn for other tasks costs more than taking a batch does
_FAILED = "This loop has ended with an error. Begin a new one."


class EpochIterator:
    """One epoch, which begins when its first batch is asked for.

    It waits for a group, and only then takes from it, so that a wait that is cancelled or
    interrupted loses nothing.
    """

    def __init__(self, session: Callable[[], Session]) -> None:
        self._session = session
        self._state = LoopState()
        # Left in the middle, the loop takes its prefetched batches with it.
        weakref.finalize(self, self._state.abandon).atexit = False
        self._take: Callable[[], Batch | None] = _nothing
        self._has_last_group = False
        self._tasks_lock = asyncio.Lock()  # among tasks that share the loop
        self._threads_lock = threading.Lock()  # and among threads
        self._next_yield = 0.0  # when the trainer's other tasks are due a turn

    def __iter__(self) -> "EpochIterator":
        return self

    def __aiter__(self) -> "EpochIterator":
        return self

    def __next__(self) -> Batch:
        while (batch := (tried := self._take)()) is None:
            holding(self._threads_lock, self._bring_group, tried, time.perf_counter())
        return batch

    async def __anext__(self) -> Batch:
        if time.perf_counter() > self._next_yield:
            await asyncio.sleep(0)
            self._next_yield = time.perf_counter() + _YIELD_EVERY
        while (batch := (tried := self._take)()) is None:
            asked_at = time.perf_counter()
            async with self._tasks_lock:
                if tried is not self._take:
                    continue
                if self._has_last_group:
                    raise StopAsyncIteration
                session = self._session()
                prefetcher = self._state.prefetcher or session.begin(
                    await asyncio.wrap_future(session.prepare()), self._state
                )
                if prefetcher is None:
                    raise StopAsyncIteration
                session.check()
                await prefetcher.queue.wait_async()
                self._open(session, prefetcher, asked_at)
        return batch

    def _bring_group(self, tried: object, asked_at: float) -> None:
        if tried is not self._take:  # another thread has brought one
            return
        if self._has_last_group:
            raise StopIteration
        session = self._session()
        prefetcher = self._state.prefetcher or session.begin(
            session.prepare().result(), self._state
        )
        if prefetcher is None:
            raise StopIteration
        session.check()
        prefetcher.queue.wait()
        self._open(session, prefetcher, asked_at)

    def _open(self, session: Session, prefetcher: Prefetcher, asked_at: float) -> None:
        try:
            group = prefetcher.queue.first()
            session.open(group, asked_at, prefetcher.fill)
        except Exception:
            prefetcher.cancel(_FAILED)
            raise
        # Nothing is called from here on, so an interrupt finds all of this done or none.
        if group.tally.ends_epoch:
            self._state.prefetcher = None
            # A state saved after the last batch cannot know that it was, if the length is unknown.
            self._has_last_group = group.length > 0 or not self._state.may_be_over
        self._take, self._state.may_be_over, group.is_open = group.take, False, True


def _nothing() -> None:
    return None
