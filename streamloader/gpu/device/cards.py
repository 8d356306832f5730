"""The cards that CuPy finds, and which of them a thread works on."""

import contextlib
from contextlib import AbstractContextManager

import cupy

from . import driver

_ALREADY = contextlib.nullcontext()
_contexts: dict[int, int] = {}  # by card

CUPY_VERSION: str = cupy.__version__
CUDA_VERSION: int = cupy.cuda.driver.get_build_version() // 1000  # that CuPy is for


def count() -> int:
    """How many there are. Raises RuntimeError where CuPy cannot reach the driver."""
    return int(cupy.cuda.runtime.getDeviceCount())


def name(card: int) -> str:
    return str(cupy.cuda.runtime.getDeviceProperties(card)["name"].decode())


def capability(card: int) -> float:
    """Its compute capability, such as 7.5."""
    return int(cupy.cuda.Device(card).compute_capability) / 10


def current() -> int:
    return int(cupy.cuda.runtime.getDevice())


def memory() -> int:
    """All the bytes of the current card."""
    return int(cupy.cuda.runtime.memGetInfo()[1])


def free_memory() -> int:
    """The bytes of the current card that nobody has taken."""
    return int(cupy.cuda.runtime.memGetInfo()[0])


def use(card: int) -> None:
    """Makes a card current for good, on a thread of our own.

    A new thread is on card 0, and going back to that would make a context there, for every rank.
    """
    # Asking keeps the GIL, and setting does not.
    if driver.current_context() != _contexts.get(card):
        cupy.cuda.runtime.setDevice(card)
        if context := driver.current_context():
            _contexts[card] = context


def made_current(card: int) -> AbstractContextManager[object]:
    """Makes a card that is in `use` current for a block, on any thread, and keeps the GIL."""
    context = _contexts[card]
    return _ALREADY if driver.current_context() == context else driver.pushed(context)
