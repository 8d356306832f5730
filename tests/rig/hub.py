"""A stand-in for the Hugging Face hub, with one private dataset, owner/name.

Like the hub, it redirects reads to signed links at another origin: here, a bucket. A link that was
asked for with a `Range` is good for that range alone, and a path that it does not know gets a page.
"""

import hashlib
import json
import re
from urllib.parse import parse_qs, unquote

from .proxy import Handler, Server

TOKEN = "hf_aTokenForTests"
PAGE = 2

_PATH = re.compile(
    r"(?:(?:/api)?/(?:datasets|spaces)|/api/models|)/owner/name/(revision|tree|resolve)/([^/]+)/?(.*)"
)


class Hub(Server):
    def __init__(self, bucket, signer):
        super().__init__(_Handler)
        self.bucket, self.signer = bucket, signer
        self.revisions, self.commits, self.requests = {}, {}, []
        self.refusals = []  # the headers of a 429, for each of the next resolves

    def push(self, files, revision="main"):
        """Makes a commit that holds `files`, a dict from path to content."""
        objects = {path: (hashlib.sha1(c).hexdigest(), len(c)) for path, c in files.items()}
        for path, (key, _) in objects.items():
            self.bucket.put(key, files[path])
        self.commit(objects, revision)

    @property
    def resolves(self):
        return [request for request in self.requests if "/resolve/" in request.path]

    def commit(self, objects, revision="main"):
        """Makes a commit of what the bucket has, given a dict from path to key and size."""
        commit = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[commit] = {
            path: {"type": "file", "path": path, "size": size, "oid": key}
            for path, (key, size) in sorted(objects.items())
        }
        self.revisions[revision] = self.revisions[commit] = commit


class _Handler(Handler):
    def do_GET(self):
        hub, request = self.server.owner, self.noted()
        hub.requests.append(request)
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.answer(401, {})
        match = _PATH.fullmatch(request.path)
        if not match:
            return self.answer(200, {"Content-Type": "text/html"}, b"<!doctype html>")
        if not (commit := hub.revisions.get(unquote(match[2]))):
            return self.answer(404, {})
        files, path = hub.commits[commit], unquote(match[3])
        if match[1] == "revision":
            self.answer(200, {}, json.dumps({"sha": commit}).encode())
        elif match[1] == "tree":
            self.tree(request, files, path and path + "/")
        elif hub.refusals:
            self.answer(429, hub.refusals.pop(0))
        elif path in files:
            about = {"Bucket": hub.bucket.name, "Key": files[path]["oid"]}
            about |= {"Range": self.headers["Range"]} if "Range" in self.headers else {}
            self.answer(302, {"Location": hub.signer.generate_presigned_url("get_object", about)})
        else:
            self.answer(404, {})

    def tree(self, request, files, folder):
        query, entries = parse_qs(request.query), {}
        for path in filter(lambda path: path.startswith(folder), files):
            top, slash, _ = path.removeprefix(folder).partition("/")
            if slash:
                entries[top] = {"type": "directory", "path": folder + top, "size": 0, "oid": ""}
            if not slash or "recursive" in query:
                entries[path] = files[path]
        start, headers = int(query.get("cursor", [0])[-1]), {}
        if start + PAGE < len(entries):
            link = f"{self.server.owner.url}{request.path}?{request.query}&cursor={start + PAGE}"
            headers["Link"] = f'<{link}>; rel="next"'
        page = list(entries.values())[start : start + PAGE]
        self.answer(200 if entries else 404, headers, json.dumps(page).encode())
