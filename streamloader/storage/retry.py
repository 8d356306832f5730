"""When to try a request again, and how long everyone waits."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from .counters import Counters
from .errors import StorageError
from .timing import Timing

T = TypeVar("T")

log = logging.getLogger("streamloader")

LONGEST_RETRY_AFTER = 300.0  # the window of the Hugging Face hub's quotas
_WARN_EVERY = 15.0
_PROGRESS_BYTES = 2**14
_FIRST_CONTACT_TRIES = 3
_FIRST_CONTACT_SECONDS = 3.0

# Not the shared generator: drawing from it would disturb a seeded trainer, and ranks that are
# seeded alike would retry in step.
_jitter = random.SystemRandom()


class RetryableError(Exception):
    """A failure that may pass. Its text holds no URL, since a signed one is a secret."""

    def __init__(self, cause: str, *, busy: bool = False, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.busy = busy  # the server asks for less traffic
        self.retry_after = retry_after


def delays(failures: int, timing: Timing) -> tuple[float, float]:
    """The shortest and the longest wait after so many failures in a row."""
    longest = min(timing.first_delay * 2.0 ** min(failures - 1, 20), timing.longest_delay)
    return longest / 2, longest


class Server:
    """What all requests to one server share."""

    def __init__(self, name: str, retries: int, counters: Counters, timing: Timing) -> None:
        self.name = name
        self.retries = retries
        self.answered = self.has_ignored_ranges = False
        self.counters, self.timing = counters, timing
        self._back_off_until = 0.0
        self._warned_at = -_WARN_EVERY

    @property
    def is_backing_off(self) -> bool:
        return time.monotonic() < self._back_off_until

    async def ready(self) -> None:
        """Waits for the end of any back-off."""
        while (wait := self._back_off_until - time.monotonic()) > 0:
            await asyncio.sleep(wait + _jitter.uniform(0, min(wait / 4, self.timing.longest_delay)))

    def back_off(self, seconds: float) -> None:
        """Holds back every request to this server for so long."""
        self._back_off_until = max(self._back_off_until, time.monotonic() + seconds)

    def warn(self, url: str, failure: RetryableError, waited: float, asked: float) -> None:
        """Tells of a failure that has lasted, or that will since the server `asked` for a wait."""
        is_due = time.monotonic() - self._warned_at >= _WARN_EVERY
        if is_due and max(waited, asked) >= self.timing.warn_after:
            self._warned_at = time.monotonic()
            wait = f", and asks for a wait of {asked:.0f} s" if asked >= 1 else ""
            log.warning("%s: %s%s. Still trying after %.0f s.", url, failure, wait, waited)


class Retries:
    """Tries one request again and again, and counts its failures in a row."""

    def __init__(self, server: Server, url: str) -> None:
        self.server, self._url = server, url
        self.progressed()

    def progressed(self) -> None:
        self.failures = 0
        self._since = time.monotonic()

    def advanced(self, before: int, after: int) -> None:
        """Takes note that a body has come from one byte to another. A drip is no progress."""
        if after // _PROGRESS_BYTES > before // _PROGRESS_BYTES:
            self.progressed()

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Calls `attempt` until it raises no `RetryableError`."""
        while True:
            try:
                return await attempt()
            except RetryableError as error:
                failure = error
            # Out here, so that an error does not chain a library's, which may quote a secret.
            await self._failed(failure)

    async def _failed(self, failure: RetryableError) -> None:
        """Waits until the next try is due, or raises if there is to be none."""
        server = self.server
        self.failures += 1
        waited = time.monotonic() - self._since
        if not server.answered and (
            self.failures > min(server.retries, _FIRST_CONTACT_TRIES - 1)
            or waited > _FIRST_CONTACT_SECONDS
        ):
            raise StorageError(
                f"{self._url}: {server.name} cannot be reached ({failure}). Check the address "
                "(for S3, endpoint_url or AWS_ENDPOINT_URL), the network and any proxy."
            )
        if self.failures > server.retries:
            raise StorageError(
                f"{self._url}: {failure}, and {self.failures} tries in {waited:.0f} s all failed. "
                "Check the server, or wait longer with Storage(retries=...)."
            )
        server.counters.retries += 1
        asked = min(failure.retry_after, LONGEST_RETRY_AFTER)
        server.warn(self._url, failure, waited, asked)
        delay = max(_jitter.uniform(*delays(self.failures, server.timing)), asked)
        if failure.busy:
            server.back_off(delay)
        await asyncio.sleep(delay)
