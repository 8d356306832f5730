"""The operations do what torchvision's and timm's do, as often. Skipped without those."""

import random
from collections import Counter

import numpy as np
import PIL.Image
import pytest

import streamloader as sl
from rig.images.augmenting import by_pillow
from rig.images.devices import seeds
from rig.images.reference import assert_same
from streamloader import augment as A
from streamloader.augment import pillow
from streamloader.gpu.augment.records import Kind

v2 = pytest.importorskip("torchvision.transforms.v2")
torch = pytest.importorskip("torch")
stats = pytest.importorskip("scipy.stats")

SIZE = 31, 20
# Its channels have short ranges, so that autocontrast and equalize change it.
PICTURE = PIL.Image.fromarray(np.random.default_rng(0).integers(9, 246, (20, 31, 3), np.uint8))
UNLIKELY = 1e-4


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)


def drawn(operation, count, size=SIZE, **options):
    recipe = sl.Image("jpg", augment=[operation], **options).recipe
    return [recipe.steps(seed, *size) for seed in seeds(count).tolist()]


def ours(operation, count, **options):
    return [pillow.augmented(PICTURE, steps) for steps in drawn(operation, count, **options)]


def assert_as_often(found, wanted):
    """Two counts of outcomes have one distribution. Rare outcomes are pooled."""
    common = [outcome for outcome, count in (found + wanted).items() if count >= 12]
    table = np.array([[own[outcome] for outcome in common] for own in (found, wanted)])
    rare = np.array([[found.total()], [wanted.total()]]) - table.sum(axis=1, keepdims=True)
    assert rare.sum() < table.sum()
    assert stats.chi2_contingency(np.hstack([table, rare + 1])).pvalue > UNLIKELY


def assert_alike(found, wanted):
    """Each column of numbers has one distribution in both."""
    for own, theirs in zip(np.transpose(found), np.transpose(wanted), strict=True):
        assert stats.ks_2samp(own.round(9), theirs.round(9)).pvalue > UNLIKELY


def outcomes(pictures):
    return Counter(picture.tobytes() for picture in pictures)


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("RandAugment", {"num_ops": 1}, 800),
        ("RandAugment", {"num_ops": 1, "magnitude": 23, "interpolation": "bilinear"}, 800),
        ("TrivialAugmentWide", {"num_magnitude_bins": 4, "fill": (9, 8, 7)}, 3000),
    ],
)
def test_a_policy_gives_torchvisions_pictures_and_no_others(name, options, count):
    mode = v2.InterpolationMode(options.get("interpolation", "nearest"))
    theirs = getattr(v2, name)(**options | {"interpolation": mode})
    wanted = outcomes(theirs(PICTURE) for _ in range(count))
    found = outcomes(ours(getattr(A, name)(**options), count))
    assert set(found) == set(wanted)
    assert_as_often(found, wanted)


@pytest.mark.parametrize("policy", ["imagenet", "cifar10", "svhn"])
def test_autoaugment_gives_torchvisions_pictures_as_often(policy):
    theirs = v2.AutoAugment(v2.AutoAugmentPolicy(policy))
    wanted = outcomes(theirs(PICTURE) for _ in range(3000))
    assert_as_often(outcomes(ours(A.AutoAugment(policy), 3000)), wanted)


def test_every_magnitude_is_torchvisions():
    space = v2.TrivialAugmentWide._AUGMENTATION_SPACE
    steps = [step for some in drawn(A.TrivialAugmentWide(), 12000) for step in some]

    def values(kind):
        return {step.values[0] for step in steps if step.kind == kind}

    def bins(name):
        return space[name][0](31, *SIZE).tolist()

    assert values(Kind.POSTERIZE) == set(bins("Posterize"))
    assert values(Kind.SOLARIZE) == {255 * share for share in bins("Solarize")}
    assert values(Kind.CONTRAST) == {1 + sign * x for x in bins("Contrast") for sign in (1, -1)}


def timms(config):
    transforms = pytest.importorskip("timm.data").create_transform(
        is_training=True, auto_augment=config, interpolation="bicubic"
    )
    (policy,) = [one for one in transforms.transforms if type(one).__name__ == "RandAugment"]
    return policy


IMAGENET = {"interpolation": "bicubic", "mean": (0.485, 0.456, 0.406), "dtype": "float32"}


@pytest.mark.parametrize(
    "config", ["rand-m9-n1-inc1", "rand-n1-m3-p0.9", "rand-n1-m14-mmax20-inc1"]
)
def test_timms_policy_gives_its_pictures_and_no_others(config):
    theirs = timms(config)
    wanted = outcomes(theirs(PICTURE) for _ in range(1500))
    found = outcomes(ours(A.RandAugment.from_timm(config), 1500, **IMAGENET))
    assert set(found) == set(wanted)
    assert_as_often(found, wanted)


