"""What the loader makes of the values that stages return."""

import numpy as np
import pytest

import streamloader as sl
from rig.reading import epoch, labels
from rig.shards import pictured, write_shards

PICTURES = {"label": sl.Int("cls"), "image": sl.Image("jpg", size=4)}


@pytest.fixture
def data(tmp_path):
    return write_shards(tmp_path, [13], pictured)


def backwards(columns):
    return {name: column[::-1] for name, column in columns.items()}


def backwards_in_place(columns):
    columns["__key__"].reverse()
    return columns


def by_last_digit(columns):
    order = np.argsort(columns["label"] * 7 % 10)
    return {"y": columns["label"][order] + 1}


def labels_backwards_in_place(columns):
    columns["label"][:] = columns["label"][::-1].copy()
    return columns


def shuffled(columns):
    return {"label": np.random.default_rng().permutation(columns["label"]).astype("int32")}


def noisy(columns):
    flips = np.random.default_rng().random(len(columns["label"])) < 0.1
    return {"label": columns["label"] ^ flips}


def adding(value):
    return [sl.Map(lambda sample: sample | {"x": value(sample["label"])})]


@pytest.mark.parametrize(
    ("fn", "metadata", "message"),
    [
        (backwards, True, "the order of the rows"),
        (backwards_in_place, True, "the order of the rows"),
        (backwards, False, "the order of the rows .as 'label'"),
        (labels_backwards_in_place, True, "the order of the rows .as 'label'"),
        (shuffled, False, "the order of the rows"),
        (by_last_digit, True, "the order of the rows .as 'y'"),
        (lambda c: {"in": {"ids": sorted(map(str, -c["label"]))[::-1]}}, False, "as 'in.ids'"),
        (lambda c: c | {"label": np.roll(c["label"], 1).tolist()}, True, "the order of the rows"),
        (lambda columns: {"label": columns["label"][:2]}, False, "'label' had 4, and now has 2"),
    ],
)
def test_map_batch_cannot_part_rows_from_their_images(data, fn, metadata, message):
    with pytest.raises(ValueError, match=f"{message}.*'image'.*OnDevice"):
        epoch(data, fields=PICTURES, stages=[sl.MapBatch(fn)], metadata=metadata)


@pytest.mark.parametrize("batch_size", [2, 4])
@pytest.mark.parametrize(
    "fn",
    [
        lambda columns: {"label": columns["label"] ^ 1},
        lambda columns: {"label": columns["label"] ^ 3, "place": np.arange(len(columns["label"]))},
        lambda columns: {"y": np.eye(13)[columns["label"]]},
        lambda columns: {"y": columns["label"] - columns["label"].mean()},
        lambda columns: {"y": columns["label"].cumsum()},
        lambda columns: columns | {"other": columns["label"][::-1]},
        lambda columns, seed: {"t": np.random.default_rng(seed).random(len(columns["label"]))},
        noisy,
    ],
)
def test_values_that_only_look_moved_are_delivered(data, fn, batch_size):
    options = {"batch_size": batch_size, "batches_per_epoch": 40}
    assert len(epoch(data, fields=PICTURES, stages=[sl.MapBatch(fn)], **options)) == 40


def test_a_function_that_keeps_a_column_is_called_once_a_batch(data):
    calls = []
    stage = sl.MapBatch(lambda columns: calls.append(1) or columns | {"y": -columns["label"]})
    assert len(epoch(data, fields=PICTURES, stages=[stage])) == len(calls)


def test_rows_can_be_reordered_where_every_column_is_seen(data):
    assert labels(epoch(data, stages=[sl.MapBatch(backwards)]))[0] == [3, 2, 1, 0]
    usual = epoch(data, fields=PICTURES)[0]
    batch = epoch(data, fields=PICTURES, stages=[sl.OnDevice(backwards)])[0]
    assert batch["label"].tolist() == [3, 2, 1, 0]
    assert np.array_equal(batch["image"], usual["image"][::-1])


def test_beside_images_map_batch_may_rename_keys_and_add_columns_of_any_length(data):
    def change(columns):
        return {"__key__": [f"a/{key}" for key in columns["__key__"]], "ends": np.arange(9)}

    batch = epoch(data, fields=PICTURES, stages=[sl.MapBatch(change)])[0]
    assert (batch["__key__"][1], len(batch["ends"])) == ("a/000001", 9)
    assert np.array_equal(batch["image"], epoch(data, fields=PICTURES)[0]["image"])


