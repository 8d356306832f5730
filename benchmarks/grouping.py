"""Measures how well `AspectBuckets`, `ByLength` and `Pack` fill batches, and what that costs.

    python benchmarks/grouping.py [--documents 32768]
    python benchmarks/grouping.py --photos DIR      # on a card: buckets against a fixed size

The rates of packing are by CPU time, summed over all threads, so they are those of one core.
Each is the best of three.
"""

import argparse
import gc
import io
import math
import tarfile
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import data
import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
from harness import timed

import streamloader as sl
from streamloader.batching.pooled.rule import Arguments
from streamloader.samples.table import Detail, Samples

LENGTH, ROWS, ROUNDS = 4096, 8, 3
BATCH_BY_SIDE = {1024: 32, 512: 64, 256: 256}


def write(path: Path, extension: str, contents: Iterable[bytes]) -> sl.Dataset:
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for number, content in enumerate(contents):
            member = tarfile.TarInfo(f"{number}.{extension}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return sl.shards(str(path))


def npy(length: int) -> bytes:
    np.save(file := io.BytesIO(), np.full(length, 1000, np.uint16))
    return file.getvalue()


def jpeg(ratio: float) -> bytes:
    size = round(64 * ratio**0.5), round(64 / ratio**0.5)
    PIL.Image.new("L", size).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def cropping(pictures: sl.Dataset, pool: int) -> str:
    """The buckets have the shapes of area=1024**2, at a sixteenth of the size."""
    buckets = sl.AspectBuckets(area=64**2, step=4, pool=pool)
    fields = {"image": sl.Image("jpg", size=buckets, geometry=True)}
    own, given = [], []
    with sl.Loader(pictures, fields=fields, batch_size=32, shuffle=True, device="cpu") as loader:
        for batch in loader:
            own += batch["image_size"].tolist()
            given += [batch["image"].shape[2:]] * len(batch["image"])
    own, given, choices = (np.diff(np.log(sizes)) for sizes in (own, given, buckets.shapes))
    moved, least = abs(own - given)[:, 0], abs(own - choices.T).min(axis=1)
    return (
        f"{np.mean(moved > least + 1e-9):.1%} are not in their nearest, and "
        f"{1 - np.exp(-moved).mean():.2%} of the area is cropped, where "
        f"{1 - np.exp(-least).mean():.2%} must be"
    )


def decoding(shards: list[str], size: Any, batch_size: int, device: str, seconds: float) -> float:
    """Images a second, once it is steady."""
    image = sl.Image("jpg", size=size, crop="random", flip=0.5, mean=0.5, std=0.5, dtype="float16")
    options = {"batch_size": batch_size, "shuffle": True, "batches_per_epoch": 10**6}
    with sl.Loader(sl.shards(shards), fields={"image": image}, device=device, **options) as loader:
        counts = (len(batch["image"]) for batch in loader)
        next(counts)
        gc.collect()
        timed(counts, seconds / 2)
        return timed(counts, seconds)["samples/s"]


def bucket_rates(photos: Path, folder: Path, device: str, seconds: float) -> None:
    shards = data.shards(folder, 4, data.SHARD_SAMPLES, data.labelled(data.photos(photos)))
    for side, batch_size in BATCH_BY_SIDE.items():
        fixed, bucketed = (
            decoding(shards, size, batch_size, device, seconds)
            for size in (side, sl.AspectBuckets(area=side**2, step=side // 16))
        )
        print(
            f"Area {side}**2, batches of {batch_size}: {fixed:,.0f} images/s at a fixed size, and "
            f"{bucketed:,.0f} in buckets, or {bucketed / fixed:.2f}"
        )


def padding(clips: sl.Dataset, **options: Any) -> float:
    fields = {"seconds": sl.Json("json")}
    with sl.Loader(clips, fields=fields, shuffle=True, device="cpu", **options) as loader:
        batches = [batch["seconds"] for batch in loader]
    return float(1 - sum(map(sum, batches)) / sum(max(some) * len(some) for some in batches))


def packing(documents: sl.Dataset, tokens: int, **options: Any) -> str:
    options |= {"batching": sl.Pack("ids", length=LENGTH), "batch_size": ROWS}
    seconds = math.inf
    for _ in range(ROUNDS):
        with sl.Loader(documents, shuffle=True, device="cpu", **options) as loader:
            started = time.process_time()
            room = sum(batch["ids"].size for batch in loader)
            seconds = min(seconds, time.process_time() - started)
    return f"{tokens / room:.1%} full, {tokens / seconds / 1e6:.1f} million tokens/s"


def packer(lengths: list[int]) -> float:
    """Checks, fits and lays out documents that are in memory, a pool at a time. Tokens a second."""
    rule = sl.Pack("ids", length=LENGTH)._rule(Arguments(None, ROWS, "partial", True))
    samples = Samples.blank((), len(lengths))
    samples.key[:] = [b"%d" % number for number in range(len(lengths))]
    samples.detail[:] = [Detail(values={"ids": np.ones(n, np.uint16)}) for n in lengths]
    started = time.process_time()
    samples, left, _ = rule.measured(samples)
    while len(left):
        count = max(int(np.searchsorted(left.cumsum(), rule.capacity)), 1)
        cut, start = rule.cut(samples[:count], left[:count], count == len(left), seed=0), 0
        for size, rows in zip(cut.sizes, cut.slots, strict=True):
            rule.columns(cut.samples[start : (start := start + size)], rows, metadata=True)
        samples, left = samples[cut.used :], left[cut.used :]
    return sum(lengths) / (time.process_time() - started)


def as_list(sample: dict[str, Any]) -> dict[str, Any]:
    return {"ids": [1000] * sample["length"]}


def main(count: int, folder: Path) -> None:
    random = np.random.default_rng(0)
    ratios = random.lognormal(0.1, 0.35, count)
    pictures = write(folder / "pictures.tar", "jpg", map(jpeg, ratios))
    print("Aspect buckets, for batches of 32 pictures of log-normal shapes")
    for pool in (40, 512):
        print(f"  pool={pool}: {cropping(pictures, pool)}")
    clips = write(folder / "clips.tar", "json", (b"%f" % s for s in random.uniform(1, 30, count)))
    print("Padding, for clips of 1 to 30 s")
    for name, options in {
        "batches of 32": {"batch_size": 32},
        "ByLength, batches of 32": {"batch_size": 32, "batching": sl.ByLength("seconds")},
        "ByLength, budget of 600 s": {"batching": sl.ByLength("seconds", budget=600)},
    }.items():
        print(f"  {name}: {padding(clips, **options):.1%}")
    for median in (100, 500, 2500):
        lengths = np.ceil(random.lognormal(np.log(median), 1, count)).astype(int).tolist()
        print(f"Pack, into {ROWS} rows of {LENGTH}, of log-normal documents of median {median}")
        arrays = write(folder / f"arrays-{median}.tar", "npy", map(npy, lengths))
        alone = max(packer(lengths) for _ in range(ROUNDS))
        print(f"  the packer alone: {alone / 1e6:.1f} million tokens/s")
        print(
            "  the loader, from an Array:",
            packing(arrays, sum(lengths), fields={"ids": sl.Array()}),
        )
        offsets, table = np.cumsum([0, *lengths]), folder / f"lists-{median}.parquet"
        lists = pa.ListArray.from_arrays(offsets, np.full(offsets[-1], 1000, np.int32))
        pq.write_table(pa.table({"ids": lists}), table, row_group_size=1000)
        print(
            "  the loader, from Parquet:",
            packing(sl.parquet(table), sum(lengths), fields={"ids": sl.Array("ids")}),
        )
        counts = write(folder / f"counts-{median}.tar", "cls", (b"%d" % n for n in lengths))
        mapped = {"fields": {"length": sl.Int("cls")}, "stages": [sl.Map(as_list)]}
        print("  the loader, from a Map's lists:", packing(counts, sum(lengths), **mapped))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=2**15)
    parser.add_argument("--photos", type=Path, help="a folder of JPEG files")
    parser.add_argument("--device", default="cuda", help="for the photos")
    parser.add_argument("--seconds", type=float, default=1.2, help="for each rate of the photos")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if given.photos:
            bucket_rates(given.photos, Path(temporary), given.device, given.seconds)
        else:
            main(given.documents, Path(temporary))
