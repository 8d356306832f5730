"""Draws each batch's samples from the sources, still encoded, as the plan says."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamloader.order import mixing
from streamloader.pipeline.stats import Meter
from streamloader.reading.buffers import FetchBuffers
from streamloader.runtime.tasks import finish_despite_cancel, on_thread
from streamloader.samples.table import Samples
from streamloader.stages.sample_stages import SampleStages

from .plan import Plan, Progress

_MAX_REJECTED_IN_A_ROW = 2**20  # or twice the dataset, if that is known
_FRUITLESS_PASSES = 3  # whole ones, which are enough to tell where the length is not known
_FEWEST_REJECTED = 1024  # a few passes over a tiny dataset may keep nothing by chance
_GROWTH = 4  # runs begin short, for an early first sample
_MOST_RUN_BYTES = 2**26  # for where samples turn out larger than the plan reckoned


@dataclass(frozen=True)
class Draw:
    """One batch. Without `samples` it is the end of an epoch whose last batch could not be told.

    With `steps` it is a run of batches of one, all real, which never ends an epoch.
    """

    samples: Samples | None
    after: Progress
    real: int = 0  # a filler is not
    wraps: int = 0  # how often a source began again
    skips: tuple[Exception, ...] = ()  # damage that takes up no slot
    spares: Samples | None = None  # those of the next batch
    steps: Callable[[int], Progress] | None = None  # the progress after so many of its samples


Draws = AsyncGenerator[Draw, None]


class _Streams:
    """The sources' streams, as one."""

    def __init__(self, plan: Plan, supplies: Sequence[FetchBuffers], progress: Progress) -> None:
        self._weights, self.row = plan.weights, progress.row
        self.positions = list(progress.positions)
        self.each = [
            source.stream(position, plan.endless, supply)
            for source, position, supply in zip(
                plan.sources, progress.positions, supplies, strict=True
            )
        ]

    @property
    def cycles(self) -> list[int]:
        return [position.cycle for position in self.positions]

    async def take(self, count: int) -> list[Samples]:
        start, self.row = self.row, self.row + count
        if len(self.each) == 1:
            return await self._take(0, count)
        owners = mixing.owners(self._weights, start, count)
        parts: list[Samples] = []
        for number, rows in enumerate(np.bincount(owners).tolist()):
            parts += await self._take(number, rows) if rows else ()
        return [Samples.joined(parts)[np.argsort(np.argsort(owners, kind="stable"))]]

    async def _take(self, number: int, count: int) -> list[Samples]:
        parts, after = await self.each[number].take(count)
        if parts:
            self.positions[number] = after(sum(map(len, parts)))
        return parts

    async def close(self) -> None:
        await finish_despite_cancel(asyncio.gather(*(stream.close() for stream in self.each)))