def test_asking_map_batch_for_an_image_points_to_on_device(data):
    with pytest.raises(KeyError) as caught:
        epoch(data, fields=PICTURES, stages=[sl.MapBatch(lambda columns: columns["image"])])
    assert "sl.OnDevice" in caught.value.__notes__[-1]


@pytest.mark.parametrize("kind", [sl.MapBatch, sl.OnDevice])
@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_a_batch_stage_may_reuse_its_buffer(data, kind, output):
    scratch = pytest.importorskip(output).zeros(4)

    def fill(batch):
        scratch[:] = int(batch["label"][0])
        return {"whole": scratch, "nested": [{"view": scratch[:1]}]}

    batches = epoch(data, stages=[kind(fill)], output=output)
    assert [batch["whole"].tolist() for batch in batches] == [[n] * 4 for n in (0, 4, 8, 12)]
    assert [batch["nested"][0]["view"].item() for batch in batches] == [0, 4, 8, 12]


def test_a_column_that_is_passed_on_is_not_copied(data):
    given = []
    stages = [sl.OnDevice(lambda batch: given.append(batch["image"]) or batch)]
    (batch,) = epoch(data, fields=PICTURES, stages=stages, batch_size=13)
    assert any(batch["image"] is image for image in given)


@pytest.mark.parametrize("kind", ["thread", "async", "process"])
def test_map_may_reuse_its_buffer_and_its_dict(data, kind):
    scratch, result = np.zeros(1), {}

    def fill(sample):
        scratch[0] = sample["label"]
        result.update(x=scratch, label=sample["label"])
        return result

    async def fill_async(sample):
        return fill(sample)

    stage = sl.Map(fill_async if kind == "async" else fill, processes=kind == "process")
    (batch,) = epoch(data, stages=[stage], batch_size=13)
    assert batch["x"][:, 0].tolist() == batch["label"].tolist() == list(range(13))


def test_large_integers_are_exact_or_refused(data):
    large = [2**62 + 1, 2**63 + 1]
    batch = epoch(data, stages=adding(lambda n: np.uint64(large[n % 2])))[0]
    assert batch["x"].dtype == np.uint64 and batch["x"].tolist() == large * 2
    with pytest.raises(ValueError, match=r"does not fit int64 .*sample '000001'.*numpy\.uint64"):
        epoch(data, stages=adding(lambda n: large[n % 2]))


@pytest.mark.parametrize(
    ("one", "other", "message"),
    [
        (np.zeros(1), np.zeros(2), r"float64 of shape \(2,\)"),
        (np.int64(1), np.uint64(2**63 + 1), "uint64"),
        (np.ones(1, np.int64), np.ones(1, np.uint64), r"uint64 of shape \(1,\)"),
        (1, 0.5, "float64"),
        (1, None, "None or missing"),
        ("a", 1, "int64"),
    ],
)
def test_samples_that_disagree_are_named(data, one, other, message):
    with pytest.raises(ValueError, match=f"'x' .*'000000', and {message} in .*sample '000002'"):
        epoch(data, stages=adding(lambda n: other if n == 2 else one))


def test_a_ragged_column_is_a_list_in_a_batch_of_one_too(data):
    batches = epoch(data, stages=adding(lambda n: [np.arange(n)]))
    assert [(type(b["x"]), len(b["x"])) for b in batches] == [(list, 4)] * 3 + [(list, 1)]
    assert batches[0]["x"][3][0].tolist() == [0, 1, 2]


def test_a_map_leaves_the_columns_of_auto_and_json_as_lists():
    data = sl.external([{"npy": np.arange(n), "json": n} for n in range(5)])
    fields = {"a": sl.Auto("npy"), "j": sl.Json("json")}
    batches = epoch(data, fields=fields, stages=[sl.Map(dict)])
    assert [type(batch[name]) for batch in batches for name in fields] == [list] * 4


def test_whole_batches_that_disagree_get_one_warning(data, caplog):
    epoch(data, stages=adding(float))
    assert not caplog.text
    epoch(data, stages=adding(lambda n: 0 if n < 4 else 0.5))
    assert caplog.text.count("Column 'x' is an array of") == 1


@pytest.mark.parametrize("name", ["__valid__", "image_box", "__key__", "__url__"])
def test_map_cannot_set_the_loaders_own_columns(data, name):
    fields = {"image": sl.Image("jpg", size=4, geometry=True)}
    with pytest.raises(ValueError, match=f"'{name}'.*sample '000000'.*another name"):
        epoch(data, fields=fields, stages=[sl.Map(lambda sample: sample | {name: "mine"})])
