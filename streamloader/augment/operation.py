"""What all operations share, and the checks of their arguments."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from streamloader.runtime import arguments

from . import tree

Range = float | tuple[float, float]


@dataclass(frozen=True)
class Target:
    """What an operation may need to know of its field."""

    channels: int = 3
    dtype: str = "uint8"
    mean: tuple[float, ...] | None = None
    interpolation: str = "bilinear"


@dataclass(frozen=True)
class Operation(ABC):
    """A random change to an image. `p` is the chance that it is made at all."""

    _: KW_ONLY
    p: float = 1.0

    def __post_init__(self) -> None:
        self._set("p", arguments.real("p", self.p))
        if not 0 <= self.p <= 1:
            raise ValueError(f"p is a chance, from 0 to 1, not {self.p}.")

    def chances(self, target: Target) -> tree.Node:
        """All that it can do. Raises if it does not go with the field."""
        return tree.maybe(self.p, self._tree(target))

    @abstractmethod
    def _tree(self, target: Target) -> tree.Node:
        """The same where `p` is 1."""

    def _set(self, name: str, value: object) -> None:
        """Stores an argument in its checked form."""
        object.__setattr__(self, name, value)


@dataclass(frozen=True)
class OneOf(Operation):
    """One of several operations, as torchvision's RandomChoice.

    Args:
        transforms: The operations.
        weights: How likely each is, in any unit. By default they are equally likely.
    """

    transforms: Sequence[Operation]
    weights: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("transforms", listed("transforms", self.transforms))
        if not self.transforms:
            raise ValueError("OneOf needs at least one operation.")
        if self.weights is not None:
            given = arguments.several("weights", self.weights, len(self.transforms))
            self._set("weights", weights := tuple(arguments.real("weights", w) for w in given))
            if min(weights) < 0 or not 0 < sum(weights) < math.inf:
                raise ValueError(f"weights must not be negative or all 0, as {weights} are.")

    def _tree(self, target: Target) -> tree.Node:
        return tree.one_of([part.chances(target) for part in self.transforms], self.weights)


def listed(name: str, given: Any) -> tuple[Operation, ...]:
    """A checked list of operations."""
    if not isinstance(given, list | tuple):
        raise TypeError(f"{name} must be a list, such as [augment.RandAugment()], not {given!r}.")
    for item in given:
        if isinstance(item, type) and issubclass(item, Operation):
            raise TypeError(f"{name} holds the class {item.__name__}. Write {item.__name__}().")
        if not isinstance(item, Operation):
            raise TypeError(
                f"{name} takes the operations of streamloader.augment, not {item!r}. Put other "
                "code in a stage, such as sl.OnDevice."
            )
    return tuple(given)


def ends(given: Any) -> tuple[float, float]:
    """The ends of a range that `checked_range` has stored."""
    low, high = given
    return low, high


def checked_range(
    name: str, given: Any, least: float, most: float, around: float | None = None
) -> tuple[float, float]:
    """The ends of a range. One number is both, or else how far they lie from `around`."""
    low, high = (arguments.real(name, end) for end in arguments.several(name, given, 2))
    if around is not None and not hasattr(given, "__len__"):
        if high < 0:
            raise ValueError(f"{name} must be a pair, or a number that is not negative: {given}.")
        low, high = max(around - high, least), around + high
    if not least <= low <= high <= most:
        raise ValueError(f"{name} must have {least:g} <= low <= high <= {most:g}, not {given!r}.")
    return low, high
