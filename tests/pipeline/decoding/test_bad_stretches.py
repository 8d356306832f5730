"""`on_error="skip"` where a whole batch, and those around it, have no good sample."""

import itertools

import pytest

import streamloader as sl
from rig.reading import epoch, labelled, plain, saved, valid_labels
from rig.shards import write_shards


def rows(count, bad):
    return [{"cls": b"?" if n in bad else n} for n in range(count)]


@pytest.mark.parametrize("batch_size", [None, 1, 8, 9])
@pytest.mark.parametrize("bad", [[99], [50, 51], range(40, 72), range(30), range(70, 100)])
def test_a_python_source_gives_every_good_sample(batch_size, bad):
    data = sl.external(rows(100, bad))
    with labelled(data, batch_size=batch_size, on_error="skip") as loader:
        for run in (1, 2):
            batches = list(loader)
            if batch_size is None:
                given = [
                    int(sample["label"]) for sample in batches if sample.get("__valid__", True)
                ]
            else:
                given = valid_labels(batches)
            assert given == [n for n in range(100) if n not in bad]
            assert loader.stats()["skipped"] == run * len(bad)


def test_a_state_from_before_or_after_batches_that_were_left_out_resumes():
    data = sl.external(rows(60, range(12, 40)))
    with labelled(data, on_error="skip") as loader:
        run = [(plain(batch), saved(loader)) for batch in loader]
    assert len(run) < 15
    for at in range(len(run) - 1):
        with labelled(data, on_error="skip") as loader:
            loader.load_state_dict(run[at][1])
            assert list(map(plain, loader)) == [batch for batch, _ in run[at + 1 :]]


def test_an_epoch_of_known_length_keeps_all_its_batches():
    batches = epoch(sl.external(rows(100, range(8, 60))), on_error="skip", batches_per_epoch=25)
    assert len(batches) == 25
    assert valid_labels(batches) == [*range(8), *range(60, 100)]


@pytest.mark.parametrize("count", [3, 200])
def test_a_python_source_with_nothing_good_is_an_error(count):
    with pytest.raises(sl.DataError, match="100% of the samples"):
        epoch(sl.external(rows(count, range(count))), on_error="skip")


def test_an_endless_python_source_with_nothing_good_is_an_error():
    data = sl.external(itertools.repeat({"cls": b"?"}))
    with pytest.raises(sl.DataError, match="100% of the samples"):
        epoch(data, on_error="skip", batch_size=512)


@pytest.mark.parametrize("index", [True, False])
def test_shards_of_which_most_are_wholly_bad(tmp_path, index):
    def is_good(n):
        return n // 300 in (2, 4)

    paths = write_shards(
        tmp_path, [300] * 5, lambda n: [(f"{n}.cls", b"%d" % n if is_good(n) else b"?")]
    )
    batches = epoch(sl.shards(paths, index=index), on_error="skip", batch_size=16)
    assert valid_labels(batches) == list(filter(is_good, range(1500)))


def test_a_stream_that_begins_with_a_long_bad_stretch(tmp_path):
    paths = write_shards(
        tmp_path, [5000], lambda n: [(f"{n}.cls", b"?" if n < 3000 else b"%d" % n)]
    )
    batches = epoch(sl.shards(paths, index=False), on_error="skip", batch_size=1000)
    assert valid_labels(batches) == list(range(3000, 5000))
