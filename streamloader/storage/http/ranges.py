"""One range of a file behind HTTP, seen through whatever goes wrong."""

import time
from collections.abc import Awaitable, Callable
from typing import Protocol

import aiohttp
import numpy as np

from streamloader.runtime.tasks import on_thread
from streamloader.storage.files import UNSIZED
from streamloader.storage.retry import Retries, RetryableError

from . import body
from .client import HttpClient, Route
from .obstore import Chooser, Target
from .pace import LEAST_RANGE_RATE, LEAST_RATE, Progress, paced
from .responses import NOT_AS_ASKED, ExpectedVersion

# Waits for the end of obstore's attempt, and raises what that met.
FirstAttempt = Callable[[], Awaitable[None]]

# A shorter body may be a part of obstore's far larger receiving buffer, and would keep all of that.
# It is also copied sooner than a thread could be asked to.
_SMALL_BYTES = 2**19


class RangedFile(Protocol):
    client: HttpClient
    route: Route
    chooser: Chooser

    def expected(self) -> ExpectedVersion: ...

    def check_range(self, offset: int, size: int) -> None: ...

    def note_ignored_range(self) -> None: ...


class HttpRange:
    """A range to fill, and how far it has come. With no `destination`, it finds its own memory.

    Two requests may fill it at once. They write the same bytes, being tied to one version.
    """

    def __init__(
        self, file: RangedFile, offset: int, size: int, destination: memoryview | None
    ) -> None:
        self.file, self.route, self._client = file, file.route, file.client
        self._expected, self._offset, self.size = file.expected(), offset, size
        self._destination = destination
        self._block: memoryview | None = None  # from obstore, in place of a destination
        self._done = 0
        self._retries: Retries | None = None
        self._first_attempt: FirstAttempt | None = None

    @property
    def is_filled(self) -> bool:
        return self._done == self.size

    @property
    def content(self) -> memoryview:
        """Its bytes, once it is filled."""
        return self._block or self._room()

    async def fetch_by(self, target: Target) -> None:
        """Lets obstore try once."""
        server = self.route.server
        if server.is_backing_off or target.pool.is_disabled:
            return
        server.counters.requests += 1
        block = await target.pool.get(target.path, self._offset, self.size, self._expected, server)
        if block is None:
            return
        if self._destination is None:
            self._block = block if self.size >= _SMALL_BYTES else memoryview(block.tobytes())
        elif self.size < _SMALL_BYTES:
            self._destination[:] = block
        else:
            await on_thread(np.copyto, np.asarray(self._destination), np.asarray(block))
        self._arrived(0, self.size)

    async def fetch(self, first_attempt: FirstAttempt | None) -> None:
        """Fills the range by aiohttp, with retries, after the end of any first attempt."""
        self._retries = Retries(self.route.server, self._expected.url)
        self._first_attempt = first_attempt
        await self._retries.run(self._attempt)

    async def receive(self) -> None:
        """Takes the range up at the byte where earlier requests broke off."""
        while not self.is_filled:
            await self._request(self._done)

    def _room(self) -> memoryview:
        if self._destination is None:
            self._destination = np.empty(self.size, np.uint8).data
        return self._destination

    def _arrived(self, start: int, stop: int) -> None:
        """Records that a request has filled from `start` to `stop`, and all before that."""
        self._client.counters.bytes_fetched += stop - start
        if stop > self._done:
            if self._retries:
                self._retries.advanced(self._done, stop)
            self._done = stop

    async def _attempt(self) -> None:
        if first_attempt := self._first_attempt:
            self._first_attempt = None
            await first_attempt()
        if self.is_filled:
            return
        limiter, route = self._client.limiter, self.route
        async with limiter.slot(self.size):
            if self._retries and self._retries.failures >= 2:
                route.start_over()
            await route.server.ready()
            async with limiter.hedged(self.receive, route.server, time.monotonic()):
                await self.receive()

    async def _request(self, start: int) -> None:
        offset, timeout = self._offset + start, self._client.settings.timeout
        span = f"bytes={offset}-{self._offset + self.size - 1}"
        async with self._client.ask(self.route, {"Range": span}) as (response, raw):
            first, length, _ = response.check(self._expected)
            is_whole = "content-range" not in response.headers
            if first != offset and not is_whole:
                raise RetryableError(NOT_AS_ASKED)
            if first == offset and raw.content_length is not None:
                async with paced(timeout, LEAST_RANGE_RATE) as keep_on:
                    await self._receive(raw, start, min(start + length, self.size), keep_on)
            else:
                async with paced(timeout, LEAST_RATE) as keep_on:
                    await self._pick_out(raw, start, offset - first, length, keep_on)
        if is_whole and self.size < self._expected.size:
            self.file.note_ignored_range()

    async def _receive(
        self, raw: aiohttp.ClientResponse, at: int, stop: int, keep_on: Progress
    ) -> None:
        """Takes a body that begins as asked, and whose every byte counts as it comes."""

        def progress(count: int) -> None:
            nonlocal at
            at += count
            self._arrived(at - count, at)
            keep_on(count)

        await body.receive(raw, self._room()[at:stop], progress)

    async def _pick_out(
        self, raw: aiohttp.ClientResponse, start: int, skip: int, length: int, keep_on: Progress
    ) -> None:
        """Takes the range from a body that begins earlier, or that states no length.

        The latter is believed only once it has ended after `length` bytes, as it should.
        """
        length = self._expected.size if length == UNSIZED else length
        wanted, found, seen = min(self.size - start, length - skip), bytearray(), 0
        is_sized = raw.content_length is not None
        while seen <= length and not (is_sized and len(found) == wanted):
            if not (piece := await raw.content.readany()):
                break
            found += piece[max(skip - seen, 0) : max(skip + wanted - seen, 0)]
            seen += len(piece)
            self._client.counters.bytes_fetched += len(piece)
            keep_on(len(piece))
        if not is_sized and seen != length:
            raise RetryableError(NOT_AS_ASKED)
        self._client.counters.bytes_fetched -= wanted
        self._room()[start : start + wanted] = found
        self._arrived(start, start + wanted)
