"""Batches in memory from PyTorch's allocator, so that its rules and its statistics hold for them.

A storage is taken on the stream that writes it. The allocator hands it out again on that stream
alone, once every stream that it was recorded on has passed the moment at which it was dropped.
"""

import contextlib
import functools
import sys
import weakref
from collections import deque
from contextlib import AbstractContextManager
from typing import Any

import cupy

from streamloader.gpu.device import cards, driver
from streamloader.gpu.device.finalizers import when_dropped
from streamloader.gpu.device.memory import no_room

from .handoff import DeviceRange, Lease, Streams

_DEFAULT_STREAMS = (0, 1)  # the handles that CUDA and DLPack have for it
_MARKS = 8  # in the bytes that may await the trainer's stream

# By address: each storage, and the streams that it was recorded on.
_storages: dict[int, tuple["weakref.ref[Any]", Streams]] = {}
# PyTorch uses those streams just after a storage has gone, so they must outlive it a little.
_last_streams: deque[Streams] = deque(maxlen=256)


class StorageLease(Lease):
    """A storage of PyTorch's. Tensors keep the storage alive, and not this."""

    def __init__(self, size: int, device: int) -> None:
        """It is for the current stream to write."""
        torch = sys.modules["torch"]
        try:
            self.storage = torch.UntypedStorage(max(size, 1), device=_device(device))
        except torch.cuda.OutOfMemoryError as error:
            raise no_room(size) from error
        super().__init__(DeviceRange(self.storage.data_ptr(), max(size, 1)), device)
        self.tensor: weakref.ref[Any] | None = None  # the last that was made over it
        address = self.block.address
        _storages[address] = entry = weakref.ref(self.storage), self.streams
        when_dropped(self.storage, functools.partial(_forget, address, entry))


def _forget(address: int, entry: tuple[object, Streams]) -> None:
    if _storages.get(address) is entry:
        del _storages[address]
    if entry[1]:
        _last_streams.append(entry[1])


def tensor_view(array: Any, dtype: str) -> Any:
    """A tensor over the same part of the same `StorageLease` as a lent array."""
    lease, size = array.lease, array.itemsize
    offset = (array.data.ptr - lease.block.address) // size if array.size else 0
    strides = tuple([stride // size for stride in array.strides])
    kind = getattr(sys.modules["torch"], dtype)
    tensor = over(lease.storage, kind, array.shape, strides, offset)
    lease.tensor = weakref.ref(tensor)
    return tensor


def over(
    storage: Any, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int
) -> Any:
    """A tensor over a storage. `set_` would let go of the GIL four times, and `new` keeps it."""
    tensor = _empty(dtype, storage.device).new(storage)
    is_whole = tensor.shape == shape and strides == (1,) and not offset
    return tensor if is_whole else tensor.as_strided_(shape, strides, offset)


def record(address: int, streams: Streams, tensor: Any = None) -> bool:
    """Records `streams` on the storage that holds `address`. False if it is not one of ours.

    A `tensor` over that storage, where one is at hand, saves making one.
    """
    exact = _storages.get(address)
    for reference, known in [exact] if exact else _storages.copy().values():
        storage = reference()
        if storage is not None and 0 <= address - storage.data_ptr() < storage.nbytes():
            torch, device = sys.modules["torch"], storage.device
            if tensor is None:
                tensor = _empty(torch.uint8, device).new(storage)
            for handle, owner in streams.items():
                tensor.record_stream(_stream(handle, device.index))
                if handle not in _DEFAULT_STREAMS and not isinstance(owner, torch.Stream):
                    known[handle] = known.get(handle) or owner
            return True
    return False


def on_stream(stream: Any, device: int) -> AbstractContextManager[object]:
    """Makes a CuPy stream PyTorch's current one too, if PyTorch is in use."""
    torch = sys.modules.get("torch")
    if torch is None or not hasattr(torch, "cuda") or not torch.cuda.is_initialized():
        return contextlib.nullcontext()
    current: AbstractContextManager[object] = torch.cuda.stream(_stream(stream.ptr, device))
    return current


class Throttle:
    """Holds the writers back while the trainer's stream is far behind its thread.

    The allocator would rather grow than wait, by a batch for each step that is queued.
    """

    def __init__(self, device: int, limit: int) -> None:
        self._device, self._step = device, limit // _MARKS
        self._marks: deque[Any] = deque()  # events
        self._unmarked = 0

    def delivered(self, size: int) -> None:
        """Notes a batch of `size` bytes. Call it on the trainer's thread."""
        self._unmarked += size
        if self._unmarked >= self._step:
            stream = sys.modules["torch"].cuda.current_stream(self._device)
            with cards.made_current(self._device):
                mark = cupy.cuda.Event(block=True, disable_timing=True)
                driver.record(mark.ptr, stream.cuda_stream)
            self._marks.append(mark)
            self._unmarked = 0

    def wait(self) -> None:
        with contextlib.suppress(IndexError):  # another writer has taken it
            while len(self._marks) > _MARKS:
                self._marks.popleft().synchronize()


@functools.cache
def _device(number: int) -> Any:
    return sys.modules["torch"].device("cuda", number)


@functools.cache
def _empty(dtype: Any, device: Any) -> Any:
    return sys.modules["torch"].empty(0, dtype=dtype, device=device)


@functools.lru_cache(256)
def _stream(handle: int, device: int) -> Any:
    cuda = sys.modules["torch"].cuda
    if handle in _DEFAULT_STREAMS:
        return cuda.default_stream(device)
    return cuda.ExternalStream(handle, device)
