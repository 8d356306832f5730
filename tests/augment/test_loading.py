"""`Image(augment=)` in a loader."""

import json
import pickle

import numpy as np
import PIL.Image
import pytest
from PIL import ImageEnhance, ImageFilter, ImageOps

import streamloader as sl
from rig.host import card
from rig.host.stream_context import HostStreamContext
from rig.images.augmenting import OPERATIONS
from rig.images.reference import assert_same
from rig.reading import epoch, plain
from rig.shards import encoded, picture, write_shards
from streamloader import augment as A

BICUBIC = PIL.Image.Resampling.BICUBIC
CROP = {"crop": "random_resized", "flip": 0.5}
FLOATS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
TIMM = A.RandAugment.from_timm("rand-m9-n4-mstd0.5-inc1")
DEIT = [TIMM, A.Erase(value="random", p=0.5)]
DINO = [A.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8), A.Grayscale(p=0.2), A.GaussianBlur(9, p=0.5)]
FIELDS = {
    "deit": sl.Image("jpg", size=24, augment=DEIT, dtype="bfloat16", **CROP, **FLOATS),
    "dino": sl.Image("jpg", size=9, views=3, augment=DINO, dtype="float32", **CROP),
    "bytes": sl.Image("jpg", size=(7, 11), views=2, augment=[TIMM], layout="NHWC", **CROP),
    "plain": sl.Image("jpg", size=8, views=2, dtype="float16", **CROP),
    "padded": sl.Image("jpg", size=(12, 30), crop="pad", fill=(200, 9, 9), augment=[TIMM]),
    "grey": sl.Image("jpg", size=(30, 12), crop="pad", fill=90, mode="L", augment=[TIMM, *DINO]),
    "frames": sl.Images("jpg", count=2, size=8, views=2, augment=DEIT, dtype="float16", **CROP),
    "whole": sl.Image("jpg", resize=(10, 30), augment=DEIT, dtype="float16"),
}


@pytest.fixture(params=["cpu", "host kernels", pytest.param("cuda", marks=pytest.mark.gpu)])
def on(request, monkeypatch):
    """A loader's options for each way of making images."""
    if request.param == "host kernels":
        card.pretend(monkeypatch)
    return {"device": "cuda" if request.param == "cuda" else "cpu", "output": "numpy"}


def members(n):
    """JPEG in colour and grey, among files that the kernels leave to Pillow."""
    image = picture(n, 40 + n * 7 % 50, 40 + n * 11 % 50)
    deep = PIL.Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257)
    others = {2: encoded(image.convert("L")), 3: encoded(image, "PNG"), 4: encoded(deep, "PNG")}
    labels = PIL.Image.fromarray(np.asarray(image)[..., 0] // 32)
    file = others.get(n % 7, encoded(image))
    return [(f"{n}.jpg", file), (f"{n}.mask", encoded(labels, "PNG"))]


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("augment"), [11, 10], members)


def column(shards, field, **options):
    batches = epoch(shards, fields={"x": field}, last_batch="pad", **options)
    return [image for batch in batches for image in batch["x"]]


@pytest.mark.parametrize(
    ("operation", "call"),
    [
        (
            A.Rotate((17, 17), interpolation="bicubic", fill=(9, 8, 7)),
            lambda p: p.rotate(17, BICUBIC, fillcolor=(9, 8, 7)),
        ),
        (A.Rotate((-45, -45), center=(3, 9)), lambda p: p.rotate(-45, center=(3, 9))),
        (A.Rotate((90, 90), interpolation="bicubic"), lambda p: p.rotate(90, BICUBIC)),
        (A.GaussianBlur(sigma=(1.3, 1.3)), lambda p: p.filter(ImageFilter.GaussianBlur(1.3))),
        (A.Grayscale(), lambda p: p.convert("L").convert("RGB")),
        (A.Solarize(100), lambda p: ImageOps.solarize(p, 100)),
        (A.Posterize(3), lambda p: ImageOps.posterize(p, 3)),
        (A.Invert(), ImageOps.invert),
        (A.Equalize(), ImageOps.equalize),
        (A.Autocontrast(), ImageOps.autocontrast),
        (A.Sharpness(1.7), lambda p: ImageEnhance.Sharpness(p).enhance(1.7)),
        (A.ColorJitter(contrast=(0.6, 0.6)), lambda p: ImageEnhance.Contrast(p).enhance(0.6)),
    ],
)
def test_it_is_pillows_call_on_the_same_crop(shards, on, operation, call):
    options = {"size": 32, "layout": "NHWC", **CROP}
    crops = column(shards, sl.Image("jpg", **options))
    found = column(shards, sl.Image("jpg", augment=[operation], **options), **on)
    assert_same(np.array(found), np.array([call(PIL.Image.fromarray(crop)) for crop in crops]))


