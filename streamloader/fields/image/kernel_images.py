"""Shares a batch's images between the JPEG kernels and Pillow."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamloader.devices.host_pool import HostPool
from streamloader.gpu.device.stream_context import StreamContext
from streamloader.gpu.image.jpeg_batch import JpegBatch
from streamloader.gpu.image.resize import Recipe
from streamloader.gpu.jpeg.records import CROPS, FRAMING
from streamloader.order.hashing import Ints

from . import pillow, pixels
from .opening import pixel_limit
from .options import ImageOptions
from .pillow import Drawn, EncodedImages


class Outcome(NamedTuple):
    drawn: Drawn
    by_pillow: int  # images that the kernels left to it


def decode(
    context: StreamContext, host: HostPool, images: EncodedImages, make_room: Callable[[Ints], Ints]
) -> Outcome:
    """Writes every image to device memory.

    `make_room` is given the images' rows of (width, height), and gives an address for each. Where
    the field has a size, it must not look at them: Pillow may not have said yet.
    """
    field, samples = images.field, images.samples
    addresses, lengths = samples.addresses(field.selector), samples.column(field.selector)[1]
    if headed := list(samples.heads(field.selector)):
        lengths = lengths.copy()
        lengths[headed] = 0  # not whole in memory, so left to Pillow
    batch = JpegBatch(context, addresses, lengths, images.seeds, recipe(field))
    sizes, uncovered = batch.image_sizes, _false(batch.covered)
    sizes[uncovered] = 1
    jobs = pillow.start(host, images, uncovered)
    for picture in pillow.collect(jobs)[0] if field.size is None else ():
        sizes[picture.row] = picture.size
    batch.start(outputs := make_room(sizes))
    undecoded = _false(batch.finish())
    if len(undecoded) > len(uncovered):
        jobs += pillow.start(host, images, np.setdiff1d(undecoded, uncovered))
    pictures, faults = pillow.collect(jobs)
    for picture in pictures:
        if field.size is None and picture.size != tuple(sizes[picture.row]):
            faults[picture.row] = samples.error(picture.row, "its image states two sizes.")
        else:
            sizes[picture.row], batch.orientations[picture.row] = picture.size, picture.orientation
            context.upload(int(outputs[picture.row]), picture.values)
    return Outcome(Drawn(sizes, batch.orientations, faults), len(undecoded))


def recipe(field: ImageOptions) -> Recipe:
    crops = {
        None: "STRETCHED",
        "center": "CENTRE",
        "random": "RANDOM",
        "random_resized": "RANDOM_RESIZED",
    }
    height, width = field.size if isinstance(field.size, tuple) else (0, 0)
    framing = (
        CROPS.index(crops[field.crop] if field.size else "WHOLE"),
        width,
        height,
        field.resize or 0,
        pixels.RADIUS[field.interpolation],
        field.flip,
        *field.scale,
        *field.ratio,
        math.log(field.ratio[1] / field.ratio[0]),
        pixel_limit(),
    )
    return Recipe(
        np.array([framing], FRAMING), pixels.levels(field), field.layout == "NHWC", field.turns
    )


def _false(flags: NDArray[np.bool_]) -> Ints:
    return np.flatnonzero(~flags) if False in flags.tolist() else np.empty(0, np.int64)
