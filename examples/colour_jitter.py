"""torchvision's colour transforms on the loader's stream, and then `sl.Normalize`.

python examples/colour_jitter.py 'train-{0000..1023}.tar'    # members: .jpg and .cls
"""

import sys
from typing import Any

import numpy as np
from torchvision.transforms.v2 import functional

import streamloader as sl

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
STRENGTH = 0.4
GROUPS = 8


def jitter(batch: dict[str, Any], seed: int) -> dict[str, Any]:
    """A call takes one factor for all its images, so each group of them gets its own calls.

    `ColorJitter` would draw from PyTorch's global generator, which the trainer shares. Factors
    from `seed` are the same after a resume.
    """
    rng = np.random.default_rng(seed)
    for images in batch["image"].chunk(GROUPS):
        brightness, contrast, saturation = rng.uniform(1 - STRENGTH, 1 + STRENGTH, 3).tolist()
        changed = functional.adjust_brightness(images, brightness)
        changed = functional.adjust_contrast(changed, contrast)
        images.copy_(functional.adjust_saturation(changed, saturation))
    return batch


def loader(*urls: str) -> sl.Loader:
    image = sl.Image("jpg", size=224, crop="random_resized", flip=0.5)  # uint8, for torchvision
    return sl.Loader(
        sl.shards(urls),
        fields={"image": image, "label": sl.Int("cls")},
        stages=[sl.OnDevice(jitter), sl.Normalize(MEAN, STD, dtype="float16")],
        batch_size=256,
        shuffle=True,
        output="torch",
    )


if __name__ == "__main__":
    with loader(*sys.argv[1:]) as batches:
        for batch in batches:
            print(tuple(batch["image"].shape), batch["image"].dtype, batch["image"].device)
