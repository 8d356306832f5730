"""Zeros may end an archive, but not stand in place of its data."""

import gzip
import random

import pytest

import streamloader as sl
from rig.gnu_tar import gnu_tar
from rig.reading import epoch, labelled, saved, valid_labels
from rig.shards import numbered, tar_bytes
from streamloader.formats.archives import tar
from streamloader.formats.archives.walk import TarWalk

SAMPLE = 2048  # bytes
CAPTIONED = tar_bytes([("b.cls", b"1"), ("b.txt", b"a cat"), ("c.cls", b"2")])


def archive(numbers, record=10240):
    content = tar_bytes(m for n in numbers for m in numbered(n))[: len(numbers) * SAMPLE + 1024]
    return content + bytes(-len(content) % record)


def zeroed(content, start, stop):
    return content[:start] + bytes(stop - start) + content[stop:]


def walk(content, step):
    walk = TarWalk(0)
    members = [m for at in range(0, len(content), step) for m in walk.feed(content[at : at + step])]
    walk.finish()
    return len(members)


@pytest.mark.parametrize("step", [512, 700, 2**20])
def test_what_writers_leave_is_accepted_in_any_sequence(step):
    for count in range(1, 7):
        marked, padded = archive(range(count), 512), archive(range(count))
        assert walk(archive(range(1), 512) + padded, step) == 2 + 2 * count
        assert walk(marked + padded + padded + marked, step) == 8 * count


@pytest.mark.parametrize("step", [512, 700, 2**20])
@pytest.mark.parametrize("shift", [0, 512, 1024, 1536])
def test_a_zeroed_page_is_noticed_unless_it_is_exactly_padding(step, shift):
    whole = archive(range(30))
    for start in range(4096 + shift, 28 * SAMPLE - 4096, 4096):
        if shift or (start + 4096) % 10240:
            with pytest.raises(tar.TarError):
                walk(zeroed(whole, start, start + 4096), step)


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zeroed(archive(range(30)), 20 * SAMPLE + 512, 71680), "from inside '000020.bin'"),
        (archive(range(3), 2**16) + archive([3]), "from byte 6,144.* tar --ignore-zeros"),
        (archive(range(3))[: 3 * SAMPLE + 512], "inside its end mark"),
        (zeroed(CAPTIONED, 1536, 10240), "from inside 'b.txt'"),
    ],
    ids=["inside data", "odd joint", "cut mark", "inside text"],
)
def test_other_zeros_are_an_error(tmp_path, content, message, index):
    (tmp_path / "a.tar").write_bytes(content)
    with pytest.raises(sl.DataError, match=message):
        epoch(sl.shards(tmp_path, index=index), batch_size=512)


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("zeros", [0, 1, 513, 9728, 10240, 2**21 + 7])
def test_any_run_of_zeros_may_follow_the_end_mark(tmp_path, zeros, index):
    (tmp_path / "a.tar").write_bytes(archive(range(3), 512) + bytes(zeros))
    assert valid_labels(epoch(sl.shards(tmp_path, index=index))) == [0, 1, 2]


@pytest.mark.parametrize("index", [True, False])
def test_what_gnu_tar_pads_joins_and_deletes(tmp_path, index):
    for n in range(4):
        (tmp_path / f"{n}.cls").write_bytes(b"%d" % n)
    for n, record in enumerate([1, 7, 20, 126, 2048]):
        (tmp_path / "1.bin").write_bytes(random.Random(n).randbytes(3000 * n))
        gnu_tar(tmp_path, f"-b {record} -cf b.tar 0.cls 1.cls 1.bin")
        gnu_tar(tmp_path, "-cf a.tar 2.cls", "-Af a.tar b.tar")
        gnu_tar(tmp_path, "-cf d.tar 3.cls 1.bin 1.cls", "--delete -f d.tar 1.bin 1.cls")
        paths = [(tmp_path / f"{name}.tar").rename(tmp_path / f"{name}{n}.tar") for name in "bad"]
        assert valid_labels(epoch(sl.shards(paths, index=index))) == [0, 1, 2, 0, 1, 3]


