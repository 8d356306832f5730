"""The first attempt at a range, and the protocol of the backends that make it.

A backend is a cheaper way than aiohttp to move bytes. It never retries: what it leaves unfilled
goes to aiohttp, under the policy of `retry`.
"""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from streamloader.storage.retry import Server

from .client import Route
from .responses import ExpectedVersion


@dataclass(eq=False, repr=False, slots=True)
class RangeAttempt:
    """One try at one range, and the backend's notes on what came of it."""

    request: Any  # as the backend's chooser worded it, without the range
    offset: int
    destination: memoryview
    expected: ExpectedVersion
    server: Server

    is_sent: bool = False
    filled: int = 0
    error: Exception | None = None
    retry_at_once: bool = False  # it failed, and the backend cannot tell why

    def set_filled(self, filled: int) -> None:
        self.filled = filled


class RangeConnection(Protocol):
    """Makes attempts one after another."""

    async def serve(self, attempts: Iterator[RangeAttempt]) -> None:
        """Makes each attempt on another thread and notes what came of it, for as long as it can.

        If cancelled, it still returns only once that thread has let go.
        """


class RangeBackend(Protocol):
    """One way to fetch ranges from one server. Equal backends share a queue."""

    async def connect(self) -> RangeConnection | None:
        """A connection, or None if the backend is disabled for now."""


class BackendTarget(NamedTuple):
    """A backend, and the request by which it asks for one file."""

    backend: RangeBackend
    request: Any


# Finds the backend for the first attempt at a range of a file. None leaves the range to aiohttp.
BackendChooser = Callable[[Route], Awaitable[BackendTarget | None]]
