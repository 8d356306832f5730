"""A file behind HTTP, S3 included."""

from collections.abc import Awaitable, Callable

from streamloader.storage.files import UNSIZED, Reader
from streamloader.storage.remote_file import RemoteFile
from streamloader.storage.retry import Retries

from . import range_group
from .client import HttpClient, Route
from .http_range import HttpRange
from .http_stream import HttpStream
from .scheduler import BackendTarget

PART_BYTES = 4 * 2**20  # a longer read goes over several connections

# Finds a cheaper way than aiohttp, if there is one, for the first try at each range of a file.
BackendChooser = Callable[["HttpFile"], Awaitable[BackendTarget | None]]


class HttpFile(RemoteFile):
    def __init__(
        self,
        url: str,
        identity: str,
        route: Route,
        client: HttpClient,
        chooser: BackendChooser | None = None,
    ) -> None:
        super().__init__(url, identity)
        self.route, self.client = route, client
        self.chooser = chooser or client.by_socket
        self.confirmed_size: int | None = None  # of an unsized file, once read to its true end

    async def describe(self) -> None:
        """Asks for the first byte: unlike HEAD, that works on a signed link and explains errors."""

        async def attempt() -> None:
            async with (
                self.client.limiter.slot(1),
                self.client.ask(self.route, {"Range": "bytes=0-0"}) as (response, raw),
            ):
                size = 0 if response.status == 416 else response.extent(self.url)[1]
                if response.status == 206:
                    await raw.content.readany()  # so that the connection can be used again
            self.seekable = size == 0 or (response.status == 206 and size != UNSIZED)
            self.size, self.version = size, response.version

        await Retries(self.route.server, self.url).run(attempt)

    def stream(self, offset: int) -> Reader:
        return HttpStream(self, offset)

    def ranges(self, offset: int, destination: memoryview) -> list[HttpRange]:
        return [
            HttpRange(self, offset + at, destination[at : at + PART_BYTES])
            for at in range(0, len(destination), PART_BYTES)
        ]

    async def fetch(self, offset: int, destination: memoryview) -> None:
        await range_group.fetch(self.client, self.ranges(offset, destination))
