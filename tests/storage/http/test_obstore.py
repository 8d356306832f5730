"""Where obstore serves, and where it cannot. The tests of S3 and of faults run on it as well."""

import asyncio
import resource
from urllib.parse import urlsplit

import pytest
from obstore import Bytes

import streamloader as sl
from rig import child, s3
from rig.proxy import Cut, Delay, Proxy, Refuse
from rig.shards import payload, tar_bytes
from storage.reading import opened, whole
from streamloader.reading.buffers import BufferPool

BLOCK = payload(1, 2**20)


def by_obstore(request):
    return "object_store" in request.headers["User-Agent"]


def presigned(proxy, bucket, key):
    about = {"Bucket": bucket.name, "Key": key}
    return s3.client(proxy.url).generate_presigned_url("get_object", about)


async def test_it_moves_ranges_unless_aiohttp_is_asked_for(make, bucket, proxy, site, transport):
    stores, key = make(), "a b+é%2F(1)/x.tar"
    names = [bucket.put(key, BLOCK), presigned(proxy, bucket, key)]
    names += [names[1].partition("?")[0], f"{site}/{bucket.put('x.tar', BLOCK)[-5:]}"]
    for file in await opened(stores, *names):
        assert await whole(stores, file) == BLOCK
    requests = proxy.data_requests()
    assert [by_obstore(request) for request in requests] == [transport == "obstore"] * 4
    assert [r.path for r in requests[1:]] == [urlsplit(name).path for name in names[1:]]
    assert requests[1].query == urlsplit(names[1]).query
    assert all("aiohttp" in r.headers["User-Agent"] for r in requests if not by_obstore(r))


async def test_headers_do_not_reach_where_a_server_begins_to_redirect(make, bucket, proxy, site):
    bucket.put("x.tar", BLOCK)
    proxy.hidden = {"authorization"}
    stores = make(headers={"Authorization": "Bearer SECRET", "X-Key": "SECRET"})
    (file,) = await opened(stores, f"{site}/x.tar")
    with Proxy(bucket.endpoint) as other:
        proxy.inject(Refuse(302, headers={"Location": f"{other.url}/hop"}))
        other.inject(Refuse(302, headers={"Location": f"{other.url}/{bucket.name}/x.tar"}))
        assert await whole(stores, file) == BLOCK
    assert ["SECRET" in str(request.headers) for request in other.requests] == [False] * 2


@pytest.mark.parametrize("idle_for", [1000, 0])
async def test_only_so_many_signed_links_have_a_pool(
    make, bucket, proxy, monkeypatch, timing, idle_for
):
    timing["keep_idle_for"] = idle_for
    monkeypatch.setattr(resource, "getrlimit", lambda _: (64, 64))
    stores = make()
    links = [presigned(proxy, bucket, bucket.put(f"{n}.tar", BLOCK)[-5:]) for n in range(3)]
    for file in await opened(stores, *links):
        assert await whole(stores, file) == BLOCK
    assert list(map(by_obstore, proxy.data_requests())) == [True, True, not idle_for]


async def test_a_large_block_is_its_own_buffer(make, bucket, proxy):
    stores, content = make(), BLOCK * 5
    (file,) = await opened(stores, bucket.put("x.tar", content))
    reader, spans = stores.block_reader([file]), [(7, 2**20), (7, 999), (7, len(content) - 7)]
    blocks = await reader.read_blocks([(file, *span) for span in spans])
    proxy.inject(Cut())
    blocks += await reader.read_blocks([(file, *spans[0])])
    assert [bytes(block) for block in blocks] == [content[7:][:n] for _, n in spans + spans[:1]]
    assert [isinstance(block.obj, Bytes) for block in blocks] == [True, False, False, False]


