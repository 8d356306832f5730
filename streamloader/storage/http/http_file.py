"""A file behind HTTP, S3 included."""

from collections.abc import Awaitable, Callable

from streamloader.storage.files import UNSIZED, Reader
from streamloader.storage.remote_file import RemoteFile
from streamloader.storage.retry import Attempts

from . import range_group
from .client import Route, Transport
from .http_range import HttpRange
from .http_stream import HttpStream
from .scheduler import Lead

PART_BYTES = 4 * 2**20  # a longer read goes over several connections

# Finds a cheaper way than aiohttp, if there is one, for the first try at each range of a file.
Shortcut = Callable[["HttpFile"], Awaitable[Lead | None]]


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

    def ranges(self, offset: int, destination: memoryview) -> list[HttpRange]:
        return [
            HttpRange(self, offset + at, destination[at : at + PART_BYTES])
            for at in range(0, len(destination), PART_BYTES)
        ]

    async def fetch(self, offset: int, destination: memoryview) -> None:
        await range_group.fetch(self.transport, self.ranges(offset, destination))
