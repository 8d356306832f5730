"""What GCS and Azure document, through the real gcsfs and adlfs."""

import asyncio

import pytest
from cli.running import run

import streamloader as sl
from rig import child
from rig.clouds import Azure, Cloud, Gcs
from rig.shards import write_shards
from storage.reading import fetched, found, opened, whole
from streamloader.storage.errors import ForbiddenError, MissingError, StorageError

fsspec = pytest.importorskip("fsspec")

pytestmark = pytest.mark.usefixtures("hurry")

NAMES = [*(f"d/a-{number}.tar" for number in range(5)), "d/b é.tar", "d/e/c.tar"]


@pytest.fixture(params=[(Gcs, "gcsfs"), (Azure, "adlfs")], ids=["gcs", "azure"])
def cloud(request, monkeypatch):
    handler, package = request.param
    with Cloud(handler) as cloud:
        cloud.handler, cloud.root = handler, handler.root.format("train")
        for name, value in handler.variables(cloud.url).items():
            monkeypatch.setenv(name, value)
        for kind in ("gs", "gcs"):
            monkeypatch.setitem(fsspec.config.conf, kind, {"token": "anon"})
        pytest.importorskip(package)
        fsspec.get_filesystem_class(cloud.root.partition(":")[0]).clear_instance_cache()
        for name in NAMES:
            cloud.put(f"train/{name}", name.encode())
        yield cloud


async def test_a_read_is_one_request(make, cloud):
    (file,) = await opened(stores := make(), f"{cloud.root}/d/b é.tar")
    assert await fetched(stores, [(file, 0, 3), (file, 6, 4)]) == [b"d/b", b".tar"]
    assert cloud.requests == ["describe", "read", "read"]


@pytest.mark.parametrize("name", ["a-0.tar", "*0.tar"])
@pytest.mark.parametrize("new", [b"D/A-0.TAR", b"d"])
async def test_a_replaced_object_is_an_error(make, cloud, name, new):
    (file,) = await opened(stores := make(), f"{cloud.root}/d/{name}")
    assert await whole(stores, file) == b"d/a-0.tar"
    cloud.put("train/d/a-0.tar", new)
    with pytest.raises(StorageError, match="changed while"):
        await fetched(stores, [(file, 2, 3)])


@pytest.mark.parametrize(
    "name", ["a#1.tar", "a::b.tar", "a%23.tar", "a?b.tar", "a?k=v.tar", "a#1/b.tar"]
)
async def test_no_character_in_a_name_leads_to_another_object(make, cloud, name):
    cloud.put("train/odd/a", b"another")
    cloud.put(f"train/odd/{name}", b"the one")
    (file,) = await opened(stores := make(), f"{cloud.root}/odd/")
    assert await whole(stores, file) == b"the one"
    assert await whole(stores, await stores.open(file.given_url)) == b"the one"


async def test_a_listing_has_no_more_than_its_glob_can_match(make, cloud):
    for number in range(9):
        cloud.put(f"train/d/raw/{number}.jpg", b"x")
    stores = make()
    for pattern, names, listed in [
        ("d/a-*.tar", NAMES[:5], NAMES[:5]),
        ("d/*", NAMES[:6], [*NAMES[:6], "d/e/", "d/raw/"]),
        ("d/e", NAMES[6:], NAMES[6:]),
    ]:
        cloud.listed.clear()
        assert await found(stores, f"{cloud.root}/{pattern}") == [
            f"{cloud.root}/{n}" for n in names
        ]
        assert cloud.listed == listed
    cloud.requests.clear()
    assert len(await found(stores, cloud.root + "/")) == 7 and set(cloud.requests) == {"list"}
    for pattern in ("z.tar", "z*.tar", "z"):
        with pytest.raises(MissingError):
            await found(stores, f"{cloud.root}/{pattern}")


async def test_what_stands_for_a_folder_is_no_file(make, cloud):
    cloud.put("train/d/e" + "/" * (cloud.handler is Gcs), b"")
    assert await found(make(), f"{cloud.root}/d/e") == [f"{cloud.root}/d/e/c.tar"]
    assert len(await found(make(), f"{cloud.root}/d/**")) == 7


@pytest.mark.parametrize("status", [400, 401, 403])
async def test_a_refusal_is_no_outage(make, cloud, status):
    (file,) = await opened(stores := make(), f"{cloud.root}/d/a-0.tar")
    cloud.fault = lambda kind, name: status
    for work in (whole(stores, file), found(stores, cloud.root + "/")):
        with pytest.raises(StorageError, match=r"(refused|cannot be used) \(.*No") as caught:
            await work
        assert isinstance(caught.value, ForbiddenError) == (status != 400)
    assert cloud.requests == ["describe", "read", "list"]


async def test_a_silent_server_is_hung_up_on_and_asked_again(make, cloud):
    await opened(make(), f"{cloud.root}/d/a-0.tar")  # the library's own start is slow
    (file,) = await opened(stores := make(timeout=0.5, connections=1), f"{cloud.root}/d/a-0.tar")
    faults = ["stall", "stall"]
    cloud.fault = lambda kind, name: faults and faults.pop()
    assert await whole(stores, file) == b"d/a-0.tar"
    while cloud.requests.count("hung up") < 2:
        await asyncio.sleep(0.01)


def test_indexed_shards_of_one_name_in_two_buckets_stay_apart(cloud, tmp_path):
    for bucket, count in (("train", 3), ("val", 2)):
        (folder := tmp_path / bucket).mkdir()
        write_shards(folder, [count])
        run("index", folder)
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            cloud.put(str(path.relative_to(tmp_path)), path.read_bytes())
    cloud.fault = lambda kind, name: kind == "list" and 403
    urls = [cloud.handler.root.format(bucket) + "/shard-0000.tar" for bucket in ("train", "val")]
    with sl.Loader(sl.shards(urls), device="cpu") as loader:
        assert [sample["__url__"] for sample in loader] == [urls[0]] * 3 + [urls[1]] * 2


def test_it_works_once_the_main_thread_has_ended(cloud, tmp_path):
    (path,) = write_shards(tmp_path, [3])
    cloud.put("train/x.tar", (tmp_path / path).read_bytes())
    code = """
        import sys, threading
        import streamloader as sl

        def train():
            threading.main_thread().join()
            print(len(list(sl.Loader(sl.shards(sys.argv[1]), device="cpu"))))

        threading.Thread(target=train).start()
    """
    by_name = cloud.handler.variables(cloud.url.replace("127.0.0.1", "localhost"))
    assert child.run(code, f"{cloud.root}/x.tar", **by_name) == "3\n"
