"""http:// links, from servers that behave and from those that do not."""

import asyncio
import base64
import ssl
from urllib.parse import urlsplit

import pytest

from rig import s3
from rig.proxy import Cut, Delay, Drip, Handler, Proxy, Refuse, Reset, Server, Stall
from rig.shards import payload
from storage.reading import fetched, opened, streamed, told_by, whole
from streamloader.runtime.loop_thread import LoopThread
from streamloader.storage.errors import ForbiddenError, MissingError, StorageError
from streamloader.storage.files import UNSIZED, read, read_all

pytestmark = pytest.mark.usefixtures("hurry")

CONTENT = payload(5, 600_000)
NO_RANGES = {"range"}
NO_LENGTH = NO_RANGES | {"content-length"}
NO_VERSION = {"etag", "last-modified"}


@pytest.fixture
def url(bucket, site):
    bucket.put("x.tar", CONTENT)
    return f"{site}/x.tar"


def presigned(endpoint, bucket, key, seconds=600):
    about = {"Bucket": bucket.name, "Key": key}
    return s3.client(endpoint).generate_presigned_url("get_object", about, seconds)


async def test_a_presigned_link_is_sent_unchanged_and_never_shown(make, bucket, proxy):
    bucket.put("a b.tar", CONTENT)
    link, other = (presigned(proxy.url, bucket, "a b.tar", seconds) for seconds in (600, 700))
    stores = make()
    file, again = await opened(stores, link, other)
    assert await fetched(stores, [(file, 9, 99)]) == [CONTENT[9:108]]
    assert (proxy.requests[-1].query, file.url) == (urlsplit(link).query, link.partition("?")[0])
    assert {request.method for request in proxy.requests} == {"GET"}
    assert file.identity == again.identity == file.url
    assert file.sibling("sizes.json") is None


@pytest.mark.parametrize("fault", [Refuse(403), Refuse(404), Refuse(503), Cut(0), Stall(0)])
async def test_no_failure_shows_a_secret(make, bucket, proxy, fault, caplog, timing):
    timing["warn_after"] = 0
    bucket.put("x.tar", CONTENT)
    link = presigned(proxy.url, bucket, "x.tar")
    stores = make(retries=1, timeout=0.2, headers={"X-Key": "SECRET"})
    (file,) = await opened(stores, link)
    proxy.inject(fault, times=None)
    with pytest.raises(StorageError, match=r"x\.tar") as caught:
        await whole(stores, file)
    told = told_by(caught.value) + caplog.text + repr(file) + repr(await file.route.request())
    assert "X-Amz" not in told and "SECRET" not in told


async def test_a_password_is_sent_but_not_shown(make, proxy, url):
    proxy.hidden = {"authorization"}
    stores = make()
    (file,) = await opened(stores, url.replace("://", "://me:SEC%40RET@"))
    assert await read_all(await stores.open(file.sibling("x.tar"))) == CONTENT
    basic = "Basic " + base64.b64encode(b"me:SEC@RET").decode()
    assert {request.headers["Authorization"] for request in proxy.requests} == {basic}
    assert file.url == url and "SEC" not in file.identity


async def test_a_signed_link_is_not_shown_to_the_host_that_it_leads_to(make, bucket, proxy, site):
    bucket.put("large", content := bytes(2**18))
    with Proxy(bucket.endpoint) as front:
        front.inject(Refuse(302, headers={"Location": f"{site}/large"}), None, lambda _: True)
        (file,) = await opened(stores := make(), f"{front.url}/x.tar?sig=secret")
        file.route.start_over()  # as when the second link has expired
        assert await whole(stores, file) == content
    assert not any("secret" in str(request.headers) for request in proxy.requests)


