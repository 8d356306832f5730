"""Shards as people really make them."""

import bz2
import gzip
import io
import lzma
import os
import shutil
import subprocess
import sys
import tarfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import streamloader as sl
from rig.shards import tar_bytes
from streamloader.formats.archives import tar

MEMBERS = [(f"d/{n}.{e}", f"{n}{e}".encode() * 99) for n in range(5) for e in ("cls", "seg.png")]
SAMPLES = [
    {"__key__": f"d/{n}", **{e: f"{n}{e}".encode() * 99 for e in ("cls", "seg.png")}}
    for n in range(5)
]
both_modes = pytest.mark.parametrize("index", [True, False])


def read(path, index=None, **options):
    with sl.Loader(sl.shards(path, index=index), device="cpu", **options) as loader:
        return [without_places(sample) for sample in loader]


def without_places(sample):
    return {
        name: value for name, value in sample.items() if name not in ("__url__", "__local_path__")
    }


def by_webdataset(path):
    webdataset = pytest.importorskip("webdataset")
    return list(
        map(without_places, webdataset.WebDataset(str(path), shardshuffle=False, empty_check=False))
    )


def zstd(content):
    package = "compression" if sys.version_info >= (3, 14) else "backports"
    return pytest.importorskip(f"{package}.zstd").compress(content)


@pytest.fixture
def shard(tmp_path):
    def write(content, name="s.tar"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write


@both_modes
@pytest.mark.parametrize("format", ["v7", "ustar", "gnu", "oldgnu", "pax"])
def test_every_format_of_the_tar_program(tmp_path, format, index):
    if not shutil.which("tar") or b"GNU" not in subprocess.check_output(["tar", "--version"]):
        pytest.skip("needs GNU tar")
    (tmp_path / "d").mkdir()
    for name, content in MEMBERS:
        (tmp_path / name).write_bytes(content)
    subprocess.run(
        ["tar", f"--format={format}", "--sort=name", "-cf", "s.tar", "d"], cwd=tmp_path, check=True
    )
    assert read(tmp_path / "s.tar", index) == SAMPLES


parts = st.text("abAB-_ é漢", min_size=1, max_size=60).filter(lambda part: "__" not in part)
keys = st.tuples(st.sampled_from(["", "./", "a.b/", "x" * 120 + "/"]), parts).map("".join)
extensions = st.lists(
    st.sampled_from(["jpg", "CLS", "seg.PNG", "a.b.c", "é"]), min_size=1, unique=True
)


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    samples=st.dictionaries(keys, extensions, min_size=1, max_size=6),
    sizes=st.lists(st.sampled_from([0, 1, 511, 512, 513, 3000]), min_size=1),
    format=st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
)
def test_generated_archives_read_as_webdataset_reads_them(tmp_path_factory, samples, sizes, format):
    names = [f"{key}.{extension}" for key, some in samples.items() for extension in some]
    members = [(name, bytes([n]) * sizes[n % len(sizes)]) for n, name in enumerate(names)]
    path = tmp_path_factory.mktemp("generated") / "s.tar"
    path.write_bytes(tar_bytes([("README", b"?"), ("__meta__/a.b", b""), *members], format))
    assert read(path, True) == read(path, False) == by_webdataset(path)


@both_modes
def test_webdatasets_own_writer(tmp_path, index):
    with pytest.importorskip("webdataset").TarWriter(str(tmp_path / "s.tar")) as writer:
        for sample in SAMPLES:
            writer.write(sample)
    assert read(tmp_path / "s.tar", index) == SAMPLES


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("sample.tgz", 90, "10"),
        ("compressed.tar", 3, "compressed/0001"),
        ("mpdata.tar", 100, None),
        ("tendata.tar", 100, None),
    ],
)
def test_the_corpus_of_shards(corpus, name, count, first):
    samples = read(corpus / "webdataset" / name)
    assert len(samples) == count and first in (None, samples[0]["__key__"])
    assert samples == by_webdataset(corpus / "webdataset" / name)


