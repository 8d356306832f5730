"""The benchmarks that need a card: streamloader beside NVIDIA DALI, on the same shards.

Without DALI installed, streamloader runs alone.
"""

import importlib.util
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import data
import gpu_ceilings
import gpu_cliffs
import gpu_training
import host_servers
import jobs
from data import SHARD_SAMPLES
from harness import Case, alone, command_line, compare, parser_for, publish

import streamloader as sl
from rig.indexes import store_index

S3_SHARDS = 16
# DALI's threads, and the share of images that it gives to the card's JPEG engines.
DALI_SETTINGS = ((4, 1.0), (8, 0.9), (14, 0.65), (14, 0.8), (14, 0.9))


@dataclass
class Bench:
    photos: list[bytes]
    scratch: Path
    gigabytes: float
    rounds: int
    seconds: float

    @cached_property
    def shards(self) -> list[str]:
        shard_bytes = SHARD_SAMPLES * sum(map(len, self.photos)) / len(self.photos)
        count = int(self.gigabytes * 1e9 / shard_bytes) + 1
        return data.shards(
            self.scratch / "photos", count, SHARD_SAMPLES, data.labelled(self.photos)
        )

    @cached_property
    def dali(self) -> dict[str, Case]:
        """At its fastest, and at its least CPU, of the settings tried."""
        if not has_dali():
            return {}
        data.dali_indexes(self.shards)
        tried = dict(
            zip(
                DALI_SETTINGS,
                alone(partial(jobs.dali_sweep, self.shards, DALI_SETTINGS)),
                strict=True,
            )
        )
        publish("DALI's settings", {str(setting): [run] for setting, run in tried.items()})
        fastest = max(tried, key=lambda setting: tried[setting]["samples/s"])
        leanest = min(tried, key=lambda setting: tried[setting]["CPU us/sample"])
        return {
            f"DALI, {name} {setting}": partial(jobs.dali, self.shards, *setting, self.seconds)
            for name, setting in (("fastest", fastest), ("leanest", leanest))
        }


def has_dali() -> bool:
    return bool(importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"))


def local(bench: Bench) -> None:
    cases = bench.dali | {"streamloader": partial(jobs.ours_warm, bench.shards)}
    cases["with no C extension"] = partial(jobs.ours_warm, bench.shards, compiled=False)
    cases["one copy, and no loader"] = partial(gpu_ceilings.copies, bench.shards)
    size = sum(map(os.path.getsize, bench.shards))
    compare(f"Local shards to float16 batches, {size / 1e9:.1f} GB", cases, bench.rounds)


def s3(bench: Bench, tls: bool = False) -> None:
    import botocore.session

    def upload(path: str) -> None:
        client.put_object(Bucket="photos", Key=Path(path).name, Body=Path(path).read_bytes())

    certificate = host_servers.certify(bench.scratch / "certificates") if tls else None
    with host_servers.minio(bench.scratch / "minio", certificate) as endpoint:
        os.environ.update(host_servers.environment(endpoint, certificate))
        client = botocore.session.Session().create_client("s3")
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket="photos")
            with ThreadPoolExecutor(8) as threads:
                list(threads.map(upload, bench.shards[:S3_SHARDS]))
            store_index(bench.shards[:S3_SHARDS], "s3://photos/streamloader-index")
        cases = dict(list(bench.dali.items())[:1])
        has_obstore = bool(importlib.util.find_spec("obstore"))
        for transport in ("aiohttp", "obstore")[: 1 + has_obstore]:
            options = {"storage": sl.Storage(transport=transport), "batches_per_epoch": 10**6}
            cases[f"streamloader, {transport}"] = partial(
                jobs.ours, ["s3://photos"], 5 * bench.seconds, **options
            )
        if has_obstore and not tls:
            cases["ranges, and no loader"] = partial(
                gpu_ceilings.ranges, "photos", bench.shards[:S3_SHARDS], bench.seconds
            )
        compare(
            f"{'Over TLS from' if tls else 'From'} MinIO, against DALI from local disk",
            cases,
            bench.rounds,
        )


def training(bench: Bench) -> None:
    data.dali_indexes(bench.shards if has_dali() else ())
    work = partial(gpu_training.measure, bench.shards, has_dali(), bench.rounds, bench.seconds)
    for model, results in alone(work).items():
        publish(f"Training {model}, against a fixed tensor", results)


def cliffs(bench: Bench) -> None:
    cases = gpu_cliffs.cases(bench.photos, bench.shards, bench.scratch, bench.seconds)
    compare("Other data and trainers, against the usual job", cases, bench.rounds)


BENCHMARKS = {
    "local": local,
    "s3": s3,
    "tls": partial(s3, tls=True),
    "training": training,
    "cliffs": cliffs,
}


def main() -> None:
    parser = parser_for(__doc__, BENCHMARKS)
    parser.add_argument("--gigabytes", type=float, default=20)
    parser.add_argument(
        "--seconds", type=float, default=2.5, help="of a case that is not a whole pass"
    )
    with command_line(parser, BENCHMARKS) as given:
        bench = Bench(
            data.photos(given.photos), given.scratch, given.gigabytes, given.rounds, given.seconds
        )
        for name in given.names:
            BENCHMARKS[name](bench)


if __name__ == "__main__":
    main()
