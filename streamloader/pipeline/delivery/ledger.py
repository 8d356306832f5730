"""Brings the progress and the statistics up to what the trainer has taken."""

import threading
import time

from streamloader.batching.plan import Plan, Progress
from streamloader.pipeline.prefetch.groups import GroupIterator
from streamloader.pipeline.stats import Meter
from streamloader.runtime.locks import holding

from .epochs import Epochs
from .skips import SkipCounter


class Ledger:
    """Watches the group in the trainer's hand, and counts its batches only when asked to."""

    def __init__(self, epochs: Epochs, meter: Meter) -> None:
        self._epochs, self._meter, self._skips = epochs, meter, SkipCounter(meter)
        self._group: GroupIterator | None = None
        self._settled = 0  # its batches that have been counted
        self._lock = threading.RLock()  # any thread may ask for the state or the statistics
        self._counts_wraps = self._is_whole_epoch = False
        self._epoch_samples: int | None = None
        self._has_batches = self._has_left_out = False  # in this loop

    def begin(self, plan: Plan, start: Progress) -> None:
        self._counts_wraps, self._is_whole_epoch = plan.endless, start.batch == 0
        self._epoch_samples = plan.length and plan.length // plan.ranks.world_size + 1
        self._has_batches = self._has_left_out = False
        self._meter.began()

    def open(self, group: GroupIterator, asked_at: float, fill: float) -> None:
        """Takes on the next group. Raises if its first batch makes too many skips."""
        if group is self._group:
            return
        self.settle()
        tally = group.tally
        self._skips.count(tally.skips)
        good = self._meter.counts["samples"] + tally.good[0]
        ends_whole_epoch = tally.ends_epoch and self._is_whole_epoch
        self._skips.judge(good, self._epoch_samples, ends_whole_epoch)
        self._has_batches |= group.length > 0
        self._has_left_out |= not (group.length or tally.ends_epoch)
        if ends_whole_epoch and self._has_left_out and not self._has_batches:
            raise self._skips.refusal(1.0)
        if group.length:
            self._meter.waited(asked_at, time.perf_counter(), fill)
        else:
            self._advance(tally.after(1))
        holding(self._lock, self._watch, group)

    def settle(self) -> None:
        """Counts the batches that have been taken since the last call."""
        holding(self._lock, self._settle)

    def close(self) -> None:
        """Ends a loop, with whatever is left of its group."""
        if self._group is not None:
            self._group.drop()
        self.settle()

    def _watch(self, group: GroupIterator) -> None:
        self._group, self._settled = group, 0

    def _settle(self) -> None:
        group, meter = self._group, self._meter
        if group is None or (given := group.given) <= self._settled:
            return
        tally = group.tally
        self._advance(tally.after(given))
        # Read only now, since a signal handler may have settled them meanwhile.
        start, self._settled = self._settled, given
        samples, size = sum(tally.good[start:given]), tally.encoded_bytes(start, given)
        meter.delivered(given - start, samples, size)
        spent, group.finishing = group.finishing, 0.0
        meter.waited(group.given_at - spent, group.given_at, None)
        meter.add("decode", spent, None)

    def _advance(self, progress: Progress) -> None:
        before = self._epochs.advance(progress)
        self._meter.counts["rejected"] += progress.rejected - before.rejected
        if self._counts_wraps and not before.behind:
            self._meter.counts["wraps"] += sum(progress.cycles) - sum(before.cycles)
