"""Keeps batches coming, from some progress on, until it is cancelled."""

import asyncio
import contextlib
import traceback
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
        self._waiting: list[tuple[Draw, Future[Made]]] = []
        self._with_lanes = 0  # batches that have been given to a lane, and are not made yet
        self._cancelled = asyncio.Event()
        thread.call(lambda: self._supervise(draws))

    def cancel(self, reason: str) -> None:
        """Returns at once, on any thread. Whoever waits for a batch is told `reason`."""
        self.channel.close(reason)
        call_soon(self._loop, self._cancelled.set)

    async def _supervise(self, draws: AsyncGenerator[Draw, None]) -> None:
        pump = asyncio.create_task(self._pump(draws))
        pump.add_done_callback(lambda _: self._cancelled.set())
        self.channel.on_room = self._dispatch
        try:
            await self._cancelled.wait()
        finally:
            self.channel.on_room = None
            await cancel([pump])
            self._waiting.clear()

    async def _pump(self, draws: AsyncGenerator[Draw, None]) -> None:
        try:
            async with contextlib.aclosing(draws):
                while await self._start_next(draws):
                    pass
        except Exception as error:
            failed: Future[Made] = Future()
            _publish([failed], [error])
            self.channel.put(failed)
        self._dispatch(at_once=True)

    async def _start_next(self, draws: AsyncGenerator[Draw, None]) -> bool:
        await self.channel.reserve()
        await self._decoding.acquire()
        if (draw := await anext(draws, None)) is None:
            return False
        future: Future[Made] = Future()
        self.channel.put(future)
        self._waiting.append((draw, future))
        self._dispatch()
        return True

    def _dispatch(self, at_once: bool = False) -> None:
        """Draws wait to share a lane's costs, for as long as the trainer has enough before them."""
        waiting, together = len(self._waiting), self._lanes.together
        if waiting and (at_once or waiting >= together or len(self.channel) - waiting < together):
            fill = self._with_lanes / min(self._lanes.prefetch, self._lanes.decoding)
            self._with_lanes += waiting
            self._lanes.executor.submit(self._make, self._waiting, fill)
            self._waiting = []

    def _make(self, group: list[tuple[Draw, Future[Made]]], fill: float) -> None:
        """On a lane."""
        count = len(group)
        group[:] = [pair for pair in group if pair[1].set_running_or_notify_cancel()]
        draws, futures = [pair[0] for pair in group], [pair[1] for pair in group]
        group.clear()
        try:
            _publish(futures, [*self._lanes.maker.make(draws, fill)] if draws else [])
        except BaseException as error:
            _publish(futures, [error])
        draws.clear()  # an error's traceback keeps this frame
        call_soon(self._loop, lambda: self._made(count))

    def _made(self, count: int) -> None:
        self._with_lanes -= count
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
