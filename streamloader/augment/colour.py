"""The operations that change each pixel by itself."""

import itertools
from dataclasses import dataclass

from streamloader.gpu.augment.records import Kind
from streamloader.runtime import arguments

from . import tree
from .operation import Operation, Range, Target, checked_range, ends

MAX_FACTOR = 255.0  # which takes a difference of one level as far as any can go

_FACTORS = {"brightness": Kind.BRIGHTNESS, "contrast": Kind.CONTRAST, "saturation": Kind.SATURATION}


@dataclass(frozen=True)
class ColorJitter(Operation):
    """Changes brightness, contrast, saturation and hue, in a random order.

    Args:
        brightness: A range of factors. One number `x` means `(1 - x, 1 + x)`.
        contrast: The same.
        saturation: The same.
        hue: A range of turns, from -0.5 to 0.5. One number `x` means `(-x, x)`.
    """

    brightness: Range | None = None
    contrast: Range | None = None
    saturation: Range | None = None
    hue: Range | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in (*_FACTORS, "hue"):
            least, most, plain = (-0.5, 0.5, 0) if name == "hue" else (0, MAX_FACTOR, 1)
            if (given := getattr(self, name)) is not None:
                span = checked_range(name, given, least, most, around=plain)
                self._set(name, None if span == (plain, plain) else span)

    def _tree(self, target: Target) -> tree.Node:
        parts = [
            tree.pick(kind, tree.spread(*span))
            for name, kind in _FACTORS.items()
            if (span := getattr(self, name))
        ]
        if self.hue:
            parts.append(tree.pick(Kind.HUE, [int(x * 255) for x in tree.spread(*ends(self.hue))]))
        return tree.one_of([tree.Chain(order) for order in itertools.permutations(parts)])


@dataclass(frozen=True)
class Grayscale(Operation):
    """Makes the image grey, and keeps its number of channels."""

    def _tree(self, target: Target) -> tree.Node:
        return tree.step(Kind.SATURATION, 0)


@dataclass(frozen=True)
class Solarize(Operation):
    """Inverts the levels at or above `threshold`, which is a level up to 256, or a range."""

    threshold: Range = 128

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("threshold", span := checked_range("threshold", self.threshold, 0, 256))
        if 0 < span[1] < 1:
            raise ValueError(f"threshold is a level from 0 to 256, so multiply {span[1]} by 256.")

    def _tree(self, target: Target) -> tree.Node:
        return tree.pick(Kind.SOLARIZE, tree.spread(*ends(self.threshold)))


@dataclass(frozen=True)
class Posterize(Operation):
    """Keeps the top `bits` of each level: 1 to 8, or a range that includes both its ends."""

    bits: int | tuple[int, int]

    def __post_init__(self) -> None:
        super().__post_init__()
        span = [arguments.integer("bits", n, 1, 8) for n in arguments.several("bits", self.bits, 2)]
        checked_range("bits", span, 1, 8)
        self._set("bits", tuple(span))

    def _tree(self, target: Target) -> tree.Node:
        low, high = map(int, ends(self.bits))
        return tree.pick(Kind.POSTERIZE, range(low, high + 1))


@dataclass(frozen=True)
class Equalize(Operation):
    """Flattens the histogram of each channel."""

    def _tree(self, target: Target) -> tree.Node:
        return tree.step(Kind.EQUALIZE)


@dataclass(frozen=True)
class Autocontrast(Operation):
    """Stretches each channel until it runs from 0 to 255."""

    def _tree(self, target: Target) -> tree.Node:
        return tree.step(Kind.AUTOCONTRAST)


@dataclass(frozen=True)
class Invert(Operation):
    """Takes each level from 255."""

    def _tree(self, target: Target) -> tree.Node:
        return tree.step(Kind.SOLARIZE, 0)
