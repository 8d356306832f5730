"""A varying number of pictures in each sample."""

import itertools

import numpy as np
import PIL.Image
import pytest

import streamloader as sl
from rig import writers
from rig.reading import epoch, labelled, plain, saved
from rig.shards import encoded, picture, write_shards
from streamloader.augment import Rotate

COUNTS = [3, 12, 1, 5, 2, 7, 4]


def frame(number):
    """A picture whose level is ten times its number and one. Some are for Pillow."""
    return encoded(PIL.Image.new("L", (16, 8), 10 * number + 10), "JPEG" if number % 4 else "PNG")


def sample(n):
    frames = {f"{number}.jpg": frame(number) for number in reversed(range(COUNTS[n]))}
    return frames | {"cls" if n % 2 else "label": b"%d" % n, "0.txt": b"other"}


def members(n):
    return [(f"{n}.{name}", content) for name, content in sample(n).items()]


def levels(batches):
    return [(row[:, 0, 0, 0] // 10).tolist() for batch in batches for row in batch["x"]]


def fields(**options):
    return {"x": sl.Images("*.jpg", size=4, **options), "label": sl.Int("cls;label")}


@pytest.fixture
def shards(tmp_path):
    return write_shards(tmp_path, [4, 3], members)


@pytest.mark.parametrize("source", ["indexed", "streamed", "external", "records"])
def test_they_come_in_the_order_of_their_numbers(tmp_path, shards, source, on):
    if source == "external":
        data = sl.external(list(map(sample, range(7))))
    elif source == "records":
        features = [{name: [value] for name, value in sample(n).items()} for n in range(7)]
        features[0]["label"] = [0]
        (tmp_path / "a.tfrecord").write_bytes(writers.tfrecord(features))
        data = sl.records(str(tmp_path / "a.tfrecord"))
    else:
        data = sl.shards(shards, index=source == "indexed")
    batches = epoch(data, fields=fields(count=12, geometry=True), last_batch="pad", **on)
    counts = [*COUNTS, COUNTS[-1]]
    assert levels(batches) == [[*range(1, n + 1), *[0] * (12 - n)] for n in counts]
    assert [n for batch in batches for n in batch["x_count"].tolist()] == counts
    assert [n for batch in batches for n in batch["label"].tolist()] == [0, 1, 2, 3, 4, 5, 6, 6]
    assert batches[0]["x_size"][0].tolist() == [[8, 16]] * 3 + [[0, 0]] * 9


def test_a_feature_may_be_a_list_of_pictures(tmp_path):
    examples = [{"frames": list(map(frame, range(n)))} for n in (2, 1, 3)]
    (tmp_path / "a.tfrecord").write_bytes(writers.tfrecord(examples))
    data = sl.records(str(tmp_path / "a.tfrecord"))
    found = epoch(data, fields={"x": sl.Images("frames", size=4, count=3)})
    assert levels(found) == [[1, 2, 0], [1, 0, 0], [1, 2, 3]]


def test_more_than_count_needs_a_choice(shards):
    with pytest.raises(sl.DataError, match=r"'1': it has 12 of '\*.jpg'.*count=4.*keep="):
        epoch(shards, fields=fields(count=4))
    assert levels(epoch(shards, fields=fields(count=4, keep="first")))[1] == [1, 2, 3, 4]
    spaced = levels(epoch(shards, fields=fields(count=4, keep="spaced")))
    assert spaced[:3] == [[1, 2, 3, 0], [1, 5, 8, 12], [1, 0, 0, 0]]


def test_what_is_missing_is_named_or_has_its_default(shards, on):
    with pytest.raises(sl.DataError, match=r"no '\*.png' for field 'x'. It has '0.jpg', '0.txt'"):
        epoch(shards, fields={"x": sl.Images("*.png", size=4, count=2)}, **on)
    with pytest.raises(sl.DataError, match=r"no 'cls' for field 'y'. It has '0.jpg', '0.txt'"):
        epoch(shards, fields=fields(count=12) | {"y": sl.Int("cls")}, **on)
    found = epoch(shards, fields={"x": sl.Images("[34].jpg", size=4, count=2, default=250)}, **on)
    assert levels(found) == [[25, 25], [4, 5], [25, 25], [4, 5], [25, 25], [4, 5], [4, 0]]
    assert found[0]["x_count"].tolist() == [0, 2, 0, 2]


@pytest.mark.parametrize("same_crop", [False, True])
def test_one_crop_for_all_or_one_for_each(tmp_path, same_crop, on):
    file = encoded(picture(0, 60, 50))
    paths = write_shards(tmp_path, [2], lambda n: [(f"{n}.{k}.jpg", file) for k in range(3)])
    options = {"size": 8, "crop": "random_resized", "count": 3, "same_crop": same_crop}
    both = {"x": sl.Images("*.jpg", **options), "y": sl.Images("*.jpg", views=2, **options)}
    (batch,) = epoch(paths, fields=both, **on)
    assert batch["y"].shape == (2, 3, 2, 3, 8, 8)
    assert len(np.unique(batch["x"].reshape(6, -1), axis=0)) == (2 if same_crop else 6)
    assert len(np.unique(batch["y"].reshape(12, -1), axis=0)) == (4 if same_crop else 12)


def test_frames_with_one_crop_are_augmented_alike(tmp_path, on):
    file = encoded(picture(0, 60, 50))
    paths = write_shards(tmp_path, [2], lambda n: [(f"{n}.{k}.jpg", file) for k in range(2)])
    options = {"size": 16, "count": 3, "same_crop": True, "dtype": "float32"}
    x = {"x": sl.Images("*.jpg", augment=[Rotate(90)], **options)}
    found, wanted = (epoch(paths, fields=x, **more)[0]["x"] for more in (on, {}))
    assert (found == wanted).all() and not found[:, 2].any()
    assert (found[:, 0] == found[:, 1]).all() and (found[0] != found[1]).any()


def test_stages_see_a_list_of_bytes(shards, on):
    stages = [
        sl.Filter(lambda one: len(one["x"]) > 2 and one["label"] < 5),
        sl.Map(lambda one: one | {"x": one["x"][-2:]}),
    ]
    found = epoch(shards, fields=fields(count=2), stages=stages, **on)
    assert levels(found) == [[2, 3], [11, 12], [4, 5]]


def test_a_bad_picture_skips_its_sample_and_json_resumes(tmp_path, on):
    def flawed(n):
        return members(n) + [(f"{n}.99.jpg", b"no picture")] * (n in (3, 6))

    paths = write_shards(tmp_path, [7], flawed)
    options = {"fields": fields(count=12), "batch_size": 2, "last_batch": "pad"}
    with pytest.raises(sl.DataError, match=r"sample '3'.*cannot be read as an image"):
        epoch(paths, **options | on)
    options |= {"on_error": "skip", "shuffle": True}
    wanted = epoch(paths, **options)
    labels = [n for batch in wanted for n in batch["label"].tolist()]
    assert set(labels) == {0, 1, 2, 4, 5}
    assert [np.count_nonzero(row) for row in levels(wanted)] == [COUNTS[n] for n in labels]
    with labelled(paths, **options | on) as first, sl.Loader.from_json(first.to_json()) as second:
        found = list(itertools.islice(first, 2))
        second.load_state_dict(saved(first))
        assert list(map(plain, [*found, *second])) == list(map(plain, wanted))


def test_bad_arguments():
    with pytest.raises(ValueError, match="Images needs size="):
        sl.Images("*.jpg", count=2)
    with pytest.raises(ValueError, match="count must be at least 1"):
        sl.Images("*.jpg", size=4, count=0)
    with pytest.raises(ValueError, match=r"which is no sl\.Image"):
        labelled("a.tar", fields=fields(count=2) | {"m": sl.Mask("png", like="x")})


@pytest.mark.parametrize("index", [None, False])
def test_too_many_names_get_advice_that_suits_it(tmp_path, index):
    paths = write_shards(tmp_path, [1], lambda n: [(f"a.{k}.jpg", b"") for k in range(1025)])
    loader = sl.Loader(sl.shards(paths, index=index), fields=fields(count=2), device="cpu")
    with pytest.raises(sl.DataError, match="a longer clip as several samples"), loader:
        list(loader)
