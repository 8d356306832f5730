"""Counts what a loader does, and names what holds it back."""

import contextlib
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from streamloader.runtime.arguments import readable_bytes
from streamloader.runtime.errors import Damage, DataError

log = logging.getLogger("streamloader")

_SKIPS_LOGGED_FREELY = 20
_SKIP_LOG_SECONDS = 30.0
_SKIPS_KEPT = 100
_MOST_SKIPPED = 0.9
_FEWEST_TO_JUDGE = 1000
_FEWEST_IN_AN_EPOCH = 50
_USUAL_EPOCH = 40_000  # where its length is not known
_SKIP_MEMORY = 200_000  # samples; older ones count for less and less

_TRAINER_BOUND_BELOW = 0.05  # of its time spent waiting
_ADVICE = {  # in the order of the stages
    "fetch": "Raise Storage(connections=) and memory, or set Storage(cache_dir=). For a Python "
    "source, raise its workers=.",
    "Filter": "Make it cheaper, or filter the data beforehand.",
    "Map": "Raise its workers=, with processes=True if it is plain Python.",
    "decode": 'Decode on a GPU (device="cuda"), or give the process more cores.',
    "gpu decode": "Raise prefetch. Store as JPEG any images that were left to Pillow.",
    "MapBatch": "Move work that goes sample by sample into a Map with more workers=.",
    "OnDevice": "Make it cheaper, and keep it from waiting for the device.",
    "Normalize": "Without an OnDevice stage before it, sl.Image's own mean and std are faster.",
    "trainer": "The loader keeps up.",
}


class Stats(dict[str, Any]):
    """Plain data, which prints as a table."""

    def __str__(self) -> str:
        storage = self["storage"]
        lines = [
            f"{self['samples']:,} samples in {self['seconds']:.1f} s: "
            f"{self['samples_per_second']:,.0f} samples/s, "
            f"{readable_bytes(self['bytes_per_second'])}/s. "
            f"The trainer waited {self['waited']:.0%} of the time.",
            f"{'stage':<14}{'busy':>9}{'queue':>8}",
        ]
        for name, stage in self["stages"].items():
            queue = "" if stage["queue_fill"] is None else f"{stage['queue_fill']:.0%}"
            lines.append(f"{name:<14}{stage['busy_seconds']:>7.2f} s{queue:>8}".rstrip())
        lines.append(
            f"Skipped {self['skipped']:,}, wraps {self['wraps']:,}, "
            f"retries {storage['retries']:,}, "
            f"from the cache {readable_bytes(storage['cache_hit_bytes'])}."
        )
        if self["left_to_pillow"]:
            lines.append(f"The GPU's kernels left {self['left_to_pillow']:,} images to Pillow.")
        return "\n".join([*lines, f"Bottleneck: {self['bottleneck']}. {self['advice']}"])


