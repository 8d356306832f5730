import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

uploader = pytest.importorskip("streamloader.gpu.uploader", reason="needs CuPy")

MEMORY = np.random.default_rng(0).integers(0, 256, 2**20, np.uint8)


@given(
    st.lists(
        st.tuples(st.integers(0, 2**19), st.integers(0, 2**18) | st.integers(0, 9)), min_size=1
    )
)
def test_the_rows_hold_every_span_at_its_offset(spans):
    starts, sizes = np.array(spans).T
    rows = uploader.Rows.covering(starts + MEMORY.ctypes.data, sizes)
    out = np.empty((len(rows.numbers), rows.size), np.uint8)
    uploader.take(rows.numbers, out)
    for start, size, offset in zip(starts, sizes, rows.offsets, strict=True):
        assert np.array_equal(out.ravel()[offset : offset + size], MEMORY[start : start + size])
