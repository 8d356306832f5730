"""What AWS documents of S3, and MinIO does not show by itself."""

import base64
import zlib
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs

import pytest

from rig.proxy import Handler, Refuse, Server
from rig.s3 import Bucket
from rig.shards import payload
from storage.reading import found, opened, whole
from streamloader.storage.errors import ForbiddenError, StorageError
from streamloader.storage.remote.s3 import clients, names, upload

pytestmark = pytest.mark.usefixtures("hurry")

CONTENT = payload(5, 1000)
EXPRESS = "s3://data--usw2-az1--x-s3"


def scope(request):
    """The access key, the region and the service that a request is signed for."""
    key, _, region, service = request.headers["Authorization"].split("=")[1].split("/")[:4]
    return key, region, service


async def test_no_request_is_a_presigned_link(make, bucket, proxy, transport):
    proxy.inject(Refuse(403, "AccessDenied"), None, lambda request: "Signature" in request.query)
    (file,) = await opened(stores := make(), bucket.put("x.tar", CONTENT))
    assert await whole(stores, file) == CONTENT


async def test_many_buckets_are_each_followed_to_their_region(make, s3_server, proxy, transport):
    regions = ["eu-west-3", "us-west-2", "ap-south-1"] * 2
    urls = []
    for region in regions:
        urls.append((bucket := Bucket.make(*s3_server)).put("x.tar", CONTENT))
        proxy.inject(
            Refuse(301, "PermanentRedirect", {"x-amz-bucket-region": region}),
            None,
            lambda r, name=bucket.name, region=region: name in r.path and scope(r)[1] != region,
        )
    stores = make()
    assert [await whole(stores, file) for file in await opened(stores, urls)] == [CONTENT] * 6


async def test_the_setting_beats_aws_region_which_beats_the_default(
    make, bucket, proxy, monkeypatch
):
    url = bucket.put("x.tar", CONTENT)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    await opened(make(), url)
    monkeypatch.setenv("AWS_REGION", "eu-west-2")
    await opened(make(), url)
    await opened(make(region="eu-west-3"), url)
    assert [scope(r)[1] for r in proxy.requests] == ["eu-west-1", "eu-west-2", "eu-west-3"]


@pytest.mark.parametrize(
    ("status", "code", "message", "advice"),
    [
        (403, "AccessDenied", "User is not authorized to perform: kms:Decrypt", "Its KMS key"),
        (400, "KMS.DisabledException", "The key is disabled", "must be enabled"),
        (403, "RequestTimeTooSkewed", "The difference is too large", "clock"),
        (403, "InvalidObjectState", "Not valid for the storage class", "restore-object"),
        (400, "InvalidRequest", "It was stored using a form of Server Side Encryption", "SSE-C"),
    ],
)
async def test_a_refusal_keeps_its_words_and_never_passes_for_a_missing_file(
    make, bucket, proxy, status, code, message, advice
):
    proxy.inject(Refuse(status, code, message=message), None, lambda _: True)
    stores, url = make(), f"{bucket.url}/manifest.json"
    for work in (stores.open_if_there(url), stores.write(url, b""), found(stores, url + "/")):
        with pytest.raises(StorageError, match=rf"{code}: {message}\).*{advice}"):
            await work


async def test_a_message_is_shown_without_the_links_that_it_quotes(make, bucket, proxy):
    message = "An &quot;explicit&quot; deny of http://h/x?Signature=SECRET"
    proxy.inject(Refuse(403, "AccessDenied", message=message), None, lambda _: True)
    for name in ("x.tar", ""):
        with pytest.raises(ForbiddenError, match=r'"explicit" deny of http://h/x\).*GetObject'):
            await opened(make(), f"{bucket.url}/{name}")


@pytest.mark.parametrize("size", [0, 1000, 5 * 2**20 + 1])
async def test_uploads_carry_the_checksum_that_object_lock_needs(
    make, bucket, proxy, size, monkeypatch
):
    monkeypatch.setattr(upload, "PART_BYTES", 5 * 2**20)
    proxy.inject(Refuse(400, "InvalidRequest"), None, lambda r: is_put(r) and not md5(r))
    proxy.inject(Refuse(400, "BadDigest"), 1, is_put)
    await make().write(f"{bucket.url}/x.tar", content := payload(6, size))
    assert bucket.client.get_object(Bucket=bucket.name, Key="x.tar")["Body"].read() == content


def is_put(request):
    return request.method == "PUT"


def md5(request):
    return request.headers.get("Content-MD5")


