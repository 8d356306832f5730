"""A file behind HTTP, S3 included: its ranges, each seen through whatever goes wrong."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from .answers import Answer
from .files import UNSIZED, Reader
from .http_stream import HttpStream
from .landing import receive
from .remote import RemoteFile
from .retry import Attempts, Setback
from .tasks import each
from .transport import Route, Transport
from .wires import Errand

PART_BYTES = 4 * 2**20  # a longer read goes over several connections

# A cheaper way to fetch a range. It gives False to leave the range to the transport.
Shortcut = Callable[["HttpFile", int, memoryview], Awaitable[bool]]


@dataclass
class _Part:
    """Two requests may fill it at once. They write the same bytes, being tied to one version."""

    offset: int
    destination: memoryview
    attempts: Attempts
    done: int = 0


class HttpFile(RemoteFile):
    def __init__(
        self,
        url: str,
        identity: str,
        route: Route,
        transport: Transport,
        shortcut: Shortcut | None = None,
    ) -> None:
        super().__init__(url, identity)
        self.route, self.transport, self._shortcut = route, transport, shortcut
        self.confirmed_size: int | None = None  # of an unsized file, once read to its true end

    async def describe(self) -> None:
        """Asks for the first byte: unlike HEAD, that works on a signed link and explains errors."""

        async def attempt() -> None:
            async with self.transport.ask(self.route, {"Range": "bytes=0-0"}) as (answer, response):
                size = 0 if answer.status == 416 else answer.extent(self.url)[1]
                if answer.status == 206:
                    await response.content.readany()  # so that the connection can be used again
            self.seekable = size == 0 or (answer.status == 206 and size != UNSIZED)
            self.size, self.version = size, answer.version

        flow = self.transport.flow
        await Attempts(self.route.server, self.url).persist(lambda: flow.in_turn(1, attempt))

    def stream(self, offset: int) -> Reader:
        return HttpStream(self, offset)

    async def fetch(self, offset: int, destination: memoryview) -> None:
        if 0 < len(destination) <= PART_BYTES:
            return await self._fetch_part(offset, destination)
        await each(
            lambda at: self._fetch_part(offset + at, destination[at : at + PART_BYTES]),
            range(0, len(destination), PART_BYTES),
            at_once=self.transport.flow.most,
        )

    async def _fetch_part(self, offset: int, destination: memoryview) -> None:
        flow, server = self.transport.flow, self.route.server
        part = _Part(offset, destination, Attempts(server, self.url))
        is_new = True

        async def request() -> None:
            nonlocal is_new
            is_first, is_new = is_new, False
            if not (is_first and self._shortcut):
                await self._receive(part, by_wire=is_first)
            elif not await self._shortcut(self, offset, destination):
                await self._receive(part)

        async def attempt() -> None:
            if part.attempts.failures >= 2:
                self.route.start_over()
            await server.turn()
            await flow.hedged(request(), lambda: self._receive(part), server)

        await part.attempts.persist(lambda: flow.in_turn(len(destination), attempt))

    async def _receive(self, part: _Part, by_wire: bool = False) -> None:
        """Takes the part up at the byte where earlier requests broke off."""
        transport, size, at = self.transport, len(part.destination), part.done
        start = part.offset + at

        def progress(count: int) -> None:
            nonlocal at
            at += count
            transport.counters.bytes_fetched += count
            if at > part.done:
                part.done = at
                part.attempts.progressed()

        def check(answer: Answer) -> None:
            if answer.check(self, self.route.pinned) != start:
                raise Setback("the server sent other bytes than the range asked for")

        if by_wire:
            await transport.by_wire(
                self.route, Errand(start, part.destination[at:], check, progress)
            )
        while (at := part.done) < size:
            start = part.offset + at
            span = {"Range": f"bytes={start}-{part.offset + size - 1}"}
            async with transport.ask(self.route, span) as (answer, response):
                check(answer)
                await receive(response, part.destination[at:], progress, transport.settings.timeout)
            if part.offset + at == start:
                raise Setback("the answer was empty")
