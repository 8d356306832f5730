"""The operations that move pixels. Each draws the factors of a matrix, and then warps once."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from streamloader.gpu.augment.records import Kind, Rounding
from streamloader.runtime import arguments

from . import tree
from .operation import Operation, Range, Target, checked_range, ends

Interpolation = Literal["nearest", "bilinear", "bicubic"]
Fill = int | Sequence[int]

INTERPOLATIONS = "nearest", "bilinear", "bicubic"  # by their radii
X, Y = 0, 1

_MAX_SHEAR = 89
_SCALES = 0.001, 1000


@dataclass(frozen=True)
class Warping(Operation):
    """An operation that may move pixels. `fill` is the level or colour of what it uncovers."""

    _: KW_ONLY
    interpolation: Interpolation = "nearest"
    fill: Fill = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.choice("interpolation", self.interpolation, INTERPOLATIONS)
        self._set("fill", checked_fill(self.fill))


@dataclass(frozen=True)
class Rotate(Warping):
    """Turns the image anticlockwise, as Pillow's `rotate` and torchvision's RandomRotation do.

    Args:
        degrees: A range. One number `x` means `(-x, x)`.
        center: The (x, y) to turn about, in pixels. By default it is the middle.
    """

    degrees: Range
    _: KW_ONLY
    center: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("degrees", checked_range("degrees", self.degrees, -360, 360, around=0))
        self._set("center", _checked_pair("center", self.center))

    def _tree(self, target: Target) -> tree.Node:
        turn = rotation(tree.spread(*ends(self.degrees)))
        return tree.Chain([turn, warp(self.interpolation, self.fill, target, self.center)])


@dataclass(frozen=True)
class Affine(Warping):
    """Turns, moves, scales and shears the image in one go, as torchvision's RandomAffine.

    Args:
        degrees: A range of clockwise turns. One number `x` means `(-x, x)`.
        translate: The greatest move across and down, as shares of the width and the height.
        scale: A range of factors.
        shear: A range of degrees along x, as for `degrees`. Four numbers add a range along y.
        center: The (x, y) that stays in place, in pixels. By default it is the middle.
    """

    degrees: Range = 0
    translate: tuple[float, float] | None = None
    scale: Range | None = None
    shear: float | Sequence[float] | None = None
    _: KW_ONLY
    center: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("degrees", checked_range("degrees", self.degrees, -360, 360, around=0))
        self._set("center", _checked_pair("center", self.center))
        self._set("translate", _checked_pair("translate", self.translate))
        if not all(0 <= share <= 1 for share in self.translate or ()):
            raise ValueError(f"translate is shares of the sides, 0 to 1, not {self.translate}.")
        if self.scale is not None:
            self._set("scale", checked_range("scale", self.scale, *_SCALES))
        if (shear := self.shear) is not None:
            given = [shear[:2], shear[2:]] if isinstance(shear, Sequence) and shear[2:] else [shear]
            spans = [checked_range("shear", x, -_MAX_SHEAR, _MAX_SHEAR, around=0) for x in given]
            self._set("shear", sum(spans, ()))

    def _tree(self, target: Target) -> tree.Node:
        parts, shears = [], self.shear if isinstance(self.shear, tuple) else ()
        for axis in range(len(shears) // 2):
            angles = tree.spread(*shears[2 * axis : 2 * axis + 2])
            parts.append(shearing(axis, [math.tan(math.radians(angle)) for angle in angles]))
        turns = map(math.radians, tree.spread(*ends(self.degrees)))
        parts.append(_linear((math.cos(t), math.sin(t), -math.sin(t), math.cos(t)) for t in turns))
        if self.scale is not None:
            parts.append(_linear((1 / s, 0, 0, 1 / s) for s in tree.spread(*ends(self.scale))))
        for axis, most in enumerate(self.translate or ()):
            parts.append(shift_by_shares(axis, tree.spread(-most, most), Rounding.ROUNDED))
        return tree.Chain([*parts, warp(self.interpolation, self.fill, target, self.center)])


def rotation(degrees: Iterable[float]) -> tree.Pick:
    """With the roundings of Pillow's `rotate`."""
    turns = [-math.radians(angle % 360.0) for angle in degrees]
    pairs = [(round(math.cos(turn), 15), round(math.sin(turn), 15)) for turn in turns]
    return _linear((cos, sin, -sin, cos) for cos, sin in pairs)


def shearing(axis: int, slopes: Iterable[float]) -> tree.Pick:
    return _linear((1, slope, 0, 1) if axis == X else (1, 0, slope, 1) for slope in slopes)


def shift_by_shares(axis: int, shares: Iterable[float], rounding: Rounding) -> tree.Pick:
    return tree.Pick([tree.Step(Kind.SHIFT, (axis, 0, share, rounding)) for share in shares])


def shift_by_pixels(axis: int, pixels: Iterable[float]) -> tree.Pick:
    return tree.Pick([tree.Step(Kind.SHIFT, (axis, n, 0, Rounding.TRUNCATED)) for n in pixels])


def warp(
    interpolation: str, fill: Fill, target: Target, centre: tuple[float, float] | None = None
) -> tree.Pick:
    """The step that moves the pixels, by the factors and shifts that were drawn before it."""
    red, green, blue = arguments.several("fill", fill, 3)
    if target.channels == 1:
        red = green = blue = (19595 * red + 38470 * green + 7471 * blue + 32768) >> 16
    about = (0, 0, 0.5) if centre is None else (*centre, 0)
    radius = INTERPOLATIONS.index(interpolation)
    return tree.step(Kind.WARP, *about, 0, 0, 0, radius, red | green << 8 | blue << 16)


def checked_fill(given: Any) -> Fill:
    colour = [arguments.integer("fill", v, 0, 255) for v in arguments.several("fill", given, 3)]
    return colour[0] if len(set(colour)) == 1 else tuple(colour)


def _linear(matrices: Iterable[tuple[float, ...]]) -> tree.Pick:
    return tree.Pick([tree.Step(Kind.LINEAR, matrix) for matrix in matrices])


def _checked_pair(name: str, given: Any) -> tuple[float, ...] | None:
    if given is None:
        return None
    return tuple(arguments.real(name, value) for value in arguments.several(name, given, 2))
