"""A stand-in for the Hugging Face hub, with one private dataset, owner/name.

Like the hub, it redirects reads to signed links at another origin: here, a bucket.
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

    def push(self, files, revision="main"):
        """Makes a commit that holds `files`, a dict from path to content."""
        commit = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[commit] = {}
        for path, content in sorted(files.items()):
            oid = hashlib.sha1(content).hexdigest()
            self.bucket.put(oid, content)
            entry = {"type": "file", "path": path, "size": len(content), "oid": oid}
            self.commits[commit][path] = entry
        self.revisions[revision] = self.revisions[commit] = commit


class _Handler(Handler):
    def do_GET(self):
        hub, request = self.server.owner, self.noted()
        hub.requests.append(request)
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.answer(401, {})
        match = _PATH.fullmatch(request.path)
        commit = match and hub.revisions.get(unquote(match[2]))
        if not commit:
            return self.answer(404, {})
        files, path = hub.commits[commit], unquote(match[3])
        if match[1] == "revision":
            self.answer(200, {}, json.dumps({"sha": commit}).encode())
        elif match[1] == "tree":
            self.tree(request, files, path and path + "/")
        elif path in files:
            about = {"Bucket": hub.bucket.name, "Key": files[path]["oid"]}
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
