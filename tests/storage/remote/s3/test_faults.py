"""What each fault of an S3 server does, on each transport."""

import asyncio
import email.utils
import json
import random
import sys
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

import pytest

from rig.proxy import Cut, Delay, Drip, Drop, Refuse, Reset, Stall
from rig.s3 import ACCESS_KEY, SECRET_KEY, free_port
from rig.shards import payload
from storage.reading import fetched, found, opened, told_by, whole
from streamloader.storage import retry
from streamloader.storage.errors import ForbiddenError, MissingError, StorageError

pytestmark = pytest.mark.usefixtures("transport", "hurry")

CONTENT = payload(4, 2**20)


def always(request):
    return True


def signer(request):
    """The access key and the scope, wherever the request has them."""
    return unquote(request.query) + request.headers.get("Authorization", "")


@pytest.fixture
def url(bucket, proxy):
    return bucket.put("x.tar", CONTENT)


@pytest.mark.parametrize(
    "fault", [Cut(), Reset(), Stall(), Drip(), Drop(), Refuse(500), Refuse(429)]
)
async def test_a_fault_loses_nothing(make, proxy, url, fault):
    stores = make(timeout=0.3)
    (file,) = await opened(stores, url)
    proxy.inject(fault, times=3)
    assert await whole(stores, file) == CONTENT
    assert len(proxy.data_requests()) >= 4 and stores.counters.retries >= 1


async def test_a_body_continues_from_its_offset(make, proxy, url, transport):
    stores = make(timeout=1)
    (file,) = await opened(stores, url)
    lost = transport == "obstore"  # it gives nothing of a broken body
    proxy.inject(Stall(300_000), times=2 + lost)
    assert await whole(stores, file) == CONTENT
    assert [r.range[0] for r in proxy.data_requests()][lost:] == [0, 300_000, 600_000]


async def test_a_fifth_of_all_requests_spoilt_changes_nothing(make, bucket, proxy):
    contents = [payload(number, 400_000) for number in range(4)]
    urls = [bucket.put(f"{number}.tar", content) for number, content in enumerate(contents)]
    stores = make(timeout=0.3, connections=8)
    await opened(stores, urls[0])
    proxy.inject_at_random(0.2, [Cut(), Reset(0.9), Stall(0.1), Drop(), Refuse(), Refuse(500)], 1)
    files = await opened(stores, urls[:2], bucket.url + "/[23].tar")
    spans = [(number, at) for number in range(4) for at in range(0, 400_000, 10_000)]
    random.Random(0).shuffle(spans)
    pieces = await fetched(stores, [(files[number], at, 10_000) for number, at in spans])
    assert pieces == [contents[number][at : at + 10_000] for number, at in spans]
    assert sum(bool(request.fault) for request in proxy.requests) > 20


@pytest.mark.parametrize("form", ["seconds", "date"])
async def test_retry_after_holds_back_the_whole_client(make, proxy, url, form, monkeypatch):
    stores = make()
    (file,) = await opened(stores, url)
    asked, back_off = asyncio.Queue(), retry.Server.back_off
    monkeypatch.setattr(
        retry.Server, "back_off", lambda s, t: (back_off(s, t), asked.put_nowait(t))
    )
    wait = "100" if form == "seconds" else email.utils.formatdate(time.time() + 100, usegmt=True)
    proxy.inject(Refuse(headers={"Retry-After": wait}), times=2)
    reads = [asyncio.create_task(whole(stores, file))]
    while (seconds := await asked.get()) < 1:
        pass
    assert 60 < seconds <= 100
    before = len(proxy.requests)
    reads += [asyncio.create_task(work) for work in (whole(stores, file), found(stores, url + "*"))]
    done, waiting = await asyncio.wait(reads, timeout=0.2)
    assert not done and len(proxy.requests) == before
    for read in waiting:
        read.cancel()
    await asyncio.wait(waiting)


