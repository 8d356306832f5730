"""Counts the Python calls that a batch takes, on all threads, where decoding costs next to nothing.

    python benchmarks/calls.py [--device cuda]

Each call holds the GIL, which the trainer needs too. Unlike a time, the count is much the same on
every machine.
"""

import argparse
import itertools
import os
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import data

import streamloader as sl

CASES: dict[str, dict[str, Any]] = {
    "batches of 8": {"batch_size": 8},
    "batches of 32": {"batch_size": 32},
    "batches of 256": {"batch_size": 256},
    "batches of 32, shuffled": {"batch_size": 32, "shuffle": True},
    "batches of 256, shuffled": {"batch_size": 256, "shuffle": True},
}


def calls_per_batch(paths: list[str], device: str, **options: Any) -> float:
    """In a second epoch, when the index has been read."""
    calls = itertools.count()

    def count(frame: object, event: str, argument: object) -> None:
        if event == "call":
            next(calls)

    threading.setprofile(count)
    sys.setprofile(count)
    try:
        fields = {"label": sl.Int("cls")}
        with sl.Loader(sl.shards(paths), fields=fields, device=device, **options) as loader:
            for _ in range(2):
                before = next(calls)
                for _ in loader:
                    pass
            return (next(calls) - before) / len(loader)
    finally:
        sys.setprofile(None)
        threading.setprofile(None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--samples", type=int, default=2**17)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        paths = data.shards(Path(scratch), 4, given.samples // 4, lambda n: [("cls", b"%d" % n)])
        for name, options in CASES.items():
            print(
                f"  {name:<28}{calls_per_batch(paths, given.device, **options):6.1f} calls a batch"
            )


if __name__ == "__main__":
    main()