@pytest.mark.parametrize("config", ["rand-m9-mstd0.5-inc1", "rand-m7-n3-mstd101"])
def test_timms_noisy_magnitudes_change_a_picture_as_much(config):
    def changes(pictures):
        differences = np.array(pictures, float) - np.asarray(PICTURE)
        return np.transpose([measure(differences, (1, 2, 3)) for measure in (np.mean, np.std)])

    theirs = timms(config)
    found = ours(A.RandAugment.from_timm(config), 4000, **IMAGENET)
    assert_alike(changes(found), changes([theirs(PICTURE) for _ in range(4000)]))


def test_colour_jitter_has_torchvisions_factors_orders_and_pixels():
    kinds = [Kind.BRIGHTNESS, Kind.CONTRAST, Kind.SATURATION, Kind.HUE]
    names = [f"{kind.name.lower()}_factor" for kind in kinds]
    theirs, found = (
        v2.ColorJitter(1.4, 0.4, 0.2, 0.1),
        drawn(A.ColorJitter(1.4, 0.4, 0.2, 0.1), 2000),
    )
    wanted = [theirs.make_params([]) for _ in found]
    assert_alike(
        [[dict(steps)[kind][0] for kind in kinds] for steps in found],
        [[*(one[name] for name in names[:3]), int(one[names[3]] * 255)] for one in wanted],
    )
    orders = [tuple(kinds.index(step.kind) for step in steps) for steps in found]
    assert_as_often(Counter(orders), Counter(tuple(one["fn_idx"].tolist()) for one in wanted))
    for steps, order in zip(found[:50], orders, strict=False):
        given = {name: dict(steps)[kind][0] for name, kind in zip(names, kinds, strict=True)}
        given["hue_factor"] *= 1.001 / 255
        reference = theirs.transform(PICTURE, given | {"fn_idx": order})
        assert pillow.augmented(PICTURE, steps).tobytes() == reference.tobytes()


def test_affine_has_torchvisions_matrices():
    def matrix(angle, translate, scale, shear):
        inverse = v2.functional._geometry._get_inverse_affine_matrix
        return inverse([SIZE[0] / 2, SIZE[1] / 2], angle, translate, scale, shear)

    given = (-20, 50), (0.3, 0.1), (0.5, 1.5), (-10, 30, 0, 20)
    theirs = v2.RandomAffine(*given)
    wanted = [matrix(**theirs.make_params([PICTURE])) for _ in range(2000)]
    assert_alike([step.values[:6] for (step,) in drawn(A.Affine(*given), 2000)], wanted)
    ((step,),) = drawn(A.Affine((25, 25), None, 1.3, (10, 10, -35, -35)), 1)
    assert step.values[:6] == pytest.approx(matrix(25, (0, 0), 1.3, (10, -35)), abs=1e-12)


@pytest.mark.parametrize("options", [{}, {"scale": (0.5, 0.9), "ratio": (1, 3)}])
def test_erase_has_torchvisions_boxes(options):
    theirs = v2.RandomErasing(**options)
    wanted = [theirs.make_params([torch.empty(3, 50, 64)]) for _ in range(2000)]
    wanted = [[one[k] for k in "jiwh"] if one["v"] is not None else [-1] * 4 for one in wanted]
    found = drawn(A.Erase(**options), 2000, (64, 50))
    assert_alike([steps[0].values[:4] if steps else [-1] * 4 for steps in found], wanted)


@pytest.mark.parametrize(("size", "sigma"), [(9, 0.1), (9, 1), (9, 2), (23, 1.5), (3, 9), (1, 1)])
def test_a_blur_with_a_kernel_is_torchvisions_to_one_level(size, sigma):
    (found,) = ours(A.GaussianBlur(size, sigma), 1)
    wanted = v2.GaussianBlur(size, sigma)(PICTURE)
    assert np.abs(np.asarray(found, int) - np.asarray(wanted)).max() <= 1


def test_erase_follows_torchvisions_normalisation():
    field = sl.Image("jpg", augment=[A.Erase(value=(1, 2, 3))], std=0.2, **IMAGENET)
    ((_, (left, top, width, height, *_)),) = field.recipe.steps(5, *SIZE)
    normalised = v2.Normalize(field.mean, field.std)(v2.PILToTensor()(PICTURE) / 255)
    value = torch.tensor([1.0, 2, 3])[:, None, None]
    wanted = v2.functional.erase(normalised, top, left, height, width, value)
    assert_same(by_pillow(field, np.asarray(PICTURE), 5), wanted.numpy())
