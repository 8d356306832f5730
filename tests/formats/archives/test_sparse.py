"""Members with holes, in each form that GNU tar writes."""

import contextlib
import random
import tarfile

import pytest
from hypothesis import given, settings

import streamloader as sl
from rig.gnu_tar import gnu_tar
from rig.reading import epoch
from rig.shards import tar_bytes
from rig.writers import mutated
from streamloader.formats.archives import tar

FORMS = ["--format=gnu", *(f"--format=pax --sparse-version={v}" for v in ("0.0", "0.1", "1.0"))]
# Each member's size, and where it has data.
LAYOUTS = {
    "ends in a hole": (70_000, [0]),
    "ends in data": (2**20 + 100, [2**20]),
    "all hole": (50_000, []),
    "long map": (900_000, range(8192, 880_000, 12288)),
    "long name" * 15: (30_000, [16384]),
}


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_a_sparse_member_reads_as_the_file_did(tmp_path, form, index):
    (folder := tmp_path / "d").mkdir()
    for name, (size, places) in LAYOUTS.items():
        (folder / f"{name}.cls").write_bytes(b"1")
        with (folder / f"{name}.bin").open("wb") as file:
            for place in places:
                file.seek(place)
                file.write(random.Random(place).randbytes(100))
            file.truncate(size)
    gnu_tar(tmp_path, f"{form} -S --sort=name -cf a.tar d")
    with tarfile.open(tmp_path / "a.tar") as archive:
        if not any(member.issparse() for member in archive):
            pytest.skip("needs a file system with holes")
    fields = {"bin": sl.Bytes("bin"), "label": sl.Int("cls")}
    samples = epoch(sl.shards(tmp_path / "a.tar", index=index), fields=fields, batch_size=None)
    assert {s["__key__"]: bytes(s["bin"]) for s in samples} == {
        f"d/{name}": (folder / f"{name}.bin").read_bytes() for name in LAYOUTS
    }


def with_map(lines, data=b"abc", size=10):
    info = tarfile.TarInfo("GNUSparseFile.0/a.bin")
    body = lines + bytes(-len(lines) % 512) + data
    info.size = len(body)
    records = {"major": "1", "minor": "0", "name": "a.bin", "realsize": str(size)}
    info.pax_headers = {f"GNU.sparse.{name}": value for name, value in records.items()}
    return info.tobuf() + body + bytes(-len(body) % 512)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_map(b"99999999999\n"), "more than the limit of 1,048,576 stretches"),
        (with_map(b"2\n5\n2\n0\n1\n"), "out of order"),
        (with_map(b"1\n8\n3\n"), "does not fit"),
        (with_map(b"1\n0\n2\n"), "does not fit"),
        (with_map(b"2\n0\n3\n"), "malformed sparse map"),
        (with_map(b"1\n0\n3\n", size=2**50), "limit of 1 TiB"),
        (with_map(b"1\n0\n3\n", size=2**39), "limit of 4 GiB"),
    ],
    ids=range(7),
)
def test_a_map_that_cannot_be_followed_is_refused(tmp_path, content, message):
    (tmp_path / "a.tar").write_bytes(content + bytes(1024))
    with pytest.raises(sl.DataError, match=message):
        epoch(sl.shards(tmp_path, index=False), fields=None)


@settings(max_examples=200)
@given(mutated(b"2\n1\n1\n5\n2\n"))
def test_a_mutated_map_gives_an_error_or_a_member_of_the_stated_size(lines):
    with contextlib.suppress(tar.TarError):
        content = tar.sparse_content(with_map(lines))
        assert len(content) == 10 and content.replace(b"\0", b"") == b"abc"


def test_an_indexed_member_over_the_limit_is_refused_or_skipped(tmp_path):
    huge = with_map(b"1\n0\n3\n", size=2**39)
    (tmp_path / "a.tar").write_bytes(huge + tar_bytes([("b.bin", b"1"), ("c.bin", b"2")]))
    with pytest.raises(sl.DataError, match="limit of 4 GiB"):
        epoch(tmp_path, fields=None)
    (batch,) = epoch(tmp_path, fields=None, on_error="skip")
    assert batch["__valid__"].tolist() == [False, True, True]
