"""What a trainer can do with a column besides reading it."""

import ctypes
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class _Span:
    array: Any
    address: int
    shape: tuple[int, ...]
    dtype: str
    size: int
    contiguous: bool
    device: int | None  # None for host memory


def record_stream(column: Any, stream: Any) -> None:
    """Keeps a column's memory from reuse until `stream` has done the work queued by its release.

    The stream that is current at delivery is known already. A column on the host needs nothing.

    Args:
        column: A column of a batch, or any view of one.
        stream: A CuPy or PyTorch stream, or a raw handle that outlives the column.
    """
    for span in map(_span, _arrays(column)):
        if span.device is not None and span.size and not _record(span, stream):
            raise ValueError("That array is not a column of a batch, or a view of one.")


def copy_to(column: Any, destination: Any, stream: Any = None, non_blocking: bool = False) -> None:
    """Copies a column into the caller's own memory, on a GPU or on the host.

    Args:
        column: A numeric column of a batch, or a view of one.
        destination: A contiguous PyTorch, CuPy or numpy array of the same shape and dtype, or a
            list with one for each sample.
        stream: Where a copy to or from a GPU is queued. Defaults to the current stream.
        non_blocking: Returns once the copy is queued. The column may be dropped at once.
    """
    if isinstance(destination, list | tuple):
        if len(destination) != len(column):
            raise ValueError(f"The column has {len(column)} samples, not {len(destination)}.")
        sources = (
            column if isinstance(column, list) else [column[n, ...] for n in range(len(column))]
        )
    elif isinstance(column, list):
        raise ValueError("The column is a list, so it needs a list of destinations.")
    else:
        sources, destination = [column], [destination]
    pairs = [(_span(source), _span(to)) for source, to in zip(sources, destination, strict=True)]
    for source, to in pairs:
        _check(source, to)
    devices = [span.device for pair in pairs for span in pair if span.device is not None]
    if devices:
        _copy_on_device(pairs, devices[0], stream, non_blocking)
    else:
        for source, to in pairs:
            ctypes.memmove(to.address, source.address, source.size)


def _copy_on_device(
    pairs: list[tuple[_Span, _Span]], device: int, stream: Any, non_blocking: bool
) -> None:
    from streamloader.gpu.output import copies

    if stream is None:
        uses_torch = any(hasattr(span.array, "is_cuda") for span in pairs[0])
        current = sys.modules["torch"].cuda.current_stream if uses_torch else copies.current_stream
        stream = current(device)
    spans = [(to.address, source.address, source.size) for source, to in pairs if source.size]
    copies.copy(spans, device, stream, waits=not non_blocking)


def _record(span: _Span, stream: Any) -> bool:
    from streamloader.gpu.output import arrays, handoff

    assert span.device is not None
    return arrays.record(span.address, handoff.as_streams(stream, span.device))


def _check(source: _Span, to: _Span) -> None:
    if source.shape != to.shape:
        raise ValueError(f"The column has shape {source.shape}, and the destination {to.shape}.")
    if source.dtype != to.dtype:
        raise TypeError(f"The column is {source.dtype}, and the destination {to.dtype}.")
    for name, span in (("column", source), ("destination", to)):
        if not span.contiguous:
            raise ValueError(f"The {name} must be contiguous, in C order.")
    if isinstance(to.array, np.ndarray) and not to.array.flags.writeable:
        raise ValueError("The destination is read-only.")


def _arrays(column: Any) -> Iterator[Any]:
    for item in column if isinstance(column, list | tuple) else [column]:
        # JAX's arrays are copies, which it looks after itself.
        if hasattr(item, "is_cuda") or hasattr(item, "flags"):
            yield item


def _span(array: Any) -> _Span:
    if hasattr(array, "is_cuda"):
        if not (array.is_cuda or array.is_cpu):
            raise TypeError(f"A tensor on {array.device} cannot be copied to or from.")
        address, contiguous = array.data_ptr(), array.is_contiguous()
        device = array.device.index if array.is_cuda else None
    elif isinstance(array, np.ndarray) and not array.dtype.hasobject:
        address, contiguous, device = array.ctypes.data, array.flags.c_contiguous, None
    elif "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray):
        address, contiguous, device = array.data.ptr, array.flags.c_contiguous, array.device.id
    else:
        raise TypeError(
            f"Expected a numeric PyTorch, CuPy or numpy array, not {type(array).__name__}."
        )
    shape, dtype = tuple(array.shape), str(array.dtype).removeprefix("torch.")
    return _Span(
        array, address, shape, dtype, math.prod(shape) * array.itemsize, contiguous, device
    )
