import itertools
from pathlib import Path

import pytest

import streamloader as sl
from rig.reading import epoch, labelled, labels, plain, saved, valid_labels
from rig.shards import pictured, write_shards

FIELDS = {"label": sl.Int("cls"), "image": sl.Image("jpg", size=4, crop="random_resized")}
pytestmark = pytest.mark.parametrize("index", [True, False])


def spoilt(tmp_path, count, bad, index):
    """Bad samples have, in turn, a bad image, a bad label, and no image."""

    def members(n):
        label, image = pictured(n)
        ways = [[label, (image[0], image[1][:200])], [(label[0], b"?"), image], [label]]
        return ways[n % 3] if n in bad else [label, image]

    return sl.shards(write_shards(tmp_path, [count], members), index=index)


def test_a_bad_slot_gets_the_next_good_sample_from_outside_its_batch(tmp_path, index, caplog):
    data = spoilt(tmp_path, 12, {1, 2, 4, 9}, index)
    with labelled(data, fields=FIELDS, on_error="skip") as loader:
        batches = list(loader)
        assert loader.stats()["skipped"] == 4
    assert labels(batches)[:2] == [[0, 6, 5, 3], [8, 5, 6, 7]]
    assert labels(batches)[2][1] in (0, 3, 5, 6, 7)
    assert valid_labels(batches) == [0, 3, 5, 6, 7, 8, 10, 11]
    assert batches[0]["__key__"][2] == "000005"
    assert (batches[0]["image"][2] == batches[1]["image"][1]).all()
    assert all(f"shard-0000.tar, sample '00000{n}'" in caplog.text for n in (1, 2, 4, 9))


def test_without_skip_the_error_comes_after_the_batches_before_it(tmp_path, index):
    with labelled(spoilt(tmp_path, 12, {9}, index), fields=FIELDS) as loader:
        batches = iter(loader)
        assert labels(itertools.islice(batches, 2)) == [[0, 1, 2, 3], [4, 5, 6, 7]]
        with pytest.raises(sl.DataError, match="sample '000009': its 'jpg' cannot be read"):
            next(batches)
        assert saved(loader)["batch"] == 2


def test_substitutes_are_free_of_timing_and_the_same_after_a_resume(tmp_path, index):
    data = spoilt(tmp_path, 41, set(range(0, 41, 4)) | {1, 2, 3, 39}, index)
    options = {"fields": FIELDS, "on_error": "skip", "shuffle": True, "last_batch": "pad"}
    with labelled(data, **options) as loader:
        run = [(plain(batch), saved(loader)) for batch in loader]
    assert all(len(set(batch["label"])) == 4 for batch, _ in run[:-1])
    for at in (0, 5, 9):
        with labelled(data, prefetch=1, **options) as loader:
            loader.load_state_dict(run[at][1])
            assert list(map(plain, loader)) == [batch for batch, _ in run[at + 1 :]]


def test_a_twin_stands_in_only_where_there_is_no_other(tmp_path, index):
    (batch,) = epoch(spoilt(tmp_path, 3, {0, 2}, index), fields=FIELDS, on_error="skip")
    assert labels([batch]) == [[1, 1, 1]] and batch["__valid__"].tolist() == [False, True, False]


def test_the_log_is_not_flooded(tmp_path, index, caplog):
    with labelled(
        spoilt(tmp_path, 200, set(range(0, 200, 2)), index), fields=FIELDS, on_error="skip"
    ) as loader:
        assert valid_labels(loader) == list(range(1, 200, 2))
        assert loader.stats()["skipped"] == len(loader.stats()["last_skips"]) == 100
    assert len(caplog.records) == 20


@pytest.mark.parametrize("good", [set(), set(range(0, 60, 15))])
def test_a_run_in_which_nearly_everything_is_skipped_stops(tmp_path, index, good):
    with pytest.raises(sl.DataError, match=r"nearly all of the data is bad|93% of the samples"):
        epoch(spoilt(tmp_path, 60, set(range(60)) - good, index), fields=FIELDS, on_error="skip")


def test_a_long_bad_stretch_does_not_stop_a_run(tmp_path, index):
    paths = write_shards(
        tmp_path, [900], lambda n: [(f"{n}.cls", b"?" if 100 <= n < 700 else b"%d" % n)]
    )
    batches = epoch(sl.shards(paths, index=index), on_error="skip")
    assert valid_labels(batches) == [*range(100), *range(700, 900)]


def test_a_run_that_resumes_in_a_bad_stretch_goes_on(tmp_path, index):
    paths = write_shards(
        tmp_path, [3000], lambda n: [(f"{n}.cls", b"?" if 500 <= n < 1700 else b"%d" % n)]
    )
    data = sl.shards(paths, index=index, counts={paths[0]: 3000})
    with labelled(data, on_error="skip", batch_size=100) as loader:
        list(itertools.islice(loader, 5))
        state = saved(loader)
    with labelled(data, on_error="skip", batch_size=100) as loader:
        loader.load_state_dict(state)
        assert valid_labels(loader) == list(range(1700, 3000))


def test_a_rank_whose_only_samples_are_bad_keeps_step(tmp_path, index):
    paths = write_shards(tmp_path, [60, 60])
    Path(paths[1]).write_bytes(b"<html>")
    data = sl.shards(paths, index=index, counts=dict.fromkeys(paths, 60))
    assert len({len(epoch(data, on_error="skip", rank=r, world_size=2)) for r in range(2)}) == 1
    data = sl.shards(write_shards(tmp_path / "b", [2], lambda n: [(f"{n}.cls", [b"0", b"?"][n])]))
    assert labels(epoch(data, on_error="skip", rank=1, world_size=2)) == [[0]]
