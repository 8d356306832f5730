"""A few more event loops, each on its own thread, for work that would crowd the loader's."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

import uvloop

from streamloader.runtime.tasks import finish_despite_cancel
from streamloader.runtime.threads import Threads

from .connection_threads import THREAD_NAME


@dataclass
class _Side:
    loop: asyncio.AbstractEventLoop
    thread: Threads
    jobs: int = 0


class SideLoops:
    """Up to `most` event loops, started as they are needed. It belongs to one other loop."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._sides: list[_Side] = []

    async def run(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Runs `work` on the idlest loop. If cancelled, it cancels that and waits for its end."""
        home, side = asyncio.get_running_loop(), self._idlest()
        ended: asyncio.Future[None] = home.create_future()
        tasks: list[asyncio.Task[None]] = []

        def begin() -> None:
            tasks.append(side.loop.create_task(work()))
            tasks[0].add_done_callback(lambda _: home.call_soon_threadsafe(ended.set_result, None))

        side.loop.call_soon_threadsafe(begin)
        side.jobs += 1
        try:
            await asyncio.shield(ended)
            tasks[0].result()
        except asyncio.CancelledError:
            side.loop.call_soon_threadsafe(lambda: [task.cancel() for task in tasks])
            await finish_despite_cancel(ended)
            raise
        finally:
            side.jobs -= 1
            tasks.clear()  # an error's traceback holds this frame

    def close(self) -> None:
        """Ends the loops, once no work is left."""
        while self._sides:
            side = self._sides.pop()
            side.loop.call_soon_threadsafe(side.loop.stop)
            side.thread.shutdown()
            side.loop.close()

    def _idlest(self) -> _Side:
        if len(self._sides) < self._most and all(side.jobs for side in self._sides):
            loop, thread = uvloop.new_event_loop(), Threads(1, THREAD_NAME)
            try:
                thread.submit(loop.run_forever)
            except RuntimeError:
                loop.close()
                raise
            self._sides.append(_Side(loop, thread))
        return min(self._sides, key=lambda side: side.jobs)
