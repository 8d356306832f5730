"""An event loop on a thread of its own, which ends only after all that it started."""

import asyncio
import atexit
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

import uvloop

from . import dns
from .errors import CLOSED
from .locks import SignalSafeFuture
from .tasks import call_soon, cancel
from .threads import Threads

T = TypeVar("T")


_IO_THREADS = 8
_running: "weakref.WeakSet[LoopThread]" = weakref.WeakSet()


class LoopThread:
    """The loop and its thread. `clean_up` runs last, once all tasks have ended."""

    def __init__(self, clean_up: Callable[[], Awaitable[None]]) -> None:
        self.loop = _new_loop()
        self.loop.getaddrinfo = dns.getaddrinfo  # type: ignore[method-assign]
        self.loop.set_exception_handler(_report)
        self._executor = Threads(_IO_THREADS, "streamloader-io")
        self.loop.set_default_executor(self._executor)
        self._process = os.getpid()
        self._stop = asyncio.Event()
        self._stopping = False
        self._tasks: set[asyncio.Task[Any]] = set()
        self._calls: set[Future[Any]] = set()
        self.ended: Future[None] = SignalSafeFuture()
        # A daemon, because Python waits for other threads before it runs `_stop_all`.
        self._thread = threading.Thread(
            target=self._main, args=(clean_up,), name="streamloader", daemon=True
        )

    def start(self) -> None:
        _running.add(self)
        self._thread.start()

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child, which has the object but not its threads."""
        return os.getpid() != self._process

    @property
    def stopping(self) -> bool:
        return self._stopping

    def call(self, function: Callable[[], Coroutine[Any, Any, T]]) -> Future[T]:
        """Runs `function` on the loop. The future always ends, and cannot be cancelled."""
        future: Future[T] = SignalSafeFuture()

        async def run() -> None:
            try:
                future.set_result(await function())
            except Exception as error:
                future.set_exception(error)
            self._calls.discard(future)

        self._calls.add(future)
        if self._stopping:
            raise RuntimeError(CLOSED)
        call_soon(self.loop, lambda: None if self._stopping else self.spawn(run()))
        return future

    def spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Starts a task, which is cancelled before the clean-up. Call it on the loop."""
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def stop(self) -> None:
        """Asks the loop to end. It does not wait, so it is safe in a finalizer on any thread."""
        if not self.inherited:
            self._stopping = True
            call_soon(self.loop, self._stop.set)

    def join(self) -> None:
        # At exit, another thread may be about to start it.
        if not self.inherited and self._thread.is_alive():
            self._thread.join()

    def _main(self, clean_up: Callable[[], Awaitable[None]]) -> None:
        async def serve() -> None:
            await self._stop.wait()
            await cancel(self._tasks)
            # Threads that the clean-up waits for may themselves be waiting on these.
            for future in list(self._calls):
                future.set_exception(RuntimeError(CLOSED))
            self._calls.clear()
            await clean_up()

        try:
            self.loop.run_until_complete(serve())
            self._executor.shutdown(cancel_futures=True)
            self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        finally:
            self.loop.close()
            self.ended.set_result(None)


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Logs what no task has caught, unless it is only that a TLS connection was given up.

    uvloop goes on with a handshake that ends just as it is cancelled, and finds the socket closed.
    """
    if not ("SSL" in context["message"] and "handler is closed" in str(context.get("exception"))):
        loop.default_exception_handler(context)


def _new_loop() -> asyncio.AbstractEventLoop:
    """A new loop, made on a thread that ends at once.

    libuv sets up an io_uring, whose end interrupts the thread that made it. On the caller's, a
    write to a pipe would be cut short, and an unbuffered `print` would drop the rest in silence.
    One of `Threads` would be left waiting if Ctrl-C struck as it started.
    """
    made: list[asyncio.AbstractEventLoop | Exception] = []

    def make() -> None:
        try:
            made.append(uvloop.new_event_loop())
        except Exception as error:
            made.append(error)

    thread = threading.Thread(target=make, name="streamloader-start", daemon=True)
    thread.start()
    thread.join()
    if isinstance(made[0], Exception):
        raise made[0]
    return made[0]


@atexit.register
def _stop_all() -> None:
    for thread in list(_running):
        thread.stop()
    for thread in list(_running):
        thread.join()
