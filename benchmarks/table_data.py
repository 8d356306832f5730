"""Writes the benchmarks' JSONL files, and their Parquet files as Hugging Face lays them out."""

import json
import os
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rig.writers import jsonl, zstd

GROUP_BYTES = 10**8

_IMAGE_FEATURES = {"image": {"_type": "Image"}, "label": {"_type": "Value", "dtype": "int64"}}
_IMAGE_OPTIONS = {
    "compression": {"image.bytes": "none", "image.path": "none", "label": "snappy"},
    "use_dictionary": ["label"],
    "data_page_version": "2.0",
    "write_batch_size": 1,  # so that a page ends as soon as it has 1 MiB
}


def texts(count: int, mean_bytes: int, seed: int) -> list[str]:
    """Words by Zipf's law, a few of them not ASCII, in texts of log-normal length."""
    chance = np.random.default_rng(0)
    letters = np.array(list("etaoinshrdlucmfwyp" * 20 + "é"))
    words = ["".join(chance.choice(letters, length)) for length in chance.integers(2, 9, 20_000)]
    chance = np.random.default_rng(seed)
    lengths = chance.lognormal(-0.32, 0.8, count) * mean_bytes / 6
    ends = (lengths.astype(int) + 1).cumsum().tolist()
    drawn = np.array(words, object)[chance.zipf(1.2, ends[-1]) % len(words)].tolist()
    return [" ".join(drawn[start:end]) for start, end in zip([0, *ends], ends, strict=False)]


def text_files(folder: Path, count: int, rows: int, mean_bytes: int, group: int = 0) -> list[str]:
    def table(number: int) -> pa.Table:
        ids = np.arange(number * rows, (number + 1) * rows)
        return pa.table({"text": texts(rows, mean_bytes, number), "id": ids})

    return _files(folder, count, table, row_group_size=group or GROUP_BYTES // mean_bytes)


def jsonl_files(folder: Path, count: int, rows: int, mean_bytes: int) -> list[str]:
    """Files of zstd, with columns like FineWeb's, as `json.dumps` writes them."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"train-{number:05d}.jsonl.zst" for number in range(count)]
    for number, path in enumerate(paths):
        if not path.exists():
            documents = (
                {
                    "text": "\n".join(text[at : at + 300] for at in range(0, len(text), 300)),
                    "id": f"<urn:uuid:{uuid.uuid5(uuid.NAMESPACE_URL, f'{number} {row}')}>",
                    "dump": "CC-MAIN-2024-10",
                    "url": f"https://example.org/{number}/{row}",
                    "date": f"2024-02-21T{row % 24:02d}:{row % 60:02d}:00Z",
                    "language": "en",
                    "language_score": 1 / (1 + row / rows),
                    "token_count": len(text) // 4,
                }
                for row, text in enumerate(texts(rows, mean_bytes, number))
            )
            path.write_bytes(zstd.compress(jsonl(documents, ensure_ascii=True)))
    return list(map(str, paths))


def image_files(folder: Path, count: int, rows: int, photos: Sequence[bytes]) -> list[str]:
    def table(number: int) -> pa.Table:
        numbers = range(number * rows, (number + 1) * rows)
        images = [{"bytes": photos[n % len(photos)], "path": f"{n}.jpg"} for n in numbers]
        metadata = {"huggingface": json.dumps({"info": {"features": _IMAGE_FEATURES}})}
        return pa.table({"image": images, "label": [n % 1000 for n in numbers]}, metadata=metadata)

    group = GROUP_BYTES * len(photos) // sum(map(len, photos))
    return _files(folder, count, table, row_group_size=group, **_IMAGE_OPTIONS)


def one_row_group(path: Path, photos: Sequence[bytes], compression: str) -> Path:
    """Photos as pyarrow writes them by default, which is all in one page if they differ."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"jpg": photos}), path, compression=compression)
    return path


def linked(first: Path, count: int) -> list[str]:
    """So many files that take the room of one, and whose names number them."""
    paths = [first.with_stem(f"{first.stem}-{number:05d}") for number in range(count)]
    for path in paths:
        path.unlink(missing_ok=True)
        path.hardlink_to(first)
    return list(map(str, paths))


def _files(
    folder: Path, count: int, table: Callable[[int], pa.Table], **options: object
) -> list[str]:
    """Keeps those that are there."""

    def write(number: int) -> str:
        path = folder / f"train-{number:05d}.parquet"
        if not path.exists():
            pq.write_table(table(number), f"{path}.partial", write_page_index=True, **options)
            os.rename(f"{path}.partial", path)
        return str(path)

    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as threads:
        return list(threads.map(write, range(count)))
