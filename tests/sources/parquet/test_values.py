"""Columns give the values that their writers would read back."""

import datetime
import decimal
import io
import json
import uuid

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamloader as sl
from rig.host import card
from rig.reading import epoch, plain
from rig.shards import encoded, picture
from rig.tables import LAYOUTS, blob, media, write, write_media

ROWS = 30
TABLE = {
    "id": list(range(ROWS)),
    "Text": [f"É{n}\u2028" * n for n in range(ROWS)],
    "text": [["cat", "dog", None][n % 3] for n in range(ROWS)],
    "score": [n / 7 for n in range(ROWS)],
    "even": [n % 2 == 0 for n in range(ROWS)],
    "tokens": [list(range(n % 5)) for n in range(ROWS)],
    "meta": [{"n": n, "tags": ["a"] * (n % 3), "in.ner": {"x": -n}} for n in range(ROWS)],
    "meta.n": [n * 100 for n in range(ROWS)],
    "turns": [[{"role": "user", "at": k} for k in range(n % 3)] for n in range(ROWS)],
    "json": [json.dumps({"n": n}) for n in range(ROWS)],
}


def whole(data, fields, **options):
    (batch,) = epoch(
        data if isinstance(data, sl.Dataset) else sl.parquet(data),
        **{"fields": fields, "batch_size": 1000} | options,
    )
    return batch


def rewritten(source, path, writer):
    if writer == "duckdb":
        duckdb = pytest.importorskip("duckdb")
        rows = duckdb.read_parquet(str(source))
        rows.write_parquet(str(path), compression="zstd")
    else:
        pq.write_table(pq.read_table(source), path, row_group_size=7, **writer)
    return path


@pytest.mark.parametrize("writer", [*list(LAYOUTS.values())[2:], "duckdb"])
def test_every_kind_of_column_from_every_writer(tmp_path, writer):
    # DuckDB has no two names that differ only in case.
    table = {
        "Upper" if name == "Text" and writer == "duckdb" else name: v for name, v in TABLE.items()
    }
    path = rewritten(write(tmp_path / "a", table), tmp_path / "b.parquet", writer)
    fields = {
        "id": sl.Int("id"),
        "Text": sl.Text("Text;Upper"),
        "text": sl.Text("text", default=None),
        "score": sl.Float("score"),
        "even": sl.Int("even"),
        "tokens": sl.Json("tokens"),
        "meta": sl.Json("meta"),
        "meta.n": sl.Int("meta.n"),
        "turns": sl.Auto("turns"),
        "x": sl.Int("meta.in.ner.x"),
        "roles": sl.Json("turns.role"),
        "at": sl.Array("turns.at", pad=2, fill=-1),
        "json": sl.Json("json"),
        "either": sl.Text("absent;text;json"),
    }
    batch = plain(whole(path, fields))
    assert {name: batch[name] for name in TABLE} == TABLE | {
        "json": [{"n": n} for n in range(ROWS)]
    }
    assert batch["x"] == [-n for n in range(ROWS)]
    assert batch["roles"][:3] == [[], ["user"], ["user", "user"]]
    assert batch["at"][:3] == [[-1, -1], [0, -1], [0, 1]]
    assert batch["either"][:3] == ["cat", "dog", '{"n": 2}']
    assert batch["__key__"][:2] == ["b/0", "b/1"]


def test_without_fields_a_row_is_its_values(tmp_path):
    odd = {
        "when": [datetime.datetime(2020, 1, 1 + n) for n in range(ROWS)],
        "price": [decimal.Decimal(n) / 4 for n in range(ROWS)],
    }
    data = sl.parquet(write(tmp_path / "a.parquet", TABLE | odd | media(range(ROWS), 10)))
    expected = TABLE | odd | {"image": [blob(n, 10) for n in range(ROWS)]}
    batch = plain(whole(data, None))
    assert {name: batch[name] for name in expected} == expected
    for sample in (epoch(data, fields=None, batch_size=None)[4], data.get("a/4")):
        assert {name: plain(sample)[name] for name in expected} == {
            name: values[4] for name, values in expected.items()
        }
    assert whole(data, {"price": sl.Float("price")})["price"].tolist()[:3] == [0, 0.25, 0.5]


