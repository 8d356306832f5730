"""Damage is a DataError that names the shard, the place and the cause; or a counted skip."""

import contextlib
import gzip
import io
import lzma
import tarfile
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamloader as sl
from rig.reading import epoch, labelled, labels, valid_labels
from rig.shards import numbered, tar_bytes
from streamloader.formats import counts, dali, index, manifest
from streamloader.formats.archives import tar
from streamloader.formats.archives.compression import CompressionError, Decompressor
from streamloader.formats.archives.grouping import Sample
from streamloader.formats.archives.tar_stream import TarStream

MEMBERS = [member for n in range(20) for member in numbered(n, 700)]
WHOLE = tar_bytes(MEMBERS)
SAMPLE = 2560  # bytes
both_modes = pytest.mark.parametrize("index", [True, False])


def header(name, size=0, **fields):
    info = tarfile.TarInfo(name)
    info.size = size
    for field, value in fields.items():
        setattr(info, field, value)
    return info.tobuf(tarfile.GNU_FORMAT)


def inserted(content):
    return WHOLE[: 10 * SAMPLE] + content + WHOLE[10 * SAMPLE : 20 * SAMPLE + 1024]


# The content, what the error says, and the samples that can still be read.
DAMAGE = {
    "cut between samples": (
        WHOLE[: 10 * SAMPLE],
        "ends after '000009.cls' at byte 25,600",
        range(9),
    ),
    "cut between members": (WHOLE[: 10 * SAMPLE + 1536], "ends after '000010.bin'", range(10)),
    "cut in a header": (
        WHOLE[: 10 * SAMPLE + 100],
        "at byte 25,700: the file is cut short",
        range(9),
    ),
    "cut in data": (
        WHOLE[: 10 * SAMPLE + 600],
        "ends inside '000010.bin' at byte 26,200",
        range(10),
    ),
    "checksum": (inserted(b"x" + header("a.b")[1:]), "wrong checksum at byte 25,600", range(9)),
    "zero tail": (
        WHOLE[: 10 * SAMPLE + 600].ljust(len(WHOLE), b"\0"),
        "zeros in place of data",
        range(10),
    ),
    "zero hole": (inserted(bytes(512)), "zeros in place of data from byte 25,600", range(9)),
    "empty": (b"", "is an empty file", ()),
    "all zeros": (bytes(len(WHOLE)), "has nothing but zeros", ()),
    "html": (b"\n<!DOCTYPE html>" + b" " * 900, "an HTML or XML page", ()),
    "lzma": (lzma.compress(WHOLE, lzma.FORMAT_ALONE, preset=0), "pipe:lzma -dc FILE", ()),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer", ()),
    "repeat": (
        inserted(header("000009.cls")),
        "repeats '000009.cls' at byte 25,600",
        {*range(20)} - {9},
    ),
    "sparse map": (
        inserted(header("s.cls", 1, type=b"S")),
        "sparse map that does not fit its member at byte 25,600",
        range(9),
    ),
    "dangling": (
        inserted(header("s.cls", type=b"1", linkname="x.y")),
        "hard link to 'x.y'",
        range(20),
    ),
    "huge member": (inserted(header("a.b", 2**50)), "over the limit of 1 TiB", range(9)),
    "huge header": (
        inserted(header("a", 2**30, type=b"x")),
        "extended header of 1,073,741,824",
        range(9),
    ),
    "huge name": (inserted(header("a" * 5000 + ".b")), "over 4,096 bytes", range(9)),
}


@both_modes
@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_an_error_or_a_counted_skip(tmp_path, kind, index, caplog):
    content, message, readable = DAMAGE[kind]
    (tmp_path / "a.tar").write_bytes(content)
    (tmp_path / "b.tar").write_bytes(tar_bytes(numbered(99)))
    data = sl.shards(tmp_path, index=index)
    with pytest.raises(sl.DataError, match=rf"a\.tar .*{message}"):
        epoch(data)
    with labelled(data, on_error="skip") as loader:
        assert valid_labels(loader) == [*readable, 99]
        assert loader.stats()["skipped"] == 1
    assert message in caplog.text


def parse(content, step=2**20):
    stream = TarStream(0, 0, lambda row: True, lambda extension: True)
    samples = [
        s for at in range(0, len(content), step) for s in stream.feed(content[at : at + step])
    ]
    return [
        (s.key, {e: b"".join(p) for e, p in s.contents.items()}, s.fault)
        for s in [*samples, *stream.finish()]
    ]


