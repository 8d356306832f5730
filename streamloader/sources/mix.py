"""Several datasets as one."""

import bisect
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from streamloader.order.schedule import Schedule
from streamloader.runtime import arguments

from .choosing.rules import Rule
from .dataset import Dataset, Leaf

MAX_DEPTH = 32
MAX_PARTS = 100_000
MAX_SCHEDULED = 100_000  # points of all schedules, times datasets
_LAST_POINT = 2**50

# A number, or the number at each of some counts of samples, in rising order.
Weight = float | tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class Recipe:
    """What a loader draws from: the plain datasets, and what its mix says of them."""

    leaves: tuple[Leaf, ...]
    schedule: Schedule
    names: tuple[str, ...] | None = None
    allows_changes: bool = False

    @classmethod
    def of(cls, dataset: Dataset) -> "Recipe":
        if isinstance(dataset, Mix):
            return dataset.recipe
        assert isinstance(dataset, Leaf)
        return cls((dataset,), Schedule.constant(1.0))

    @property
    def is_mix(self) -> bool:
        """Whether it has several datasets, or may come to."""
        return len(self.leaves) > 1 or self.allows_changes

    @functools.cached_property
    def fractions(self) -> list[float]:
        """How the datasets share the batches: by their largest shares."""
        peaks = self.schedule.peaks
        total = 1.0 if len(self.schedule.points) == 1 else math.fsum(peaks)
        return [peak / total for peak in peaks]

    @functools.cached_property
    def window_fractions(self) -> list[float]:
        """How they share the shuffle window. A run keeps those, whatever weights it comes to have.

        So each counts for at least half of an even share, and still mixes if its weight grows.
        """
        least = 1 / (2 * len(self.leaves))
        if min(self.fractions) >= least:
            return self.fractions
        raised = [max(fraction, least) for fraction in self.fractions]
        total = math.fsum(raised)
        return [fraction / total for fraction in raised]


@dataclass(frozen=True, eq=False)
class Mix(Dataset):
    """What `mix` makes."""

    weights: tuple[tuple[Dataset, Weight], ...]
    names: tuple[str, ...] | None = None
    allow_changes: bool = False

    @functools.cached_property
    def depth(self) -> int:
        return 1 + max(part.depth if isinstance(part, Mix) else 0 for part, _ in self.weights)

    @functools.cached_property
    def size(self) -> int:
        """Its datasets, each counted as often as it occurs."""
        return sum(part.size if isinstance(part, Mix) else 1 for part, _ in self.weights)

    @functools.cached_property
    def points(self) -> tuple[int, ...]:
        """Those of its schedules, and of the schedules within it."""
        points = {0}
        for part, weight in self.weights:
            points.update(part.points if isinstance(part, Mix) else ())
            points.update(dict(weight) if isinstance(weight, tuple) else ())
        return tuple(sorted(points))

    @functools.cached_property
    def recipe(self) -> Recipe:
        tables = [self._shares(point, self.allow_changes) for point in self.points]
        leaves = tuple(tables[0])
        schedule = Schedule(self.points, tuple(tuple(table.values()) for table in tables))
        if len(set(schedule.shares)) == 1:
            schedule = Schedule.constant(*schedule.shares[0])
        return Recipe(leaves, schedule, self._names_of(leaves), self.allow_changes)

    def _parts(self) -> list[tuple[Leaf, float]]:
        return list(zip(self.recipe.leaves, self.recipe.fractions, strict=True))

    def _narrowed(self, rule: Rule, made: dict[Leaf, Dataset]) -> Dataset:
        return replace(self, weights=tuple((d._narrowed(rule, made), w) for d, w in self.weights))

    def _shares(self, point: int, keeps_unused: bool) -> dict[Leaf, float]:
        """Each plain dataset's share there. Which it names, and in what order, never changes."""
        now = [_at(weight, point) for _, weight in self.weights]
        total = sum(now)
        shares: dict[Leaf, float] = {}
        for (dataset, weight), value in zip(self.weights, now, strict=True):
            if keeps_unused or any(_values(weight)):
                for leaf, share in _shares_in(dataset, point, keeps_unused).items():
                    shares[leaf] = shares.get(leaf, 0.0) + share * value / total
        return {leaf: _exact(share) for leaf, share in shares.items()}

    def _names_of(self, leaves: Sequence[Leaf]) -> tuple[str, ...] | None:
        if self.names is None:
            return None
        found: dict[Leaf, str] = {}
        for (dataset, weight), name in zip(self.weights, self.names, strict=True):
            is_used = self.allow_changes or any(_values(weight))
            for leaf in _shares_in(dataset, 0, self.allow_changes) if is_used else ():
                if found.setdefault(leaf, name) != name:
                    raise ValueError(
                        f"One dataset is in both {found[leaf]!r} and {name!r}, and is read as one, "
                        "so it can have only one name. Name it once, with the sum of its weights."
                    )
        return tuple(found[leaf] for leaf in leaves)


