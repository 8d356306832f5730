"""Several datasets as one."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

from streamloader.runtime import arguments

from .choosing.rules import Rule
from .dataset import Dataset, Leaf

MAX_DEPTH = 32
MAX_PARTS = 100_000


@dataclass(frozen=True, eq=False)
class Mix(Dataset):
    """What `mix` makes."""

    weights: tuple[tuple[Dataset, float], ...]

    @functools.cached_property
    def depth(self) -> int:
        return 1 + max(part.depth if isinstance(part, Mix) else 0 for part, _ in self.weights)

    @functools.cached_property
    def size(self) -> int:
        """Its datasets, each counted as often as it occurs."""
        return sum(part.size if isinstance(part, Mix) else 1 for part, _ in self.weights)

    def _parts(self) -> list[tuple[Leaf, float]]:
        total = sum(weight for _, weight in self.weights)
        shares: dict[Leaf, float] = {}
        for dataset, weight in self.weights:
            for leaf, share in dataset._parts() if weight else ():
                shares[leaf] = shares.get(leaf, 0.0) + share * weight / total
        return [(leaf, _exact(share)) for leaf, share in shares.items()]

    def _narrowed(self, rule: Rule, made: dict[Leaf, Dataset]) -> Dataset:
        return replace(self, weights=tuple((d._narrowed(rule, made), w) for d, w in self.weights))


def _exact(share: float) -> float:
    """Undoes rounding, which would break ties in the order one way for 1:7, another for 0.1:0.7."""
    simple = float(Fraction(share).limit_denominator(10**6))
    return simple if math.isclose(simple, share, rel_tol=1e-14) else share


def mix(weights: Mapping[Dataset, float]) -> Dataset:
    """Draws from several datasets, each in proportion to its weight.

    The shares hold in every batch, to within a sample or two. A dataset that runs out begins
    again with a new shuffle. An epoch is as long as all of them together.

    All ranks draw from a dataset in the same steps, so one that gives less than a sample to a batch
    comes in bursts. The datasets share `shuffle_window` by weight.

    Args:
        weights: Shares of the samples, on any scale. A weight of 0 leaves a dataset out.
    """
    if not isinstance(weights, Mapping) or not all(isinstance(key, Dataset) for key in weights):
        raise TypeError("mix takes a dict from datasets to weights: {sl.shards(...): 0.7, ...}.")
    pairs = tuple((data, arguments.real("A weight", weight)) for data, weight in weights.items())
    if not any(weight for _, weight in pairs) or min(weight for _, weight in pairs) < 0:
        raise ValueError("No weight can be negative, and at least one must be positive.")
    mixed = Mix(pairs)
    if mixed.depth > MAX_DEPTH or mixed.size > MAX_PARTS:
        raise ValueError(
            f"Mixes can nest {MAX_DEPTH} deep and name datasets {MAX_PARTS:,} times in all, and "
            f"this takes {mixed.depth} and {mixed.size:,}. Make one mix, with each dataset once."
        )
    return mixed
