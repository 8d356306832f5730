"""Streamed shards whose members lie apart, or come again, give what an index gives."""

import gzip
import itertools
import random

import pytest

import streamloader as sl
from rig.gnu_tar import gnu_tar
from rig.proxy import Proxy
from rig.reading import epoch, labelled, plain, saved, valid_labels
from rig.shards import numbered, payload, tar_bytes, write_shards
from streamloader.formats.archives import returns
from streamloader.formats.archives.grouping import Runs, Sample
from streamloader.sources.shards.stream import joining, shard_bytes

FIELDS = {"label": sl.Int("cls"), "blob": sl.Bytes("bin", default=b"")}
MEMBERS = [member for n in range(30) for member in numbered(n)]


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    monkeypatch.setattr(shard_bytes, "BLOCK_BYTES", 5000)


@pytest.fixture
def dear_searches(monkeypatch):
    """As for shards that are large or remote."""
    monkeypatch.setattr(joining, "_CHEAP_BYTES", 0)


def shard(folder, members, kind="plain", name="a.tar"):
    content = tar_bytes(members)
    (folder / name).write_bytes(gzip.compress(content) if kind == "gzip" else content)
    return f"pipe:cat {folder / name}" if kind == "pipe" else str(folder / name)


def samples(urls, index=False, **options):
    with sl.Loader(sl.shards(urls, index=index), device="cpu", **options) as loader:
        return [plain(sample) | {"__url__": "", "__local_path__": ""} for sample in loader]


def laid_out(layout, rng, first=0):
    members = [
        (f"{n:03}.{extension}", content)
        for n in range(first, first + 20)
        for extension, content in [
            ("cls", b"%d" % n),
            ("bin", payload(n, rng.choice([0, 100, 7000]))),
            ("txt", b"t%d" % n),
        ]
    ]
    if layout == "readdir":
        rng.shuffle(members)
    elif layout == "by extension":
        members.sort(key=lambda member: member[0][-3:])
    return members


@pytest.mark.parametrize("kind", ["plain", "gzip", "pipe"])
@pytest.mark.parametrize("layout", ["readdir", "by extension"])
@pytest.mark.parametrize("fields", [None, FIELDS, {"blob": sl.Bytes("bin")}])
def test_members_in_any_order_give_the_samples_of_an_index(tmp_path, kind, layout, fields):
    for seed in range(3):
        members = laid_out(layout, random.Random(seed))
        expected = samples(shard(tmp_path, members, name="twin.tar"), True, fields=fields)
        assert len(expected) == 20
        assert samples(shard(tmp_path, members, kind), fields=fields) == expected


@pytest.mark.parametrize("fields", [None, FIELDS])
@pytest.mark.parametrize("flags", ["-czf", "-cjf", "--format=pax -czf"])
def test_a_tar_of_a_folder(tmp_path, dear_searches, fields, flags):
    (tmp_path / "d").mkdir()
    for name, content in laid_out("readdir", random.Random(0)):
        (tmp_path / "d" / name).write_bytes(content)
    gnu_tar(tmp_path, f"{flags} x.tgz d", "--sort=name -cf twin.tar d")
    found = samples(tmp_path / "x.tgz", None, fields=fields)
    found.sort(key=lambda sample: sample["__key__"])
    assert found == samples(tmp_path / "twin.tar", True, fields=fields)


@pytest.mark.parametrize("kind", ["plain", "gzip"])
@pytest.mark.parametrize("shuffle", [{}, {"shuffle": True, "shuffle_window": 7}])
def test_joined_shards_are_shared_by_ranks_and_resume_anywhere(
    tmp_path, dear_searches, kind, shuffle
):
    rng, seen = random.Random(1), []
    urls = [
        shard(tmp_path, laid_out(layout, rng, 20 * n), kind, f"{n}.tar")
        for n, layout in enumerate(["readdir", "adjacent", "by extension"])
    ]
    data = sl.shards(urls, index=False, counts=dict.fromkeys(urls, 20))
    for rank in range(2):
        options = shuffle | {"fields": FIELDS, "rank": rank, "world_size": 2, "memory": "2MB"}
        with labelled(data, **options) as loader:
            run = [(plain(batch), saved(loader)) for batch in loader]
        for at, (_, state) in enumerate(run[:-1], 1):
            with labelled(data, **options) as loader:
                loader.load_state_dict(state)
                assert list(map(plain, loader)) == [later for later, _ in run[at:]]
        for batch, _ in run:
            seen += batch["label"]
            assert batch["blob"] == [
                payload(n, len(blob)) for n, blob in zip(batch["label"], batch["blob"], strict=True)
            ]
    assert sorted(seen) == list(range(60))