async def test_a_token_follows_a_redirect_only_within_its_origin(make, bucket, proxy, site, url):
    proxy.hidden = {"authorization"}
    with Proxy(bucket.endpoint) as network:
        for name, target in [("a", "b.tar"), ("b", presigned(network.url, bucket, "x.tar"))]:
            moved = Refuse(302, headers={"Location": target})
            proxy.inject(moved, None, lambda r, name=name: r.path.endswith(f"/{name}.tar"))
        stores = make(headers={"Authorization": "Bearer SECRET", "X-Key": "SECRET"})
        (file,) = await opened(stores, f"{site}/a.tar")
        assert await whole(stores, file) == CONTENT
    assert [request.headers["X-Key"] for request in proxy.requests] == ["SECRET"] * 2
    assert ["SECRET" in str(request.headers) for request in network.requests] == [False] * 2


@pytest.mark.parametrize("fault", [Refuse(403), Refuse(410), Refuse(502)])
async def test_an_expired_link_is_renewed_from_the_first_url(make, bucket, proxy, url, fault):
    with Proxy(bucket.endpoint) as network:
        old, new = (presigned(network.url, bucket, "x.tar", seconds) for seconds in (600, 700))
        for link in (old, new):
            proxy.inject(Refuse(307, headers={"Location": link}), when=lambda _: True)
        stores = make()
        (file,) = await opened(stores, url)
        network.inject(fault, None, lambda request: request.query == urlsplit(old).query)
        assert await whole(stores, file) == CONTENT
    assert len(proxy.requests) == 2


@pytest.mark.parametrize("target", ["x.tar", "file:///x.tar", "http://[bad"])
async def test_a_redirect_to_nowhere_is_an_error(make, proxy, url, target):
    proxy.inject(Refuse(302, headers={"Location": target}), None, lambda _: True)
    with pytest.raises(StorageError, match="redirects in circles, or to no HTTP address"):
        await opened(make(), url)


@pytest.mark.parametrize("link", ["aiohttp-http", "obstore-http"])
async def test_proxy_variables_are_obeyed(make, bucket, proxy, url, monkeypatch, transport):
    with Proxy(bucket.endpoint) as gate:
        monkeypatch.setenv("HTTP_PROXY", gate.url)
        for _ in range(2):
            stores = make()
            for file in await opened(stores, url, bucket.url + "/"):
                assert await whole(stores, file) == CONTENT
            monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert gate.sent() == proxy.sent() == 2 * len(CONTENT)


async def test_what_a_site_lacks_is_explained(make, bucket, proxy, site):
    stores = make()
    with pytest.raises(MissingError, match="does not exist"):
        await opened(stores, f"{site}/absent.tar")
    with pytest.raises(StorageError, match="cannot be listed"):
        await opened(stores, f"{site}/*.tar")
    with pytest.raises(StorageError, match="cannot be written"):
        await stores.write(f"{site}/x.idx", b"")
    proxy.inject(Refuse(401), when=lambda _: True)
    with pytest.raises(ForbiddenError, match="headers="):
        await opened(stores, f"{site}/x.tar")


async def test_a_date_stands_in_for_a_missing_etag(make, proxy, url):
    proxy.hidden = {"etag"}
    stores = make()
    (file,) = await opened(stores, url)
    assert await whole(stores, file) == CONTENT
    file.version = file.version.replace("GMT", "UTC")
    with pytest.raises(StorageError, match="changed while"):
        await whole(stores, file)


@pytest.mark.parametrize("fault", [Cut, Reset, Stall, Drip])
@pytest.mark.parametrize(
    ("hidden", "chunks"),
    [(NO_RANGES, True), (NO_LENGTH, True), (NO_LENGTH, False), (NO_LENGTH | NO_VERSION, False)],
)
async def test_a_cut_stream_is_never_taken_for_the_end(make, proxy, url, hidden, chunks, fault):
    proxy.hidden, proxy.chunks = hidden, chunks
    stores = make(timeout=1)
    (file,) = await opened(stores, url)
    assert not file.seekable and file.size == (len(CONTENT) if hidden == NO_RANGES else UNSIZED)
    for after in (400_000, 1000):
        proxy.inject(fault(after))
    assert await streamed(file, offset=123) == CONTENT[123:]
    proxy.requests.clear()
    assert await read_all(file) == CONTENT
    assert len(proxy.requests) == 1
    if file.size == UNSIZED:
        with pytest.raises(StorageError, match="only be read from its start"):
            await fetched(stores, [(file, 0, 1)])


