"""The streams of a loader's sources, as one."""

import asyncio
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streamloader.order import mixing
from streamloader.order.hashing import Ints
from streamloader.reading.buffers import FetchBuffers
from streamloader.runtime.tasks import finish_despite_cancel
from streamloader.samples.table import Samples
from streamloader.sources.source import Position

from .plan import Plan, Progress

Positions = tuple[Position, ...]
_After = Callable[[int], Position]


class Drawn(NamedTuple):
    """Samples in the order of the mix, and every source's position after any count of them."""

    samples: Samples | None
    after: Callable[[int], Positions]


class Streams:
    """Takes from each source in turn, as the weights say."""

    def __init__(self, plan: Plan, buffers: Sequence[FetchBuffers], start: Progress) -> None:
        self._weights, self._row = plan.weights, start.row
        self._each = [
            source.stream(position, plan.endless, own)
            for source, position, own in zip(plan.sources, start.positions, buffers, strict=True)
        ]
        self.first = self._each[0]

    def ready(self, most: int) -> int:
        """How many samples, up to `most`, `take` can give with no wait and no error."""
        if len(self._each) == 1:
            return self.first.ready(most)
        owners = mixing.owners(self._weights, self._row, most)
        for number, stream in enumerate(self._each):
            rows = np.flatnonzero(owners == number)
            if (count := stream.ready(len(rows))) < len(rows):
                most = min(most, int(rows[count]))
        return most

    async def take(self, count: int, before: Positions) -> Drawn:
        """The next `count` samples; fewer only at the end. The sources stand at `before`."""
        start, self._row = self._row, self._row + count
        if len(self._each) == 1:
            parts, after = await self.first.take(count)
            samples = Samples.joined(parts) if parts else None
            return Drawn(samples, lambda taken: (after(taken),) if taken else before)
        owners = mixing.owners(self._weights, start, count)
        parts, afters = [], {}
        for number, rows in enumerate(np.bincount(owners).tolist()):
            if rows:
                some, afters[number] = await self._each[number].take(rows)
                parts += some
        samples = Samples.joined(parts)[np.argsort(np.argsort(owners, kind="stable"))]
        return Drawn(samples, functools.partial(_positions, before, afters, owners))

    def take_skips(self) -> list[Exception]:
        return [skip for stream in self._each for skip in stream.take_skips()]

    async def close(self) -> None:
        await finish_despite_cancel(asyncio.gather(*(stream.close() for stream in self._each)))


def _positions(before: Positions, afters: dict[int, _After], owners: Ints, count: int) -> Positions:
    rows = np.bincount(owners[:count], minlength=len(before)).tolist()
    return tuple(afters[n](rows[n]) if rows[n] else before[n] for n in range(len(before)))
