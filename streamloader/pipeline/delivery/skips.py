"""Counts and logs skipped samples, and stops a loader that skips nearly all of them."""

import logging
import time
from collections.abc import Sequence

from streamloader.pipeline.stats import Meter
from streamloader.runtime.errors import Damage, DataError
from streamloader.sources.damage import is_nearly_all

log = logging.getLogger("streamloader")

_SKIPS_LOGGED_FREELY = 20
_SKIP_LOG_SECONDS = 30.0
_SKIPS_KEPT = 100
_FEWEST_TO_JUDGE = 1000
_FEWEST_IN_AN_EPOCH = 50
_USUAL_EPOCH = 40_000  # where its length is not known
_SKIP_MEMORY = 200_000  # samples; older ones count for less and less


class SkipCounter:
    """Hears of each skip as its batch is delivered."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._logged_at = 0.0
        self._good = 0  # of all time, when it last heard
        self._recent_good = self._recent_bad = 0.0

    def count(self, skips: Sequence[Exception]) -> None:
        meter = self._meter
        for skip in skips:
            meter.counts["skipped"] += 1
            meter.last_skips = [*meter.last_skips[1 - _SKIPS_KEPT :], str(skip)]
            count, now = meter.counts["skipped"], time.monotonic()
            if count <= _SKIPS_LOGGED_FREELY or now - self._logged_at > _SKIP_LOG_SECONDS:
                self._logged_at = now
                log.warning("Skipped (%d so far): %s", count, skip)
            else:
                log.debug("Skipped (%d so far): %s", count, skip)
        self._recent_bad += sum(not isinstance(skip, Damage) for skip in skips)

    def judge(self, good: int, epoch_samples: int | None, after_whole_epoch: bool) -> None:
        """Raises if nearly all are skipped. `good` is a running total, and all are this rank's."""
        self._recent_good, self._good = self._recent_good + good - self._good, good
        seen = self._recent_good + self._recent_bad
        # A bad stretch must not stop a run, so the verdict waits for half an epoch.
        enough = min(max(_FEWEST_TO_JUDGE, (epoch_samples or _USUAL_EPOCH) // 2), _SKIP_MEMORY // 2)
        if after_whole_epoch:
            enough = _FEWEST_IN_AN_EPOCH
        if seen >= enough and is_nearly_all(self._recent_bad, seen):
            raise self.refusal(self._recent_bad / seen)
        if seen > _SKIP_MEMORY:
            self._recent_good, self._recent_bad = self._recent_good / 2, self._recent_bad / 2

    def refusal(self, share: float) -> DataError:
        return DataError(
            f"{share:.0%} of the samples are being skipped, so the data or the fields are wrong. "
            f"The last: {self._meter.last_skips[-1]}"
        )