@pytest.mark.parametrize("index", [True, False])
def test_several_tars_appended_at_once_are_read_but_a_zeroed_page_in_them_is_not(tmp_path, index):
    for n in range(12):
        (tmp_path / f"{n}.cls").write_bytes(b"%d" % n)
    gnu_tar(tmp_path, "-cf a.tar " + " ".join(f"{n}.cls" for n in range(9)))
    gnu_tar(tmp_path, "-cf b.tar 9.cls", "-cf c.tar 10.cls 11.cls", "-Af a.tar b.tar c.tar")
    assert valid_labels(epoch(sl.shards(tmp_path / "a.tar", index=index))) == list(range(12))
    (tmp_path / "b.tar").write_bytes(zeroed((tmp_path / "a.tar").read_bytes(), 4096, 8192))
    with pytest.raises(sl.DataError, match="zeros in place of data from byte 4,096"):
        epoch(sl.shards(tmp_path / "b.tar", index=index))


@pytest.mark.parametrize("suffix", [".tar", ".tgz"])
@pytest.mark.parametrize("counts", [(4, 4, 5), (3, 4, 1, 2), (6, 600, 600, 9, 1)], ids=str)
def test_appended_tars_of_any_writer_are_read_where_the_padding_bears_them_out(
    tmp_path, counts, suffix, caplog
):
    numbers = iter(range(sum(counts)))
    for n, count in enumerate(counts):
        (tmp_path / str(n)).write_bytes(archive([next(numbers) for _ in range(count)]))
    gnu_tar(tmp_path, "-Af " + " ".join(map(str, range(len(counts)))))
    content, path = (tmp_path / "0").read_bytes(), tmp_path / f"a{suffix}"
    path.write_bytes(content if suffix == ".tar" else gzip.compress(content))
    for index in (None, False):
        with labelled(sl.shards(path, index=index), batch_size=8) as loader:
            batches, states = zip(*[(batch, saved(loader)) for batch in loader], strict=True)
            assert valid_labels(batches) == list(range(sum(counts)))
            for at in {0, len(states) // 2 - 1, len(states) - 2}:
                loader.load_state_dict(states[at])
                assert valid_labels(loader) == valid_labels(batches[at + 1 :])
    assert "comes back" not in caplog.text


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("count", range(10, 15))
def test_a_zeroed_sample_is_not_taken_for_a_joint(tmp_path, count, index):
    (tmp_path / "a.tar").write_bytes(zeroed(archive(range(count)), 5 * SAMPLE, 6 * SAMPLE))
    data = sl.shards(tmp_path, index=index)
    with pytest.raises(sl.DataError, match="zeros in place of data from byte 10,240"):
        epoch(data)
    assert valid_labels(epoch(data, on_error="skip")) == [0, 1, 2, 3]


def test_a_last_member_of_zeros_is_believed_before_the_padding_of_a_common_record():
    content = tar_bytes([("a.bin", bytes(3000))])[:3584]
    assert walk(content.ljust(2**15, b"\0"), 700) == 1


def test_an_endless_run_of_zeros_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tar, "MAX_END_BYTES", 2**21)
    (tmp_path / "a.tgz").write_bytes(
        gzip.compress(archive([0])) + gzip.compress(bytes(2**22)) * 999
    )
    with pytest.raises(sl.DataError, match="ends in at most 256 MiB"):
        epoch(tmp_path)


def test_a_resumed_stream_counts_padding_from_its_own_archives_start(tmp_path):
    second = tar_bytes(m for n in range(1, 200) for m in numbered(n, 100_000))
    (tmp_path / "a.tar").write_bytes(archive(range(1), 512) + second)
    data = sl.shards(tmp_path, index=False)
    fields = {"label": sl.Int("cls"), "content": sl.Bytes("bin")}
    with labelled(data, fields=fields, batch_size=10) as loader:
        states = [saved(loader) for _ in loader]
    assert states[18]["sources"][0]["position"]["lanes"][0][-1] == SAMPLE + 1024
    with labelled(data, fields=fields, batch_size=10) as loader:
        loader.load_state_dict(states[18])
        assert valid_labels(loader) == list(range(190, 200))
