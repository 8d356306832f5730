"""Decodes a batch's images with Pillow, on threads."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..fields import Image, selector
from ..order.hashing import Hashes, Ints
from ..samples import Samples
from . import geometry, pixels

_MAX_IMAGES_PER_JOB = 16


@dataclass(frozen=True)
class ImageColumn:
    """One image field of one batch, still encoded."""

    field: Image
    samples: Samples
    seeds: Hashes


Rendered = list[tuple[int, NDArray[Any]]]  # rows, and their images


class PillowPool:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._executor = ThreadPoolExecutor(threads, "streamloader-pillow")

    def start(
        self, column: ImageColumn, rows: Ints, out: NDArray[Any] | None = None
    ) -> list[Future[Rendered]]:
        """Starts on `rows`. Images go into those rows of `out`, or else into new arrays."""
        step = min(len(rows) // (2 * self._threads) + 1, _MAX_IMAGES_PER_JOB)
        return [
            self._executor.submit(_render, column, rows[at : at + step], out)
            for at in range(0, len(rows), step)
        ]

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


def _render(column: ImageColumn, rows: Ints, out: NDArray[Any] | None) -> Rendered:
    field, samples = column.field, column.samples[rows]
    pictures = []
    for place, content in enumerate(samples.contents(selector(field))):
        with _blaming(field, samples, place):
            pictures.append(pixels.open_image(content))
    views = geometry.views(field, np.array([p.size for p in pictures]), column.seeds[rows])
    rendered = []
    for place, row in enumerate(rows.tolist()):
        shape = pixels.shape(field, *views.window_length[place].tolist())
        image = np.empty(shape, field.dtype) if out is None else out[row]
        with _blaming(field, samples, place), contextlib.closing(pictures[place]) as picture:
            pixels.render(picture, field, views, place, image)
        rendered.append((row, image))
    return rendered


@contextlib.contextmanager
def _blaming(field: Image, samples: Samples, place: int) -> Iterator[None]:
    """Pillow's decoders raise errors of many types."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        problem = f"its {field.extension!r} cannot be read as an image: {error}."
        raise samples.error(place, problem) from error
