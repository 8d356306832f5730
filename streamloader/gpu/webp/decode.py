"""Launches the kernels that take lossy WebP files from their bytes to pixels."""

from streamloader.gpu.decode.files import Files
from streamloader.gpu.decode.records import Kind
from streamloader.gpu.decode.rounds import PIXELS_PER_BLOCK, Jobs
from streamloader.gpu.device.stream_context import StreamContext

MAX_WEBP_BYTES = 2**19
MAX_MACROBLOCKS = 2**15
WEBPS_PER_BLOCK = 8


def launch_webp(context: StreamContext, all_jobs: Jobs, files: Files, channels: int) -> None:
    """Queues the work that leaves each WebP's pixels in its job's region `decoded`."""
    if jobs := all_jobs.of(Kind.WEBP):
        grid, threads = (-(-len(jobs) // WEBPS_PER_BLOCK), 1), 32 * WEBPS_PER_BLOCK
        tables = jobs.address, len(jobs), files.address, files.headers
        context.launch("webp_parse", grid, threads, *tables)
        context.launch("webp_reconstruct", (len(jobs), 1), 256, jobs.address, files.headers)
        grid = jobs.grid("decoded", 4 * PIXELS_PER_BLOCK)
        context.launch("webp_colour", grid, 256, jobs.address, files.headers, channels)
