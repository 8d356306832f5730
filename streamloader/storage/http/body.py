"""Lets the socket write the rest of a body straight into its destination.

aiohttp copies a body three times, holding the GIL, and wakes a task and sets a timer for each
piece. So once it has read the headers, its connection is borrowed until the body's last byte.
"""

import asyncio

import aiohttp

from .pace import Progress


async def receive(
    response: aiohttp.ClientResponse, destination: memoryview, progress: Progress
) -> None:
    """Reads until `destination` is full or the body ends. Raises what aiohttp would."""
    body, at, size = response.content, 0, len(destination)
    is_exact = response.content_length == size and "transfer-encoding" not in response.headers
    while at < size:
        if not (piece := body.read_nowait()):
            # aiohttp now holds nothing back, so the socket's next byte belongs at `at`.
            transport = response.connection.transport if response.connection else None
            if is_exact and transport and not transport.is_closing() and not body.is_eof():
                await _BodyProtocol(transport, destination[at:], progress).run()
                body.feed_eof()  # which gives the connection back to the pool
                return
            if not (piece := await body.readany()):
                return
        count = min(len(piece), size - at)
        destination[at : at + count] = memoryview(piece)[:count]
        at += count
        progress(count)


class _BodyProtocol(asyncio.BufferedProtocol):
    """Stands in for aiohttp's protocol on a connection, for the rest of one body."""

    def __init__(self, transport: asyncio.Transport, room: memoryview, progress: Progress) -> None:
        self._transport, self._owner = transport, transport.get_protocol()
        self._room, self._progress = room, progress
        self._loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[type[Exception] | None] = self._loop.create_future()

    async def run(self) -> None:
        """Receives the body. However this ends, nothing writes to the destination afterwards."""
        try:
            self._transport.set_protocol(self)
            failure = await self._ended
        finally:
            # TLS remembers its last buffered protocol, which must not keep the destination.
            self._room, self._progress = memoryview(b""), lambda _: None
            if not self._transport.is_closing():
                self._transport.set_protocol(self._owner)
        if failure:
            raise failure

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._room or memoryview(bytearray(1))

    def buffer_updated(self, nbytes: int) -> None:
        if not self._room:
            self._transport.abort()  # the server sends more than it said, so it is not asked again
            return
        self._room = self._room[nbytes:]
        self._progress(nbytes)
        if not self._room:
            self._end(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._end(aiohttp.ClientPayloadError)
        self._owner.connection_lost(exc)

    def _end(self, failure: type[Exception] | None) -> None:
        if not self._ended.done():
            self._ended.set_result(failure)
