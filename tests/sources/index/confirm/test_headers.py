"""Samples are held against their own headers, whatever the index and however they are read."""

import io
import os
import random
import shutil
import tarfile
from pathlib import Path

import pytest

import streamloader as sl
from rig.gnu_tar import gnu_tar
from rig.indexes import dali_index, store_index
from rig.reading import epoch, labelled, saved
from rig.shards import payload, tar_bytes
from streamloader.formats import index
from streamloader.sources.index import scan
from streamloader.sources.index.confirm import headers, rescans

FIELDS = {"label": sl.Bytes("cls"), "text": sl.Bytes("txt")}
COUNT = 100


@pytest.fixture(params=["C", "numpy"])
def checker(request, monkeypatch):
    if request.param == "C" and not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    monkeypatch.setattr(headers, "IS_COMPILED", request.param == "C")


@pytest.fixture
def rescanned(monkeypatch):
    """The shards that are scanned because their headers and their index disagree."""
    urls = []

    async def noting(shard, advance):
        urls.append(shard.url)
        return await scan.scan(shard, advance)

    monkeypatch.setattr(rescans, "scan", noting)
    return urls


@pytest.fixture(params=["mapped", "read", "remote", "disk cache"])
def place(request, tmp_path):
    """Puts bytes in a shard, and gives its URL and the loader's options."""

    def put(content):
        if request.param in ("mapped", "read"):
            (tmp_path / "a.tar").write_bytes(content)
            return str(tmp_path / "a.tar"), {"storage": sl.Storage(mmap=request.param == "mapped")}
        cache = {"cache_dir": tmp_path / "cache"} if request.param == "disk cache" else {}
        url = request.getfixturevalue("bucket").put("a.tar", content)
        return url, {"storage": sl.Storage(**cache)}

    return put


def members(prefix="", size=20):
    return {
        f"{prefix}{n:03}.{extension}": content
        for n in range(COUNT)
        for extension, content in (("cls", b"%d" % (n % 10)), ("txt", b"%03d" % n * size))
    }


def delivered(data, into=None, **options):
    """Each valid member by its name."""
    into = {} if into is None else into
    with labelled(data, fields=FIELDS, **options) as loader:
        for batch in loader:
            for row in batch["__valid__"].nonzero()[0]:
                into[batch["__key__"][row] + ".cls"] = bytes(batch["label"][row])
                into[batch["__key__"][row] + ".txt"] = bytes(batch["text"][row])
    return into


