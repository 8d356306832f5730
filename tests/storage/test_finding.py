"""Which files a name stands for, on disk and in S3 alike."""

import pytest

from streamloader.storage.errors import MissingError
from streamloader.storage.remote.s3 import store

from .reading import found, opened, whole

NAMES = ["a-0.tar", "a-1.tar", "a-2.tar", "b/c.tar", "b/d/e.TAR", "b/._c.tar", "b/notes.txt"]
NAMES += ["__MACOSX/a-0.tar", "b/.git/x.tar", "b/d/__MACOSX/e.tar", "lost+found/1.tar"]


@pytest.fixture(params=["path", "file", "s3"])
def root(request, tmp_path):
    """What the user writes, and what the URLs of its files then start with."""
    if request.param == "s3":
        bucket = request.getfixturevalue("bucket")
        for name in NAMES:
            bucket.put(name, name.encode())
        return bucket.url, bucket.url
    for name in NAMES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    return tmp_path.as_uri() if request.param == "file" else str(tmp_path), str(tmp_path)


async def test_every_way_of_naming_files(make, root):
    stores = make()
    for pattern, names in {
        "@/a-1.tar": ["a-1.tar"],
        "@/a-{2..0}.tar": ["a-2.tar", "a-1.tar", "a-0.tar"],
        "@/a-2.tar::@/b/c.tar::@/a-2.tar": ["a-2.tar", "b/c.tar", "a-2.tar"],
        "@/*.tar": NAMES[:3],
        "@/a-[!1].tar": ["a-0.tar", "a-2.tar"],
        "@/?/*.tar": ["b/c.tar"],
        "@/**/*.tar": NAMES[:4],
        "@/b": NAMES[3:5],
        "@/b/": NAMES[3:5],
        "@": NAMES[:5],
        "@/b/notes.txt": ["b/notes.txt"],
        "@/b/.git": ["b/.git/x.tar"],
    }.items():
        files = await opened(stores, pattern.replace("@", root[0]))
        assert [file.url for file in files] == [f"{root[1]}/{name}" for name in names], pattern
        assert [await whole(stores, file) for file in files] == [name.encode() for name in names]


async def test_a_name_that_finds_nothing_is_an_error(make, root):
    stores = make()
    for name, words in [("z.tar", "not exist"), ("z*.tar", "matches no"), ("z", "not a file")]:
        with pytest.raises(MissingError, match=words):
            await opened(stores, f"{root[0]}/{name}")
    assert await stores.open_if_there(f"{root[1]}/z.json") is None


async def test_what_is_written_can_be_read(make, root):
    stores = make()
    await stores.write(f"{root[1]}/new/x.idx", b"index")
    assert await whole(stores, await stores.open(f"{root[1]}/new/x.idx")) == b"index"


async def test_disk_and_s3_mix_in_the_order_given(make, bucket, tmp_path):
    (tmp_path / "x.tar").write_bytes(b"x")
    remote = bucket.put("y.tar", b"y")
    assert await found(make(), [remote, [tmp_path]]) == [remote, str(tmp_path / "x.tar")]


async def test_awkward_keys_are_listed_and_read(make, bucket):
    keys = sorted(["a b.tar", "a+b.tar", "a%2Fb.tar", "é?#&=.tar", "x[1].tar", "t:~'(x).tar"])
    urls = [bucket.put(key, key.encode()) for key in keys]
    stores = make()
    for names in (bucket.url, urls):
        files = await opened(stores, names)
        assert [await whole(stores, file) for file in files] == [key.encode() for key in keys]


async def test_a_listing_follows_its_pages(make, bucket, proxy, monkeypatch):
    monkeypatch.setattr(store, "_PAGE_KEYS", 4)
    urls = [bucket.put(f"p/{number:02d}.tar", b"x") for number in range(10)]
    assert await found(make(), f"{bucket.url}/p/") == urls
    assert len(proxy.requests) == 3


async def test_many_neighbours_are_described_by_one_listing(make, bucket, proxy):
    for number in range(20):
        bucket.put(f"{number:02d}.tar", bytes(number))
    files = await opened(make(), bucket.url + "/{00..19}.tar")
    assert [file.size for file in files] == list(range(20))
    assert len(proxy.requests) == 1
    with pytest.raises(MissingError, match=r"20\.tar does not exist"):
        await opened(make(), bucket.url + "/{00..20}.tar")


async def test_links_to_folders_are_followed_but_not_in_circles(make, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "set").mkdir()
    (tmp_path / "real/x.tar").write_bytes(b"x")
    (tmp_path / "set/link").symlink_to(tmp_path / "real")
    (tmp_path / "set/loop").symlink_to(tmp_path / "set")
    assert await found(make(), tmp_path / "set") == [str(tmp_path / "set/link/x.tar")]


async def test_a_folder_with_wildcards_in_its_name_is_itself(make, root, tmp_path, monkeypatch):
    stores = make()
    for name in ("run[1]/x/a.tar", "run1/x/a.tar", "run1/x/b.tar", "run[2]/x.txt", "run2/a.tar"):
        await stores.write(f"{root[1]}/{name}", b"x")
    for pattern in ("run[1]", "run[1]/x/a.tar", "run[1]/*/*.tar", "run[1]/x/[ab].tar"):
        assert await found(stores, f"{root[0]}/{pattern}") == [f"{root[1]}/run[1]/x/a.tar"]
    assert await found(stores, f"{root[0]}/run[23]/*.tar") == [f"{root[1]}/run2/a.tar"]
    for pattern in ("run[1]/x/b.tar", "run[2]", "run[2]/*.tar"):
        with pytest.raises(MissingError):
            await found(stores, f"{root[0]}/{pattern}")
    if root[0] == str(tmp_path):
        monkeypatch.chdir(tmp_path / "run[1]/x")
        assert await found(stores, "*.tar") == [f"{tmp_path}/run[1]/x/a.tar"]
