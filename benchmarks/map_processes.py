"""How a pure-Python Map scales from one worker process to more. It needs idle cores."""

import argparse
import functools
import tempfile
from pathlib import Path
from typing import Any

import data
from harness import Figures, compare, timed

import streamloader as sl


def checksum(sample: dict[str, Any]) -> dict[str, Any]:
    """Holds the GIL from start to end."""
    total = 0
    for byte in sample["text"]:
        total = (total * 31 + byte) % 1_000_003
    return {"checksum": total}


def run(urls: list[str], workers: int, processes: bool) -> Figures:
    loader = sl.Loader(
        sl.shards(urls),
        fields={"text": sl.Bytes("txt")},
        stages=[sl.Map(checksum, workers=workers, processes=processes)],
        batch_size=64,
        device="cpu",
    )
    with loader:
        list(loader)  # the first epoch starts the workers
        return {"samples/s": timed(len(batch["checksum"]) for batch in loader)["samples/s"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[2])
    parser.add_argument("--samples", type=int, default=2048)
    parser.add_argument("--bytes", type=int, default=20_000, help="in a sample: its cost")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        text = [("txt", b"x" * options.bytes)]
        urls = data.shards(Path(folder), 1, options.samples, lambda _: text)
        cases = {"1 process": functools.partial(run, urls, 1, True)}
        for count in options.workers:
            cases[f"{count} processes"] = functools.partial(run, urls, count, True)
        cases["2 threads"] = functools.partial(run, urls, 2, False)
        compare("A pure-Python Map", cases, options.rounds)


if __name__ == "__main__":
    main()