CHANGES = {
    "longer": lambda old: old | {"050.cls": b"17"},
    "emptied": lambda old: old | {"050.cls": b"", "050.txt": b"x" * 600},
    "renamed": lambda old: {name.replace("050.", "0x0."): old[name] for name in old},
    "swapped": lambda old: {
        name: old[name] for name in sorted(old, key=lambda name: name.replace("050.cls", "050.z"))
    },
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_shard_packed_again_at_its_size_gives_no_wrong_bytes(place, change):
    old, new = tar_bytes(members().items()), CHANGES[change](members())
    store_index(place(old)[0])
    assert len(tar_bytes(new.items())) == len(old)
    url, options = place(tar_bytes(new.items()))
    for shuffle in (False, True, "full"):
        with pytest.raises(sl.DataError, match=r"a\.tar is not the shard .* headers differ"):
            delivered(url, got := {}, shuffle=shuffle, on_error="skip", **options)
        assert got.items() <= new.items()
    assert [store_index(url).scanned for _ in range(2)] == [1, 0]
    assert delivered(url, **options) == new


@pytest.mark.parametrize("lost", [range(20, 50), range(30), range(70, COUNT)], ids=str)
def test_zeros_in_the_middle_or_at_an_end_are_damage(place, lost):
    content = bytearray(tar_bytes(members().items()))
    store_index(place(bytes(content))[0])
    content[lost.start * 2048 : lost.stop * 2048] = bytes(30 * 2048)
    url, options = place(bytes(content))
    with pytest.raises(sl.DataError, match=rf"'{lost[0]:03}': .* is lost, as the shard has zeros"):
        delivered(url, **options)
    for _ in range(2):  # the second comes from the disk cache
        got = delivered(url, on_error="skip", **options)
        assert got == {name: v for name, v in members().items() if int(name[:3]) not in lost}


@pytest.mark.parametrize("seed", range(12))
def test_zeros_that_reach_any_header_spoil_no_sample(tmp_path, checker, seed):
    rng, right = random.Random(seed), members(size=700)
    (path := tmp_path / "a.tar").write_bytes(content := tar_bytes(right.items()))
    store_index(path)
    start, length = rng.randrange(5000, len(content) - 40_000), rng.randrange(3000, 20_000)
    path.write_bytes(content[:start] + bytes(length) + content[start + length :])
    got = delivered(path, on_error="skip", shuffle=seed % 2 == 0)
    assert got.items() < right.items() and len(got) >= len(right) - 2 * (length // 4096 + 2)


@pytest.mark.parametrize("prefix", ["", "é/", "deep/" * 19 + "a", "deep/" * 40, "long" * 300])
@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_names_of_every_form_are_confirmed_with_no_scan(tmp_path, checker, rescanned, form, prefix):
    if form == tarfile.USTAR_FORMAT and len(prefix) > 255:
        prefix = "v1.2/"
    right = members(prefix) | {f"{prefix}007.txt": b""}
    written = [(name.replace("3.txt", "3.TXT"), content) for name, content in right.items()]
    (path := tmp_path / "a.tar").write_bytes(tar_bytes(written, form))
    store_index(path)
    for mmap in (True, False):
        assert delivered(path, shuffle="full", storage=sl.Storage(mmap=mmap)) == right
    assert not rescanned
    path.write_bytes(tar_bytes([(n.replace("050.", "0x0."), v) for n, v in written], form))
    with pytest.raises(sl.DataError, match="headers differ"):
        delivered(path)


def test_members_that_really_end_in_zeros_pass(tmp_path, checker):
    right = members() | {"049.txt": b"abc", "049.cls": bytes(512)}
    halves = sorted(right.items(), key=lambda pair: (pair[0][:3], pair[0].endswith("cls")))
    (tmp_path / "a.tar").write_bytes(tar_bytes(halves[:100]) + tar_bytes(halves[100:]))
    assert delivered(tmp_path) == right


@pytest.mark.parametrize("version", ["v1.1", "v1.2"])
def test_dalis_index_is_held_against_the_headers(tmp_path, checker, rescanned, version):
    (path := tmp_path / "a.tar").write_bytes(tar_bytes(members().items()))
    (idx := tmp_path / "a.idx").write_bytes(dali_index(path, version))
    assert [*delivered(sl.shards(path, index=[idx])).values()] == [*members().values()]
    assert not rescanned
    path.write_bytes(tar_bytes(CHANGES["longer"](members()).items()))
    with pytest.raises(sl.DataError, match=r"a\.idx does not describe"):
        delivered(sl.shards(path, index=[idx]))


def test_a_copy_in_place_that_keeps_the_date_is_indexed_again(tmp_path):
    (path := tmp_path / "a.tar").write_bytes(tar_bytes(members().items()))
    before = path.stat()
    assert delivered(path) == members()
    store_index(path, str(tmp_path / "index"))
    path.write_bytes(tar_bytes((new := CHANGES["longer"](members())).items()))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert delivered(path) == new
    assert store_index(path, str(tmp_path / "index")).scanned == 1


def test_a_wrong_cached_index_is_refused_and_then_replaced(tmp_path, cache_home):
    (path := tmp_path / "a.tar").write_bytes(tar_bytes(members().items()))
    delivered(path)
    (cached,) = cache_home.rglob("*.slidx")
    old = cached.read_bytes()
    path.write_bytes(tar_bytes((new := CHANGES["longer"](members())).items()))
    delivered(path)
    (cached,) = cache_home.rglob("*.slidx")
    cached.write_bytes(old)
    with pytest.raises(sl.DataError, match="has changed since it was indexed"):
        delivered(path)
    assert delivered(path) == new


def test_members_added_in_the_padding_are_noticed(tmp_path):
    (path := tmp_path / "a.tar").write_bytes(tar_bytes([("a.txt", payload(0, 10_000))]))
    store_index(path)
    with tarfile.open(path, "a") as archive:
        archive.addfile(tarfile.TarInfo("b.txt"), io.BytesIO())
    with pytest.raises(sl.DataError, match="members have been added"):
        epoch(path, fields=None)


def linked_and_sparse(folder, form, target=3, hole=8192):
    """A shard whose labels are hard links, and whose texts have holes. Gives it and its files."""
    (files := folder / f"{target}-{hole}").mkdir()
    for n in range(30):
        if n < 10:
            (files / f"{n:03}.cls").write_bytes(b"%d" % n)
        else:
            os.link(files / f"{target if n == 15 else n % 10:03}.cls", files / f"{n:03}.cls")
        with (files / f"{n:03}.txt").open("wb") as file:
            file.truncate(40_000)
            file.seek(hole if n == 15 else 8192)
            file.write(payload(n, 100))
    names = sorted(os.listdir(files), key=lambda name: (name[:3], name.endswith("cls")))
    fixed = "--pax-option=delete=?time,exthdr.name=x" * (form == "pax")
    gnu_tar(files, f"--format={form} {fixed} --mtime=@0 -S -cf ../made {' '.join(names)}")
    if len(content := (folder / "made").read_bytes()) > 30 * 40_000:
        pytest.skip("needs a file system with holes")
    return content, {name: (files / name).read_bytes() for name in names}


@pytest.mark.parametrize("form", ["gnu", "pax"])
def test_hard_links_and_sparse_members_are_confirmed_with_no_scan(tmp_path, place, rescanned, form):
    content, right = linked_and_sparse(tmp_path, form)
    url, options = place(content)
    store_index(url)
    for shuffle in (False, True, "full"):
        assert delivered(url, shuffle=shuffle, **options) == right
    assert not rescanned


def test_a_link_that_leads_elsewhere_now_is_noticed(tmp_path, place, checker):
    store_index(place(linked_and_sparse(tmp_path, "gnu")[0])[0])
    url, options = place(linked_and_sparse(tmp_path, "gnu", target=4)[0])
    with pytest.raises(sl.DataError, match="headers differ"):
        delivered(url, **options)


def test_holes_are_where_the_shard_has_them_now(tmp_path, place):
    store_index(place(linked_and_sparse(tmp_path, "gnu")[0])[0])
    content, right = linked_and_sparse(tmp_path, "gnu", hole=16384)
    url, options = place(content)
    assert delivered(url, **options) == right


def test_a_link_to_a_sparse_member_is_filled_too(tmp_path):
    with (tmp_path / "0.txt").open("wb") as file:
        file.seek(50_000)
        file.write(b"end")
    os.link(tmp_path / "0.txt", tmp_path / "1.txt")
    gnu_tar(tmp_path, "-S -cf a.tar 0.txt 1.txt")
    samples = epoch(tmp_path / "a.tar", fields=None, batch_size=None)
    assert [sample["txt"] for sample in samples] == [bytes(50_000) + b"end"] * 2


STORED = Path(__file__).parents[3] / "stored/indirect"


def test_an_index_of_version_1_with_hard_links_serves_as_before(caplog):
    data = sl.shards(STORED / "links.tar", index=STORED / "index-v1")
    with labelled(data, batch_size=2) as loader:
        assert next(iter(loader))["label"].tolist() == [7, 8]
        state = saved(loader)
    assert "does not mark its hard links" in caplog.text
    with labelled(STORED / "links.tar", batch_size=2) as loader:
        loader.load_state_dict(state)
        assert next(iter(loader))["label"].tolist() == [7, 8]


def test_an_index_of_version_2_still_means_the_same(rescanned, cache_home):
    samples = epoch(STORED, fields=None, batch_size=None)
    assert [s["cls"] for s in samples] == [b"7", b"8", b"7", b"8", b"9"]
    assert samples[-1]["bin"] == bytes(50_000) + b"end"
    assert not rescanned and not list(cache_home.rglob("*.slidx"))
    heads = [path.read_bytes() for path in STORED.glob("streamloader-index/*.slidx")]
    assert [index.decode_summary(head).version for head in heads] == [2, 2]


@pytest.mark.parametrize("form", ["gnu", "posix"])
def test_appended_tars_of_sparse_members_read_as_their_clean_twin(tmp_path, place, form):
    for n in range(6):
        (tmp_path / f"{n}.cls").write_bytes(b"%d" % n)
        with open(tmp_path / f"{n}.txt", "wb") as file:
            for part in range(n):
                file.seek(part * 20_000)
                file.write(payload(n, 700))
    names = [f"{n}.{extension}" for n in range(6) for extension in ("txt", "cls")]
    gnu_tar(tmp_path, "-cf clean.tar " + " ".join(names))
    for number in range(4):  # every second joint is inside a sample
        some = " ".join(names[3 * number : 3 * number + 3])
        gnu_tar(tmp_path, f"--format={form} -Scf {number}.tar {some}")
    gnu_tar(tmp_path, *(f"-Af 0.tar {number}.tar" for number in (1, 2, 3)))
    url, options = place((tmp_path / "0.tar").read_bytes())
    for rank in range(2):
        order = {"shuffle": "full", "rank": rank, "world_size": 2}
        expected = delivered(tmp_path / "clean.tar", **order)
        assert [*delivered(url, **order, **options).items()] == [*expected.items()]
        store_index(url)
