"""Fetches S3 ranges with obstore, which receives and decrypts bytes without the GIL.

It gets one try at each range. It tells too little of a failure to act on, so a range that fails
goes to aiohttp, where faults are diagnosed, repaired and resumed.
"""

import abc
import re
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

from streamloader.storage.errors import StorageError
from streamloader.storage.http.attempts import RangeAttempt
from streamloader.storage.http.responses import Response
from streamloader.storage.timing import Timing

from .connection_threads import ConnectionThreads
from .side_loops import SideLoops

FAILURES = (BaseError, OSError, ValueError)

_MAX_FAILURES = 16  # in a row; then it is disabled, as something may stand in its way alone
_STATUS = re.compile(r"status code: (\d{3})")


class Bucket(abc.ABC):
    """The `RangeBackend` of one bucket, and each of its connections too. A request is a key."""

    def __init__(self, store: S3Store, timing: Timing) -> None:
        self.store: Any = store
        self._timing = timing
        self.is_too_slow = False
        self._failures = 0
        self._disabled_until = 0.0

    @property
    def is_disabled(self) -> bool:
        has_failed = self._failures >= _MAX_FAILURES and time.monotonic() < self._disabled_until
        return has_failed or self.is_too_slow

    async def connect(self) -> "Bucket":
        return self

    @abc.abstractmethod
    async def serve(self, attempts: Iterator[RangeAttempt]) -> None: ...

    def _begin(self, attempt: RangeAttempt) -> Any:
        """The options of its request, or None if there is to be none."""
        if self.is_disabled:
            return None
        attempt.is_sent = True
        self._disabled_until = time.monotonic() + self._timing.disable_obstore_for
        start = attempt.offset
        return {"range": (start, start + len(attempt.destination))}

    def _copy_in(self, attempt: RangeAttempt, meta: Any, content: memoryview) -> None:
        room = attempt.destination
        attempt.server.answered = True
        try:
            attempt.expected.check(meta["size"], {"etag": tag} if (tag := meta["e_tag"]) else {})
        except StorageError as error:
            attempt.error = error.with_traceback(None)  # or it would hold the attempt in a cycle
            return
        if len(content) != len(room):
            return self._failed(attempt, "")
        np.copyto(np.asarray(room), np.asarray(content))  # which lets go of the GIL
        attempt.set_filled(len(room))
        self._failures = 0

    def _failed(self, attempt: RangeAttempt, message: str) -> None:
        if status := _STATUS.search(message):
            attempt.server.answered = True
            attempt.error = Response(int(status[1]), {}).retryable()
        if attempt.error is None:
            attempt.retry_at_once = True
            self._failures += 1


class AwaitedBucket(Bucket):
    """Awaits obstore on side loops.

    That suits slow links, and TLS, where a blocking call would wake for each record of 16 KiB.
    """

    def __init__(self, store: S3Store, timing: Timing, loops: SideLoops) -> None:
        super().__init__(store, timing)
        self._loops = loops

    async def serve(self, attempts: Iterator[RangeAttempt]) -> None:
        await self._loops.run(lambda: self._work(attempts))

    async def _work(self, attempts: Iterator[RangeAttempt]) -> None:
        for attempt in attempts:
            try:
                if options := self._begin(attempt):
                    result = await obstore.get_async(self.store, attempt.request, options=options)
                    self._copy_in(attempt, result.meta, memoryview(await result.bytes_async()))
            except FAILURES as error:
                self._failed(attempt, str(error))
            finally:
                # A cancelled call's frame can outlive the loader, and would keep connections open.
                result = None  # type: ignore[assignment]


class BlockingBucket(Bucket):
    """Makes blocking calls on connection threads, which is faster over plain HTTP.

    A call cannot be interrupted, so it has a time limit. Once a range has run into that, awaited
    calls take over until the credentials are next renewed.
    """

    def __init__(self, store: S3Store, timing: Timing, threads: ConnectionThreads) -> None:
        super().__init__(store, timing)
        self._threads = threads

    async def serve(self, attempts: Iterator[RangeAttempt]) -> None:
        stop = threading.Event()
        await self._threads.run(lambda: self._work(attempts, stop), stop.set)

    def _work(self, attempts: Iterator[RangeAttempt], stop: threading.Event) -> None:
        for attempt in attempts:
            began = time.monotonic()
            try:
                if options := self._begin(attempt):
                    result = obstore.get(self.store, attempt.request, options=options)
                    self._copy_in(attempt, result.meta, memoryview(result.bytes()))
            except FAILURES as error:
                self._failed(attempt, str(error))
                self.is_too_slow |= time.monotonic() - began >= self._timing.obstore_call_limit
            if stop.is_set():
                return
