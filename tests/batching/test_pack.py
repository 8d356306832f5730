import collections
import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamloader as sl
from rig.reading import plain
from streamloader.batching.pooled.best_fit import filled

from . import documents


def packed(lists, add=dict, device="cpu", **options):
    """The batches of documents whose tokens a `Map` gives."""

    def numbers():
        yield from ({"__key__": f"d{n}", "cls": n} for n in range(len(lists)))

    loader = {name: options.pop(name) for name in {"last_batch", "on_error"} & options.keys()}
    with sl.Loader(
        sl.external(numbers),
        fields={"n": sl.Int("cls")},
        stages=[sl.Map(lambda sample: add(sample | {"ids": lists[sample["n"]]}))],
        batch_size=options.pop("batch_size", 2),
        batching=sl.Pack("ids", **options),
        device=device,
        **loader,
    ) as batches:
        return list(batches)


def test_every_column():
    def add(sample):
        return sample | {"labels": sample["ids"], "weights": [0.5] * len(sample["ids"])}

    lists = [[1, 2, 3], [4, 5, 6, 7, 8, 9, 10], [], [11]]
    options = {"length": 5, "fill": 99, "labels": "labels", "also": ["weights"]}
    (batch,) = packed(lists, add, batch_size=4, last_batch="pad", **options)
    assert batch["ids"].dtype == batch["labels"].dtype == batch["ids_positions"].dtype == np.int64
    assert batch["ids_cu_seqlens"].dtype == batch["ids_segments"].dtype == np.int32
    assert [len(urls) for urls in batch.pop("__url__")] == [3, 1, 1, 0]
    assert plain(batch) == {
        "ids": [[1, 2, 3, 9, 10], [4, 5, 6, 7, 8], [11, 99, 99, 99, 99], [99] * 5],
        "labels": [[-100, 2, 3, -100, 10], [-100, 5, 6, 7, 8], [-100] * 5, [-100] * 5],
        "weights": [[0.5] * 5, [0.5] * 5, [0.5, 0, 0, 0, 0], [0] * 5],
        "ids_positions": [[0, 1, 2, 0, 1], [0, 1, 2, 3, 4], [0, 0, 1, 2, 3], [0, 1, 2, 3, 4]],
        "ids_segments": [[1, 1, 1, 2, 2], [1] * 5, [1, 0, 0, 0, 0], [0] * 5],
        "ids_cu_seqlens": [0, 3, 5, 10, 11, 15, 20],
        "n": [[0, 1, 2], [1], [3], []],
        "__key__": [["d0", "d1", "d2"], ["d1"], ["d3"], []],
        "__valid__": [True, True, True, False],
    }


@pytest.mark.gpu
def test_the_gpu_gets_the_same_rows():
    lists = [list(range(length)) for length in range(40)]
    batches = packed(lists, device="cuda", length=16)
    for batch, expected in zip(batches, packed(lists, length=16), strict=True):
        for name in ("ids", "ids_positions", "ids_cu_seqlens"):
            assert batch[name].get().tolist() == expected[name].tolist()


