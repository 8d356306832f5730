"""Shares a batch's images between the JPEG kernels and Pillow."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..fields import selector
from ..gpu.jpeg import JpegBatch, Lane, Rendering
from ..order.hashing import Ints
from ..samples import Buffer, Faults
from . import geometry, pixels
from .pillow_pool import ImageColumn, PillowPool, collect


class Outcome(NamedTuple):
    sizes: Ints  # each image's own (width, height)
    faults: Faults
    by_pillow: int  # images that the kernels left to it


def decode(
    lane: Lane, pillow: PillowPool, column: ImageColumn, make_room: Callable[[Ints], Ints]
) -> Outcome:
    """Writes every image to device memory.

    `make_room` is given the images' rows of (width, height), and gives an address for each. Where
    the field has a size, it must not look at them: Pillow may not have said yet.
    """
    field, samples = column.field, column.samples
    offsets, lengths = samples.column(selector(field))
    addresses = np.array([b.address or _address(b) for b in samples.buffer.tolist()]) + offsets
    batch = JpegBatch(lane, addresses, lengths, field.exif)
    sizes = batch.image_sizes
    covered = batch.covered & (sizes[:, 0] * sizes[:, 1] <= pixels.pixel_limit())
    sizes[~covered] = 1
    rows = np.flatnonzero(covered)
    jobs = pillow.start(column, np.flatnonzero(~covered))
    views = geometry.views(field, sizes[rows], column.seeds[rows])
    for picture in collect(jobs)[0] if field.size is None else ():
        sizes[picture.row] = picture.size
    outputs = make_room(sizes)

    radius = pixels.RADIUS[field.interpolation]
    rendering = Rendering(radius, pixels.levels(field), field.layout == "NHWC")
    batch.start(rows, views, outputs[rows], rendering)
    decoded = batch.finish()
    pictures, faults = collect(jobs + pillow.start(column, np.flatnonzero(covered & ~decoded)))
    for picture in pictures:
        if field.size is None and picture.size != tuple(sizes[picture.row]):
            faults[picture.row] = samples.error(picture.row, "its image states two sizes.")
        else:
            sizes[picture.row] = picture.size
            lane.upload(int(outputs[picture.row]), picture.values)
    return Outcome(sizes, faults, int((~decoded).sum()))


def _address(buffer: Buffer) -> int:
    return int(np.frombuffer(buffer.view, np.uint8).ctypes.data)
