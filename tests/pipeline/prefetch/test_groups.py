"""Batches travel in groups, which must never show. `prefetch=1` has none, and is the reference."""

import itertools
import random
import signal
import threading
import time

import numpy as np
import pytest

import streamloader as sl
from rig import child
from rig.reading import labelled, plain, saved, valid_labels
from rig.shards import numbered, write_shards
from streamloader.pipeline import parts
from streamloader.pipeline.prefetch import groups

COUNTS = [70, 71, 62]


def members(n):
    return [*numbered(n), (f"{n:06d}.id", b"bad" if n % 13 in (5, 6) else b"%d" % n)]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("groups"), COUNTS, members)


def trace(data, **options):
    """Two epochs of batches, each with the state and the counts after it."""
    seen = []
    with labelled(data, **options) as loader:
        for batch in itertools.chain(loader, loader):
            stats = loader.stats()
            counts = [stats[name] for name in ("batches", "samples", "bytes", "skipped", "wraps")]
            seen.append((plain(batch), saved(loader), counts))
    return seen


def drawn_case(seed, paths):
    rng = random.Random(seed)
    counts = {path.rpartition("/")[2]: count for path, count in zip(paths, COUNTS, strict=True)}

    def shards(some):
        return sl.shards(some, index=rng.random() < 0.5, counts=counts)

    data = sl.mix({shards(paths[:1]): 2, shards(paths[1:]): 1}) if seed % 3 == 0 else shards(paths)
    options = {
        "batch_size": rng.choice([None, 2, 3, 8]),
        "last_batch": rng.choice(["partial", "pad", "drop"]),
        "batches_per_epoch": rng.choice([None, 60]),
        "stages": [],
    }
    if rng.random() < 0.7:
        options |= {"shuffle": True, "shuffle_window": 30}
    if rng.random() < 0.5:
        options |= {"fields": {"label": sl.Int("id")}, "on_error": "skip"}
    if is_filtered := rng.random() < 0.4:
        options["stages"].append(sl.Filter(lambda sample, seed: seed % 3 > 0))
    if options["batch_size"] and rng.random() < 0.4:
        options["stages"].append(sl.MapBatch(lambda batch, seed: batch | {"seed": [seed]}))
    if options["batches_per_epoch"] or not is_filtered:
        options |= {"rank": rng.randrange(3), "world_size": 3}
    return data, options


@pytest.mark.parametrize("seed", range(24))
def test_groups_change_no_batch_state_or_count(paths, seed):
    data, options = drawn_case(seed, paths)
    assert trace(data, **options) == trace(data, prefetch=1, **options)


@pytest.fixture
def lengths(monkeypatch):
    """Those of all groups that are made."""
    found, begin = [], groups.GroupIterator.__init__
    monkeypatch.setattr(
        groups.GroupIterator,
        "__init__",
        lambda group, batches, *rest: found.append(len(batches)) or begin(group, batches, *rest),
    )
    return found


@pytest.mark.parametrize("index", [True, False])
def test_small_batches_do_travel_in_groups(tmp_path, lengths, index):
    with labelled(sl.shards(write_shards(tmp_path, [2000]), index=index)) as loader:
        assert valid_labels(loader) == list(range(2000))
    assert sum(lengths) == 500 and len(lengths) < 25


def test_groups_shorten_where_samples_turn_out_large(lengths):
    data = sl.external(lambda info: {"bin": bytes(200_000)}, length=400)
    with labelled(data, fields=None, batch_size=None, memory="8MB") as loader:
        assert sum(1 for _ in loader) == 400
    assert max(lengths) <= 5


def test_what_a_map_returns_counts_towards_the_batches_ahead(paths):
    made = []
    large = sl.Map(lambda sample: made.append(1) or {"clip": np.zeros(2**20, np.uint8)})
    with labelled(paths, stages=[large], memory="16MiB") as loader:
        next(batches := iter(loader))
        time.sleep(0.5)
        assert len(made) <= 4 + 16
        assert sum(len(batch["clip"]) for batch in batches) == sum(COUNTS) - 4


def test_a_filter_after_a_map_does_not_cap_its_workers_at_the_batch_size(paths):
    running, peaks = set(), []

    def slow(sample):
        running.add(threading.get_ident())
        time.sleep(0.02)
        peaks.append(len(running))
        running.remove(threading.get_ident())
        return sample

    stages = [sl.Map(slow, workers=16), sl.Filter(lambda sample: True)]
    with labelled(paths, stages=stages, batch_size=2) as loader:
        assert valid_labels(loader) == list(range(sum(COUNTS)))
    assert max(peaks) > 2


def test_batches_that_wait_to_share_a_thread_all_arrive(tmp_path, monkeypatch):
    decoders = parts.Decoders
    monkeypatch.setattr(parts, "Decoders", lambda *given: decoders(*given[:-1], pause=0.05))
    with labelled(write_shards(tmp_path, [150, 151])) as loader:
        for _ in range(3):
            assert valid_labels(loader) == list(range(301))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
@pytest.mark.parametrize("options", ["batch_size=3", "batch_size=3, prefetch=2", "batch_size=None"])
def test_an_interrupt_inside_next_loses_no_batch_and_moves_no_state(paths, options):
    code = f"""
        import random, signal, sys
        import numpy as np
        from rig.reading import labelled

        def interrupt(_, frame):
            global is_armed
            while frame and frame.f_code.co_name != "__next__":
                frame = frame.f_back
            if frame and is_armed:
                is_armed = False
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        interrupts, rng, is_armed = 0, random.Random(0), False
        with labelled(sys.argv[1:], {options}) as loader:
            while interrupts < 150:
                seen = [next(batches := iter(loader))]
                while True:
                    try:
                        is_armed = True
                        signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, 3e-5))
                        seen.append(next(batches))
                    except KeyboardInterrupt:
                        interrupts += 1
                        assert loader.state_dict()["batch"] == len(seen)
                    except StopIteration:
                        break
                assert np.hstack([batch["label"] for batch in seen]).tolist() == [*range(203)]
            signal.setitimer(signal.ITIMER_REAL, 0)
        print("none lost")
    """
    assert child.run(code, *paths) == "none lost\n"
