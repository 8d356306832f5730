"""CuPy and PyTorch arrays over lent memory. Both tell their lease of the streams they go to."""

import math
import sys
import weakref
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from . import handoff

_NO_SYNC = -1  # DLPack's value for "no stream"


class LentArray(cupy.ndarray):  # type: ignore[misc]
    """A CuPy array that tells its lease of each stream that it is exported to."""

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        _record(self.data.ptr, stream, self.device.id)
        return super().__dlpack__(stream=stream, **options)


def cupy_view(
    lease: handoff.Lease, shape: Sequence[int], dtype: np.dtype[Any], offset: int = 0
) -> Any:
    size = math.prod(shape) * dtype.itemsize
    memory = cupy.cuda.UnownedMemory(lease.block.address + offset, size, lease, lease.device)
    return LentArray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))


def torch_view(torch: Any, array: Any) -> Any:
    """Shares a CuPy array's memory. No stream waits: the caller sees to the order."""
    return torch.from_dlpack(array.__dlpack__(stream=_NO_SYNC))


def watch(tensor: Any) -> Any:
    """Makes a tensor's `__dlpack__` and `record_stream` work for memory that is not PyTorch's.

    They are set on the object, since a subclass would take other paths through `torch.compile`.
    Copies and pickles are plain tensors.
    """
    kind, itself = type(tensor), weakref.ref(tensor)
    address, device = tensor.data_ptr(), tensor.device.index
    # For `columns["x"].__dlpack__()` on a temporary, which is gone by the time of the call.
    alias = tensor.detach()

    def plain() -> Any:
        return alias if (alive := itself()) is None else alive.detach()

    def dlpack(*, stream: int | None = None, **options: Any) -> Any:
        _record(address, stream, device)
        return kind.__dlpack__(plain(), stream=stream, **options)

    tensor.__dict__.update(
        __dlpack__=dlpack,
        record_stream=lambda stream: _record(address, stream, device),
        __deepcopy__=lambda memo: plain().clone(),
        __getstate__=lambda: None,
    )
    return tensor


def address_of(array: Any) -> int | None:
    """Where a CuPy or PyTorch array on a GPU begins."""
    if isinstance(array, cupy.ndarray):
        return int(array.data.ptr)
    return int(array.data_ptr()) if getattr(array, "is_cuda", False) else None


def _record(address: int, stream: Any, device: int) -> None:
    if not (isinstance(stream, int) and stream == _NO_SYNC):
        handoff.record(address, handoff.as_streams(0 if stream is None else stream, device))


def foreign_view(address: int, shape: Sequence[int], dtype: np.dtype[Any], device: int) -> Any:
    """A CuPy array over memory that someone else owns, and keeps alive."""
    memory = cupy.cuda.UnownedMemory(address, math.prod(shape) * dtype.itemsize, None, device)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))


def is_cupy(array: Any) -> bool:
    return isinstance(array, cupy.ndarray)


def as_cupy(array: Any) -> tuple[Any, str]:
    """A CuPy or PyTorch array as CuPy's, with bfloat16 as bit patterns; and its type's name."""
    dtype = str(array.dtype).removeprefix("torch.")
    if not is_cupy(array):
        tensor = array.detach()
        is_bits = dtype == "bfloat16"
        array = cupy.from_dlpack(tensor.view(sys.modules["torch"].int16) if is_bits else tensor)
    return array.view(np.uint16) if dtype == "bfloat16" else array, dtype


def contiguous(array: Any) -> Any:
    return cupy.ascontiguousarray(array)
