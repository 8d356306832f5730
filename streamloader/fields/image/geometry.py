"""Each image's crop, resize and flip, by torchvision's rules.

gpu/image/kernels/frame.cu makes the same choices on the device.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamloader.order.hashing import Hashes, Ints, hashed, key, uniform
from streamloader.samples.gil import in_gil_chunks

from .options import ImageOptions

_ATTEMPTS = 10
# What each of a sample's random numbers is for.
_FLIP, _PLACE = 0, slice(1, 3)
_AREAS, _RATIOS = slice(3, 3 + _ATTEMPTS), slice(3 + _ATTEMPTS, 3 + 2 * _ATTEMPTS)

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Views:
    """For each picture: a crop, a resize, a window (black where it overhangs) and a flip.

    Pairs are rows of (x, y).
    """

    original: Ints
    crop_start: Ints
    crop_length: Ints
    resized: Ints
    window_start: Ints
    window_length: Ints
    flip: NDArray[np.bool_]


def field_seeds(seeds: Hashes, name: str) -> Hashes:
    """Each sample's seed for one field, so that two fields over a member are two views of it."""
    return in_gil_chunks(functools.partial(hashed, key("field", name)), seeds)


def views(field: ImageOptions, sizes: Ints, seeds: Hashes) -> Views:
    """The framing of pictures whose `sizes` are rows of (width, height)."""
    draws = uniform(seeds[:, None], np.arange(_RATIOS.stop))
    flip = draws[:, _FLIP] < field.flip
    origin = np.zeros_like(sizes)
    if not isinstance(field.size, tuple):
        return Views(sizes, origin, sizes, sizes, origin, sizes, flip)
    output = origin + field.size[::-1]
    if field.crop is None:
        return Views(sizes, origin, sizes, output, origin, output, flip)
    if field.crop == "random_resized":
        return Views(sizes, *_random_box(field, sizes, draws), output, origin, output, flip)

    target = output if field.resize is None else np.full_like(sizes, field.resize)
    resized = _covering(sizes, target)
    spare = resized - output
    if field.crop == "random":
        inside = _anywhere(spare, draws)
    else:
        inside = np.rint(spare / 2).astype(np.int64)
    return Views(
        sizes, origin, sizes, resized, np.where(spare < 0, -(-spare // 2), inside), output, flip
    )


def _covering(sizes: Ints, target: Ints) -> Ints:
    """Keeps the shape, meets `target` along one axis, and is at least as long along the other."""
    return np.maximum(target, target[:, ::-1] * sizes // sizes[:, ::-1])


def _anywhere(spare: Ints, draws: Floats) -> Ints:
    return (draws[:, _PLACE] * (spare + 1)).astype(np.int64)


def _random_box(field: ImageOptions, sizes: Ints, draws: Floats) -> tuple[Ints, Ints]:
    (least, most), (narrowest, widest) = field.scale, field.ratio
    width, height = sizes[:, :1], sizes[:, 1:]
    area = width * height * (least + draws[:, _AREAS] * (most - least))
    ratio = narrowest * np.exp(draws[:, _RATIOS] * math.log(widest / narrowest))
    across, down = np.rint(np.sqrt(area * ratio)), np.rint(np.sqrt(area / ratio))
    fits = (across > 0) & (across <= width) & (down > 0) & (down <= height)
    first = np.arange(len(sizes)), fits.argmax(axis=1)
    box = np.array([across[first], down[first]], np.int64).T
    start = _anywhere(sizes - box, draws)

    missed = ~fits[first]
    if missed.any():
        # The largest central box of an allowed shape.
        whole = sizes[missed]
        allowed = np.rint(np.array([whole[:, 1] * widest, whole[:, 0] / narrowest]).T)
        box[missed] = np.maximum(np.minimum(whole, allowed), 1)
        start[missed] = (whole - box[missed]) // 2
    return start, box
