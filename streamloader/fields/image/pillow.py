"""Decodes a batch's images with Pillow, on threads."""

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamloader.devices.host_pool import HostPool
from streamloader.fields.field import Field
from streamloader.order.hashing import Hashes, Ints
from streamloader.samples.table import Faults, Samples

from . import geometry, pixels
from .opening import open_image
from .options import ImageOptions


@dataclass(frozen=True)
class EncodedImages:
    """One image field of some samples, still encoded."""

    field: ImageOptions
    samples: Samples
    seeds: Hashes


class Picture(NamedTuple):
    """A decoded image."""

    row: int
    size: tuple[int, int]  # once turned, and before any crop
    orientation: int
    values: NDArray[Any]


class Drawn(NamedTuple):
    """What decoding found out about each image."""

    sizes: Ints  # rows of (width, height), once turned
    orientations: Ints
    faults: Faults


Job = Future[tuple[list[Picture], Faults]]


def start(
    host: HostPool, images: EncodedImages, rows: Ints, outs: Sequence[NDArray[Any]] | None = None
) -> list[Job]:
    """Starts on `rows`. Each image goes into its row's entry of `outs`, or a new array."""
    return host.spread(lambda some: _render(images, some, outs), rows)


def collect(jobs: list[Job]) -> tuple[list[Picture], Faults]:
    results = [job.result() for job in jobs]
    pictures = [picture for some, _ in results for picture in some]
    return pictures, {row: fault for _, faults in results for row, fault in faults.items()}


def _render(
    images: EncodedImages, rows: Ints, outs: Sequence[NDArray[Any]] | None
) -> tuple[list[Picture], Faults]:
    field, samples = images.field, images.samples
    faults: Faults = {}
    opened = {}
    for row, content in zip(rows.tolist(), samples[rows].contents(field.selector), strict=True):
        with blaming(field, "an image", samples, row, faults):
            opened[row] = open_image(content, field.exif)
    sizes = np.array([image.size for image in opened.values()], np.int64).reshape(-1, 2)
    views = geometry.views(field, sizes, images.seeds[list(opened)])
    pictures = []
    for place, (row, image) in enumerate(opened.items()):
        shape = pixels.shape(field, *views.window_length[place].tolist())
        out = np.empty(shape, pixels.stored_dtype(field)) if outs is None else outs[row]
        with blaming(field, "an image", samples, row, faults), image.decoding():
            pixels.render(image, field, views, place, out)
            pictures.append(Picture(row, image.size, image.orientation, out))
    return pictures, faults


@contextlib.contextmanager
def blaming(field: Field, kind: str, samples: Samples, row: int, faults: Faults) -> Iterator[None]:
    """Notes any error as the sample's fault, since Pillow's decoders raise many types."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        faults[row] = samples.error(
            row, f"its {field.extension!r} cannot be read as {kind}: {error}."
        )
