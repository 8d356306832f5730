import gzip
import itertools
import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import streamloader as sl
from rig.proxy import Proxy
from rig.reading import labelled, labels, plain, saved, valid_labels
from rig.shards import numbered, pictured, write_shards
from streamloader.sources.shards.stream import shard_bytes

FIELDS = {"label": sl.Int("cls"), "image": sl.Image("jpg", size=2, crop="random_resized", flip=0.5)}
COUNTS = [13, 0, 17, 7]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("resume"), COUNTS, pictured)


@pytest.fixture
def short_turns(monkeypatch):
    """So that small shards take many turns, which end inside headers and members."""
    monkeypatch.setattr(shard_bytes, "BLOCK_BYTES", 5000)


def dataset(kind, paths):
    if kind == "gzip":
        for path in paths:
            Path(path + ".gz").write_bytes(gzip.compress(Path(path).read_bytes(), mtime=0))
        return sl.shards([path + ".gz" for path in paths])
    return {
        "indexed": sl.shards(paths),
        "streamed": sl.shards(paths, index=False),
        "counted": sl.shards(paths, index=False, counts=dict(zip(paths, COUNTS, strict=True))),
        "pipe": sl.shards([f"pipe:cat {path}" for path in paths]),
        "mix": sl.mix({sl.shards(paths[0]): 1, sl.shards(paths[1:]): 0.6}),
        "streamed mix": sl.mix({sl.shards(paths[0]): 1, sl.shards(paths[1:], index=False): 2}),
    }[kind]


def steps(loader, count):
    """The next batches, over as many loops as that takes, with the state after each."""
    loops = itertools.chain.from_iterable(itertools.repeat(loader))
    return [(plain(batch), saved(loader)) for batch in itertools.islice(loops, count)]


WINDOWED = {"shuffle": True, "shuffle_window": 6}
SECOND_OF_3 = {"rank": 1, "world_size": 3}
ODD = [sl.Filter(lambda sample: sample["label"] % 2)]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("indexed", {}),
        ("indexed", WINDOWED | SECOND_OF_3 | {"last_batch": "pad"}),
        ("indexed", {"shuffle": True, "last_batch": "drop"}),
        ("indexed", {"shuffle": "full"} | SECOND_OF_3),
        ("indexed", WINDOWED | SECOND_OF_3 | {"batches_per_epoch": 5}),
        ("indexed", WINDOWED | {"stages": ODD}),
        ("indexed", WINDOWED | SECOND_OF_3 | {"stages": ODD, "batches_per_epoch": 3}),
        ("streamed", {}),
        ("streamed", WINDOWED | {"last_batch": "drop"}),
        ("streamed", WINDOWED | SECOND_OF_3 | {"batches_per_epoch": 4}),
        ("streamed", WINDOWED | {"rank": 4, "world_size": 6, "batches_per_epoch": 4}),
        ("counted", WINDOWED | SECOND_OF_3),
        ("gzip", WINDOWED),
        ("pipe", WINDOWED),
        ("mix", WINDOWED | SECOND_OF_3),
        ("streamed mix", WINDOWED | {"batches_per_epoch": 4}),
    ],
)
def test_resuming_at_any_batch_gives_those_of_the_unbroken_run(paths, short_turns, kind, options):
    options = {
        "fields": FIELDS,
        "prefetch": 3,
        "memory": "13MB" if kind == "pipe" else "1MB",
    } | options
    with labelled(dataset(kind, paths), **options) as loader:
        start = saved(loader)
        unbroken = steps(loader, 24)
    batches = [batch for batch, _ in unbroken]
    for at, state in enumerate([start] + [state for _, state in unbroken[:12]]):
        with labelled(dataset(kind, paths), **options) as loader:
            loader.load_state_dict(state)
            assert saved(loader) == state
            resumed = steps(loader, 3)
            assert [batch for batch, _ in resumed] == batches[at : at + 3]
            loader.load_state_dict(resumed[1][1])
            assert [batch for batch, _ in steps(loader, 9)] == batches[at + 2 : at + 11]


def test_an_indexed_state_is_small_and_the_same_on_every_rank(paths):
    states = []
    for rank in range(3):
        with labelled(paths, rank=rank, world_size=3, shuffle=True) as loader:
            states.append([state for _, state in steps(loader, 6)])
    assert states[0] == states[1] == states[2]
    assert len(json.dumps(states[0][0])) < 600


