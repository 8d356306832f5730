import numpy as np
import pytest

from streamloader.gpu.device.pack import pack

MEMORY = np.random.default_rng(0).integers(0, 256, 2**20, np.uint8)


@pytest.mark.parametrize("step", [1, 16])
@pytest.mark.parametrize("size", [1, 16, 1000, 4096, 100_016])
def test_spans_are_laid_end_to_end(device, size, step):
    aligned = -MEMORY.ctypes.data % 16
    starts = aligned + step * np.random.default_rng(size).integers(0, 2**15, 9)
    out = device.context.scratch("out", len(starts) * size)
    pack(device.context, MEMORY.ctypes.data + starts, size, out)
    found = device.context.download(out, len(starts) * size, MEMORY.dtype)
    assert np.array_equal(found, np.concatenate([MEMORY[at : at + size] for at in starts]))
