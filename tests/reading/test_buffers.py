"""The pool of buffers that fetched bytes land in."""

import ctypes
import sys

import numpy as np
import pytest

from streamloader.reading.buffers import BufferPool

MIB = 2**20


def filled(pool, size, value):
    buffer = pool.lease(size)
    np.asarray(buffer.view)[:] = value
    return buffer


def test_buffers_outlive_their_neighbours_and_their_pool():
    pool = BufferPool(16 * MIB)
    sizes = [100, 3 * MIB, 2 * MIB, 8 * MIB, 17 * MIB, 4 * MIB, 4 * MIB]
    buffers = {n: filled(pool, size, n) for n, size in enumerate(sizes, 1)}
    pool.close()
    del pool, buffers[3], buffers[6]
    assert all((np.asarray(buffer.view) == n).all() for n, buffer in buffers.items())


@pytest.mark.skipif(sys.platform != "linux", reason="others take pages back at their leisure")
def test_a_buffer_that_is_dropped_gives_its_pages_back():
    pool = BufferPool(16 * MIB)
    kept, middle = filled(pool, 4 * MIB, 1), filled(pool, 8 * MIB, 2).address + 4 * MIB
    assert ctypes.string_at(middle, 1) == b"\2"
    pool.lease(16 * MIB)  # over the limit, so the idle buffer has to go
    assert ctypes.string_at(middle, 1) == b"\0" and kept.view[-1] == 1