def test_a_cut_anywhere_is_noticed():
    content = tar_bytes([("é.a", b"x" * 600), ("b.b", b""), ("b.c", bytes(700))])
    end = 1024 + 512 + 1024 + 512 + 512 + 1024
    for length in range(end + 512):
        with pytest.raises(tar.TarError):
            parse(content[:length])


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress])
def test_damaged_compressed_shards(tmp_path, compress):
    packed = compress(WHOLE)
    for content, message in [
        (packed[:-4], "the file is cut short"),
        (packed[: len(packed) // 2], "the file is cut short"),
        (packed[:-6] + b"xx" + packed[-4:], "has damaged"),
        (packed + b"trailing nonsense", "has damaged"),
        (gzip.compress(packed), "compressed twice"),
    ]:
        (tmp_path / "a.tgz").write_bytes(content)
        with pytest.raises(sl.DataError, match=rf"a\.tgz .*{message}"):
            epoch(tmp_path)
    (tmp_path / "a.tgz").write_bytes(packed[: len(packed) // 2])
    assert valid_labels(epoch(tmp_path, on_error="skip"))[:7] == list(range(7))


@pytest.mark.parametrize(
    ("start", "message"),
    [(header("a.cls", 2**35), "over the limit of 4 GiB"), (WHOLE[:SAMPLE], "zeros")],
)
def test_a_decompression_bomb_is_refused_early_and_in_little_memory(tmp_path, start, message):
    (tmp_path / "a.tgz").write_bytes(gzip.compress(start) + gzip.compress(bytes(2**24)) * 3000)
    tracemalloc.start()
    try:
        with pytest.raises(sl.DataError, match=message):
            epoch(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


def test_an_indexed_sample_too_large_to_hold_is_refused(tmp_path):
    with (tmp_path / "a.tar").open("wb") as out:
        out.write(header("a.cls", 1) + b"7".ljust(512, b"\0") + header("a.mp4", 2**33))
        out.truncate(out.tell() + 2**33 + 1024)
    assert labels(epoch(tmp_path, batch_size=1)) == [[7]]
    with pytest.raises((sl.DataError, ValueError), match=r"over the limit of 4 GiB|Raise memory"):
        epoch(tmp_path, fields=None, batch_size=1)


@both_modes
def test_a_missing_fields_error_lists_those_present(tmp_path, index):
    (tmp_path / "a.tar").write_bytes(WHOLE)
    with pytest.raises(
        sl.DataError, match=r"a\.tar, sample '000000': it has no 'jpg;png'.* 'bin', 'cls'"
    ):
        epoch(sl.shards(tmp_path, index=index), fields={"x": sl.Image("jpg;png")})


@both_modes
def test_a_count_keeps_ranks_level_over_a_damaged_shard(tmp_path, index):
    (tmp_path / "a.tar").write_bytes(WHOLE[: 10 * SAMPLE + 600])
    data = sl.shards(tmp_path, index=index, counts={"a.tar": 20})
    ranks = [epoch(data, on_error="skip", rank=rank, world_size=3) for rank in range(3)]
    assert len(set(map(len, ranks))) == 1
    assert sorted(n for batches in ranks for n in valid_labels(batches)) == list(range(10))


@st.composite
def mutated(draw, content, repair_checksums=False):
    content = bytearray(content)
    for _ in range(draw(st.integers(1, 5))):
        at = draw(st.integers(0, len(content)))
        new = draw(
            st.binary(max_size=4)
            | st.sampled_from(
                [b"\0", b"\x80", b"\xff", b"7" * 11, b"S", b"x", b"L", b"1", b"-", b"\n"]
            )
        )
        content[at : at + draw(st.sampled_from([len(new), len(new), 0, 512]))] = new
    for at in range(0, len(content) - 511, 512) if repair_checksums else ():
        if content[at + 257 : at + 262] == b"ustar":
            content[at + 148 : at + 156] = b" " * 8
            content[at + 148 : at + 156] = b"%06o\0 " % sum(content[at : at + 512])
    return bytes(content)


VARIED = tar_bytes([("é.a", b"x"), ("é.b", b"")])[:3584] + header("l" * 200 + ".c") + bytes(1024)


@settings(max_examples=500)
@given(mutated(VARIED, True) | mutated(VARIED), st.sampled_from([512, 700, 2**20]))
def test_a_mutated_archive_gives_an_error_or_the_same_result_however_it_is_cut(content, step):
    results = []
    for size in (step, 2**20):
        try:
            results.append(parse(content, size))
        except tar.TarError:
            results.append(None)
    assert results[0] == results[1]


@settings(max_examples=40)
@given(content=mutated(VARIED, True), index=st.booleans())
def test_a_loader_over_a_mutated_archive_gives_a_result_or_a_data_error(
    tmp_path_factory, content, index
):
    path = tmp_path_factory.mktemp("mutated") / "a.tar"
    path.write_bytes(content)
    with contextlib.suppress(sl.DataError):
        assert all(batch["__key__"] for batch in epoch(sl.shards(path, index=index), fields=None))


@given(mutated(gzip.compress(VARIED, mtime=0)))
def test_mutated_gzip_gives_an_error_or_what_gzip_gives(content):
    decompressor = Decompressor("gzip")
    decompressor.feed(content)
    with contextlib.suppress(CompressionError):
        plain = b"".join(iter(lambda: decompressor.read(1000), b""))
        decompressor.finish()
        assert plain == gzip.GzipFile(fileobj=io.BytesIO(content.lstrip(b"\0"))).read()


INDEX = index.encode([Sample(b"k%d" % n, 0, {"a": (512 * n, 9)}) for n in range(3)], 9999, 0, "")
ENTRY = manifest.Entry(1, 2, "a" * 32, 3, ("a",), ("fault",))


@settings(max_examples=200)
@given(data=st.data())
def test_mutated_small_formats_give_their_own_error_or_a_result(data):
    with contextlib.suppress(index.BadIndex):
        content = data.draw(mutated(INDEX))
        page = index.decode_page(
            index.decode_summary(content), 0, content[index.head_size(content) :]
        )
        assert page.keys == [b"k0", b"k1", b"k2"] and page.offsets.tolist() == [0, 512, 1024]
    with contextlib.suppress(index.BadIndex):
        assert all(
            type(e.samples) is int
            for e in manifest.decode(data.draw(mutated(manifest.encode({"a": ENTRY})))).values()
        )
    with contextlib.suppress(index.BadIndex):
        assert all(
            s.members for s in dali.parse(data.draw(mutated(b"v1.2 1\njpg 512 9 a.jpg\n")), b"s")
        )
    with contextlib.suppress(counts.BadCounts):
        text = b'{"shardlist": [{"url": "a", "nsamples": 3}], "datasets": [{"a": 1}]}'
        assert all(count >= 0 for _, count in counts.parse(data.draw(mutated(text))))
