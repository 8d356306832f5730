"""Boxes land where their part of the picture does."""

import json

import numpy as np
import PIL.Image
import pytest

import streamloader as sl
from rig.images import jpegs
from rig.reading import epoch, labelled, plain
from rig.shards import encoded, write_shards

BOX = [24, 8, 64, 40]
GEOMETRIES = [
    {},
    {"size": (50, 90), "crop": None},
    {"size": 60, "resize": 80},
    {"size": 64, "crop": "random_resized", "scale": (0.1, 1), "views": 3},
    {"size": 90, "crop": "random", "resize": (40, 150)},
    {"size": (120, 100), "crop": "pad"},
    {"resize": (50, 100), "max_size": 120, "multiple": 8},
]


def marked(orientation=1):
    """A JPEG that is white just where BOX is."""
    image = PIL.Image.new("L", (96, 64))
    image.paste(255, BOX)
    return jpegs.oriented(encoded(image), orientation)


def written(folder, documents, orientation=lambda n: 1):
    def members(n):
        text = documents[n] if isinstance(documents[n], str) else json.dumps(documents[n])
        return [(f"{n}.jpg", marked(orientation(n))), (f"{n}.json", text.encode())][
            : 1 + (documents[n] is not None)
        ]

    return write_shards(folder, [len(documents)], members)


def assert_on_the_white(images, boxes, counts, within=1):
    for image, own, count in zip(images, boxes, counts, strict=True):
        if image.ndim == 4:
            assert_on_the_white(image, own, count, within)
        elif white := PIL.Image.fromarray(image[0] > 127).getbbox():
            assert count == 1 and np.abs(own[0] - white).max() <= within
        else:
            assert not count or (own[0, 2:] - own[0, :2]).min() <= within


@pytest.mark.parametrize("options", GEOMETRIES, ids=str)
def test_they_follow_every_crop_flip_and_orientation(tmp_path, options, on):
    paths = written(tmp_path, [{"boxes": [BOX]}] * 16, lambda n: 1 + n % 8)
    fields = {
        "boxes": sl.Boxes("json", drawn_on="stored"),
        "image": sl.Image("jpg", flip=0.5, **options),
    }
    (batch,) = epoch(paths, fields=fields, batch_size=18, last_batch="pad", **on)
    assert batch["boxes"].dtype == np.float32 and batch["boxes_count"].mean() > 0.5
    assert_on_the_white(batch["image"], batch["boxes"], batch["boxes_count"])


def test_they_are_clamped_dropped_and_padded(tmp_path):
    boxes = [[0, 0, 10, 10], [-5, 2.5, 48, 99], [30, 30, 30, 40], [70, 8, 90, 16]]
    documents = [{"boxes": boxes, "labels": [1, 2, 3, 4]}, {"boxes": [], "labels": []}, None]
    fields = {"image": sl.Image("jpg", size=32), "b": sl.Boxes("json", default=[])}
    with labelled(written(tmp_path, documents), fields=fields) as loader:
        text = loader.to_json()
    with sl.Loader.from_json(text) as loader:
        (batch,) = loader
    nothing = [[0, 0, 0, 0]] * 2
    assert batch["b"].tolist() == [[[0, 1.25, 16, 32], [27, 4, 32, 8]], nothing, nothing]
    assert batch["b_labels"].tolist() == [[2, 4], [-1, -1], [-1, -1]]
    assert batch["b_count"].tolist() == [2, 0, 0]


def test_a_batch_may_have_no_box_at_all(tmp_path, on):
    fields = {"image": sl.Image("jpg"), "b": sl.Boxes("json")}
    (batch,) = epoch(written(tmp_path, [{"boxes": []}]), fields=fields, **on)
    assert batch["b"].shape == (1, 0, 4)


def test_all_formats_agree(tmp_path):
    annotations = [
        {"bbox": [0, 0, 9, 9], "category_id": 1, "iscrowd": 1},
        {"bbox": [24, 8, 40, 32], "category_id": 7, "iscrowd": 0},
    ]
    for number, (format, document) in enumerate(
        [
            ("xyxy", {"boxes": [BOX], "labels": [7]}),
            ("xywh", {"boxes": [[24, 8, 40, 32]], "labels": [7]}),
            ("coco", annotations),
            ("coco", {"annotations": annotations}),
        ]
    ):
        fields = {"image": sl.Image("jpg"), "b": sl.Boxes("json", format=format, count=2)}
        (one,) = epoch(written(tmp_path / f"{number}", [document]), fields=fields, batch_size=None)
        assert (one["b"].tolist(), one["b_labels"].tolist()) == ([BOX, [0] * 4], [7, -1])