@pytest.fixture(scope="module")
def on_the_cpu(shards):
    return epoch(shards, fields=FIELDS, last_batch="pad")


def test_all_forms_of_field_are_the_same_on_every_device(shards, on_the_cpu, on):
    batches = epoch(shards, fields=FIELDS, last_batch="pad", **on)
    for found, wanted in zip(batches, on_the_cpu, strict=True):
        for name in FIELDS:
            for image, reference in zip(found[name], wanted[name], strict=True):
                assert_same(image, reference, name)


def test_stand_ins_and_defaults_are_augmented_once(tmp_path, on):
    def some_bad(n):
        return {3: [(f"{n}.jpg", b"junk")], 5: [(f"{n}.cls", b"1")]}.get(n % 6) or members(n)

    paths = write_shards(tmp_path, [18], some_bad)
    options = {"size": 16, "default": 40, "views": 2, **CROP}
    run = {"on_error": "skip", "last_batch": "pad"}
    crops = np.array(column(paths, sl.Image("jpg", **options), on_error="skip"))
    field = sl.Image("jpg", augment=[A.Invert()], dtype="float32", **options)
    batches = epoch(paths, fields={"x": field}, **run | on)
    assert not all(valid for batch in batches for valid in batch["__valid__"])
    assert_same(np.concatenate([b["x"] for b in batches]), (255 - crops) / np.float32(255))


def test_each_sample_view_and_epoch_has_its_own_draw_and_resume_is_exact(tmp_path, on):
    paths = write_shards(tmp_path, [12], lambda n: [(f"{n}.jpg", encoded(picture(0, 30, 30)))])
    field = sl.Image("jpg", size=30, views=2, augment=[A.ColorJitter(0.5, 0.5, 0.5, 0.5)])

    def loader():
        return sl.Loader(sl.shards(paths), fields={"x": field}, batch_size=4, shuffle=True, **on)

    with loader() as first, loader() as second:
        batches = iter(first)
        seen = [next(batches)["x"]]
        second.load_state_dict(first.state_dict())
        seen += [batch["x"] for batch in batches]
        assert_same(np.array([batch["x"] for batch in second]), np.array(seen[1:]))
        seen += [batch["x"] for batch in first]
    assert len({view.tobytes() for batch in seen for views in batch for view in views}) == 48


def test_a_recipe_costs_two_launches_however_long(shards, monkeypatch):
    card.pretend(monkeypatch)
    launches, launch = [], HostStreamContext.launch
    monkeypatch.setattr(
        HostStreamContext, "launch", lambda *given: launches.append(given[1]) or launch(*given)
    )
    column(shards, sl.Image("jpg", size=8), batch_size=21)
    without = len(launches)
    column(shards, sl.Image("jpg", size=8, augment=[*DINO, TIMM]), batch_size=21)
    assert len(launches) == 2 * without + 2


def test_a_mask_follows_every_warp_and_no_change_of_colour(tmp_path, on):
    def labelled(n):
        labels = np.random.default_rng(n).integers(0, 200, (20, 30), np.uint8)
        file = encoded(PIL.Image.fromarray(labels), "PNG")
        return [(f"{n}.png", file), (f"{n}.mask", file)]

    warps = [A.Rotate(40, fill=255, p=0.7), A.Affine(9, (0.2, 0.2), (0.7, 1.4), 9, fill=255)]
    image = sl.Image("png", size=(20, 30), views=2, flip=0.5, augment=[*warps, A.Invert()])
    fields = {"image": image, "mask": sl.Mask("mask", fill=-1)}
    for batch in epoch(write_shards(tmp_path, [8], labelled), fields=fields, **on):
        shown = 255 - batch["image"][:, :, 0].astype(np.int64)
        assert_same(batch["mask"], np.where(shown == 255, -1, shown))
        assert -1 in batch["mask"]


