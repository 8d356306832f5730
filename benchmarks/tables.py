"""Tables: streamloader beside Hugging Face's datasets, on the same files.

Without datasets installed, streamloader runs alone. Only `gpu` needs a card.
"""

import contextlib
import gc
import importlib.util
import json
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import data
import host_servers
import jobs
import msgspec
import pyarrow.parquet as pq
import table_data
from harness import (
    Case,
    Figures,
    command_line,
    compare,
    parser_for,
    private_megabytes,
    publish,
    report,
    timed,
)

import streamloader as sl
from rig import s3
from rig.writers import zstd
from streamloader import augment

TEXT_BATCH, IMAGE_BATCH = 1000, 256
HAS_PEER = importlib.util.find_spec("datasets") is not None

# Reads the files at some URLs, and gives the length of each batch.
Reader = Callable[[Sequence[str]], Iterator[int]]


@dataclass(frozen=True)
class Bench:
    photos: list[bytes]
    scratch: Path
    scale: float
    rounds: int
    device: str

    def count(self, usual: int) -> int:
        return max(int(usual * self.scale), 8)

    def images(self, files: int = 8) -> list[str]:
        rows = self.count(data.SHARD_SAMPLES)
        return table_data.image_files(self.scratch / f"images-{rows}", files, rows, self.photos)

    def few_images(self) -> list[str]:
        return table_data.image_files(self.scratch / "few-images", 1, 8, self.photos)


def on_one_core(read: Reader, paths: Sequence[str], few: Sequence[str]) -> Figures:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    data.read_through(paths)
    return one_pass(read, paths, few)


def one_pass(read: Reader, urls: Sequence[str], few: Sequence[str]) -> Figures:
    """Opening is timed too. A `few` rows come first, so that no import is."""
    sum(read(few))
    gc.collect()
    return timed(read(urls))


def ours(urls: Sequence[str], fields: Mapping[str, Any], **options: Any) -> Iterator[int]:
    with sl.Loader(
        sl.parquet(urls), fields=fields, device="cpu", output="numpy", **options
    ) as loader:
        for batch in loader:
            yield len(batch[next(iter(fields))])


def streamed(urls: Sequence[str], **options: Any) -> Any:
    """The files as datasets streams them. It is to keep nothing at home, and to ask no hub."""
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_UPDATE_DOWNLOAD_COUNTS="0")
    os.environ["HF_HOME"] = os.path.join(os.environ["XDG_CACHE_HOME"], "huggingface")
    import datasets

    return datasets.IterableDataset.from_parquet(list(urls), **options)


def peer_text(paths: Sequence[str], as_arrow: bool) -> Iterator[int]:
    rows = streamed(paths, columns=["text"], batch_size=10 * TEXT_BATCH)
    for batch in (rows.with_format("arrow") if as_arrow else rows).iter(TEXT_BATCH):
        yield len(batch["text"].to_pylist() if as_arrow else batch["text"])


def peer_images(urls: Sequence[str]) -> Iterator[int]:
    for batch in streamed(urls).decode(False).shuffle(seed=0).iter(IMAGE_BATCH):
        yield len(batch["image"])


def bare_pyarrow(paths: Sequence[str]) -> Iterator[int]:
    for file in map(pq.ParquetFile, paths):
        for batch in file.iter_batches(TEXT_BATCH, columns=["text"], use_threads=False):
            yield len(batch.column(0).to_pylist())


