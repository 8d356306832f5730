"""Zeros are an archive's end only where a writer would have put them."""

import pytest

import streamloader as sl
from rig.reading import epoch, labelled, saved, valid_labels
from rig.shards import numbered, tar_bytes
from streamloader.formats import tar

SAMPLE = 2048  # bytes
CAPTIONED = tar_bytes([("b.cls", b"1"), ("b.txt", b"a cat"), ("c.cls", b"2")])


def archive(numbers, record=10240):
    content = tar_bytes(m for n in numbers for m in numbered(n))[: len(numbers) * SAMPLE + 1024]
    return content + bytes(-len(content) % record)


def zeroed(content, start, stop):
    return content[:start] + bytes(stop - start) + content[stop:]


def walk(content, step):
    walk = tar.TarWalk(0)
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
        (zeroed(archive(range(2559)), 2**22, 5 * 2**20), "from byte 4,194,304"),
        (archive(range(3), 2**16), "from byte 6,144.* pack it again with tar -b 20"),
        (archive(range(3))[:-512], "from byte 6,144"),
        (archive(range(3))[: 3 * SAMPLE + 512], "inside its end mark"),
        (zeroed(CAPTIONED, 1536, 10240), "from inside 'b.txt'"),
    ],
    ids=["last MiB", "tar -b", "cut padding", "cut mark", "inside text"],
)
def test_other_zeros_are_an_error(tmp_path, content, message, index):
    (tmp_path / "a.tar").write_bytes(content)
    with pytest.raises(sl.DataError, match=message):
        epoch(sl.shards(tmp_path, index=index), batch_size=512)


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
