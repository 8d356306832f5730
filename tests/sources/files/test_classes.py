"""A class has one number in every set that is given the same `classes`."""

import json
import unicodedata

import pytest
from cli.running import failure, run

import streamloader as sl
from rig.reading import epoch, labelled, labels, saved, valid_labels
from rig.writers import put

CLASSES = ["fox", "été", "cat"]


def folders(root, *classes):
    for name in classes:
        put(root / name / "1.jpg", name.encode())
    return root


def listed(root, *classes):
    put(root / "1.jpg", b"x")
    put(root / "list.csv", "".join(["file,label\n", *(f"1.jpg,{c}\n" for c in classes)]).encode())
    return root / "list.csv"


def test_a_set_that_lacks_a_class_keeps_the_numbers(tmp_path):
    names = "cat", unicodedata.normalize("NFD", "été")
    for data in (
        sl.files(folders(tmp_path / "a", *names), classes=CLASSES),
        sl.files(file_list=listed(tmp_path / "b", *names), classes=CLASSES),
        sl.files(file_list=listed(tmp_path / "c", 2, 1), classes=CLASSES),
    ):
        assert labels(epoch(data)) == labels(sl.Loader.from_json(labelled(data).to_json()))
        assert labels(epoch(data)) == [[2, 1]]


def test_a_state_is_refused_under_other_numbers(tmp_path):
    with labelled(sl.files(folders(tmp_path, "cat", "fox"))) as loader:
        state = saved(loader)
    with labelled(sl.files(tmp_path, classes=CLASSES)) as loader, pytest.raises(ValueError):
        loader.load_state_dict(state)


@pytest.mark.parametrize("names", [["737-300", "A320"], ["A", "a"], ["A", "0"], ["NA", "EU"]])
def test_any_name_is_a_class_once_it_is_given(tmp_path, names):
    path = listed(tmp_path, *names)
    with pytest.raises(sl.DataError, match=r"line .*classes="):
        epoch(sl.files(file_list=path))
    assert labels(epoch(sl.files(file_list=path, classes=names[::-1]))) == [[1, 0]]

    assert "--classes" in failure("pack", path, tmp_path / "out")
    put(tmp_path / "classes.json", json.dumps(names[::-1]).encode())
    run("pack", path, tmp_path / "out", "--no-shuffle", "--classes", tmp_path / "classes.json")
    assert labels(epoch(tmp_path / "out")) == [[1, 0]]


def test_a_class_that_is_not_given_is_an_error(tmp_path):
    with pytest.raises(sl.DataError, match=r"classes= lacks 1 class of these files: dog\."):
        epoch(sl.files(folders(tmp_path / "a", "cat", "dog"), classes=CLASSES))
    with pytest.raises(sl.DataError, match="0 to 2, and the list has the label 3"):
        epoch(sl.files(file_list=listed(tmp_path, 3), classes=CLASSES))


@pytest.mark.parametrize("classes", ["cat", [], ["cat", "cat"], {"cat"}, [1], 3])
def test_classes_are_distinct_names_in_an_order(classes):
    with pytest.raises(ValueError, match="list of distinct names"):
        sl.files("photos", classes=classes)


def test_one_label_does_not_stand_for_two_classes_in_a_mix(tmp_path, caplog):
    root, path = folders(tmp_path / "a", "cat", "fox"), listed(tmp_path / "b", "fox")
    mixed = sl.mix({sl.files(root): 2, sl.files(file_list=path): 1})
    with pytest.raises(sl.DataError, match=r"The label 0 is .*classes="):
        epoch(mixed)
    assert len(epoch(mixed, fields={"x": sl.Bytes("jpg")})[0]["x"]) == 3
    parts = {sl.files(root, classes=CLASSES): 2, sl.files(file_list=path, classes=CLASSES): 1}
    assert sorted(valid_labels(epoch(sl.mix(parts)))) == [0, 0, 2]
    assert not caplog.text

    mixed = sl.mix({sl.files(root): 2, sl.files(folders(tmp_path / "c", "fox")): 1})
    assert sorted(valid_labels(epoch(mixed))) == [0, 0, 1] and "The label 0 is" in caplog.text


def test_a_pipeline_with_no_version_says_that_hidden_folders_shift_its_labels(tmp_path, caplog):
    dataset = {"type": "files", "root": str(folders(tmp_path, ".trash", "cat"))}
    options = {"fields": {"label": sl.Int("cls")}, "batch_size": 4, "device": "cpu"}
    assert labels(sl.Loader.from_json(json.dumps({"dataset": dataset}), **options)) == [[0, 1]]
    assert "shift the labels (.trash)" in caplog.text
    dataset["hidden_folders"] = False
    assert labels(sl.Loader.from_json(json.dumps({"dataset": dataset}), **options)) == [[0]]