def text(bench: Bench) -> None:
    readers: dict[str, Reader] = {"bare pyarrow": bare_pyarrow}
    if HAS_PEER:
        readers["datasets"] = partial(peer_text, as_arrow=False)
        readers["datasets, through Arrow"] = partial(peer_text, as_arrow=True)
    read = partial(ours, fields={"text": sl.Text("text")}, batch_size=TEXT_BATCH)
    readers["streamloader"] = read
    readers["streamloader, metadata=False"] = partial(read, metadata=False)
    readers["streamloader, shuffled"] = partial(read, shuffle=True)
    few = table_data.text_files(bench.scratch / "few-texts", 1, 8, 100)
    for mean_bytes, usual in ((3000, 50_000), (250, 500_000)):
        rows = bench.count(usual)
        paths = table_data.text_files(bench.scratch / f"text-{rows}", 4, rows, mean_bytes)
        cases = {name: partial(on_one_core, read, paths, few) for name, read in readers.items()}
        compare(f"Texts of {mean_bytes:,} bytes to lists of str, one core", cases, bench.rounds)


def json_loop(paths: Sequence[str]) -> Iterator[int]:
    for path in paths:
        with zstd.open(path, "rt", encoding="utf-8") as file:
            while texts := [json.loads(line)["text"] for line in islice(file, TEXT_BATCH)]:
                yield len(texts)


def unpacking_alone(paths: Sequence[str], rows: int) -> Iterator[int]:
    for path in paths:
        with zstd.open(path) as file:
            while file.read(2**17):
                pass
        yield rows


def parsing_alone(paths: Sequence[str]) -> Iterator[int]:
    """The loader's two libraries, with no batches, keys, state or check of each line's end."""
    decoder = msgspec.json.Decoder(msgspec.defstruct("Line", [("text", str)], gc=False))
    for path in paths:
        with zstd.open(path) as file:
            while some := file.read(2**17):
                yield len([line.text for line in decoder.decode_lines(some + file.readline())])


def line_loader(paths: Sequence[str], shuffle: bool) -> sl.Loader:
    dataset, fields = sl.jsonl(paths, index=False), {"text": sl.Text("text")}
    return sl.Loader(dataset, fields=fields, batch_size=TEXT_BATCH, shuffle=shuffle, device="cpu")


def our_lines(paths: Sequence[str], shuffle: bool) -> Iterator[int]:
    with line_loader(paths, shuffle) as loader:
        yield from (len(batch["text"]) for batch in loader)


def second_shuffled_pass(paths: Sequence[str]) -> Figures:
    """The kernel has cleared the window's memory by then, as for most of a long pass."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with line_loader(paths, shuffle=True) as loader:
        return [timed(len(batch["text"]) for batch in loader) for _ in range(2)][1]


def jsonl(bench: Bench) -> None:
    few = table_data.jsonl_files(bench.scratch / "few-lines", 1, 8, 250)
    for mean_bytes, usual in ((3000, 50_000), (250, 400_000)):
        rows = bench.count(usual)
        folder = bench.scratch / f"jsonl-{mean_bytes}-{rows}"
        paths = table_data.jsonl_files(folder, 4, rows, mean_bytes)
        readers = {
            "a loop of json.loads": json_loop,
            "zstd alone": partial(unpacking_alone, rows=rows),
            "zstd and msgspec alone": parsing_alone,
            "streamloader": partial(our_lines, shuffle=False),
            "streamloader, shuffled": partial(our_lines, shuffle=True),
        }
        cases = {name: partial(on_one_core, read, paths, few) for name, read in readers.items()}
        cases["shuffled, a second pass"] = partial(second_shuffled_pass, paths)
        compare(f"JSONL.zst, texts of {mean_bytes:,} bytes, one core", cases, bench.rounds)


def undecoded(urls: Sequence[str]) -> Iterator[int]:
    fields = {"image": sl.Bytes("image"), "label": sl.Int("label")}
    return ours(urls, fields, batch_size=IMAGE_BATCH, shuffle=True)


def images(bench: Bench) -> None:
    readers = ({"datasets": peer_images} if HAS_PEER else {}) | {"streamloader": undecoded}
    files = bench.images(), bench.few_images()
    cases = {name: partial(on_one_core, read, *files) for name, read in readers.items()}
    compare("Undecoded images, shuffled, one core", cases, bench.rounds)


@contextlib.contextmanager
def served(paths: Sequence[str], folder: Path) -> Iterator[str]:
    """Puts files into the bucket `tables`, and gives an endpoint that is as slow as S3."""
    with host_servers.minio(folder) as endpoint:
        import botocore.session

        os.environ.update(host_servers.environment(endpoint))
        bucket = s3.Bucket(endpoint, botocore.session.Session().create_client("s3"), "tables")
        if not bucket.client.list_buckets()["Buckets"]:
            bucket.client.create_bucket(Bucket=bucket.name)
            bucket.make_public()
            with ThreadPoolExecutor(4) as threads:
                list(threads.map(bucket.upload, [[path] for path in paths]))
        with host_servers.shaped(endpoint, Path(paths[0]).parent) as front:
            os.environ.update(host_servers.environment(front))
            yield front


def link(bench: Bench) -> None:
    """datasets reads the same objects by http://, for which it needs no further package."""
    paths, few = bench.images(), shutil.copy(bench.few_images()[0], bench.scratch / "few.parquet")
    with served([*paths, str(few)], Path(f"{Path(paths[0]).parent}-minio")) as endpoint:
        *links, short = [f"{endpoint}/tables/{Path(path).name}" for path in [*paths, few]]
        cases = {"datasets": partial(one_pass, peer_images, links, [short])} if HAS_PEER else {}
        urls = ["s3://tables/train-*.parquet"], ["s3://tables/few.parquet"]
        cases["streamloader"] = partial(one_pass, undecoded, *urls)
        data.read_through(paths)
        compare("Undecoded images at 30 ms and 80 MB/s a connection, shuffled", cases, bench.rounds)