def test_a_mask_needs_a_fill_only_to_follow_a_warp(shards):
    def fields(operation):
        return {"image": sl.Image("jpg", size=8, augment=[operation]), "mask": sl.Mask("mask")}

    with pytest.raises(ValueError, match=r"moves pixels.*fill=255"):
        sl.Loader(sl.shards(shards), fields=fields(A.OneOf([A.RandAugment()])), batch_size=4)
    masks = [[b["mask"] for b in epoch(shards, fields=fields(A.Invert(p=p)))] for p in (0, 1)]
    assert_same(*map(np.concatenate, masks))


def test_boxes_stay_around_what_they_mark(tmp_path, on):
    def marked(n):
        image = PIL.Image.new("L", (120, 90))
        image.paste(255, box := (40 + n, 30, 70, 55 + n))
        outside = [200, 0, 300, 90]  # dropped by the crop, and not to be turned back in
        boxes = json.dumps({"boxes": [outside, box]}).encode()
        return [(f"{n}.png", encoded(image, "PNG")), (f"{n}.json", boxes)]

    warps = [A.Affine(0, (0.1, 0.1), (0.7, 1.2)), A.OneOf([A.Rotate(60), A.Affine(shear=30)])]
    image = sl.Image("png", size=(90, 120), views=3, flip=0.5, mode="L", augment=warps)
    fields = {"image": image, "boxes": sl.Boxes("json")}
    for batch in epoch(write_shards(tmp_path, [8], marked), fields=fields, **on):
        shown = [PIL.Image.fromarray(x).getbbox() for x in batch["image"].reshape(-1, 90, 120)]
        assert batch["boxes"].reshape(-1, 4) == pytest.approx(np.array(shown), abs=2)


def test_an_image_like_another_moves_with_it_or_is_refused(shards, on):
    def fields(*own):
        image = sl.Image("jpg", size=16, augment=[A.Rotate(40), A.Invert()], **CROP)
        return {"image": image, "other": sl.Image("jpg", like="image", augment=own)}

    for batch in epoch(shards, fields=fields(A.Rotate(40)), **on):
        assert_same(batch["other"], 255 - batch["image"])
    for own in ([], [A.Rotate(30)], [A.Invert(), A.Rotate(40)]):
        with pytest.raises(ValueError, match="Begin both lists"):
            epoch(shards, fields=fields(*own))


def test_every_operation_comes_back_from_json_and_pickle(shards):
    fields = {f"x{n}": sl.Image("jpg", size=8, augment=[one]) for n, one in enumerate(OPERATIONS)}
    options = {"fields": fields | FIELDS, "batch_size": 4, "device": "cpu", "output": "numpy"}
    with sl.Loader(sl.shards(shards), **options) as loader:
        text, wanted = loader.to_json(), plain(next(iter(loader)))
    assert json.loads(text)["fields"]["deit"]["augment"] == [
        {"type": "TimmRandAugment", "config": "rand-m9-n4-mstd0.5-inc1"},
        {"type": "Erase", "value": "random", "p": 0.5},
    ]
    with sl.Loader.from_json(text) as again:
        assert (again.to_json(), plain(next(iter(again)))) == (text, wanted)
    assert pickle.loads(pickle.dumps(fields)) == fields


@pytest.mark.parametrize(
    ("augment", "message"),
    [
        ("RandAugment", r"x.augment: It must be a list"),
        ([{"type": "Rotat"}], r"augment\[0\]: .*Did you mean 'Rotate'"),
        ([{"type": "Rotate"}], r"'degrees' is missing"),
        ([{"type": "OneOf", "transforms": [{"type": "Invert", "p": 2}]}], r"transforms\[0\]: p is"),
    ],
)
def test_json_says_where_an_operation_is_wrong(shards, augment, message):
    field = {"type": "Image", "extension": "jpg", "augment": augment}
    with pytest.raises(ValueError, match=message):
        sl.Loader.from_json(json.dumps({"version": 2, "dataset": shards, "fields": {"x": field}}))
