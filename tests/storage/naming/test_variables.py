"""`${NAME}` stands for the variable WDS_NAME wherever a path is taken."""

import json

import numpy as np
import pytest
from cli.running import report, run

import streamloader as sl
from rig.reading import epoch, labels
from rig.shards import encoded, picture, tar_bytes
from rig.writers import put


@pytest.fixture
def data(tmp_path, monkeypatch):
    """The folder that ${DATA} stands for."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WDS_DATA", str(folder := tmp_path / "data"))
    put(folder / "photos/cat/1.jpg", encoded(picture(0, 8, 8)))
    put(folder / "a.tar", tar_bytes([("a.cls", b"0")]))
    return folder


def test_in_datasets_and_their_lists(data):
    put(data / "lists/shards.txt", b"${DATA}/a.tar")
    put(data / "lists/files.txt", b"${DATA}/photos/cat/1.jpg 0")
    put(data / "counts.json", json.dumps({"a.tar": 1}).encode())
    for dataset in (
        sl.shards("${DATA}/*.tar", counts="${DATA}/counts.json"),
        sl.shards("${DATA}/lists/shards.txt"),
        sl.files("${DATA}/photos"),
        sl.files(file_list="${DATA}/lists/files.txt"),
    ):
        assert labels(epoch(dataset)) == [[0]]
    np.save(data / "x.npy", np.arange(3))
    assert len(epoch(sl.arrays("${DATA}/x.npy"), fields=None)) == 1
    assert sl.Storage(cache_dir="${DATA}/cache").cache_dir == str(data / "cache")


def test_a_pipeline_keeps_the_variable_of_its_cache(data, monkeypatch):
    loader = sl.Loader(sl.shards(data), storage=sl.Storage(cache_dir="${DATA}/cache"))
    assert json.loads(loader.to_json())["storage"] == {"cache_dir": "${DATA}/cache"}
    monkeypatch.setenv("WDS_DATA", "/elsewhere")
    assert json.loads(loader.to_json())["storage"] == {"cache_dir": str(data / "cache")}


def test_in_commands(data):
    put(data / "classes.json", b'["ant", "cat"]')
    run("pack", "${DATA}/photos", "${DATA}/out", "--classes", "${DATA}/classes.json")
    for command in ("inspect", "verify"):
        index = "${DATA}/out/streamloader-index"
        assert report(command, "${DATA}/out", "--index", index)["samples"] == 1
    assert [path.name for path in data.parent.iterdir()] == ["data"]


def test_a_listed_name_whose_variable_is_not_set_is_a_name(data):
    put(data / "${X}.jpg", b"x")
    assert labels(epoch(sl.files(file_list=put(data / "a.txt", b"${X}.jpg 3")))) == [[3]]
    with pytest.raises(sl.StorageError, match=r"line 1\. .*WDS_Y, which is not set"):
        epoch(sl.files(file_list=put(data / "b.txt", b"${Y}.jpg 3")))


def test_a_list_runs_no_command_from_a_variable(data, monkeypatch):
    monkeypatch.setenv("WDS_RUN", "pipe:touch ran")
    for dataset in (
        sl.shards(put(data / "a.txt", b"${RUN}")),
        sl.files(file_list=put(data / "b.txt", b"${RUN} 0")),
    ):
        with pytest.raises(sl.DataError, match="line 1: a pipe: runs a command"):
            epoch(dataset)


def test_variables_that_multiply_are_refused(monkeypatch):
    monkeypatch.setenv("WDS_V8", "")
    for level in range(8):
        monkeypatch.setenv(f"WDS_V{level}", f"${{V{level + 1}}}" * 100)
    with pytest.raises(ValueError, match="over 10,000 variables"):
        sl.shards("${V0}.tar")
