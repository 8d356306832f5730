"""The choice between mapping and reading, checked against the process's own maps."""

import asyncio
import os
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from rig import child
from rig.shards import payload
from storage.reading import fetched, maps_of, opened, whole
from streamloader.storage.errors import StorageError
from streamloader.storage.local import maps, mounts
from streamloader.storage.stores import Read

CONTENT = payload(1, 50_000)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "x.tar").write_bytes(CONTENT)
    return tmp_path / "x.tar"


@pytest.mark.parametrize("spent", [False, True])
@pytest.mark.parametrize("mmap", ["auto", True, False])
async def test_the_bytes_are_the_same_and_the_map_is_made_or_not(
    make, bucket, path, monkeypatch, mmap, spent
):
    if spent:
        monkeypatch.setattr(maps, "budget", maps.MapBudget(0, 2**40))
    stores = make(mmap=mmap)
    local, remote = await opened(stores, path, bucket.put("x.tar", CONTENT))
    for in_place in (False, True):
        spans = [(file, 4097, 30_000) for file in (local, remote)]
        assert await fetched(stores, spans, in_place) == [CONTENT[4097:34_097]] * 2
    wanted = mmap is not False and not spent
    assert (local.decision.mapped, bool(maps_of(path))) == (wanted, wanted)
    assert not remote.decision.mapped
    await stores.close()
    assert not maps_of(path)


async def test_loaders_share_one_budget_and_give_it_back(make, path, monkeypatch):
    monkeypatch.setattr(maps, "budget", maps.MapBudget(1, 2**40))
    first = make()
    assert (await opened(first, path))[0].decision.mapped
    assert "budget" in (await opened(make(), path))[0].decision.reason
    await first.close()
    assert (await opened(make(), path))[0].decision.mapped


async def test_only_mmap_true_maps_more_than_the_machine_holds(make, path, monkeypatch):
    monkeypatch.setattr(maps, "budget", maps.MapBudget(10, len(CONTENT) - 1))
    assert not (await opened(make(), path))[0].decision.mapped
    assert (await opened(make(mmap=True), path))[0].decision.mapped


async def test_cancelling_many_reads_does_not_wait_for_them_all(make, path, monkeypatch):
    stores, began, cancelled, done = make(), threading.Event(), threading.Event(), []
    (file,) = await opened(stores, path)
    fill = file.fill

    def watched(*arguments):
        began.set()
        cancelled.wait()
        done.append(fill(*arguments))

    monkeypatch.setattr(file, "fill", watched)
    reads = [Read(file, 0, memoryview(bytearray(1)))] * 10_000
    task = asyncio.create_task(stores.read(reads, in_place=False))
    await asyncio.to_thread(began.wait)
    task.cancel()
    cancelled.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert 0 < len(done) < 1000


async def test_a_view_outlives_the_stores(make, path):
    stores = make()
    (file,) = await opened(stores, path)
    view = file.mapped(0, file.size).view()
    await stores.close()
    assert view == CONTENT and view.readonly
    del view
    assert not maps_of(path)


@pytest.mark.parametrize("kind", ["nfs4", "fuse.s3fs"])
async def test_a_network_mount_is_mapped_only_on_request(make, path, monkeypatch, kind):
    device, table = path.stat().st_dev, path.with_name("mountinfo")
    table.write_text(f"1 0 {os.major(device)}:{os.minor(device)} / /data rw - {kind} host:/ rw\n")
    monkeypatch.setattr(mounts, "MOUNT_TABLE", table)
    decision = (await opened(make(), path))[0].decision
    assert not decision.mapped and kind in decision.reason
    assert (await opened(make(mmap=True), path))[0].decision.mapped


async def test_empty_and_compressed_files_are_not_mapped(make, tmp_path):
    (tmp_path / "a.tar").touch()
    (tmp_path / "b.tar.gz").write_bytes(b"x")
    files = await opened(make(mmap=True), tmp_path / "a.tar", tmp_path / "b.tar.gz")
    assert [file.decision.reason for file in files] == ["it is empty", "it is compressed"]


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("change", ["shrunk", "replaced"])
async def test_a_file_that_changes_is_an_error(make, path, mmap, change):
    stores = make(mmap=mmap)
    (file,) = await opened(stores, path)
    assert await whole(stores, file, in_place=True) == CONTENT
    if change == "shrunk":
        os.truncate(path, 100)
    else:
        path.with_name("new").write_bytes(CONTENT[::-1])
        path.with_name("new").replace(path)
    with pytest.raises(StorageError, match=r"x\.tar changed while"):
        await whole(stores, file, in_place=True)


def test_5000_files_are_mapped_under_a_limit_of_256_descriptors(tmp_path):
    for number in range(5000):
        (tmp_path / f"{number:04d}.tar").write_text(f"{number:04d}")
    code = """
        import asyncio, resource, sys
        from streamloader.storage.settings import Storage
        from streamloader.storage.stores import Read, Stores

        async def main():
            stores = Stores(Storage())
            files = await stores.find([sys.argv[1]], (".tar",))
            await stores.describe(files)
            stores.choose_access(files)
            maps = await stores.read([Read(f, 0, memoryview(bytearray(4))) for f in files], True)
            print(sum(int(m.view().tobytes()) == n for n, m in enumerate(maps)))
            print(open("/proc/self/maps").read().count(sys.argv[1]))
            print([m for m in ("aiohttp", "botocore", "fsspec", "obstore") if m in sys.modules])

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        asyncio.run(main())
    """
    assert child.run(code, tmp_path, PYTHONSAFEPATH="1").split() == ["5000", "5000", "[]"]


@pytest.mark.parametrize(("misses", "is_warm"), [((1, 30), True), ((2,), False), ((0, 200), False)])
def test_a_few_pages_from_disk_do_not_make_a_file_cold(monkeypatch, misses, is_warm):
    counts = iter([0, *misses])
    monkeypatch.setattr(
        maps.resource, "getrusage", lambda _: SimpleNamespace(ru_majflt=next(counts))
    )
    memory = np.zeros(1000, np.uint8)
    monkeypatch.delattr("os.memfd_create", raising=False)  # as in conda-forge's Python
    assert maps.mostly_in_memory(memory.ctypes.data + np.arange(1000)) == is_warm
