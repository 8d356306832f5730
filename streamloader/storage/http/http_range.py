"""One range of a file behind HTTP, seen through whatever goes wrong."""

import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from streamloader.storage.retry import Retries, RetryableError

from .backends.aiohttp import receive
from .responses import Response

if TYPE_CHECKING:
    from .http_file import HttpFile

# Waits for the end of a try that was made in another way, and raises what that met.
FirstTry = Callable[[], Awaitable[None]]


class HttpRange:
    """Two requests may fill it at once. They write the same bytes, being tied to one version."""

    def __init__(self, file: "HttpFile", offset: int, destination: memoryview) -> None:
        self.file, self.offset, self.destination = file, offset, destination
        self._done = 0
        self._retries: Retries | None = None
        self._first_try: FirstTry | None = None

    @property
    def is_filled(self) -> bool:
        return self._done == len(self.destination)

    async def fetch(self, first_try: FirstTry | None) -> None:
        """By aiohttp."""
        self._retries, self._first_try = Retries(self.file.route.server, self.file.url), first_try
        await self._retries.run(self._attempt)

    def check(self, response: Response, at: int = 0) -> None:
        """Raises unless the body belongs at `at` in the destination. Any thread may call it."""
        if response.check(self.file, self.file.route.pinned) != self.offset + at:
            raise RetryableError("the server sent other bytes than the range asked for")

    def arrived(self, start: int, stop: int) -> None:
        """A request has filled the destination from `start` to `stop`, and all before that."""
        self.file.client.counters.bytes_fetched += stop - start
        if stop > self._done:
            self._done = stop
            if self._retries:
                self._retries.progressed()

    async def receive(self) -> None:
        """Takes the range up at the byte where earlier requests broke off."""
        while not self.is_filled:
            await self._request(self._done)

    async def _attempt(self) -> None:
        if first_try := self._first_try:
            self._first_try = None
            await first_try()
        if self.is_filled:
            return
        limiter, route = self.file.client.limiter, self.file.route
        async with limiter.slot(len(self.destination)):
            if self._retries and self._retries.failures >= 2:
                route.start_over()
            await route.server.ready()
            async with limiter.hedged(self.receive, route.server, time.monotonic()):
                await self.receive()

    async def _request(self, start: int) -> None:
        client, at = self.file.client, start

        def progress(count: int) -> None:
            nonlocal at
            at += count
            self.arrived(at - count, at)

        span = f"bytes={self.offset + at}-{self.offset + len(self.destination) - 1}"
        async with client.ask(self.file.route, {"Range": span}) as (response, raw):
            self.check(response, at)
            await receive(raw, self.destination[at:], progress, client.settings.timeout)
        if at == start:
            raise RetryableError("the answer was empty")
