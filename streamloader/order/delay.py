"""The last step of every shuffle: each sample waits a random time before it is delivered."""

from dataclasses import dataclass

import numpy as np

from .hashing import Ints, hashed, key, permuted

MAX_WINDOW = 2**24


@dataclass(frozen=True)
class Delay:
    """The delays of one shuffle. Samples arrive in numbered places, and leave by *release key*.

    A release key is the place plus a delay below `window`, scaled so that no two are equal. A
    window of 1 changes nothing.

    Each `run` of places has delays that are evenly spaced round the window, in a random order, so
    that as few neighbours as can be share a batch. The first run is `skew` places short.
    """

    seed: int
    window: int
    run: int = 1
    skew: int = 0

    def release_keys(self, places: Ints) -> Ints:
        if self.window == 1:
            return places
        delays = self._delays(places)
        return (places + delays) * self.window + (self.window - 1 - delays)

    def places(self, release_keys: Ints) -> Ints:
        """The inverse of `release_keys`."""
        return release_keys // self.window + release_keys % self.window - (self.window - 1)

    def horizon(self, arrived: int) -> int:
        """The lowest release key that a place from `arrived` on can have."""
        return arrived * self.window + self.window - 1

    def oldest(self, release_key: int) -> int:
        """The earliest place that can have this release key or a higher one."""
        return max(release_key // self.window - self.window + 1, 0)

    def next_key(self, delivered: int, count: int) -> int:
        """The release key that is next, once `delivered` of `count` samples have gone."""
        if delivered >= count:
            return self.horizon(count + self.window)
        if delivered == 0:
            return 0
        # No sample moves by a window or more, so the rest need not be looked at.
        low = max(delivered - self.window, 0)
        release_keys = self.release_keys(np.arange(low, min(delivered + self.window, count)))
        return int(np.partition(release_keys, delivered - low)[delivered - low])

    def _delays(self, places: Ints) -> Ints:
        if self.run == 1:
            return (hashed(self.seed, places) % np.uint64(self.window)).astype(np.int64)
        # The window is scaled to the range of a uint64, which wraps by itself. Each run is turned
        # round it by a random amount.
        steps = places + self.skew
        runs = steps // self.run
        spots = permuted(key(self.seed, "spots"), self.run, steps - runs * self.run)
        points = hashed(self.seed, runs) + spots.astype(np.uint64) * (2**64 // self.run)
        return ((points >> 32) * self.window >> 32).astype(np.int64)
