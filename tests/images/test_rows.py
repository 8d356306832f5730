import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

uploader = pytest.importorskip("streamloader.gpu.uploader", reason="needs CuPy")

MEMORY = np.random.default_rng(0).integers(0, 256, 2**21, np.uint8)
SLABS = MEMORY[2**20 - 2**17 :][:4096]


@given(
    st.lists(
        st.tuples(st.integers(0, 2**19), st.integers(0, 2**18) | st.integers(0, 9)), min_size=1
    )
)
def test_the_rows_hold_every_span_at_its_offset(spans):
    starts, sizes = np.array(spans).T
    starts[::2] += 2**20  # to the other side of the slabs
    rows = uploader.Rows.covering(starts + MEMORY.ctypes.data, sizes)
    out = np.empty((len(rows.numbers), rows.size), np.uint8)
    for at, memory, numbers in uploader.loads(0, rows, SLABS, 2**16):
        assert len(numbers) * rows.size <= 2**16 and not np.may_share_memory(memory, SLABS)
        out[at // rows.size :][: len(numbers)] = memory[numbers]
    for start, size, offset in zip(starts, sizes, rows.offsets, strict=True):
        assert np.array_equal(out.ravel()[offset : offset + size], MEMORY[start : start + size])
