"""Keeps batches coming, from some progress on, until it is cancelled."""

import asyncio
import contextlib
import traceback
from collections import deque
from collections.abc import AsyncGenerator
from concurrent.futures import Executor, Future
from dataclasses import dataclass

from ..storage.tasks import cancel
from .channel import Channel, call_soon
from .draws import Draw
from .loop_thread import LoopThread
from .making import Made, Maker


@dataclass(frozen=True)
class Lanes:
    """The threads that make batches, and how much they may have in hand."""

    executor: Executor
    maker: Maker
    prefetch: int  # batches drawn and not yet delivered
    decoding: int  # those of them that still hold fetched bytes
    together: int  # the most that one lane makes in one go


class Run:
    def __init__(self, thread: LoopThread, lanes: Lanes, draws: AsyncGenerator[Draw, None]) -> None:
        self._loop, self._lanes = thread.loop, lanes
        self.channel: Channel[Made] = Channel(thread.loop, lanes.prefetch)
        self._decoding = asyncio.Semaphore(lanes.decoding)
        self._waiting: deque[tuple[Draw, Future[Made]]] = deque()
        self._cancelled = asyncio.Event()
        thread.call(lambda: self._supervise(draws))

    def cancel(self, reason: str) -> None:
        """Returns at once, on any thread. Whoever waits for a batch is told `reason`."""
        self.channel.close(reason)
        self._waiting.clear()
        call_soon(self._loop, self._cancelled.set)

    async def _supervise(self, draws: AsyncGenerator[Draw, None]) -> None:
        pump = asyncio.create_task(self._pump(draws))
        pump.add_done_callback(lambda _: self._cancelled.set())
        try:
            await self._cancelled.wait()
        finally:
            await cancel([pump])

    async def _pump(self, draws: AsyncGenerator[Draw, None]) -> None:
        try:
            async with contextlib.aclosing(draws):
                while await self._start_next(draws):
                    pass
        except Exception as error:
            failed: Future[Made] = Future()
            _publish([failed], [error])
            self.channel.put(failed)

    async def _start_next(self, draws: AsyncGenerator[Draw, None]) -> bool:
        await self.channel.reserve()
        await self._decoding.acquire()
        if (draw := await anext(draws, None)) is None:
            return False
        future: Future[Made] = Future()
        self.channel.put(future)
        self._waiting.append((draw, future))
        self._lanes.executor.submit(self._make_some)
        return True

    def _make_some(self) -> None:
        """On a lane. Under load it finds several draws waiting, and shares its costs among them."""
        waiting = len(self._waiting) / min(self._lanes.prefetch, self._lanes.decoding)
        draws, futures, taken = self._take_waiting()
        try:
            _publish(futures, [*self._lanes.maker.make(draws, waiting)] if draws else [])
        except BaseException as error:
            _publish(futures, [error])
        draws.clear()  # an error's traceback keeps this frame
        if taken:
            call_soon(self._loop, lambda: self._release(taken))

    def _take_waiting(self) -> tuple[list[Draw], list[Future[Made]], int]:
        """Also counts those that were cancelled."""
        draws: list[Draw] = []
        futures, taken = [], 0
        with contextlib.suppress(IndexError):
            while len(draws) < self._lanes.together:
                draw, future = self._waiting.popleft()
                taken += 1
                if future.set_running_or_notify_cancel():
                    draws.append(draw)
                    futures.append(future)
        return draws, futures, taken

    def _release(self, count: int) -> None:
        for _ in range(count):
            self._decoding.release()


def _publish(futures: list[Future[Made]], results: list[Made | BaseException]) -> None:
    """The last result stands for any that are missing. It leaves both lists empty."""
    for number, future in enumerate(futures):
        result = results[min(number, len(results) - 1)]
        if isinstance(result, Made):
            future.set_result(result)
        else:
            _let_go(result)
            future.set_exception(result)
    futures.clear()
    results.clear()


def _let_go(error: BaseException) -> None:
    """Or our own frames would keep maps and buffers for as long as the error lasts."""
    for link in (error, error.__cause__, error.__context__):
        for frame, _ in traceback.walk_tb(link.__traceback__) if link else ():
            if frame.f_globals.get("__name__", "").startswith("streamloader."):
                with contextlib.suppress(RuntimeError):  # it is still running
                    frame.clear()
