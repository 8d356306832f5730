"""Finds good samples for the slots of bad ones."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from streamloader.fields.column import BatchSlots
from streamloader.order.hashing import key
from streamloader.pipeline.settings import Settings
from streamloader.runtime.errors import DataError
from streamloader.runtime.timer import Timer
from streamloader.samples.table import Faults, Samples
from streamloader.stages.sample_stages import SampleStages

from .batch_builder import BatchBuilder

_FEWEST_SPARES = 16
_SEARCHES = 6  # each at another place in the data, and twice as long as the last

# Blocks. Given a seed and a count, gives samples from outside the order, if the source has any.
FetchSpares = Callable[[int, int], Samples | None]


@dataclass(frozen=True)
class StandIns:
    """What `on_error="skip"` does. Its choices follow from the order alone."""

    settings: Settings
    stages: SampleStages
    timer: Timer
    fetch_spares: FetchSpares

    def replace(
        self,
        builder: BatchBuilder,
        batch: BatchSlots,
        own: Samples,
        following: Samples | None,
        faults: Faults,
        seed: int,
    ) -> None:
        """Fills the slots that have `faults`, or raises. `following` are the next batch's."""
        self._tolerate(faults.values())
        bad = list(faults)
        good = [_without(own, [slot - batch.start for slot in bad])]
        for candidates in self._outsiders(own, following, len(bad), seed):
            while bad and len(candidates):
                tried, candidates = candidates[: len(bad)], candidates[len(bad) :]
                failed = self._fill(builder, bad[: len(tried)], tried)
                good.insert(0, _without(tried, [bad.index(slot) for slot in failed]))
                bad = failed + bad[len(tried) :]
            if not bad:
                return
        twins = Samples.joined(good)
        if not twins or self._fill(builder, bad, twins[np.arange(len(bad)) % len(twins)]):
            raise DataError(
                f'on_error="skip" found no good sample to stand in for this one, so nearly '
                f"all of the data is bad: {next(iter(faults.values()))}"
            )

    def _tolerate(self, faults: Iterable[Exception]) -> None:
        for fault in faults:
            if self.settings.on_error == "raise" or not isinstance(fault, DataError):
                raise fault

    def _fill(self, builder: BatchBuilder, slots: list[int], samples: Samples) -> list[int]:
        """Tries samples in `slots`, and gives those that failed."""
        samples = self.stages.finish(samples)
        with self.timer.busy("decode"):
            faults = builder.fill(np.array(slots), samples)
        self._tolerate(faults.values())
        return sorted(faults)

    def _outsiders(
        self, own: Samples, following: Samples | None, needed: int, seed: int
    ) -> Iterator[Samples]:
        """Samples that are not in the batch: those next in the order, and then others."""
        seen = set(zip(own.url.tolist(), own.key.tolist(), strict=True))

        def unseen(samples: Samples) -> Samples:
            repeats = []
            for row, name in enumerate(zip(samples.url, samples.key, strict=True)):
                repeats += [row] if name in seen else []
                seen.add(name)
            return _without(samples, repeats)

        if following is not None:
            yield unseen(following)
        count = len(own) + 2 * needed + _FEWEST_SPARES
        for attempt in range(_SEARCHES):
            if not (others := self.fetch_spares(key(seed, attempt), count << attempt)):
                return
            yield unseen(self.stages.sift(others)[0] if self.settings.filters else others)


def _without(samples: Samples, rows: list[int]) -> Samples:
    return samples[np.setdiff1d(np.arange(len(samples)), rows)]
