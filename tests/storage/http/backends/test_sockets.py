"""Ranges over plain HTTP, received on threads. The tests of S3 and of faults run on them too."""

import asyncio
import gc
import threading
import weakref

import numpy as np
import pytest

from rig.proxy import Cut, Handler, Reset, Server, Stall
from rig.shards import payload
from storage.reading import fetched, opened, whole
from streamloader.runtime.tasks import cancel
from streamloader.storage.http.backends.connection_threads import ConnectionThreads

CONTENT = payload(5, 2**20)


def by_socket(request):
    return request.headers["User-Agent"] == "streamloader"


def range_threads():
    return [thread for thread in threading.enumerate() if thread.name == "streamloader-range"]


@pytest.fixture
def url(bucket, proxy):
    return bucket.put("x.tar", CONTENT)


class Quirky(Server):
    """Has `CONTENT` at every path. `quirk` answers each socket's request in its own way."""

    def __init__(self, quirk):
        super().__init__(_Quirks)
        self.quirk, self.requests, self.ports = quirk, [], set()


class _Quirks(Handler):
    def do_GET(self):
        owner, request = self.server.owner, self.noted()
        owner.requests.append(request)
        first, last = request.range
        headers = {"Content-Range": f"bytes {first}-{last}/{len(CONTENT)}"}
        if by_socket(request):
            owner.ports.add(self.client_address[1])
            owner.quirk(self, headers, CONTENT[first : last + 1])
        else:
            usual(self, headers, CONTENT[first : last + 1])


def usual(handler, headers, body):
    handler.answer(206, headers, body)


def hangs_up(handler, headers, body):
    usual(handler, headers, body)
    handler.close_connection = True


def says_goodbye(handler, headers, body):
    usual(handler, headers | {"Connection": "close"}, body)


def sends_more(handler, headers, body):
    usual(handler, headers, body)
    handler.wfile.write(b"more")


def sends_less(handler, headers, body):
    usual(handler, headers, body[:-1])


def long_winded(handler, headers, body):
    usual(handler, headers | {"X-Note": "x" * 8100}, body)


def in_chunks(handler, headers, body):
    handler.begin(206, [*headers.items(), ("Transfer-Encoding", "chunked")])
    handler.wfile.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body))


def babbles(handler, headers, body):
    handler.wfile.write(b"hello\r\n\r\n")


async def read_from(server, stores, size=200_000):
    (file,) = await opened(stores, f"{server.url}/x.tar")
    for at in range(1, 5):
        assert await fetched(stores, [(file, at, size)]) == [CONTENT[at : at + size]]


@pytest.mark.parametrize("size", [1, 200_000])
async def test_a_connection_is_used_again(make, size):
    with Quirky(usual) as server:
        await read_from(server, make(headers={"accept": "a/b", "X-Key": "1"}), size)
    assert len(server.ports) == 1 and len(server.requests) == 5
    headers = server.requests[-1].headers
    assert headers["X-Key"] == "1" and headers.get_all("Accept") == ["a/b"]


async def test_an_old_connection_is_not(make, timing):
    timing["keep_idle_for"] = -1
    with Quirky(usual) as server:
        await read_from(server, make())
    assert len(server.ports) == 4


@pytest.mark.parametrize("quirk", [hangs_up, says_goodbye, sends_more])
async def test_a_connection_that_is_of_no_more_use_is_no_fault(make, quirk):
    with Quirky(quirk) as server:
        await read_from(server, stores := make(retries=0))
    assert stores.counters.bytes_fetched == 4 * 200_000


@pytest.mark.parametrize("quirk", [sends_less, long_winded, in_chunks, babbles])
async def test_an_unusual_server_is_left_to_aiohttp(make, quirk):
    with Quirky(quirk) as server:
        await read_from(server, make(retries=0))
    assert list(map(by_socket, server.requests)) == [False, True, False, False, False, False]


@pytest.mark.parametrize("fault", [Cut(300_000), Stall(300_000), Reset(300_000)])
async def test_a_broken_body_is_taken_up_at_its_byte(make, proxy, url, fault, hurry):
    stores = make(timeout=1.5)
    (file,) = await opened(stores, url)
    proxy.inject(fault)
    assert await whole(stores, file) == CONTENT
    first, second = proxy.data_requests()
    assert by_socket(first) and stores.counters.bytes_fetched == len(CONTENT)
    assert second.range[0] == 300_000 or isinstance(fault, Reset)  # which may discard bytes


async def test_a_second_request_starts_where_the_straggler_is(make, proxy, url, timing):
    timing["least_hedge_after"] = 1.0
    stores = make(timeout=1000)
    (file,) = await opened(stores, url)
    proxy.inject(Stall(300_000))
    assert await whole(stores, file) == CONTENT
    assert [request.range[0] for request in proxy.data_requests()] == [0, 300_000]


async def test_a_cancelled_range_leaves_no_thread_and_lets_its_buffer_go(make, proxy, url):
    before, stores = range_threads(), make(timeout=1000)
    (file,) = await opened(stores, url)
    proxy.inject(Stall(300_000))
    destination = np.zeros(len(CONTENT), np.uint8)
    read, alive = asyncio.create_task(file.read_into(0, destination.data)), weakref.ref(destination)
    while stores.counters.bytes_fetched < 300_000:
        await asyncio.sleep(0.01)
    gc.disable()
    try:
        await cancel([read])
        del read, destination
        await asyncio.sleep(0)
        assert alive() is None and range_threads() != before
    finally:
        gc.enable()
    await stores.close()
    assert range_threads() == before


async def test_a_cancelled_job_ends_before_its_caller_does():
    threads, interrupted, may_end = ConnectionThreads(), threading.Event(), threading.Event()
    task = asyncio.create_task(threads.run(may_end.wait, interrupted.set))
    for _ in range(2):
        await asyncio.sleep(0)
        task.cancel()
    await asyncio.wait([task], timeout=0.05)
    assert interrupted.is_set() and not task.done()
    may_end.set()
    await asyncio.wait([task])
    assert task.cancelled()
    threads.close()


async def test_a_job_that_fails_raises_its_error_and_leaves_its_thread_to_the_next():
    threads, used = ConnectionThreads(), []

    def fail():
        used.append(threading.current_thread())
        raise KeyError

    for _ in range(2):
        with pytest.raises(KeyError):
            await threads.run(fail, lambda: None)
    threads.close()
    assert used[0] is used[1] and not used[0].is_alive()