class Drawer:
    def __init__(
        self, plan: Plan, supplies: Sequence[FetchBuffers], stages: SampleStages, meter: Meter
    ) -> None:
        self._plan, self._supplies, self._stages, self._meter = plan, supplies, stages, meter

    def draws(self, progress: Progress, onward: bool, longest: int) -> Draws:
        """To the end of the epoch; if `onward`, through those that follow it too.

        A run has at most `longest` samples.
        """
        draws = self._epochs(progress, onward, longest if self._plan.portable else 1)
        if longest > 1 and not self._plan.portable:
            draws = _in_runs(draws, longest)
        return _with_spares(draws) if self._plan.settings.on_error == "skip" else draws

    async def spares(self, seed: int, count: int) -> Samples | None:
        """Up to `count` samples from outside the order, if the main source can give any."""
        main = int(np.argmax(self._plan.weights))
        return await self._plan.sources[main].spares(seed, count, self._supplies[main])

    async def _epochs(self, progress: Progress, onward: bool, longest: int) -> Draws:
        plan = self._plan
        streams = _Streams(plan, self._supplies, progress)
        try:
            while True:
                async with contextlib.aclosing(self._epoch(streams, progress, longest)) as draws:
                    async for draw in draws:
                        progress = draw.after
                        yield draw
                        del draw
                if not onward:
                    return
                progress = plan.following(progress)
                if not plan.endless:
                    await streams.close()
                    streams = _Streams(plan, self._supplies, progress)
        finally:
            await streams.close()

    async def _epoch(self, streams: _Streams, progress: Progress, longest: int) -> Draws:
        plan, settings = self._plan, self._plan.settings
        batches, rows = plan.batches_left(progress), plan.rows_left(progress)
        if batches == 0:
            if not (progress.ended or plan.endless):
                await streams.each[0].finish()
            yield Draw(None, plan.finished(progress))
        length = 1
        while batches != 0:
            # The last sample of an epoch goes alone.
            count = max(min(length, (batches or 0) - 1), 1)
            steps = functools.partial(plan.stepped, progress) if count > 1 else None
            length = min(length * _GROWTH, longest)
            try:
                parts, taken, skips = await self._fill(streams, count * settings.rows, rows)
            except Exception:
                if count == 1 or plan.endless:
                    raise
                # Nothing was taken. The feed raises again after the samples before the fault.
                length = longest = 1
                continue
            real = sum(map(len, parts))
            rows = None if rows is None else rows - taken
            batches = None if batches is None else batches - count
            too_few = real < (settings.rows if settings.last_batch == "drop" else 1)
            is_end = batches is None and too_few
            if not parts and not is_end:
                parts = [await streams.each[0].filler()]
            positions = tuple(streams.positions)
            wraps = sum(p.cycle for p in positions) - sum(p.cycle for p in progress.positions)
            progress = Progress(
                progress.epoch,
                positions,
                streams.row if plan.endless else 0,
                progress.batch + (0 if is_end else count),
                progress.samples + taken * plan.ranks.world_size,
            )
            if is_end or batches == 0:
                progress, batches = plan.finished(progress), 0
                if not plan.endless:
                    await streams.each[0].finish()
            skips += [skip for stream in streams.each for skip in stream.take_skips()]
            samples = None if is_end else Samples.joined(parts)
            del parts
            if steps and samples:
                length = min(length, max(count * _MOST_RUN_BYTES // max(samples.nbytes, 1), 2))
            yield Draw(samples, progress, real, wraps * plan.endless, tuple(skips), None, steps)
            del samples

    async def _fill(
        self, streams: _Streams, lacking: int, most: int | None
    ) -> tuple[list[Samples], int, list[Exception]]:
        """A batch's samples, how many were drawn to get them, and the bad ones among the rest.

        It never draws more than the batch lacks, so the position after it is exact.
        """
        taken = rejected = 0
        last_kept = streams.cycles if self._plan.settings.filters else []
        kept: list[Samples] = []
        skips: list[Exception] = []
        while wanted := lacking if most is None else min(lacking, most - taken):
            with self._meter.busy("fetch", streams.each[0].fill):
                parts = await streams.take(wanted)
            count = sum(map(len, parts))
            if parts and self._plan.settings.filters:
                passed, bad = await on_thread(
                    self._stages.sift, Samples.joined(parts), abandon=True
                )
                parts, skips = [passed] if len(passed) else [], skips + bad
                rejected = 0 if parts else rejected + count
                last_kept = streams.cycles if parts else last_kept
                wraps = min(now - then for now, then in zip(streams.cycles, last_kept, strict=True))
                self._check_rejected(rejected, wraps, skips)
            kept += parts
            taken += count
            lacking -= sum(map(len, parts))
            if count < wanted:
                break
        return kept, taken, skips

    def _check_rejected(self, rejected: int, wraps: int, skips: list[Exception]) -> None:
        """Since a sample was last kept, every source has begun again `wraps` times or more."""
        plan = self._plan
        limit = _MAX_REJECTED_IN_A_ROW if plan.length is None else 2 * plan.length + 64
        if wraps > _FRUITLESS_PASSES:
            limit = min(limit, _FEWEST_REJECTED)
        if plan.settings.batches_per_epoch is not None and rejected > limit:
            raise ValueError(
                f"None of the last {rejected:,} samples got through the Filter, so the batch "
                "would never fill. Check its function."
            ) from next(iter(skips), None)


def singles(run: Draw) -> list[Draw]:
    """The batches of one that a run stands for."""
    samples, steps = run.samples, run.steps
    assert samples is not None and steps is not None
    each = [samples[row : row + 1] for row in range(len(samples))]
    spares = [*each[1:], run.spares]
    draws = [Draw(one, steps(row + 1), 1, spares=spares[row]) for row, one in enumerate(each)]
    return [replace(draws[0], wraps=run.wraps, skips=run.skips), *draws[1:]]


async def _in_runs(draws: Draws, longest: int) -> Draws:
    """Joins batches of one whose progress only drawing them can tell."""
    held: list[Draw] = []
    length, size = 1, 0
    async with contextlib.aclosing(draws):
        try:
            async for draw in draws:
                is_plain = draw.real and not (draw.after.ended or draw.skips or draw.wraps)
                if held and not is_plain:
                    yield _run_of(held)
                size = (size if held else 0) + (draw.samples.nbytes if draw.samples else 0)
                held.append(draw)
                if len(held) >= length or size >= _MOST_RUN_BYTES or not is_plain:
                    length = min(length * _GROWTH, longest)
                    yield _run_of(held)
        except Exception:
            if held:
                yield _run_of(held)
            raise


def _run_of(draws: list[Draw]) -> Draw:
    """It leaves the list empty."""
    if len(draws) == 1:
        return draws.pop()
    afters = [draw.after for draw in draws]
    samples = Samples.joined([draw.samples for draw in draws if draw.samples is not None])
    draws.clear()
    return Draw(samples, afters[-1], len(afters), steps=lambda count: afters[count - 1])


async def _with_spares(draws: Draws) -> Draws:
    """Gives each batch the samples that follow it in the epoch, to stand in for bad ones."""
    held: Draw | None = None
    async with contextlib.aclosing(draws):
        try:
            async for draw in draws:
                if held is not None:
                    spares = draw.samples if draw.real else None
                    yield replace(held, spares=spares[:1] if spares and draw.steps else spares)
                held = None if draw.after.ended else draw
                if held is None:
                    yield draw
        except Exception:
            if held is not None:
                yield held
            raise
