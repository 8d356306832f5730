"""The policies that choose among many operations, with torchvision's magnitudes."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from streamloader.gpu.augment.records import Kind, Rounding
from streamloader.runtime import arguments

from . import learned, tree, warps
from .operation import Target
from .timm import MAX_OPERATIONS, TimmRandAugment
from .warps import Fill, Interpolation, Warping, X, Y

_MAX_BINS = 1000
_ENHANCEMENTS = {
    "brightness": Kind.BRIGHTNESS,
    "color": Kind.SATURATION,
    "contrast": Kind.CONTRAST,
    "sharpness": Kind.SHARPNESS,
}


class _Strongest(NamedTuple):
    """What each operation does in the last bin."""

    shear: float
    shift: float  # a share of the side if it is under 1, or else pixels
    degrees: float
    enhancement: float
    lost_bits: int


_USUAL = _Strongest(0.3, 150 / 331, 30, 0.9, 4)
_WIDE = _Strongest(0.99, 32, 135, 0.99, 6)


@dataclass(frozen=True)
class RandAugment(Warping):
    """torchvision's RandAugment: `num_ops` of 14 operations, at one magnitude.

    Args:
        num_ops: How many operations each image gets.
        magnitude: Their bin, from 0 to `num_magnitude_bins - 1`.
        num_magnitude_bins: How many magnitudes there are.
    """

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("num_ops", arguments.integer("num_ops", self.num_ops, 0, MAX_OPERATIONS))
        self._set("num_magnitude_bins", bins := _checked_bins(self.num_magnitude_bins))
        self._set("magnitude", arguments.integer("magnitude", self.magnitude, 0, bins - 1))

    @staticmethod
    def from_timm(
        config: str,
        *,
        interpolation: Interpolation | None = None,
        fill: Fill | None = None,
        p: float = 1.0,
    ) -> TimmRandAugment:
        """timm's RandAugment, from a string such as `"rand-m9-mstd0.5-inc1"`."""
        return TimmRandAugment(config, interpolation=interpolation, fill=fill, p=p)

    def _tree(self, target: Target) -> tree.Node:
        space = _space(self, target, _USUAL, self.num_magnitude_bins, self.magnitude)
        return tree.Chain([tree.one_of([tree.NOTHING, *space.values()])] * self.num_ops)


@dataclass(frozen=True)
class TrivialAugmentWide(Warping):
    """torchvision's TrivialAugmentWide: one of 14 operations, at any of so many magnitudes."""

    num_magnitude_bins: int = 31

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("num_magnitude_bins", _checked_bins(self.num_magnitude_bins))

    def _tree(self, target: Target) -> tree.Node:
        space = _space(self, target, _WIDE, self.num_magnitude_bins, None)
        return tree.one_of([tree.NOTHING, *space.values()])


@dataclass(frozen=True)
class AutoAugment(Warping):
    """torchvision's AutoAugment: one of 25 pairs of operations that were learned on a dataset."""

    policy: Literal["imagenet", "cifar10", "svhn"] = "imagenet"

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.choice("policy", self.policy, list(learned.POLICIES))

    def _tree(self, target: Target) -> tree.Node:
        invert = {"invert": tree.step(Kind.SOLARIZE, 0)}
        spaces = [_space(self, target, _USUAL, 10, chosen) | invert for chosen in range(10)]
        return tree.one_of(
            [
                tree.Chain([tree.maybe(p, spaces[chosen][name]) for name, p, chosen in pair])
                for pair in learned.pairs(self.policy)
            ]
        )


def _space(
    policy: Warping, target: Target, strongest: _Strongest, bins: int, chosen: int | None
) -> dict[str, tree.Node]:
    """Each operation, in the `chosen` bin or in any."""
    among = range(bins) if chosen is None else [chosen]

    def signed(most: float) -> list[float]:
        return [sign * _linspace(0, most, bins, n) for n in among for sign in (1, -1)]

    def warped(factor: tree.Pick, centre: tuple[float, float] | None = None) -> tree.Node:
        return tree.Chain([factor, warps.warp(policy.interpolation, policy.fill, target, centre)])

    space: dict[str, tree.Node] = {}
    slopes = [math.tan(math.radians(math.degrees(math.atan(m)))) for m in signed(strongest.shear)]
    for axis, name in ((X, "x"), (Y, "y")):
        space[f"shear_{name}"] = warped(warps.shearing(axis, slopes), (0, 0))
        if strongest.shift < 1:
            shift = warps.shift_by_shares(axis, signed(strongest.shift), Rounding.TRUNCATED)
        else:
            shift = warps.shift_by_pixels(axis, signed(strongest.shift))
        space[f"translate_{name}"] = warped(shift)
    space["rotate"] = warped(warps.rotation(signed(strongest.degrees)))
    for name, kind in _ENHANCEMENTS.items():
        space[name] = tree.pick(kind, [1 + m for m in signed(strongest.enhancement)])
    per_bit = np.float32((bins - 1) / strongest.lost_bits)
    space["posterize"] = tree.pick(Kind.POSTERIZE, [round(8 - n / per_bit) for n in among])
    space["solarize"] = tree.pick(Kind.SOLARIZE, [255 * _linspace(1, 0, bins, n) for n in among])
    space["autocontrast"] = tree.step(Kind.AUTOCONTRAST)
    space["equalize"] = tree.step(Kind.EQUALIZE)
    return space


def _linspace(first: float, last: float, count: int, n: int) -> float:
    """An entry of `torch.linspace`, which works in float32 from the nearer end."""
    start, end = np.float32(first), np.float32(last)
    step = float((end - start) / (count - 1))
    exact = float(start) + step * n if n < count // 2 else float(end) - step * (count - 1 - n)
    return float(np.float32(exact))


def _checked_bins(given: int) -> int:
    return arguments.integer("num_magnitude_bins", given, 2, _MAX_BINS)
