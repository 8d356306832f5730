"""A file behind HTTP, S3 included."""

import logging

from streamloader.storage.files import UNSIZED, Reader, check_range
from streamloader.storage.remote_base import RemoteFile
from streamloader.storage.retry import Retries

from .client import Route
from .fetcher import RangeFetcher
from .obstore import Chooser
from .responses import ExpectedVersion
from .stream import HttpStream

log = logging.getLogger("streamloader")


class HttpFile(RemoteFile):
    """A `File` that is asked for by `route`. Without a `chooser`, obstore takes it for a link."""

    def __init__(
        self,
        url: str,
        identity: str,
        route: Route,
        fetcher: RangeFetcher,
        chooser: Chooser | None = None,
    ) -> None:
        super().__init__(url, identity, fetcher)
        self.route, self.client = route, fetcher.client
        self.chooser = chooser or fetcher.links.choose
        self._fetcher, self._ignores_ranges = fetcher, False
        self._encoding: str | None = None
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
                size = 0 if response.status == 416 else response.extent(self.url).size
                if response.status == 206:
                    await self.client.short_body(raw, 1)  # so that the connection can be used again
            self.seekable = size == 0 or (response.status == 206 and size != UNSIZED)
            self._ignores_ranges = not self.seekable
            self.size, self.version, self._encoding = size, response.version, response.encoding

        await Retries(self.route.server, self.url).run(attempt)

    @property
    def gives_blocks(self) -> bool:
        """Whether its group reader's `read_blocks` is as good as `read_into`, and saves a copy."""
        return self._fetcher.gives_blocks and not self._ignores_ranges

    async def read_into(self, offset: int, destination: memoryview) -> None:
        if self._ignores_ranges:
            self.check_range(offset, len(destination))
            await self._fetcher.in_order.read_into(self, offset, destination)
        else:
            await self.group_reader.read([(self, offset, destination)], in_place=False)

    def reader(self, offset: int) -> Reader:
        return super().reader(offset) if self.seekable else HttpStream(self, offset)

    def expected(self) -> ExpectedVersion:
        """What a response must match. A pinned route needs no version, as it names one."""
        version = "" if self.route.pinned else self.version
        return ExpectedVersion(self.url, self.size, version, self._encoding)

    def check_range(self, offset: int, size: int) -> None:
        check_range(self, offset, size)

    def note_ignored_range(self) -> None:
        self._ignores_ranges = True
        if not (server := self.route.server).has_ignored_ranges:
            server.has_ignored_ranges = True
            log.warning(
                "%s: the server sent the whole file when asked for a part of it. The part is "
                "picked out, which is slow unless the file is read in order. Mend the server, or "
                "stream shards with index=False.",
                self.url,
            )
