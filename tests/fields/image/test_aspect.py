"""Resizing that keeps the shape, padding, and what shows through a transparent picture."""

import io
import json

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

import streamloader as sl
from rig.images.devices import by_kernels, seeds
from rig.images.reference import assert_same, by_pillow
from rig.reading import epoch, labelled
from rig.shards import encoded, picture, write_shards
from streamloader.fields.image import geometry

SIZES = np.random.default_rng(0).integers(20, 900, (300, 2))


def resized(sizes, **options):
    return geometry.views(sl.Image("jpg", **options), np.array(sizes), seeds(len(sizes))).resized


def test_padding_is_pillows(device):
    field = sl.Image("jpg", size=(40, 51), crop="pad", fill=(1, 2, 3), layout="NHWC")
    files = [encoded(picture(0, *size)) for size in (SIZES[:30] // 8).tolist()]
    for file, found in zip(files, by_kernels(device, files, field), strict=True):
        source = PIL.Image.open(io.BytesIO(file))
        wanted = PIL.ImageOps.pad(source, (51, 40), PIL.Image.BILINEAR, field.fill)
        assert np.abs(found.astype(int) - wanted).max() <= 1  # it may resize down first
        assert_same(by_pillow(file, field, 0), found)


def test_max_size_is_torchvisions():
    for (width, height), found in zip(SIZES, resized(SIZES, resize=80, max_size=133), strict=True):
        short, long = 80, int(80 * max(width, height) / min(width, height))
        short, long = (int(133 * short / long), 133) if long > 133 else (short, long)
        assert found.tolist() == ([short, long] if width <= height else [long, short])


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"max_size": 100}, [[100, 75], [30, 40], [100, 1]]),
        ({"multiple": 28}, [[504, 364], [28, 28], [896, 28]]),
        ({"resize": 60, "max_size": 90, "multiple": 32}, [[64, 64], [64, 64], [64, 32]]),
        ({"size": 100, "crop": "pad", "resize": 60}, [[80, 60], [60, 80], [100, 1]]),
        ({"size": 100, "crop": "pad", "multiple": 16}, [[96, 80], [80, 96], [96, 16]]),
    ],
)
def test_sides(options, wanted):
    assert resized([(500, 375), (30, 40), (900, 2)], **options).tolist() == wanted


def test_each_short_side_of_a_range_is_as_likely():
    sides, counts = np.unique(resized([(50, 40)] * 5000, resize=(8, 12))[:, 1], return_counts=True)
    assert sides.tolist() == [8, 9, 10, 11, 12]
    assert np.abs(counts - 1000).max() < 150


def test_a_strip_that_would_fill_the_memory_is_refused(tmp_path, on):
    paths = write_shards(tmp_path, [1], lambda n: [("0.jpg", encoded(picture(0, 3000, 1)))])
    with pytest.raises(sl.DataError, match=r"2,400,000 x 800 pixels\. Pass max_size"):
        epoch(paths, fields={"image": sl.Image("jpg", resize=800)}, **on)


@pytest.mark.parametrize("stored", ["RGBA", "LA", "P", "L", "RGB"])
def test_a_background_shows_through(tmp_path, stored):
    source = picture(0, 30, 20)
    source.putalpha(picture(1, 30, 20).getchannel(0))
    keys = {"P": bytes(range(200)), "L": source.convert("L").getpixel((0, 0))}
    options = {"transparency": keys[stored]} if stored in keys else {}
    source = source if "A" in stored else source.convert("RGB")
    file = encoded(source.convert(stored), "PNG", **options)
    fields = {
        "plain": sl.Image("png", layout="NHWC"),
        "behind": sl.Image("png", layout="NHWC", background=(255, 128, 0)),
    }
    (batch,) = epoch(write_shards(tmp_path, [1], lambda n: [("0.png", file)]), fields=fields)
    front = PIL.Image.open(io.BytesIO(file)).convert("RGBA")
    wanted = PIL.Image.alpha_composite(PIL.Image.new("RGBA", (30, 20), (255, 128, 0)), front)
    assert_same(batch["behind"][0], np.asarray(wanted)[..., :3])
    assert_same(batch["plain"][0], np.asarray(front)[..., :3])


@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("float32", 1)])
def test_deep_grey_has_a_background_and_a_fill(dtype, white):
    source = PIL.Image.fromarray(np.array([[300, 65535]], np.uint16))
    colours = {"background": (255, 0, 0), "fill": (0, 0, 255)}
    field = sl.Image("png", size=2, crop="pad", dtype=dtype, layout="NHWC", **colours)
    found = by_pillow(encoded(source, "PNG", transparency=300), field, 0) / white
    assert found.tolist() == [[[1, 0, 0], [1, 1, 1]], [[0, 0, 1], [0, 0, 1]]]


@pytest.fixture
def squares(tmp_path):
    file = encoded(PIL.Image.new("L", (8, 8), 3), "PNG")
    return write_shards(tmp_path, [1], lambda n: [("0.png", file)])


def test_a_mask_is_padded_only_with_a_stated_label(squares):
    image = sl.Image("png", size=(2, 4), resize=2)  # which pads only some shapes
    (batch,) = epoch(squares, fields={"image": image, "mask": sl.Mask("png", fill=-100)})
    assert batch["mask"].tolist() == [[[-100, 3, 3, -100]] * 2]
    with pytest.raises(sl.DataError, match=r"is padded.*fill=255"):
        epoch(squares, fields={"image": image, "mask": sl.Mask("png")})
    for options in ({"crop": "pad"}, {"crop": "random", "resize": (2, 8)}):
        fields = {"image": sl.Image("png", size=4, **options), "mask": sl.Mask("png")}
        with pytest.raises(ValueError, match=r"which pads.*fill=255"):
            labelled(squares, fields=fields)


def test_a_pipeline_of_version_1_pads_masks_with_0(squares):
    image = {"type": "Image", "extension": "png", "size": [2, 4], "resize": 2}
    fields = {"image": image, "mask": {"type": "Mask", "extension": "png"}}
    text = json.dumps({"version": 1, "dataset": squares, "fields": fields, "batch_size": 1})
    with sl.Loader.from_json(text, device="cpu") as loader:
        assert next(iter(loader))["mask"].tolist() == [[[0, 3, 3, 0]] * 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"views": 2}, "views needs size="),
        ({"size": 8, "views": 0}, "views must be at least 1"),
        ({"crop": "pad"}, "needs size="),
        ({"resize": (9, 8)}, "low <= high"),
        ({"resize": 9, "max_size": 8}, "less than resize"),
        ({"size": 8, "max_size": 9}, "max_size needs resize="),
        ({"size": 8, "multiple": 2}, 'multiple goes with crop="pad"'),
        ({"size": 8, "crop": "pad", "multiple": 9}, "does not fit"),
        ({"fill": 3}, "fill is for padding"),
        ({"size": 8, "fill": 256}, "fill must be at most 255"),
        ({"background": (1, 2)}, "background must be one number or 3"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        sl.Image("jpg", **options)