@pytest.mark.parametrize("between", [0, 300_000])
def test_a_loader_takes_blocks_unless_a_samples_members_lie_far_apart(bucket, monkeypatch, between):
    leases, lease = [], BufferPool.lease
    monkeypatch.setattr(BufferPool, "lease", lambda *a: leases.append(1) or lease(*a))
    wanted = {f"{n}": (payload(n, 100_000), b"%d" % n) for n in range(40)}
    members = [
        (f"{key}.{extension}", content)
        for key, (a, z) in wanted.items()
        for extension, content in (("a", a), ("m", bytes(between)), ("z", z))
    ]
    data = sl.shards(bucket.put("x.tar", tar_bytes(members)))
    fields = {"a": sl.Bytes("a"), "z": sl.Bytes("z")}
    with sl.Loader(data, fields=fields, shuffle=True, device="cpu") as loader:
        assert {s["__key__"]: (s["a"], s["z"]) for s in loader} == wanted
    assert bool(leases) == bool(between)


async def test_it_is_disabled_when_it_alone_keeps_failing(make, bucket, proxy):
    stores = make(transport="obstore")
    (file,) = await opened(stores, bucket.put("x.tar", b"data"))
    proxy.inject(Refuse(403, "AccessDenied"), None, by_obstore)
    assert [await whole(stores, file) for _ in range(30)] == [b"data"] * 30
    assert sum(map(by_obstore, proxy.requests)) == 16


async def test_it_is_disabled_when_it_alone_gets_no_answer(make, bucket, proxy, timing):
    timing["least_hedge_after"] = 0.05
    stores = make(timeout=0.5)
    (file,) = await opened(stores, bucket.put("x.tar", b"data"))
    proxy.inject(Delay(60), None, by_obstore)
    assert await asyncio.gather(*(whole(stores, file) for _ in range(16))) == [b"data"] * 16
    proxy.requests.clear()
    assert await whole(stores, file) == b"data" and not any(map(by_obstore, proxy.requests))


async def test_it_is_tried_again_after_a_while(make, bucket, proxy, timing):
    timing["disable_obstore_for"] = 0
    stores = make(transport="obstore")
    (file,) = await opened(stores, bucket.put("x.tar", b"data"))
    proxy.inject(Refuse(403, "AccessDenied"), 20, by_obstore)
    assert [await whole(stores, file) for _ in range(21)] == [b"data"] * 21
    assert by_obstore(proxy.requests[-1]) and stores.counters.retries == 20


@pytest.mark.parametrize(("given", "threads"), [({}, 8), ({"TOKIO_WORKER_THREADS": "11"}, 11)])
def test_it_gets_few_threads_unless_the_user_has_chosen(bucket, given, threads):
    code = """
        import os, pathlib, sys
        import streamloader as sl
        from streamloader.runtime import machine

        machine.cores = lambda: 32
        with sl.Loader(sl.shards(sys.argv[1]), device="cpu") as loader:
            names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
        print(sum("tokio" in name for name in names), os.environ.get("TOKIO_WORKER_THREADS"))
    """
    url = bucket.put("x.tar", tar_bytes([("a.cls", b"1")]))
    count, variable = child.run(code, url, **given).split()
    assert variable == given.get("TOKIO_WORKER_THREADS", "None")
    assert threads <= int(count) < 32  # some more hand its results to Python


@pytest.mark.parametrize(("first_user", "reads"), [("loader", 2), ("application", 1)])
def test_a_forked_child_reads_and_both_exit_quietly(bucket, first_user, reads):
    code = """
        import asyncio, os, sys, warnings
        from storage.reading import opened, whole
        from streamloader.storage.settings import Storage
        from streamloader.storage.stores import Stores

        async def main():
            stores = Stores(Storage(transport="obstore"))
            (file,) = await opened(stores, sys.argv[1])
            print(await whole(stores, file), stores.counters.hedged_requests, flush=True)
            await stores.close()

        async def own():
            import obstore

            await obstore.put_async(obstore.store.MemoryStore(), "a", b"a")

        warnings.simplefilter("ignore", DeprecationWarning)
        asyncio.run(main() if sys.argv[2] == "loader" else own())
        if os.fork():
            os.wait()
        else:
            asyncio.run(main())
    """
    said = child.run(code, bucket.put("x.tar", b"data"), first_user, PYTHONSAFEPATH="1")
    assert said == "b'data' 0\n" * reads