class DirectoryBucket(Handler):
    """S3 Express: it wants a session, lists whole folders in no order, and knows no MD5."""

    def serve(self):
        request, state = self.noted(), self.server.owner
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = {name: one for name, (one,) in parse_qs(request.query, True).items()}
        key, (signer, *place) = request.path[1:].partition("/")[2], scope(request)
        if place != ["us-west-2", "s3express"]:
            return self.refuse(403, "AccessDenied")
        if "session" in query:
            if state.refusals:
                return self.refuse(*state.refusals.pop())
            state.sessions += 1
            end = datetime.now(UTC) + timedelta(seconds=state.lasts)
            return self.document(
                f"<Credentials><SessionToken>token</SessionToken><AccessKeyId>{state.sessions}"
                "</AccessKeyId><SecretAccessKey>s</SecretAccessKey>"
                f"<Expiration>{end.isoformat()}</Expiration></Credentials>"
            )
        state.signers.append(signer)
        if self.headers["x-amz-s3session-token"] != "token":
            return self.refuse(403, "AccessDenied")
        if "list-type" in query:
            return self.listing(query)
        if request.method == "GET":
            if key not in state.objects:
                return self.refuse(404, "NoSuchKey")
            (first, last), content = request.range, state.objects[key]
            headers = {"ETag": '"1"', "Content-Range": f"bytes {first}-{last}/{len(content)}"}
            return self.answer(206, headers, content[first : last + 1])
        self.upload(request, key, query, body)

    do_GET = do_PUT = do_POST = serve

    def listing(self, query):
        objects, prefix = self.server.owner.objects, query["prefix"]
        if "start-after" in query or prefix[-1:] not in ("", "/"):
            return self.refuse(400, "InvalidRequest")
        keys = sorted((key for key in objects if key.startswith(prefix)), reverse=True)
        at = int(query.get("continuation-token", 0))
        self.document(
            "".join(
                f"<Contents><Key>{key}</Key><Size>{len(objects[key])}</Size><ETag>1</ETag></Contents>"
                for key in keys[at : at + 20]
            )
            + f"<IsTruncated>{str(at + 20 < len(keys)).lower()}</IsTruncated>"
            + f"<NextContinuationToken>{at + 20}</NextContinuationToken>"
        )

    def upload(self, request, key, query, body):
        state = self.server.owner
        if is_put(request):
            crc = base64.b64encode(zlib.crc32(body).to_bytes(4)).decode()
            if md5(request) or self.headers["x-amz-checksum-crc32"] != crc:
                return self.refuse(501, "NotImplemented")
            state.objects[key + query.get("partNumber", "")] = body
            return self.answer(200, {"ETag": '"1"'})
        if "uploads" in query:
            is_sound = self.headers["x-amz-checksum-algorithm"] == "CRC32"
        else:
            is_sound = body.count(b"<ChecksumCRC32>") == body.count(b"<Part>") == 2
            state.objects[key] = state.objects.pop(key + "1") + state.objects.pop(key + "2")
        self.document("<UploadId>1</UploadId>") if is_sound else self.refuse(400, "InvalidPart")

    def document(self, inner):
        self.answer(200, {}, f"<Result>{inner}</Result>".encode())

    def refuse(self, status, code):
        self.answer(status, {}, f"<Error><Code>{code}</Code></Error>".encode())


@pytest.fixture
def express(monkeypatch):
    with Server(DirectoryBucket) as server:
        server.objects = {f"d/{kind}-{n:02}.tar": CONTENT for kind in "ab" for n in range(32)}
        server.sessions, server.lasts, server.signers, server.refusals = 0, 300, [], []
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        yield server


@pytest.mark.parametrize("transport", ["auto", "aiohttp"])
@pytest.mark.parametrize("pattern", ["a-{00..31}.tar", "a-*.tar"])
async def test_a_directory_bucket_is_listed_and_read(make, express, pattern, transport):
    stores = make(transport=transport)
    files = await opened(stores, f"{EXPRESS}/d/{pattern}")
    assert [file.url for file in files] == [f"{EXPRESS}/d/a-{n:02}.tar" for n in range(32)]
    assert await whole(stores, files[7]) == CONTENT
    assert express.sessions == 1 and stores.counters.retries == 0


async def test_a_directory_bucket_is_written(make, express, monkeypatch):
    monkeypatch.setattr(upload, "PART_BYTES", 600)
    for key, content in {"whole": CONTENT[:600], "parts": CONTENT}.items():
        await make().write(f"{EXPRESS}/{key}", content)
        assert express.objects[key] == content


async def test_a_session_is_renewed_before_it_ends(make, express, monkeypatch):
    monkeypatch.setattr(clients, "_SESSION_SECONDS", 0)
    express.lasts = 9
    (file,) = await opened(stores := make(), f"{EXPRESS}/d/a-00.tar")
    assert await whole(stores, file) == CONTENT
    assert len(set(express.signers)) == len(express.signers) == 2


async def test_a_session_that_is_refused_is_retried_or_explained(make, express):
    express.refusals = [(403, "AccessDenied"), (503, "SlowDown")]
    with pytest.raises(ForbiddenError, match="s3express:CreateSession"):
        await opened(make(), f"{EXPRESS}/d/a-00.tar")


def test_a_directory_bucket_names_its_region():
    for bucket, region in {
        "a--use1-az4--x-s3": "us-east-1",
        "a--b--apne1-az1--x-s3": "ap-northeast-1",
        "a--euc1-az2--xa-s3": "eu-central-1",
        "a--usw2-lax1-az1--x-s3": "us-west-2",
        "a--usw2-az1": None,
    }.items():
        assert names.named_region(bucket) == region
