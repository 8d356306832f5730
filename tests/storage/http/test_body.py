"""Bodies that the socket writes straight into their destination, on both kinds of event loop."""

import asyncio
import contextlib
import random

import aiohttp
import pytest
import uvloop

from streamloader.storage.http.body import receive

BODY = random.Random(0).randbytes(2**20)
EARLY = 1000  # bytes that come with the headers

on_both_loops = pytest.mark.parametrize("run", [asyncio.run, uvloop.run])


class Link:
    """A server that sends the rest of each body only once the client has taken its start."""

    def __init__(self, then):
        self.then, self.connections, self.received = then, 0, 0
        self.started = asyncio.Event()

    async def answer(self, reader, writer):
        self.connections += 1
        with contextlib.closing(writer), contextlib.suppress(EOFError, ConnectionError):
            while await reader.readuntil(b"\r\n\r\n"):
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(BODY))
                writer.write(BODY[:EARLY])
                await self.started.wait()
                self.then(writer)

    @contextlib.asynccontextmanager
    async def open(self):
        server = await asyncio.start_server(self.answer, "127.0.0.1", 0)
        self.url = "http://{}:{}".format(*server.sockets[0].getsockname())
        async with server, aiohttp.ClientSession() as self.session:
            yield self

    async def get(self, destination, timeout=60):
        def progress(count):
            self.received += count
            self.started.set()

        self.started.clear()
        async with self.session.get(self.url) as response, asyncio.timeout(timeout):
            await receive(response, memoryview(destination), progress)
        return destination


@on_both_loops
def test_the_connection_is_used_again(run):
    async def main():
        async with Link(lambda writer: writer.write(BODY[EARLY:])).open() as link:
            for _ in range(3):
                assert await link.get(bytearray(len(BODY))) == BODY
        assert (link.connections, link.received) == (1, 3 * len(BODY))

    run(main())


@on_both_loops
def test_bytes_beyond_a_body_do_not_reach_the_next_one(run):
    async def main():
        async with Link(lambda writer: writer.write(BODY[EARLY:] + b"more")).open() as link:
            for _ in range(2):
                assert await link.get(bytearray(len(BODY))) == BODY
                await asyncio.sleep(0.05)

    run(main())


@on_both_loops
@pytest.mark.parametrize("error", [aiohttp.ClientError, TimeoutError])
def test_a_cut_or_a_stall_tells_how_far_the_body_got(run, error):
    def then(writer):
        writer.write(BODY[EARLY:5000])
        if error is not TimeoutError:
            writer.close()

    async def main():
        destination = bytearray(len(BODY))
        async with Link(then).open() as link:
            with pytest.raises(error):
                await link.get(destination, timeout=0.3 if error is TimeoutError else 60)
        assert link.received == 5000 and destination == BODY[:5000].ljust(len(BODY), b"\0")

    run(main())


@on_both_loops
def test_nothing_is_written_after_a_cancellation(run):
    async def main():
        destination, writers = bytearray(len(BODY)), asyncio.Queue()
        async with Link(writers.put_nowait).open() as link:
            task = asyncio.create_task(link.get(destination))
            writer = await writers.get()
            task.cancel()
            await asyncio.wait([task])
            writer.write(BODY[EARLY:])
            await asyncio.sleep(0.05)
        assert not any(destination[EARLY:])

    run(main())