async def test_an_outage_is_ridden_out_with_a_warning(make, proxy, url, timing, caplog):
    timing["warn_after"] = 0
    stores = make()
    (file,) = await opened(stores, url)
    proxy.inject(Refuse(), times=stores.settings.retries)
    assert await whole(stores, file) == CONTENT
    (warning,) = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert warning.startswith(f"{url}: the server answered 503. Still trying")


async def test_an_endless_drip_is_a_warning_and_then_an_error(make, proxy, url, timing, caplog):
    timing["warn_after"], timing["least_hedge_after"] = 0.1, 0.02
    stores = make(timeout=0.3, retries=2)
    (file,) = await opened(stores, url)
    proxy.inject(Drip(0), times=None)
    with pytest.raises(StorageError, match=r"x\.tar: .*too slowly, and 3 tries"):
        await whole(stores, file)
    assert "too slowly. Still trying" in caplog.text


async def test_an_endless_outage_is_an_error(make, proxy, url):
    stores = make(retries=5)
    (file,) = await opened(stores, url)
    proxy.inject(Refuse(), times=None)
    with pytest.raises(StorageError, match=r"x\.tar: the server answered 503.*retries="):
        await whole(stores, file)
    assert len(proxy.data_requests()) == 6


@pytest.mark.parametrize("name", ["x.tar", "*.tar"])
async def test_a_refused_connection_fails_after_few_tries(make, bucket, name):
    stores = make(endpoint_url=f"http://127.0.0.1:{free_port()}")
    with pytest.raises(StorageError, match=r"cannot be reached.*endpoint_url") as caught:
        await opened(stores, f"{bucket.url}/{name}")
    assert stores.counters.requests == 3
    assert "Signature" not in told_by(caught.value)


@pytest.mark.parametrize(
    ("fault", "error"),
    [(Refuse(403, "AccessDenied"), ForbiddenError), (Refuse(404, "NoSuchKey"), MissingError)],
)
async def test_403_and_404_are_not_waited_for(make, proxy, url, fault, error):
    stores = make()
    (file,) = await opened(stores, url)
    proxy.inject(fault, times=None)
    with pytest.raises(error, match=rf"x\.tar .*{fault.code}.*Check the name"):
        await whole(stores, file)
    assert len(proxy.data_requests()) <= 4


@pytest.mark.minio
async def test_wrong_credentials_are_named_and_not_shown(make, url, monkeypatch, caplog):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the-wrong-secret")
    caplog.set_level("DEBUG", "streamloader")
    with pytest.raises(StorageError, match=r"SignatureDoesNotMatch.*credentials") as caught:
        await opened(make(), url)
    told = told_by(caught.value) + caplog.text
    assert "the-wrong-secret" not in told and "X-Amz" not in told


async def test_a_straggler_gets_a_second_request(make, proxy, url, timing):
    timing["least_hedge_after"] = 0.1
    stores = make(timeout=1000)
    (file,) = await opened(stores, url)
    for count, fault in enumerate([Stall(), Delay(1000)], 1):
        proxy.inject(fault)
        assert await whole(stores, file) == CONTENT
        assert (stores.counters.hedged_requests, stores.counters.retries) == (count, 0)


async def test_few_requests_are_doubled_when_all_are_slow(make, proxy, url, timing):
    timing["least_hedge_after"] = 0.01
    stores = make()
    (file,) = await opened(stores, url)
    proxy.inject(Delay(0.2), times=None)
    assert await fetched(stores, [(file, 0, 9)] * 25) == [CONTENT[:9]] * 25
    assert 1 <= stores.counters.hedged_requests <= 5


@pytest.mark.parametrize("new", [CONTENT[::-1], CONTENT + b"x", b"x"], ids=["same", "more", "less"])
async def test_a_replaced_object_is_an_error(make, bucket, url, new):
    stores = make()
    (file,) = await opened(stores, url)
    bucket.put("x.tar", new)
    with pytest.raises(StorageError, match=r"x\.tar changed while"):
        await fetched(stores, [(file, 100, 100)])


