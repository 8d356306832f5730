"""A stream keeps within `memory` whatever its samples' sizes, and refuses what is past a limit."""

import gzip
import json
import tarfile
import tempfile

import pytest

import streamloader as sl
from rig import child
from rig.reading import epoch, labelled, plain, saved
from rig.shards import numbered, tar_bytes, write_shards

FIELDS = {"label": sl.Int("cls"), "blob": sl.Bytes("bin")}
END = bytes(1024)

# One epoch under a cap on memory. It prints the samples or the error, and how far it grew in MiB.
CAPPED = """
    import json, logging, re, resource, sys
    import streamloader as sl
    def status(name):
        return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
    logging.disable(logging.WARNING)
    resource.setrlimit(resource.RLIMIT_DATA, (status("VmData") + 900 * 2**20,) * 2)
    for url, options in json.loads(sys.argv[1]):
        if options.pop("bin", True):
            options["fields"] = {"x": sl.Bytes("bin")}
        open("/proc/self/clear_refs", "w").write("5")
        before = status("VmRSS")
        try:
            data = sl.shards(url, index=False)
            with sl.Loader(data, batch_size=1, prefetch=2, device="cpu", **options) as loader:
                outcome = sum(1 for _ in loader)
        except sl.DataError as error:
            outcome = str(error)
        print(json.dumps([outcome, (status("VmHWM") - before) >> 20]))
"""


def capped(*runs):
    given = json.dumps([(str(url), options) for url, options in runs])
    return [json.loads(line) for line in child.run(CAPPED, given).splitlines()]


def header(name, size=0, kind=tarfile.REGTYPE):
    info = tarfile.TarInfo(name)
    info.size, info.type = size, kind
    return info.tobuf(tarfile.GNU_FORMAT)


def hollow(path, members):
    """A tar of names and sizes, whose members take no disk."""
    with path.open("wb") as out:
        for name, size in members:
            out.write(header(name, size))
            out.seek(size + -size % 512, 1)
        out.write(END)


@pytest.mark.parametrize("shuffle", [{}, {"shuffle": True, "shuffle_window": 100}])
def test_samples_that_are_far_larger_than_the_first(tmp_path, shuffle):
    for shard in range(4):
        sizes = [1000] * 700 * (shard == 0) + [4_000_000] * 40
        hollow(tmp_path / f"{shard}.tar", [(f"{n}.bin", size) for n, size in enumerate(sizes)])
    [(samples, grown)] = capped((tmp_path, shuffle | {"memory": "100MiB"}))
    assert samples == 860 and grown < 180


def test_members_that_lie_apart_and_unwanted_ones_are_not_held(tmp_path):
    names = [f"{n}.{extension}" for extension in ("cls", "bin", "mp4") for n in range(60)]
    hollow(tmp_path / "a.tar", [(name, 1 if "cls" in name else 4_000_000) for name in names])
    [(samples, grown)] = capped((tmp_path, {"memory": "60MiB"}))
    assert samples == 60 and grown < 120


def test_small_members_do_not_keep_the_blocks_of_large_ones(tmp_path):
    sizes = {"bin": 10, "mp4": 200_000}
    hollow(tmp_path / "a.tar", [(f"{n}.{e}", sizes[e]) for n in range(2000) for e in sizes])
    [(samples, grown)] = capped((tmp_path, {"memory": "60MiB"}))
    assert samples == 2000 and grown < 80


@pytest.fixture
def uneven(tmp_path):
    paths = write_shards(tmp_path, [600, 60], lambda n: numbered(n, 300_000 if n >= 580 else 10))
    return sl.shards(paths, index=False)


WINDOWED = {"fields": FIELDS, "shuffle": True, "shuffle_window": 200, "batch_size": 50}


def test_a_window_on_disk_gives_the_same_batches_and_resumes(uneven):
    expected = list(map(plain, epoch(uneven, **WINDOWED)))
    with labelled(uneven, memory="12MB", **WINDOWED) as loader:
        run = [(plain(batch), saved(loader)) for batch in loader]
        assert [batch for batch, _ in run] == expected
        loader.load_state_dict(run[9][1])
        assert list(map(plain, loader)) == expected[10:]


def test_a_window_with_no_disk_says_what_to_do(uneven, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(sl.StorageError, match=r"TMPDIR .* raise memory, or lower shuffle_window"):
        epoch(uneven, memory="12MB", on_error="skip", **WINDOWED)


def pax(**records):
    info = tarfile.TarInfo("b.bin")
    info.pax_headers = {name.replace("_", "."): value for name, value in records.items()}
    return info.tobuf(tarfile.PAX_FORMAT)


def test_counts_in_an_archive_are_refused_past_their_limits(tmp_path):
    comment = b"13 comment=x\n".ljust(512, b"\0")
    sparse = {"GNU_sparse_map": "0,0"}
    lines = b"%d\n" % 2**40
    cases = {
        "far more than any needs": header("x", 2**32, tarfile.XHDTYPE),
        "over 64 extended headers": (header("x", 13, tarfile.XHDTYPE) + comment) * 65,
        "over 4,096 bytes": header("n" * 5000 + ".bin"),
        "limit of 1 TiB": header("b.bin", 2**41),
        "limit of 4 GiB": pax(GNU_sparse_size=str(2**39), **sparse),
        "limit of 1,048,576": pax(GNU_sparse_major="1", GNU_sparse_realsize="9", size="512")
        + lines.ljust(512, b"\0"),
        "limit of 65,536 members": b"".join(header(f"b.{n}") for n in range(2**16 + 1)),
        "over 1,024 extensions": b"".join(header(f"{n}.{n}") for n in range(2000)),
        "at most 256 MiB": b"",
    }
    runs, first = [], tar_bytes([("a.bin", b"1")], tarfile.GNU_FORMAT)[:1024]
    for number, (limit, content) in enumerate(cases.items()):
        zeros = gzip.compress(bytes(2**24), 1) * 100 if not content else b""
        (path := tmp_path / f"{number}.tgz").write_bytes(
            gzip.compress(first + content + END, 1) + zeros
        )
        runs.append((path, {"bin": "extensions" not in limit}))
    for limit, (outcome, grown) in zip(cases, capped(*runs), strict=True):
        assert limit in outcome and grown < 150, limit
