"""Ranged reads from S3, and the credentials that they are made with."""

import json
import sys

import pytest

from rig.proxy import Proxy
from rig.s3 import ACCESS_KEY, SECRET_KEY
from rig.shards import payload
from storage.reading import fetched, opened, streamed, whole
from streamloader.storage.errors import ForbiddenError, StorageError

pytestmark = pytest.mark.usefixtures("transport")

CONTENT = payload(2, 300_000)


@pytest.fixture
def url(bucket, monkeypatch):
    """An object, with no credentials in the environment."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    return bucket.put("x.tar", CONTENT)


async def content_of(stores, url):
    content = await whole(stores, *await opened(stores, url))
    assert stores.counters.retries == 0  # or aiohttp has covered for obstore
    return content


async def test_only_the_ranges_asked_for_are_fetched(make, bucket, proxy):
    stores = make()
    (file,) = await opened(stores, bucket.put("x.tar", CONTENT))
    spans = [(5, 10), (299_999, 1), (1000, 200_000)]
    pieces = await fetched(stores, [(file, *span) for span in spans])
    assert pieces == [CONTENT[start : start + size] for start, size in spans]
    assert proxy.sent() == 200_011
    assert await streamed(file, 77) == CONTENT[77:]


async def test_a_long_read_goes_in_parts(make, bucket, proxy):
    content = payload(3, 9 * 2**20)
    assert await content_of(make(), bucket.put("x.tar", content)) == content
    assert len(proxy.data_requests()) == 3


async def test_an_empty_object_is_empty(make, bucket):
    assert await content_of(make(), bucket.put("x.tar", b"")) == b""


async def test_a_profile_gives_keys_and_endpoint(make, bucket, url, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(f"[profile lab]\nendpoint_url = {bucket.endpoint}\n")
    (tmp_path / "keys").write_text(
        f"[lab]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
    )
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    assert await content_of(make(profile="lab"), url) == CONTENT
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert await content_of(make(), url) == CONTENT
    with pytest.raises(StorageError, match=r"profile \(absent\) could not be found"):
        await opened(make(profile="absent", endpoint_url=bucket.endpoint), url)


async def test_a_credential_process_is_run(make, url, tmp_path, monkeypatch):
    keys = {"Version": 1, "AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY}
    (tmp_path / "keys.py").write_text(f"print({json.dumps(keys)!r})")
    (tmp_path / "config").write_text(
        f"[default]\ncredential_process = {sys.executable} {tmp_path / 'keys.py'}\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    assert await content_of(make(), url) == CONTENT


async def test_the_setting_beats_the_endpoint_variables(make, bucket, proxy, monkeypatch):
    url = bucket.put("x.tar", CONTENT)
    monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.endpoint)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", proxy.url)
    assert await content_of(make(endpoint_url=bucket.endpoint), url) == CONTENT
    assert not proxy.requests
    assert await content_of(make(), url) == CONTENT
    assert proxy.sent() == len(CONTENT)


async def test_missing_credentials_are_explained(make, bucket, url):
    for name in (url, bucket.url + "/*.tar"):
        with pytest.raises(ForbiddenError, match=r"needs AWS credentials.*anonymous=True"):
            await opened(make(), name)


@pytest.mark.minio
async def test_anonymous_reads_a_public_bucket_only(make, bucket, url):
    with pytest.raises(ForbiddenError, match="not public"):
        await opened(make(anonymous=True), url)
    bucket.make_public()
    assert await content_of(make(anonymous=True), bucket.url) == CONTENT


async def test_requester_pays_is_said_on_every_request(make, bucket, proxy):
    bucket.put("x.tar", CONTENT)
    assert await content_of(make(requester_pays=True), bucket.url + "/") == CONTENT
    assert {request.headers["x-amz-request-payer"] for request in proxy.requests} == {"requester"}


async def test_the_chosen_transport_carries_the_data(make, bucket, proxy, transport):
    stores = make()
    assert await content_of(stores, bucket.put("a b+%2F/x.tar", CONTENT)) == CONTENT
    (request,) = proxy.data_requests()
    assert ("object_store" in request.headers["User-Agent"]) == (transport == "obstore")
    assert (stores.counters.requests, stores.counters.bytes_fetched) == (2, len(CONTENT))


async def test_a_private_authority_is_trusted_once_named(make, bucket, certified, monkeypatch):
    tls, certificate = certified
    url = bucket.put("x.tar", CONTENT)
    with Proxy(bucket.endpoint, tls) as proxy:
        for name in (url, bucket.url + "/"):
            with pytest.raises(StorageError, match=r"not trusted.*AWS_CA_BUNDLE"):
                await opened(make(endpoint_url=proxy.url), name)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        assert await content_of(make(endpoint_url=proxy.url), bucket.url + "/") == CONTENT
