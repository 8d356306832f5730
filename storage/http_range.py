"""One range of a file behind HTTP, seen through whatever goes wrong.

Thousands are made each second, so one object holds what would otherwise be a dozen closures.
"""

from typing import TYPE_CHECKING

from .answers import Answer
from .landing import receive
from .retry import Attempts, Setback

if TYPE_CHECKING:
    from .http_file import HttpFile


class HttpRange:
    """Two requests may fill it at once. They write the same bytes, being tied to one version."""

    def __init__(self, file: "HttpFile", offset: int, destination: memoryview) -> None:
        self.file, self.offset, self.destination = file, offset, destination
        self._attempts = Attempts(file.route.server, file.url)
        self._done = 0
        self._is_new = True

    async def fetch(self) -> None:
        await self._attempts.persist(self._attempt)

    def check(self, answer: Answer, at: int = 0) -> None:
        """Raises unless the body belongs at `at` in the destination. Any thread may call it."""
        if answer.check(self.file, self.file.route.pinned) != self.offset + at:
            raise Setback("the server sent other bytes than the range asked for")

    def arrived(self, start: int, stop: int) -> None:
        """A request has filled the destination from `start` to `stop`, and all before that."""
        self.file.transport.counters.bytes_fetched += stop - start
        if stop > self._done:
            self._done = stop
            self._attempts.progressed()

    async def _attempt(self) -> None:
        flow, route = self.file.transport.flow, self.file.route
        async with flow.turn(len(self.destination)):
            if self._attempts.failures >= 2:
                route.start_over()
            await route.server.turn()
            async with flow.hedged(self._receive, route.server):
                if self._is_new:
                    self._is_new = False
                    await self.file.shortcut(self)
                await self._receive()

    async def _receive(self) -> None:
        """Takes the range up at the byte where earlier requests broke off."""
        while self._done < len(self.destination):
            await self._request(self._done)

    async def _request(self, start: int) -> None:
        transport, at = self.file.transport, start

        def progress(count: int) -> None:
            nonlocal at
            at += count
            self.arrived(at - count, at)

        span = f"bytes={self.offset + at}-{self.offset + len(self.destination) - 1}"
        async with transport.ask(self.file.route, {"Range": span}) as (answer, response):
            self.check(answer, at)
            await receive(response, self.destination[at:], progress, transport.settings.timeout)
        if at == start:
            raise Setback("the answer was empty")
