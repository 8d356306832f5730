import ctypes
import mmap
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamloader.gpu.device import rows

MEMORY = np.frombuffer(mmap.mmap(-1, 2**21), np.uint8)
MEMORY[:] = np.random.default_rng(0).integers(0, 256, len(MEMORY), np.uint8)
MARGIN = 2**12
AROUND = MEMORY[2**20 - 2**17 :][: 2**16 + 2 * MARGIN]
SLAB = AROUND[MARGIN:-MARGIN]
UNTOUCHED = 7

compiled_only = pytest.mark.skipif(not rows.IS_COMPILED, reason="needs the C extension")


@pytest.fixture(
    scope="module", params=[pytest.param(True, marks=compiled_only), False], ids=["C", "numpy"]
)
def copied(request):
    def copied(covering):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(rows, "IS_COMPILED", request.param)
            copy = covering.copier()
        out = bytearray()
        for first, stop in covering.parts(len(SLAB)):
            AROUND[:] = UNTOUCHED
            copy(first, stop, SLAB)
            before, filled, after = np.split(
                AROUND, [MARGIN, MARGIN + (stop - first) * covering.size]
            )
            assert (before == UNTOUCHED).all() and (after == UNTOUCHED).all()
            out += filled.data
        assert len(out) == covering.nbytes
        return out

    return copied


@given(
    st.lists(
        st.tuples(st.integers(0, 2**19), st.integers(0, 2**18) | st.integers(0, 9)), min_size=1
    )
)
def test_the_rows_hold_every_span_at_its_offset(copied, spans):
    starts, sizes = np.array(spans).T
    starts[::2] += 2**20  # to the other side of the slab
    covering = rows.Rows.covering(starts + MEMORY.ctypes.data, sizes)
    out = copied(covering)
    for start, size, offset in zip(starts, sizes, covering.offsets, strict=True):
        assert out[offset : offset + size] == MEMORY[start : start + size].data


@pytest.mark.parametrize("size", [1, 700, 2**17])
def test_no_page_is_read_but_those_of_the_spans(copied, size):
    pages = np.frombuffer(mmap.mmap(-1, 2**17 + 2 * mmap.PAGESIZE), np.uint8)
    pages[:] = MEMORY[: len(pages)]
    inner = pages[mmap.PAGESIZE : -mmap.PAGESIZE]
    start, end = inner.ctypes.data, inner.ctypes.data + len(inner)
    for guard in (start - mmap.PAGESIZE, end):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), mmap.PAGESIZE, 0) == 0
    covering = rows.Rows.covering(
        np.array([end - size, start, end + 9, end - size]), np.array([size, size, 0, size])
    )
    out = copied(covering)
    last, first = (out[offset : offset + size] for offset in covering.offsets[:2])
    assert first == inner[:size].data and last == inner[-size:].data


def test_no_spans_are_no_rows(copied):
    assert copied(rows.Rows.covering(*np.empty((2, 0), np.int64))) == b""


@compiled_only
@pytest.mark.parametrize(
    "first, stop, out",
    [(0, 2, SLAB[:1000]), (0, 1, SLAB[16:]), (-1, 1, SLAB), (1, 0, SLAB), (0, 3, SLAB)],
)
def test_the_compiled_copy_refuses_what_would_not_fit(first, stop, out):
    copy = rows.Rows.covering(np.array([MEMORY.ctypes.data]), np.array([1024])).copier()
    with pytest.raises(ValueError, match="do not fit"):
        copy(first, stop, out)


def test_numpy_is_spared_a_copy_of_its_own(monkeypatch):
    monkeypatch.setattr(rows, "IS_COMPILED", False)
    starts = MEMORY.ctypes.data + np.array([0, 2**20])
    copy = rows.Rows.covering(starts, np.array([2**15, 2**15])).copier()
    tracemalloc.start()
    try:
        copy(0, 2**16 // 512, SLAB)
        assert tracemalloc.get_traced_memory()[1] < 2**15
    finally:
        tracemalloc.stop()
