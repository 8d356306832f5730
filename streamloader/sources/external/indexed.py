"""A function with a length: an indexed dataset whose samples are made, not fetched."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from streamloader.order.hashing import Ints
from streamloader.order.indexed import RankOrder
from streamloader.reading.fetch import Located
from streamloader.reading.memory import FetchBuffers
from streamloader.reading.read_ahead import ReadAhead
from streamloader.runtime.workers.calls import Raised
from streamloader.samples.table import Samples
from streamloader.sources.indexed import IndexedSource
from streamloader.sources.source import Context
from streamloader.storage.files import File

from .calls import Caller, Made
from .dataset import External
from .encoding import is_stop


@dataclass
class _Numbers:
    """All that is known before the function is called."""

    length: int
    size: int
    identity: dict[str, Any]
    files: Sequence[File] = ()
    extensions: Sequence[str] = ()

    async def locate(self, numbers: Ints) -> Located:
        raise NotImplementedError("These samples lie in no file.")


class IndexedExternal(IndexedSource):
    def __init__(self, dataset: External, length: int, context: Context) -> None:
        self._caller = Caller(dataset, context)
        numbers = _Numbers(length, length, {"kind": "external", "samples": length})
        super().__init__(numbers, context, f"{dataset.name} has a length", scattered=True)

    async def close(self) -> None:
        await self._caller.close()

    async def _produce(
        self, hand: RankOrder, feed: ReadAhead, supply: FetchBuffers, is_awaited: bool
    ) -> None:
        async def make(start: int, stop: int) -> Made:
            return await self._make(hand, hand.reads(start, stop)[1])

        await feed.begin(hand.delay, hand.next_turn)
        await self._caller.fill(feed, supply, make, hand.count - hand.left, hand.count)

    async def _fetch(self, hand: RankOrder, numbers: Ints, supply: FetchBuffers) -> Samples:
        return (await self._make(hand, numbers)).samples

    async def _make(self, hand: RankOrder, numbers: Ints) -> Made:
        results = await self._caller.call(hand.cycle, numbers.tolist())
        for result in results:
            if isinstance(result, Raised) and is_stop(result):
                error = RuntimeError(
                    f"The function raised StopIteration short of length={self.length}. Correct "
                    "the length, or leave it out."
                )
                error.__cause__, result.error = result.error, error
        return await self._caller.made(numbers.tolist(), hand.seeds(numbers), results)