def test_lists_keep_their_type_and_shape(tmp_path):
    grids = [np.arange(h * w, dtype="f4").reshape(h, w) for h, w in [(2, 3), (1, 2), (3, 3)]]
    tensors = np.arange(12, dtype="i2").reshape(3, 2, 2)
    table = {
        "fixed": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.uint16(), 2)),
        "grid": pa.array([g.tolist() for g in grids], pa.large_list(pa.list_(pa.float32()))),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors),
        "flags": [[True], [False], [True]],
        "odd": [[[1], [2, 3]], [[4, None]], [[5], [6]]],
    }
    path = write(tmp_path / "a.parquet", table)
    fields = {name: sl.Array(name) for name in ("fixed", "tensor", "flags")}
    fields |= {"grid": sl.Array("grid", pad=True), "odd": sl.Json("odd")}
    batch = whole(path, fields | {"cut": sl.Array("fixed", region=np.s_[1:], dtype="int64")})
    assert (batch["fixed"].dtype, batch["grid"].dtype, batch["flags"].dtype) == ("u2", "f4", bool)
    assert batch["cut"].tolist() == [[2], [4], [6]] and batch["odd"] == table["odd"]
    assert np.array_equal(batch["tensor"], tensors)
    for got, (h, w), grid in zip(batch["grid"], batch["grid_shapes"], grids, strict=True):
        assert np.array_equal(got[:h, :w], grid)
    with pytest.raises(sl.DataError, match=r"'a/0'.*'odd' is not an array of numbers"):
        whole(path, {"odd": sl.Array("odd", pad=True)})


@pytest.mark.parametrize("shuffle", [False, True, "full"])
def test_every_layout_gives_the_same_batches(tmp_path, shuffle):
    fields = {"image": sl.Bytes("image"), "label": sl.Int("label"), "path": sl.Text("image.path")}
    runs = []
    for layout in LAYOUTS:
        write_media(tmp_path / layout, [50, 31], 20, layout)
        with sl.Loader(
            sl.parquet(tmp_path / layout),
            fields=fields,
            batch_size=9,
            shuffle=shuffle,
            device="cpu",
        ) as loader:
            runs.append([plain(batch) | {"__url__": 0} for batch in loader])
            assert ("media read in place" in loader.explain()) == layout.startswith("in place")
    assert all(run == runs[0] for run in runs)
    rows = [row for b in runs[0] for row in zip(b["label"], b["image"], b["path"], strict=True)]
    assert sorted(rows) == [(n, blob(n, 1000), f"{n}.jpg") for n in range(81)]


@pytest.mark.parametrize("layout", list(LAYOUTS)[:3])
def test_a_null_is_a_missing_member(tmp_path, layout):
    table = media(range(40))
    table["image"][3], table["image"][20]["bytes"] = None, None
    table["image"][24:36] = [None] * 12
    path = write(tmp_path / "a.parquet", table, **LAYOUTS[layout])
    images = whole(path, {"image": sl.Bytes("image", default=None)})["image"]
    assert images == [image and image["bytes"] for image in table["image"]]
    with pytest.raises(sl.DataError, match=r"'a/3'.*no 'image' for field 'x'. The value is null"):
        whole(path, {"x": sl.Bytes("image")})


def test_a_wrong_name_or_type_is_explained(tmp_path):
    path = write(tmp_path / "a.parquet", TABLE)
    with pytest.raises(sl.DataError, match=r"no 'ID' for field.*'id', 'Text'.*case-sensitive"):
        whole(path, {"x": sl.Int("ID")})
    with pytest.raises(sl.DataError, match=r"'id' is not UTF-8 text: it is int 0"):
        whole(path, {"x": sl.Text("id")})
    with pytest.raises(sl.DataError, match=r"no column 'nope'"):
        whole(sl.parquet(path, key="nope"), None)
    with pytest.raises(sl.DataError, match=r"key= takes strings or integers"):
        whole(sl.parquet(path, key="score"), None)


def test_a_column_of_keys(tmp_path):
    path = write(tmp_path / "a.parquet", TABLE, row_group_size=8)
    data, fields = sl.parquet(path, key="meta.n"), {"id": sl.Int("id")}
    assert whole(data, fields)["__key__"][:3] == ["0", "100", "200"]
    assert whole(data.select(["2900", "300"]), fields)["id"].tolist() == [3, 29]
    assert sl.parquet(path, key="json").get('{"n": 9}')["id"] == 9
    with pytest.raises(sl.DataError, match=r"'a/2': it is row 2 of the file, and its key is null"):
        whole(sl.parquet(path, key="text"), fields)


def test_stages_and_batching_take_lists(tmp_path):
    data = sl.parquet(write(tmp_path / "a.parquet", TABLE, row_group_size=8))
    padded = {"tokens": sl.Array("tokens", pad=True)}
    for batch in epoch(data, fields=padded, batch_size=6, batching=sl.ByLength("tokens")):
        assert len(set(batch["tokens_lengths"].tolist())) == 1
    packed = whole(data, {"tokens": sl.Array("tokens")}, batching=sl.Pack("tokens", length=10))
    tokens = packed["tokens"][packed["tokens_segments"] > 0].tolist()
    assert sorted(tokens) == sorted(n for some in TABLE["tokens"] for n in some)
    stages = [sl.Filter(lambda s: s["id"] % 5 == 2), sl.Map(lambda s: s | {"id": -s["id"]})]
    batch = whole(data, padded | {"id": sl.Int("id")}, stages=stages)
    assert batch["id"].tolist() == [-2, -7, -12, -17, -22, -27]
    assert batch["tokens"].tolist() == [[0, 1]] * 6


