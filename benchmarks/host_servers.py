"""MinIO on loopback, with or without TLS, and a proxy that makes it as slow as S3."""

import contextlib
import multiprocessing
import os
import re
import shutil
import socket
import ssl
import subprocess
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

ACCESS_KEY, SECRET_KEY = "streamloader", "a-secret-for-benchmarks"
DELAY, RATE = 0.03, 80e6  # seconds to the first byte, and bytes a second on each connection

_PIECE = 2**18
_RANGE = re.compile(rb"\r\nrange: bytes=(\d+)-(\d+)", re.IGNORECASE)
_LENGTH = re.compile(rb"\r\ncontent-length: (\d+)", re.IGNORECASE)
_VERSION = re.compile(rb"\r\n(?:etag|last-modified): [^\r]*", re.IGNORECASE)


def environment(endpoint: str, certificate: Path | None = None) -> dict[str, str]:
    """For a client that is to reach this server, and to look for nothing else."""
    trust = ("AWS_CA_BUNDLE", "CURL_CA_BUNDLE") if certificate else ()
    return dict.fromkeys(trust, str(certificate)) | {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
    }


def certify(folder: Path) -> Path:
    """Writes a key and a certificate under the names that MinIO looks for."""
    folder.mkdir(parents=True, exist_ok=True)
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=minio"
    command += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    command += " -keyout private.key -out public.crt"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "public.crt"


@contextlib.contextmanager
def minio(folder: Path, certificate: Path | None = None) -> Iterator[str]:
    """Gives the endpoint. What is stored stays in `folder`."""
    if not shutil.which("minio"):
        raise SystemExit("The S3 benchmarks need minio on PATH.")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = "{}:{}".format(*probe.getsockname())
    certificates = certificate.parent if certificate else folder / "no-certificates"
    command = ["minio", "server", "--quiet", "--address", address, "--certs-dir", certificates]
    settings = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
    settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            [*command, folder / "data"], env=os.environ | settings, stdout=log, stderr=log
        )
    try:
        endpoint = f"{'https' if certificate else 'http'}://{address}"
        deadline = time.monotonic() + 60
        while not _answers(f"{endpoint}/minio/health/cluster", certificate):
            if server.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"MinIO did not start. See {folder / 'log'}.")
            time.sleep(0.05)
        yield endpoint
    finally:
        server.kill()
        server.wait()


def _answers(url: str, certificate: Path | None) -> bool:
    try:
        context = ssl.create_default_context(cafile=certificate)
        with urllib.request.urlopen(url, timeout=2, context=context):
            return True
    except OSError:
        return False


@contextlib.contextmanager
def shaped(endpoint: str, copies: Path) -> Iterator[str]:
    """A second endpoint, for reading only. It has a process of its own, and so its own GIL.

    MinIO spends more CPU on a range than its reader does, and on a small machine that would be
    all that is measured. So once MinIO has answered for an object that has a copy in `copies`,
    its ranges are sent from that copy.
    """
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        proxy = _Proxy(int(endpoint.rpartition(":")[2]), copies)
        process = multiprocessing.get_context("spawn").Process(
            target=proxy.serve, args=(listener,), daemon=True
        )
        process.start()
        try:
            front = "http://{}:{}".format(*listener.getsockname())
            while process.is_alive() and not _answers(f"{front}/minio/health/live", None):
                time.sleep(0.05)
            yield front
        finally:
            process.kill()
            process.join()


class _Proxy:
    def __init__(self, port: int, copies: Path) -> None:
        self._port, self._copies = port, copies
        self._versions: dict[str, bytes] = {}  # MinIO's headers, by the object's name

    def serve(self, listener: socket.socket) -> None:
        while True:
            threading.Thread(target=self._relay, args=(listener.accept()[0],), daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError, EOFError), client:
            while request := _head(client):
                due = time.monotonic() + DELAY
                name = request.split()[1].partition(b"?")[0].rpartition(b"/")[2].decode()
                if name in self._versions and (span := _RANGE.search(request)):
                    self._from_copy(client, name, int(span[1]), int(span[2]), due)
                else:
                    self._from_minio(client, name, request, due)

    def _from_minio(self, client: socket.socket, name: str, request: bytes, due: float) -> None:
        with socket.create_connection(("127.0.0.1", self._port)) as server:

            def send(_: int, count: int) -> int:
                client.sendall(piece := server.recv(count))
                return len(piece)

            server.sendall(request)
            head = _head(server)
            if head.startswith(b"HTTP/1.1 20") and (self._copies / name).is_file():
                self._versions[name] = b"".join(_VERSION.findall(head))
            length = _LENGTH.search(head) if request.startswith(b"GET") else None
            _pace(client, head, int(length[1]) if length else 0, send, due)

    def _from_copy(self, client: socket.socket, name: str, at: int, last: int, due: float) -> None:
        with open(self._copies / name, "rb", buffering=0) as file:

            def send(done: int, count: int) -> int:
                return os.sendfile(client.fileno(), file.fileno(), at + done, count)

            size = os.fstat(file.fileno()).st_size
            last = min(last, size - 1)
            head = b"HTTP/1.1 206 Partial Content" + self._versions[name]
            head += b"\r\nContent-Range: bytes %d-%d/%d" % (at, last, size)
            head += b"\r\nContent-Length: %d\r\n\r\n" % (last + 1 - at)
            _pace(client, head, last + 1 - at, send, due)


def _pace(
    client: socket.socket, head: bytes, length: int, send: Callable[[int, int], int], due: float
) -> None:
    """No byte leaves before its time. Up to 10 ms of the proxy's own lateness is made up for."""
    time.sleep(max(due - time.monotonic(), 0))
    client.sendall(head)
    done = 0
    while done < length:
        end = min(done + _PIECE, length)
        due = max(due, time.monotonic() - 0.01) + (end - done) / RATE
        time.sleep(max(due - time.monotonic(), 0))
        while done < end:
            if not (count := send(done, end - done)):
                raise EOFError
            done += count


def _head(connection: socket.socket) -> bytes:
    """Takes nothing beyond the blank line."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (seen := connection.recv(8192, socket.MSG_PEEK)):
            raise EOFError
        end = (head + seen).find(b"\r\n\r\n")
        head += connection.recv(len(seen) if end < 0 else end + 4 - len(head))
    return head
