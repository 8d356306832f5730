"""Turns an encoded group into finished batches, on a decode thread."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamloader.batching.encoded_group import EncodedGroup
from streamloader.batching.plan import Plan
from streamloader.devices.device import Device, DeviceContext
from streamloader.fields.column import BatchSlots
from streamloader.order.hashing import key
from streamloader.pipeline.prefetch.groups import Batch, Decoded, Finish, GroupIterator, Tally
from streamloader.pipeline.settings import Settings
from streamloader.pipeline.stats import Meter
from streamloader.runtime.quantities import measured_bytes
from streamloader.samples.table import Faults, Samples
from streamloader.stages.batch_stages import BatchStages
from streamloader.stages.collation import KindWatch
from streamloader.stages.sample_stages import SampleStages

from . import single_samples
from .batch_builder import BatchBuilder
from .stand_ins import FetchSpares, StandIns


@dataclass
class Finished:
    """The batches of a group that have been made so far."""

    rows: Sequence[int]  # where each of the group's batches begins among its samples
    batches: list[Batch] = field(default_factory=list)
    finish: Finish | None = None
    hand_overs: dict[int, Callable[[], None]] = field(default_factory=dict)  # for `finish`
    replaced: dict[int, list[Exception]] = field(default_factory=dict)  # faults, by batch
    left_out: set[int] = field(default_factory=set)  # batches for which nothing could stand in
    error: Exception | None = None  # of the next batch


class BatchDecoder:
    """Runs `Map`, the fields and the batch stages. Several threads may use it at once."""

    def __init__(
        self,
        plan: Plan,
        settings: Settings,
        device: Device,
        stages: SampleStages,
        meter: Meter,
        fetch_spares: FetchSpares,
    ) -> None:
        self._settings, self._device, self._stages, self._meter = settings, device, stages, meter
        self._rank = plan.ranks.rank
        self._batch_stages = BatchStages(settings.stages, settings.fields or {}, meter)
        self._stand_ins = StandIns(plan, settings, stages, meter, fetch_spares)
        is_collated = settings.maps and settings.is_batched
        self._kinds = KindWatch(settings.fields or {}) if is_collated else None
        self._extensions = sorted({name for d in plan.descriptions for name in d.extensions})

    def decode(self, group: EncodedGroup, fill: float) -> Decoded:
        """The group's batches, up to the first that fails. `fill` is that of the queue before."""
        if group.samples is None:
            nothing = np.empty((0, 0), np.int64)
            end = Tally(group.after, 0, [0], [0], nothing, group.skips.get(0, ()), ends_epoch=True)
            return Decoded([GroupIterator([], None, end)], None)
        samples, made = self._stages.finish(group.samples), None
        if not self._settings.is_batched and not group.is_filler:
            with self._meter.busy("decode", fill):
                dicts = single_samples.as_dicts(
                    samples, self._settings, self._device, self._batch_stages
                )
            made = dicts and Finished(range(len(samples) + 1), *dicts)
        made = made or self._batches(group, samples, fill)
        size = None
        if self._settings.measures_batches and made.batches:
            size = measured_bytes(made.batches) // len(made.batches)
        results: list[GroupIterator | BaseException] = [*_iterators(group, made)]
        if made.error is not None:
            results.append(made.error)
        return Decoded(results, size)

    def _batches(self, group: EncodedGroup, samples: Samples, fill: float) -> Finished:
        assert group.samples is not None
        starts = list(itertools.accumulate(group.slots, initial=0))
        facts = starts, group.sizes, group.slots, group.buckets or itertools.repeat(None)
        batches = list(map(BatchSlots, itertools.count(), *facts))
        slots = np.arange(starts[-1])
        if len(samples) < len(slots):
            slots = np.concatenate([slots[b.start : b.start + b.samples] for b in batches])
        made = Finished(list(itertools.accumulate(group.sizes, initial=0)))
        with self._device.context(len(batches)) as context:
            builder = BatchBuilder(context, self._settings, self._extensions, batches)
            try:
                with self._meter.busy("decode", fill):
                    faults = builder.fill(slots, samples)
                self._stand_ins.note(group.samples, slots, faults)
                self._finish(builder, group, batches, faults, made)
            except Exception as error:
                made.error = error
        # This comes before any error of the data's, which a changed file may have caused.
        builder.confirm()
        return made

    def _finish(
        self,
        builder: BatchBuilder,
        group: EncodedGroup,
        batches: list[BatchSlots],
        faults: Faults,
        made: Finished,
    ) -> None:
        settings, stages, context = self._settings, self._batch_stages, builder.context
        is_plain = self._device.is_plain and stages.is_empty
        seconds = 0.0
        for batch in batches:
            real = 0 if group.is_filler else batch.samples
            valid = np.frombuffer(bytearray(b"\1" * real).ljust(batch.length, b"\0"), bool)
            if faults and (bad := self._replace(builder, group, batch, faults, made)):
                valid[np.array(list(bad)) - batch.start] = False
                made.replaced[batch.number] = list(bad.values()) if real else []
                if batch.number in made.left_out:
                    made.batches.append({})
                    continue
            started = time.perf_counter()
            columns = builder.finish(batch)
            if settings.metadata:
                columns |= builder.names(batch)
                columns["__valid__"] = valid
            seconds += time.perf_counter() - started
            if self._kinds is not None:
                self._kinds.watch(columns)
            if not is_plain:
                if not stages.is_empty:
                    builder.confirm_batch(batch)
                columns = self._staged(context, group, batch, columns, made)
            if not settings.is_batched:
                columns = single_samples.alone(columns, valid[0])
            made.batches.append(columns)
        self._meter.add("decode", seconds, None)

    def _staged(
        self,
        context: DeviceContext,
        group: EncodedGroup,
        batch: BatchSlots,
        columns: dict[str, Any],
        made: Finished,
    ) -> dict[str, Any]:
        """A batch after its stages, on the device. `made` is told how to hand it over."""
        seed = 0 if self._batch_stages.is_empty else self._seed(group, batch)
        columns = self._batch_stages.run(context, columns, batch.length, seed)
        if (hand_over := context.hand_over()) is not None:
            (hand_overs := made.hand_overs)[batch.number] = hand_over
            made.finish = lambda number, _: hand_overs[number]()
        return columns

    def _replace(
        self,
        builder: BatchBuilder,
        group: EncodedGroup,
        batch: BatchSlots,
        faults: Faults,
        made: Finished,
    ) -> Faults:
        """Puts stand-ins in a batch's bad slots, and gives the faults of those."""
        assert group.samples is not None
        slots = range(batch.start, batch.start + batch.samples)
        if bad := {slot: faults[slot] for slot in slots if slot in faults}:
            start, stop, *later = made.rows[batch.number : batch.number + 3]
            own = group.samples[start:stop]
            following = group.samples[stop : later[0]] if later else group.spares
            seed = self._seed(group, batch)
            if not self._stand_ins.replace(builder, batch, own, following, bad, seed):
                made.left_out.add(batch.number)
        return bad

    def _seed(self, group: EncodedGroup, batch: BatchSlots) -> int:
        after = group.after(batch.number + 1)
        return key(self._settings.seed, after.epoch, after.batch, self._rank)


def _iterators(group: EncodedGroup, made: Finished) -> list[GroupIterator]:
    """The finished batches, cut before each that has skips, which are told as it is delivered."""
    assert group.samples is not None
    good = [0] if group.is_filler else list(group.sizes)
    for number, faults in made.replaced.items():
        good[number] -= len(faults)
    count, finish = len(made.batches), made.finish
    firsts = *group.skips, *made.replaced, *(number + 1 for number in made.left_out)
    cuts = sorted({0, count, *(number for number in firsts if number < count)})
    iterators = []
    for start, stop in itertools.pairwise(cuts):
        tally = Tally(
            group.after,
            start,
            good[start:stop],
            made.rows[start : stop + 1],
            group.samples.size,
            [*group.skips.get(start, ()), *made.replaced.get(start, ())],
            group.ends_epoch,
        )
        batches = [] if start in made.left_out else made.batches[start:stop]
        iterators.append(GroupIterator(batches, finish, tally))
    return iterators
