"""The ways to choose samples: by a list of keys, by a share of a split, or as was saved."""

import math
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from streamloader.order.hashing import key, uniform
from streamloader.runtime import arguments
from streamloader.sources.given_urls import GivenLocation
from streamloader.sources.key_runs import Keys
from streamloader.storage.urls import scheme

from .bitmap import Mask
from .key_list import KeyList, hashes


@dataclass(frozen=True)
class Part:
    """One part of a split."""

    weights: tuple[float, ...]
    seed: int
    number: int

    def among(self, keys: Keys, earlier_splits: int) -> Mask:
        """Which keys are in it. A split of a part draws anew, even with the same seed."""
        draws = uniform(hashes(keys, key(self.seed, "split", earlier_splits)), np.zeros(1, int))
        total = math.fsum(self.weights)
        low, high = (math.fsum(self.weights[: self.number + n]) / total for n in (0, 1))
        return (low <= draws) & (draws < high)


Rule = KeyList | Part | GivenLocation  # the last is where a selection was saved


def selecting(keys: Any) -> Rule:
    """The rule of `Dataset.select`."""
    if isinstance(keys, bytes):
        raise TypeError("select takes a list of keys. For one key, pass a list of one.")
    return location(keys) if isinstance(keys, str | PathLike) else KeyList.of(keys)


def splitting(weights: Iterable[float], seed: int) -> list[Part]:
    """The rules of `Dataset.split`."""
    if not isinstance(weights, Iterable) or isinstance(weights, str | bytes | Mapping | Set):
        raise TypeError("split takes a list of weights, such as [0.99, 0.01].")
    shares = tuple(arguments.real("A weight", weight) for weight in weights)
    if len(shares) < 2 or min(shares) <= 0:
        raise ValueError("split takes two or more positive weights, such as [0.99, 0.01].")
    seed = arguments.integer("seed", seed, 0, 2**64 - 1)
    return [Part(shares, seed, number) for number in range(len(shares))]


def location(url: str | PathLike[str]) -> GivenLocation:
    place = GivenLocation.at(url)
    if scheme(place.url) == "pipe":
        raise ValueError("A selection is saved at a path or URL, not by a pipe: command.")
    return place