def test_a_state_outlives_its_loader(paths):
    with labelled(paths) as loader:
        state = steps(loader, 2)[-1][1]
    assert saved(loader) == state


def test_set_epoch_keeps_a_loaded_position_only_within_its_epoch(paths):
    with labelled(paths, shuffle=True) as loader:
        run = steps(loader, 30)
        order = [batch["label"] for batch, _ in run]
        for state, chosen, expected in [
            (run[12][1], 1, order[13:20]),
            (run[12][1], 2, order[20:]),
            (run[12][1], 0, order[:10]),
            (run[19][1], 1, []),
            (run[19][1], 2, order[20:]),
        ]:
            loader.load_state_dict(state)
            loader.set_epoch(chosen)
            assert labels(loader) == expected


@pytest.mark.parametrize("kind", ["indexed", "streamed", "counted", "mix", "streamed mix"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_set_epoch_alone_never_replays_the_first(paths, kind, shuffle):
    orders = []
    for chosen in (0, 2):
        with labelled(dataset(kind, paths), shuffle=shuffle, batches_per_epoch=2) as loader:
            loader.set_epoch(chosen)
            orders.append(labels(loader))
    assert orders[0] != orders[1]


@pytest.mark.parametrize("kind", ["indexed", "mix"])
@pytest.mark.parametrize("batches_per_epoch", [None, 3])
def test_an_indexed_epoch_is_the_same_however_it_is_reached(paths, kind, batches_per_epoch):
    options = WINDOWED | SECOND_OF_3 | {"batches_per_epoch": batches_per_epoch}
    with labelled(dataset(kind, paths), **options) as loader:
        third = [labels(loader) for _ in range(3)][-1]
    with labelled(dataset(kind, paths), **options) as loader:
        loader.set_epoch(2)
        assert labels(loader) == third
    with labelled(dataset(kind, paths), **options) as loader:
        next(iter(loader)), next(iter(loader))
        assert labels(loader) == third


@pytest.mark.parametrize("index", [True, False])
def test_consumed_data_is_not_fetched_again(tmp_path, bucket, index):
    urls = bucket.upload(write_shards(tmp_path, [150] * 2, lambda n: numbered(n, 100_000)))
    with Proxy(bucket.endpoint) as proxy:
        options = {"fields": None, "batch_size": 10, "shuffle": True, "shuffle_window": 20}
        options["storage"] = sl.Storage(endpoint_url=proxy.url)
        with labelled(sl.shards(urls, index=index), memory="16MB", **options) as loader:
            for _ in itertools.islice(loader, 25):
                state = saved(loader)
        with labelled(sl.shards(urls, index=index), **options) as loader:
            proxy.requests.clear()
            loader.load_state_dict(state)
            assert len(list(loader)) == 5
        # What was left, a window, and the turn that each shard was in.
        assert proxy.sent(".tar") <= (50 + 20) * 102_000 + (0 if index else 3 * 2**20)


@pytest.mark.parametrize("index", [True, False])
def test_data_that_has_only_moved_is_accepted(paths, tmp_path, bucket, index):
    with labelled(sl.shards(bucket.upload(paths), index=index), **WINDOWED) as loader:
        run = steps(loader, 5)
    copies = [shutil.copy(path, tmp_path / f"{n}.tar") for n, path in enumerate(paths)]
    with labelled(copies, **WINDOWED) as loader:  # the state's mode holds, whatever the default
        loader.load_state_dict(run[1][1])
        assert [b["label"] for b, _ in steps(loader, 3)] == [b["label"] for b, _ in run[2:]]


@pytest.mark.parametrize("index", [True, False])
def test_another_runs_state_is_refused_with_the_difference(paths, tmp_path, index):
    with labelled(sl.shards(paths, index=index), **WINDOWED) as loader:
        state = steps(loader, 1)[0][1]
    others = write_shards(tmp_path, COUNTS, pictured, first=100)
    for urls, options, difference in [
        (paths, {"seed": 1}, "it has seed=0, and this loader 1"),
        (
            paths,
            {"shuffle": False, "shuffle_window": None},
            "it has shuffle=True, and this loader False",
        ),
        (paths, {"shuffle_window": 7}, "shuffle_window of the data was 6, and is 7"),
        (paths, {"batches_per_epoch": 7}, "batches_per_epoch"),
        (paths[:3], {}, "shards was 4, and is 3"),
        (paths[::-1], {}, "content was"),
        (others, {}, "the data is not the same"),
    ]:
        with labelled(sl.shards(urls, index=index), **WINDOWED | options) as loader:
            with pytest.raises(ValueError, match=difference):
                loader.load_state_dict(state)
            assert saved(loader)["batch"] == 0


def test_things_that_are_no_state_are_refused(paths):
    with labelled(paths) as loader:
        state = saved(loader)
        for given_state, message in [
            ({"model": 1}, "not a loader's state"),
            ([], "not a loader's state"),
            (state | {"version": 99}, "needs a newer streamloader"),
            (state | {"epoch": "one"}, "damaged"),
            ({name: value for name, value in state.items() if name != "sources"}, "damaged"),
            ([state, state | {"batch": 1}], "saved at different steps"),
        ]:
            with pytest.raises(ValueError, match=message):
                loader.load_state_dict(given_state)


@pytest.mark.parametrize(("kind", "stages"), [("streamed", []), ("indexed", ODD)])
def test_a_list_of_states_serves_each_rank_with_no_replay(paths, kind, stages):
    def make(rank, world_size=2):
        options = {"batches_per_epoch": 9, "stages": stages}
        return labelled(dataset(kind, paths), rank=rank, world_size=world_size, **options)

    runs = []
    for rank in range(2):
        with make(rank) as loader:
            runs.append(steps(loader, 2))
    states = [run[0][1] for run in runs]
    with make(1) as loader:
        loader.load_state_dict(states)
        assert saved(loader) == states[1]
        assert steps(loader, 1)[0][0] == runs[1][1][0]
    with make(1, 3) as loader, pytest.raises(ValueError, match="Resume on as many ranks"):
        loader.load_state_dict(states)


def run_ranks(data, state, world_size, batches, **options):
    """Each rank's labels, and rank 0's state, after `batches` or the rest of the epoch."""
    seen = []
    for rank in reversed(range(world_size)):
        with labelled(data, rank=rank, world_size=world_size, **options) as loader:
            if state:
                loader.load_state_dict(state)
                loader.set_epoch(0)
            seen.append([valid_labels([batch]) for batch in itertools.islice(loader, batches)])
            after = saved(loader)
    assert len(set(map(len, seen))) == 1
    return [sorted(itertools.chain(*step)) for step in zip(*seen, strict=True)], after


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    stints=st.lists(
        st.tuples(st.integers(1, 5), st.integers(1, 4), st.integers(1, 3)), min_size=2, max_size=4
    ),
    shuffle=st.sampled_from([{}, WINDOWED, {"shuffle": True}, {"shuffle": "full"}]),
)
def test_every_sample_is_seen_once_over_any_changes_of_ranks_and_batch_size(paths, stints, shuffle):
    seen, state = [], None
    for number, (world_size, batch_size, batches) in enumerate(stints, 1):
        batches = batches if number < len(stints) else None
        some, state = run_ranks(paths, state, world_size, batches, batch_size=batch_size, **shuffle)
        seen += itertools.chain(*some)
    assert Counter(seen) == Counter(range(37))


def test_from_eight_ranks_to_seven_to_three(tmp_path):
    paths, seen, state = write_shards(tmp_path, [100, 100, 37]), [], None
    for world_size, batch_size, batches in ((8, 4, 2), (7, 3, 3), (3, 16, None)):
        some, state = run_ranks(
            paths, state, world_size, batches, batch_size=batch_size, **WINDOWED
        )
        seen += itertools.chain(*some)
    assert Counter(seen) == Counter(range(237))


def test_a_full_shuffle_gives_the_same_global_batches_on_any_ranks(paths):
    alone, _ = run_ranks(paths, None, 1, None, batch_size=6, shuffle="full")
    first, state = run_ranks(paths, None, 3, 2, batch_size=2, shuffle="full")
    rest, _ = run_ranks(paths, state, 2, None, batch_size=3, shuffle="full")
    assert first + rest == alone


@pytest.mark.parametrize("chosen", [0, 1])
def test_set_epoch_during_a_loop_leaves_its_state_true(paths, chosen):
    with labelled(paths) as loader:
        batches = iter(loader)
        next(batches)
        loader.set_epoch(chosen)
        assert (saved(loader)["epoch"], saved(loader)["batch"]) == (chosen, 0)
        next(batches)
        assert (saved(loader)["epoch"], saved(loader)["batch"]) == (0, 2)
