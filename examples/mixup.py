"""Mixup in CuPy, on the loader's stream and ahead of the trainer. It needs an NVIDIA card.

python examples/mixup.py 'train-{0000..1023}.tar'    # members: .jpg and .cls
"""

import sys
from typing import Any

import cupy
import numpy as np

import streamloader as sl

ALPHA = 0.4
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def mixup(batch: dict[str, Any], seed: int) -> dict[str, Any]:
    """Blends each image with the one before it, which the shuffle has made a random one.

    The loss is `weight * loss(label) + (1 - weight) * loss(other_label)`.
    """
    images, labels = batch["image"], batch["label"]
    weight = float(np.random.default_rng(seed).beta(ALPHA, ALPHA))
    return batch | {
        "image": weight * images + (1 - weight) * cupy.roll(images, 1, axis=0),
        "other_label": cupy.roll(labels, 1),
        "weight": cupy.full(len(labels), weight, cupy.float32),
    }


def loader(*urls: str) -> sl.Loader:
    image = sl.Image(
        "jpg", size=224, crop="random_resized", flip=0.5, mean=MEAN, std=STD, dtype="float16"
    )
    return sl.Loader(
        sl.shards(urls),
        fields={"image": image, "label": sl.Int("cls")},
        stages=[sl.OnDevice(mixup)],
        batch_size=256,
        shuffle=True,
        output="cupy",
    )


if __name__ == "__main__":
    with loader(*sys.argv[1:]) as batches:
        for batch in batches:
            print(batch["image"].shape, batch["image"].dtype, f"weight {batch['weight'][0]}")
