"""All that a recipe can do to an image, as a tree of chances with steps for leaves.

Whatever takes more than plain arithmetic is worked out here, once. Drawing is then a matter of
picking, which the host and the device do alike.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streamloader.gpu.augment.records import Kind

RANGE_VALUES = 4096


class Step(NamedTuple):
    """One thing to do. gpu/augment/kernels/records.cuh tells of each kind's values."""

    kind: Kind
    values: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Pick:
    """One of some steps of one kind, each as likely as the next."""

    steps: Sequence[Step]


@dataclass(frozen=True, eq=False)
class Chain:
    """All of its parts, in order."""

    parts: Sequence["Node"]


@dataclass(frozen=True, eq=False)
class Fork:
    """The first of its parts whose entry of `until` is above a random number."""

    parts: Sequence["Node"]
    until: Sequence[float]


Node = Pick | Chain | Fork

NOTHING = Chain(())


def step(kind: Kind, *values: float) -> Pick:
    return Pick([Step(kind, values)])


def pick(kind: Kind, values: Iterable[float], *more: float) -> Pick:
    """A step whose first value is any of `values`."""
    return Pick([Step(kind, (value, *more)) for value in values])


def one_of(parts: Sequence[Node], weights: Sequence[float] | None = None) -> Fork:
    sums = list(itertools.accumulate(weights or [1.0] * len(parts)))
    return Fork(parts, [so_far / sums[-1] for so_far in sums])


def maybe(chance: float, node: Node) -> Node:
    return node if chance >= 1 else Fork((node, NOTHING), (chance, 1.0)) if chance > 0 else NOTHING


def spread(low: float, high: float, count: int = RANGE_VALUES) -> list[float]:
    """The values that stand for a range: the middles of its `count` equal parts."""
    return [low] if low == high else [low + (high - low) * (n + 0.5) / count for n in range(count)]


def picks(node: Node) -> Iterator[Pick]:
    if isinstance(node, Pick):
        yield node
    else:
        for part in node.parts:
            yield from picks(part)


def kinds(node: Node) -> set[Kind]:
    return {leaf.steps[0].kind for leaf in picks(node)}


def most_steps(node: Node) -> int:
    if isinstance(node, Pick):
        return int(node.steps[0].kind not in (Kind.LINEAR, Kind.SHIFT))
    counts = map(most_steps, node.parts)
    return sum(counts) if isinstance(node, Chain) else max(counts)
