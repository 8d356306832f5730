"""Runs operations over arrays of levels, by the kernels and by Pillow."""

import numpy as np
import PIL.Image

from streamloader import augment as A
from streamloader.augment import pillow
from streamloader.fields.image import augmenting, pixels
from streamloader.fields.image.field import Image

from .devices import seeds
from .reference import assert_same

WARPS = [
    kind(*given, interpolation=interpolation, fill=(9, 80, 200))
    for interpolation in ("nearest", "bilinear", "bicubic")
    for kind, *given in (
        (A.Rotate, 180),
        (A.Affine, 40, (0.3, 0.2), (0.5, 2), (-30, 30, -20, 20)),
        (A.Affine, 0, (0.3, 0.2), (1.2, 1.2)),
    )
]
OPERATIONS = [
    *WARPS,
    A.Affine(30, scale=(0.001, 0.002), center=(-50, 3)),  # too far for Pillow's fixed point
    A.ColorJitter(0.9, 0.9, 0.9, 0.5),
    A.Grayscale(),
    A.GaussianBlur(),
    A.GaussianBlur(sigma=(2, 100)),
    A.GaussianBlur(9),
    A.GaussianBlur(255, (0.001, 60)),
    A.Solarize((0, 256)),
    A.Posterize((1, 8)),
    A.Equalize(),
    A.Autocontrast(),
    A.Invert(),
    A.Sharpness((0, 3)),
    A.Erase(value=7),
    A.RandAugment(4, 20),
    A.TrivialAugmentWide(interpolation="bilinear"),
    A.AutoAugment("svhn"),
    A.RandAugment.from_timm("rand-m9-n6-mstd3-mmax14-inc1", interpolation="nearest"),
    A.OneOf([A.Invert(p=0.5), A.Rotate(9), A.Erase()], [3, 2, 1], p=0.8),
]


def awkward_images(channels=3):
    """Noise of several ranges and shapes, a flat image, and one that is flat but for a pixel."""
    random = np.random.default_rng(0)
    shapes = (1, 1), (1, 9), (9, 1), (2, 2), (3, 3), (17, 40), (37, 23), (270, 5), (48, 48)
    spans = (0, 256), (90, 140), (3, 250)
    images = [
        random.integers(*spans[n % 3], (*shape, channels), np.uint8)
        for n, shape in enumerate(shapes)
    ]
    flat = np.full((2, 30, 30, channels), 77, np.uint8)
    flat[1, 4, 5] = 200
    return [*images, *flat]


def by_kernels(context, field, images, seed=0):
    dtype, addresses = pixels.stored_dtype(field), []
    for number, image in enumerate(images):
        addresses.append(context.scratch(f"test image {number}", image.size * dtype.itemsize))
        context.upload(addresses[-1], image)
    sizes = np.array([image.shape[1::-1] for image in images])
    augmenting.launch(context, field, np.array(addresses), sizes, seeds(len(images), seed))
    return [
        context.download(address, image.size, dtype).reshape(pixels.shape(field, *size))
        for address, image, size in zip(addresses, images, sizes.tolist(), strict=True)
    ]


def by_pillow(field, image, seed):
    picture = PIL.Image.fromarray(image if field.mode == "RGB" else image[..., 0])
    steps = field.recipe.steps(int(seed), *picture.size)
    levels = np.atleast_3d(pillow.augmented(picture, steps)).transpose(2, 0, 1)
    planes = np.array([row[plane] for row, plane in zip(pixels.levels(field), levels, strict=True)])
    pillow.erase_boxes(planes, steps, field.dtype)
    return planes.transpose(1, 2, 0) if field.layout == "NHWC" else planes


def check(context, operations, images, seed=0, **options):
    field = Image("jpg", augment=operations, **options)
    found = by_kernels(context, field, images, seed)
    for image, own, own_seed in zip(images, found, seeds(len(images), seed), strict=True):
        steps = field.recipe.steps(int(own_seed), *image.shape[1::-1])
        assert_same(own, by_pillow(field, image, own_seed), f"{image.shape}, {steps}")