def test_what_datasets_wrote(tmp_path):
    datasets = pytest.importorskip("datasets")
    pixels = np.random.default_rng(0).integers(0, 255, (12, 24, 24, 3), np.uint8)
    pictures = [PIL.Image.fromarray(one) for one in pixels]
    features = datasets.Features(
        image=datasets.Image(),
        label=datasets.ClassLabel(names=["cat", "dog", "eel"]),
        Pair=[datasets.Image()],
        grid=datasets.Array2D((1, 2), "float32"),
    )
    columns = {
        "image": pictures,
        "label": [n % 3 for n in range(12)],
        "Pair": [[pictures[0]] if n else pictures[:2] for n in range(12)],
        "grid": [[[n, 0.5]] for n in range(12)],
    }
    theirs = datasets.Dataset.from_dict(columns, features)
    theirs.to_parquet(tmp_path / "a.parquet")
    data = sl.parquet(tmp_path)
    fields = {"label": sl.Int("label"), "grid": sl.Array("grid"), "raw": sl.Bytes("image")}
    fields["image"] = sl.Image("image", size=24, layout="NHWC")
    fields["pair"] = sl.Images("Pair", count=2, size=24, layout="NHWC")
    batch = whole(data, fields)
    assert np.array_equal(batch["image"], pixels) and np.array_equal(batch["pair"][0], pixels[:2])
    assert np.array_equal(PIL.Image.open(io.BytesIO(batch["raw"][5])), theirs[5]["image"])
    assert batch["label"].tolist() == columns["label"] and batch["grid"].tolist() == columns["grid"]
    assert batch["pair_count"].tolist() == [2] + [1] * 11
    assert data.split([1, 1])[0].class_names("label") == ["cat", "dog", "eel"]
    with pytest.raises(sl.DataError, match="names no classes for column 'grid'"):
        data.class_names("grid")


