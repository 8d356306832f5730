"""A file behind HTTP, S3 included."""

from collections.abc import Awaitable, Callable

from .files import UNSIZED, Reader
from .http_range import HttpRange
from .http_stream import HttpStream
from .remote import RemoteFile
from .retry import Attempts
from .tasks import each
from .transport import Route, Transport

PART_BYTES = 4 * 2**20  # a longer read goes over several connections

# A cheaper way to fetch a range, which has the first try. What it leaves unfilled goes to aiohttp.
Shortcut = Callable[[HttpRange], Awaitable[None]]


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
        self.route, self.transport = route, transport
        self.shortcut = shortcut or transport.by_wire
        self.confirmed_size: int | None = None  # of an unsized file, once read to its true end

    async def describe(self) -> None:
        """Asks for the first byte: unlike HEAD, that works on a signed link and explains errors."""

        async def attempt() -> None:
            async with (
                self.transport.flow.turn(1),
                self.transport.ask(self.route, {"Range": "bytes=0-0"}) as (answer, response),
            ):
                size = 0 if answer.status == 416 else answer.extent(self.url)[1]
                if answer.status == 206:
                    await response.content.readany()  # so that the connection can be used again
            self.seekable = size == 0 or (answer.status == 206 and size != UNSIZED)
            self.size, self.version = size, answer.version

        await Attempts(self.route.server, self.url).persist(attempt)

    def stream(self, offset: int) -> Reader:
        return HttpStream(self, offset)

    async def fetch(self, offset: int, destination: memoryview) -> None:
        if 0 < len(destination) <= PART_BYTES:
            return await HttpRange(self, offset, destination).fetch()
        parts = [
            HttpRange(self, offset + at, destination[at : at + PART_BYTES])
            for at in range(0, len(destination), PART_BYTES)
        ]
        await each(HttpRange.fetch, parts, at_once=self.transport.flow.most)