async def test_ranges_that_are_ignored_later_share_a_response_while_they_ascend(
    make, proxy, url, caplog
):
    stores = make(retries=0, transport="aiohttp")
    (file,) = await opened(stores, url)
    proxy.hidden = NO_RANGES
    for at in (9, 100_000, 200_000, 200_500, 500_000, 7):
        assert await read(file, at, 500) == CONTENT[at : at + 500]
    assert len(proxy.data_requests()) == 3
    assert caplog.text.count("sent the whole file") == 1


async def test_a_stream_does_not_go_on_with_a_gateways_page(make, bucket, proxy, url):
    proxy.hidden = NO_RANGES
    (file,) = await opened(make(retries=1), url)
    proxy.hidden = NO_LENGTH | NO_VERSION
    bucket.put("x.tar", b"<!doctype html>" * 100)
    with pytest.raises(StorageError, match="other bytes than the range"):
        await file.reader(0).read(9)


class _Dripping(Handler):
    def do_GET(self):
        self.wfile.write(self.server.owner.start)
        while not self.server.owner.closing.wait(0.02):
            self.wfile.write(b"x")


@pytest.mark.parametrize("start", [b"X-Note: ", b"Content-Length: 4000\r\n\r\n"])
async def test_headers_and_refusals_that_drip_are_given_up(make, start):
    with Server(_Dripping) as server, pytest.raises(StorageError, match="silent"):
        server.start = b"HTTP/1.1 500 Error\r\n" + start
        await opened(make(timeout=0.2, retries=0), f"{server.url}/x.tar")


def test_a_handshake_that_ends_as_it_is_given_up_logs_nothing(certified, caplog):
    async def connect():
        task = asyncio.current_task()

        class GivesUp(asyncio.Protocol):
            def connection_made(self, transport):
                task.cancel()

        trust = ssl.create_default_context(cafile=certified[1])
        port = urlsplit(server.url).port
        with pytest.raises(asyncio.CancelledError):
            await thread.loop.create_connection(GivesUp, "127.0.0.1", port, ssl=trust)
        await asyncio.sleep(0.05)
        thread.loop.call_exception_handler({"message": "something else"})

    thread = LoopThread(lambda: asyncio.sleep(0))
    thread.start()
    with Server(Handler, certified[0]) as server:
        thread.call(connect).result()
    thread.stop()
    thread.join()
    assert caplog.messages == ["something else"]


async def test_a_stream_resumes_by_range_if_the_server_will(make, proxy, url):
    proxy.hidden = NO_RANGES
    (file,) = await opened(make(timeout=1), url)
    proxy.hidden = set()
    proxy.inject(Stall(400_000))
    assert await streamed(file) == CONTENT
    assert proxy.sent() == len(CONTENT) + 1


@pytest.mark.parametrize("hidden", [NO_RANGES, NO_RANGES | NO_VERSION, NO_LENGTH | NO_VERSION])
async def test_a_stream_is_not_resumed_in_another_version(make, bucket, proxy, url, hidden):
    proxy.hidden = hidden
    (file,) = await opened(make(timeout=0.15), url)
    proxy.inject(Stall())
    proxy.inject(Delay(0), when=lambda _: bucket.put("x.tar", CONTENT[::-1]))
    with pytest.raises(StorageError, match="changed while"):
        await streamed(file)


async def test_open_streams_do_not_starve_each_other(make, proxy, url):
    proxy.hidden = NO_RANGES
    (file,) = await opened(make(connections=1), url)
    readers = [file.reader(offset) for offset in range(4)]
    assert [await reader.read(9) for reader in readers] == [CONTENT[n : n + 9] for n in range(4)]
    for reader in readers:
        await reader.close()
