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
from streamloader.storage.http.scheduler import Errand
from streamloader.storage.retry import Setback

from .connection_threads import Crew
from .socket_connection import Unusual, Wire

_IDLE_SECONDS = 15.0  # S3 hangs up after about 20
_REST_SECONDS = 30.0  # for which a host is left to aiohttp

Address = tuple[str, int]


class _Idle(NamedTuple):
    wire: Wire
    address: Address
    since: float


class Wires:
    """A pool of connections. It belongs to the event loop that made it."""

    def __init__(
        self,
        most: int,
        timeout: float,
        connect_timeout: float,
        setback_of: Callable[[BaseException], Setback],
    ) -> None:
        self._most, self._timeout, self._connect_timeout = most, timeout, connect_timeout
        self.setback_of, self.crew = setback_of, Crew()
        self._idle: deque[_Idle] = deque()
        self._rest_until: dict[Address, float] = {}

    def way(self, address: Address) -> "_Way | None":
        """Its couriers know a file by the head of its request."""
        return None if self._rests(address) else _Way(self, address)

    async def courier(self, address: Address) -> "_Courier | None":
        if self._rests(address):
            return None
        used = self._reuse(address)
        wire = used or await self._connect(address)
        return None if wire is None else _Courier(self, address, wire, is_used=wire is used)

    def keep(self, wire: Wire, address: Address) -> None:
        self._idle.append(_Idle(wire, address, time.monotonic()))

    def rest(self, address: Address) -> None:
        """From any thread."""
        self._rest_until[address] = time.monotonic() + _REST_SECONDS

    def close(self) -> None:
        self.crew.close()
        while self._idle:
            self._idle.pop().wire.close()

    def _rests(self, address: Address) -> bool:
        return time.monotonic() < self._rest_until.get(address, 0.0)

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
                        return Wire(link, self._timeout)
        self.rest(address)
        return None


class _Way(NamedTuple):
    wires: Wires
    address: Address

    async def courier(self) -> "_Courier | None":
        return await self.wires.courier(self.address)


@dataclass
class _Courier:
    wires: Wires
    address: Address
    wire: Wire
    is_used: bool
    is_sound: bool = True

    async def serve(self, errands: Iterator[Errand]) -> None:
        is_reusable = False
        try:
            await self.wires.crew.run(lambda: self._work(errands), self.wire.interrupt)
            is_reusable = self.is_sound
        finally:
            if is_reusable:
                self.wires.keep(self.wire, self.address)
            else:
                self.wire.close()

    def _work(self, errands: Iterator[Errand]) -> None:
        for errand in errands:
            self._try(errand)
            if not self.is_sound:
                return

    def _try(self, errand: Errand) -> None:
        wanted, answer = errand.wanted, None
        span = wanted.offset, wanted.offset + len(wanted.destination) - 1
        errand.is_sent, self.is_sound = True, False
        try:
            answer = self.wire.ask(b"%bRange: bytes=%d-%d\r\n\r\n" % (errand.target, *span))
            if not answer.location:
                wanted.file.route.server.answered = True
            if answer.status == 206:
                wanted.check(answer)
                self.wire.fill(answer, wanted.destination, errand.reach)
                self.is_used, self.is_sound = True, answer.keeps_alive
            else:
                errand.error = answer.setback()
        except Unusual:
            self.wires.rest(self.address)
        except (Setback, StorageError) as error:
            errand.error = error.with_traceback(None)  # or it would hold the errand in a cycle
        except (OSError, EOFError) as error:
            # Hanging up on an idle connection is no fault.
            if answer or not (self.is_used and isinstance(error, EOFError | ConnectionError)):
                errand.error = self.wires.setback_of(error)
