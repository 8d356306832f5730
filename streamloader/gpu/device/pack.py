"""Stacks equal spans of host memory on the device."""

import numpy as np

from .stream_context import Ints, StreamContext

_THREADS = 256
_BYTES_PER_BLOCK = 2**15
_MAX_BLOCKS = 1024  # for each span


def pack(context: StreamContext, addresses: Ints, size: int, out: int) -> None:
    """Queues the copy to the address `out`. Host memory is not read after this returns."""
    on_device = context.gather(addresses, np.full(len(addresses), size))
    context.upload(spans := context.scratch("spans", on_device.nbytes), on_device)
    grid = len(addresses), min(size // _BYTES_PER_BLOCK + 1, _MAX_BLOCKS)
    context.launch("pack", grid, _THREADS, spans, out, size)
