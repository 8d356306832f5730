import functools
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig import child
from streamloader.samples.gather import gather


@functools.cache
def numbered(width):
    return np.arange(24 * width).reshape(24, width)


@given(
    places=st.lists(st.integers(0, 15), min_size=1, max_size=8),
    width=st.sampled_from([1, 5, 2**16]),
    dtype=st.sampled_from(["i8", "f4"]),
)
def test_rows_are_gathered_from_either_side_of_the_result(places, width, dtype):
    memory = numbered(width)
    rows = np.array([place + 8 * (place >= 8) for place in places])
    out = memory[8:16].view(dtype).reshape(-1, width)[: len(rows)]
    expected = memory[rows].astype(dtype)
    gather(memory.ctypes.data + rows * memory.strides[0], memory.dtype, (8,), out)
    assert np.array_equal(out, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="rests on where Linux puts the heap")
@pytest.mark.parametrize("order", [1, -1])
def test_two_rows_may_have_the_whole_heap_between_them(order):
    """Then every copy that numpy makes to avoid an overlap seems to overlap too, without end."""
    code = """
        import mmap, sys, numpy as np
        from streamloader.samples.gather import gather

        MAP_32BIT = 0x40
        maps = [mmap.mmap(-1, 16, mmap.MAP_PRIVATE | flag) for flag in (MAP_32BIT, 0)]
        rows = [np.frombuffer(memory, np.int64) for memory in maps]
        rows[0][:], rows[1][:] = (1, 2), (3, 4)
        addresses = np.array([row.ctypes.data for row in rows])[:: int(sys.argv[1])]
        gather(addresses, rows[0].dtype, (8,), out := np.empty((2, 2), np.int64))
        print(out.tolist())
    """
    assert child.run(code, order) == f"{[[1, 2], [3, 4]][::order]}\n"
