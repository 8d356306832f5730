"""A new kind of source is one module, `fixed_lines`, and gets all else from the loader."""

import itertools
import os
import pickle

import pytest

import streamloader as sl
from rig.reading import epoch, labelled, labels, saved, valid_labels
from rig.shards import write_shards

from .fixed_lines import lines

COUNTS = (40, 1, 62)
ALL = list(range(sum(COUNTS)))
NUMBER = {"fields": {"label": sl.Int("txt")}}


@pytest.fixture
def paths(tmp_path):
    numbers = iter(ALL)
    for name, count in zip("abc", COUNTS, strict=True):
        text = "".join(f"{number:04d}\n" for number in itertools.islice(numbers, count))
        (tmp_path / f"{name}.txt").write_text(text)
    return sorted(tmp_path.glob("*.txt"))


@pytest.fixture
def data(paths):
    return lines(paths, width=4)


def test_it_is_read_in_order_from_any_store(data, paths, bucket):
    bucket.upload(paths)
    for same in (data, pickle.loads(pickle.dumps(data)), lines(bucket.url, width=4)):
        assert valid_labels(epoch(same, **NUMBER)) == ALL


def test_fields_decode_its_members(data):
    fields = {"text": sl.Text("txt"), "raw": sl.Bytes("txt"), "label": sl.Int("cls", default=-1)}
    batch = epoch(data, fields=fields, batch_size=2)[20]
    assert batch["__key__"] == ["b/0", "c/0"] and batch["label"].tolist() == [-1, -1]
    assert (batch["text"], batch["raw"]) == (["0040", "0041"], [b"0040", b"0041"])
    with pytest.raises(sl.DataError, match=r"a\.txt, sample 'a/0'.* It has 'txt'"):
        epoch(data)


@pytest.mark.parametrize("shuffle", [True, "full"])
def test_it_is_shuffled_by_seed_and_epoch(data, shuffle):
    with labelled(data, shuffle=shuffle, **NUMBER) as loader:
        first, second = valid_labels(loader), valid_labels(loader)
    assert sorted(first) == sorted(second) == ALL and ALL != first != second
    assert valid_labels(epoch(data, shuffle=shuffle, **NUMBER)) == first
    assert valid_labels(epoch(data, shuffle=shuffle, seed=1, **NUMBER)) != first


def test_ranks_are_level_and_cover_it(data):
    options = {"shuffle": True, "world_size": 5, "last_batch": "pad", **NUMBER}
    epochs = [epoch(data, rank=rank, **options) for rank in range(5)]
    assert list(map(len, epochs)) == [6] * 5
    assert sorted(valid_labels(itertools.chain(*epochs))) == ALL


def test_it_resumes_on_another_number_of_ranks(data):
    options, seen = {"shuffle": True, "last_batch": "pad", **NUMBER}, []
    for rank in range(2):
        with labelled(data, rank=rank, world_size=2, **options) as loader:
            batches = iter(loader)
            seen += valid_labels(itertools.islice(batches, 5))
            state = saved(loader)
    assert len(seen) == 40
    for rank in range(3):
        with labelled(data, rank=rank, world_size=3, **options) as loader:
            loader.load_state_dict(state)
            seen += valid_labels(loader)
    assert sorted(seen) == ALL


def test_a_state_of_other_data_is_refused(data, paths):
    with labelled(data, **NUMBER) as loader:
        next(iter(loader))
        state = saved(loader)
    paths[1].write_text("9999\n")
    with pytest.raises(ValueError, match="is not the same"), labelled(data, **NUMBER) as loader:
        loader.load_state_dict(state)
        next(iter(loader))


def test_it_mixes_with_shards(data, tmp_path):
    shards = sl.shards(write_shards(tmp_path / "shards", [20], first=1000))
    fields = {"label": sl.Int("cls;txt")}
    batches = epoch(sl.mix({data: 3, shards: 1}), fields=fields, shuffle=True, last_batch="drop")
    assert {sum(label >= 1000 for label in batch) for batch in labels(batches)} == {1}


def test_its_damage_is_an_error_or_a_counted_skip(data, paths):
    os.truncate(paths[2], 61 * 5 + 2)
    with pytest.raises(sl.DataError, match=r'c\.txt ends inside a line.* on_error="skip"'):
        epoch(data, **NUMBER)
    with labelled(data, on_error="skip", **NUMBER) as loader:
        assert valid_labels(loader) == ALL[:-1] and loader.stats()["skipped"] == 1