@pytest.mark.parametrize("where", ["host", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "layout, mmap", [("in place", True), ("in place", False), ("snappy", True)]
)
def test_the_kernels_read_pictures_where_they_lie(tmp_path, monkeypatch, where, layout, mmap):
    images = [{"bytes": encoded(picture(n, 40 + n, 32)), "path": None} for n in range(20)]
    table = {"image": images, "label": list(range(20))}
    data = sl.parquet(write(tmp_path / "a.parquet", table, row_group_size=8, **LAYOUTS[layout]))
    image = sl.Image("image", size=16, crop="random_resized", augment=[sl.augment.RandAugment()])
    options = {"fields": {"image": image, "label": sl.Int("label")}, "shuffle": True}
    options |= {"shuffle_window": 9, "storage": sl.Storage(mmap=mmap), "output": "numpy"}
    expected = list(map(plain, epoch(data, **options)))
    monkeypatch.delattr("streamloader.fields.image.pixels.render")  # so Pillow decodes nothing
    if where == "host":
        card.pretend(monkeypatch)
    batches = epoch(data, device="cpu" if where == "host" else "cuda", **options)
    assert list(map(plain, batches)) == expected


def test_files_may_differ_in_which_of_two_columns_of_media_is_the_larger(tmp_path):
    rows = [{"a": blob(n, 900 + 200 * (n < 4)), "b": blob(n + 50, 1000)} for n in range(8)]
    options = {"compression": "none", "use_dictionary": False, "write_page_index": True}
    for at in (0, 4):
        write(tmp_path / f"{at}.parquet", pa.Table.from_pylist(rows[at : at + 4]), **options)
    fields = {name: sl.Bytes(name, default=b"") for name in "ab"}
    (batch,) = epoch(sl.parquet(tmp_path), fields=fields, batch_size=8)
    assert [{"a": a, "b": b} for a, b in zip(batch["a"], batch["b"], strict=True)] == rows


def test_uuids_are_text(tmp_path):
    ids = [uuid.UUID(int=n) for n in range(3)]
    table = {"id": pa.array([one.bytes for one in ids], pa.uuid())}
    data = sl.parquet(write(tmp_path / "a.parquet", table), key="id")
    (batch,) = epoch(data.select([str(ids[0]), str(ids[2])]), fields={"id": sl.Text("id")})
    assert batch["id"] == batch["__key__"] == [str(ids[0]), str(ids[2])]


def test_a_batch_with_no_boxes_keeps_their_shape(tmp_path):
    boxes = pa.array([[], [], [[1, 2, 3, 4]], []], pa.list_(pa.list_(pa.float32(), 4)))
    data = sl.parquet(write(tmp_path / "a.parquet", {"boxes": boxes}))
    empty, some = epoch(data, fields={"boxes": sl.Array("boxes", pad=True)}, batch_size=2)
    assert empty["boxes"].shape == (2, 0, 4)
    assert some["boxes"].tolist() == [[[1, 2, 3, 4]], [[0, 0, 0, 0]]]


def test_the_reader_of_tars_points_to_that_of_parquet(tmp_path):
    path = write(tmp_path / "a.parquet", media(range(5)))
    with pytest.raises(sl.DataError, match=r"Read it with sl\.parquet"):
        epoch(sl.shards(path))


def test_a_default_does_not_hide_a_misspelt_column(tmp_path, caplog):
    data = sl.parquet(write(tmp_path / "a.parquet", {"Caption": ["a"], "text": ["b"]}))
    epoch(data, fields={name: sl.Text(name, default="") for name in ("text", "text2", "title")})
    assert not caplog.text
    epoch(data, fields={"caption": sl.Text("caption", default="")})
    assert "has no column 'caption'. Did you mean 'Caption'?" in caplog.text


def test_an_empty_list_of_lists_keeps_its_axes(tmp_path):
    data = sl.parquet(write(tmp_path / "a.parquet", {"a": [[], [], [[1.0, 2.0]], []]}))
    empty, some = epoch(data, fields={"a": sl.Array("a", pad=True)}, batch_size=2)
    assert (empty["a"].shape, some["a"].shape) == ((2, 0, 0), (2, 1, 2))
    assert empty["a_shapes"].shape == some["a_shapes"].shape == (2, 2)
    assert whole(data, {"a": sl.Json("a")})["a"] == [[], [], [[1, 2]], []]


@pytest.mark.parametrize("shuffle", [False, True])
def test_hives_folders_are_columns(tmp_path, shuffle):
    table = {
        "id": [0, 1, 2, 3, 4],
        "lang": ["en", "a/b=é %41", "en", None, "7"],
        "year": [2024, 2024, -3, 0, None],
        "code": ["007", "1", "1", "1", "1"],
    }
    pq.write_to_dataset(pa.table(table), tmp_path / "id=9", ["lang", "year", "code"])
    data = sl.parquet(tmp_path)
    fields = {"id": sl.Int("id"), "lang": sl.Text("lang", default=None), "code": sl.Text("code")}
    batch = plain(whole(data, fields | {"year": sl.Int("year", default=-1)}, shuffle=shuffle))
    found = {name: [batch[name][n] for n in np.argsort(batch["id"])] for name in table}
    assert found == table | {"year": [2024, 2024, -3, 0, -1]}
    some = sl.parquet(f"{tmp_path}/*/lang=en/*/*/*.parquet", key="year")
    assert some.get("-3")["lang"] == "en"
    assert whole(some, {"lang": sl.Text("lang")})["lang"] == ["en", "en"]


def test_partitions_have_keys_of_their_own_wherever_they_lie(tmp_path):
    table = pa.table({"n": range(200), "user": np.arange(200) // 2, "lang": ["a/b"] * 200})
    folder = tmp_path / "run=3/data"
    pq.write_to_dataset(table, folder, ["lang", "user"], basename_template="part-{i}.parquet")
    data, fields = sl.parquet(folder), {"n": sl.Int("n")}
    assert len(set(whole(data, fields)["__key__"])) == 200
    assert whole(data.select(["lang=a%2Fb/user=7/part-0/1"]), fields)["n"].tolist() == [15]
    assert 5 < len(whole(data.split([0.9, 0.1])[1], fields)["n"]) < 40


def test_what_a_failed_attempt_of_spark_left_is_not_read(tmp_path):
    for n, folder in enumerate(["a=1", "_temporary/0/_temporary/attempt_7/a=1", "_other"]):
        write(tmp_path / folder / "part-0.parquet", {"n": [n]})
    assert whole(sl.parquet(tmp_path), {"n": sl.Int("n")})["n"].tolist() == [2, 0]


@pytest.mark.parametrize(
    ("log", "name"),
    [("_delta_log/00000.json", "Delta Lake"), ("metadata/00001-a.metadata.json", "Iceberg")],
)
def test_a_table_with_a_log_gives_no_stale_rows(log, name, tmp_path):
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).write_text("{}")
    pq.write_table(pa.table({"n": [7]}), tmp_path / "part-0.parquet")
    fields = {"n": sl.Int("n")}
    with pytest.raises(ValueError, match=f"a table of {name}.*live files"):
        whole(sl.parquet(tmp_path), fields)
    assert whole(sl.parquet(tmp_path / "*.parquet"), fields)["n"].tolist() == [7]
