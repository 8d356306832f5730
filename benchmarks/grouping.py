"""Measures the padding that `ByLength` leaves, how full `Pack` makes rows, and what packing costs.

    python benchmarks/grouping.py [--documents 20000]

Rates are by CPU time, summed over all threads, so they are those of one core.
"""

import argparse
import io
import tarfile
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

import streamloader as sl
from streamloader.batching.pooled.rule import Arguments
from streamloader.samples.table import Detail, Samples

LENGTH, ROWS = 4096, 8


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


def padding(clips: sl.Dataset, **options: Any) -> float:
    fields = {"seconds": sl.Json("json")}
    with sl.Loader(clips, fields=fields, shuffle=True, device="cpu", **options) as loader:
        batches = [batch["seconds"] for batch in loader]
    return float(1 - sum(map(sum, batches)) / sum(max(some) * len(some) for some in batches))


def packing(documents: sl.Dataset, tokens: int, **options: Any) -> str:
    options |= {"batching": sl.Pack("ids", length=LENGTH), "batch_size": ROWS}
    with sl.Loader(documents, shuffle=True, device="cpu", **options) as loader:
        started = time.process_time()
        room = sum(batch["ids"].size for batch in loader)
        seconds = time.process_time() - started
    return f"{tokens / room:.1%} full, {tokens / seconds / 1e6:.1f} million tokens/s"


def packer(lengths: list[int]) -> str:
    """Checks, fits and lays out documents that are in memory, a pool at a time."""
    rule = sl.Pack("ids", length=LENGTH)._rule(Arguments(None, ROWS, "partial", True))
    samples = Samples.blank((), len(lengths))
    samples.key[:] = b"key"
    samples.detail[:] = [Detail(values={"ids": np.ones(n, np.uint16)}) for n in lengths]
    started = time.process_time()
    samples, left, _ = rule.measured(samples)
    while len(left):
        count = max(int(np.searchsorted(left.cumsum(), rule.capacity)), 1)
        cut, start = rule.cut(samples[:count], left[:count], count == len(left), seed=0), 0
        for size, rows in zip(cut.sizes, cut.slots, strict=True):
            rule.columns(cut.samples[start : (start := start + size)], rows, metadata=True)
        samples, left = samples[cut.used :], left[cut.used :]
    return f"{sum(lengths) / (time.process_time() - started) / 1e6:.1f} million tokens/s"


def as_list(sample: dict[str, Any]) -> dict[str, Any]:
    return {"ids": [1000] * sample["length"]}


def main(count: int, folder: Path) -> None:
    random = np.random.default_rng(0)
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
        print("  the packer alone:", packer(lengths))
        print(
            "  the loader, from an Array:",
            packing(arrays, sum(lengths), fields={"ids": sl.Array()}),
        )
        counts = write(folder / f"counts-{median}.tar", "cls", (b"%d" % n for n in lengths))
        mapped = {"fields": {"length": sl.Int("cls")}, "stages": [sl.Map(as_list)]}
        print("  the loader, from a Map's lists:", packing(counts, sum(lengths), **mapped))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=20_000)
    with tempfile.TemporaryDirectory() as temporary:
        main(parser.parse_args().documents, Path(temporary))
