"""The CUDA calls that return at once, made without letting go of the GIL.

CuPy lets go of it for every call. Getting it back takes far longer than these calls do while other
threads want it, and 5 ms while a trainer is computing. They need the device's context current.
"""

import contextlib
import ctypes
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import cupy

_NOT_READY = 600

_WORD, _COUNT = ctypes.c_uint64, ctypes.c_uint
_PARAMETERS: dict[str, list[Any]] = {
    "cuMemcpyAsync": [_WORD] * 4,
    "cuMemsetD8Async": [_WORD, ctypes.c_ubyte, _WORD, _WORD],
    "cuEventRecord": [_WORD] * 2,
    "cuCtxGetCurrent": [ctypes.c_void_p],
    "cuCtxPushCurrent_v2": [_WORD],
    "cuCtxPopCurrent_v2": [ctypes.c_void_p],
    "cuCtxRecordEvent": [_WORD] * 2,
    "cuEventSynchronize": [_WORD],
    "cuEventQuery": [_WORD],
    "cuStreamWaitEvent": [_WORD, _WORD, _COUNT],
    "cuLaunchKernel": [_WORD, *[_COUNT] * 7, _WORD, ctypes.c_void_p, ctypes.c_void_p],
}


_hold_ups: set[object] = set()


@contextlib.contextmanager
def held_up() -> Iterator[None]:
    """Marks a call that makes all others wait, as freeing memory does until the device is idle.

    They let go of the GIL meanwhile, or every thread would wait with them.
    """
    _hold_ups.add(token := object())
    try:
        yield
    finally:
        _hold_ups.remove(token)


def without_gil(name: str) -> Any:
    """A function of the driver's that lets go of the GIL, as one that may wait must."""
    return _bound(name, ctypes.CDLL)


def _function(name: str) -> Any:
    return _bound(name, ctypes.CDLL if _hold_ups else ctypes.PyDLL)


@functools.cache
def _bound(name: str, library: type[ctypes.CDLL]) -> Any:
    function = library("libcuda.so.1")[name]
    function.argtypes = _PARAMETERS[name]
    return function


def check(status: int) -> None:
    """Raises unless a call has succeeded."""
    if status:
        raise cupy.cuda.driver.CUDADriverError(status)


def copy(to: int, source: int, size: int, stream: int) -> None:
    """Queues a copy within device and pinned memory. One of other memory would not return."""
    check(_function("cuMemcpyAsync")(to, source, size, stream))


def clear(address: int, size: int, stream: int) -> None:
    check(_function("cuMemsetD8Async")(address, 0, size, stream))


def launch(
    kernel: int, grid: tuple[int, int], threads: int, arguments: Sequence[int], stream: int
) -> None:
    """Queues a kernel, every parameter of which must have 64 bits."""
    values = (ctypes.c_int64 * len(arguments))(*arguments)
    first, step = ctypes.addressof(values), ctypes.sizeof(ctypes.c_int64)
    pointers = (_WORD * len(arguments))(*range(first, first + step * len(arguments), step))
    check(_function("cuLaunchKernel")(kernel, *grid, 1, threads, 1, 1, 0, stream, pointers, None))


def record(event: int, stream: int) -> None:
    check(_function("cuEventRecord")(event, stream))


@functools.cache
def can_record_everywhere() -> bool:
    """Whether the driver has `record_everywhere`, as those for CUDA 12.5 and later do."""
    return hasattr(ctypes.CDLL("libcuda.so.1"), "cuCtxRecordEvent")


def current_context() -> int:
    """The calling thread's, or 0."""
    check(_function("cuCtxGetCurrent")(ctypes.byref(context := _WORD())))
    return context.value


@contextlib.contextmanager
def pushed(context: int) -> Iterator[None]:
    """Makes a context current for a block. A thread that had none is left with none."""
    check(_function("cuCtxPushCurrent_v2")(context))
    try:
        yield
    finally:
        check(_function("cuCtxPopCurrent_v2")(None))


def record_everywhere(event: int) -> None:
    """Records an event behind the work of every stream. It would spoil the capture of a graph."""
    check(_function("cuCtxRecordEvent")(current_context(), event))


def has_passed(event: int) -> bool:
    if (status := _function("cuEventQuery")(event)) == _NOT_READY:
        return False
    check(status)
    return True


def queue_behind(event: int, stream: int) -> None:
    check(_function("cuStreamWaitEvent")(stream, event, 0))
