"""Shares a batch's images between the JPEG kernels and Pillow."""

from collections.abc import Callable

import numpy as np

from ..fields import selector
from ..gpu.jpeg import JpegBatch, Lane, Rendering
from ..order.hashing import Ints
from . import geometry, pixels
from .pillow_pool import ImageColumn, PillowPool


def decode(
    lane: Lane, pillow: PillowPool, column: ImageColumn, make_room: Callable[[Ints], Ints]
) -> int:
    """Writes every image to device memory. Returns how many of them Pillow decoded.

    `make_room` is given the outputs' rows of (width, height), and gives an address for each.
    """
    field, samples = column.field, column.samples
    offsets, sizes = samples.column(selector(field))
    addresses = np.array([buffer.address for buffer in samples.buffer.tolist()]) + offsets
    batch = JpegBatch(lane, addresses, sizes)
    shapes = batch.image_sizes
    covered = batch.covered & (shapes[:, 0] * shapes[:, 1] <= pixels.pixel_limit())
    rows = np.flatnonzero(covered)
    jobs = pillow.start(column, np.flatnonzero(~covered))
    views = geometry.views(field, shapes[rows], column.seeds[rows])

    if isinstance(field.size, tuple):
        shapes[:] = field.size[::-1]
    else:
        for job in jobs:
            for row, image in job.result():
                shapes[row] = image.shape[1::-1] if field.layout == "NHWC" else image.shape[:0:-1]
    outputs = make_room(shapes)

    radius = pixels.RADIUS[field.interpolation]
    rendering = Rendering(radius, pixels.levels(field), field.layout == "NHWC")
    batch.start(rows, views, outputs[rows], rendering)
    decoded = batch.finish()
    jobs += pillow.start(column, np.flatnonzero(covered & ~decoded))
    for job in jobs:
        for row, image in job.result():
            lane.upload(int(outputs[row]), image)
    return int((~decoded).sum())
