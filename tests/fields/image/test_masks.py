"""A mask follows its image, by Pillow's nearest pixel, with its stored values."""

import io

import numpy as np
import PIL.Image
import pytest

from rig.images.reference import assert_same, by_pillow, transformed, view_of
from rig.reading import epoch, plain
from rig.shards import encoded, picture, write_shards
from streamloader.fields.image import pixels
from streamloader.fields.image.field import Image
from streamloader.fields.image.mask import Mask
from streamloader.fields.image.opening import open_image

from .test_rendering import CROPS


def labels(mode, width, height):
    values = np.random.default_rng(0).integers(0, 2**16, (height, width))
    kind = {"1": bool, "L": np.uint8, "P": np.uint8, "I;16": np.uint16, "I": np.int32}[mode]
    picture = PIL.Image.fromarray((values % 2 if mode == "1" else values - 9).astype(kind))
    if mode == "P":
        picture.putpalette(bytes(range(255, -1, -1)) * 3)
    return encoded(picture, "TIFF" if mode == "I" else "PNG")


def rendered(file, view, dtype="int64"):
    out = np.full(view.window_length[0, ::-1], 99, pixels.stored_dtype(Mask("png", dtype=dtype)))
    pixels.render_mask(open_image(file), view, 0, out, 200)
    return out


def wanted(file, view):
    picture = transformed(PIL.Image.open(io.BytesIO(file)), view, PIL.Image.Resampling.NEAREST)
    inside = PIL.Image.new("L", tuple(view.original[0]), 1)
    inside = transformed(inside, view, PIL.Image.Resampling.NEAREST)
    return np.where(inside, np.asarray(picture).astype(np.int64), 200)


@pytest.mark.parametrize("mode", ["1", "L", "P", "I;16", "I"])
def test_every_crop(mode):
    for size in [(1, 1), (64, 40), (37, 150), (300, 3)]:
        file = labels(mode, *size)
        for seed, options in enumerate(list(CROPS.values()) * 3):
            view = view_of(Image("jpg", flip=0.5, **options), size, seed)
            assert_same(rendered(file, view), wanted(file, view), f"{size} {options}")


@pytest.mark.parametrize("mode", ["P", "I;16"])
def test_centres_that_fall_between_two_pixels(mode):
    for source in range(2, 40, 2):
        file = labels(mode, source, source)
        for side in range(1, 50):
            view = view_of(Image("jpg", size=side, crop=None), (source, source), 0)
            assert_same(rendered(file, view), wanted(file, view), f"{source} to {side}")


def test_it_lines_up_with_its_image():
    blocks = np.random.default_rng(0).integers(0, 256, (4, 6), np.uint8)
    file = encoded(PIL.Image.fromarray(blocks.repeat(50, 0).repeat(50, 1)), "PNG")
    field = Image("png", size=100, crop="random_resized", flip=0.5, mode="L")
    for seed in range(10):
        mask = rendered(file, view_of(field, (300, 200), seed))
        assert (mask == by_pillow(file, field, seed)[0]).mean() > 0.8


def test_narrower_types_keep_the_values_or_refuse():
    file, view = labels("I;16", 9, 9), view_of(Image("jpg"), (9, 9), 0)
    assert_same(rendered(file, view, "uint16"), wanted(file, view).astype(np.uint16))
    with pytest.raises(ValueError, match=r"label \d+ does not fit dtype='uint8'"):
        rendered(file, view, "uint8")


def test_a_mask_of_another_size_is_refused():
    with pytest.raises(ValueError, match="it is 9 x 8 pixels, and its image is 8 x 9"):
        rendered(labels("L", 9, 8), view_of(Image("jpg", size=4), (8, 9), 0))


@pytest.mark.parametrize("mode", ["RGB", "LA", "F"])
def test_a_picture_that_is_not_labels_is_refused(mode):
    with pytest.raises(ValueError, match=f"one channel of whole numbers, not mode '{mode}'"):
        rendered(encoded(PIL.Image.new(mode, (4, 4)), "TIFF"), view_of(Image("jpg"), (4, 4), 0))


def test_bad_arguments():
    with pytest.raises(TypeError, match="like must be the name of an Image field"):
        Mask("png", like=Image("jpg"))
    with pytest.raises(ValueError, match="dtype must be one of"):
        Mask("png", dtype="float32")


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("options", [{}, {"size": 12, "crop": "random_resized", "flip": 0.5}])
def test_a_default_beside_a_mask_is_a_plain_picture_of_the_masks_size(tmp_path, options, where):
    def batches(folder, has_picture):
        def members(n):
            size = 20 + n, 30 - n
            image = PIL.Image.new("RGB", size, (9, 8, 7)) if n % 3 else picture(n, *size)
            mask = [(f"{n}.seg.png", encoded(picture(n, *size).getchannel(0), "PNG"))]
            return mask + [(f"{n}.png", encoded(image, "PNG"))] * (has_picture or n % 3 == 0)

        fields = {
            "mask": Mask("seg.png"),
            "image": Image("png", default=(9, 8, 7), geometry=True, **options),
        }
        paths = write_shards(tmp_path / folder, [7], members)
        found = epoch(paths, fields=fields, metadata=False, last_batch="pad", device=where)
        return list(map(plain, found))

    assert batches("without", False) == batches("with", True)
