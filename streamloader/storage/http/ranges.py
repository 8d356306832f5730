"""One range of a file behind HTTP, seen through whatever goes wrong."""

import time
from collections.abc import Awaitable, Callable

from streamloader.storage.retry import Retries, RetryableError

from .attempts import BackendChooser
from .backends.aiohttp import receive
from .client import HttpClient, Route
from .responses import ExpectedVersion

# Waits for the end of a backend's attempt, and raises what that met.
FirstAttempt = Callable[[], Awaitable[None]]


class HttpRange:
    """A range to fill, and how far it has come.

    Two requests may fill it at once. They write the same bytes, being tied to one version.
    """

    def __init__(
        self,
        client: HttpClient,
        route: Route,
        chooser: BackendChooser,
        expected: ExpectedVersion,
        offset: int,
        destination: memoryview,
    ) -> None:
        self._client, self.route, self.chooser = client, route, chooser
        self.expected, self.offset, self.destination = expected, offset, destination
        self._done = 0
        self._retries: Retries | None = None
        self._first_attempt: FirstAttempt | None = None

    @property
    def is_filled(self) -> bool:
        return self._done == len(self.destination)

    async def fetch(self, first_attempt: FirstAttempt | None) -> None:
        """Fills the range by aiohttp, with retries, after the end of any first attempt."""
        self._retries, self._first_attempt = (
            Retries(self.route.server, self.expected.url),
            first_attempt,
        )
        await self._retries.run(self._attempt)

    def arrived(self, start: int, stop: int) -> None:
        """Records that a request has filled from `start` to `stop`, and all before that."""
        self._client.counters.bytes_fetched += stop - start
        if stop > self._done:
            self._done = stop
            if self._retries:
                self._retries.progressed()

    async def receive(self) -> None:
        """Takes the range up at the byte where earlier requests broke off."""
        while not self.is_filled:
            await self._request(self._done)

    async def _attempt(self) -> None:
        if first_attempt := self._first_attempt:
            self._first_attempt = None
            await first_attempt()
        if self.is_filled:
            return
        limiter, route = self._client.limiter, self.route
        async with limiter.slot(len(self.destination)):
            if self._retries and self._retries.failures >= 2:
                route.start_over()
            await route.server.ready()
            async with limiter.hedged(self.receive, route.server, time.monotonic()):
                await self.receive()

    async def _request(self, start: int) -> None:
        client, at = self._client, start

        def progress(count: int) -> None:
            nonlocal at
            at += count
            self.arrived(at - count, at)

        span = f"bytes={self.offset + at}-{self.offset + len(self.destination) - 1}"
        async with client.ask(self.route, {"Range": span}) as (response, raw):
            response.check_range(self.expected, self.offset + at)
            await receive(raw, self.destination[at:], progress, client.settings.timeout)
        if at == start:
            raise RetryableError("the answer was empty")
