"""A new kind of field is one module, histogram.py, and gets all that the package's own have."""

import pickle

import pytest

import streamloader as sl
from rig.reading import epoch, labelled, plain, saved
from rig.shards import write_shards

from .histogram import Histogram, Words

FIELDS = {"label": sl.Int("cls"), "bins": Histogram("bin"), "words": Words("txt", default=[])}
BAD = 4
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def members(n):
    text = [(f"{n}.txt", b"sample %d" % n)] if n % 2 else []
    return [(f"{n}.cls", b"%d" % n), (f"{n}.bin", b"" if n == BAD else b"\0" * n + b"\xff"), *text]


@pytest.fixture
def paths(tmp_path):
    return write_shards(tmp_path, [5, 5], members)


@pytest.mark.parametrize("device", DEVICES)
def test_it_is_batched_padded_and_skipped(paths, device):
    batches = epoch(paths, fields=FIELDS, last_batch="pad", on_error="skip", device=device)
    rows = [
        dict(zip(batch, row, strict=True))
        for batch in map(plain, batches)
        for row in zip(*batch.values(), strict=True)
    ]
    assert [row["label"] for row in rows if row["__valid__"]] == [0, 1, 2, 3, 5, 6, 7, 8, 9]
    assert len(rows) == 12
    for row in rows:
        n = row["label"]
        assert (row["bins"], row["bins_total"]) == ([n, 0, 0, 1], n + 1)
        assert row["words"] == (["sample", str(n)] if n % 2 else [])


def test_its_faults_name_the_sample(paths):
    with pytest.raises(sl.DataError, match=r"shard-0000\.tar, sample '4': it has no bytes"):
        epoch(paths, fields=FIELDS)
    with pytest.raises(sl.DataError, match="sample '0': its 'bin' is not ASCII"):
        epoch(paths, fields={"words": Words("bin")})


def test_stages_see_a_value_field_decoded_and_any_other_encoded(paths):
    stages = [sl.Filter(lambda s: "3" in s["words"]), sl.Map(lambda s: s | {"bins": s["bins"] * 2})]
    (sample,) = epoch(paths, fields=FIELDS, stages=stages, batch_size=None)
    assert (sample["bins"].tolist(), sample["words"]) == ([6, 0, 0, 2], ["sample", "3"])


def test_it_is_pickled_and_resumed(paths):
    first = labelled(paths, fields=FIELDS, shuffle=True, on_error="skip")
    with pickle.loads(pickle.dumps(first)) as second, first:
        next(batches := iter(first))
        second.load_state_dict(saved(first))
        assert list(map(plain, second)) == list(map(plain, batches)) != []


def test_its_added_column_is_reserved_and_json_refuses_what_it_could_not_read(paths):
    with pytest.raises(ValueError, match="adds a column 'bins_total'"):
        labelled(paths, fields=FIELDS | {"bins_total": sl.Int("cls")})
    with pytest.raises(TypeError, match="A Histogram cannot be written as JSON"):
        labelled(paths, fields=FIELDS).to_json()
