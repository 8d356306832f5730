"""Draws samples, measures them, and has them cut into batches a pool at a time."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from streamloader.batching.plan import Progress
from streamloader.batching.rejects import Filters, RejectWatch
from streamloader.batching.streams import Positions, Streams
from streamloader.order.hashing import key
from streamloader.runtime.errors import DataError
from streamloader.runtime.quantities import readable_bytes
from streamloader.runtime.tasks import on_thread
from streamloader.runtime.timer import Timer
from streamloader.samples.table import Detail, Faults, Samples, total_size

from .plan import PooledPlan
from .rule import Cut, Lengths

POOLS_HELD = 2  # one is being delivered while the next is drawn
_STRIDE = 256  # the most samples that are drawn at once, unless a batch has more


class Options(NamedTuple):
    """What pools need of the loader."""

    stages: Filters
    has_stages: bool  # whether there is a Filter or a Map
    skips_damage: bool
    seed: int | None  # None unless it shuffles
    memory: int | None


class _Mark(NamedTuple):
    """Where the streams stood after one sample. The counts run from the first pool on."""

    positions: Callable[[int], Positions]
    row: int  # what to ask those for
    drawn: int
    skipped: int
    rejected: int


@dataclass
class Pool:
    """Batches that were planned together, and the places before and after their samples."""

    start: Progress
    end: Progress
    cut: Cut
    skips: Sequence[Exception] = ()
    rejected: int = 0
    bounds: list[int] = field(init=False)  # where each batch begins among the samples

    def __post_init__(self) -> None:
        self.bounds = list(itertools.accumulate(self.cut.sizes, initial=0))

    def __len__(self) -> int:
        return len(self.cut.sizes)

    def skips_of(self, batch: int) -> Sequence[Exception]:
        """An even share, since all at once would look like nothing but bad data."""
        start, stop = (-(-n * len(self.skips) // len(self)) for n in (batch, batch + 1))
        return self.skips[start:stop]


class Pools:
    """A pool follows from the samples after its start alone, however many were drawn at a time."""

    def __init__(
        self, plan: PooledPlan, streams: Streams, start: Progress, options: Options, timer: Timer
    ) -> None:
        self._plan, self._streams, self._options, self._timer = plan, streams, options, timer
        self._rule, self._rows = plan.pool_rule, plan.rows_left(start)
        self._start = self._drawn = replace(start, given=0, behind=0)
        self._before = self._last = _Mark(lambda _: start.positions, 0, 0, 0, 0)
        self._has_ended = False
        self.rejects = RejectWatch(plan, start)
        # Of the samples that are in no pool yet:
        self._parts: list[Samples] = []
        self._lengths: list[Lengths] = []
        self._marks: list[_Mark] = []
        self._skips: list[Exception] = []
        self._weight = self._bytes = 0

    async def next(self) -> Pool | None:
        """None after the last of a pass."""
        rule, most = self._rule, self._plan.most_pooled
        # One sample more than fits, which shows that this pool is not the last.
        while not self._has_ended and (
            len(self._marks) < 2 or (self._weight <= rule.capacity and len(self._marks) <= most)
        ):
            await self._draw()
        if self._marks:
            return await on_thread(self._cut)
        return None

    def left_over(self) -> tuple[list[Exception], int]:
        """The skips, and the count of rejects, that came after the last sample of a pass."""
        skips, rejected = self._skips, self._last.rejected - self._before.rejected
        self._skips, self._before = [], self._last
        return skips, rejected

    async def filler(self) -> Samples:
        samples = await self._streams.first.filler()
        return (await on_thread(self._measured, samples, abandon=True))[0]

    async def _draw(self) -> None:
        plan, streams, last = self._plan, self._streams, self._last
        lacking = plan.most_pooled + 1 - len(self._marks)
        if self._weight:
            room = self._rule.capacity - self._weight
            lacking = min(lacking, room * len(self._marks) // self._weight + 1)
        count = max(plan.rule.size, streams.ready(min(max(lacking, 1), _STRIDE)))
        count, samples = count if self._rows is None else min(count, self._rows), None
        if count > 0:
            with self._timer.busy("fetch", streams.first.fill):
                samples, positions = await streams.take(count, self._drawn.positions)
        if samples is None:
            self._has_ended = True
            return
        count = len(samples)
        self._rows = None if self._rows is None else self._rows - count
        self._drawn = replace(self._drawn, positions=positions(count))
        # Closing ends the user's functions only after this task.
        samples, lengths, rows, skips = await on_thread(self._measured, samples, abandon=True)
        self.rejects.check(self._options.stages, self._drawn, count, len(rows), skips.values())
        skipped = np.searchsorted(sorted(skips), [*rows, count]).tolist()
        *marks, self._last = (
            _Mark(
                positions,
                row + 1,
                last.drawn + row + 1,
                last.skipped + bad,
                last.rejected + row - kept - bad,
            )
            for kept, (row, bad) in enumerate(zip([*rows, count], skipped, strict=True))
        )
        self._last = self._last._replace(row=count, drawn=last.drawn + count)
        self._skips += (skips[row] for row in sorted(skips))
        if rows:
            self._marks += marks
            self._hold(samples, lengths)

    def _measured(self, samples: Samples) -> tuple[Samples, Lengths, list[int], Faults]:
        """The samples that are kept, their lengths and rows, and the faults of those skipped."""
        options, rows = self._options, list(range(len(samples)))
        skips: Faults = {}
        if options.has_stages:
            samples, rows, skips = options.stages.sift(samples)
        if not rows:
            return samples, np.empty(0), rows, skips
        with self._timer.busy("batching"):
            samples, lengths, faults = self._rule.measured(samples)
        samples, kept = replace(samples, detail=samples.detail.copy()), np.ones(len(rows), bool)
        for at, fault in faults.items():
            if options.skips_damage and isinstance(fault, DataError) and not self._plan.keeps_slots:
                skips[rows[at]], kept[at] = fault, False
            else:
                samples.detail[at] = Detail(fault=fault)
        return samples[kept], lengths[kept], list(itertools.compress(rows, kept)), skips

    def _hold(self, samples: Samples, lengths: Lengths) -> None:
        self._parts.append(samples)
        self._lengths.append(lengths)
        self._weight += int(self._rule.weights(lengths).sum())
        is_own = [not (buffer and buffer.map) for buffer in samples.buffer.tolist()]
        self._bytes += total_size(samples.size[np.array(is_own, bool)])
        if (memory := self._options.memory) and self._bytes * POOLS_HELD > memory:
            raise ValueError(
                f"memory is {readable_bytes(memory)}, and batching= holds {POOLS_HELD} pools of "
                f"over {readable_bytes(self._bytes)}. Raise memory, or lower its pool=."
            )

    def _cut(self) -> Pool:
        plan, rule, start, before = self._plan, self._rule, self._start, self._before
        samples, lengths = Samples.joined(self._parts), np.concatenate(self._lengths)
        fitting = int(np.searchsorted(rule.weights(lengths).cumsum(), rule.capacity, "right"))
        count, seed = min(max(fitting, 1), plan.most_pooled), self._options.seed
        if seed is not None:
            # The same on every rank, so that all have long samples in the same steps.
            place = (start.row,) if plan.endless else (start.epoch, start.samples)
            seed = key(seed, "pool", *place)
        with self._timer.busy("batching"):
            cut = rule.cut(samples[:count], lengths[:count], count == len(samples), seed)
        mark, skips = self._marks[cut.used - 1], self._skips
        end = replace(
            plan.moved(start, mark.drawn - before.drawn), positions=mark.positions(mark.row)
        )
        skipped = mark.skipped - before.skipped
        self._start, self._before, self._skips = end, mark, skips[skipped:]
        self._parts, self._lengths, self._marks = [], [], self._marks[cut.used :]
        self._weight = self._bytes = 0
        if self._marks:
            self._hold(samples.tail(len(self._marks)), lengths[cut.used :])
        return Pool(start, end, cut, skips[:skipped], mark.rejected - before.rejected)
