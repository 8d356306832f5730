"""Runs the JPEG kernels over a batch of files, on anything that can act as a lane."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from . import layout
from .layout import Ints, Records, Views
from .records import FILE, HEADER, OK, REGIONS, STREAM_THREADS

MAX_FILE_BYTES = 2**27  # the kernels count a file's bits in 32
GROUP_BYTES = 640 * 2**20  # working memory; a batch that needs more is decoded in turns


class Lane(Protocol):
    """A queue of device work with working memory of its own, used by one thread at a time."""

    def scratch(self, name: str, size: int) -> int:
        """The address of `size` bytes, good until `name` is next asked for."""

    def regions(self, sizes: Sequence[int]) -> list[int]:
        """The address of each of several blocks, good until this is next called."""

    def gather(self, addresses: Ints, sizes: Ints) -> Ints:
        """Queues copies of spans of host memory. Their addresses hold until the next call."""

    def upload(self, address: int, values: NDArray[Any]) -> None:
        """Queues a copy. `values` may be changed as soon as this returns."""

    def download(self, address: int, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Waits for everything queued, and returns a copy of device memory."""

    def clear(self, address: int, size: int) -> None: ...

    def launch(self, kernel: str, grid: tuple[int, int], threads: int, *arguments: int) -> None: ...


@dataclass(frozen=True)
class Rendering:
    """How pixels become output values."""

    radius: int  # of the resize filter: 1 is bilinear, 2 bicubic
    levels: NDArray[Any]  # [channel, 8-bit level] -> value; one channel means grey
    channels_last: bool


class JpegBatch:
    """Files on their way through the kernels. Making one reads their headers.

    `addresses` point into host memory, and are read only until the constructor returns.
    With `upright_only`, a file whose metadata asks for it to be turned or mirrored is not covered.
    """

    def __init__(
        self, lane: Lane, addresses: Ints, sizes: Ints, upright_only: bool = False
    ) -> None:
        self._lane = lane
        self._count = count = len(sizes)
        self._sizes = sizes = np.where(sizes <= MAX_FILE_BYTES, sizes, 0)
        files = np.empty(count, FILE)
        files["device"], files["size"] = lane.gather(addresses, sizes), sizes
        self._files = self._put("files", files)
        self._headers = lane.scratch("headers", count * HEADER.itemsize)
        lane.launch("read_header", (count, 1), 1, self._files, self._headers, int(upright_only))
        self._known = lane.download(self._headers, count, HEADER)
        self._started = np.zeros(count, bool)

    @property
    def covered(self) -> NDArray[np.bool_]:
        """Which files the kernels can take, to judge by their headers."""
        return np.asarray(self._known["status"] == OK)

    @property
    def image_sizes(self) -> Ints:
        """Rows of (width, height), which mean something only where `covered`."""
        return np.asarray(self._known["size"], np.int64)

    def start(self, images: Ints, views: Views, outputs: Ints, rendering: Rendering) -> None:
        """Queues the decoding of some covered images, each to its address in `outputs`."""
        jobs, sizes = layout.plan(self._known[images], self._sizes[images], views, rendering.radius)
        jobs["image"], jobs["output"] = images, outputs
        fits = layout.addressable(sizes)
        if not fits.all():
            jobs, sizes = jobs[fits], sizes[fits]
        if not len(jobs):
            return
        self._started[jobs["image"]] = True
        levels = self._put("levels", rendering.levels)
        for group in layout.groups(sizes, GROUP_BYTES):
            self._run(jobs[group], sizes[group], rendering, levels)

    def finish(self) -> NDArray[np.bool_]:
        """Waits, and tells which images were decoded. The others' outputs hold nothing useful."""
        headers = self._lane.download(self._headers, self._count, HEADER)
        return np.asarray(self._started & (headers["status"] == OK))

    def _run(self, jobs: Records, sizes: Ints, rendering: Rendering, levels: int) -> None:
        lane, count, channels = self._lane, len(jobs), len(rendering.levels)
        ends = np.cumsum(sizes, axis=0)
        totals = dict(zip(REGIONS, ends[-1].tolist(), strict=True))
        starts = dict(zip(REGIONS, lane.regions(list(totals.values())), strict=True))
        jobs["regions"] = ends - sizes + list(starts.values())
        queued = self._put("jobs", jobs)
        work = dict(zip(REGIONS, sizes.T, strict=True))
        windows = jobs["axes"]["window_length"]
        tables = queued, self._files, self._headers

        lane.clear(starts["blocks"], totals["blocks"])
        lane.launch("unstuff", (count, 1), STREAM_THREADS, *tables)
        lane.launch("entropy", (count, 1), STREAM_THREADS, *tables)
        lane.launch("idct", _grid(work["blocks"] // 128, 128 * 2), 128, *tables)
        lane.launch(
            "colour", _grid(work["decoded"] // 4, 256 * 8), 256, queued, self._headers, channels
        )
        lane.launch("make_taps", (count, 2), 256, queued, rendering.radius)
        lane.launch("resize_across", _grid(work["narrowed"] // 4, 256 * 8), 256, queued)
        lane.launch(
            "resize_down",
            _grid(windows[:, 0] * windows[:, 1], 256 * 8),
            256,
            queued,
            levels,
            rendering.levels.itemsize,
            channels,
            int(rendering.channels_last),
        )

    def _put(self, name: str, values: NDArray[Any]) -> int:
        address = self._lane.scratch(name, values.nbytes)
        self._lane.upload(address, values)
        return address


def _grid(items: Ints, per_block: int) -> tuple[int, int]:
    """Blocks enough for the average image, and for a far larger one not to trail for long."""
    share = max(int(items.sum()) // len(items), int(items.max()) // 16)
    return len(items), min(share // per_block + 1, 1024)
