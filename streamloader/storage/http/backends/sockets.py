"""Fetches ranges over plain HTTP on threads, so that their bytes pass the event loop by.

They get one try at each range. aiohttp takes a broken body up at its byte, and sees to whatever is
out of the ordinary: redirects, refusals, bodies in chunks, and servers that cannot be reached. It
also keeps TLS, where Python takes the GIL for each record of 16 KiB and threads gain nothing.
"""

import asyncio
import contextlib
import socket
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from streamloader.storage.errors import StorageError
from streamloader.storage.http.attempts import BackendTarget, RangeAttempt
from streamloader.storage.http.client import HttpClient, Route, as_retryable
from streamloader.storage.retry import RetryableError

from .connection_threads import ConnectionThreads
from .socket_connection import SocketConnection, UnusualResponse

Address = tuple[str, int]


class _Idle(NamedTuple):
    connection: SocketConnection
    address: Address
    since: float


class SocketPool:
    """Keeps sockets open, and chooses them where they can serve. It belongs to one event loop."""

    def __init__(self, client: HttpClient) -> None:
        self._client, self.timing = client, client.timing
        self.threads = ConnectionThreads()
        self._idle: deque[_Idle] = deque()
        self._disabled_until: dict[Address, float] = {}

    async def choose(self, route: Route) -> BackendTarget | None:
        """The `BackendChooser` for plain HTTP with no proxy. Its request is a head, in bytes."""
        request = await route.request()
        address = request.plain_address
        if not address or self._client.proxy("http", request.server) or self._is_disabled(address):
            return None
        return BackendTarget(_Backend(self, address), request.head)

    async def connect(self, address: Address) -> "_Connection | None":
        if self._is_disabled(address):
            return None
        if used := self._reuse(address):
            return _Connection(self, address, used, is_used=True)
        new = await self._connect(address)
        return None if new is None else _Connection(self, address, new, is_used=False)

    def keep(self, connection: SocketConnection, address: Address) -> None:
        self._idle.append(_Idle(connection, address, time.monotonic()))

    def disable_for(self, address: Address, seconds: float) -> None:
        """Leaves a host to aiohttp for so long. Any thread may call it."""
        self._disabled_until[address] = time.monotonic() + seconds

    def close(self) -> None:
        self.threads.close()
        while self._idle:
            self._idle.pop().connection.close()

    def _is_disabled(self, address: Address) -> bool:
        return time.monotonic() < self._disabled_until.get(address, 0.0)

    def _reuse(self, address: Address) -> SocketConnection | None:
        """Takes the latest idle socket, so that those not needed grow old and are closed."""
        idle, stale = self._idle, time.monotonic() - self.timing.keep_idle_for
        while idle and (idle[0].since < stale or len(idle) > self._client.limiter.most):
            idle.popleft().connection.close()
        for place in reversed(range(len(idle))):
            if (found := idle[place]).address == address:
                del idle[place]
                return found.connection
        return None

    async def _connect(self, address: Address) -> SocketConnection | None:
        """Opens a socket, on the event loop, where that can be cancelled at any moment."""
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError):
            async with asyncio.timeout(self._client.connect_timeout):
                for family, *_, place in await loop.getaddrinfo(*address, type=socket.SOCK_STREAM):
                    with contextlib.suppress(OSError), contextlib.ExitStack() as failing:
                        link = failing.enter_context(socket.socket(family))
                        link.setblocking(False)
                        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                        await loop.sock_connect(link, place)
                        failing.pop_all()
                        return SocketConnection(link, self._client.settings.timeout)
        self.disable_for(address, self.timing.disable_sockets_for)
        return None


class _Backend(NamedTuple):
    """The `RangeBackend` of one host."""

    pool: SocketPool
    address: Address

    async def connect(self) -> "_Connection | None":
        return await self.pool.connect(self.address)


@dataclass
class _Connection:
    """The `RangeConnection` of one socket, which goes back to the pool if it is still sound."""

    pool: SocketPool
    address: Address
    connection: SocketConnection
    is_used: bool
    is_sound: bool = True

    async def serve(self, attempts: Iterator[RangeAttempt]) -> None:
        is_reusable = False
        try:
            await self.pool.threads.run(lambda: self._work(attempts), self.connection.interrupt)
            is_reusable = self.is_sound
        finally:
            if is_reusable:
                self.pool.keep(self.connection, self.address)
            else:
                self.connection.close()

    def _work(self, attempts: Iterator[RangeAttempt]) -> None:
        for attempt in attempts:
            self._try(attempt)
            if not self.is_sound:
                return

    def _try(self, attempt: RangeAttempt) -> None:
        span = attempt.offset, attempt.offset + len(attempt.destination) - 1
        request, response = b"%bRange: bytes=%d-%d\r\n\r\n" % (attempt.request, *span), None
        attempt.is_sent, self.is_sound = True, False
        try:
            response = self.connection.ask(request)
            if not response.location:
                attempt.server.answered = True
            if response.status == 206:
                response.check_range(attempt.expected, attempt.offset)
                self.connection.fill(response, attempt.destination, attempt.set_filled)
                self.is_used, self.is_sound = True, response.keeps_alive
            else:
                attempt.error = response.retryable()
        except UnusualResponse:
            self.pool.disable_for(self.address, self.pool.timing.disable_sockets_for)
        except (RetryableError, StorageError) as error:
            attempt.error = error.with_traceback(None)  # or it would hold the attempt in a cycle
        except (OSError, EOFError) as error:
            # Hanging up on an idle connection is no fault.
            if response or not (self.is_used and isinstance(error, EOFError | ConnectionError)):
                attempt.error = as_retryable(error)
