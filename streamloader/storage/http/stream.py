"""Reads a file in order from a server that ignores ranges or gives no length."""

import zlib
from typing import Protocol

import aiohttp

from streamloader.storage.errors import changed
from streamloader.storage.files import UNSIZED
from streamloader.storage.retry import Retries, RetryableError

from .client import HttpClient, Route, as_retryable
from .pace import LEAST_RATE, paced
from .responses import NOT_AS_ASKED, ExpectedVersion, Response


class StreamedFile(Protocol):
    url: str
    size: int
    version: str
    confirmed_size: int | None
    route: Route
    client: HttpClient

    def expected(self) -> ExpectedVersion: ...


class HttpStream:
    """A `Reader` that asks again for a body that breaks off, and skips the bytes seen before.

    It takes no place among the `connections`: a loader keeps many streams open while it reads
    from one, and they would starve each other.
    """

    def __init__(self, file: StreamedFile, offset: int) -> None:
        self._file, self._offset = file, offset
        self._retries = Retries(file.route.server, file.url)
        self._response: aiohttp.ClientResponse | None = None
        self._at = 0  # where in the file the response is
        self._seen = 0  # the furthest that any response has come
        # Of the bytes up to `_at` and up to `_seen`. They stand in for a version.
        self._crc = self._seen_crc = 0
        self._doubted_end: int | None = None
        self._ended = False

    async def read(self, size: int) -> bytearray:
        content = bytearray()
        self._retries.progressed()
        await self._retries.run(lambda: self._fill(content, size))
        return content

    async def close(self) -> None:
        self.drop()

    def skip_to(self, offset: int) -> bool:
        """Makes `offset` the next to be read, unless it lies behind."""
        if offset < max(self._seen, self._offset):
            return False
        self._offset = offset
        return True

    def drop(self) -> None:
        """Hangs up. A further read would ask again."""
        if self._response is not None:
            self._response.release()
            self._response = None

    async def _fill(self, content: bytearray, size: int) -> None:
        try:
            while len(content) < size and not self._ended:
                raw = self._response or await self._open()
                async with paced(self._file.client.settings.timeout, LEAST_RATE) as keep_on:
                    while len(content) < size and self._response:
                        keep_on(await self._take_piece(raw, content, size))
        except (aiohttp.ClientError, TimeoutError) as error:
            self.drop()
            raise as_retryable(error) from None
        except BaseException:
            self.drop()
            raise

    async def _take_piece(self, raw: aiohttp.ClientResponse, content: bytearray, size: int) -> int:
        behind = max(self._seen, self._offset) - self._at
        is_again = self._at < self._seen
        wanted = self._seen - self._at if is_again else behind or size - len(content)
        if piece := await raw.content.read(min(wanted, 2**20)):
            self._passed(piece)
            if not behind:
                content += piece
        else:
            self._at_end(raw)
        return len(piece)

    async def _open(self) -> aiohttp.ClientResponse:
        file = self._file
        if self._retries.failures >= 2:
            file.route.start_over()
        # Asking from one byte back keeps the range valid at the very end of the file.
        start = max(self._seen, self._offset)
        resume = {"Range": f"bytes={start - 1}-"} if file.version and start > 1 else {}
        self._response = raw = await file.client.open(file.route, resume)
        response = Response(raw.status, raw.headers)
        self._at, _, size = response.check(file.expected())
        self._crc = 0
        is_anonymous = size == UNSIZED and not response.version  # such as a gateway's page
        if self._at > (start if resume else 0) or (is_anonymous and file.version):
            raise RetryableError(NOT_AS_ASKED)
        return raw

    def _passed(self, piece: bytes) -> None:
        self._file.client.counters.bytes_fetched += len(piece)
        self._at += len(piece)
        if not self._file.version:
            self._crc = zlib.crc32(piece, self._crc)
        if self._at > self._seen:
            self._retries.advanced(self._seen, self._at)
            self._seen, self._seen_crc = self._at, self._crc
        elif self._at == self._seen and self._crc != self._seen_crc:
            raise changed(self._file.url, "its bytes differ from those read before")

    def _at_end(self, raw: aiohttp.ClientResponse) -> None:
        file, headers = self._file, raw.headers
        size = file.confirmed_size if file.size == UNSIZED else file.size
        is_framed = "content-length" in headers or "chunked" in headers.get("transfer-encoding", "")
        is_whole = is_framed and raw.status == 200
        if is_whole and (self._at < self._seen or file.size not in (UNSIZED, self._at)):
            raise changed(file.url, f"it now ends at byte {self._at:,}")
        self.drop()
        if is_whole or (self._at == self._seen and self._at in (size, self._doubted_end)):
            self._ended, file.confirmed_size = True, self._at
        elif self._at < self._seen or file.size != UNSIZED:
            raise RetryableError("the connection broke off")
        else:
            # Hanging up is how this server ends a body, and also what a cut looks like. The end
            # is believed once a second response stops at the same byte.
            self._doubted_end = self._at
