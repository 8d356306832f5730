"""`arrays(rows=True)` to the device from a warm page cache, beside a plain copy of the same files.

    python benchmarks/arrays.py [--device cpu] [--gigabytes 8] [--folder DIR]

The ceiling copies mapped files in 8 MiB blocks on several threads, into pinned memory and on to
the GPU. It makes no batches and does not shuffle. On the CPU it only copies.
"""

import argparse
import functools
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import streamloader as sl
from streamloader.devices.choice import driver_version
from streamloader.runtime import machine

FILES = 8
BLOCK_BYTES = 2**23
BATCH_BYTES = 2**25
ROW_BYTES = (602_112, 65_536, 4096)  # the first is a 3x224x224 picture in float32


def write_files(folder: Path, total: int, row_bytes: int) -> list[Path]:
    shape = total // FILES // row_bytes, row_bytes // 4
    values = np.random.default_rng(0).random(shape, np.float32)
    paths = [folder / f"part-{number}.npy" for number in range(FILES)]
    for path in paths:
        np.save(path, values)
    return paths


def rate(one_pass: Callable[[], int], passes: int) -> list[float]:
    """In GB/s. The first pass, which maps the files and allocates, is left out."""
    one_pass()
    rates = []
    for _ in range(passes):
        started = time.perf_counter()
        rates.append(one_pass() / (time.perf_counter() - started) / 1e9)
    return rates


def ceiling(paths: list[Path], device: str, passes: int) -> list[float]:
    maps = [np.load(path, mmap_mode="r").reshape(-1).view(np.uint8) for path in paths]
    blocks = [m[at : at + BLOCK_BYTES] for m in maps for at in range(0, len(m), BLOCK_BYTES)]
    threads = min(machine.cores(), 8)
    copiers = [_copier(device) for _ in range(threads)]

    def share(number: int) -> int:
        return sum(map(copiers[number], blocks[number::threads]))

    with ThreadPoolExecutor(threads) as pool:
        return rate(lambda: sum(pool.map(share, range(threads))), passes)


def _copier(device: str) -> Callable[[np.ndarray], int]:
    if device == "cpu":
        host, upload = np.empty(BLOCK_BYTES, np.uint8), None
    else:
        import cupy
        import cupyx

        host, target = cupyx.empty_pinned(BLOCK_BYTES, np.uint8), cupy.empty(BLOCK_BYTES, np.uint8)
        stream = cupy.cuda.Stream(non_blocking=True)

        def upload(size: int) -> None:
            target[:size].set(host[:size], stream)
            stream.synchronize()

    def copy(block: np.ndarray) -> int:
        host[: len(block)] = block
        if upload:
            upload(len(block))
        return len(block)

    return copy


def loading(paths: list[Path], device: str, passes: int, rows: int, **options) -> list[float]:
    """A batch is delivered only once it is on the device, so there is nothing more to wait for."""
    dataset, fields = sl.arrays(paths, rows=True), {"x": sl.Array()}
    with sl.Loader(dataset, fields=fields, batch_size=rows, device=device, **options) as loader:
        return rate(lambda: sum(batch["x"].nbytes for batch in loader), passes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cpu", "cuda"])
    parser.add_argument("--gigabytes", type=float, default=8)
    parser.add_argument("--passes", type=int, default=5)
    parser.add_argument("--folder", help="where to write the files; a local disk")
    args = parser.parse_args()
    device = args.device or ("cuda" if driver_version() else "cpu")
    print(f"GB/s to {device} with {machine.cores()} cores: median (least to greatest)")
    for row_bytes in ROW_BYTES:
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            paths = write_files(Path(folder), int(args.gigabytes * 1e9), row_bytes)
            rows = BATCH_BYTES // row_bytes
            load = functools.partial(loading, paths, device, args.passes, rows)
            cases = {
                "ceiling": functools.partial(ceiling, paths, device, args.passes),
                "in order": load,
                "shuffle=True": functools.partial(load, shuffle=True),
                "shuffle=True, mmap=False": functools.partial(
                    load, shuffle=True, storage=sl.Storage(mmap=False)
                ),
            }
            print(f"\nRows of {row_bytes:,} bytes, {rows:,} to a batch")
            for name, case in cases.items():
                rates = case()
                spread = f"({min(rates):.1f} to {max(rates):.1f})"
                print(f"  {name:<28}{statistics.median(rates):6.1f}  {spread}", flush=True)


if __name__ == "__main__":
    main()
