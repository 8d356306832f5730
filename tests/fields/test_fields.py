"""`Array` on members of tars, and optional fields of every kind."""

import numpy as np
import pytest

import streamloader as sl
from rig.reading import epoch, labelled, plain
from rig.shards import encoded, picture, tar_bytes
from rig.writers import npy, put


@pytest.fixture(params=[True, False], ids=["indexed", "streamed"])
def shard(request, tmp_path):
    """Makes a shard with a sample for each array, and no `npy` where that is None."""

    def make(*arrays):
        members = [
            (f"{n}.txt", b"") if array is None else (f"{n}.npy", npy(array))
            for n, array in enumerate(arrays)
        ]
        return sl.shards(put(tmp_path / "s.tar", tar_bytes(members)), index=request.param)

    return make


def batch_of(data, field, **options):
    (batch,) = epoch(data, fields={"x": field}, metadata=False, **options)
    return batch


def test_arrays_stack_whatever_their_byte_order_and_layout(shard):
    one = np.arange(6, dtype=np.int16).reshape(2, 3)
    x = batch_of(shard(one, one.astype(">i2"), np.asfortranarray(one)), sl.Array())["x"]
    assert x.tolist() == [one.tolist()] * 3
    assert x.dtype == np.int16 and x.flags.c_contiguous and x.flags.owndata


def test_dtype_casts(shard):
    x = batch_of(shard(np.uint16([1, 65535]), np.float64([2, -3])), sl.Array(dtype=np.int32))["x"]
    assert (x.dtype, x.tolist()) == (np.int32, [[1, 65535], [2, -3]])


def test_ragged_arrays_are_padded_and_measured(shard):
    data = shard(np.ones((2, 1), int), np.ones((1, 2), int), np.ones((0, 2), int))
    assert plain(batch_of(data, sl.Array(pad=True, fill=-1), last_batch="pad")) == {
        "x": [[[1, -1], [1, -1]], [[1, 1], [-1, -1]], *[[[-1, -1], [-1, -1]]] * 2],
        "x_lengths": [2, 1, 0, 0],
        "x_shapes": [[2, 1], [1, 2], [0, 2], [0, 2]],
    }


def test_a_region_and_a_pad_give_a_fixed_shape(shard):
    field = sl.Array(region=np.s_[:3], pad=3)
    batch = batch_of(shard(np.arange(1, 9), np.arange(1, 3)), field)
    assert plain(batch)["x"] == [[1, 2, 3], [1, 2, 0]] and batch["x_lengths"].tolist() == [3, 2]


def test_a_stand_in_leaves_no_trace_of_the_bad_sample(shard):
    data = shard(np.ones(1), np.ones(9), np.ones(2))
    with labelled(data, fields={"x": sl.Array(pad=2)}, on_error="skip") as loader:
        (batch,) = loader
    assert batch["__valid__"].tolist() == [True, False, True]
    assert batch["x"].sum(axis=1).tolist() == batch["x_lengths"].tolist()


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ([[1], [1, 2]], {}, r"shape \(1,\) in .*'0', and of shape \(2,\) in .*'1'\. Pass pad="),
        ([[1], [1.0]], {}, "int64 in .* float64 in .* Pass dtype="),
        ([[1], [[1]]], {"pad": True}, "Padding adds no axes"),
        ([[1, 2, 3]], {"pad": 2}, "Cut it with region="),
        ([1], {"pad": True}, "too few axes"),
        ([[1]], {"region": np.s_[:, :]}, "the region more axes"),
        ([[1j]], {"dtype": "float32"}, "is complex"),
        ([np.uint8([1])], {"pad": 2, "fill": -100}, "uint8 cannot hold"),
        ([np.float16([1])], {"pad": 2, "fill": -1e9}, "float16 cannot hold"),
        ([None], {}, "no 'npy' for field 'x'. It has 'txt'"),
    ],
)
def test_arrays_that_do_not_fit_the_field(shard, arrays, options, message):
    with pytest.raises(ValueError, match=message):
        batch_of(shard(*arrays), sl.Array(**options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "object"}, "numeric type"),
        ({"region": (1, 5)}, "takes slices"),
        ({"region": np.s_[::2]}, "without steps"),
        ({"pad": 0}, "at least 1"),
        ({"pad": (2**20, 2**20)}, "over the limit"),
        ({"fill": 1}, "goes with pad"),
        ({"fill": -1e9, "pad": True, "dtype": "float16"}, "fill has -1000000000.0, which float16"),
        ({"default": [1, 300], "dtype": "uint8"}, "default has 300, which uint8 cannot hold"),
        ({"default": [1]}, "needs dtype"),
        ({"default": None, "dtype": "int8"}, "array of real numbers"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sl.Array(**options)


def test_the_columns_that_padding_adds_are_reserved():
    with pytest.raises(ValueError, match="adds a column 'x_lengths'"):
        labelled("a.tar", fields={"x": sl.Array(pad=True), "x_lengths": sl.Int("cls")})


def test_packed_bytes_need_a_batch():
    with pytest.raises(ValueError, match=r"'x' has device=True.*pass a batch_size"):
        labelled("a.tar", fields={"x": sl.Bytes("bin", device=True)}, batch_size=None)


def test_torch_output(shard):
    torch = pytest.importorskip("torch")
    x = batch_of(shard(np.ones(2, ">f4")), sl.Array(dtype=torch.float16), output="torch")["x"]
    assert (x.dtype, x.tolist()) == (torch.float16, [[1, 1]])


def test_an_empty_default_suits_any_axes(shard):
    field = sl.Array(default=[], dtype="int8", pad=True)
    batch = batch_of(shard(None, np.ones((1, 2))), field)
    assert plain(batch)["x"] == [[[0, 0]], [[1, 1]]] and batch["x_lengths"].tolist() == [0, 1]


@pytest.mark.parametrize("stages", [[], [sl.Map(dict)], [sl.Filter(bool)]], ids=repr)
@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize("index", [True, False])
def test_every_field_can_be_optional(tmp_path, stages, batch_size, index):
    members = {"cls": b"3", "txt": b"hi", "json": b"[1]", "npy": npy([1, 2])}
    members["png"] = encoded(picture(0, 2, 2).point(lambda _: 9).convert("L"), "PNG")
    path = put(
        tmp_path / "s.tar", tar_bytes([*((f"a.{e}", c) for e, c in members.items()), ("b.x", b"")])
    )
    cases = {
        "int": (sl.Int("cls", default=-1), 3, -1),
        "text": (sl.Text("txt", default=None), "hi", None),
        "json": (sl.Json("json", default={}), [1], {}),
        "bytes": (sl.Bytes("txt", default=b"?"), b"hi", b"?"),
        "auto": (sl.Auto("mp;json", default="none"), [1], "none"),
        "array": (sl.Array(default=np.zeros(2), dtype="int8"), [1, 2], [0, 0]),
        "image": (sl.Image("png", size=1, default=7), [[[9]]] * 3, [[[7]]] * 3),
        "mask": (sl.Mask("png", default=255), [[9]], [[255]]),
    }
    options = {"stages": stages, "batch_size": batch_size}
    fields = {name: case[0] for name, case in cases.items()}
    batches = list(map(plain, epoch(sl.shards(path, index=index), fields=fields, **options)))
    for name, (_, *expected) in cases.items():
        assert [value for batch in batches for value in batch[name]] == expected
