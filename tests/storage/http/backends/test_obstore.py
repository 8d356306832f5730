"""Where obstore cannot serve. The tests of S3 and of faults run on it as well."""

import sys

import pytest

from rig import child
from rig.proxy import Delay, Proxy, Refuse
from storage.reading import opened, whole
from streamloader.storage.errors import StorageError

pytest.importorskip("obstore")


def by_obstore(request):
    return "object_store" in request.headers["User-Agent"]


async def test_auto_takes_it_for_tls_if_it_is_installed(make, bucket, certified, monkeypatch):
    url = bucket.put("x.tar", b"data")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(certified[1]))

    async def takes_it(tls):
        with Proxy(bucket.endpoint, tls) as proxy:
            stores = make(transport="auto", endpoint_url=proxy.url)
            assert await whole(stores, *await opened(stores, url)) == b"data"
        return by_obstore(*proxy.data_requests())

    assert await takes_it(certified[0]) and not await takes_it(None)
    monkeypatch.setitem(sys.modules, "obstore", None)
    assert not await takes_it(certified[0])
    with pytest.raises(StorageError, match="pip install obstore"):
        await opened(make(transport="obstore"), url)


async def test_it_is_disabled_when_it_alone_keeps_failing(make, bucket, proxy):
    stores = make(transport="obstore")
    (file,) = await opened(stores, bucket.put("x.tar", b"data"))
    proxy.inject(Refuse(403, "AccessDenied"), None, by_obstore)
    assert [await whole(stores, file) for _ in range(30)] == [b"data"] * 30
    assert sum(map(by_obstore, proxy.requests)) == 16


async def test_it_is_tried_again_after_a_while(make, bucket, proxy, timing):
    timing["disable_obstore_for"] = 0
    stores = make(transport="obstore")
    (file,) = await opened(stores, bucket.put("x.tar", b"data"))
    proxy.inject(Refuse(403, "AccessDenied"), 20, by_obstore)
    assert [await whole(stores, file) for _ in range(21)] == [b"data"] * 21
    assert by_obstore(proxy.requests[-1]) and stores.counters.retries == 20


async def test_only_the_first_range_that_is_too_slow_for_a_blocking_call_is_lost(
    make, bucket, proxy, timing
):
    timing["obstore_call_limit"] = 1
    stores = make(transport="obstore", retries=0)
    (file,) = await opened(stores, bucket.put("x.tar", b"data"))
    proxy.inject(Delay(1.5), None, by_obstore)
    assert [await whole(stores, file) for _ in range(3)] == [b"data"] * 3
    assert list(map(by_obstore, proxy.data_requests())) == [True, False, True, True]


def test_a_forked_child_reads_and_both_exit_quietly(bucket):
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

        warnings.simplefilter("ignore", DeprecationWarning)
        asyncio.run(main())
        if os.fork():
            os.wait()
        else:
            asyncio.run(main())
    """
    assert child.run(code, bucket.put("x.tar", b"data"), PYTHONSAFEPATH="1") == "b'data' 0\n" * 2
