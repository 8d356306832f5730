"""Calls a Python source's function ahead of the trainer, within the budget of bytes."""

import asyncio
import functools
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamloader.order.hashing import Hashes
from streamloader.reading.buffers import FetchBuffers
from streamloader.reading.read_ahead import Chunk, ReadAhead
from streamloader.reading.spill import Spill
from streamloader.runtime.tasks import cancel, on_thread
from streamloader.runtime.workers.calls import Raised, is_async
from streamloader.runtime.workers.choice import make_workers
from streamloader.samples.table import Samples
from streamloader.sources.source import Context

from .encoding import Encoded, array_extensions, encoding, encoding_async, size_of, table
from .user_code import SampleInfo, UserCode

Results = list[Encoded | Raised]

_CALLS_PER_WORKER = 4  # in a chunk, unless a batch has more
_MAX_CHUNK_ROWS = 1024


class MadeSamples(NamedTuple):
    """Samples that were made together, and their size in memory."""

    samples: Samples
    size: int
    is_last: bool = False
    checkpoint: Any = None  # how their source would carry on after them


class Caller:
    """Calls the user's function on its workers, none of which starts until the first call."""

    def __init__(self, code: UserCode, context: Context) -> None:
        self._name, self._batch_size = code.name, context.batch_size
        self._selectors = context.projection.selectors
        self._count = code.workers
        self.arrays = array_extensions(context.projection)
        encode = encoding_async if is_async(code.fn) else encoding
        fn = functools.partial(encode, code.fn, self.arrays)
        self._workers = make_workers(fn, code.workers, code.processes, context.thread)

    async def call(self, cycle: int, numbers: Sequence[int]) -> Results:
        rows = self._batch_size
        infos = (SampleInfo(number, number % rows, number // rows, cycle) for number in numbers)
        return await self._workers.gather([(info, {}) for info in infos])

    async def group(self, numbers: Sequence[int], seeds: Hashes, results: Results) -> MadeSamples:
        samples = await on_thread(table, self._name, self._selectors, numbers, seeds, results)
        return MadeSamples(samples, size_of(results))

    async def fill(
        self,
        ahead: ReadAhead,
        buffers: FetchBuffers,
        make: Callable[[int, int], Awaitable[MadeSamples]],
        start: int,
        end: int | None = None,
        *,
        in_order: bool = False,
        spill: Spill | None = None,
    ) -> int:
        """Puts the places from `start` on into `ahead`, by `make`. Gives where they ended.

        A sample's size shows only once it is made, so each chunk's length follows from the last.
        Two are under way, so that no worker waits for another at the end of one, unless they must
        be made `in_order`. Those stop at a batch's end, since the next sample may be long coming.
        """
        rows, least = self._batch_size, self._count
        most = max(min(rows, _MAX_CHUNK_ROWS), _CALLS_PER_WORKER * least)
        under_way: deque[asyncio.Future[MadeSamples]] = deque()
        asked, step = start, least
        try:
            while start != end:
                while len(under_way) < (1 if in_order else 2) and asked != end:
                    stop = asked + (min(step, rows - asked % rows) if in_order else step)
                    stop = stop if end is None else min(stop, end)
                    under_way.append(asyncio.ensure_future(make(asked, stop)))
                    asked = stop
                samples, size, is_last, checkpoint = await under_way[0]
                under_way.popleft()
                if count := len(samples):
                    start += count
                    step = max(min(buffers.buffer_size * count // size, most), least)
                    used = await ahead.room_for(size)
                    if spill and spill.takes(size, used):
                        samples, size = await spill.put(samples), 0
                    chunk = Chunk(np.arange(start - count, start), samples, start, checkpoint)
                    ahead.start(size, functools.partial(_ready, chunk))
                if is_last:
                    break
        finally:
            await cancel(under_way)
        return start

    async def close(self) -> None:
        await on_thread(self._workers.close, abandon=True)


async def _ready(chunk: Chunk) -> Chunk:
    return chunk
