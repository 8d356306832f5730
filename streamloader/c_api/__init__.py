"""The Python half of the C API. capi/streamloader.c calls these functions by name."""

import ctypes
import itertools
import json
import threading
import traceback
from collections.abc import Iterator
from typing import Any

from streamloader.loader.loader import Loader
from streamloader.runtime.errors import DataError
from streamloader.storage.errors import StorageError

from .batches import Batch

# As in streamloader.h.
_ERROR, _DATA_ERROR, _STORAGE_ERROR = -1, -2, -3
_TRUST = _NON_BLOCKING = 1


class _Handle:
    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self.loop: Iterator[dict[str, Any]] | None = None
        self.lock = threading.Lock()  # C threads call one at a time


# C holds only the keys, so a loader that is used after its deletion is an error and not a crash.
_loaders: dict[int, _Handle] = {}
_batches: dict[int, Batch] = {}  # by address
_numbers = itertools.count(1)


def create(text: bytes | None, flags: int) -> int:
    if text is None:
        raise ValueError("The JSON is NULL.")
    loader = Loader.from_json(text, trust=bool(flags & _TRUST), to_tuple=None)
    if loader._settings.batch_size is None:
        raise ValueError('The C API delivers batches: give the pipeline a "batch_size".')
    if loader._settings.output in ("torch", "jax"):
        raise ValueError('The C API gives plain pointers: leave "output" out of the pipeline.')
    number = next(_numbers)
    _loaders[number] = _Handle(loader.__enter__())
    return number


def length(number: int) -> int:
    return len(_handle(number).loader)


def next_batch(number: int) -> int:
    """The address of an `sl_batch`, or 0 at the end of an epoch."""
    handle = _handle(number)
    with handle.lock:
        loop, handle.loop = handle.loop or iter(handle.loader), None
        if (columns := next(loop, None)) is None:
            return 0
        batch = Batch(columns, handle.loader._settings.fields or {})
        handle.loop = loop
    address = ctypes.addressof(batch.struct)
    _batches[address] = batch
    return address


def set_epoch(number: int, epoch: int) -> None:
    handle = _handle(number)
    with handle.lock:
        handle.loader.set_epoch(epoch)
        handle.loop = None


def save_state(number: int) -> bytes:
    handle = _handle(number)
    with handle.lock:
        return json.dumps(handle.loader.state_dict()).encode()


def load_state(number: int, text: bytes | None) -> None:
    handle = _handle(number)
    try:
        state = json.loads(text or b"")
    except ValueError as error:
        raise ValueError(f"The state is not JSON ({error}).") from None
    with handle.lock:
        handle.loader.load_state_dict(state)
        handle.loop = None


def delete(number: int) -> None:
    """Closes a loader. It takes no lock, so that it wakes a thread that waits for a batch."""
    if (handle := _loaders.get(number)) is not None:
        handle.loader.close()
        _loaders.pop(number, None)


def delete_all() -> None:
    for number in list(_loaders):
        delete(number)


def copy(
    address: int, name: bytes | None, to: int, size: int, device: int, stream: int, flags: int
) -> None:
    _batch(address).copy(name, to, size, device, stream, bool(flags & _NON_BLOCKING))


def copy_samples(
    address: int,
    name: bytes | None,
    to: int,
    sizes: int,
    count: int,
    device: int,
    stream: int,
    flags: int,
) -> None:
    if not (to and sizes):
        raise ValueError("destinations or sizes is NULL.")
    places = (ctypes.c_size_t * count).from_address
    targets = list(zip(places(to), places(sizes), strict=True))
    _batch(address).copy_samples(name, targets, device, stream, bool(flags & _NON_BLOCKING))


def record_stream(address: int, stream: int) -> None:
    _batch(address).record_stream(stream)


def release(address: int) -> None:
    _batches.pop(address, None)


def describe(error: BaseException) -> tuple[int, bytes]:
    """An `sl_status`, and the message. An error with notes is from a user's function."""
    text = f"{type(error).__name__}: {error}"
    if hasattr(error, "__notes__"):
        text += "\n" + "".join(traceback.format_exception(error)).rstrip()
    status = _STORAGE_ERROR if isinstance(error, StorageError) else _ERROR
    return _DATA_ERROR if isinstance(error, DataError) else status, text.encode(errors="replace")


def _handle(number: int) -> _Handle:
    if (handle := _loaders.get(number)) is None:
        raise ValueError("The loader is NULL, or has been deleted.")
    return handle


def _batch(address: int) -> Batch:
    if (batch := _batches.get(address)) is None:
        raise ValueError("The batch is NULL, or has been released.")
    return batch
