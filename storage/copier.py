"""Copies received ranges on threads, many at a time when the event loop is busy."""

import asyncio
from dataclasses import dataclass, field

import numpy as np

from .tasks import to_the_end

_ON_LOOP = 2**17  # bytes that take less time to copy than to hand to a thread
_THREADS = 3
_GATHER_SECONDS = 0.001


@dataclass
class _Load:
    """One trip to a thread."""

    pairs: list[tuple[memoryview, memoryview]] = field(default_factory=list)
    copied: asyncio.Event = field(default_factory=asyncio.Event)
    error: BaseException | None = None

    def copy(self) -> None:
        while self.pairs:
            destination, source = self.pairs.pop()
            # numpy lets go of the GIL while it copies.
            np.copyto(np.frombuffer(destination, np.uint8), np.frombuffer(source, np.uint8))


class Copier:
    def __init__(self) -> None:
        self._gathering: _Load | None = None
        self._is_due = False
        self._running = 0

    async def copy(self, destination: memoryview, source: memoryview) -> None:
        """Even if cancelled, it returns only once nothing writes to `destination`."""
        if len(destination) <= _ON_LOOP:
            destination[:] = source
            return
        if (load := self._gathering) is None:
            load = self._gathering = _Load()
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._fall_due)
        load.pairs.append((destination, source))
        try:
            await load.copied.wait()
        except asyncio.CancelledError:
            await to_the_end(load.copied.wait())
            raise
        if load.error:
            raise load.error

    def _fall_due(self) -> None:
        self._is_due = True
        self._send()

    def _send(self) -> None:
        if (load := self._gathering) is None or not self._is_due or self._running == _THREADS:
            return

        def ended(job: asyncio.Future[None]) -> None:
            self._running -= 1
            load.error = job.exception()
            load.copied.set()
            self._send()

        self._gathering, self._is_due = None, False
        self._running += 1
        asyncio.get_running_loop().run_in_executor(None, load.copy).add_done_callback(ended)
