"""The same shards from MinIO on loopback, by every way that leads there."""

import asyncio
import contextlib
import json
import os
import pickle
import random
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import host_servers
import jobs
import uvloop
from harness import Case, Figures, idle_seconds, timed

from rig import hub, s3
from rig.indexes import store_index
from streamloader.order.indexed import BLOCK_BYTES

BUCKET = "photos"

_CONNECTIONS = 48


@dataclass(frozen=True)
class Remote:
    """Local shards that are to be read from a server, and how."""

    paths: Sequence[str]
    samples: int  # in each shard
    scratch: Path
    seconds: float
    device: str

    @contextlib.contextmanager
    def served(self, tls: bool) -> Iterator[dict[str, Case]]:
        """Gives the cases, which work for as long as the block lasts."""
        certificate = host_servers.certify(self.scratch / "certificates") if tls else None
        with host_servers.minio(
            self.scratch / f"minio-{len(self.paths)}x{self.samples}", certificate
        ) as endpoint:
            variables = host_servers.environment(endpoint, certificate)
            os.environ.update(variables)
            bucket = self._filled(endpoint)
            listing = bucket.client.list_objects_v2(Bucket=BUCKET)["Contents"]
            with hub.Hub(bucket, bucket.client) as stand_in:
                stand_in.commit({one["Key"]: (one["Key"], one["Size"]) for one in listing})
                variables |= {"HF_ENDPOINT": stand_in.url, "HF_TOKEN": hub.TOKEN}
                variables |= {"SSL_CERT_FILE": str(certificate)} if tls else {}
                ours = partial(jobs.steady, seconds=self.seconds, device=self.device)
                links = [f"{endpoint}/{BUCKET}/{Path(path).name}" for path in self.paths]
                cases = {
                    "s3://": partial(ours, [bucket.url]),
                    "obstore alone": partial(self._ranges_alone, certificate),
                    f"{endpoint.partition('/')[0]}//": partial(ours, links),
                    "s3://, streamed": partial(ours, [bucket.url], index=False),
                    "hf://": partial(ours, ["hf://datasets/owner/name"]),
                }
                yield {name: partial(_given, variables, case) for name, case in cases.items()}

    def _filled(self, endpoint: str) -> s3.Bucket:
        import botocore.config
        import botocore.session

        def upload(path: str) -> None:
            bucket.put(Path(path).name, Path(path).read_bytes())

        config = botocore.config.Config(signature_version="s3v4")
        client = botocore.session.Session().create_client("s3", config=config)
        bucket = s3.Bucket(endpoint, client, BUCKET)
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket=BUCKET)
            bucket.make_public()
            with ThreadPoolExecutor(8) as threads:
                list(threads.map(upload, self.paths))
            store_index(self.paths, f"{bucket.url}/streamloader-index")
        return bucket

    def _ranges_alone(self, certificate: Path | None) -> Figures:
        """Ranges of the loader's size, fetched by obstore and dropped, with no loader."""
        import obstore

        trust = {"root_certificate": certificate.read_bytes()} if certificate else {}
        store = obstore.store.S3Store(BUCKET, client_options={"allow_http": True} | trust)
        size = min(map(os.path.getsize, self.paths))

        async def pull(until: float) -> int:
            count = 0
            while time.perf_counter() < until:
                key, at = Path(random.choice(self.paths)).name, random.randrange(size - BLOCK_BYTES)
                count += len(await store.get_range_async(key, start=at, length=BLOCK_BYTES))
            return count

        async def pull_all(seconds: float) -> int:
            until = time.perf_counter() + seconds
            counts = await asyncio.gather(*(pull(until) for _ in range(_CONNECTIONS)))
            return sum(counts) * self.samples * len(self.paths) // total

        total = sum(map(os.path.getsize, self.paths))
        uvloop.run(pull_all(0.5))
        idle = idle_seconds()
        figures = timed(map(uvloop.run, [pull_all(self.seconds)]))
        del figures["first batch s"]
        return figures | {"idle cores": (idle_seconds() - idle) / self.seconds}


def by_checkout(folder: Path, case: Case) -> Figures:
    """Runs a case with the streamloader that is in `folder`.

    Not by `alone`, which would import the whole benchmark, and so what that checkout may lack.
    """
    if not (folder / "streamloader/__init__.py").exists():
        raise SystemExit(f"{folder} holds no streamloader.")
    code = "import harness, json, pickle, sys; print(json.dumps(pickle.load(sys.stdin.buffer)()))"
    path = os.pathsep.join([str(folder.resolve()), str(Path(__file__).parent), *sys.path])
    printed = subprocess.check_output(
        [sys.executable, "-P", "-c", code],
        input=pickle.dumps(case),
        env=os.environ | {"PYTHONPATH": path},
    )
    return json.loads(printed.splitlines()[-1])


def _given(variables: Mapping[str, str], case: Case) -> Figures:
    os.environ.update(variables)
    return case()
