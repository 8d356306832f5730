"""Turns draws into finished batches, on a lane's thread."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamloader.batching.epoch_reader import Draw, singles
from streamloader.batching.plan import Plan, Progress
from streamloader.devices.device import BatchSlots, Device
from streamloader.fields import values
from streamloader.order.hashing import key
from streamloader.runtime.errors import DataError
from streamloader.samples.table import Faults, Samples
from streamloader.stages.batch_stages import BatchStages
from streamloader.stages.collation import KindWatch, is_array
from streamloader.stages.sample_stages import SampleStages

from . import groups as handout
from .batch_builder import BatchBuilder
from .groups import Finish, GroupIterator, Sample
from .stats import Meter

_FEWEST_SPARES = 16
_SEARCHES = 6  # each at another place in the data, and twice as long as the last
_COPIED_LATE = 2**12  # bytes a sample; below it, a column at a time is quicker
_LONGEST_RUN = 4096
_RUN_BYTES = 2**21
_MAPPED_RUN_BYTES = 2**26  # these take no memory of ours


@dataclass(frozen=True)
class Made:
    """A finished batch or run, and what delivering it means. An epoch's end may have neither."""

    batch: dict[str, Any] | GroupIterator | None
    after: Progress
    hand_over: Callable[[], None] | None  # to call on the trainer's thread
    samples: int
    size: int  # of the samples, encoded
    wraps: int
    skips: Sequence[Exception]


