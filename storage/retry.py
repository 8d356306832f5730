"""When to try a request again, and how long everyone waits."""

import asyncio
import logging
import random
import time

from .errors import StorageError

log = logging.getLogger("streamloader")

FIRST_DELAY = 0.1
LONGEST_DELAY = 10.0
LONGEST_RETRY_AFTER = 120.0
_WARN_AFTER = 3.0  # seconds of one request's trouble
_WARN_EVERY = 15.0
_FIRST_CONTACT_TRIES = 3


class Setback(Exception):
    """A failure that may pass. Its text holds no URL, since a signed one is a secret."""

    def __init__(self, cause: str, *, busy: bool = False, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.busy = busy  # the server asks for less traffic
        self.retry_after = retry_after


class Server:
    """What all requests to one server share."""

    def __init__(self, name: str, retries: int) -> None:
        self.name = name
        self.retries = retries
        self.answered = False
        self.setbacks = 0
        self._quiet_until = 0.0
        self._warned_at = -_WARN_EVERY

    async def turn(self) -> None:
        """Waits while the server has asked for quiet."""
        while (wait := self._quiet_until - time.monotonic()) > 0:
            await asyncio.sleep(wait + random.uniform(0, wait / 4))

    def hush(self, seconds: float) -> None:
        self._quiet_until = max(self._quiet_until, time.monotonic() + seconds)

    def warn(self, url: str, setback: Setback, waited: float) -> None:
        if waited >= _WARN_AFTER and time.monotonic() - self._warned_at >= _WARN_EVERY:
            self._warned_at = time.monotonic()
            log.warning("%s: %s. Still trying after %.0f s.", url, setback, waited)


class Attempts:
    """One request's run of failures."""

    def __init__(self, server: Server, url: str) -> None:
        self._server, self._url = server, url
        self.progressed()

    def progressed(self) -> None:
        self._failures = 0
        self._since = time.monotonic()

    async def failed(self, setback: Setback) -> None:
        """Waits until the next try is due, or raises if there is to be none."""
        server = self._server
        server.setbacks += 1
        self._failures += 1
        waited = time.monotonic() - self._since
        if not server.answered and (
            self._failures > min(server.retries, _FIRST_CONTACT_TRIES - 1) or waited > _WARN_AFTER
        ):
            raise StorageError(
                f"{self._url}: {server.name} cannot be reached ({setback}). Check the address "
                "(for S3, endpoint_url or AWS_ENDPOINT_URL), the network and any proxy."
            ) from None
        if self._failures > server.retries:
            raise StorageError(
                f"{self._url}: {setback}, and {self._failures} tries in {waited:.0f} s all failed. "
                "Check the server, or wait longer with Storage(retries=...)."
            ) from None
        server.warn(self._url, setback, waited)
        ceiling = min(FIRST_DELAY * 2 ** min(self._failures - 1, 20), LONGEST_DELAY)
        delay = max(
            random.uniform(ceiling / 2, ceiling), min(setback.retry_after, LONGEST_RETRY_AFTER)
        )
        if setback.busy:
            server.hush(delay)
        await asyncio.sleep(delay)
