"""The usual job on data and trainers that are not usual."""

import gc
import io
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import data
import jobs
import PIL.Image
from harness import Case, Figures, private_megabytes, timed

BUSY_SECONDS = 0.02  # of each step, for the trainer that holds the GIL


def cases(
    photos: Sequence[bytes], usual: Sequence[str], scratch: Path, seconds: float
) -> dict[str, Case]:
    def shards(name: str, pictures: Sequence[bytes], samples: int) -> list[str]:
        return data.shards(scratch / name, 8, samples // 8, data.labelled(pictures))

    def changed(
        change: Callable[[PIL.Image.Image], PIL.Image.Image], count: int, **options: Any
    ) -> list[bytes]:
        def one(content: bytes) -> bytes:
            picture = change(PIL.Image.open(io.BytesIO(content)).convert("RGB"))
            picture.save(out := io.BytesIO(), "JPEG", quality=90, **options)
            return out.getvalue()

        with ThreadPoolExecutor() as threads:
            return list(threads.map(one, photos[:count]))

    def tiled(picture: PIL.Image.Image) -> PIL.Image.Image:
        """Enlarging would leave it with far less detail than a camera's."""
        large = PIL.Image.new("RGB", (4000, 3000))
        for left in range(0, large.width, picture.width):
            for top in range(0, large.height, picture.height):
                large.paste(picture, (left, top))
        return large

    tiny, small = (changed(lambda p, side=side: p.resize((side, side)), 200) for side in (32, 256))
    large = changed(tiled, 8)
    progressive = changed(lambda picture: picture, len(photos) // 10, progressive=True)
    ordinary = (list(photos) * 255)[:255]
    run = partial(_measure, seconds=seconds)
    return {
        "usual": partial(run, usual),
        "32 px, to 32": partial(run, shards("32", tiny, 2**14), image={"size": 32}),
        "256 px": partial(run, shards("256", small, 2**14)),
        "12 megapixels": partial(run, shards("12mp", large, 2**8)),
        "one in 256 of 12 megapixels": partial(run, shards("one", ordinary + large[:1], 2**14)),
        "10% progressive": partial(
            run, shards("progressive", [*progressive, *photos[len(progressive) :]], 2**13)
        ),
        "all progressive": partial(run, shards("all-progressive", progressive, 2**13)),
        "prefetch=4": partial(run, usual, prefetch=4),
        "batches of 32": partial(run, usual, batch_size=32),
        "torch": partial(run, usual, output="torch"),
        "torch, batches of 32": partial(run, usual, output="torch", batch_size=32),
        f"GIL held, at best {jobs.BATCH / BUSY_SECONDS:,.0f}/s": partial(
            run, usual, busy=BUSY_SECONDS
        ),
        "streamed": partial(run, usual, index=False),
        "streamed, from commands": partial(run, usual, piped=True),
        "cold page cache": partial(run, usual[-8:], cold=True),
        "cold, plain reads alone": partial(
            _cold_reads, usual[-8:], len(usual[-8:]) * data.SHARD_SAMPLES
        ),
    }


def _measure(
    urls: Sequence[str],
    seconds: float,
    busy: float = 0,
    cold: bool = False,
    piped: bool = False,
    **options: Any,
) -> Figures:
    def step(batch: dict[str, Any]) -> int:
        until = time.perf_counter() + busy
        while time.perf_counter() < until:
            pass
        return len(batch["label"])

    if not cold:
        data.read_through(urls)
        options["batches_per_epoch"] = 10**6
    named = [f"pipe:cat {path}" for path in urls] if piped else urls
    with jobs.loader(named, device="cuda", **options) as loader:
        data.evict(urls if cold else ())
        gc.collect()
        counts = map(step, loader)
        if not cold:
            timed(counts, jobs.WARM_SECONDS)
        figures = timed(counts, 1e9 if cold else seconds)
        stats = loader.stats()
        return figures | {
            "GB/s": stats["bytes_per_second"] / 1e9,
            "host MB": private_megabytes(),
            "device MB": _device_megabytes(),
        }


def _cold_reads(paths: Sequence[str], samples: int) -> Figures:
    """What the disk can do."""
    data.evict(paths)
    started = time.perf_counter()
    data.read_through(paths)
    return {"samples/s": samples / (time.perf_counter() - started)}


def _device_megabytes() -> float:
    """Of the whole card, CUDA's own context included."""
    import cupy

    free, total = cupy.cuda.runtime.memGetInfo()
    return (total - free) / 2**20
