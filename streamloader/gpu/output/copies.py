"""Copies to and from memory that is not the loader's."""

from collections.abc import Iterable
from typing import Any

import cupy

from . import arrays, handoff


def current_stream(device: int) -> Any:
    """CuPy's current stream."""
    return cupy.cuda.get_current_stream(device)


def copy(spans: Iterable[tuple[int, int, int]], device: int, stream: Any, waits: bool) -> None:
    """Queues a copy for each destination, source and size.

    It waits for them anyway if a source is not on loan, as nothing would keep that from reuse.
    """
    runtime, streams = cupy.cuda.runtime, handoff.as_streams(stream, device)
    (handle,) = streams
    with cupy.cuda.Device(device):
        for to, source, size in spans:
            runtime.memcpyAsync(to, source, size, runtime.memcpyDefault, handle)
            waits = waits or not arrays.record(source, streams)
        if waits:
            runtime.streamSynchronize(handle)
