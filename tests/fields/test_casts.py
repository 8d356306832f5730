"""A value that does not fit `Array(dtype=)` is its sample's fault."""

import itertools
import math

import numpy as np
import pytest

import streamloader as sl
from rig.reading import epoch, labelled
from rig.shards import tar_bytes
from rig.writers import npy, put, tfrecord
from streamloader.fields import array, casts

REAL = [*map(np.dtype, "?BbhIQqef"), *map(np.dtype, (">u2", ">i4", ">f8"))]
POWERS = [2**bits for bits in (0, 7, 8, 15, 16, 31, 32, 63, 64)]
EDGES = [sign * (power + step) for power in POWERS for step in (-1, 0, 1) for sign in (1, -1)]
FLOATS = [0.5, -0.5, 1e-30, 65519.0, 65520.0, 3.5e38, -1e300, math.inf, -math.inf, math.nan]


def numbers_of(dtype):
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.array([*map(float, EDGES), *FLOATS]).astype(dtype)
    return np.array([number for number in EDGES if fits(number, dtype)], dtype)


def fits(number, dtype):
    """In Python's exact arithmetic."""
    if dtype.kind == "f":
        info = np.finfo(dtype)
        rounds_to_infinity = 2**info.maxexp - 2 ** (info.maxexp - info.nmant - 2)
        return not math.isfinite(number) or abs(number) < rounds_to_infinity
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return least <= number <= most and number == int(number)


@pytest.mark.filterwarnings("error")
def test_every_pair_of_types_at_every_edge():
    for stored, dtype in itertools.product(REAL, REAL):
        values = numbers_of(stored)
        good = [fits(number, dtype) for number in values.tolist()]
        assert casts.misfit(values[good], dtype) is None, (stored, dtype)
        for bad in values[np.logical_not(good)]:
            found = casts.misfit(np.append(values[good], bad).astype(stored), dtype)
            np.testing.assert_equal(found, bad, f"{stored} as {dtype}")


def test_both_parts_of_a_complex_number_must_fit():
    narrow = np.dtype("complex64")
    assert casts.misfit(np.array([1e30 + 1e30j, complex(math.nan, 0)]), narrow) is None
    assert casts.misfit(np.array([1, 1e300j]), narrow) == 1e300
    assert casts.misfit(np.array([1e300]), narrow) == 1e300


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("stages", [[], [sl.Map(dict)]], ids=["plain", "after a Map"])
@pytest.mark.parametrize("form", ["rows", "columns", "windows", "files", "shard", "records"])
def test_only_that_sample_is_refused_or_skipped(tmp_path, monkeypatch, form, stages, where):
    monkeypatch.setattr(array, "_CHECKED_BYTES", 100)
    rows = np.arange(40).reshape(10, 4)
    rows[6, 2] = 70_000
    members = [(f"{number}.npy", npy(row)) for number, row in enumerate(rows)]
    data = {
        "rows": sl.arrays(put(tmp_path / "c.npy", npy(rows.astype(">i4"))), rows=True),
        "columns": sl.arrays(put(tmp_path / "f.npy", npy(np.asfortranarray(rows))), rows=True),
        "windows": sl.arrays(put(tmp_path / "t.bin", rows.tobytes()), window=4, dtype="int64"),
        "files": sl.arrays([put(tmp_path / name, content) for name, content in members]),
        "shard": sl.shards(put(tmp_path / "s.tar", tar_bytes(members))),
        "records": sl.records(put(tmp_path / "r", tfrecord({"npy": r} for r in rows.tolist()))),
    }[form]
    options = {"batch_size": 10, "stages": stages, "device": where, "output": "numpy"}
    fields = {"x": sl.Array(dtype="uint16")}
    with pytest.raises(sl.DataError, match="6': its 'npy' has 70000, which uint16 cannot hold"):
        epoch(data, fields=fields, **options)
    with labelled(data, fields=fields, on_error="skip", **options) as loader:
        (batch,) = loader
    assert batch["x"][batch["__valid__"]].tolist() == np.delete(rows, 6, 0).tolist()
    (batch,) = epoch(data, fields={"x": sl.Array(dtype="uint16", region=np.s_[:2])}, **options)
    assert batch["x"].tolist() == rows[:, :2].tolist()


def test_ragged_arrays_beside_a_damaged_one(tmp_path):
    arrays = [[1.0], [2.0, math.nan], [], [2.5, 3, 4], [5, 6]]
    members = [(f"{number}.npy", npy(values)) for number, values in enumerate(arrays)]
    path = put(tmp_path / "s.tar", tar_bytes([*members, ("5.npy", b"no array")]))
    fields = {"x": sl.Array(dtype="int64", pad=True)}
    (batch,) = epoch(path, fields=fields, batch_size=6, on_error="skip")
    assert batch["x"][batch["__valid__"]].tolist() == [[1, 0], [0, 0], [5, 6]]
