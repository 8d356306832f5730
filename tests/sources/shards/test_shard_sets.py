"""Sets of shards that are damaged, incomplete, or reached in another way than before."""

import json
import os
import tarfile
from contextlib import nullcontext
from pathlib import Path

import pytest

import streamloader as sl
from rig.indexes import dali_index, store_index
from rig.reading import epoch, labelled, labels, saved, valid_labels
from rig.shards import numbered, tar_bytes, write_shards
from rig.writers import put
from streamloader.sources.shards import modes

both_modes = pytest.mark.parametrize("index", [True, False])
MEMBERS = [member for n in range(5) for member in numbered(n)]


@both_modes
def test_a_member_appended_again_is_a_fault(tmp_path, index):
    (tmp_path / "a.tar").write_bytes(tar_bytes([*MEMBERS, ("000001.cls", b"77")]))
    data = sl.shards(tmp_path, index=index)
    with pytest.raises(sl.DataError, match=r"repeats '000001\.cls' at byte 10,240"):
        epoch(data)
    with labelled(data, on_error="skip") as loader:
        assert valid_labels(loader) == [0, 2, 3, 4]
        assert loader.stats()["skipped"] == (1 if index else 2)  # a stream has a slot for each


@pytest.mark.parametrize("index", [True, False, "stored"])
def test_a_key_that_returns_whole_is_a_second_sample_with_one_warning(tmp_path, index, caplog):
    (tmp_path / "a.tar").write_bytes(tar_bytes(MEMBERS + MEMBERS[:4]))
    if index == "stored":
        store_index(tmp_path)
    assert valid_labels(epoch(sl.shards(tmp_path, index=bool(index)))) == [*range(5), 0, 1]
    assert len(caplog.records) == 1 and "'000000' comes back at byte 10,240" in caplog.text


def test_a_dali_index_joins_members_that_lie_apart(tmp_path):
    (tmp_path / "a.tar").write_bytes(tar_bytes(MEMBERS[::2] + MEMBERS[1::2]))
    with tarfile.open(tmp_path / "a.tar") as archive:
        lines = [f"{m.name[-3:]} {m.offset_data} {m.size} {m.name}" for m in archive]
    (tmp_path / "a.idx").write_text("\n".join(["v1.2 10", *lines]))
    data = sl.shards(tmp_path, index=[tmp_path / "a.idx"])
    assert labels(epoch(data)) == [[0, 1, 2, 3], [4]]


def test_a_stored_entry_with_no_samples_is_checked(tmp_path, bucket):
    urls = bucket.upload(write_shards(tmp_path, [3, 0]))
    store_index(urls)
    bucket.put("shard-0001.tar", tar_bytes(numbered(9)))
    with pytest.raises(sl.DataError, match=r"0001\.tar is not the shard that"):
        epoch(urls)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_shard_repaired_in_place_is_not_blamed_for_its_old_fault(tmp_path, on_error):
    path = Path(write_shards(tmp_path, [9, 9], lambda n: numbered(n, 9000)[::-1])[1])
    whole = path.read_bytes()
    path.write_bytes(whole[: 4 * 10752 + 512].ljust(len(whole), b"\0"))
    store_index(tmp_path)
    path.write_bytes(whole)
    with pytest.raises(sl.DataError, match="is not the shard that"):
        epoch(tmp_path, on_error=on_error)
    store_index(tmp_path)
    assert valid_labels(epoch(tmp_path)) == list(range(18))


@pytest.mark.parametrize("command", ["cat '%s' -", "cat '%s' || true", "cat <'%s'|cat"])
def test_counts_find_the_shard_in_a_command(tmp_path, command):
    paths = write_shards(tmp_path / "a b", [3, 6])
    counts = {"shard-0000.tar": 3, "shard-0001.tar": 6}
    with labelled(sl.shards([f"pipe:{command % path}" for path in paths], counts=counts)) as loader:
        assert len(loader) == 3


def test_a_name_with_a_space_is_matched_over_http(tmp_path, bucket, monkeypatch):
    monkeypatch.setattr(modes, "MAX_SCANNED_BYTES", 0)
    bucket.put("my shard.tar", tar_bytes(MEMBERS))
    bucket.put("sizes.json", b'{"my shard.tar": 5}')
    bucket.make_public()
    url = f"{bucket.endpoint}/{bucket.name}/my%20shard.tar"
    with labelled(sl.shards(url, index=False)) as loader:
        assert len(loader) == 2
    store_index(bucket.url)
    assert len(epoch(url, shuffle="full")) == 2
    store_index(url, str(tmp_path))
    assert len(epoch(sl.shards(bucket.url, index=str(tmp_path)))) == 2


def piped(paths):
    return [f"pipe:cat {path}" for path in paths]


def resumed(before, after, **options):
    """The labels after the first batch: of the unbroken run, and of the resumed one."""
    with labelled(before, **options) as loader:
        batches = iter(loader)
        next(batches)
        state, rest = saved(loader), labels(batches)
    with labelled(after, **options) as loader:
        loader.load_state_dict(state)
        return rest, labels(loader)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_state_from_commands_serves_a_local_copy_and_no_other_data(tmp_path, shuffle):
    paths = write_shards(tmp_path, [7, 6])
    rest, again = resumed(piped(paths), paths, shuffle=shuffle)
    assert again == rest and len(rest) == 3
    with pytest.raises(ValueError, match="is not the same"):
        resumed(piped(paths), write_shards(tmp_path / "b", [7, 6], first=1), shuffle=shuffle)


