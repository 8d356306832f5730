"""The first release took hidden folders for classes, and what it stored keeps those labels."""

import json
from pathlib import Path

import pytest

import streamloader as sl
from rig.reading import labelled, saved

from .test_files import FIELDS, write

STATE = json.loads((Path(__file__).parents[2] / "stored/v1/hidden-folders.json").read_text())
NAMES = [".old/x.jpg", "__MACOSX/a/._x.jpg", "a/x.jpg", "a/.b/x.jpg", "c/x.jpg", "c/y.jpg"]


def shuffled(root):
    return labelled(sl.files(root), fields=FIELDS, batch_size=2, shuffle=True)


@pytest.mark.parametrize("is_open", [False, True])
def test_a_state_goes_on_with_its_samples_and_labels(tmp_path, caplog, is_open):
    write(tmp_path, NAMES)
    with shuffled(tmp_path) as first, shuffled(tmp_path) as second:
        assert not is_open or len(first) == 2
        first.load_state_dict(STATE)
        second.load_state_dict(saved(first))
        for loader in (first, second):
            rest = [p for b in loader for p in zip(b["data"], b["label"].tolist(), strict=True)]
            assert rest == [("c/y.jpg", 3), ("a/x.jpg", 2), ("c/x.jpg", 3)]
    assert "hidden_folders=True" in caplog.text


def test_a_state_of_other_files_is_still_refused(tmp_path):
    write(tmp_path, [*NAMES, "c/z.jpg"])
    with shuffled(tmp_path) as loader, pytest.raises(ValueError, match="is not the same"):
        loader.load_state_dict(STATE)


@pytest.mark.parametrize(("version", "label"), [(1, 3), (2, 1)])
def test_a_pipeline_has_the_labels_of_its_version(tmp_path, version, label):
    write(tmp_path, NAMES)
    dataset = {"type": "files", "root": str(tmp_path)}
    text = json.dumps({"version": version, "dataset": dataset, "device": "cpu"})
    for again in (text, sl.Loader.from_json(text).to_json()):
        with sl.Loader.from_json(again) as loader:
            assert {sample["__key__"]: int(sample["cls"]) for sample in loader}["c/x"] == label
