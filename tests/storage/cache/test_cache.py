"""The disk cache, within one process."""

import os
import random
import shutil
from pathlib import Path

import pytest

from rig.proxy import Cut, Proxy
from rig.shards import payload
from storage.reading import disk_use, epoch, fetched, maps_of, opened, streamed, whole
from streamloader.storage.cache import cache_entry
from streamloader.storage.cache.cached_blocks import entry_name
from streamloader.storage.errors import StorageError
from streamloader.storage.files import read_all
from streamloader.storage.local import maps
from streamloader.storage.stores import Read

CONTENT = payload(7, 300_001)
SAMPLE = Path(__file__).parents[1] / "cache-v1"


@pytest.fixture
def url(bucket, proxy):
    return bucket.put("x.tar", CONTENT)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


def entries(folder):
    return sorted(folder.glob("*/*.blocks"))


async def one_run(make, url, **settings):
    stores = make(**settings)
    content = await whole(stores, *await opened(stores, url))
    await stores.close()
    return content


@pytest.mark.parametrize(
    ("size", "sample", "run"),
    [(12_000_000, 110_000, 10), (3_000_000, 110_000, 1), (400_000, 900, 1)],
)
async def test_a_second_epoch_makes_no_request(make, bucket, proxy, folder, size, sample, run):
    content = payload(8, size)
    stores = make(cache_dir=folder)
    (file,) = await opened(stores, bucket.put("x.tar", content))
    await epoch(stores, [file], [content], 0, sample, run)
    assert proxy.sent() <= size
    proxy.requests.clear()
    missed = stores.counters.cache_miss_bytes
    await epoch(stores, [file], [content], 1, sample, run + 3)
    assert not proxy.requests and stores.counters.cache_miss_bytes == missed
    assert stores.counters.cache_hit_bytes > 0.6 * size


async def test_a_rank_that_reads_a_part_fetches_little_more(make, bucket, proxy, folder):
    stores = make(cache_dir=folder)
    (file,) = await opened(stores, bucket.put("x.tar", payload(8, 9_000_000)))
    await fetched(stores, [(file, at, 1_000_000) for at in (500_001, 3_000_003, 7_000_007)])
    assert proxy.sent() < 3_000_000 * 1.025


async def test_reads_that_overlap_in_any_way_are_right(make, proxy, url, folder, hurry):
    stores, rng = make(cache_dir=folder, cache_size=200_000), random.Random(0)
    (file,) = await opened(stores, url)
    proxy.inject_at_random(0.2, [Cut()])
    for _ in range(8):
        starts = [rng.randrange(len(CONTENT)) for _ in range(12)]
        spans = [(at, min(rng.choice([1, 4096, 30_000]), len(CONTENT) - at)) for at in starts]
        pieces = await fetched(stores, [(file, *span) for span in spans], rng.random() < 0.5)
        assert pieces == [CONTENT[at : at + size] for at, size in spans]


@pytest.mark.parametrize("spent", [False, True])
@pytest.mark.parametrize("mmap", ["auto", True, False])
async def test_cached_data_is_mapped_like_a_file(make, url, folder, monkeypatch, mmap, spent):
    if spent:
        monkeypatch.setattr(maps, "budget", maps.MapBudget(0, 2**40))
    await one_run(make, url, cache_dir=folder)
    stores = make(cache_dir=folder, mmap=mmap)
    (file,) = await opened(stores, url)
    wanted = mmap is not False and not spent
    assert file.decision.mapped == wanted and "cached" in file.decision.reason
    assert await fetched(stores, [(file, 5, 299_996)], in_place=True) == [CONTENT[5:]]
    assert bool(maps_of(folder)) == wanted and stores.counters.bytes_fetched == 0
    await stores.close()
    assert not maps_of(folder)


async def test_the_key_covers_host_path_and_version(make, bucket, proxy, url, folder):
    assert await one_run(make, url, cache_dir=folder) == CONTENT
    with Proxy(bucket.endpoint) as other:
        assert await one_run(make, url, cache_dir=folder, endpoint_url=other.url) == CONTENT
    assert await one_run(make, bucket.put("d/x.tar", CONTENT), cache_dir=folder) == CONTENT
    assert (
        await one_run(make, bucket.put("x.tar", CONTENT[::-1]), cache_dir=folder) == CONTENT[::-1]
    )
    assert len(entries(folder)) == 4


async def test_only_data_with_a_version_is_cached(make, proxy, site, url, folder):
    stores = make(cache_dir=folder)
    assert await read_all(await stores.open(url)) == CONTENT
    proxy.hidden = {"etag", "last-modified"}
    (file,) = await opened(stores, f"{site}/x.tar")
    assert await whole(stores, file) == CONTENT
    assert "not cached" in file.decision.reason and not entries(folder)


@pytest.mark.parametrize("hidden", [set(), {"range"}])
async def test_readers_use_it_too(make, proxy, site, url, folder, hidden):
    proxy.hidden = hidden
    (file,) = await opened(make(cache_dir=folder), f"{site}/x.tar")
    reader = file.reader(5000)
    assert [await reader.read(n) for n in (3, 9000)] == [CONTENT[5000:5003], CONTENT[5003:14_003]]
    await reader.close()
    assert await streamed(file, 5000, step=1000) == CONTENT[5000:]
    assert await streamed(file, step=7001) == CONTENT
    proxy.requests.clear()
    assert await streamed(file, 1) == CONTENT[1:]
    assert not proxy.requests


