"""Makes fsspec's blocking calls on threads, with a time limit, retries and errors of our own."""

import asyncio
import concurrent.futures
import functools
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import fsspec
import fsspec.asyn

from streamloader.runtime.tasks import on_thread
from streamloader.runtime.threads import Threads
from streamloader.storage.errors import ForbiddenError, MissingError, StorageError
from streamloader.storage.redaction import redacted, scrubbed
from streamloader.storage.retry import Retries, RetryableError, Server
from streamloader.storage.urls import scheme

T = TypeVar("T")

_BYTES_PER_TIMEOUT = 2**20
_LONGEST_MESSAGE = 600
_HELPER_THREADS = 8


class Calls:
    """The calls to one scheme's file systems, of which `at_once` may be under way."""

    def __init__(self, server: Server, timeout: float, at_once: int) -> None:
        self._server, self._timeout, self.at_once = server, timeout, at_once
        self._room = asyncio.Semaphore(at_once)
        # Threads are used again, since a blocking file system connects anew on each.
        self._idle: list[Threads] = []

    async def blocking(self, url: str, function: Callable[[Any, str], T], size: int = 0) -> T:
        """Runs `function` with the file system and path of `url`, until it succeeds.

        A call shows no progress, so it has more time for each MiB of the `size` that it moves.
        """

        async def attempt() -> T:
            async with self._room:
                thread = self._idle.pop() if self._idle else Threads(1, "streamloader-fsspec")
                self._server.counters.requests += 1
                try:
                    async with asyncio.timeout(self._limit(size)):
                        result, failure = await on_thread(run, threads=thread, abandon=True)
                except BaseException as error:
                    thread.shutdown(wait=False)  # its call cannot be stopped, and may never end
                    if not isinstance(error, TimeoutError):
                        raise
                    raise RetryableError("the server went silent") from None
                self._idle.append(thread)
            self._server.answered |= not isinstance(failure, RetryableError) or failure.busy
            if failure:
                raise failure
            return result  # type: ignore[no-any-return]

        def run() -> tuple[Any, Exception | None]:
            try:
                return function(*_system_and_path(url)), None
            except Exception as error:  # each file system has its own kinds
                return None, _reworded(error, url)

        return await Retries(self._server, redacted(url)).run(attempt)

    async def awaited(
        self, url: str, function: Callable[[Any, str], Awaitable[T]], size: int = 0
    ) -> T:
        """The same for a coroutine, which runs on fsspec's loop, and is cancelled in time."""

        def run(system: Any, path: str) -> Any:
            return fsspec.asyn.sync(system.loop, function, system, path, timeout=self._limit(size))

        result: T = await self.blocking(url, run, size)
        return result

    def close(self) -> None:
        while self._idle:
            self._idle.pop().shutdown()

    def _limit(self, size: int) -> float:
        return self._timeout * (1 + size / _BYTES_PER_TIMEOUT)


@functools.cache
def outlast_main_thread(loop: asyncio.AbstractEventLoop) -> None:
    """Lets fsspec's loop look up hosts once the main thread has ended, as its own pool will not."""
    helpers = Threads(_HELPER_THREADS, "streamloader-fsspec-names")

    class Pool(concurrent.futures.ThreadPoolExecutor):  # asyncio takes no other kind
        submit = staticmethod(helpers.submit)

    loop.set_default_executor(Pool())


def _system_and_path(url: str) -> tuple[Any, str]:
    """As `url_to_fs`, which would take a `::` in a listed name for a chain of file systems."""
    kind = fsspec.get_filesystem_class(scheme(url))
    return kind(**kind._get_kwargs_from_urls(url)), kind._strip_protocol(url)


def _reworded(error: Exception, url: str) -> Exception:
    """A file system's error as one of ours, which quotes no secret."""
    if isinstance(error, StorageError | RetryableError):
        return error.with_traceback(None)
    said = str(error).partition("\nRequestId:")[0]  # after which Azure repeats itself in XML
    shown, said = redacted(url), " ".join(scrubbed(said, url).split())[:_LONGEST_MESSAGE]
    stated = (getattr(error, name, None) for name in ("status_code", "status", "code"))
    status = next((one for one in stated if isinstance(one, int)), 0)
    if isinstance(error, FileNotFoundError | NotADirectoryError) or status == 404:
        return MissingError(f"{shown} does not exist. Check the name.")
    # gcsfs tells of a 403 in words alone.
    if isinstance(error, PermissionError) or status in (401, 403) or said.startswith("Forbidden"):
        return ForbiddenError(f"{shown} is refused ({said}). Check the store's credentials.")
    said = f"{type(error).__name__}: {said}"
    is_wrong = isinstance(error, NotImplementedError | TypeError) or type(error) is ValueError
    if is_wrong or (400 <= status < 500 and status not in (408, 429)):
        return StorageError(f"{shown} cannot be used ({said}).")
    if isinstance(error, TimeoutError):
        return RetryableError("the server went silent")
    return RetryableError(said, busy=status in (429, 503))