def test_a_state_that_cannot_move_says_why(tmp_path, bucket):
    paths = write_shards(tmp_path, [5] * 9)
    with pytest.raises(ValueError, match="a command gives no size"):
        resumed(sl.shards(paths, index=False), piped(paths))
    with pytest.raises(ValueError, match="from 8 shards at once, and now is from 64"):
        resumed(piped(paths), paths, shuffle=True)
    urls = bucket.upload(paths[:1])
    idx = bucket.put("shard-0000.idx", dali_index(paths[0], "v1.1"))
    with pytest.raises(ValueError, match=r"was read through DALI's index of version 1\.1"):
        resumed(urls, paths[:1])
    assert resumed(urls, sl.shards(paths[:1], index=idx)) == ([[4]], [[4]])


def test_weights_on_another_scale_are_the_same_mix(tmp_path):
    a, b = map(sl.shards, write_shards(tmp_path, [10, 30]))
    rest, again = resumed(sl.mix({a: 0.1, b: 0.7}), sl.mix({a: 1, b: 7}))
    assert again == rest


@both_modes
@pytest.mark.parametrize("batches_per_epoch", [None, 50])
@pytest.mark.parametrize("damage", ["html", "cut", "all cut", "all cut, with counts"])
def test_losing_nearly_everything_to_damage_stops_a_run(tmp_path, damage, batches_per_epoch, index):
    paths = write_shards(tmp_path, [100] * 40)
    for path in paths if "all" in damage else paths[1:]:
        if damage == "html":
            Path(path).write_text("<html>no</html>")
        else:
            os.truncate(path, 8192)
    counts = {Path(path).name: 100 for path in paths} if "counts" in damage else None
    data = sl.shards(paths, index=index, counts=counts)
    with pytest.raises(sl.DataError, match=r"early all of the data|are being skipped"):
        epoch(data, on_error="skip", batch_size=100, batches_per_epoch=batches_per_epoch)


@both_modes
def test_one_bad_shard_stops_no_rank(tmp_path, index):
    paths = write_shards(tmp_path, [4, 4, 4])
    Path(paths[1]).write_text("<html>" + " " * 2**20)
    options = {"on_error": "skip", "batches_per_epoch": 6, "world_size": 3}
    for rank in range(3):
        assert len(epoch(sl.shards(paths, index=index), rank=rank, **options)) == 6


@both_modes
def test_counts_let_shards_that_all_lack_their_end_be_read(tmp_path, index):
    paths = write_shards(tmp_path, [5, 5])
    for path in paths:
        os.truncate(path, 5 * 2048)
    data = sl.shards(paths, index=index, counts={Path(path).name: 5 for path in paths})
    assert valid_labels(epoch(data, on_error="skip")) == [0, 1, 2, 3, 5, 6, 7, 8]


@both_modes
@pytest.mark.parametrize("listed_by", ["manifest.json", "sizes.json"])
def test_a_folder_that_lacks_listed_shards_is_refused(tmp_path, listed_by, index):
    paths = write_shards(tmp_path, [2] * 4)
    if listed_by == "sizes.json":
        (tmp_path / listed_by).write_text(json.dumps({Path(path).name: 2 for path in paths}))
    else:
        store_index(tmp_path)
    epoch(sl.shards(tmp_path, index=index))
    for path in paths[2:]:
        os.remove(path)
    message = rf"lacks 2 shards .*{listed_by} lists: shard-0002\.tar, shard-0003\.tar\. Finish"
    with pytest.raises(sl.StorageError, match=message):
        epoch(sl.shards(tmp_path, index=index), on_error="skip")
    assert valid_labels(epoch(sl.shards(tmp_path / "*.tar", index=index))) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("listed", "lacks"),
    [
        (["a.tar", "b.tar", "._c.tar", "notes.txt"], None),
        (["val/a.tar", "val/b.tar", "train/a.tar", "train/c.tar"], None),
        (["val/a.tar", "val/d.tar", "train/c.tar"], r"d\.tar"),
        (["s3://old/place/a.tar?sig=1", "s3://old/place/c.tar?sig=1"], r"c\.tar"),
        (["./a.tar", "more/e.tar", "more/f.tar"], r"f\.tar"),
    ],
)
def test_a_list_counts_only_for_its_own_folder_in_any_compression(tmp_path, listed, lacks):
    for name in "a.tar", "b.tar.gz", "more/e.tar":
        put(tmp_path / "val" / name, tar_bytes(MEMBERS))
    (tmp_path / "val/sizes.json").write_text(json.dumps(dict.fromkeys(listed, 5)))
    with pytest.raises(sl.StorageError, match=rf"lists: {lacks}\.") if lacks else nullcontext():
        assert len(valid_labels(epoch(tmp_path / "val"))) == 15


def test_a_quoted_link_in_a_list_is_refused_without_its_secret(bucket):
    url = bucket.put("shards.txt", b'"http://127.0.0.1:1/a.tar?X-Amz-Signature=SECRET"\n')
    with pytest.raises(sl.DataError, match=r"line 1: .* looks like a URL") as caught:
        epoch(url)
    assert "SECRET" not in str(caught.value)
