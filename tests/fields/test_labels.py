import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamloader as sl
from rig.reading import epoch, labels
from rig.shards import write_shards
from rig.writers import npy
from streamloader.fields.decimals import FEWEST

texts = st.integers(0, 10**18 - 1).map(str) | st.sampled_from(["0", "007", "-3", " 4\n", "9" * 18])


@settings(max_examples=25)
@given(some=st.lists(texts, min_size=1, max_size=5), index=st.booleans())
def test_a_large_batch_of_labels_reads_as_python_reads_them(tmp_path_factory, some, index):
    written = [some[n % len(some)] for n in range(FEWEST)]
    paths = write_shards(
        tmp_path_factory.mktemp("labels"),
        [FEWEST // 2] * 2,
        lambda n: [(f"{n}.cls", written[n].encode())],
    )
    (batch,) = labels(epoch(sl.shards(paths, index=index), batch_size=FEWEST + 1, last_batch="pad"))
    assert batch == list(map(int, written + written[-1:]))


@pytest.mark.parametrize("bad", [b"", b"1:", b"/1", b"9" * 19])
def test_one_bad_label_in_a_large_batch_is_named(tmp_path, bad):
    paths = write_shards(tmp_path, [FEWEST], lambda n: [(f"{n}.cls", bad if n == 77 else b"12")])
    with pytest.raises(sl.DataError, match="sample '77': its 'cls' is not an integer"):
        epoch(paths, batch_size=FEWEST)


def label(folder, content, field=sl.Int):
    paths = write_shards(folder, [1], lambda n: [("0.cls", content)])
    return epoch(paths, fields={"x": field("cls")})[0]["x"][0]


@pytest.mark.parametrize("field", [sl.Int, sl.Auto])
@pytest.mark.parametrize(
    "content",
    [b"30.0", b"+30.\r\n", b"3.000000000000000000e+01\n", b"3E1", "30.0".encode("utf-16")],
)
def test_a_whole_number_may_be_written_as_a_float(tmp_path, content, field):
    assert label(tmp_path, content, field) == 30


def test_a_whole_number_may_be_stored_as_a_float(tmp_path):
    assert label(tmp_path, npy(np.float32([-3]))) == -3


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (b"3.5", "3.5 is not whole"),
        (b"3.00000000000000000000000000000001", "is not whole"),
        (b"1e-999", "is not whole"),
        (npy(np.nan), "NaN is not whole"),
        (b"1.2345678901234568e+18", "digits may have been lost"),
        (b"1e999", "digits may have been lost"),
        (npy(np.float16(4097)), "digits may have been lost"),
        (b"1e999999999", "invalid literal"),
        (b"nan", "invalid literal"),
    ],
    ids=range(9),
)
def test_any_other_float_is_refused(tmp_path, content, why):
    with pytest.raises(sl.DataError, match=f"sample '0'.*{why}"):
        label(tmp_path, content)