@pytest.mark.parametrize("count", [1, 10])
async def test_a_set_larger_than_the_cache_hits_in_proportion(make, bucket, proxy, folder, count):
    contents = [payload(number, 4_000_000 // count) for number in range(count)]
    for number, content in enumerate(contents):
        bucket.put(f"{number}.tar", content)
    for seed in range(3):
        proxy.requests.clear()
        stores = make(cache_dir=folder, cache_size="2MB")
        await epoch(stores, await opened(stores, bucket.url), contents, seed, 50_000, 3)
        assert disk_use(folder) <= 2_000_000
        assert seed == 0 or proxy.sent() < 0.53 * 4_000_000
        await stores.close()


async def test_new_data_evicts_only_what_no_loader_uses(make, bucket, url, folder, timing):
    timing["recount_cache_after"] = 0
    first, second = (make(cache_dir=folder, cache_size=340_000) for _ in range(2))
    (old,) = await opened(first, url)
    await whole(first, old)
    (mapping,) = await first.read([Read(old, 0, memoryview(bytearray(old.size)))], True)
    before = entries(folder)
    (new,) = await opened(second, bucket.put("y.tar", CONTENT[::-1]))
    assert await whole(second, new) == CONTENT[::-1]
    assert entries(folder) == before and "no room" in new.decision.reason
    await first.close()
    assert await whole(second, new) == CONTENT[::-1]
    assert len(entries(folder)) == 1 and entries(folder) != before and new.decision.mapped
    assert mapping.view()[: len(CONTENT)] == CONTENT  # evicted, and no SIGBUS


async def test_the_limit_can_be_lowered_and_raised(make, proxy, url, folder):
    for size in (10**6, 10**5, 10**6, 10**6):
        proxy.requests.clear()
        assert await one_run(make, url, cache_dir=folder, cache_size=size) == CONTENT
        assert size / 4 < disk_use(folder) <= size
    assert proxy.sent() == 0


async def test_it_deletes_nothing_that_it_did_not_write(make, bucket, url, folder):
    stores = make(cache_dir=folder, cache_size=340_000)
    (file,) = await opened(stores, url)
    taken = entry_name(file.identity, file.size, file.version)
    inside = ["notes.txt", "0" * 32 + ".blocks", "0" * 32 + ".lease", taken]
    theirs = [folder / "x.tar", *(folder / "streamloader-v1" / name for name in inside)]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("not yours")
    assert await whole(stores, file) == CONTENT
    for number in range(3):
        name = bucket.put(f"{number}.tar", CONTENT)
        assert await one_run(make, name, cache_dir=folder, cache_size=340_000) == CONTENT
    assert [path.read_text() for path in theirs] == ["not yours"] * 5
    assert len(entries(folder)) == 3


@pytest.mark.parametrize("damage", ["removed", "cut"])
async def test_a_cache_damaged_during_a_run_is_passed_by(make, url, folder, damage):
    stores = make(cache_dir=folder)
    (file,) = await opened(stores, url)
    for _ in range(2):
        assert await whole(stores, file, in_place=True) == CONTENT
    if damage == "removed":
        shutil.rmtree(folder)
    else:
        os.truncate(entries(folder)[0], 10_000)
    assert await whole(stores, file, in_place=True) == CONTENT


async def test_a_folder_that_cannot_be_used_gets_one_warning(make, url, folder, caplog):
    folder.write_text("a file")
    stores = make(cache_dir=folder)
    (file,) = await opened(stores, url)
    assert [await whole(stores, file) for _ in range(3)] == [CONTENT] * 3
    assert caplog.text.count("The cache in") == 1


@pytest.mark.parametrize("closed", [True, False])
async def test_only_synced_entries_outlive_a_reboot(make, proxy, url, folder, monkeypatch, closed):
    stores = make(cache_dir=folder)
    await whole(stores, *await opened(stores, url))
    if closed:
        await stores.close()
    monkeypatch.setattr(cache_entry, "boot", lambda: b"the next boot id")
    assert await one_run(make, url, cache_dir=folder) == CONTENT
    assert len(proxy.data_requests()) == (1 if closed else 2)


async def test_a_replaced_object_does_not_blend_with_its_cached_part(make, bucket, url, folder):
    stores = make(cache_dir=folder)
    (file,) = await opened(stores, url)
    await fetched(stores, [(file, 0, 100_000)])
    bucket.put("x.tar", CONTENT[::-1])
    with pytest.raises(StorageError, match="changed while"):
        await whole(stores, file)


async def test_a_cache_of_version_1_still_opens(make, folder):
    """The sample has the first and last of three blocks. Nothing listens at its address."""
    shutil.copytree(SAMPLE, folder / "streamloader-v1")
    content = bytes(number % 251 for number in range(10_000))
    stores = make(cache_dir=folder, retries=0)
    (file,) = await stores.find(["http://127.0.0.1:1/sample.tar"], (".tar",))
    file.size, file.version = len(content), '"v1"'
    stores.choose_access([file])
    for in_place in (False, True):
        pieces = await fetched(stores, [(file, 0, 4096), (file, 8192, 1808)], in_place)
        assert pieces == [content[:4096], content[8192:]]
    assert file.blocks.load(0, memoryview(bytearray(10_000))) == [(4096, 8192)]
    assert stores.counters.requests == 0
