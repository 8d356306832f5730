"""The operations' arguments and chances."""

from collections import Counter

import numpy as np
import pytest

import streamloader as sl
from rig.images.augmenting import by_pillow
from rig.images.devices import seeds
from streamloader import augment as A
from streamloader.gpu.augment.records import Kind


def image(*operations, **options):
    return sl.Image("jpg", augment=operations, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: A.Invert(p=1.5), "p is a chance"),
        (lambda: A.Invert(p="1"), "p must be a number"),
        (lambda: A.Rotate(-5), "not negative"),
        (lambda: A.Rotate((9, 3)), "low <= high"),
        (lambda: A.Rotate(float("nan")), "finite"),
        (lambda: A.Rotate(9, interpolation="cubic"), "Did you mean 'bicubic'"),
        (lambda: A.Rotate(9, fill=(1, 2)), "fill must be one number or 3"),
        (lambda: A.Rotate(9, fill=256), "at most 255"),
        (lambda: A.Affine(translate=(20, 20)), "shares of the sides"),
        (lambda: A.Affine(scale=(0, 1)), "scale must have"),
        (lambda: A.Affine(shear=90), "shear must have"),
        (lambda: A.Affine(shear=(1, 2, 3)), "shear must be one number or 2"),
        (lambda: A.ColorJitter(hue=0.6), "hue must have"),
        (lambda: A.ColorJitter((-1, 1)), "brightness must have"),
        (lambda: A.GaussianBlur(4), "must be odd"),
        (lambda: A.GaussianBlur(1.5), "kernel_size must be an int"),
        (lambda: A.GaussianBlur(sigma=0), "sigma must have"),
        (lambda: A.Solarize(0.5), "multiply 0.5 by 256"),
        (lambda: A.Posterize(9), "at most 8"),
        (lambda: A.Posterize((6, 4)), "low <= high"),
        (lambda: A.Sharpness(-1), "sharpness_factor must have"),
        (lambda: A.Erase(0.25), r"Erase\(p=0.25\)"),
        (lambda: A.Erase(value="noise"), "'random'"),
        (lambda: A.Erase(scale=(0.5, 2)), "scale must have"),
        (lambda: A.RandAugment(2, 31), "magnitude must be at most 30"),
        (lambda: A.TrivialAugmentWide(1), "at least 2"),
        (lambda: A.AutoAugment("v0"), "policy must be one of"),
        (lambda: A.RandAugment.from_timm("augmix-m5"), "must be like"),
        (lambda: A.RandAugment.from_timm("rand-m9-t3a"), "the setting 't3a'"),
        (lambda: A.RandAugment.from_timm("rand-p5"), "p must be at most 1"),
        (lambda: A.OneOf([]), "at least one"),
        (lambda: A.OneOf([A.Invert()] * 2, [1, 2, 3]), "weights must be"),
        (lambda: A.OneOf([A.Invert()] * 2, [0, 0]), "all 0"),
        (lambda: sl.Image("jpg", augment=A.Invert()), "must be a list"),
        (lambda: image(A.Invert), r"Write Invert\(\)"),
        (lambda: image(np.flip), "sl.OnDevice"),
        (lambda: image(A.OneOf([A.Erase()]), A.Invert()), "put it after Invert"),
        (lambda: image(A.Erase(value="random")), "needs a float dtype"),
        (lambda: image(A.Erase(value=0.5)), "a level from 0 to 255"),
        (lambda: image(A.Erase(value=(1, 2, 3)), mode="L"), "one number"),
        (lambda: image(A.Erase(value=1e6), dtype="float16"), "does not fit"),
    ],
)
def test_a_bad_argument_is_refused_at_once(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_chances_and_weights_are_kept_and_independent():
    choice = A.OneOf([A.Equalize(), A.Posterize(4), A.Autocontrast(p=0.5)], [3, 0, 1], p=0.8)
    recipe = image(choice, A.Invert(p=0.25)).recipe
    found = Counter(
        tuple(step.kind for step in recipe.steps(seed, 8, 8)) for seed in seeds(10000).tolist()
    )
    first = {(Kind.EQUALIZE,): 0.6, (Kind.AUTOCONTRAST,): 0.1, (): 0.3}
    second = {(Kind.SOLARIZE,): 0.25, (): 0.75}
    wanted = {a + b: 10000 * first[a] * second[b] for a in first for b in second}
    assert found == pytest.approx(wanted, abs=150)


def test_erasing_noise_is_standard_normal_and_new_each_time():
    field = image(A.Erase((0.8, 0.8), (1, 1), "random"), dtype="float32")
    black = np.zeros((200, 200, 3), np.uint8)
    first, second = (out[out != 0] for out in (by_pillow(field, black, seed) for seed in (1, 2)))
    assert len(first) == 3 * 179**2
    assert (first.mean(), first.std()) == pytest.approx((0, 1), abs=0.01)
    assert np.mean(first == second) < 0.001
