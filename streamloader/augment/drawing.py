"""Draws one image's steps. gpu/augment/kernels/draw.cu makes the same choices on the device."""

import bisect
import itertools
import math
from collections.abc import Iterator

import numpy as np

from streamloader.gpu.augment.records import ERASE_ATTEMPTS, FIRST_DRAW, Kind, Rounding
from streamloader.order.hashing import uniform

from .tree import Chain, Fork, Node, Step

_AT_ONCE = 32


def draw(node: Node, seed: int, width: int, height: int) -> list[Step]:
    """The steps for an image of this size, with each warp's matrix and each box worked out."""
    numbers, steps = _numbers(seed), []
    a, b, d, e, shift = 1.0, 0.0, 0.0, 1.0, [0.0, 0.0]
    for step in _walk(node, numbers):
        kind, v = step
        if kind == Kind.LINEAR:
            a, b = a * v[0] + b * v[2], a * v[1] + b * v[3]
            d, e = d * v[0] + e * v[2], d * v[1] + e * v[3]
        elif kind == Kind.SHIFT:
            pixels = v[1] + v[2] * (height if v[0] else width)
            if v[3] != Rounding.UNROUNDED:
                pixels = int(pixels) if v[3] == Rounding.TRUNCATED else round(pixels)
            shift[int(v[0])] = pixels
        elif kind == Kind.WARP:
            centre_x, centre_y = v[0] + v[2] * width, v[1] + v[2] * height
            x, y = -centre_x - shift[0], -centre_y - shift[1]
            matrix = a, b, a * x + b * y + centre_x, d, e, d * x + e * y + centre_y
            steps.append(Step(kind, (*matrix, *v[6:])))
            a, b, d, e, shift = 1.0, 0.0, 0.0, 1.0, [0.0, 0.0]
        elif kind == Kind.ERASE:
            if box := _box(v, numbers, width, height):
                steps.append(Step(kind, (*box, *v[4:7], v[7] and next(numbers) * 2**53 + 1)))
        else:
            steps.append(step)
    return steps


def _numbers(seed: int) -> Iterator[float]:
    for first in itertools.count(FIRST_DRAW, _AT_ONCE):
        yield from uniform(seed, np.arange(first, first + _AT_ONCE)).tolist()


def _walk(node: Node, numbers: Iterator[float]) -> Iterator[Step]:
    if isinstance(node, Chain):
        for part in node.parts:
            yield from _walk(part, numbers)
    elif isinstance(node, Fork):
        yield from _walk(node.parts[bisect.bisect_right(node.until, next(numbers))], numbers)
    else:
        yield node.steps[int(next(numbers) * len(node.steps))]


def _box(
    erase: tuple[float, ...], numbers: Iterator[float], width: int, height: int
) -> tuple[int, int, int, int] | None:
    """Its left, top, width and height, by the rules of torchvision's RandomErasing."""
    least, most, flattest, log_ratios = erase[:4]
    for _ in range(ERASE_ATTEMPTS):
        area = width * height * (least + next(numbers) * (most - least))
        ratio = flattest * math.exp(next(numbers) * log_ratios)
        down, across = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if down < height and across < width:
            left = int(next(numbers) * (width - across + 1))
            return left, int(next(numbers) * (height - down + 1)), across, down
    return None
