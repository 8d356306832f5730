"""Runs the JPEG kernels over a batch of files, on anything that can act as a lane.

numpy lets go of the GIL in every step over a batch, and getting it back is slow while other
threads want it. So all that is worked out for each image is left to the device.
"""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from streamloader.gpu.jpeg.records import (
    FILE,
    HEADER,
    JOB,
    MAX_STREAM_THREADS,
    OK,
    PROGRESSIVE_THREADS,
    REGIONS,
    Ints,
)

MAX_FILE_BYTES = 2**27  # the kernels count a file's bits in 32
GROUP_BYTES = 640 * 2**20  # working memory; a batch that needs more is decoded in turns

_WORDS, _BLOCKS, _PROGRESS = map(REGIONS.index, ("words", "blocks", "progress"))
# A job's 64-bit words.
_OUTPUT = JOB.itemsize // 8 - 1
_REGIONS = slice(_OUTPUT - len(REGIONS), _OUTPUT)
_PIXELS = 256 * 8  # for each thread block
_MAX_BLOCKS = 1024  # for each image


class StreamContext(Protocol):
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
class Recipe:
    """What to make of each image."""

    framing: NDArray[Any]  # one record of FRAMING
    levels: NDArray[Any]  # [channel, 8-bit level] -> value; one channel means grey
    channels_last: bool
    upright_only: bool  # leaves out files whose metadata asks for them to be turned or mirrored


def stream_threads(longest: int) -> int:
    """For each image of a launch, whose longest stream has so many bytes."""
    return 128 if longest < 2**14 else 512 if longest < 2**20 else MAX_STREAM_THREADS


class JpegBatch:
    """Files on their way through the kernels. Making one reads their headers.

    `addresses` point into host memory, and are read only until the constructor returns.
    """

    def __init__(
        self,
        lane: StreamContext,
        addresses: Ints,
        sizes: Ints,
        seeds: NDArray[np.uint64],
        recipe: Recipe,
    ) -> None:
        self._lane, self._recipe, count = lane, recipe, len(sizes)
        files = np.empty(count, FILE)
        files["size"] = sizes = sizes * (sizes <= MAX_FILE_BYTES)
        files["device"], files["seed"] = lane.gather(addresses, sizes), seeds
        self._files = self._put("files", files)
        self._headers = lane.scratch("headers", count * HEADER.itemsize)
        jobs = lane.scratch("framed", count * JOB.itemsize)
        framing = self._put("framing", recipe.framing)
        upright_only = int(recipe.upright_only)
        lane.launch("read_header", (count, 1), 1, self._files, self._headers, upright_only)
        lane.launch("frame", (count, 1), 1, jobs, self._files, self._headers, framing)
        self._jobs = lane.download(jobs, count, JOB)
        headers = lane.download(self._headers, count, HEADER)
        # Which files the kernels can take, to judge by their headers.
        self.covered: NDArray[np.bool_] = headers["status"] == OK
        self._has_progressive = 1 in headers["is_progressive"].tolist()
        # Rows of (width, height), which mean something only where `covered`.
        self.image_sizes: Ints = headers["size"].astype(np.int64)

    def start(self, outputs: Ints) -> None:
        """Queues the decoding of each covered image, to its address in `outputs`."""
        # As plain rows, since numpy copies records field by field.
        jobs = self._jobs.view(np.int64).reshape(len(outputs), -1)
        jobs[:, _OUTPUT] = outputs
        if False in self.covered.tolist():
            jobs = jobs[self.covered]
        if not len(jobs):
            return
        # A launch lasts as long as its longest stream, so those begin first, and share a turn.
        lengths = jobs[:, _REGIONS][:, _WORDS]
        if self._has_progressive:
            lengths = lengths + MAX_FILE_BYTES * (jobs[:, _REGIONS][:, _PROGRESS] > 0)
        jobs = jobs.take(lengths.argsort()[::-1], 0)
        levels = self._put("levels", self._recipe.levels)
        sizes = jobs[:, _REGIONS].T.copy()
        ends, cuts = sizes.cumsum(axis=1), []
        if (turns := sum(ends[:, -1].tolist()) // GROUP_BYTES + 1) > 1:
            # Even turns, of at most GROUP_BYTES and their first job's memory.
            so_far = ends.sum(axis=0)
            even = [so_far[-1] // turns * turn for turn in range(1, turns)]
            cuts = [bisect.bisect_left(so_far.data, size) for size in even]
        starts = ends - sizes
        for first, stop in pairwise(sorted({0, *cuts, len(jobs)})):
            totals = (ends[:, stop - 1] - starts[:, first]).tolist()
            addresses = self._lane.regions(totals)
            shifts = (addresses - starts[:, first])[:, None]
            np.add(starts[:, first:stop], shifts, out=jobs[first:stop, _REGIONS].T)
            self._lane.clear(addresses[_BLOCKS], totals[_BLOCKS])
            largest = sizes[:, first:stop].max(axis=1).tolist()
            self._run(self._put("jobs", jobs[first:stop]), stop - first, totals, largest, levels)

    def finish(self) -> NDArray[np.bool_]:
        """Waits, and tells which images were decoded. The others' outputs hold nothing useful."""
        headers = self._lane.download(self._headers, len(self.covered), HEADER)
        return np.asarray(headers["status"] == OK)

    def _run(
        self, queued: int, count: int, totals: list[int], largest: list[int], levels: int
    ) -> None:
        lane, recipe, longest = self._lane, self._recipe, largest[_WORDS]
        channels, framing = len(recipe.levels), recipe.framing[0]

        def grid(region: str, bytes_per_block: int) -> tuple[int, int]:
            """Blocks for the average image, and for a far larger one not to trail for long."""
            number = REGIONS.index(region)
            share = max(totals[number] // count, largest[number] // 16)
            return count, min(share // bytes_per_block + 1, _MAX_BLOCKS)

        tables = queued, self._files, self._headers
        threads = stream_threads(longest)
        lane.launch("unstuff", (count, 1), threads, *tables)
        lane.launch("entropy", (count, 1), threads, *tables)
        if totals[_PROGRESS]:
            lane.launch("find_scans", (count, 1), PROGRESSIVE_THREADS, *tables)
            lane.launch("progressive", (count, 1), PROGRESSIVE_THREADS, *tables)
        lane.launch("idct", grid("blocks", 128 * 128 * 2), 128, *tables)
        lane.launch("colour", grid("decoded", 4 * _PIXELS), 256, queued, self._headers, channels)
        lane.launch("make_taps", (count, 2), 256, queued, int(framing["radius"]))
        lane.launch("resize_across", grid("narrowed", 4 * _PIXELS), 256, queued)
        pixels = int(framing["width"]) * int(framing["height"])
        down = (count, min(pixels // _PIXELS + 1, _MAX_BLOCKS))
        form = recipe.levels.itemsize, channels, int(recipe.channels_last)
        lane.launch(
            "resize_down",
            down if pixels else grid("decoded", 4 * _PIXELS),
            256,
            queued,
            levels,
            *form,
        )

    def _put(self, name: str, values: NDArray[Any]) -> int:
        address = self._lane.scratch(name, values.nbytes)
        self._lane.upload(address, values)
        return address
