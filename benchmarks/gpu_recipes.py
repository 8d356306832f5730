"""Training recipes beyond crop and flip, by streamloader and by DALI.

DALI's DINO jitters and blurs every view, and neither greys nor solarises. Ours does all four, at
DINO's chances.
"""

import gc
import itertools
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gpu_training
import jobs
from harness import Figures, alone, publish, timed

import streamloader as sl
from streamloader import augment as A

# DALI's threads, and the share of images that it gives to the card's JPEG engines.
DALI_SETTINGS = ((12, 0.85), (14, 0.65))
WARM_SECONDS = 0.7

RECIPES = {
    "plain": "Crop and flip",
    "rand": "RandAugment(2, 9)",
    "trivial": "TrivialAugmentWide",
    "views": "Two views of 224 and eight of 96",
    "dino": "The same with DINO's jitter, grey, blur and solarise",
}
LARGE, SMALL = (224, (0.32, 1.0)), (96, (0.05, 0.32))


def fields(recipe: str) -> dict[str, Any]:
    usual = {"crop": "random_resized", "flip": 0.5, "mean": jobs.MEAN, "std": jobs.STD}
    image = partial(sl.Image, "jpg", **usual, dtype="float16")
    if recipe not in ("views", "dino"):
        policy = {"plain": [], "rand": [A.RandAugment(2, 9)], "trivial": [A.TrivialAugmentWide()]}
        return {"image": image(size=224, augment=policy[recipe])}

    def view(size: int, scale: Any, *last: A.Operation, views: int | None = None) -> sl.Image:
        colour = [A.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8), A.Grayscale(p=0.2)]
        augment = [*colour, *last] if recipe == "dino" else []
        return image(size=size, scale=scale, interpolation="bicubic", views=views, augment=augment)

    return {
        "first": view(*LARGE, A.GaussianBlur()),
        "second": view(*LARGE, A.GaussianBlur(p=0.1), A.Solarize(128, p=0.2)),
        "small": view(*SMALL, A.GaussianBlur(p=0.5), views=8),
    }


def ours(urls: Sequence[str], recipe: str, seconds: float, device: str) -> dict[str, Figures]:
    options = {"batch_size": jobs.BATCH, "shuffle": True, "batches_per_epoch": 10**6}
    columns = fields(recipe) | {"label": sl.Int("cls")}
    with sl.Loader(sl.shards(urls), fields=columns, device=device, **options) as loader:
        counts = (len(batch["label"]) for batch in loader)
        next(counts)
        gc.collect()
        timed(counts, WARM_SECONDS)
        return {"streamloader": timed(counts, seconds)}


def dali_pipeline(urls: Sequence[str], recipe: str, threads: int, hardware: float) -> Any:
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.auto_aug import rand_augment, trivial_augment

    def finish(image: Any) -> Any:
        return fn.crop_mirror_normalize(
            image,
            dtype=types.FLOAT16,
            output_layout="CHW",
            mean=[255 * value for value in jobs.MEAN],
            std=[255 * value for value in jobs.STD],
            mirror=fn.random.coin_flip(),
        )

    def view(whole: Any, size: int, area: tuple[float, float]) -> Any:
        image = fn.random_resized_crop(
            whole, size=size, random_area=area, interp_type=types.INTERP_CUBIC, antialias=True
        )
        if recipe == "dino":
            image = fn.color_twist(
                image,
                brightness=fn.random.uniform(range=(0.6, 1.4)),
                contrast=fn.random.uniform(range=(0.6, 1.4)),
                saturation=fn.random.uniform(range=(0.8, 1.2)),
                hue=fn.random.uniform(range=(-36, 36)),
            )
            image = fn.gaussian_blur(image, window_size=9, sigma=fn.random.uniform(range=(0.1, 2)))
        return finish(image)

    indexes = [url.removesuffix(".tar") + ".idx" for url in urls]
    hints = {"preallocate_width_hint": 5980, "preallocate_height_hint": 6430}
    hints |= {"device": "mixed", "hw_decoder_load": hardware}

    @pipeline_def(enable_conditionals=recipe in ("rand", "trivial"))
    def pipeline():
        content, label = fn.readers.webdataset(
            paths=list(urls), index_paths=indexes, ext=["jpg", "cls"], random_shuffle=True
        )
        if recipe in ("views", "dino"):
            whole = fn.decoders.image(content, **hints)
            return tuple([view(whole, size, area) for size, area in [LARGE] * 2 + [SMALL] * 8])
        image = fn.decoders.image_random_crop(content, **hints)
        image = fn.resize(image, size=(224, 224), interp_type=types.INTERP_LINEAR, antialias=True)
        if recipe == "rand":
            image = rand_augment.rand_augment(image, n=2, m=9, shape=[224, 224])
        if recipe == "trivial":
            image = trivial_augment.trivial_augment_wide(image)
        return finish(image), label

    built = pipeline(
        batch_size=jobs.BATCH, num_threads=threads, device_id=0, prefetch_queue_depth=3
    )
    built.build()
    return built


