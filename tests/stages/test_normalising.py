"""`Normalize` on what other stages make of an image."""

import numpy as np
import pytest

import streamloader as sl
from rig.reading import epoch
from rig.shards import pictured, write_shards

MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.25, 0.3)
PLACES = [
    ("cpu", "numpy"),
    ("cpu", "torch"),
    pytest.param(("cuda", "cupy"), marks=pytest.mark.gpu),
    pytest.param(("cuda", "torch"), marks=pytest.mark.gpu),
]


@pytest.fixture(params=PLACES, ids="-".join)
def after(request, tmp_path):
    """Gives the first batch's images after a change and a `Normalize`."""
    data, (device, output) = write_shards(tmp_path, [4], pictured), request.param
    pytest.importorskip(output)

    def run(change, layout="NCHW", **options):
        stages = [
            sl.OnDevice(lambda batch: {"image": change(batch["image"])}),
            sl.Normalize(MEAN, STD, **options),
        ]
        fields = {"image": sl.Image("jpg", size=8, layout=layout)}
        (batch,) = epoch(data, fields=fields, stages=stages, device=device, output=output)
        return np.array(batch["image"].tolist())

    return run


def cast(x, dtype):
    return x.astype(dtype) if hasattr(x, "astype") else x.to(getattr(__import__("torch"), dtype))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_floats_up_to_255_need_their_white(after, dtype):
    with pytest.raises(ValueError, match=rf"takes {dtype} to be from 0 to 1.*white=255"):
        after(lambda x: cast(x, dtype))
    assert np.array_equal(after(lambda x: cast(x, dtype), white=255), after(lambda x: x))


def test_a_nan_does_not_hide_floats_up_to_255(after):
    def spoilt(x):
        (x := cast(x, "float32"))[0, 0, 0, 0] = float("nan")
        return x

    with pytest.raises(ValueError, match="white=255"):
        after(spoilt)


def test_floats_up_to_about_1_and_whole_numbers_need_nothing(after):
    usual = after(lambda x: x)
    assert np.array_equal(after(lambda x: cast(x, "int32")), usual)
    brighter = after(lambda x: cast(x, "float32") / 255 + 0.5)
    assert np.allclose(brighter, usual + 0.5 / np.reshape(STD, (3, 1, 1)), atol=1e-5)


def test_the_channels_are_found_after_a_permute(after):
    usual = after(lambda x: x)
    assert np.array_equal(after(lambda x: x.swapaxes(1, 3).swapaxes(2, 3), "NHWC"), usual)
    assert np.array_equal(after(lambda x: x.swapaxes(1, 3)), usual.swapaxes(1, 3))
    with pytest.raises(ValueError, match=r"3 channels.*shape \(4, 2, 8, 8\)"):
        after(lambda x: x[:, :2])