def opening() -> Figures:
    """Seconds to learn the length, with no footers in the cache, and then with them."""
    figures = {}
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        for name in ("first", "later"):
            started, cpu = time.perf_counter(), time.process_time()
            with sl.Loader(sl.parquet("s3://tables"), batch_size=1, device="cpu") as loader:
                len(loader)
            figures[f"s at the {name} start"] = time.perf_counter() - started
            figures[f"CPU s at the {name}"] = time.process_time() - cpu
    return figures


def footers(bench: Bench) -> None:
    count = bench.count(10_000)
    (first,) = table_data.image_files(bench.scratch / f"small-{count}", 1, 4, [b"x" * 5000])
    paths = [first.replace("-00000.", f"-{number:05d}.") for number in range(count)]
    for path in paths[1:]:
        shutil.copyfile(first, path)
    with served(paths, bench.scratch / f"small-{count}-minio"):
        report(
            f"Opening {count:,} files at 30 ms a request", {"streamloader": opening}, bench.rounds
        )


def growth(paths: Sequence[str], memory: str | None) -> Figures:
    """How far private memory grows in a shuffled pass over files that are not mapped."""
    options = {"batch_size": TEXT_BATCH, "shuffle": True, "storage": sl.Storage(mmap=False)}
    before = private_megabytes()
    counts = ours(paths, {"text": sl.Text("text")}, memory=memory, **options)
    return {"MB": max(private_megabytes() for _ in counts) - before}


def memory(bench: Bench) -> None:
    rows = bench.count(200_000)
    paths = table_data.text_files(bench.scratch / f"one-group-{rows}", 2, rows, 3000, rows)
    cases = {f"memory={given}": partial(growth, paths, given) for given in (None, "256MiB")}
    report(f"Two row groups of {rows * 3000 / 1e6:,.0f} MB", cases, bench.rounds)


