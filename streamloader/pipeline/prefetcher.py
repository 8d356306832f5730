"""Keeps batches coming, from some progress on, until it is cancelled."""

import asyncio
import contextlib
import traceback
from concurrent.futures import Executor
from dataclasses import dataclass, replace

from streamloader.batching.epoch_reader import Draw, Draws
from streamloader.runtime.loop_thread import LoopThread
from streamloader.runtime.tasks import call_soon, cancel

from .batch_decoder import BatchDecoder, Made
from .groups import GroupIterator
from .output_queue import OutputQueue, Place

_RUNS_AHEAD = 3


@dataclass(frozen=True)
class Lanes:
    """The threads that make batches, and how much they may have in hand."""

    executor: Executor
    maker: BatchDecoder
    prefetch: int  # batches drawn and not yet delivered
    decoding: int  # those of them that still hold fetched bytes
    together: int  # the most that one lane makes in one go
    pause: float  # seconds from one group to the next, unless that is full

    @property
    def longest_run(self) -> int:
        """A run holds its fetched bytes until it is delivered, and so does the one in hand."""
        return self.maker.longest_run(min(self.prefetch, self.decoding) // (_RUNS_AHEAD + 1))


class Run:
    def __init__(self, thread: LoopThread, lanes: Lanes, draws: Draws) -> None:
        if lanes.longest_run > 1:
            lanes = replace(lanes, prefetch=_RUNS_AHEAD, decoding=_RUNS_AHEAD, together=1)
        self.handout: GroupIterator | None = None  # the run in the trainer's hand
        self._loop, self._lanes = thread.loop, lanes
        self.channel: OutputQueue[Made] = OutputQueue(thread.loop, lanes.prefetch)
        self._decoding = asyncio.Semaphore(lanes.decoding)
        self._waiting: list[tuple[Draw, Place[Made]]] = []
        self._with_lanes = 0  # batches that have been given to a lane, and are not made yet
        self._pausing: asyncio.TimerHandle | None = None
        self._cancelled = asyncio.Event()
        thread.call(lambda: self._supervise(draws))

    def cancel(self, reason: str) -> None:
        """Returns at once, on any thread. Whoever waits for a batch is told `reason`."""
        self.channel.close(reason)
        if (handout := self.handout) is not None:
            handout.drop()
        call_soon(self._loop, self._cancelled.set)

    async def _supervise(self, draws: Draws) -> None:
        pump = asyncio.create_task(self._pump(draws))
        pump.add_done_callback(lambda _: self._cancelled.set())
        self.channel.on_room = self._dispatch
        try:
            await self._cancelled.wait()
        finally:
            self.channel.on_room = None
            self._waiting.clear()
            if self._pausing:
                self._pausing.cancel()
            await cancel([pump])

    async def _pump(self, draws: Draws) -> None:
        try:
            async with contextlib.aclosing(draws):
                while await self._start_next(draws):
                    pass
        except Exception as error:
            self._publish([self.channel.add()], [error])
        self._dispatch(at_once=True)

    async def _start_next(self, draws: Draws) -> bool:
        await self.channel.room()
        await self._decoding.acquire()
        if (draw := await anext(draws, None)) is None:
            return False
        self._waiting.append((draw, self.channel.add()))
        self._dispatch()
        return True

    def _dispatch(self, at_once: bool = False) -> None:
        """Draws wait to share a lane's costs, unless the lanes are idle and the trainer is near."""
        waiting, together = len(self._waiting), self._lanes.together
        is_idle = not (self._with_lanes or self._pausing)
        is_due = is_idle and len(self.channel) - waiting < together
        if waiting and (at_once or is_due or waiting >= together):
            fill = self._with_lanes / min(self._lanes.prefetch, self._lanes.decoding)
            self._with_lanes += waiting
            self._lanes.executor.submit(self._make, self._waiting, fill)
            self._waiting = []
            if self._lanes.pause and not (self._pausing or at_once):
                self._pausing = self._loop.call_later(self._lanes.pause, self._resume)

    def _resume(self) -> None:
        self._pausing = None
        self._dispatch()

    def _make(self, group: list[tuple[Draw, Place[Made]]], fill: float) -> None:
        """On a lane."""
        count = len(group)
        draws, places = [pair[0] for pair in group], [pair[1] for pair in group]
        group.clear()
        try:
            if not self.channel.closed:
                self._publish(places, [*self._lanes.maker.make(draws, fill)])
        except BaseException as error:
            self._publish(places, [error])
        draws.clear()  # an error's traceback keeps this frame
        call_soon(self._loop, lambda: self._made(count))

    def _made(self, count: int) -> None:
        self._with_lanes -= count
        for _ in range(count):
            self._decoding.release()
        self._dispatch()

    def _publish(self, places: list[Place[Made]], results: list[Made | BaseException]) -> None:
        """The last result stands for any that are missing, and the last place takes any left over.

        It leaves both lists empty.
        """
        if results and not isinstance(results[-1], Made):
            _let_go(results[-1])
        for number in range(len(places)):
            own = results[number : number + 1 if number + 1 < len(places) else None]
            self.channel.put(places[number], own or results[-1:])
        places.clear()
        results.clear()


def _let_go(error: BaseException) -> None:
    """Or our own frames would keep maps and buffers for as long as the error lasts."""
    links = error, error.__cause__, error.__context__
    walks = [traceback.walk_tb(link.__traceback__) for link in links if link]
    if error.__traceback__ is not None:  # the frame that caught it keeps its callers too
        walks.append(traceback.walk_stack(error.__traceback__.tb_frame))
    for walk in walks:
        for frame, _ in walk:
            if frame.f_globals.get("__name__", "").startswith("streamloader."):
                with contextlib.suppress(RuntimeError):  # it is still running
                    frame.clear()
