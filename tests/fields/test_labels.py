import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamloader as sl
from rig.reading import epoch, labels
from rig.shards import write_shards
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
