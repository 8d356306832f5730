"""Draws samples, measures them, and has them cut into batches a pool at a time."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from streamloader.batching.plan import Progress
from streamloader.batching.rejects import Filters, RejectWatch
from streamloader.batching.streams import Positions, Streams
from streamloader.order.hashing import Ints, key
from streamloader.runtime import machine
from streamloader.runtime.errors import DataError
from streamloader.runtime.quantities import measured_bytes, readable_bytes
from streamloader.runtime.tasks import on_thread
from streamloader.runtime.timer import Timer
from streamloader.samples.compaction import compacted, compacted_apart
from streamloader.samples.table import Detail, Faults, Samples, total_size

from .plan import PooledPlan
from .rule import Cut, Lengths

POOLS_HELD = 2  # one is being delivered while the next is drawn
# The most samples that are drawn at once, unless a batch has more. What stages make may be large.
_STRIDE, _STAGED_STRIDE = 2048, 256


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
    kept: int
    skipped: int

    @property
    def rejected(self) -> int:
        return self.drawn - self.kept - self.skipped


class _Draw(NamedTuple):
    """Samples that were drawn together, and the rows of those that were kept and skipped."""

    before: _Mark
    positions: Callable[[int], Positions]
    kept: Sequence[int]
    skipped: Sequence[int]

    def after(self, rows: int) -> _Mark:
        return _Mark(
            self.positions,
            rows,
            self.before.drawn + rows,
            self.before.kept + bisect.bisect_left(self.kept, rows),
            self.before.skipped + bisect.bisect_left(self.skipped, rows),
        )


class _Held(NamedTuple):
    """Measured samples."""

    samples: Samples
    lengths: Lengths
    sizes: Ints  # the bytes of the loader's own memory that each takes

    @classmethod
    def joined(cls, parts: Sequence["_Held"]) -> "_Held":
        samples, lengths, sizes = zip(*parts, strict=True)
        return cls(Samples.joined(samples), np.concatenate(lengths), np.concatenate(sizes))

    def take(self, rows: Ints) -> "_Held":
        """A copy, since a slice would keep the buffers of all."""
        return _Held(self.samples[rows], self.lengths[rows], self.sizes[rows])


@dataclass
class Pool:
    """Batches that were cut together, and the places before and after them.

    They may be only a part of a pool. A place within one is its start, with a count of `given`.
    """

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
        self._memory = options.memory or machine.memory()
        # The place of the next batch, and those after the last sample that was cut and drawn.
        self._place = self._cut_to = self._drawn = replace(start, given=0, behind=0)
        self._before = self._last = _Mark(lambda _: start.positions, 0, 0, 0, 0)
        self._has_ended = False
        self.rejects = RejectWatch(plan, start)
        self._room = plan.most_pooled(start)  # for samples, in the pool that is being cut
        # Of the samples that are in no batch yet:
        self._held: list[_Held] = []
        self._draws: list[_Draw] = []
        self._skips: list[Exception] = []
        self._waiting = 0  # the first so many, which earlier parts of the pool have left
        self._copied = 0  # the first so many of those, which keep no fetch buffer alive
        self._weight = self._bytes = 0

    @property
    def _new(self) -> int:
        """How many samples have been drawn, and not yet offered to the rule."""
        return self._last.kept - self._before.kept

    async def next(self) -> Pool | None:
        """None after the last of a pass."""
        rule, most = self._rule, min(self._room, self._rule.part or self._room)
        # One sample more than fits, which shows that this pool is not the last.
        while not self._has_ended and (
            self._new < 2 or (self._new <= most and (rule.size or self._weight <= rule.capacity))
        ):
            await self._draw(most + 1 - self._new)
        return await on_thread(self._cut, most) if self._new else None

    def left_over(self) -> tuple[list[Exception], int]:
        """The skips, and the count of rejects, that came after the last sample of a pass."""
        skips, rejected = self._skips, self._last.rejected - self._before.rejected
        self._skips, self._before = [], self._last
        return skips, rejected

    async def filler(self) -> Cut:
        """One sample, and a bucket for it if batches have those."""
        samples = await self._streams.filler()
        held = (await on_thread(self._measured, samples, abandon=True))[0]
        copies = held.take(np.zeros(self._rule.size or 1, np.int64))
        return Cut(1, held.samples, [1], [1], self._rule.cut(*copies[:2], True, None).buckets)

    async def _draw(self, lacking: int) -> None:
        plan, streams = self._plan, self._streams
        if self._weight and not self._rule.size:
            room = self._rule.capacity - self._weight
            lacking = min(lacking, room * self._new // self._weight + 1)
        stride = _STAGED_STRIDE if self._options.has_stages else _STRIDE
        count = max(plan.rule.size, streams.ready(min(max(lacking, 1), stride)))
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
        held, rows, skips = await on_thread(self._measured, samples, abandon=True)
        self.rejects.check(self._options.stages, self._drawn, count, len(rows), skips.values())
        draw = _Draw(self._last, positions, rows, sorted(skips))
        self._last = draw.after(count)
        self._skips += (skips[row] for row in draw.skipped)
        if rows:
            self._draws.append(draw)
            self._hold(held)

    def _measured(self, samples: Samples) -> tuple[_Held, Sequence[int], Faults]:
        """The samples that are kept, their rows, and the faults of those that were skipped."""
        options, skips = self._options, Faults()
        rows: Sequence[int] = range(len(samples))
        if options.has_stages:
            samples, rows, skips = options.stages.sift(samples)
            samples = _without_mapped_bytes(samples)
            if self._rule.part:  # rejects share their buffers
                samples = compacted(samples)
        if not rows:
            return _Held(samples, np.empty(0), np.empty(0, np.int64)), rows, skips
        with self._timer.busy("batching"):
            samples, lengths, faults = self._rule.measured(samples)
            held = _Held(samples, lengths, self._sizes(samples))
        if not faults:
            return held, rows, skips
        samples, kept = replace(samples, detail=samples.detail.copy()), np.ones(len(rows), bool)
        for at, fault in faults.items():
            if options.skips_damage and isinstance(fault, DataError) and not self._plan.keeps_slots:
                skips[rows[at]], kept[at] = fault, False
            else:
                samples.detail[at] = Detail(fault=fault)
        held = held._replace(samples=samples).take(np.flatnonzero(kept))
        return held, list(itertools.compress(rows, kept)), skips

    def _sizes(self, samples: Samples) -> Ints:
        buffers, details = samples.buffer.tolist(), samples.detail.tolist()
        sizes = np.zeros(len(samples), np.int64)
        if not all(buffer and buffer.map for buffer in set(buffers)):
            is_own = [not (buffer and buffer.map) for buffer in buffers]
            sizes = np.maximum(samples.size, 0).sum(axis=1) * is_own
        if self._options.has_stages:
            for row, detail in enumerate(details):
                if detail and detail.values is not None:
                    sizes[row] = measured_bytes(detail.values)
        return sizes

    def _hold(self, held: _Held) -> None:
        self._held.append(held)
        self._weight += total_size(self._rule.weights(held.lengths))
        self._bytes += total_size(held.sizes)
        if self._bytes * POOLS_HELD > self._memory:
            limit = "memory is" if self._options.memory else "This rank's share of the machine is"
            raise ValueError(
                f"{limit} {readable_bytes(self._memory)}, and batches are planned over "
                f"{POOLS_HELD} pools of over {readable_bytes(self._bytes)} each. Raise memory, or "
                "lower pool=."
            )

    def _cut(self, most: int) -> Pool:
        """The batches of up to so many new samples."""
        plan, rule, before, held = self._plan, self._rule, self._before, _Held.joined(self._held)
        if not rule.size:
            ends = rule.weights(held.lengths).cumsum()
            most = min(most, max(int(np.searchsorted(ends, rule.capacity, "right")), 1))
        count, seed = self._waiting + min(most, self._new), self._options.seed
        is_last = most >= self._new or bool(rule.part and most == self._room)
        if seed is not None:
            # The same on every rank, so that all have long samples in the same steps.
            at = self._cut_to
            seed = key(seed, "pool", *((at.row,) if plan.endless else (at.epoch, at.samples)))
        with self._timer.busy("batching"):
            cut = rule.cut(held.samples[:count], held.lengths[:count], is_last, seed)
        new = cut.used - self._waiting
        self._before = mark = self._mark(before.kept + new)
        moved = plan.moved(self._cut_to, mark.drawn - before.drawn)
        self._cut_to = replace(moved, positions=mark.positions(mark.row))
        start, self._place, self._room = self._place, self._cut_to, self._room - new
        if rule.part and not is_last:
            self._place = replace(start, given=start.given + len(cut.sizes))
        else:
            self._room = plan.most_pooled(start)
        skipped = mark.skipped - before.skipped
        skips, self._skips = self._skips[:skipped], self._skips[skipped:]
        self._keep_rest(held, cut)
        return Pool(start, self._place, cut, skips, mark.rejected - before.rejected)

    def _keep_rest(self, held: _Held, cut: Cut) -> None:
        """Holds what a cut has left. Copies are dear, so a sample gets one on its second wait."""
        rest = held.take(np.append(cut.waiting, np.arange(cut.used, len(held.samples))))
        first, stop = cut.waiting.searchsorted([self._copied, self._waiting]).tolist()
        if first < stop:
            rest.samples[first:stop] = compacted_apart(rest.samples[first:stop])
        self._copied, self._waiting = stop, len(cut.waiting)
        self._held, self._weight, self._bytes = [], 0, 0
        if len(rest.samples):
            self._hold(rest)

    def _mark(self, kept: int) -> _Mark:
        """The mark after so many kept samples. Earlier draws are forgotten."""
        del self._draws[: sum(draw.before.kept < kept for draw in self._draws) - 1]
        draw = self._draws[0]
        return draw.after(draw.kept[kept - draw.before.kept - 1] + 1)


def _without_mapped_bytes(samples: Samples) -> Samples:
    """The samples, without the buffers of those whose values a `Map` has made."""
    is_mapped = [bool(detail and detail.values is not None) for detail in samples.detail.tolist()]
    buffer = samples.buffer.copy()
    buffer[np.array(is_mapped, bool)] = None
    return replace(samples, buffer=buffer)
