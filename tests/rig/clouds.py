"""Google Cloud Storage and Azure Blob Storage on loopback, as far as reading goes.

The libraries are told the address and fixed credentials, so they look for nothing else.
"""

import base64
import json
from urllib.parse import parse_qs, unquote

from rig.proxy import Handler, Server

PAGE = 3  # entries in a page of a listing


class Cloud(Server):
    """Holds objects by "bucket/name", and notes each request as "describe", "read" or "list"."""

    def __init__(self, handler):
        super().__init__(handler)
        self.objects, self.requests, self.listed = {}, [], []
        self.fault = lambda kind, name: None  # gives a status to refuse with, or "stall"
        self._writes = 0

    def put(self, name, content):
        self._writes += 1
        self.objects[name] = content, self._writes

    def page(self, bucket, prefix, delimiter, start):
        """Some names of objects, some of folders, and where the next page starts."""
        names = set()
        for name in self.objects:
            if name.startswith(f"{bucket}/{prefix}"):
                rest = name.removeprefix(f"{bucket}/{prefix}")
                names.add(prefix + ("".join(rest.partition("/")[:2]) if delimiter else rest))
        start = int(start or 0)
        self.listed += (some := sorted(names)[start : start + PAGE])
        files = [name for name in some if f"{bucket}/{name}" in self.objects]
        more = str(start + PAGE) if start + PAGE < len(names) else ""
        return files, [name for name in some if name not in files], more


class _Store(Handler):
    def do_GET(self):
        request, self.cloud = self.noted(), self.server.owner
        self.query = {name: one for name, (one,) in parse_qs(request.query).items()}
        kind, name = self.asked(request)
        self.cloud.requests.append(kind)
        if (fault := self.cloud.fault(kind, name)) == "stall":
            self.close_connection = True
            self.connection.recv(1)
            self.cloud.requests.append("hung up")
        elif fault or (kind != "list" and name not in self.cloud.objects):
            self.refuse(fault or 404)
        else:
            getattr(self, kind)(name)

    do_HEAD = do_GET

    def send_range(self, wanted, content, headers):
        first, last = map(int, wanted.removeprefix("bytes=").split("-"))
        if first >= len(content):
            return self.refuse(416)
        last = min(last, len(content) - 1)
        headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
        self.answer(206, headers, content[first : last + 1])


class Gcs(_Store):
    """The JSON API."""

    root = "gs://{}"

    @staticmethod
    def variables(url):
        return {
            "STORAGE_EMULATOR_HOST": url,
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # it would ask Google, by gRPC
            "FSSPEC_GS": '{"token": "anon"}',
            "FSSPEC_GCS": '{"token": "anon"}',
        }

    def asked(self, request):
        bucket, _, key = request.path.partition("/b/")[2].partition("/o")
        kind = "list" if not key else "read" if "alt" in self.query else "describe"
        return kind, bucket + unquote(key)

    def item(self, name):
        content, generation = self.cloud.objects[name]
        key = name.partition("/")[2]
        return {"name": key, "size": str(len(content)), "generation": str(generation)}

    def describe(self, name):
        self.answer(200, {}, json.dumps(self.item(name)).encode())

    def read(self, name):
        content, generation = self.cloud.objects[name]
        if int(self.query.get("generation", generation)) != generation:
            return self.refuse(404)
        self.send_range(self.headers["Range"], content, {})

    def list(self, bucket):
        options = self.query.get("prefix", ""), *map(self.query.get, ("delimiter", "pageToken"))
        files, folders, more = self.cloud.page(bucket, *options)
        page = {"items": [self.item(f"{bucket}/{name}") for name in files], "prefixes": folders}
        self.answer(200, {}, json.dumps(page | ({"nextPageToken": more} if more else {})).encode())

    def refuse(self, status):
        self.answer(status, {}, json.dumps({"error": {"code": status, "message": "No"}}).encode())


class Azure(_Store):
    """The Blob service. An empty blob stands for a folder, as in a hierarchical namespace."""

    root = "abfss://{}@account.dfs.core.windows.net"

    @staticmethod
    def variables(url):
        key = base64.b64encode(b"a key for tests").decode()
        connection = f"AccountName=account;AccountKey={key};BlobEndpoint={url}/account"
        return {"AZURE_STORAGE_CONNECTION_STRING": connection}

    def asked(self, request):
        kind = "describe" if request.method == "HEAD" else "read"
        name = unquote(request.path).removeprefix("/account/")
        return "list" if "comp" in self.query else kind, name

    def about(self, name):
        content, version = self.cloud.objects[name]
        mark = {} if content else {"x-ms-meta-hdi_isfolder": "true"}
        return content, {"ETag": f'"0x{version}"', "x-ms-blob-type": "BlockBlob", **mark}

    def describe(self, name):
        content, headers = self.about(name)
        self.answer(200, headers, content)

    def read(self, name):
        self.send_range(self.headers["x-ms-range"], *self.about(name))

    def list(self, container):
        options = self.query.get("prefix", ""), *map(self.query.get, ("delimiter", "marker"))
        files, folders, more = self.cloud.page(container, *options)
        rows = [f"<BlobPrefix><Name>{name}</Name></BlobPrefix>" for name in folders]
        for name in files:
            content, version = self.cloud.objects[f"{container}/{name}"]
            rows.append(
                f"<Blob><Name>{name}</Name><Properties><Etag>0x{version}</Etag><Content-Length>"
                f"{len(content)}</Content-Length><BlobType>BlockBlob</BlobType></Properties>"
                f"<Metadata>{'' if content else '<hdi_isfolder>true</hdi_isfolder>'}</Metadata>"
                "</Blob>"
            )
        body = (
            f'<EnumerationResults ContainerName="{container}"><Blobs>{"".join(rows)}</Blobs>'
            f"<NextMarker>{more}</NextMarker></EnumerationResults>"
        )
        self.answer(200, {"Content-Type": "application/xml"}, body.encode())

    def refuse(self, status):
        body = b"<Error><Code>Refused</Code><Message>No</Message></Error>"
        self.answer(status, {"Content-Type": "application/xml", "x-ms-error-code": "No"}, body)
