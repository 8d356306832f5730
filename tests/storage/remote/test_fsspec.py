"""Other schemes, through fsspec's file system in memory."""

import sys
import threading
import uuid

import pytest

from rig import child
from storage.reading import fetched, found, opened, told_by, whole
from streamloader.storage.errors import MissingError, StorageError
from streamloader.storage.files import read_all

fsspec = pytest.importorskip("fsspec")

NAMES = ["a-0.tar", "a-1.tar", "b/c.tar", "notes.txt"]


@pytest.fixture
def root():
    root, memory = f"memory://{uuid.uuid4().hex}", fsspec.filesystem("memory")
    memory.pipe({f"{root}/{name}": name.encode() for name in NAMES})
    yield root
    memory.rm(root, recursive=True)


async def test_files_are_found_read_and_written(make, root):
    stores = make()
    for pattern, names in {"/a-{0,1}.tar": NAMES[:2], "/a*": NAMES[:2], "": NAMES[:3]}.items():
        assert await found(stores, root + pattern) == [f"{root}/{name}" for name in names]
    (file,) = await opened(stores, f"{root}/*/c.tar")
    assert await fetched(stores, [(file, 2, 3)]) == [b"c.t"]
    await stores.write(file.sibling("x.idx"), b"index")
    assert await read_all(await stores.open(f"{root}/b/x.idx")) == b"index"
    with pytest.raises(MissingError):
        await opened(stores, f"{root}/z.tar")


async def test_a_replaced_file_is_an_error(make, root):
    stores = make()
    (file,) = await opened(stores, f"{root}/a-0.tar")
    await stores.write(file.url, b"A-0.TAR")
    with pytest.raises(StorageError, match="changed while"):
        await whole(stores, file)


async def test_its_files_are_cached(make, root, tmp_path):
    stores = make(cache_dir=tmp_path)
    (file,) = await opened(stores, f"{root}/a-0.tar")
    assert [await whole(stores, file) for _ in range(2)] == [b"a-0.tar"] * 2
    assert stores.counters.bytes_fetched == stores.counters.cache_hit_bytes == 7


async def test_faults_are_retried_and_reported_without_secrets(make, root, hurry):
    memory, outcomes = fsspec.get_filesystem_class("memory"), []

    class Flaky(memory):
        @classmethod
        def _strip_protocol(cls, path):
            return memory._strip_protocol(path.rpartition("@")[2])

        def cat_file(self, path, start=None, end=None):
            outcome = outcomes.pop()
            if outcome == "fail":
                raise ConnectionError("the password SECRET was lost on http://h/x?sig=SIGNED")
            return super().cat_file(path, start, end - (outcome == "short"))

    fsspec.register_implementation("flaky", Flaky, clobber=True)
    stores = make(retries=2)
    (file,) = await opened(stores, root.replace("memory://", "flaky://me:SECRET@") + "/b/*.tar")
    outcomes += ["whole", "short", "fail"]
    assert await whole(stores, file) == b"b/c.tar"
    outcomes += ["fail"] * 3
    with pytest.raises(StorageError, match="ConnectionError: the password") as caught:
        await whole(stores, file)
    told = told_by(caught.value) + file.url + file.identity
    assert "SECRET" not in told and "SIGNED" not in told


async def test_a_call_that_never_ends_fails_and_holds_up_no_other(make, root, hurry):
    memory, released = fsspec.get_filesystem_class("memory"), threading.Event()

    class Stalls(memory):
        @classmethod
        def _strip_protocol(cls, path):
            return memory._strip_protocol(path.removeprefix("stalls://"))

        def cat_file(self, path, start=None, end=None):
            assert path.endswith("a-1.tar") or released.wait(60)
            return super().cat_file(path, start, end)

    fsspec.register_implementation("stalls", Stalls, clobber=True)
    stores = make(timeout=0.3, retries=1, connections=1)
    stalled, sound = await opened(stores, root.replace("memory", "stalls") + "/a-*.tar")
    with pytest.raises(StorageError, match="went silent, and 2 tries"):
        await whole(stores, stalled)
    assert await whole(stores, sound) == b"a-1.tar"
    released.set()


async def test_what_is_missing_is_named(make, monkeypatch):
    with pytest.raises(StorageError, match=r"cannot read nonesuch://.*Check the scheme"):
        await opened(make(), "nonesuch://b/a.tar")
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(StorageError, match="pip install fsspec"):
        await opened(make(), "nonesuch://b/a.tar")


def test_it_works_once_the_main_thread_has_ended():
    code = """
        import asyncio, threading, fsspec
        from streamloader.storage.files import read_all
        from streamloader.storage.settings import Storage
        from streamloader.storage.stores import Stores

        async def read():
            async with Stores(Storage(retries=0)) as stores:
                print(await read_all(await stores.open("memory://x.tar")))

        def train():
            threading.main_thread().join()
            asyncio.run(read())

        fsspec.filesystem("memory").pipe("x.tar", b"data")
        threading.Thread(target=train).start()
    """
    assert child.run(code, PYTHONSAFEPATH="1") == "b'data'\n"
