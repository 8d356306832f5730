"""Columns on the CPU: their types, the geometry that goes with images, and copies of them."""

import io

import numpy as np
import PIL.Image
import pytest

import streamloader as sl
from rig.reading import epoch
from rig.shards import encoded, picture, pictured, write_shards

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("pictures"), [12], pictured)


def whole(shards, image=None, **options):
    """All twelve samples, as one batch."""
    fields = {"image": image or sl.Image("jpg", size=(6, 8)), "label": sl.Int("cls")}
    (batch,) = epoch(shards, fields=fields, batch_size=12, **options)
    return batch


def original(number):
    return PIL.Image.open(io.BytesIO(pictured(number)[1][1]))


@pytest.mark.parametrize("source", ["numpy", "torch"])
@pytest.mark.parametrize("target", ["numpy", "torch"])
@pytest.mark.parametrize("non_blocking", [False, True])
def test_a_column_is_copied_whole_or_sample_by_sample(shards, source, target, non_blocking):
    library, _ = pytest.importorskip(target), pytest.importorskip(source)
    batch = whole(shards, output=source)
    for name, dtype in (("image", library.uint8), ("label", library.int64)):
        column, shape = batch[name], tuple(batch[name].shape)
        copy = library.zeros(shape, dtype=dtype)
        copies = [library.zeros(shape[1:], dtype=dtype) for _ in column]
        sl.copy_to(column, copy, non_blocking=non_blocking)
        sl.copy_to(column, copies, non_blocking=non_blocking)
        assert copy.tolist() == [one.tolist() for one in copies] == column.tolist()


def test_a_slice_is_copied_into_a_slice_and_nowhere_else(shards):
    images, room = whole(shards)["image"], np.zeros((5, 3, 6, 8), np.uint8)
    sl.copy_to(images[4:7], room[1:4])
    assert np.array_equal(room[1:4], images[4:7]) and not room[[0, 4]].any()


def test_a_list_of_sizes_is_copied_into_a_list(shards):
    images = whole(shards, sl.Image("jpg", layout="NHWC"))["image"]
    copies = [np.zeros(image.shape, np.uint8) for image in images]
    sl.copy_to(images, copies)
    assert all(np.array_equal(copy, original(n)) for n, copy in enumerate(copies))
    with pytest.raises(ValueError, match="needs a list of destinations"):
        sl.copy_to(images, copies[0])


@pytest.mark.parametrize(
    ("destination", "error", "message"),
    [
        (np.zeros((12, 3, 8, 6), np.uint8), ValueError, r"shape \(12, 3, 6, 8\).*\(12, 3, 8, 6\)"),
        (np.zeros((12, 3, 6, 8), np.int8), TypeError, "is uint8, and the destination int8"),
        (np.zeros((12, 3, 6, 8), np.uint8, "F"), ValueError, "destination must be contiguous"),
        (np.zeros((24, 3, 6, 8), np.uint8)[::2], ValueError, "destination must be contiguous"),
        (np.frombuffer(bytes(1728), np.uint8).reshape(12, 3, 6, 8), ValueError, "read-only"),
        (list(np.zeros((11, 3, 6, 8), np.uint8)), ValueError, "12 samples, not 11"),
        ([*np.zeros((11, 3, 6, 8), np.uint8), np.zeros(1, np.uint8)], ValueError, "shape"),
        (bytearray(1728), TypeError, "not bytearray"),
    ],
)
def test_a_wrong_destination_is_refused_untouched(shards, destination, error, message):
    with pytest.raises(error, match=message):
        sl.copy_to(whole(shards)["image"], destination)
    assert not any(np.any(part) for part in destination)


def test_a_wrong_column_is_refused(shards):
    batch = whole(shards)
    with pytest.raises(ValueError, match="column must be contiguous"):
        sl.copy_to(batch["label"][::2], np.zeros(6, np.int64))
    with pytest.raises(TypeError, match="not str"):
        sl.copy_to(batch["__key__"], [np.zeros(6, np.uint8)] * 12)


