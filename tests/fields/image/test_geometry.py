"""Crops follow torchvision's rules and distributions."""

import dataclasses
import math
import random

import numpy as np
import pytest

from rig.images.devices import seeds
from streamloader.fields.image import geometry
from streamloader.fields.image.field import Image

DRAWS = 10_000


def views(original, count=1, **options):
    return geometry.views(Image("jpg", **options), np.array([original] * count), seeds(count))


def assert_alike(found, wanted):
    """Kolmogorov and Smirnov's test, at a level of about one in 100,000."""
    points = np.union1d(found, wanted)
    below = [np.searchsorted(np.sort(s), points, "right") / len(s) for s in (found, wanted)]
    assert np.abs(below[0] - below[1]).max() < 2.5 * math.sqrt(1 / len(found) + 1 / len(wanted))


@pytest.mark.parametrize(
    ("original", "size", "resize", "resized", "start"),
    [
        # The long side is rounded down, and a margin that ends in a half goes to the even side.
        ((500, 375), 224, 256, (341, 256), (58, 16)),
        ((333, 500), 224, 256, (256, 384), (16, 80)),
        ((640, 427), 224, None, (335, 224), (56, 0)),
        ((499, 300), 224, None, (372, 224), (74, 0)),
        ((1, 1), 224, 232, (232, 232), (4, 4)),
        ((100, 100), (20, 50), None, (50, 50), (0, 15)),
        ((400, 100), (20, 50), None, (80, 20), (15, 0)),
        # CenterCrop pads, with the odd pixel on the far side.
        ((100, 100), (20, 51), 30, (30, 30), (-10, 5)),
    ],
)
def test_resize_then_center_crop(original, size, resize, resized, start):
    view = views(original, size=size, resize=resize)
    assert tuple(view.crop_length[0]) == tuple(view.original[0]) == original
    assert (tuple(view.resized[0]), tuple(view.window_start[0])) == (resized, start)
    assert tuple(view.window_length[0]) == (size[::-1] if isinstance(size, tuple) else (size, size))


def test_the_default_resize_just_covers_the_output():
    sizes = np.random.default_rng(0).integers(1, 3000, (DRAWS, 2))
    spare = geometry.views(Image("jpg", size=(96, 160)), sizes, seeds(DRAWS)).resized - (160, 96)
    assert (spare.min(axis=1) == 0).all()


def test_stretching_and_full_size_keep_the_whole_picture():
    for options, output in [({"size": (5, 9), "crop": None}, [9, 5]), ({}, [30, 20])]:
        view = views((30, 20), **options)
        assert view.crop_length.tolist() == [[30, 20]]
        assert view.resized.tolist() == view.window_length.tolist() == [output]
        assert not view.crop_start.any() and not view.window_start.any()


def test_a_random_crop_takes_every_position_equally_often():
    starts = views((70, 60), DRAWS, size=(9, 10), resize=12, crop="random").window_start
    places, counts = np.unique(starts, axis=0, return_counts=True)
    assert places.tolist() == [[x, y] for x in range(5) for y in range(4)]
    assert np.abs(counts - DRAWS / 20).max() < 5 * math.sqrt(DRAWS / 20)


def _one_box(rng, width, height, scale, ratio):
    """RandomResizedCrop's rule, a draw at a time."""
    for _ in range(10):
        area = width * height * rng.uniform(*scale)
        shape = math.exp(rng.uniform(*map(math.log, ratio)))
        across, down = round((area * shape) ** 0.5), round((area / shape) ** 0.5)
        if 0 < across <= width and 0 < down <= height:
            return rng.randint(0, width - across), rng.randint(0, height - down), across, down
    across = round(height * ratio[1]) if width / height > ratio[1] else width
    down = round(width / ratio[0]) if width / height < ratio[0] else height
    return (width - across) // 2, (height - down) // 2, across, down


@pytest.mark.parametrize(
    ("size", "scale", "ratio"),
    [
        ((500, 375), (0.08, 1), (3 / 4, 4 / 3)),
        ((100, 700), (0.08, 1), (3 / 4, 4 / 3)),
        ((300, 300), (0.5, 0.9), (0.3, 2)),
        ((4, 3), (0.01, 1), (3 / 4, 4 / 3)),
    ],
)
def test_random_resized_boxes_have_torchvisions_distribution(size, scale, ratio):
    view = views(size, DRAWS, size=8, crop="random_resized", scale=scale, ratio=ratio)
    assert (view.crop_start >= 0).all() and (view.crop_length >= 1).all()
    assert (view.crop_start + view.crop_length <= size).all()

    def measures(x, y, across, down):
        return x, y, across, down, across * down, across / down, x * y, x + across, y + down

    rng = random.Random(0)
    wanted = np.array([_one_box(rng, *size, scale, ratio) for _ in range(DRAWS)])
    found = measures(*view.crop_start.T, *view.crop_length.T)
    for pair in zip(found, measures(*wanted.T), strict=True):
        assert_alike(*pair)


@pytest.mark.parametrize(
    ("size", "ratio", "start", "length"),
    [
        ((1000, 10), (3 / 4, 4 / 3), [493, 0], [13, 10]),
        ((11, 1000), (3 / 4, 4 / 3), [0, 492], [11, 15]),
        ((90, 100), (3 / 4, 4 / 3), [0, 0], [90, 100]),
        ((1, 1), (5, 6), [0, 0], [1, 1]),
    ],
)
def test_when_no_box_fits_the_middle_is_taken(size, ratio, start, length):
    view = views(size, size=8, crop="random_resized", scale=(1, 1), ratio=ratio)
    assert (view.crop_start.tolist(), view.crop_length.tolist()) == ([start], [length])


@pytest.mark.parametrize("chance", [0, 0.2, 0.5, 1])
def test_flips_have_their_chance_whatever_the_box(chance):
    view = views((500, 375), DRAWS, size=8, crop="random_resized", flip=chance)
    for half in np.split(view.flip[view.crop_start[:, 0].argsort(kind="stable")], 2):
        assert abs(half.mean() - chance) <= 5 * math.sqrt(chance * (1 - chance) / len(half))


def test_a_view_does_not_depend_on_its_batch():
    field = Image("jpg", size=8, crop="random_resized", flip=0.5)
    sizes, own = np.random.default_rng(0).integers(1, 99, (50, 2)), seeds(50)
    together = dataclasses.astuple(geometry.views(field, sizes, own))
    for row in range(50):
        alone = dataclasses.astuple(geometry.views(field, sizes[[row]], own[[row]]))
        assert [a[0].tolist() for a in alone] == [t[row].tolist() for t in together]


def test_two_fields_are_two_views():
    first, again, second = (geometry.field_seeds(seeds(100), name) for name in "aab")
    assert (first == again).all()
    assert not set(first) & set(second)
