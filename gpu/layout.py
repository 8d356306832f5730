"""Works out which part of each image the kernels must decode, and the memory that takes."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .records import JOB, REGIONS

Ints = NDArray[np.int64]
Records = NDArray[Any]

ALIGNMENT = 16
_STREAM_PADDING = 16 + 4  # unstuff.cu's zeros, and the rest of their last word
_BLOCK_BYTES = 64 * 2
_CHROMA_REACH = 2  # pixels on either side that upsampling looks at
_MAX_REGION_BYTES = 2**32  # the kernels count a region's 4-byte items in an int


class Views(Protocol):
    """What to make of each image: crop, resize, keep a window, flip. Pairs are rows of (x, y)."""

    @property
    def crop_start(self) -> Ints: ...
    @property
    def crop_length(self) -> Ints: ...
    @property
    def resized(self) -> Ints: ...
    @property
    def window_start(self) -> Ints: ...
    @property
    def window_length(self) -> Ints: ...
    @property
    def flip(self) -> NDArray[np.bool_]: ...


def aligned(sizes: Ints) -> Ints:
    return (sizes + (ALIGNMENT - 1)) & -ALIGNMENT


def plan(headers: Records, file_sizes: Ints, views: Views, radius: int) -> tuple[Records, Ints]:
    """Returns a job for each image, without its addresses, and the bytes of each of its regions."""
    scale = views.crop_length / views.resized
    reach = radius * np.maximum(scale, 1.0)
    # Wider by a fraction of a pixel than what taps.cu reads, so rounding cannot matter.
    low = (views.window_start * scale - reach).astype(np.int64)
    high = ((views.window_start + views.window_length) * scale + reach).astype(np.int64) + 1
    pixel_start = views.crop_start + np.maximum(low, 0)
    pixel_end = views.crop_start + np.minimum(high, views.crop_length)
    pixel_count = pixel_end - pixel_start

    mcu_size = headers["mcu_size"]
    mcu_start = np.maximum(pixel_start - _CHROMA_REACH, 0) // mcu_size
    mcu_count = (
        (np.minimum(pixel_end + _CHROMA_REACH, headers["size"]) - 1) // mcu_size + 1 - mcu_start
    )

    jobs = np.zeros(len(headers), JOB)
    axes = jobs["axes"]
    axes["crop_start"], axes["crop_length"] = views.crop_start, views.crop_length
    axes["resized"] = views.resized
    axes["window_start"], axes["window_length"] = views.window_start, views.window_length
    axes["pixel_start"], axes["pixel_count"] = pixel_start, pixel_count
    axes["mcu_start"], axes["mcu_count"] = mcu_start, mcu_count
    jobs["flip"] = views.flip

    taps = 4 * views.window_length * ((2 * reach).astype(np.int64) + 4)
    sizes = {
        "words": file_sizes - headers["scan"] + _STREAM_PADDING,
        "interval_ends": 4 * headers["intervals"],
        "blocks": mcu_count[:, 0] * mcu_count[:, 1] * headers["blocks_per_mcu"] * _BLOCK_BYTES,
        "decoded": 4 * pixel_count[:, 0] * pixel_count[:, 1],
        "x_taps": taps[:, 0],
        "y_taps": taps[:, 1],
        "narrowed": 4 * views.window_length[:, 0] * pixel_count[:, 1],
    }
    return jobs, aligned(np.array([sizes[region] for region in REGIONS]).T)


def addressable(region_sizes: Ints) -> NDArray[np.bool_]:
    """Which jobs are small enough for the kernels' 32-bit indices."""
    return np.asarray(region_sizes.max(axis=1) < _MAX_REGION_BYTES)


def groups(region_sizes: Ints, limit: int) -> Iterator[slice]:
    """Cuts jobs into runs that need at most `limit` bytes, plus their first job's."""
    turn = np.cumsum(region_sizes.sum(axis=1)) // limit
    cuts = np.flatnonzero(turn[1:] != turn[:-1]) + 1
    for start, stop in pairwise([0, *cuts.tolist(), len(turn)]):
        yield slice(start, stop)
