"""Decodes a batch's images and masks with Pillow, on threads."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamloader.fields.field import Field, Image, Mask, selector
from streamloader.order.hashing import Hashes, Ints
from streamloader.runtime.threads import Threads
from streamloader.samples.table import MISSING, Faults, Samples

from . import geometry, pixels

T = TypeVar("T")

_MAX_IMAGES_PER_JOB = 16


@dataclass(frozen=True)
class ImageColumn:
    """One image field of some samples, still encoded."""

    field: Image
    samples: Samples
    seeds: Hashes


class Picture(NamedTuple):
    row: int
    size: tuple[int, int]  # before any crop
    values: NDArray[Any]


Job = Future[tuple[list[Picture], Faults]]


class PillowPool:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._executor = Threads(threads, "streamloader-pillow")

    def start(
        self, column: ImageColumn, rows: Ints, outs: Sequence[NDArray[Any]] | None = None
    ) -> list[Job]:
        """Starts on `rows`. Each image goes into its row's entry of `outs`, or a new array."""
        return self._spread(lambda some: _render(column, some, outs), rows)

    def masks(
        self, field: Mask, samples: Samples, views: geometry.Views
    ) -> tuple[list[Any], Faults]:
        masks: list[Any] = [None] * len(samples)
        faults: Faults = {}
        contents = samples.contents(selector(field))
        missing = samples.column(selector(field))[1] == MISSING

        def render(rows: Ints) -> None:
            for row in rows.tolist():
                masks[row] = np.empty(views.window_length[row, ::-1], field.dtype)
                if missing[row]:
                    masks[row][...] = field.default
                    continue
                with (
                    _blaming(field, samples, row, faults),
                    pixels.open_image(contents[row]) as mask,
                ):
                    pixels.render_mask(mask, views, row, masks[row])

        for job in self._spread(render, np.arange(len(samples))):
            job.result()
        return masks, faults

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def _spread(self, work: Callable[[Ints], T], rows: Ints) -> list[Future[T]]:
        step = min(len(rows) // (2 * self._threads) + 1, _MAX_IMAGES_PER_JOB)
        return [
            self._executor.submit(work, rows[at : at + step]) for at in range(0, len(rows), step)
        ]


def collect(jobs: list[Job]) -> tuple[list[Picture], Faults]:
    results = [job.result() for job in jobs]
    pictures = [picture for some, _ in results for picture in some]
    return pictures, {row: fault for _, faults in results for row, fault in faults.items()}


def _render(
    column: ImageColumn, rows: Ints, outs: Sequence[NDArray[Any]] | None
) -> tuple[list[Picture], Faults]:
    field, samples = column.field, column.samples
    faults: Faults = {}
    opened = {}
    for row, content in zip(rows.tolist(), samples[rows].contents(selector(field)), strict=True):
        with _blaming(field, samples, row, faults):
            opened[row] = pixels.open_image(content, field.exif)
    sizes = np.array([picture.size for picture in opened.values()], np.int64).reshape(-1, 2)
    views = geometry.views(field, sizes, column.seeds[list(opened)])
    pictures = []
    for place, (row, picture) in enumerate(opened.items()):
        shape = pixels.shape(field, *views.window_length[place].tolist())
        out = np.empty(shape, pixels.stored_dtype(field)) if outs is None else outs[row]
        with _blaming(field, samples, row, faults), contextlib.closing(picture):
            pixels.render(picture, field, views, place, out)
            pictures.append(Picture(row, picture.size, out))
    return pictures, faults


@contextlib.contextmanager
def _blaming(field: Field, samples: Samples, row: int, faults: Faults) -> Iterator[None]:
    """Pillow's decoders raise errors of many types."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        kind = "a mask" if isinstance(field, Mask) else "an image"
        faults[row] = samples.error(
            row, f"its {field.extension!r} cannot be read as {kind}: {error}."
        )
