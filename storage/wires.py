"""Fetches ranges over plain HTTP on threads, so that their bytes pass the event loop by.

They get one try at each range. aiohttp takes a broken body up at its byte, and sees to whatever is
out of the ordinary: redirects, refusals, bodies in chunks, and servers that cannot be reached. It
also keeps TLS, where Python takes the GIL for each record of 16 KiB and threads gain nothing.
"""

import asyncio
import socket
import time
from collections import deque
from typing import NamedTuple

from .answers import Answer
from .counters import Counters
from .crew import Crew
from .http_range import HttpRange
from .wire import Unusual, Wire

_IDLE_SECONDS = 15.0  # S3 hangs up after about 20
_REST_SECONDS = 30.0  # for which a host is left to aiohttp

Address = tuple[str, int]


class _Exchange:
    """One request and its answer."""

    def __init__(self, wire: Wire, head: bytes, wanted: HttpRange) -> None:
        self._wire, self._wanted, self._loop = wire, wanted, asyncio.get_running_loop()
        last = wanted.offset + len(wanted.destination) - 1
        self._request = b"%bRange: bytes=%d-%d\r\n\r\n" % (head, wanted.offset, last)
        self._filled = self._told = 0
        self.answer: Answer | None = None

    def work(self) -> None:
        """On a thread."""
        self.answer = self._wire.ask(self._request)
        if self.answer.status == 206:
            self._wanted.check(self.answer)
            self._wire.fill(self.answer, self._wanted.destination, self._progress)

    def tell(self) -> None:
        start, self._told = self._told, self._filled
        self._wanted.arrived(start, self._told)

    def _progress(self, filled: int) -> None:
        self._filled = filled
        if filled < len(self._wanted.destination):
            self._loop.call_soon_threadsafe(self.tell)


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

    async def fetch(self, address: Address, head: bytes, wanted: HttpRange) -> None:
        """May leave the range untouched. Raises what a `Wire` does."""
        if time.monotonic() < self._rest_until.get(address, 0.0):
            return
        used = self._reuse(address)
        if (wire := used or await self._connect(address)) is None:
            return
        exchange, is_reusable = _Exchange(wire, head, wanted), False
        self._counters.requests += 1
        try:
            await self._crew.run(exchange.work, wire.interrupt)
            answer = exchange.answer
            assert answer is not None
            if answer.status == 206:
                is_reusable = answer.keeps_alive
            elif setback := answer.setback():
                raise setback
        except Unusual:
            self._rest(address)
        except (EOFError, ConnectionError):
            if exchange.answer or not used:  # hanging up on an idle connection is no fault
                raise
        finally:
            exchange.tell()
            if exchange.answer and not exchange.answer.location:
                wanted.file.route.server.answered = True
            if is_reusable:
                self._idle.append(_Idle(wire, address, time.monotonic()))
            else:
                wire.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().wire.close()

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
