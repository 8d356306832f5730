"""Schemes that are read by a program, for which a script stands in."""

import shutil
import sys

import pytest

import streamloader as sl
from rig.shards import write_shards


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Each prints the file here that its URL ends with, and notes its arguments."""
    write_shards(tmp_path, [2, 1])
    script = f"""#!/bin/sh
        echo "${{0##*/}} $*" >> {tmp_path}/calls
        for word; do
            case $word in *://*) exec {shutil.which("cat")} "{tmp_path}/${{word##*/}}"; esac
        done"""
    for name in ("gsutil", "ais", "curl"):
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "fsspec", None)
    return tmp_path / "calls"


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        ("gs", "gsutil cat gs://"),
        ("htgs", "gsutil cat gs://"),
        ("ais", "ais get ais://"),
        *[(kind, f"--globoff {kind}://") for kind in ("sftp", "scp", "ftps")],
    ],
)
def test_shards_are_streamed(programs, kind, call):
    dataset = sl.shards(kind + "://b/$(x); y/shard-{0000..0001}.tar")
    with sl.Loader(dataset, fields={"y": sl.Int("cls")}, device="cpu") as loader:
        assert [int(sample["y"]) for sample in loader] == [0, 1, 2]
    assert f"{call}b/$(x); y/shard-0001.tar" in programs.read_text()


def test_failures_name_the_url_without_its_password(programs):
    for url, words in {
        "sftp://me:sesame@h/gone.tar": r"^sftp://h/gone\.tar: curl gone\.tar exited.*No such file",
        "gs://b/folder/": "pip install fsspec.*name each shard",
    }.items():
        with pytest.raises(sl.StorageError, match=words) as caught:
            list(sl.Loader(sl.shards(url), device="cpu"))
        assert "sesame" not in str(caught.value)