@pytest.mark.parametrize("output", ["numpy", "torch", "jax"])
def test_record_stream_leaves_host_columns_and_the_stream_alone(shards, output):
    pytest.importorskip(output)

    class Stream:
        def __getattr__(self, name):
            raise AssertionError(f"a host column asked for the stream's {name}")

    batch = whole(shards, sl.Image("jpg"), output=output)
    assert [sl.record_stream(column, Stream()) for column in batch.values()] == [None] * 5


def test_geometry_says_what_was_shown(shards):
    field = sl.Image("jpg", size=16, crop="random_resized", flip=0.5, layout="NHWC", geometry=True)
    batch = whole(shards, field, shuffle=True)
    assert set(batch["image_flip"].tolist()) == {False, True}
    for row, number in enumerate(batch["label"].tolist()):
        assert batch["image_size"][row].tolist() == list(original(number).size[::-1])
        shown = original(number).crop(batch["image_box"][row].tolist())
        for size in ((16, shown.height), (16, 16)):
            shown = shown.resize(size, PIL.Image.Resampling.BILINEAR)
        step = -1 if batch["image_flip"][row] else 1
        assert np.array_equal(batch["image"][row], np.asarray(shown)[:, ::step])


@pytest.mark.parametrize(
    ("options", "box"),
    [
        ({}, [0, 0, 80, 40]),
        ({"size": 10, "crop": None}, [0, 0, 80, 40]),
        ({"size": 10}, [20, 0, 60, 40]),
        ({"size": 10, "resize": 20}, [30, 10, 50, 30]),
    ],
)
def test_a_box_is_in_the_pictures_own_pixels_in_padded_slots_too(tmp_path, options, box):
    paths = write_shards(tmp_path, [1], lambda _: [("0.jpg", encoded(picture(0, 80, 40)))])
    fields = {"x": sl.Image("jpg", geometry=True, **options)}
    (batch,) = epoch(paths, fields=fields, batch_size=2, last_batch="pad")
    assert batch["x_size"].tolist() == [[40, 80]] * 2 and batch["x_box"].tolist() == [box] * 2
    assert [batch[f"x_{name}"].dtype for name in ("size", "box", "flip")] == ["i8", "f4", "?"]


def test_jax_output(shards):
    jax = pytest.importorskip("jax")
    batch, expected = whole(shards, output="jax"), whole(shards)
    for name, dtype in (("image", "uint8"), ("label", "int32"), ("__valid__", "bool")):
        assert isinstance(batch[name], jax.Array) and batch[name].dtype == dtype
        assert batch[name].tolist() == expected[name].tolist()
    assert batch["__key__"] == expected["__key__"]


def test_jax_never_makes_a_large_float_infinite(tmp_path):
    pytest.importorskip("jax")
    stages = [sl.MapBatch(lambda _: {"x": np.array([np.inf, 1e300])})]
    with pytest.raises(ValueError, match="jax_enable_x64"):
        epoch(write_shards(tmp_path, [1]), output="jax", stages=stages)


def test_jax_never_wraps_a_large_integer(tmp_path):
    pytest.importorskip("jax")
    with pytest.raises(ValueError, match="jax_enable_x64"):
        epoch(write_shards(tmp_path, [1], first=2**31), output="jax")


@pytest.mark.parametrize("output", ["numpy", "torch", "jax"])
@pytest.mark.parametrize("by_stage", [False, True])
def test_bfloat16_is_float32_rounded_to_the_nearest(shards, output, by_stage):
    pytest.importorskip(output)
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    options = {"mean": MEAN, "std": STD, "dtype": "bfloat16"}
    image = sl.Image("jpg", size=8, **{} if by_stage else options)
    stages = [sl.Normalize(**options)] * by_stage
    column = whole(shards, image, stages=stages, output=output)["image"]
    exact = whole(shards, sl.Image("jpg", size=8, **options | {"dtype": "float32"}))["image"]
    assert str(column.dtype).endswith("bfloat16")
    assert column.tolist() == exact.astype(bfloat16).tolist() != exact.tolist()
