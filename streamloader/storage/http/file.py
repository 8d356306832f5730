"""A file behind HTTP, S3 included."""

from streamloader.storage.files import UNSIZED, Reader, check_range
from streamloader.storage.remote_base import RemoteFile
from streamloader.storage.retry import Retries

from .attempts import BackendChooser
from .client import Route
from .fetcher import RangeFetcher
from .ranges import HttpRange
from .responses import ExpectedVersion
from .stream import HttpStream

PART_BYTES = 4 * 2**20  # a longer read goes over several connections


class HttpFile(RemoteFile):
    """A `File` that is asked for by `route`. Without a `chooser`, its backend is the sockets."""

    def __init__(
        self,
        url: str,
        identity: str,
        route: Route,
        fetcher: RangeFetcher,
        chooser: BackendChooser | None = None,
    ) -> None:
        super().__init__(url, identity, fetcher)
        self.route, self.client = route, fetcher.client
        self._chooser = chooser or fetcher.sockets.choose
        self.confirmed_size: int | None = None  # of an unsized file, once read to its true end

    async def describe(self) -> None:
        """Learns the size and version, and whether the server serves ranges.

        It asks for the first byte: unlike HEAD, that works on a signed link and explains errors.
        """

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

    async def read_into(self, offset: int, destination: memoryview) -> None:
        await self.group_reader.read([(self, offset, destination)], in_place=False)

    def reader(self, offset: int) -> Reader:
        return super().reader(offset) if self.seekable else HttpStream(self, offset)

    def expected(self) -> ExpectedVersion:
        """What a response must match. A pinned route needs no version, as it names one."""
        return ExpectedVersion(self.url, self.size, "" if self.route.pinned else self.version)

    def ranges(self, offset: int, destination: memoryview) -> list[HttpRange]:
        """Cuts a read into the parts that each get a request."""
        check_range(self, offset, len(destination))
        source = self.client, self.route, self._chooser, self.expected()
        return [
            HttpRange(*source, offset + at, destination[at : at + PART_BYTES])
            for at in range(0, len(destination), PART_BYTES)
        ]
