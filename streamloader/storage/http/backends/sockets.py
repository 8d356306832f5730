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
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from streamloader.storage.errors import StorageError
from streamloader.storage.http.scheduler import RangeAttempt
from streamloader.storage.retry import RetryableError

from .connection_threads import ConnectionThreads
from .socket_connection import SocketConnection, UnusualResponse

_IDLE_SECONDS = 15.0  # S3 hangs up after about 20
_DISABLED_SECONDS = 30.0  # for which a host is left to aiohttp

Address = tuple[str, int]


class _Idle(NamedTuple):
    connection: SocketConnection
    address: Address
    since: float


class SocketPool:
    """A pool of connections. It belongs to the event loop that made it."""

    def __init__(
        self,
        most: int,
        timeout: float,
        connect_timeout: float,
        as_retryable: Callable[[BaseException], RetryableError],
    ) -> None:
        self._most, self._timeout, self._connect_timeout = most, timeout, connect_timeout
        self.as_retryable, self.threads = as_retryable, ConnectionThreads()
        self._idle: deque[_Idle] = deque()
        self._disabled_until: dict[Address, float] = {}

    def backend(self, address: Address) -> "_Backend | None":
        """Its connections know a file by the head of its request."""
        return None if self._is_disabled(address) else _Backend(self, address)

    async def connect(self, address: Address) -> "_Connection | None":
        if self._is_disabled(address):
            return None
        used = self._reuse(address)
        connection = used or await self._connect(address)
        return (
            None
            if connection is None
            else _Connection(self, address, connection, is_used=connection is used)
        )

    def keep(self, connection: SocketConnection, address: Address) -> None:
        self._idle.append(_Idle(connection, address, time.monotonic()))

    def disable_for(self, address: Address, seconds: float = _DISABLED_SECONDS) -> None:
        """From any thread."""
        self._disabled_until[address] = time.monotonic() + seconds

    def close(self) -> None:
        self.threads.close()
        while self._idle:
            self._idle.pop().connection.close()

    def _is_disabled(self, address: Address) -> bool:
        return time.monotonic() < self._disabled_until.get(address, 0.0)

    def _reuse(self, address: Address) -> SocketConnection | None:
        """The latest to be used, so that those that are not needed grow old and are closed."""
        idle, stale = self._idle, time.monotonic() - _IDLE_SECONDS
        while idle and (idle[0].since < stale or len(idle) > self._most):
            idle.popleft().connection.close()
        for place in reversed(range(len(idle))):
            if (found := idle[place]).address == address:
                del idle[place]
                return found.connection
        return None

    async def _connect(self, address: Address) -> SocketConnection | None:
        """On the event loop, where it can be cancelled at any moment."""
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError):
            async with asyncio.timeout(self._connect_timeout):
                for family, *_, place in await loop.getaddrinfo(*address, type=socket.SOCK_STREAM):
                    with contextlib.suppress(OSError), contextlib.ExitStack() as failing:
                        link = failing.enter_context(socket.socket(family))
                        link.setblocking(False)
                        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                        await loop.sock_connect(link, place)
                        failing.pop_all()
                        return SocketConnection(link, self._timeout)
        self.disable_for(address)
        return None


class _Backend(NamedTuple):
    pool: SocketPool
    address: Address

    async def connect(self) -> "_Connection | None":
        return await self.pool.connect(self.address)


@dataclass
class _Connection:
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
        wanted, response = attempt.wanted, None
        span = wanted.offset, wanted.offset + len(wanted.destination) - 1
        attempt.is_sent, self.is_sound = True, False
        try:
            response = self.connection.ask(
                b"%bRange: bytes=%d-%d\r\n\r\n" % (attempt.request, *span)
            )
            if not response.location:
                wanted.file.route.server.answered = True
            if response.status == 206:
                wanted.check(response)
                self.connection.fill(response, wanted.destination, attempt.set_filled)
                self.is_used, self.is_sound = True, response.keeps_alive
            else:
                attempt.error = response.retryable()
        except UnusualResponse:
            self.pool.disable_for(self.address)
        except (RetryableError, StorageError) as error:
            attempt.error = error.with_traceback(None)  # or it would hold the attempt in a cycle
        except (OSError, EOFError) as error:
            # Hanging up on an idle connection is no fault.
            if response or not (self.is_used and isinstance(error, EOFError | ConnectionError)):
                attempt.error = self.pool.as_retryable(error)
