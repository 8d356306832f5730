"""Reads of many kinds of file in one call."""

import pytest

from rig.shards import payload
from streamloader.storage import reading
from streamloader.storage.errors import StorageError
from streamloader.storage.http.fetcher import RangeFetcher
from streamloader.storage.remote_base import RemoteFile

from .reading import fetched, opened, whole

CONTENT = payload(9, 50_000)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "x.tar").write_bytes(CONTENT)
    return tmp_path / "x.tar"


@pytest.fixture(params=[False, True], ids=["plain", "cache_dir"])
def stores(request, make, tmp_path):
    return make(cache_dir=tmp_path / "cache" if request.param else None)


class Invented(RemoteFile):
    async def read_into(self, offset, destination):
        destination[:] = CONTENT[offset : offset + len(destination)]


@pytest.mark.parametrize("in_place", [False, True])
async def test_files_of_any_kind_are_read_together(stores, bucket, path, in_place):
    url = bucket.put("x.tar", CONTENT)
    files = [*await opened(stores, path, url), await stores.open(url)]
    files.append(Invented("new://x", "x", reading.SeparateReads(2)))
    spans = [(files[number % 4], number * 1000, 99) for number in range(20)]
    for _ in range(2):
        assert await fetched(stores, spans, in_place) == [CONTENT[at:][:99] for _, at, _ in spans]


async def test_ranges_behind_http_go_as_one_group(stores, bucket, site, monkeypatch):
    files = [await stores.open(url) for url in (bucket.put("x.tar", CONTENT), f"{site}/x.tar")]
    groups, read = [], RangeFetcher.read

    def counted(fetcher, reads, in_place):
        groups.append(len(reads))
        return read(fetcher, reads, in_place)

    monkeypatch.setattr(RangeFetcher, "read", counted)
    assert await fetched(stores, [(file, 1, 2) for file in files] * 5) == [CONTENT[1:3]] * 10
    assert groups == [10]


async def test_local_files_share_their_jobs(make, path, monkeypatch):
    stores, jobs, on_thread = make(), [], reading.on_thread
    files = [await stores.open(str(path)) for _ in range(3)]
    monkeypatch.setattr(reading, "on_thread", lambda *job: jobs.append(job) or on_thread(*job))
    assert await fetched(stores, [(file, 1, 2) for file in files] * 100) == [CONTENT[1:3]] * 300
    assert len(jobs) == 2


async def test_a_file_is_cached_from_the_choice_of_its_access_on(make, bucket, tmp_path):
    stores = make(cache_dir=tmp_path)
    file = await stores.open(bucket.put("x.tar", CONTENT))
    assert await whole(stores, file) == CONTENT and not list(tmp_path.iterdir())
    for _ in range(2):
        stores.choose_access([file])
        assert await whole(stores, file) == CONTENT
    assert stores.counters.cache_miss_bytes == stores.counters.cache_hit_bytes == len(CONTENT)


async def test_a_cache_does_not_change_what_can_be_written(stores, bucket, site, path):
    store, url = await stores.writable(bucket.url), f"{bucket.url}/y.tar"
    await store.move_in(url, path)
    assert await whole(stores, await stores.open(url)) == CONTENT
    await store.remove(url)
    assert await stores.open_if_there(url) is None
    with pytest.raises(StorageError, match="cannot be written"):
        await stores.writable(site)
