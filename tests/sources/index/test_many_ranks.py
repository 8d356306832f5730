"""Among many ranks, reaching a shard in S3 costs one request, and its checks are shared."""

import tarfile
from collections import Counter
from pathlib import Path

import pytest
from storage.reading import fetched

import streamloader as sl
from rig.indexes import store_index
from rig.proxy import Proxy
from rig.reading import epoch, labels
from rig.shards import write_shards
from streamloader.sources.index import stored_index
from streamloader.storage.stores import Stores


@pytest.fixture
def two_are_many(monkeypatch):
    monkeypatch.setattr(stored_index, "MANY_RANKS", 2)


@pytest.mark.parametrize("room", [2**20, 0])
def test_a_shard_costs_one_request_besides_those_for_samples(tmp_path, bucket, monkeypatch, room):
    """With no room to hold indexes, their pages are asked for too."""
    monkeypatch.setattr(stored_index, "_HELD_BYTES", room)
    paths = write_shards(tmp_path, [1200] * 4)
    store_index(urls := bucket.upload(paths))
    options = {"shuffle": True, "rank": 3, "world_size": stored_index.MANY_RANKS, "batch_size": 5}
    with Proxy(bucket.endpoint) as proxy:
        delivered = labels(epoch(urls, storage=sl.Storage(endpoint_url=proxy.url), **options))
    assert delivered == labels(epoch(paths, **options))
    numbers = [number for batch in delivered for number in batch]
    assert not any(number % 1200 == 1199 for number in numbers)  # or it would check that shard
    asked = Counter(Path(request.path).suffix for request in proxy.requests)
    assert asked[".tar"] <= len(numbers) == 75
    assert asked[".slidx"] == 4 + (
        0 if room else len({(n // 1200, n % 1200 // 1024) for n in numbers})
    )


@pytest.mark.parametrize("transport", ["aiohttp", "obstore"])
@pytest.mark.parametrize("count", [20, 60])
def test_every_rank_notices_another_size(tmp_path, bucket, two_are_many, transport, count):
    store_index(urls := bucket.upload(write_shards(tmp_path, [40])))
    bucket.upload(write_shards(tmp_path, [count]))
    for rank in range(3):
        with pytest.raises(sl.DataError, match=r"is not the shard .* bytes, and had"):
            epoch(urls, rank=rank, world_size=3, storage=sl.Storage(transport=transport))


def test_the_rank_with_the_last_sample_notices_added_members(tmp_path, bucket, two_are_many):
    (path,) = write_shards(tmp_path, [4], lambda n: [(f"{n}.cls", b"1"), (f"{n}.txt", b"1")])
    store_index(urls := bucket.upload([path]))
    size = Path(path).stat().st_size
    with tarfile.open(path, "a") as archive:
        archive.addfile(tarfile.TarInfo("added.cls"))
    assert Path(path).stat().st_size == size
    bucket.upload([path])
    assert epoch(urls, rank=0, world_size=2, fields=None)
    with pytest.raises(sl.DataError, match="is not the shard"):
        epoch(urls, rank=1, world_size=2, fields=None)


@pytest.mark.parametrize("transport", ["aiohttp", "obstore"])
async def test_a_presumed_object_is_tied_to_its_first_version(bucket, transport):
    url = bucket.put("x.tar", b"first")
    async with Stores(sl.Storage(transport=transport)) as stores:
        (file,) = await stores.find([url], (".tar",))
        file.presume(5, ValueError)
        assert await fetched(stores, [(file, 0, 2), (file, 2, 2)]) == [b"fi", b"rs"]
        bucket.put("x.tar", b"other")
        with pytest.raises(sl.StorageError, match="it was replaced"):
            await fetched(stores, [(file, 4, 1)])