def test_the_boxes_of_a_turned_picture_need_a_word(tmp_path):
    paths = written(tmp_path, [{"boxes": [[1, 2, 3, 90]]}], lambda n: 6)

    def found(image, boxes):
        fields = {"image": sl.Image("jpg", **image), "b": sl.Boxes("json", **boxes)}
        return epoch(paths, fields=fields)[0]["b"].tolist()

    assert found({"exif": True}, {}) == found({}, {"drawn_on": "upright"}) == [[[1, 2, 3, 90]]]
    assert found({"exif": False}, {}) == [[[1, 2, 3, 64]]]
    with pytest.raises(sl.DataError, match=r"orientation 6.*drawn_on="):
        found({}, {})
    with pytest.raises(ValueError, match="does not follow orientation tags"):
        found({"exif": False}, {"drawn_on": "upright"})


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ("{", "Expecting"),
        ([], 'format="coco"'),
        ({"boxes": [[1, 2, 3]]}, "four numbers"),
        ({"boxes": [BOX, [1]]}, "four numbers"),
        ({"boxes": [["1", 2, 3, 4]]}, "four numbers"),
        ({"boxes": [[1, 2, 3, float("nan")]]}, "not finite"),
        ({"boxes": [[5, 5, 2, 9]]}, 'format="xywh"'),
        ({"boxes": [BOX], "labels": []}, "one label"),
        ({"boxes": [BOX], "labels": ["cat"]}, "one label"),
        ({"boxes": [BOX] * 3}, "over count=2"),
        (None, "it has no 'json'"),
    ],
)
def test_bad_boxes_are_named_and_can_be_skipped(tmp_path, document, message):
    paths = written(tmp_path, [document, {"boxes": [BOX]}])
    fields = {"image": sl.Image("jpg"), "b": sl.Boxes("json", count=2)}
    with pytest.raises(sl.DataError, match=f"sample '0'.*{message}"):
        epoch(paths, fields=fields)
    batch = plain(epoch(paths, fields=fields, on_error="skip")[0])
    assert (batch["__valid__"], batch["b"]) == ([False, True], [[BOX, [0] * 4]] * 2)


COCO = {"bbox": [24, 8, 40, 32], "category_id": 3}


@pytest.mark.parametrize(
    ("form", "document", "label"),
    [
        ("xyxy", {"boxes": [BOX], "labels": [3.0]}, 3),
        ("xyxy", {"boxes": [BOX], "labels": None, "width": 96, "height": 64}, 0),
        ("coco", [COCO | {"iscrowd": "0"}], 3),
        ("coco", {"annotations": [COCO | {"bbox": BOX, "bbox_mode": 0}]}, 3),
        ("coco", {"annotations": [COCO], "image": {"width": 64, "height": 96}}, 3),
    ],
)
def test_they_are_read_as_tools_write_them(tmp_path, form, document, label):
    fields = {"image": sl.Image("jpg"), "b": sl.Boxes("json", format=form)}
    (batch,) = epoch(written(tmp_path, [document]), fields=fields)
    assert (batch["b"].tolist(), batch["b_labels"].tolist()) == ([[BOX]], [[label]])


@pytest.mark.parametrize(
    ("form", "document", "message"),
    [
        ("xywh", {"boxes": [[0.5, 0.5, 0.7, 0.7]]}, "shares of the sides"),
        ("xyxy", {"boxes": [BOX], "classes": [3]}, 'has "classes" and no "labels"'),
        ("xyxy", {"boxes": [BOX], "width": 192, "height": 128}, "192 x 128.*96 x 64"),
        ("coco", {"annotations": [COCO], "images": [{"width": 9, "height": 64}]}, "9 x 64"),
        ("coco", [COCO | {"image_id": 1}, COCO | {"image_id": 2}], 'one "image_id"'),
        ("coco", [COCO | {"bbox_mode": 3}], "bbox_mode"),
        ("coco", [{"bbox": BOX}], "category_id"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, form, document, message):
    fields = {"image": sl.Image("jpg"), "b": sl.Boxes("json", format=form)}
    with pytest.raises(sl.DataError, match=message):
        epoch(written(tmp_path, [document]), fields=fields)


def test_a_broken_picture_is_blamed_and_not_its_boxes(tmp_path, on):
    text = json.dumps({"boxes": [BOX], "width": 96, "height": 64}).encode()
    paths = write_shards(tmp_path, [1], lambda n: [("0.jpg", b"x"), ("0.json", text)])
    with pytest.raises(sl.DataError, match="as an image"):
        epoch(paths, fields={"b": sl.Boxes("json"), "image": sl.Image("jpg")}, **on)


def test_a_default_picture_shows_no_boxes(tmp_path):
    fields = {"image": sl.Image("png", size=8, default=0), "b": sl.Boxes("json")}
    (batch,) = epoch(written(tmp_path, [{"boxes": [[0, 0, 9, 9]]}]), fields=fields)
    assert batch["b_count"].tolist() == [0]


def test_bad_arguments():
    with pytest.raises(ValueError, match="format must be one of"):
        sl.Boxes("json", format="yolo")
    with pytest.raises(ValueError, match=r"default can only be \[\]"):
        sl.Boxes("json", default=[BOX])
    with pytest.raises(ValueError, match=r"which is no sl\.Image"):
        labelled("a.tar", fields={"b": sl.Boxes("json")})