def _shares_in(dataset: Dataset, point: int, keeps_unused: bool) -> dict[Leaf, float]:
    if isinstance(dataset, Mix):
        return dataset._shares(point, keeps_unused)
    return dict(dataset._parts())


def _values(weight: Weight) -> Iterable[float]:
    return dict(weight).values() if isinstance(weight, tuple) else [weight]


def _at(weight: Weight, point: int) -> float:
    if not isinstance(weight, tuple):
        return weight
    after = bisect.bisect_right(weight, (point, math.inf))
    if after in (0, len(weight)):
        return weight[max(after - 1, 0)][1]
    (start, first), (stop, last) = weight[after - 1 : after + 1]
    return first + (last - first) * ((point - start) / (stop - start))


def _exact(share: float) -> float:
    """Undoes rounding, which would break ties in the order one way for 1:7, another for 0.1:0.7."""
    simple = float(Fraction(share).limit_denominator(10**6))
    return simple if math.isclose(simple, share, rel_tol=1e-14) else share


def mix(
    weights: Mapping[Dataset, float | Mapping[int, float]],
    *,
    names: Sequence[str] | None = None,
    allow_changes: bool = False,
) -> Dataset:
    """Draws from several datasets, each in proportion to its weight.

    The shares hold in every batch, to within a sample or two, and ranks take turns at a dataset
    that gives less. One that runs out begins again with a new shuffle. An epoch is as long as all
    of them together. The datasets share `shuffle_window` by weight, and a small one gets more.

    Args:
        weights: Shares of the samples, on any scale. A weight of 0 leaves a dataset out. A schedule
            such as `{0: 0.1, 1_000_000: 0.5}` gives the weight after so many samples, of all ranks
            and epochs. The shares go in straight lines between those points.
        names: One for each dataset, which its samples get as `__source__`.
        allow_changes: Loads a state that has other weights or other datasets. Each dataset goes on
            where it was, and one with a weight of 0 keeps its place.
    """
    if not isinstance(weights, Mapping) or not all(isinstance(key, Dataset) for key in weights):
        raise TypeError("mix takes a dict from datasets to weights: {sl.shards(...): 0.7, ...}.")
    arguments.choice("allow_changes", allow_changes, (True, False))
    pairs = tuple((data, _weight(weight)) for data, weight in weights.items())
    values = [value for _, weight in pairs for value in _values(weight)]
    if not any(values) or min(values) < 0:
        raise ValueError("No weight can be negative, and at least one must be positive.")
    if any(isinstance(data, Mix) and (data.names or data.allow_changes) for data in weights):
        raise ValueError("names and allow_changes are for the outermost mix. Pass them to that.")
    mixed = Mix(pairs, _names(names, len(pairs)), allow_changes)
    _check_limits(mixed)
    for point in mixed.points:
        if not any(_at(weight, point) for _, weight in pairs):
            raise ValueError(f"After {point:,} samples every weight is 0. Keep one positive.")
    if names is not None:
        mixed._names_of(())
    return mixed


def _weight(given: object) -> Weight:
    if not isinstance(given, Mapping):
        return arguments.real("A weight", given)
    if not given:
        raise ValueError("A schedule needs a weight, as in {0: 0.1, 1_000_000: 0.5}.")
    points = ((_point(point), arguments.real("A weight", value)) for point, value in given.items())
    return tuple(sorted(points))


def _point(given: object) -> int:
    whole = int(given) if isinstance(given, float) and given.is_integer() else given  # as 1e6
    return arguments.integer("A schedule's count of samples", whole, 0, _LAST_POINT)


def _names(given: object, count: int) -> tuple[str, ...] | None:
    if given is None:
        return None
    if not isinstance(given, list | tuple) or not all(isinstance(name, str) for name in given):
        raise TypeError('names must be a list like ["web", "books"], in the order of the datasets.')
    if len(given) != count:
        raise ValueError(f"The mix has {count:,} datasets, and names has {len(given):,}.")
    return tuple(given)


def _check_limits(mixed: Mix) -> None:
    if mixed.depth > MAX_DEPTH or mixed.size > MAX_PARTS:
        raise ValueError(
            f"Mixes can nest {MAX_DEPTH} deep and name datasets {MAX_PARTS:,} times in all, and "
            f"this takes {mixed.depth} and {mixed.size:,}. Make one mix, with each dataset once."
        )
    if len(mixed.points) * mixed.size > MAX_SCHEDULED:
        raise ValueError(
            f"The schedules have {len(mixed.points):,} points for {mixed.size:,} datasets, and "
            f"their product can be at most {MAX_SCHEDULED:,}. Use fewer points."
        )
