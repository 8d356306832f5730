"""The arrays that columns are, which make known the streams that they are exported to."""

import math
import sys
import weakref
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from . import handoff, tensors

_NO_SYNC = -1  # DLPack's value for "no stream"


class LentArray(cupy.ndarray):  # type: ignore[misc]
    """A CuPy array that tells its lease of each stream that it is exported to."""

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        _record_export(self.data.ptr, stream, self.device.id)
        return super().__dlpack__(stream=stream, **options)


def cupy_view(
    lease: handoff.Lease,
    shape: Sequence[int],
    dtype: np.dtype[Any],
    offset: int = 0,
    strides: Sequence[int] | None = None,
) -> Any:
    size = math.prod(shape) * dtype.itemsize
    memory = cupy.cuda.UnownedMemory(lease.block.address + offset, size, lease, lease.device)
    array = LentArray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0), strides)
    array.lease = lease
    return array


def watch(tensor: Any) -> Any:
    """Makes a tensor's `__dlpack__` record the stream that it is given, which PyTorch's does not.

    It is set on the object, since a subclass would take other paths through `torch.compile`.
    Copies and pickles are plain tensors.
    """
    kind, itself = type(tensor), weakref.ref(tensor)
    address, device = tensor.data_ptr(), tensor.get_device()
    # For `columns["x"].__dlpack__()` on a temporary, which is gone by the time of the call.
    storage = tensor.untyped_storage()
    layout = tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()

    def plain() -> Any:
        return tensors.over(storage, *layout) if (alive := itself()) is None else alive.detach()

    def dlpack(*, stream: int | None = None, **options: Any) -> Any:
        _record_export(address, stream, device)
        return kind.__dlpack__(plain(), stream=stream, **options)

    tensor.__dict__.update(
        __dlpack__=dlpack, __deepcopy__=lambda memo: plain().clone(), __getstate__=lambda: None
    )
    return tensor


def record(address: int, streams: handoff.Streams) -> bool:
    """Makes `streams` known for the column that holds `address`. False if there is none."""
    return tensors.record(address, streams) or handoff.record(address, streams)


def address_of(array: Any) -> int | None:
    """Where a CuPy or PyTorch array on a GPU begins."""
    if isinstance(array, cupy.ndarray):
        return int(array.data.ptr)
    return int(array.data_ptr()) if getattr(array, "is_cuda", False) else None


def _record_export(address: int, stream: Any, device: int) -> None:
    if not (isinstance(stream, int) and stream == _NO_SYNC):
        record(address, handoff.as_streams(0 if stream is None else stream, device))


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
