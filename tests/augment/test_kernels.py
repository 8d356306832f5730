"""The kernels draw what the CPU draws, and give Pillow's bytes."""

import numpy as np
import PIL.Image
import pytest

from rig.images.augmenting import OPERATIONS, awkward_images, check
from rig.images.devices import host_device
from streamloader import augment as A
from streamloader.gpu.augment import launch

DINO = [A.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8), A.Grayscale(p=0.2), A.GaussianBlur(p=0.5)]


def named(operation):
    return type(operation).__name__


@pytest.mark.parametrize("operation", OPERATIONS, ids=named)
def test_each_operation_on_awkward_images(device, operation):
    check(device.context, [operation], awkward_images() * 2)
    check(device.context, [operation], awkward_images(1), 1, mode="L")


def test_real_photos(device, photos):
    images = [np.asarray(PIL.Image.open(p).convert("RGB").resize((224, 224))) for p in photos[:6]]
    timm = A.RandAugment.from_timm("rand-m9-n8-mstd0.5-inc1", interpolation="bicubic")
    for seed, operations in enumerate([[A.RandAugment(8)], [timm], DINO]):
        check(device.context, operations, images, seed, size=224, dtype="float16")


def test_every_colour_goes_through_hue_and_grey(device):
    colours = np.arange(2**24, dtype="<u4").view(np.uint8).reshape(4096, 4096, 4)[..., :3].copy()
    check(device.context, [A.ColorJitter(hue=(0.1, 0.1))], [colours], layout="NHWC")
    check(device.context, [A.ColorJitter(saturation=(1.3, 1.3))], [colours[::7]], layout="NHWC")


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_every_form_of_output_is_erased(device, layout, dtype, mode):
    plain = A.Erase(value=(0.5, -1, 2)[: len(mode)])
    operations = [A.Invert(p=0.5), plain, A.Erase(value="random", p=0.8)]
    options = {"layout": layout, "dtype": dtype, "mode": mode, "mean": 0.4, "std": 0.2}
    check(device.context, operations, awkward_images(len(mode)), **options)


@pytest.mark.parametrize("operation", [A.Invert(p=0), A.RandAugment(0), A.ColorJitter()], ids=named)
def test_a_recipe_that_does_nothing_still_normalises(device, operation):
    check(device.context, [operation], awkward_images(), dtype="float32")


def test_many_images_share_little_working_memory(device, monkeypatch):
    monkeypatch.setattr(launch, "WORK_BYTES", 3 * 8 * 48 * 48)
    check(device.context, [A.TrivialAugmentWide(), *DINO], awkward_images() * 12)


def test_the_order_of_threads_does_not_matter():
    with host_device(backwards=True) as device:
        for operation in OPERATIONS:
            check(device.context, [A.Equalize(), operation], awkward_images()[-5:])
