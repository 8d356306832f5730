"""The ImageNet training job: decode, random resized crop to 224, flip, normalise, float16."""

import gc
import time
from collections.abc import Iterator, Sequence
from typing import Any

import data
from harness import Figures, cpu_by_thread, idle_seconds, private_megabytes, timed

import streamloader as sl
from streamloader.gpu.device import rows
from streamloader.runtime import machine

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH = 256
WARM_SECONDS = 1.5


def loader(
    urls: Sequence[str],
    image: dict[str, Any] | None = None,
    index: bool | None = None,
    **options: Any,
) -> sl.Loader:
    usual = {"size": 224, "crop": "random_resized", "flip": 0.5, "mean": MEAN, "std": STD}
    field = sl.Image("jpg", **usual | {"dtype": "float16"} | (image or {}))
    fields = {"image": field, "label": sl.Int("cls")}
    return sl.Loader(
        sl.shards(urls, index=index),
        fields=fields,
        **{"batch_size": BATCH, "shuffle": True} | options,
    )


def ours(urls: Sequence[str], seconds: float = 1e9, **options: Any) -> Figures:
    """A first pass, from the request for its first batch. Opening the loader is not timed."""
    times = []

    def counts(batches: sl.Loader) -> Iterator[int]:
        for batch in batches:
            times.append(time.perf_counter())
            yield len(batch["label"])

    with loader(urls, device="cuda", **options) as batches:
        gc.collect()  # or the full collection that the imports have made due would be timed
        figures = timed(counts(batches), seconds)
    half = (times[-1] - times[0]) / 2
    late = sum(at > times[0] + half for at in times)
    return figures | {"samples/s in the second half": late and late * BATCH / half}


def steady(
    urls: Sequence[str], seconds: float, device: str, index: bool | None = None, **options: Any
) -> Figures:
    """Its rate once the shuffle window is full, and whose the CPU time is.

    On the CPU nothing is decoded. Each image is copied once, as it would be for a card.
    """
    options |= {"device": device, "batches_per_epoch": 10**6}
    if device == "cpu":
        fields = {"image": sl.Bytes("jpg"), "label": sl.Int("cls")}
        options |= {"fields": fields, "batch_size": BATCH, "shuffle": True, "output": "numpy"}
        made = sl.Loader(sl.shards(urls, index=index), **options)
    else:
        made = loader(urls, index=index, **options)
    with made as batches:
        gc.collect()
        counts = (len(batch["label"]) for batch in batches)
        first = timed(counts, 0)["first batch s"]
        timed(counts, WARM_SECONDS)
        before, idle, began = cpu_by_thread(), idle_seconds(), time.perf_counter()
        figures = timed(counts, seconds) | {"first batch s": first}
        samples = figures["samples/s"] * (time.perf_counter() - began)
        figures["idle cores"] = (idle_seconds() - idle) / (time.perf_counter() - began)
        spent = cpu_by_thread()
        spent.subtract(before)
        for thread, name in (("tokio", "obstore's"), ("streamloader", "the loop's")):
            figures[f"us are {name}"] = spent[thread] / samples * 1e6
        retries = batches.stats()["storage"]["retries"]
        return figures | {"MB": private_megabytes(), "retries": retries}


def ours_warm(paths: Sequence[str], compiled: bool = True) -> Figures:
    rows.IS_COMPILED &= compiled
    data.read_through([*paths, *map(str, machine.cache_folder().rglob("*.slidx"))])
    return ours(paths)


def dali_pipeline(urls: Sequence[str], threads: int, hardware: float, layout: str = "CHW") -> Any:
    """`hardware` is the share of images that go to the card's JPEG engines."""
    from nvidia.dali import Pipeline, fn, types

    pipeline = Pipeline(BATCH, threads, device_id=0, prefetch_queue_depth=3)
    with pipeline:
        indexes = [url.removesuffix(".tar") + ".idx" for url in urls]
        content, label = fn.readers.webdataset(
            paths=list(urls), index_paths=indexes, ext=["jpg", "cls"], random_shuffle=True
        )
        image = fn.decoders.image_random_crop(
            content,
            device="mixed",
            hw_decoder_load=hardware,
            preallocate_width_hint=5980,
            preallocate_height_hint=6430,
        )
        image = fn.resize(image, size=(224, 224), interp_type=types.INTERP_LINEAR, antialias=True)
        image = fn.crop_mirror_normalize(
            image,
            dtype=types.FLOAT16,
            output_layout=layout,
            mean=[255 * value for value in MEAN],
            std=[255 * value for value in STD],
            mirror=fn.random.coin_flip(),
        )
        pipeline.set_outputs(image, label.gpu())
    pipeline.build()
    return pipeline


def dali(
    urls: Sequence[str], threads: int, hardware: float, seconds: float, warm: int = 12
) -> Figures:
    """Its steady rate: unlike ours, its first batches are not timed."""
    pipeline = dali_pipeline(urls, threads, hardware)
    gc.collect()
    for _ in range(warm):
        pipeline.run()
    return timed((len(outputs[0]) for outputs in iter(pipeline.run, None)), seconds)


def dali_sweep(urls: Sequence[str], settings: Sequence[tuple[int, float]]) -> list[Figures]:
    return [dali(urls, *setting, seconds=1.2) for setting in settings]
