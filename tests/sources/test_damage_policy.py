"""One rule on damage, for files of arrays and records as for shards."""

import numpy as np
import pytest

import streamloader as sl
from rig.reading import epoch
from streamloader.sources.damage import is_nearly_all


def test_nearly_all_is_over_nine_tenths():
    assert is_nearly_all(91, 100) and not is_nearly_all(90, 100) and not is_nearly_all(0, 0)


def rows_beside_ruins(folder, ruins):
    np.save(folder / "good.npy", np.arange(8))
    for number in range(ruins):
        (folder / f"{number}.npy").write_text("<html>no</html>")
    data = sl.arrays(folder, rows=True)
    return epoch(data, fields={"x": sl.Array()}, batch_size=8, on_error="skip")


def test_losing_nearly_every_array_stops_a_run(tmp_path):
    with pytest.raises(sl.DataError, match=r"Nearly all of the data .* 10 of 11 files"):
        rows_beside_ruins(tmp_path, 10)


def test_losing_most_arrays_does_not(tmp_path):
    (batch,) = rows_beside_ruins(tmp_path, 8)
    assert batch["x"].tolist() == list(range(8))


def test_files_that_are_sound_but_too_short_are_no_loss(tmp_path):
    for number in range(40):
        np.save(tmp_path / f"short-{number}.npy", np.arange(3))
    for number in range(2):
        (tmp_path / f"{number}.npy").write_text("<html>no</html>")
    np.save(tmp_path / "good.npy", np.arange(4))
    (batch,) = epoch(sl.arrays(tmp_path, window=4), fields={"x": sl.Array()}, on_error="skip")
    assert batch["x"].tolist() == [[0, 1, 2, 3]]