@pytest.mark.parametrize("kind", ["plain", "gzip", "pipe"])
@pytest.mark.parametrize("stop", [0, 3])
def test_a_member_that_comes_again_is_found_however_late_and_after_a_resume(
    tmp_path, dear_searches, kind, stop
):
    url = shard(tmp_path, [*MEMBERS, ("000001.cls", b"77")], kind)
    data, options = sl.shards(url, index=False), {"fields": FIELDS, "memory": "1MB"}
    with labelled(data, **options) as loader:
        list(itertools.islice(loader, stop))
        state = saved(loader)
    with labelled(data, **options) as loader:
        loader.load_state_dict(state)
        with pytest.raises(sl.DataError, match=r"repeats '000001\.cls'"):
            list(loader)
    with labelled(data, on_error="skip", **options) as loader:
        loader.load_state_dict(state)
        assert 77 not in valid_labels(loader) and "repeats" in str(loader.stats()["last_skips"])


def test_a_member_that_nothing_foretold_is_an_error_whose_cure_works(tmp_path, dear_searches):
    with pytest.raises(sl.DataError, match=r"'000000' apart .* tar --sort=name"):
        samples(shard(tmp_path, [*MEMBERS, ("000000.txt", b"late")], "gzip"))
    (tmp_path / "d").mkdir()
    gnu_tar(tmp_path, "-xf a.tar -C d", "--sort=name -czf b.tgz d")
    assert samples(tmp_path / "b.tgz")[0]["txt"] == b"late"


def test_damage_in_a_shard_that_is_joined_gives_no_half_sample(tmp_path):
    path = tmp_path / "a.tar"
    path.write_bytes(tar_bytes(MEMBERS[1::2] + MEMBERS[::2])[:45_000])
    with (
        labelled(sl.shards(path, index=False), fields=FIELDS) as loader,
        pytest.raises(sl.DataError, match="cut short"),
    ):
        next(iter(loader))


def test_remote_shards_with_optional_members_are_fetched_once(tmp_path, bucket, monkeypatch):
    monkeypatch.setattr(shard_bytes, "BLOCK_BYTES", 2**18)
    paths = write_shards(tmp_path, [200] * 3, lambda n: numbered(n, 20_000)[n % 3 == 1 :])
    urls = bucket.upload(paths)
    with Proxy(bucket.endpoint) as proxy:
        storage = sl.Storage(endpoint_url=proxy.url)
        batches = epoch(sl.shards(urls, index=False), fields=FIELDS, storage=storage)
        assert valid_labels(batches) == list(range(600))
        assert proxy.sent(".tar") < 1.2 * sum(path.stat().st_size for path in tmp_path.iterdir())


def test_remote_samples_of_one_member_cost_one_short_search(tmp_path, bucket, monkeypatch):
    monkeypatch.setattr(shard_bytes, "BLOCK_BYTES", 2**15)
    monkeypatch.setattr(joining, "_CHEAP_BYTES", 2**17)
    members = [numbered(n, 20_000)[0] for n in range(100)]
    urls = bucket.upload([shard(tmp_path, members, "gzip", f"{n}.tar") for n in range(3)])
    with Proxy(bucket.endpoint) as proxy:
        assert len(samples(urls, storage=sl.Storage(endpoint_url=proxy.url))) == 300
        assert proxy.sent(".tar") < 1.2 * sum(path.stat().st_size for path in tmp_path.iterdir())


def test_too_many_members_to_join_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(returns, "MAX_NAMES", 40)
    members = [MEMBERS[0], *MEMBERS[2:4], MEMBERS[1], *MEMBERS[4:]]
    with pytest.raises(sl.DataError, match="limit of 40 members"):
        samples(shard(tmp_path, members, "gzip"), fields=FIELDS)


def test_every_key_is_remembered():
    def runs(numbers, extensions="ab"):
        return [Runs(tuple(extensions), [b"%d" % n for n in numbers], list(numbers))]

    seen, again = returns.SeenKeys(), range(0, 20_000, 7)
    for start in range(0, 20_000, 500):
        assert seen.add(runs(range(start, start + 500))) == []
    assert seen.add(runs(again, "ba")) == [(Sample(b"%d" % n, n), True) for n in again]
    assert seen.add(runs([0], "a")) == [(Sample(b"0", 0), False)]
