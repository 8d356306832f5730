"""A stream context whose device is the CPU."""

import ctypes
import threading

import numpy as np

from streamloader.gpu.device import kernels

from . import build

JUNK = 0xA5

_FAILURES = {1: "was launched with a bad shape or argument count", 2: "has a divergent barrier"}

# The process's own malloc, which is the sanitizer's when that is preloaded.
_libc = ctypes.CDLL(None)
_libc.malloc.restype, _libc.malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
_libc.free.restype, _libc.free.argtypes = None, [ctypes.c_void_p]

# Shared memory and the fibers are static.
_running = threading.Lock()


class HostStreamContext:
    """Implements `StreamContext`.

    Every request for scratch gets new memory of just that size, full of junk, so that an overrun,
    a stale address or a reliance on zeros shows.
    """

    def __init__(self, flags=build.FAST, source=None, backwards=False):
        self._library = build.library(source or kernels.source(), flags)
        self._backwards = backwards
        self._scratch = {}

    def scratch(self, name, size):
        address = _libc.malloc(size)
        if size and not address:
            raise MemoryError(f"{size:,} bytes for {name}")
        ctypes.memset(address, JUNK, size)
        _libc.free(self._scratch.get(name))
        self._scratch[name] = address
        return address

    def regions(self, sizes):
        return [self.scratch(("region", number), size) for number, size in enumerate(sizes)]

    def gather(self, addresses, sizes):
        """Each span reaches just to the 16-byte boundaries around it."""
        copies = []
        for number, (address, size) in enumerate(
            zip(addresses.tolist(), sizes.tolist(), strict=True)
        ):
            skew = address % 16
            copies.append(self.scratch(("span", number), (skew + size + 15) & -16) + skew)
            ctypes.memmove(copies[-1], address, size)
        return np.array(copies, np.int64)

    def upload(self, address, values):
        ctypes.memmove(address, values.tobytes(), values.nbytes)

    def download(self, address, count, dtype):
        return np.frombuffer(bytearray(ctypes.string_at(address, count * dtype.itemsize)), dtype)

    def clear(self, address, size):
        ctypes.memset(address, 0, size)

    def launch(self, kernel, grid, threads, *arguments):
        # CuPy would pass a numpy integer at its own width.
        assert all(type(value) is int for value in (*grid, threads, *arguments))
        shape = (ctypes.c_int64 * 4)(*grid, threads, self._backwards)
        values = (ctypes.c_int64 * len(arguments))(*arguments)
        with _running:
            outcome = self._library[f"launch_{kernel}"](shape, values, ctypes.c_size_t(len(values)))
        if outcome:
            raise RuntimeError(f"{kernel} {_FAILURES[outcome]}")

    def settle(self):
        """Nothing is ever queued."""

    def close(self):
        while self._scratch:
            _libc.free(self._scratch.popitem()[1])