@given(
    st.lists(st.integers(0, 40), min_size=1, max_size=60), st.integers(1, 16), st.integers(1, 20)
)
def test_rows_hold_each_token_of_the_first_documents_once(lengths, width, most):
    count, fit = filled(np.array(lengths), width, most, np.arange(len(lengths)) % 3)
    assert count == 1 or fit.height <= most
    assert np.bincount(fit.rows, fit.stops - fit.starts).max() <= width
    pieces = sorted(zip(fit.documents, fit.starts, fit.stops, strict=True))
    tokens = [(number, at) for number, start, stop in pieces for at in range(start, stop)]
    assert tokens == [(number, at) for number in range(count) for at in range(lengths[number])]
    assert len(pieces) == sum(max(-(-length // width), 1) for length in lengths[:count])


def test_rows_are_full_and_batches_have_one_shape():
    lengths = np.random.default_rng(0).lognormal(6.2, 1.1, 1400).astype(int)
    *whole, last = packed([np.ones(n, np.int8) for n in lengths], length=4096, batch_size=8)
    assert {batch["ids"].shape for batch in whole} == {(8, 4096)} and len(whole) > 32
    assert np.mean([batch["ids"].mean() for batch in whole]) > 0.98
    assert sum(batch["ids"].sum() for batch in (*whole, last)) == lengths.sum()


@pytest.mark.parametrize("index", [True, False])
def test_data_that_is_smaller_than_a_pool_comes_a_pass_at_a_time(tmp_path, index):
    data = sl.shards(documents.write(tmp_path, [60]), index=index)  # six batches
    options = {"batch_size": 2, "batches_per_epoch": 14, "shuffle": True}
    with documents.loader(data, sl.Pack("ids", length=60, pool=40), **options) as loader:
        rows = [row for batch in loader for row in batch["label"]]
    counts = collections.Counter(itertools.chain(*rows))
    assert len(counts) == 60 and max(counts.values()) <= 4
    assert sum(len(set(row)) < len(row) for row in rows) <= 2


@pytest.mark.parametrize(("last_batch", "rows"), [("partial", [2, 2, 1]), ("drop", [2, 2])])
def test_only_the_last_batch_is_short(last_batch, rows):
    batches = packed([[1] * 3] * 5, length=4, pool=1, last_batch=last_batch)
    assert [len(batch["ids"]) for batch in batches] == rows


def test_a_document_may_be_longer_than_a_pool():
    batches = packed([[1], list(range(2, 22)), [22]], length=3, pool=1)
    assert documents.delivered(batches) == list(range(1, 23))


def test_a_long_document_may_be_an_error_or_a_skip():
    lists = [[1], [2] * 9, [3]]
    with pytest.raises(sl.DataError, match="'d1': its 9 tokens do not fit a row of 4"):
        packed(lists, length=4, too_long="error")
    (batch,) = packed(lists, length=4, too_long="error", on_error="skip")
    assert batch["ids"].tolist() == [[1, 3, 0, 0]]


def test_an_array_keeps_its_options_and_batch_stages_see_rows(tmp_path):
    torch = pytest.importorskip("torch")
    with documents.loader(
        sl.shards(documents.write(tmp_path, [3])),
        sl.Pack("ids", length=6),
        fields={"ids": sl.Array("npy", dtype="int16", region=np.s_[:2]), "raw": sl.Bytes("cls")},
        stages=[sl.MapBatch(lambda batch: batch | {"mask": batch["ids_segments"] > 0})],
        batch_size=1,
        output="torch",
        to_tuple=("ids", "mask", "raw"),
    ) as loader:
        ((ids, mask, raw),) = list(loader)
    assert ids.dtype == torch.int16 and ids.tolist() == [[200, 201, 300, 301, 100, 0]]
    assert mask.sum() == 5 and raw == [[b"1", b"2", b"0"]]


@pytest.mark.parametrize("ids", [[[1, 2]], [1.5], "text", None, [[1], [2, 3]]])
def test_tokens_must_be_flat_integers(ids):
    with pytest.raises(sl.DataError, match="flat list or array of integers"):
        packed([ids], length=4)


def test_labels_must_be_in_step():
    with pytest.raises(sl.DataError, match="2 of 'ids', and 1 of 'y'"):
        packed([[1, 2]], lambda sample: sample | {"y": [1]}, length=4, labels="y")


@pytest.mark.parametrize(
    ("fields", "options", "why"),
    [
        ({"ids": sl.Array(pad=True)}, {}, "leave out its pad="),
        ({"ids": sl.Array(), "image": sl.Image("jpg", size=8)}, {}, "cannot put field 'image'"),
        ({"ids": sl.Array(dtype="uint8")}, {"fill": -1}, "uint8 cannot hold"),
        ({"ids": sl.Array()}, {"labels": "ids"}, "different names"),
        ({"ids": sl.Array()}, {"labels": "y"}, "names 'y'"),
    ],
)
def test_mistakes(fields, options, why):
    with pytest.raises(ValueError, match=why):
        batching = sl.Pack("ids", length=4, **options)
        sl.Loader(sl.shards("a.tar"), fields=fields, batch_size=2, batching=batching)


def test_a_map_may_return_what_a_tokenizer_gives():
    (batch,) = packed([[1, 2], [3]], collections.UserDict, length=3)
    assert batch["ids"].tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("kind", ["parquet", "jsonl"])
@pytest.mark.parametrize("stages", [[], [sl.Map(dict)]])
@pytest.mark.parametrize("last", [[7], None])
def test_a_tables_lists_keep_an_arrays_options(tmp_path, kind, stages, last):
    lists, path = [[1, 2, 3], [], [4, 300], [5, 6, 300], last], tmp_path / f"ids.{kind}"
    if kind == "parquet":
        pytest.importorskip("pyarrow.parquet").write_table(
            pytest.importorskip("pyarrow").table({"ids": lists}), path
        )
    else:
        path.write_text("".join(json.dumps({"ids": ids}) + "\n" for ids in lists))
    fields = {"ids": sl.Array("ids", dtype="uint8", region=np.s_[:2], default=[7])}
    options = {"fields": fields, "stages": stages, "batch_size": 1}
    data, batching = getattr(sl, kind)(path), sl.Pack("ids", length=6)
    with documents.loader(data, batching, on_error="skip", **options) as loader:
        (batch,) = loader
    assert batch["ids"].dtype == np.uint8 and batch["ids"].tolist() == [[1, 2, 5, 6, 7, 0]]
    with pytest.raises(sl.DataError, match="has 300, which uint8 cannot hold"):
        list(documents.loader(data, batching, **options))