def classes_in_batches(dataset: sl.Dataset, batches: int) -> Figures:
    """Each file stands for a class. The loader then resumes from where it has got to."""
    options = {"fields": {"jpg": sl.Bytes("jpg")}, "batch_size": IMAGE_BATCH, "shuffle": True}
    before, counts = private_megabytes(), list[int]()

    def lengths(loader: sl.Loader) -> Iterator[int]:
        for batch in islice(loader, batches):
            counts.append(len(set(batch["__url__"])))
            yield len(batch["jpg"])

    with sl.Loader(dataset, device="cpu", **options) as loader:
        len(loader)
        figures = timed(lengths(loader)) | {"MB": private_megabytes() - before}
        state = loader.state_dict()
    with sl.Loader(dataset, device="cpu", **options) as loader:
        loader.load_state_dict(state)
        figures["s to resume"] = timed(lengths(loader), 0)["first batch s"]
    return {"classes": statistics.mean(counts[len(counts) // 2 :])} | figures


def mixing(bench: Bench) -> None:
    count, folder = bench.count(1000), bench.scratch / "sorted"
    rows = table_data.GROUP_BYTES * len(bench.photos) // sum(map(len, bench.photos))
    photos = [photo + b"%d" % n for n, photo in zip(range(rows), cycle(bench.photos))]
    (tar,) = data.shards(folder, 1, rows, data.labelled(photos))
    datasets = {"tars": sl.shards(table_data.linked(Path(tar), count))}
    for codec in ("snappy", "zstd"):
        first = table_data.one_row_group(folder / f"{codec}.parquet", photos, codec)
        datasets[f"Parquet, {codec}"] = sl.parquet(table_data.linked(first, count))
    batches = bench.count(200)
    cases = {name: partial(classes_in_batches, one, batches) for name, one in datasets.items()}
    report(f"{count:,} classes of 100 MB each, sorted", cases, bench.rounds)


def augmented(dataset: sl.Dataset, paths: Sequence[str], names: str, device: str) -> Figures:
    """The steady rate of RandAugment, on the columns with these two `names`."""
    picture, label = names.split()
    usual = {"crop": "random_resized", "flip": 0.5, "mean": jobs.MEAN, "std": jobs.STD}
    image = sl.Image(
        picture, size=224, dtype="float16", augment=[augment.RandAugment(2, 9)], **usual
    )
    fields = {"image": image, "label": sl.Int(label)}
    options = {"batch_size": IMAGE_BATCH, "shuffle": True, "batches_per_epoch": 10**6}
    data.read_through(paths)
    with sl.Loader(dataset, fields=fields, device=device, **options) as loader:
        counts = (len(batch["label"]) for batch in loader)
        next(counts)
        gc.collect()
        timed(counts, 0.7)
        return timed(counts, 1.5)


def gpu(bench: Bench) -> None:
    """In this process, since starting CUDA for each case would take longer than the case."""
    paths, rows = bench.images(12), bench.count(data.SHARD_SAMPLES)
    tars = data.shards(bench.scratch / f"tars-{rows}", 12, rows, data.labelled(bench.photos))
    cases: dict[str, Case] = {
        "tars": partial(augmented, sl.shards(tars), tars, "jpg cls", bench.device),
        "Parquet": partial(augmented, sl.parquet(paths), paths, "image label", bench.device),
    }
    rounds = [{name: case() for name, case in cases.items()} for _ in range(bench.rounds)]
    results = {name: [one[name] for one in rounds] for name in cases}
    publish("Local images to augmented float16 batches", results)


BENCHMARKS = {
    "text": text,
    "jsonl": jsonl,
    "images": images,
    "link": link,
    "footers": footers,
    "memory": memory,
    "mixing": mixing,
    "gpu": gpu,
}


def main() -> None:
    parser = parser_for(__doc__, BENCHMARKS)
    parser.add_argument("--scale", type=float, default=1, help="of the data's size")
    parser.add_argument("--device", default="cuda", help="cpu tries gpu with no card")
    with command_line(parser, BENCHMARKS) as given:
        photos = data.photos(given.photos)
        bench = Bench(photos, given.scratch, given.scale, given.rounds, given.device)
        for name in given.names:
            BENCHMARKS[name](bench)


if __name__ == "__main__":
    main()
