"""Fetches ranges with obstore, which receives and decrypts bytes on its own threads.

It gets one try at each range, and gives no verdict. It tells too little of a failure to act on,
so whatever it does not bring exactly as asked goes to aiohttp, where faults are diagnosed,
repaired and resumed. So a body's first break costs the whole range again, and `Retry-After` is
seen only from the second refusal on.

It follows redirects by itself, and cannot be told not to. It then takes along most headers, such
as an AWS session token, and names the first link as the `Referer`.
"""

import email.utils
import functools
import os
import re
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import obstore
from obstore.exceptions import BaseError
from obstore.store import MemoryStore
from yarl import URL

from streamloader.runtime import machine
from streamloader.storage.errors import StorageError
from streamloader.storage.retry import Server
from streamloader.storage.timing import Timing

from .client import HttpClient
from .responses import ExpectedVersion, Response

FAILURES = (BaseError, OSError, ValueError)
NO_RETRIES: Any = {"max_retries": 0}

_MAX_FAILURES = 16  # in a row; then it is disabled, as something may stand in its way alone
_STATUS = re.compile(r"status code: (\d{3})")
_UNFIT_PATH = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]")
_LARGE_BLOCK = 2**23
_THREADS, _MOST_THREADS = "TOKIO_WORKER_THREADS", 8  # each decrypts nearly 1 GB/s


class Pool:
    """One of obstore's stores, which has connections of its own."""

    def __init__(self, store: Any, timing: Timing) -> None:
        _start()
        self._store, self._timing = store, timing
        self._failures = 0
        self.used_at = time.monotonic()

    @property
    def is_disabled(self) -> bool:
        if self._failures < _MAX_FAILURES:
            return self._store is None
        return time.monotonic() < self.used_at + self._timing.disable_obstore_for

    async def get(
        self, path: str, offset: int, size: int, expected: ExpectedVersion, server: Server
    ) -> memoryview | None:
        """The range in obstore's own buffer, or None. It raises only if the server is busy."""
        self.used_at, refusal = time.monotonic(), None
        try:
            span: Any = {"range": (offset, offset + size)}
            result = await obstore.get_async(self._store, path, options=span)
            server.answered = True
            _check(result, expected)
            if len(content := memoryview(await result.bytes_async())) == size:
                self._failures = 0
                return content
        except FAILURES as error:
            if status := _STATUS.search(str(error)):
                server.answered = True
                refusal = Response(int(status[1]), {}).retryable()
        finally:
            # A cancelled call's frame can outlive the loader, and would keep connections open.
            result = None  # type: ignore[assignment]
        if refusal:
            raise refusal  # out here, since obstore's error quotes the link
        self.note_failure()
        server.counters.retries += 1
        return None

    def note_failure(self) -> None:
        self._failures += 1

    def close(self) -> None:
        """Its connections close a moment after its last request has ended."""
        self._store, self._failures = None, 0


class Target(NamedTuple):
    """How obstore asks for one file."""

    pool: Pool
    path: str


# Given a route and the size of a range, it finds the target. None leaves the range to aiohttp.
Chooser = Callable[[Any, int], Awaitable[Target | None]]


def is_usable(client: HttpClient) -> bool:
    """A forked child lacks obstore's threads, and would wait for them for ever.

    The application may have started them itself, so it is enough that the parent had loaded it.
    """
    return client.settings.transport != "aiohttp" and "obstore" not in machine.inherited_modules


def takes_path(path: str) -> bool:
    """Whether obstore would neither refuse nor rewrite it."""
    return not _UNFIT_PATH.search(path)


def client_options(client: HttpClient, link: URL) -> Any:
    """What makes obstore reach `link` as aiohttp does."""
    options = {
        "allow_http": True,
        "connect_timeout": timedelta(seconds=client.connect_timeout),
        "read_timeout": timedelta(seconds=client.settings.timeout),
        "timeout": timedelta(days=1),  # the scheduler gives up on slow ranges
        "pool_idle_timeout": timedelta(seconds=client.timing.keep_idle_for),
    }
    proxy = client.proxy(link.scheme, f"{link.host}:{link.port}")
    return options | ({"proxy_url": proxy} if proxy else {})


@functools.cache
def _start() -> None:
    """Starts obstore's threads, unless the application has, and readies malloc for them.

    There would be one for each core. malloc keeps memory apart for each, so a few waste less.
    """
    is_ours = _THREADS not in os.environ
    os.environ.setdefault(_THREADS, str(min(max(machine.cores(), 2), _MOST_THREADS)))
    try:
        obstore.list(MemoryStore()).collect()
    finally:
        if is_ours:
            os.environ.pop(_THREADS, None)
    # glibc keeps freed memory up to twice the largest block that it has seen freed. Otherwise it
    # hands obstore's buffers back to the kernel, and a third of their pages fault anew.
    np.empty(_LARGE_BLOCK, np.uint8)


def _check(result: Any, expected: ExpectedVersion) -> None:
    """Raises unless it is of the expected file. obstore has checked the status and the range."""
    meta = result.meta
    if meta["e_tag"] and meta["e_tag"] == expected.version:
        headers = {}
    else:
        headers = {"etag": meta["e_tag"]} if meta["e_tag"] else {}
        if seconds := meta["last_modified"].timestamp():
            headers["last-modified"] = email.utils.formatdate(seconds, usegmt=True)
    expected.check(meta["size"], headers)
    if not expected.allows_encoding(result.attributes.get("Content-Encoding", "")):
        raise StorageError("it is encoded")