class BatchDecoder:
    def __init__(
        self,
        plan: Plan,
        backend: Device,
        stages: SampleStages,
        meter: Meter,
        fetch_spares: Callable[[int, int], Samples | None],
    ) -> None:
        self._plan, self._settings, self._backend = plan, plan.settings, backend
        self._stages, self._meter, self._fetch_spares = stages, meter, fetch_spares
        self._batch_stages = BatchStages(plan.settings, meter)
        self._kinds = KindWatch(plan.settings.fields or {})
        self._extensions = sorted({name for s in plan.sources for name in s.description.extensions})

    def longest_run(self, allowed: int) -> int:
        """In samples, given what `prefetch` and `memory` allow. At 1 there are no runs."""
        settings, sources = self._settings, self._plan.sources
        # Images and arrays cost more than a run would save. The user's own source may be live, and
        # a sample from it must not wait for later ones.
        if (
            settings.batch_size
            or settings.has_heavy_fields
            or not all(source.description.files for source in sources)
        ):
            return 1
        if settings.prefetch or settings.memory or settings.stages:
            return max(allowed, 1)
        # Fields are decoded on the lane, so a run holds copies of them even where it is mapped.
        is_free = settings.fields is None and all(s.description.need.mapped for s in sources)
        room = _MAPPED_RUN_BYTES if is_free else _RUN_BYTES
        fitting = room // max(sum(source.description.need.batch_bytes(1) for source in sources), 1)
        return max(allowed, min(fitting, _LONGEST_RUN), 1)

    def make(self, draws: Sequence[Draw], waiting: float) -> list[Made | Exception]:
        """Decodes several batches in one go, or one run. The list stops after the first failure.

        `waiting` is how full the queue before the lanes was.
        """
        some = [draw.samples for draw in draws if draw.samples]
        samples = self._stages.finish(Samples.joined(some)) if some else None
        if samples is None or (run := draws[0]).steps is None:
            return self._batches(draws, samples, waiting)
        with self._meter.busy("decode", waiting):
            if contents := self._contents(samples):
                whole = GroupIterator(*contents, samples.size, run.steps)
                return [Made(whole, run.after, None, run.real, 0, run.wraps, run.skips)]
        return self._batches(singles(run), samples, waiting)

    def _contents(self, samples: Samples) -> tuple[list[Sample], Finish | None] | None:
        """None if the samples of a run must be made one by one: for a fault, or for an array."""
        fields, count = self._settings.fields, len(samples)
        is_raw = fields is None and not any(samples.detail.tolist())
        is_late = is_raw and (not samples.complete or samples.nbytes > count * _COPIED_LATE)
        copies = values.raw(samples) if is_raw and not is_late else {}
        if self._settings.metadata:
            dicts = handout.named_with(samples.keys(), samples.url.tolist(), copies)
        else:
            dicts = [{} for _ in range(count)]
            handout.add_columns(dicts, copies)
        if is_raw:
            return dicts, handout.copying(samples) if is_late else None
        if fields is None or self._settings.maps:
            seen, faults = values.sample_dicts(fields, samples)
            if faults or _any_array(one.values() for one in seen):
                return None
            handout.add_values(dicts, seen, fields or ())
            return dicts, None
        part = BatchSlots(0, 0, count, count)
        with self._backend.workbench(1) as bench:
            sheet = BatchBuilder(bench, self._settings, (), [part])
            if sheet.fill(np.arange(count), samples):
                return None
            columns = sheet.cut(part)
            if _any_array(column for column in columns.values() if isinstance(column, list)):
                return None
            handout.add_columns(dicts, self._batch_stages.run(bench, columns, count, 0))
            hand_over = bench.hand_over()
        return dicts, None if hand_over is None else lambda *_: hand_over()

    def _batches(
        self, draws: Sequence[Draw], samples: Samples | None, waiting: float
    ) -> list[Made | Exception]:
        parts, start = [], 0
        for number, draw in enumerate(draws):
            count = len(draw.samples or ())
            padded = count and self._settings.last_batch == "pad"
            parts.append(BatchSlots(number, start, count, self._settings.rows if padded else count))
            start += parts[-1].length
        results: list[Made | Exception] = []
        with self._backend.workbench(len(parts)) as bench:
            sheet = BatchBuilder(bench, self._settings, self._extensions, parts)
            faults: Faults = {}
            if samples is not None:
                slots = np.arange(start)
                if len(samples) < start:
                    slots = np.concatenate([slots[p.start : p.start + p.samples] for p in parts])
                with self._meter.busy("decode", waiting):
                    faults = sheet.fill(slots, samples)
            try:
                for draw, part in zip(draws, parts, strict=True):
                    results.append(self._finish(sheet, draw, part, faults))
            except Exception as error:
                results.append(error)
        return results

    def _finish(self, sheet: BatchBuilder, draw: Draw, part: BatchSlots, faults: Faults) -> Made:
        if draw.samples is None:
            return Made(None, draw.after, None, 0, 0, draw.wraps, draw.skips)
        bad = sorted(slot for slot in faults if 0 <= slot - part.start < part.samples)
        self._tolerate([faults[slot] for slot in bad])
        seed = key(self._settings.seed, draw.after.epoch, draw.after.batch, self._plan.ranks.rank)
        valid = np.frombuffer(bytearray(b"\1" * draw.real).ljust(part.length, b"\0"), bool)
        if bad:
            valid[np.array(bad) - part.start] = False
            if not self._substitute(sheet, draw, part, bad, seed):
                raise DataError(
                    f'on_error="skip" found no good sample to stand in for this one, so nearly '
                    f"all of the data is bad: {faults[bad[0]]}"
                )
        with self._meter.busy("decode"):
            batch = sheet.cut(part)
            if self._settings.metadata:
                batch |= sheet.names(part) | {"__valid__": valid}
        if self._settings.maps and self._settings.batch_size is not None:
            self._kinds.watch(batch)
        batch = self._batch_stages.run(sheet.bench, batch, part.length, seed)
        skips = [*draw.skips, *(faults[slot] for slot in bad if draw.real)]
        hand_over = sheet.bench.hand_over()
        good = draw.real and draw.real - len(bad)
        return Made(batch, draw.after, hand_over, good, draw.samples.nbytes, draw.wraps, skips)

    def _tolerate(self, faults: Sequence[Exception]) -> None:
        for fault in faults:
            if self._settings.on_error == "raise" or not isinstance(fault, DataError):
                raise fault

    def _substitute(
        self, sheet: BatchBuilder, draw: Draw, part: BatchSlots, bad: list[int], seed: int
    ) -> bool:
        """Fills the slots `bad` with good samples. False if there are none to be had."""
        assert draw.samples is not None
        good = [_without(draw.samples, [slot - part.start for slot in bad])]
        for candidates in self._outsiders(draw, len(bad), seed):
            while bad and len(candidates):
                tried, candidates = candidates[: len(bad)], candidates[len(bad) :]
                failed = self._fill(sheet, bad[: len(tried)], tried)
                good.insert(0, _without(tried, [bad.index(slot) for slot in failed]))
                bad = failed + bad[len(tried) :]
            if not bad:
                return True
        twins = Samples.joined(good)
        return bool(twins) and not self._fill(sheet, bad, twins[np.arange(len(bad)) % len(twins)])

    def _fill(self, sheet: BatchBuilder, slots: list[int], samples: Samples) -> list[int]:
        samples = self._stages.finish(samples)
        with self._meter.busy("decode"):
            faults = sheet.fill(np.array(slots), samples)
        self._tolerate(list(faults.values()))
        return sorted(faults)

    def _outsiders(self, draw: Draw, needed: int, seed: int) -> Iterator[Samples]:
        """Samples that are not in the batch: those next in the order, and then others."""
        assert draw.samples is not None
        seen = set(zip(draw.samples.url.tolist(), draw.samples.key.tolist(), strict=True))

        def unseen(samples: Samples) -> Samples:
            repeats = []
            for row, name in enumerate(zip(samples.url, samples.key, strict=True)):
                repeats += [row] if name in seen else []
                seen.add(name)
            return _without(samples, repeats)

        if draw.spares is not None:
            yield unseen(draw.spares)
        count = len(draw.samples) + 2 * needed + _FEWEST_SPARES
        for attempt in range(_SEARCHES):
            if not (others := self._fetch_spares(key(seed, attempt), count << attempt)):
                return
            yield unseen(self._stages.sift(others)[0] if self._settings.filters else others)


def _any_array(groups: Iterable[Iterable[Any]]) -> bool:
    return any(map(is_array, {type(value) for group in groups for value in group}))


def _without(samples: Samples, rows: list[int]) -> Samples:
    return samples[np.setdiff1d(np.arange(len(samples)), rows)]