async def test_an_object_replaced_in_the_midst_of_a_body_is_not_blended(make, bucket, proxy, url):
    stores = make()
    (file,) = await opened(stores, url)
    proxy.inject(Cut())
    proxy.inject(Delay(0), when=lambda _: bucket.put("x.tar", CONTENT[::-1]))
    with pytest.raises(StorageError, match=r"x\.tar changed while"):
        await whole(stores, file)


async def test_an_expired_signature_is_renewed(make, proxy, url):
    stores = make()
    (file,) = await opened(stores, url)
    proxy.inject(Refuse(403, "AccessDenied"), times=2)
    assert await whole(stores, file) == CONTENT


@pytest.mark.parametrize("work", ["read", "list"])
async def test_expired_credentials_are_looked_for_anew(make, bucket, proxy, url, monkeypatch, work):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "expired-key")
    proxy.inject(Refuse(400, "ExpiredToken"), None, lambda r: "expired-key" in signer(r))
    stores = make()
    with pytest.raises(StorageError, match=r"ExpiredToken.*renew"):
        await opened(stores, url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    if work == "list":
        assert await found(stores, bucket.url + "/") == [url]
    else:
        (file,) = await opened(stores, url)
        assert await whole(stores, file) == CONTENT
        assert stores.counters.retries == 0


async def test_credentials_are_renewed_before_they_expire(
    make, proxy, url, tmp_path, monkeypatch, timing
):
    def issue(key, minutes):
        end = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()
        keys = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": SECRET_KEY, "Expiration": end}
        (tmp_path / "keys.py").write_text(f"print({json.dumps(keys)!r})")

    (tmp_path / "config").write_text(
        f"[profile p]\ncredential_process = {sys.executable} -S {tmp_path / 'keys.py'}\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    issue(ACCESS_KEY, minutes=5)
    timing["resign_after"] = 0
    stores = make(profile="p")
    (file,) = await opened(stores, url)
    assert await whole(stores, file) == CONTENT
    issue("next-key", minutes=60)
    proxy.requests.clear()
    proxy.inject(Refuse(404, "NoSuchKey"), times=None)  # the server knows only one key
    with pytest.raises(MissingError):
        await whole(stores, file)
    assert all("next-key" in signer(request) for request in proxy.requests)


@pytest.mark.parametrize("name", ["x.tar", "*.tar"])
@pytest.mark.parametrize("status", [301, 400])
async def test_a_wrong_region_is_followed(make, bucket, proxy, url, status, name):
    code = "PermanentRedirect" if status == 301 else "AuthorizationHeaderMalformed"
    moved = Refuse(status, code, {"x-amz-bucket-region": "eu-west-3"})
    proxy.inject(moved, None, lambda request: "/eu-west-3/" not in signer(request))
    stores = make()
    (file,) = await opened(stores, f"{bucket.url}/{name}")
    assert await whole(stores, file) == CONTENT
    proxy.requests.clear()
    assert await whole(stores, file) == CONTENT
    assert [request.status for request in proxy.requests] == [206]


@pytest.mark.parametrize("fault", [Cut(100), Reset(100), Stall(100), Drop(), Refuse()])
async def test_a_listing_survives_faults(make, bucket, proxy, url, fault):
    stores = make(timeout=0.3)
    proxy.inject(fault, times=2, when=always)
    assert await found(stores, bucket.url + "/") == [url]


async def test_connections_bounds_the_ranges_in_flight(make, proxy, url):
    stores = make(connections=3)
    (file,) = await opened(stores, url)
    proxy.inject(Delay(1000), times=None)
    reads = [asyncio.create_task(whole(stores, file)) for _ in range(10)]
    while len(proxy.data_requests()) < 3:
        await asyncio.sleep(0.01)
    await asyncio.wait(reads, timeout=0.1)
    assert len(proxy.data_requests()) == 3
    proxy.heal()
    for read in reads[:3]:
        read.cancel()
    assert await asyncio.gather(*reads[3:]) == [CONTENT] * 7