@pytest.mark.parametrize("step", [512, 7777, 2**20])
def test_cpythons_test_archive_parses_as_tarfile_parses_it(corpus, step):
    content = (corpus / "tar/testtar.tar").read_bytes()
    scanner, members = tar.TarScanner(), []
    while scanner.position + scanner.needed <= len(content):
        at = scanner.position
        members += scanner.scan(content[at : at + max(step, scanner.needed)], at)
    scanner.finish(len(content), content[scanner.position :])
    with tarfile.open(corpus / "tar/testtar.tar", encoding="utf-8") as archive:
        for ours, theirs in zip(members, archive.getmembers(), strict=True):
            assert ours.name.rstrip(b"/") == os.fsencode(theirs.name)
            assert (ours.kind == tar.SPARSE) == theirs.issparse()
            if theirs.issparse():
                stored = content[ours.start : ours.offset + ours.size]
                assert tar.sparse_content(stored) == archive.extractfile(theirs).read()
            assert (ours.kind == tar.HARD_LINK) == theirs.islnk()
            if theirs.isfile() and not theirs.issparse():
                assert (ours.kind, ours.offset, ours.size) == (
                    tar.FILE,
                    theirs.offset_data,
                    theirs.size,
                )


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd])
@pytest.mark.parametrize("name", ["s.tar", "s.tar.gz", "s.bin"])
def test_compression_is_told_by_content_and_may_have_several_members(shard, compress, name):
    content = tar_bytes(MEMBERS)
    path = shard(compress(content[:3000]) + compress(content[3000:]) + bytes(100), name)
    assert read(path) == SAMPLES
    with pytest.raises(sl.DataError, match="is compressed"):
        read(path, index=True)


@pytest.mark.parametrize(("bits", "is_read"), [(28, True), (31, True), (32, False)])
def test_zstd_with_a_long_window(shard, bits, is_read):
    content = tar_bytes(MEMBERS)
    frame = b"\x28\xb5\x2f\xfd\0" + bytes([(bits - 10) << 3])  # no size, so the window counts
    path = shard(frame + (len(content) << 3 | 1).to_bytes(3, "little") + content, "s.tar.zst")
    if is_read:
        assert read(path) == SAMPLES
    else:
        with pytest.raises(sl.DataError, match="window takes more than the limit of 2 GiB"):
            read(path)


@pytest.mark.parametrize("kind", [0x50, 0x5E])
def test_zstd_frames_that_are_to_be_skipped(shard, kind):
    skipped = bytes([kind]) + b"\x2a\x4d\x18\4\0\0\0note"
    assert read(shard(skipped + zstd(tar_bytes(MEMBERS)) + skipped, "s.tar.zst")) == SAMPLES


def test_a_plain_tar_with_a_compressed_name(shard):
    assert read(shard(tar_bytes(MEMBERS), "s.tgz")) == SAMPLES


@both_modes
def test_concatenated_tars_and_equal_keys(shard, index):
    path = shard(tar_bytes(MEMBERS) + tar_bytes(MEMBERS[:4]))
    assert (
        read([path, shard(tar_bytes(MEMBERS[2:4]), "t.tar")], index)
        == SAMPLES + SAMPLES[:2] + SAMPLES[1:2]
    )


@both_modes
def test_macos_clutter_is_ignored_at_any_depth(shard, index, caplog):
    members = [(".DS_Store", b"x"), ("__MACOSX/d/0.cls", b"x")]
    for name, content in MEMBERS:
        members += [(name.replace("/", "/._"), b"x"), (name, content), ("d/.DS_Store", b"x")]
        members += [("./d/__MACOSX/e/9.cls", b"x")]
    assert read(shard(tar_bytes(members)), index) == SAMPLES and not caplog.text


@both_modes
def test_members_of_no_sample_are_mentioned(shard, index, caplog):
    assert read(shard(tar_bytes([("LICENSE", b"x"), *MEMBERS])), index) == SAMPLES
    assert "'LICENSE' (no extension)" in caplog.text


@both_modes
def test_members_that_lie_apart_are_joined(shard, index):
    assert read(shard(tar_bytes(MEMBERS[::2] + MEMBERS[1::2])), index) == SAMPLES


def test_hard_links(shard):
    out = io.BytesIO(tar_bytes(MEMBERS[:3]))
    with tarfile.open(fileobj=out, mode="a") as archive:
        link = tarfile.TarInfo("d/1.seg.png")
        link.type, link.linkname = tarfile.LNKTYPE, "d/0.seg.png"
        archive.addfile(link)
    path = shard(out.getvalue())
    expected = [SAMPLES[0], SAMPLES[1] | {"seg.png": SAMPLES[0]["seg.png"]}]
    assert read(path) == expected
    assert read(path, index=False) == expected
    assert read(shard(gzip.compress(out.getvalue()), "s.tgz")) == expected


@both_modes
def test_a_member_that_is_itself_a_tar_stays_one_member(shard, index):
    inner = tar_bytes(MEMBERS)
    assert read(shard(tar_bytes([("a.tar", inner)])), index) == [{"__key__": "a", "tar": inner}]


@both_modes
def test_a_typed_label(shard, index):
    texts = [b"7\n", b"\xef\xbb\xbf7\r\n", b"\r\n 7 \r\n\r\n", "7\r\n".encode("utf-16"), b"007"]
    path = shard(tar_bytes((f"a {n}.cls", text) for n, text in enumerate(texts)))
    assert [sample["y"] for sample in read(path, index, fields={"y": sl.Int("cls")})] == [7] * 5