def dali(urls: Sequence[str], recipe: str, seconds: float) -> dict[str, Figures]:
    def run(setting: tuple[int, float]) -> dict[str, Figures]:
        pipeline = dali_pipeline(urls, recipe, *setting)
        for _ in range(12):
            pipeline.run()
        counts = (len(outputs[0]) for outputs in iter(pipeline.run, None))
        return {f"DALI {setting}": timed(counts, seconds)}

    results: dict[str, Figures] = {}
    for setting in DALI_SETTINGS:
        results |= _unless_it_fails(partial(run, setting))
    return results


def training(urls: Sequence[str], rounds: int, seconds: float) -> dict[str, list[Figures]]:
    """ResNet-50 with DeiT's recipe."""
    import torch
    import torchvision

    torch.backends.cudnn.benchmark = True
    fixed = torch.randn(jobs.BATCH, 224, 224, 3, device="cuda", dtype=torch.bfloat16)
    targets = torch.rand(jobs.BATCH, 1000, device="cuda").softmax(1)
    augment = [A.RandAugment.from_timm("rand-m9-mstd0.5-inc1"), A.Erase(p=0.25)]
    image = {"interpolation": "bicubic", "dtype": "bfloat16", "layout": "NHWC", "augment": augment}
    options = {"device": "cuda", "output": "torch", "batches_per_epoch": 10**6, "repeats": 3}
    mixup = sl.Mixup(classes=1000, mixup=0.8, cutmix=1.0, smoothing=0.1)
    model = torchvision.models.resnet50().cuda().to(memory_format=torch.channels_last)
    with jobs.loader(urls, image, stages=[mixup], **options) as loader:
        feeds = {
            "fixed tensor": itertools.repeat((fixed, targets)),
            "streamloader": ((batch["image"], batch["label"]) for batch in loader),
        }
        return gpu_training.in_turn(model, feeds, rounds, seconds)


def run(urls: Sequence[str], with_dali: bool, rounds: int, seconds: float, device: str) -> None:
    """Ratios are to DALI's fastest setting. A case that fails is reported, and left out."""
    for recipe, title in RECIPES.items():
        cases = [partial(dali, urls, recipe, seconds / 2)] if with_dali else []
        cases.append(partial(ours, urls, recipe, seconds * 0.6, device))
        results: dict[str, list[Figures]] = {}
        for case in cases * rounds:
            for name, figures in _unless_it_fails(partial(alone, case)).items():
                results.setdefault(name, []).append(figures)
        if whole := [item for item in results.items() if len(item[1]) == rounds]:
            publish(title, dict(sorted(whole, key=_fastest_dali_first)))
    if trained := _unless_it_fails(partial(alone, partial(training, urls, rounds, seconds))):
        publish("Training resnet50 with DeiT's recipe, against a fixed tensor", trained)


def _fastest_dali_first(result: tuple[str, list[Figures]]) -> tuple[bool, float]:
    name, runs = result
    return name == "streamloader", -sum(figures["samples/s"] for figures in runs)


def _unless_it_fails(case: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    try:
        return case()
    except Exception:
        traceback.print_exc()
        return {}
