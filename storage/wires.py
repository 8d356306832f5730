"""Fetches ranges over plain HTTP on threads, so that their bytes pass the event loop by.

They get one try at each range. aiohttp takes a broken body up at its byte, and sees to whatever is
out of the ordinary: redirects, refusals, bodies in chunks, and servers that cannot be reached. It
also keeps TLS, where Python takes the GIL for each record of 16 KiB and threads gain nothing.
"""

import asyncio
import socket
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from .answers import Answer
from .counters import Counters
from .crew import Crew
from .landing import Progress
from .retry import Server
from .wire import Unusual, Wire

_IDLE_SECONDS = 15.0  # S3 hangs up after about 20
_REST_SECONDS = 30.0  # for which a host is left to aiohttp

Address = tuple[str, int]


class Errand(NamedTuple):
    """One range to fetch."""

    offset: int
    destination: memoryview
    check: Callable[[Answer], None]  # raises unless the body is the right one; on any thread
    progress: Progress


class _Idle(NamedTuple):
    wire: Wire
    address: Address
    since: float


class Wires:
    """A pool of connections. It belongs to the event loop that made it."""

    def __init__(
        self, crew: Crew, counters: Counters, most: int, timeout: float, connect_timeout: float
    ) -> None:
        self._crew, self._counters, self._most = crew, counters, most
        self._timeout, self._connect_timeout = timeout, connect_timeout
        self._loop = asyncio.get_running_loop()
        self._idle: deque[_Idle] = deque()
        self._rest_until: dict[Address, float] = {}

    async def fetch(self, server: Server, address: Address, head: bytes, errand: Errand) -> None:
        """May leave the range untouched. Raises what a `Wire` does."""
        if time.monotonic() < self._rest_until.get(address, 0.0):
            return
        used = self._reuse(address)
        if (wire := used or await self._connect(address)) is None:
            return
        is_reusable = False
        try:
            answer = await self._exchange(wire, head, errand)
            is_reusable = answer.status == 206 and answer.keeps_alive
        except Unusual:
            self._rest(address)
            return
        except (EOFError, ConnectionError):
            if used and wire.answer is None:
                return  # servers may hang up on an idle connection, which is no fault
            raise
        finally:
            if wire.answer and not wire.answer.location:
                server.answered = True
            if is_reusable:
                self._idle.append(_Idle(wire, address, time.monotonic()))
            else:
                wire.close()
        if setback := answer.status != 206 and answer.setback():
            raise setback

    def close(self) -> None:
        while self._idle:
            self._idle.pop().wire.close()

    async def _exchange(self, wire: Wire, head: bytes, errand: Errand) -> Answer:
        offset, destination, check, progress = errand
        request = b"%bRange: bytes=%d-%d\r\n\r\n" % (head, offset, offset + len(destination) - 1)
        told = 0

        def tell() -> None:
            nonlocal told
            progress((filled := wire.filled) - told)
            told = filled

        def work() -> None:
            if (answer := wire.ask(request)).status == 206:
                check(answer)
                wire.fill(destination, lambda: self._loop.call_soon_threadsafe(tell))

        self._counters.requests += 1
        wire.forget()
        try:
            await self._crew.run(work, wire.interrupt)
        finally:
            tell()
        assert wire.answer is not None
        return wire.answer

    def _reuse(self, address: Address) -> Wire | None:
        """The latest to be used, so that those that are not needed grow old and are closed."""
        idle, stale = self._idle, time.monotonic() - _IDLE_SECONDS
        while idle and (idle[0].since < stale or len(idle) > self._most):
            idle.popleft().wire.close()
        for place in reversed(range(len(idle))):
            if (found := idle[place]).address == address:
                del idle[place]
                return found.wire
        return None

    async def _connect(self, address: Address) -> Wire | None:
        """On the event loop, where it can be cancelled at any moment."""
        try:
            async with asyncio.timeout(self._connect_timeout):
                transport, _ = await self._loop.create_connection(asyncio.Protocol, *address)
            try:
                connected: socket.socket = transport.get_extra_info("socket").dup()
            finally:
                transport.abort()
        except OSError:
            self._rest(address)
            return None
        return Wire(connected, self._timeout)

    def _rest(self, address: Address) -> None:
        self._rest_until[address] = time.monotonic() + _REST_SECONDS
