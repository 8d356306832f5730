"""Takes steps with Pillow: the CPU path, and the reference for the kernels."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from streamloader.gpu.augment.records import NOISE_BITS, Kind
from streamloader.order.hashing import hashed

from . import erase
from .tree import Step

_FILTERS = Image.Resampling.NEAREST, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC


def augmented(picture: Image.Image, steps: Iterable[Step]) -> Image.Image:
    """An RGB or grey picture after the steps that come before normalisation."""
    for kind, values in steps:
        if kind != Kind.ERASE:
            picture = _STEPS[kind](picture, *values)
    return picture


def erase_boxes(planes: NDArray[Any], steps: Iterable[Step], dtype: str) -> None:
    """Takes the other steps, on normalised values of (channels, height, width)."""
    for kind, values in steps:
        if kind == Kind.ERASE:
            left, top, width, height, *plain, seed = map(int, values)
            box = erase.bits(planes)[:, top : top + height, left : left + width]
            if seed:
                draws = hashed(seed, np.arange(box.size)) >> np.uint64(64 - NOISE_BITS)
                box[...] = erase.noise(dtype)[draws].reshape(box.shape)
            else:
                box[...] = np.reshape(plain[: len(box)], (-1, 1, 1))


def warp_labels(labels: NDArray[Any], matrices: Iterable[tuple[float, ...]], fill: int) -> None:
    """Moves labels of (height, width) in place, each from the nearest pixel."""
    for matrix in matrices:
        places = Image.fromarray(np.arange(labels.size, dtype=np.int32).reshape(labels.shape))
        moved = places.transform(places.size, Image.Transform.AFFINE, matrix, fillcolor=-1)
        labels[...] = np.append(labels, labels.dtype.type(fill))[np.asarray(moved)]


def _warp(picture: Image.Image, *values: float) -> Image.Image:
    radius, colour = map(int, values[6:])
    fill = tuple(colour.to_bytes(3, "little")[: len(picture.mode)])
    return picture.transform(
        picture.size, Image.Transform.AFFINE, values[:6], _FILTERS[radius], fillcolor=fill
    )


def _hue(picture: Image.Image, shift: int) -> Image.Image:
    if picture.mode == "L":
        return picture
    turned = [(level + shift) % 256 for level in range(256)]
    return picture.convert("HSV").point([*turned, *range(256), *range(256)]).convert("RGB")


def _kernel_blur(picture: Image.Image, sigma: float, size: int) -> Image.Image:
    """With weights of 16 bits, and 8 bits between the two passes. Pillow has no such filter."""
    bell = [math.exp(-0.5 * (by / sigma) * (by / sigma)) for by in range(1, size // 2 + 1)]
    total = 1.0
    for height in bell:
        total += 2 * height
    side = [round(height / total * 2**16) for height in bell]
    weights = [*side[::-1], 2**16 - 2 * sum(side), *side]
    levels = np.asarray(picture)
    for _ in range(2):
        levels = levels.swapaxes(0, 1)
        rows = np.pad(np.arange(len(levels)), len(side), "reflect")
        padded, sums = levels[rows].astype(np.int32, "C"), np.full(levels.shape, 2**15, np.int32)
        for first, weight in enumerate(weights):
            if weight:
                sums += weight * padded[first : first + len(levels)]
        levels = (sums >> 16).astype(np.uint8)
    return Image.fromarray(levels)


def _mapped(picture: Image.Image, change: Callable[[int], int]) -> Image.Image:
    return picture.point(list(map(change, range(256))) * len(picture.mode))


_STEPS: dict[Kind, Callable[..., Image.Image]] = {
    Kind.WARP: _warp,
    Kind.BRIGHTNESS: lambda picture, factor: ImageEnhance.Brightness(picture).enhance(factor),
    Kind.CONTRAST: lambda picture, factor: ImageEnhance.Contrast(picture).enhance(factor),
    Kind.SATURATION: lambda picture, factor: ImageEnhance.Color(picture).enhance(factor),
    Kind.HUE: _hue,
    Kind.SHARPNESS: lambda picture, factor: ImageEnhance.Sharpness(picture).enhance(factor),
    Kind.BOX_BLUR: lambda picture, sigma: picture.filter(ImageFilter.GaussianBlur(sigma)),
    Kind.KERNEL_BLUR: _kernel_blur,
    Kind.SOLARIZE: ImageOps.solarize,
    Kind.SOLARIZE_ADD: lambda picture, n: _mapped(picture, lambda x: x + n if x < 128 else x),
    Kind.POSTERIZE: lambda picture, bits: _mapped(picture, lambda x: x & 0xFF00 >> bits),
    Kind.AUTOCONTRAST: ImageOps.autocontrast,
    Kind.EQUALIZE: ImageOps.equalize,
}
