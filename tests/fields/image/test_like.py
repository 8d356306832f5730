"""An image that is `like` another has its geometry."""

import numpy as np
import PIL.Image
import pytest

import streamloader as sl
from rig.images import jpegs
from rig.images.reference import assert_same
from rig.reading import epoch, labelled, plain
from rig.shards import encoded, picture, write_shards

from .test_boxes import GEOMETRIES


def pairs(folder, other, orientation=1):
    """Each sample has a JPEG, and what `other` makes of its number and the same file."""

    def members(n):
        file = encoded(picture(n, 40 + n, 30))
        return [(f"{n}.jpg", jpegs.oriented(file, orientation)), (f"{n}.b.jpg", other(n, file))]

    return write_shards(folder, [6], members)


@pytest.mark.parametrize("options", GEOMETRIES, ids=str)
def test_equal_pictures_come_out_equal(tmp_path, options, on):
    fields = {
        "other": sl.Image("b.jpg", like="image"),
        "also": sl.Image("b.jpg", like="image"),
        "same": sl.Image("jpg", like="image"),
        "image": sl.Image("jpg", flip=0.5, **options),
    }
    # The others have no tag, so their sizes tell that they must be turned too.
    paths = pairs(tmp_path, lambda n, file: file, orientation=6)
    with labelled(paths, fields=fields, last_batch="pad", **on) as loader:
        text = loader.to_json()
    with sl.Loader.from_json(text) as loader:
        batches = list(map(plain, loader))
    assert len(batches) == 2
    for batch in batches:
        assert batch["other"] == batch["also"] == batch["same"] == batch["image"]


def test_it_keeps_its_own_form(tmp_path, on):
    image = sl.Image("jpg", size=16, crop="random_resized", flip=0.5)
    own = {"mode": "L", "dtype": "float32", "interpolation": "lanczos", "layout": "NHWC"}
    paths = pairs(tmp_path, lambda n, file: file)
    fields = {"image": image, "b": sl.Image("b.jpg", like="image", **own)}
    alone = {"image": sl.Image("jpg", size=16, crop="random_resized", flip=0.5, **own)}
    assert_same(epoch(paths, fields=fields, **on)[0]["b"], epoch(paths, fields=alone)[0]["image"])


def test_another_size_and_an_unknown_turn_are_errors(tmp_path, on):
    fields = {"image": sl.Image("jpg", size=8), "b": sl.Image("b.jpg", like="image")}
    paths = pairs(tmp_path / "a", lambda n, file: encoded(picture(0, 40, 30)))
    with pytest.raises(sl.DataError, match=r"'1'.*is 40 x 30 pixels, and its image is 41 x 30"):
        epoch(paths, fields=fields, **on)
    with pytest.raises(sl.DataError, match=r"orientation 3.*exif=True"):
        epoch(pairs(tmp_path / "b", lambda n, file: file, orientation=3), fields=fields, **on)


@pytest.mark.parametrize("options", [{}, {"size": 20, "crop": "pad"}])
def test_defaults_take_the_size_of_what_is_there(tmp_path, options, on):
    def batches(folder, has_all):
        def members(n):
            file = encoded(PIL.Image.new("L", (9 + n, 20 - n), 5), "PNG")
            names = ["a.png", "b.png", "c.png"]
            return [(f"{n}.{name}", file) for name in (names if has_all else [names[n % 3]])]

        fields = {
            "image": sl.Image("a.png", default=5, **options),
            "b": sl.Image("b.png", like="image", default=5),
            "c": sl.Mask("c.png", default=5, fill=5),
        }
        found = epoch(write_shards(tmp_path / folder, [6], members), fields=fields, **on)
        return [[np.array(row).tolist() for n in fields for row in batch[n]] for batch in found]

    assert batches("some", False) == batches("all", True)


def test_bad_arguments():
    with pytest.raises(ValueError, match="flip comes from like='image'"):
        sl.Image("png", like="image", flip=0.5)
    with pytest.raises(ValueError, match="which is itself like='a'"):
        labelled("a.tar", fields={"a": sl.Image("png", like="a")})
    with pytest.raises(ValueError, match="fill is for padding"):
        labelled("a.tar", fields={"a": sl.Image("png"), "b": sl.Image("png", like="a", fill=9)})
