"""Stacks equal spans of host memory on the device, on anything that can act as a lane."""

import numpy as np

from streamloader.gpu.image.jpeg_batch import StreamContext
from streamloader.gpu.jpeg.records import Ints

_THREADS = 256
_BYTES_PER_BLOCK = 2**15
_MAX_BLOCKS = 1024  # for each span


def pack(lane: StreamContext, addresses: Ints, size: int, out: int) -> None:
    """Queues the copy to the address `out`. Host memory is not read after this returns."""
    places = lane.gather(addresses, np.full(len(addresses), size))
    lane.upload(spans := lane.scratch("spans", places.nbytes), places)
    grid = len(addresses), min(size // _BYTES_PER_BLOCK + 1, _MAX_BLOCKS)
    lane.launch("pack", grid, _THREADS, spans, out, size)
