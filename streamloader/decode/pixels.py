"""Images through Pillow: the CPU path, the GPU's fallback, and the reference for both."""

import functools
import io
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from ..fields import Image
from .geometry import Views

RADIUS = {"bilinear": 1, "bicubic": 2}

_FILTERS = {1: PIL.Image.Resampling.BILINEAR, 2: PIL.Image.Resampling.BICUBIC}
_WEIGHT_BITS = 22
_MAX_RESIZED_PIXELS = 2**24


def pixel_limit() -> float:
    return PIL.Image.MAX_IMAGE_PIXELS or float("inf")


def open_image(content: bytes) -> PIL.Image.Image:
    """Reads the header only."""
    try:
        picture = PIL.Image.open(io.BytesIO(content))
    except PIL.UnidentifiedImageError:
        raise ValueError(f"its {len(content):,} bytes start with {content[:12]!r}") from None
    if picture.format == "EPS":
        raise ValueError("it is PostScript, which Pillow would run as a program")
    if picture.width * picture.height > pixel_limit():
        raise ValueError(
            f"{picture.width} x {picture.height} pixels are over PIL.Image.MAX_IMAGE_PIXELS"
        )
    return picture


def shape(field: Image, width: int, height: int) -> tuple[int, int, int]:
    return (height, width, 3) if field.layout == "NHWC" else (3, height, width)


@functools.lru_cache(64)
def levels(field: Image) -> NDArray[Any]:
    """The output value of each channel's 256 levels, in torchvision's float32 arithmetic."""
    table = np.tile(np.arange(256, dtype=np.float32), (3, 1))
    if field.dtype != "uint8":
        mean = np.array(field.mean or [0.0], np.float32)[:, None]
        std = np.array(field.std or [1.0], np.float32)[:, None]
        table = (table / np.float32(255) - mean) / std
    return table.astype(field.dtype)


def render(
    picture: PIL.Image.Image, field: Image, views: Views, row: int, out: NDArray[Any]
) -> None:
    """Decodes `picture` into `out`, as row `row` of `views` says."""
    left, top = views.crop_start[row].tolist()
    width, height = views.crop_length[row].tolist()
    if picture.mode != "RGB":
        picture.info.pop("transparency", None)  # it is dropped anyway, and Pillow would warn
        picture = picture.convert("RGB")
    if (width, height) != picture.size:
        picture = picture.crop((left, top, left + width, top + height))
    # Separate calls, because a single one picks its own order of the axes.
    for axis in (0, 1):
        window = int(views.window_start[row, axis]), int(views.window_length[row, axis])
        length = int(views.resized[row, axis])
        picture = _resize(picture, axis, length, *window, RADIUS[field.interpolation])
    if views.flip[row]:
        picture = picture.transpose(PIL.Image.Transpose.FLIP_LEFT_RIGHT)

    if field.layout == "NHWC" and field.dtype == "uint8":
        out[...] = np.asarray(picture)
        return
    planes = out.transpose(2, 0, 1) if field.layout == "NHWC" else out
    for plane, band, table in zip(planes, picture.split(), levels(field), strict=True):
        plane[...] = np.asarray(band) if field.dtype == "uint8" else table.take(np.asarray(band))


def _resize(
    picture: PIL.Image.Image, axis: int, length: int, start: int, count: int, radius: int
) -> PIL.Image.Image:
    """Resizes along one axis to `length`, and keeps `count` pixels from `start`."""
    width, height = picture.size
    size = (width, length) if axis else (length, height)
    if size != picture.size:
        if size[0] * size[1] > _MAX_RESIZED_PIXELS and length > 16 * count:
            return _resize_window(picture, axis, length, start, count, radius)
        picture = picture.resize(size, _FILTERS[radius])
    if (start, count) == (0, length):
        return picture
    box = (0, start, width, start + count) if axis else (start, 0, start + count, height)
    return picture.crop(box)


def _resize_window(
    picture: PIL.Image.Image, axis: int, length: int, start: int, count: int, radius: int
) -> PIL.Image.Image:
    """Pillow's arithmetic for the window alone: a thin strip, resized whole, takes gigabytes."""
    lines = np.asarray(picture).swapaxes(0, 1 - axis)
    scale = len(lines) / length
    spread = max(scale, 1.0)
    kept = np.empty((count, *lines.shape[1:]), np.uint8)
    for place in range(count):
        centre = (start + place + 0.5) * scale
        first = max(int(centre - radius * spread + 0.5), 0)
        last = min(int(centre + radius * spread + 0.5), len(lines))
        x = np.abs((np.arange(first, last) - centre + 0.5) * (1 / spread))
        cubic = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5)
        weights = np.where(x < radius, 1 - x if radius == 1 else cubic, 0)
        weights = weights / weights.cumsum()[-1] * 2**_WEIGHT_BITS
        whole = (weights + np.copysign(0.5, weights)).astype(np.int64)
        total = np.tensordot(whole, lines[first:last], 1) + 2 ** (_WEIGHT_BITS - 1)
        kept[place] = np.clip(total >> _WEIGHT_BITS, 0, 255)
    return PIL.Image.fromarray(kept.swapaxes(0, 1 - axis))
