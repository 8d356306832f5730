"""Loaders for DeiT, DINO, CLIP, detection and segmentation, and a contact sheet of what they give.

python examples/recipes.py sheet.jpg    # from scenes that it draws itself
"""

import argparse
import io
import itertools
import json
import random
from typing import Any

import PIL.Image
import PIL.ImageDraw
import torch

import streamloader as sl
from streamloader import augment as A

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "dtype": "bfloat16"}
CLIP = {"mean": (0.4815, 0.4578, 0.4082), "std": (0.2686, 0.2613, 0.2758), "dtype": "bfloat16"}
TRAINING = {"shuffle": True, "output": "torch"}
VOID = 255  # the label of padding
TILE, ACROSS = 112, 8


def deit(data: sl.Dataset, batch_size: int = 256) -> sl.Loader:
    augment = [A.RandAugment.from_timm("rand-m9-mstd0.5-inc1"), A.Erase(p=0.25, value="random")]
    crop = {"crop": "random_resized", "flip": 0.5, "interpolation": "bicubic"}
    image = sl.Image("jpg", size=224, **crop, augment=augment, **IMAGENET)
    return sl.Loader(
        data,
        fields={"image": image, "label": sl.Int("cls")},
        stages=[sl.Mixup(classes=1000, mixup=0.8, cutmix=1.0, smoothing=0.1)],
        batch_size=batch_size,
        repeats=3,
        **TRAINING,
    )


def dino(data: sl.Dataset, batch_size: int = 64) -> sl.Loader:
    def view(size: int, scale: Any, *last: A.Operation, views: int | None = None) -> sl.Image:
        augment = [A.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8), A.Grayscale(p=0.2), *last]
        crop = {"crop": "random_resized", "scale": scale, "flip": 0.5, "interpolation": "bicubic"}
        return sl.Image("jpg", size=size, views=views, augment=augment, **crop, **IMAGENET)

    fields = {
        "first": view(224, (0.32, 1), A.GaussianBlur()),
        "second": view(224, (0.32, 1), A.GaussianBlur(p=0.1), A.Solarize(p=0.2)),
        "small": view(96, (0.05, 0.32), A.GaussianBlur(p=0.5), views=8),
    }
    return sl.Loader(data, fields=fields, batch_size=batch_size, **TRAINING)


def clip(data: sl.Dataset, batch_size: int = 256) -> sl.Loader:
    crop = {"crop": "random_resized", "scale": (0.9, 1), "interpolation": "bicubic"}
    fields = {"image": sl.Image("jpg", size=224, **crop, **CLIP), "text": sl.Text("txt")}
    return sl.Loader(data, fields=fields, batch_size=batch_size, **TRAINING)


def detection(data: sl.Dataset, batch_size: int = 16) -> sl.Loader:
    image = sl.Image("jpg", size=640, resize=(320, 1280), crop="random", flip=0.5, **IMAGENET)
    fields = {"image": image, "boxes": sl.Boxes("json", like="image")}
    return sl.Loader(data, fields=fields, batch_size=batch_size, **TRAINING)


def segmentation(data: sl.Dataset, batch_size: int = 16) -> sl.Loader:
    crop = {"resize": (260, 1040), "crop": "random", "flip": 0.5}
    image = sl.Image("jpg", size=480, **crop, augment=[A.ColorJitter(0.4, 0.4, 0.4)], **IMAGENET)
    fields = {"image": image, "mask": sl.Mask("seg.png", like="image", fill=VOID)}
    return sl.Loader(data, fields=fields, batch_size=batch_size, **TRAINING)


def scene(info: Any) -> dict[str, Any]:
    """A sample with every member that the recipes read: three shapes in a landscape."""
    rng = random.Random(info.idx_in_epoch)
    sky_and_grass = bytes([70, 130, 220, 200, 225, 250, 150, 190, 90, 60, 120, 50])
    image = PIL.Image.frombytes("RGB", (1, 4), sky_and_grass).resize((480, 360))
    mask, boxes = PIL.Image.new("L", image.size), []
    for label, colour in enumerate(("crimson", "gold", "indigo"), 1):
        circle = 160 * label - 80, rng.randrange(80, 280), rng.randrange(50, 78)
        shape = circle, label + 2, rng.randrange(360)
        PIL.ImageDraw.Draw(image).regular_polygon(*shape, fill=colour)
        PIL.ImageDraw.Draw(mask).regular_polygon(*shape, fill=label)
        boxes.append(mask.point(lambda value, own=label: value == own).getbbox())
    image.save(jpeg := io.BytesIO(), "JPEG", quality=90)
    mask.save(png := io.BytesIO(), "PNG")
    return {
        "jpg": jpeg.getvalue(),
        "seg.png": png.getvalue(),
        "json": json.dumps({"boxes": boxes, "labels": [1, 2, 3]}),
        "cls": info.idx_in_epoch,
        "txt": "Three shapes in a field",
    }


def shown(image: torch.Tensor, colours: dict[str, Any] = IMAGENET) -> PIL.Image.Image:
    unit = image.cpu().permute(1, 2, 0) * torch.tensor(colours["std"]) + torch.tensor(
        colours["mean"]
    )
    return PIL.Image.fromarray((unit * 255).round().clamp(0, 255).byte().numpy())


def tiles(name: str, batch: dict[str, Any], row: int) -> list[PIL.Image.Image]:
    """The pictures that show one sample of a recipe."""
    if name == "DINO":
        return list(map(shown, [batch["first"][row], batch["second"][row], *batch["small"][row]]))
    picture = shown(batch["image"][row], CLIP if name == "CLIP" else IMAGENET)
    if "boxes" in batch:
        for box in batch["boxes"][row, : batch["boxes_count"][row]].tolist():
            PIL.ImageDraw.Draw(picture).rectangle(box, outline="white", width=8)
    if "mask" in batch:
        labels = batch["mask"][row].cpu().byte().numpy()
        return [picture, PIL.Image.fromarray(labels).point(lambda label: min(label * 55, 220))]
    return [picture]


def contact_sheet() -> PIL.Image.Image:
    recipes = {"DeiT": deit, "DINO": dino, "CLIP": clip, "Detection": detection}
    recipes["Segmentation"] = segmentation
    step = TILE + 4
    sheet = PIL.Image.new("RGB", (step * (ACROSS + 1), step * len(recipes)), "white")
    for line, (name, recipe) in enumerate(recipes.items()):
        PIL.ImageDraw.Draw(sheet).text((6, line * step + 48), name, "black", font_size=15)
        with recipe(sl.external(scene, length=4 * ACROSS), batch_size=4) as loader:
            pictures = (tile for batch in loader for tile in tiles(name, batch, 0))
            for place, tile in enumerate(itertools.islice(pictures, ACROSS), 1):
                sheet.paste(tile.resize((TILE, TILE)), (place * step, line * step))
    return sheet


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sheet", help="the picture to write")
    contact_sheet().save(parser.parse_args().sheet, quality=85)
