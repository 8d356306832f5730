"""Launches the kernels that take JPEG files from their bytes to pixels."""

from typing import NamedTuple

from streamloader.gpu.device.stream_context import StreamContext

from .records import MAX_STREAM_THREADS, PROGRESSIVE_THREADS, REGIONS

PIXELS_PER_BLOCK = 256 * 8
MAX_BLOCKS = 1024  # for each image


class Jobs(NamedTuple):
    """Jobs that are on the device, and the sizes of their working memory, by region."""

    address: int
    images: int
    totals: list[int]
    largest: list[int]

    def grid(self, region: str, bytes_per_block: int) -> tuple[int, int]:
        """Thread blocks for the average image, and for a far larger one not to trail for long."""
        number = REGIONS.index(region)
        share = max(self.totals[number] // self.images, self.largest[number] // 16)
        return self.images, min(share // bytes_per_block + 1, MAX_BLOCKS)


def stream_threads(longest: int) -> int:
    """The threads for each image of a launch, whose longest stream has so many bytes."""
    return 128 if longest < 2**14 else 512 if longest < 2**20 else MAX_STREAM_THREADS


def launch_decode(
    context: StreamContext, jobs: Jobs, files: int, headers: int, channels: int
) -> None:
    """Queues the work that leaves each job's pixels in its region `decoded`."""
    tables, each = (jobs.address, files, headers), (jobs.images, 1)
    threads = stream_threads(jobs.largest[REGIONS.index("words")])
    context.launch("unstuff", each, threads, *tables)
    context.launch("entropy", each, threads, *tables)
    if jobs.totals[REGIONS.index("progress")]:
        context.launch("find_scans", each, PROGRESSIVE_THREADS, *tables)
        context.launch("progressive", each, PROGRESSIVE_THREADS, *tables)
    context.launch("idct", jobs.grid("blocks", 128 * 128 * 2), 128, *tables)
    grid = jobs.grid("decoded", 4 * PIXELS_PER_BLOCK)
    context.launch("colour", grid, 256, jobs.address, headers, channels)
