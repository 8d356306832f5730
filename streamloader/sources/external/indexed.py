"""A function with a length: an indexed dataset whose samples are made, not fetched."""

from streamloader.order.hashing import Ints
from streamloader.order.indexed import RankOrder
from streamloader.reading.buffers import FetchBuffers
from streamloader.reading.memory import MemoryNeed
from streamloader.reading.read_ahead import ReadAhead
from streamloader.runtime.workers.calls import Raised
from streamloader.samples.table import Samples
from streamloader.sources.indexed import IndexedSource
from streamloader.sources.source import INDEXED, Context, Description

from .calls import Caller, MadeSamples
from .encoding import is_stop
from .user_code import UserCode


def indexed_external(code: UserCode, length: int, context: Context) -> IndexedSource:
    description = Description(
        mode=INDEXED,
        how=f"{code.name} has a length",
        identity={"kind": "external", "samples": length},
        need=MemoryNeed(context.fraction),
        length=length,
    )
    producer = _Calls(Caller(code, context), length)
    return IndexedSource(description, producer, context, size=length, scattered=True)


class _Calls:
    """The `Producer` that calls the user's function for each number."""

    def __init__(self, caller: Caller, length: int) -> None:
        self._caller, self._length = caller, length

    async def produce(
        self, order: RankOrder, ahead: ReadAhead, buffers: FetchBuffers, is_awaited: bool
    ) -> None:
        async def make(start: int, stop: int) -> MadeSamples:
            return await self._make(order, order.reads(start, stop)[1])

        await self._caller.fill(ahead, buffers, make, order.count - order.left, order.count)

    async def fetch(self, order: RankOrder, numbers: Ints, buffers: FetchBuffers) -> Samples:
        return (await self._make(order, numbers)).samples

    async def close(self) -> None:
        await self._caller.close()

    async def _make(self, order: RankOrder, numbers: Ints) -> MadeSamples:
        results = await self._caller.call(order.cycle, numbers.tolist())
        for result in results:
            if isinstance(result, Raised) and is_stop(result):
                error = RuntimeError(
                    f"The function raised StopIteration short of length={self._length}. Correct "
                    "the length, or leave it out."
                )
                error.__cause__, result.error = result.error, error
        return await self._caller.group(numbers.tolist(), order.seeds(numbers), results)
