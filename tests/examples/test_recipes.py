"""The recipes give what their models need, and the manual shows the same ones."""

import re
import runpy

import numpy as np
import pytest

import streamloader as sl

from .running import EXAMPLES

torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(EXAMPLES / "recipes.py"))


def first_batch(example, name):
    with example[name](sl.external(example["scene"], length=6), batch_size=6) as loader:
        return {n: c.cpu() if torch.is_tensor(c) else c for n, c in next(iter(loader)).items()}


def test_deit(example):
    batch = first_batch(example, "deit")
    assert batch["image"].shape == (6, 3, 224, 224) and len(set(batch["__key__"])) == 2
    assert torch.allclose(batch["label"].sum(1), torch.ones(6))
    assert torch.nn.functional.cross_entropy(torch.zeros(6, 1000), batch["label"]) > 0


def test_dino_and_clip(example):
    views, pairs = first_batch(example, "dino"), first_batch(example, "clip")
    assert views["small"].shape == (6, 8, 3, 96, 96) and not views["first"].equal(views["second"])
    assert pairs["image"].dtype == torch.bfloat16 and pairs["text"][0].startswith("Three")


def test_each_box_holds_all_that_is_shown_of_its_shape(example):
    batch, found = first_batch(example, "detection"), 0
    for row, image in enumerate(batch["image"]):
        pixels = np.array(example["shown"](image), int)
        ys, xs = np.nonzero(np.abs(pixels - (255, 215, 0)).max(2) < 30)  # the golden square
        if len(ys):
            (box,) = batch["boxes"][row][batch["boxes_labels"][row] == 2].tolist()
            assert box[0] - 2 <= xs.min() and xs.max() <= box[2] + 2
            assert box[1] - 2 <= ys.min() and ys.max() <= box[3] + 2
            found += 1
    assert found > 2


def test_a_masks_padding_is_void(example):
    masks = first_batch(example, "segmentation")["mask"]
    assert masks.shape == (6, 480, 480) and {0, 2} <= set(masks.unique().tolist()) <= {
        0,
        1,
        2,
        3,
        255,
    }


def test_the_contact_sheet_has_every_tile(example):
    sheet = np.array(example["contact_sheet"]()).reshape(5, 116, 9, 116, 3)
    assert (sheet[:, :112, 1:, :112].std((1, 3, 4)) > 0).all()


def test_the_manual_shows_the_same_recipes(example):
    names = {"sl": sl, "data": sl.shards("s3://bucket/train/")}
    page = (EXAMPLES.parent / "docs/recipes.md").read_text()
    for block in re.findall(r"^```python\n(.*?)^```", page, re.M | re.S):
        exec(block, names)
    for name in ("deit", "dino", "clip", "detection", "segmentation"):
        assert names[name].to_json() == example[name](names["data"]).to_json()
