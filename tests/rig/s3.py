"""An S3 server on loopback: MinIO where it is on PATH, else moto."""

import contextlib
import json
import logging
import os
import shutil
import socket
import subprocess
import time
import urllib.request
import uuid
from dataclasses import dataclass
from pathlib import Path

ACCESS_KEY, SECRET_KEY = "streamloader", "a-secret-for-tests"
MINIO = shutil.which("minio")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def serve(folder):
    """Gives the endpoint's URL."""
    with _minio(folder) if MINIO else _moto() as endpoint:
        yield endpoint


@contextlib.contextmanager
def _minio(folder):
    address = f"127.0.0.1:{free_port()}"
    command = [MINIO, "server", "--quiet", "--address", address, str(folder / "data")]
    command += ["--certs-dir", str(folder / "certs")]
    settings = {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    log = folder / "minio.log"
    with log.open("w") as output:
        server = subprocess.Popen(command, env=os.environ | settings, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 60
        while not _answers(f"http://{address}/minio/health/cluster"):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield f"http://{address}"
    finally:
        server.kill()
        server.wait()


@contextlib.contextmanager
def _moto():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", free_port(), verbose=False)
    server.start()
    try:
        yield "http://{}:{}".format(*server.get_host_and_port())
    finally:
        server.stop()


def _answers(url):
    try:
        with urllib.request.urlopen(url, timeout=2):
            return True
    except OSError:
        return False


def client(endpoint):
    import botocore.config
    import botocore.session

    return botocore.session.Session().create_client(
        "s3",
        region_name="us-east-1",
        endpoint_url=endpoint,
        aws_access_key_id=ACCESS_KEY,
        aws_secret_access_key=SECRET_KEY,
        config=botocore.config.Config(signature_version="s3v4"),
    )


@dataclass(frozen=True)
class Bucket:
    endpoint: str
    client: object
    name: str

    @classmethod
    def make(cls, endpoint, client):
        bucket = cls(endpoint, client, f"test-{uuid.uuid4().hex[:12]}")
        client.create_bucket(Bucket=bucket.name)
        return bucket

    @property
    def url(self):
        return f"s3://{self.name}"

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=bytes(content))
        return f"{self.url}/{key}"

    def upload(self, paths, prefix=""):
        return [self.put(prefix + Path(path).name, Path(path).read_bytes()) for path in paths]

    def make_public(self):
        rule = {
            "Effect": "Allow",
            "Principal": {"AWS": ["*"]},
            "Action": ["s3:GetObject", "s3:ListBucket"],
            "Resource": [f"arn:aws:s3:::{self.name}", f"arn:aws:s3:::{self.name}/*"],
        }
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        self.client.put_bucket_policy(Bucket=self.name, Policy=policy)