class Meter:
    """Stages report from their own threads. The rest is told on the trainer's, at delivery."""

    def __init__(self) -> None:
        self.on_gpu = False
        self.mark: Callable[[str], AbstractContextManager[object]] = contextlib.nullcontext
        self.counts: Counter[str] = Counter()
        self.device_counts: Mapping[str, int] = {}
        self._lock = threading.Lock()
        self._busy: dict[str, float] = {}
        self._fills: dict[str, tuple[float, int]] = {}
        self._seconds = self._waited = self._start_up = 0.0
        self._last_delivery: float | None = None
        self._skips: list[str] = []
        self._skip_logged_at = 0.0
        self._recent_good = self._recent_bad = 0.0

    def busy(self, stage: str, queue_fill: float | None = None) -> AbstractContextManager[None]:
        return _Spell(self, stage, queue_fill)

    def began(self) -> None:
        """Time between loops is nobody's, and the wait for a first batch is counted apart."""
        self._last_delivery = None

    def delivered(self, batches: int, samples: int, size: int) -> None:
        self.counts["batches"] += batches
        self.counts["samples"] += samples
        self.counts["bytes"] += size

    def waited(self, asked_at: float, now: float, queue_fill: float | None) -> None:
        """Until `asked_at`, the time since the last delivery was the trainer's."""
        if self._last_delivery is None:
            self._start_up += now - asked_at
            self._seconds += now - asked_at
        else:
            self._waited += now - asked_at
            self._seconds += now - self._last_delivery
            self.add("trainer", asked_at - self._last_delivery, queue_fill)
        self._last_delivery = now

    def skipped(
        self,
        skips: Sequence[Exception],
        good: int,
        epoch_samples: int | None,
        after_whole_epoch: bool,
    ) -> None:
        """Raises when nearly everything is being skipped. `epoch_samples` are this rank's."""
        for skip in skips:
            self.counts["skipped"] += 1
            self._skips = [*self._skips[1 - _SKIPS_KEPT :], str(skip)]
            count, now = self.counts["skipped"], time.monotonic()
            if count <= _SKIPS_LOGGED_FREELY or now - self._skip_logged_at > _SKIP_LOG_SECONDS:
                self._skip_logged_at = now
                log.warning("Skipped (%d so far): %s", count, skip)
            else:
                log.debug("Skipped (%d so far): %s", count, skip)
        self._recent_good += good
        self._recent_bad += sum(not isinstance(skip, Damage) for skip in skips)
        seen = self._recent_good + self._recent_bad
        # A bad stretch must not stop a run, so the verdict waits for half an epoch.
        enough = min(max(_FEWEST_TO_JUDGE, (epoch_samples or _USUAL_EPOCH) // 2), _SKIP_MEMORY // 2)
        if after_whole_epoch:
            enough = _FEWEST_IN_AN_EPOCH
        if seen >= enough and self._recent_bad > _MOST_SKIPPED * seen:
            raise DataError(
                f"{self._recent_bad / seen:.0%} of the samples are being skipped, so the data or "
                f"the fields are wrong. The last: {self._skips[-1]}"
            )
        if seen > _SKIP_MEMORY:
            self._recent_good, self._recent_bad = self._recent_good / 2, self._recent_bad / 2

    def report(self, storage: Mapping[str, int]) -> Stats:
        with self._lock:
            busy, fills = dict(self._busy), dict(self._fills)
        seconds, steady = self._seconds, self._seconds - self._start_up
        waited = self._waited / steady if steady > 0 else 0.0
        stages = {
            name: {
                "busy_seconds": busy[name],
                "queue_fill": fills[name][0] / fills[name][1] if name in fills else None,
            }
            for name in sorted(busy, key=lambda name: list(_ADVICE).index(_kind(name)))
        }
        bottleneck, advice = self._verdict(busy, waited, steady)
        return Stats(
            batches=self.counts["batches"],
            samples=self.counts["samples"],
            bytes=self.counts["bytes"],
            seconds=seconds,
            start_up_seconds=self._start_up,
            samples_per_second=self.counts["samples"] / seconds if seconds else 0.0,
            bytes_per_second=self.counts["bytes"] / seconds if seconds else 0.0,
            waited=waited,
            stages=stages,
            skipped=self.counts["skipped"],
            last_skips=list(self._skips),
            left_to_pillow=self.device_counts.get("left_to_pillow", 0),
            wraps=self.counts["wraps"],
            storage=dict(storage),
            bottleneck=bottleneck,
            advice=advice,
        )

    def _verdict(self, busy: dict[str, float], waited: float, steady: float) -> tuple[str, str]:
        if steady <= 0:
            return "unknown", "Take some batches first."
        if waited < _TRAINER_BOUND_BELOW:
            return "trainer", _ADVICE["trainer"]
        # Fetching is timed while batches wait for it, and it can only be waited for while the
        # lanes have room. So if it takes most of the time, the lanes are idle for want of data.
        if busy.get("fetch", 0.0) > self._seconds / 2:
            return "fetch", _ADVICE["fetch"]
        name = max((name for name in busy if name != "trainer"), key=busy.__getitem__)
        return name, _ADVICE["gpu decode" if name == "decode" and self.on_gpu else _kind(name)]

    def add(self, stage: str, seconds: float, queue_fill: float | None) -> None:
        with self._lock:
            self._busy[stage] = self._busy.get(stage, 0.0) + seconds
            if queue_fill is not None:
                total, count = self._fills.get(stage, (0.0, 0))
                self._fills[stage] = total + queue_fill, count + 1


class _Spell:
    """A class, since a generator would cost more than some of the work that is timed."""

    __slots__ = ("_fill", "_mark", "_meter", "_stage", "_started")

    def __init__(self, meter: Meter, stage: str, queue_fill: float | None) -> None:
        self._meter, self._stage, self._fill = meter, stage, queue_fill
        self._mark = meter.mark(stage)

    def __enter__(self) -> None:
        self._started = time.perf_counter()
        self._mark.__enter__()

    def __exit__(self, *_: object) -> None:
        self._mark.__exit__(None, None, None)
        self._meter.add(self._stage, time.perf_counter() - self._started, self._fill)


def _kind(stage: str) -> str:
    """Stages are named like "Map(tokenize)"."""
    return stage.partition("(")[0]
