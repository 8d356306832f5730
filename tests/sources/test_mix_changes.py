"""Mixes whose weights, datasets and ranks change during a run."""

import itertools
import json
import random
from collections import Counter
from pathlib import Path

import pytest
from batching import documents

import streamloader as sl
from rig.reading import labelled, plain, saved
from rig.shards import encoded, picture, write_shards

STORED = Path(__file__).parents[1] / "stored"
NAMES = ["a", "b", "c"]
PICTURES = [encoded(picture(0, *size), "PNG") for size in ((4, 8), (8, 4))]


def endlessly(loader):
    return itertools.chain.from_iterable(itertools.repeat(loader))


def drawn(batches):
    return flat([batch["label"].tolist() for batch in batches])


def members(number):
    return [*documents.members(number), (f"{number:06d}.png", PICTURES[number % 3 % 2])]


class Run:
    """A run that is stopped and started again. Dataset n has the labels from 1000 n."""

    def __init__(self, folder, rng, sizes, modes, **options):
        self.rng, self.options, self.states, self.seen = rng, options, None, []
        self.sets = []
        for number, (size, index) in enumerate(zip(sizes, modes, strict=True)):
            counts = [size // 3, size // 3, size - size // 3 * 2] if size > 2 else [size]
            paths = write_shards(folder / str(number), counts, members, first=1000 * number)
            self.sets.append(sl.shards(paths, index=index))
        self.present = 1

    def change(self):
        """Other weights, in another order, and perhaps a further dataset."""
        rng = self.rng
        self.present = min(self.present + rng.randint(0, 2), len(self.sets))
        ramp = {rng.randrange(60): rng.choice([0, 1]), rng.randrange(60, 200): rng.random()}
        weights = [rng.choice([0, 0.05, 0.3, 1, ramp]) for _ in range(self.present)]
        weights[rng.randrange(self.present)] = 1
        self.use(rng.sample(list(enumerate(weights)), self.present))

    def use(self, pairs):
        names = [NAMES[number] for number, _ in pairs]
        self.data = sl.mix({self.sets[n]: w for n, w in pairs}, names=names, allow_changes=True)

    def loaders(self, world_size, states, **more):
        for rank in range(world_size):
            options = self.options | more | {"rank": rank, "world_size": world_size}
            with documents.loader(self.data, options.pop("batching", None), **options) as loader:
                if states:
                    loader.load_state_dict(states)
                yield loader

    def idle(self, world_size, states):
        return list(map(saved, self.loaders(world_size, states)))

    def go(self, world_size, steps, states, **more):
        """Each rank's batches, and all ranks' states after each step."""
        batches, after = [], []
        for loader in self.loaders(world_size, states, **more):
            pairs = [(batch, saved(loader)) for batch in itertools.islice(endlessly(loader), steps)]
            batches.append([batch for batch, _ in pairs])
            after.append([state for _, state in pairs])
        return batches, [list(states) for states in zip(*after, strict=True)]

    def stretch(self, world_size, steps, **more):
        """Goes on, and checks that a resume from any rank's state in between gives the same."""
        batches, states = self.go(world_size, steps, self.states, **more)
        stop = self.rng.randrange(steps - 1)
        again, _ = self.go(world_size, steps - stop - 1, self.rng.choice(states[stop]), **more)
        assert [list(map(plain, own)) for own in again] == [
            list(map(plain, own[stop + 1 :])) for own in batches
        ]
        self.states = states[-1]
        return batches


@pytest.mark.parametrize(
    "seed", [0, 1, 2, *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 50))]
)
def test_indexed_data_comes_once_a_pass_through_changes_of_weights_and_ranks(tmp_path, seed):
    rng = random.Random(seed)
    sizes = [rng.choice([1, 2, 5, 17, 30]) for _ in range(3)]
    shuffle = rng.choice([{}, {"shuffle": True, "shuffle_window": 12}, {"shuffle": "full"}])
    run = Run(tmp_path, rng, sizes, [True] * 3, **shuffle)
    run.change()
    for _ in range(4):
        size, steps = rng.randint(1, 5), rng.randint(2, 5)
        batches = run.stretch(size, steps, batch_size=rng.randint(1, 4))
        assert all(state == run.states[0] for state in run.states)
        run.seen += drawn(itertools.chain(*batches))
        if rng.random() < 0.6:
            run.change()
    run.use([(number, 1) for number in range(3)])
    (last,), _ = run.go(1, 1, run.states, batch_size=240, batches_per_epoch=1)
    for number, size in enumerate(sizes):
        counts = Counter(label for label in run.seen if label // 1000 == number)
        is_level = []  # at the end of a pass, unless one was lost or came twice
        for label in (label for label in drawn(last) if label // 1000 == number):
            counts[label] += 1
            is_level.append(len(counts) == size and len(set(counts.values())) == 1)
        assert any(is_level)


BUCKETS = sl.AspectBuckets([(4, 8), (8, 4)], pool=3)
WAYS = {
    "plain": {},
    "repeats": {"repeats": 2},
    "filter": {"stages": [sl.Filter(lambda sample: sample["label"] % 3)]},
    "by length": {"batching": sl.ByLength("ids", pool=3)},
    "budget": {"batching": sl.ByLength("ids", budget=60, pool=3), "batch_size": None},
    "pack": {"batching": sl.Pack("ids", length=32, pool=3), "batch_size": 2},
    "buckets": {"fields": {"label": sl.Int("cls"), "image": sl.Image("png", size=BUCKETS)}},
}
QUICK = [("filter", 0), ("budget", 0)]


@pytest.mark.parametrize(
    ("way", "seed"),
    [
        pytest.param(way, seed, marks=() if (way, seed) in QUICK else pytest.mark.slow)
        for way in WAYS
        for seed in range(8)
    ],
)
def test_any_ranks_state_goes_on_through_changes_with_nothing_lost(
    tmp_path, monkeypatch, way, seed
):
    for name in ("_PART_BATCHES", "_PART_SAMPLES"):  # so that pictures wait within a pool
        monkeypatch.setattr(f"streamloader.batching.pooled.by_aspect.{name}", 1)
    rng = random.Random(f"{way} {seed}")
    modes, size = [rng.random() < 0.5 for _ in range(3)], rng.randint(2, 3)
    options = {"batch_size": 4, "batches_per_epoch": 4, "shuffle": True, "shuffle_window": 9}
    run = Run(tmp_path, rng, [rng.randint(12, 30) for _ in modes], modes, **options | WAYS[way])
    run.options["stages"] = [*run.options.get("stages", ()), sl.Map(with_seed)]
    seen, idle = [], None  # the second is of a run with the same changes, and no steps between
    for _ in range(3):
        run.change()
        seen += itertools.chain(*run.stretch(size, rng.randint(2, 6)))
        run.states, idle = rng.choice([run.states, rng.choice(run.states)]), run.idle(size, idle)
    run.use([(number, 1) for number in range(3)])
    seen += itertools.chain(*run.go(size, 45, run.states)[0])
    due = itertools.chain(*run.go(size, 30, idle)[0])

    def passes(batches):
        """A seed stands for a sample in one pass."""
        distinct = 2 if way == "repeats" else None
        return [seed for batch in batches for seed in flat(batch["seed"])[:distinct]]

    assert len(set(passes(seen))) == len(passes(seen)) and set(passes(due)) <= set(passes(seen))
    for batch in seen:
        assert flat(batch["__source__"]) == [NAMES[n // 1000] for n in flat(batch["label"])]


def with_seed(sample, seed):
    return sample | {"seed": str(seed)}


def flat(column):
    rows = column if isinstance(column, list) else column.tolist()
    return [value for row in rows for value in (row if isinstance(row, list) else [row])]


@pytest.fixture
def two(tmp_path):
    """Samples 0 to 59, and 1000 to 1039."""
    a, b = write_shards(tmp_path / "a", [30, 30]), write_shards(tmp_path / "b", [40], first=1000)
    return sl.shards(a), sl.shards(b)


def steps(data, world_size, count, state=None, **options):
    """The labels of all ranks in each step, and the last rank's state."""
    ranks = []
    for rank in range(world_size):
        with labelled(data, rank=rank, world_size=world_size, **options) as loader:
            if state:
                loader.load_state_dict(state)
            ranks.append([b["label"].tolist() for b in itertools.islice(endlessly(loader), count)])
            after = saved(loader)
    return [flat(list(step)) for step in zip(*ranks, strict=True)], after


def of_second(batches):
    return [sum(label >= 1000 for label in batch) for batch in batches]


def test_ranks_take_turns_at_a_small_dataset(two):
    counts = of_second(steps(sl.mix({two[0]: 15, two[1]: 1}), 8, 8, batches_per_epoch=3)[0])
    assert set(counts) <= {1, 2, 3} and sum(counts) == 16  # and not 0, 0, 8, 0


def test_a_schedule_counts_the_samples_of_all_ranks_and_epochs_through_an_elastic_resume(two):
    data = sl.mix({two[0]: {80: 1, 240: 0}, two[1]: {80: 0, 240: 1}})
    early, state = steps(data, 2, 4, batch_size=20, batches_per_epoch=3)
    late, _ = steps(data, 4, 4, state, batch_size=10, batches_per_epoch=3)
    due = [0, 0, 5, 15, 25, 35, 40, 40]
    assert all(abs(a - b) <= 2 for a, b in zip(of_second(early + late), due, strict=True))
    with labelled(data) as loader:
        assert "0.0% to 100.0% of the mix" in loader.explain()


def test_a_schedule_holds_within_a_nested_and_split_mix_and_a_far_epoch_is_found(two):
    inner = sl.mix({two[0]: {0: 1, 1e2: 0}, two[1]: {0: 0, 1e2: 1}})
    data = sl.mix({inner: 1, two[0]: 1}).split([9, 1])[0]
    options = {"batch_size": 10, "batches_per_epoch": 5}
    whole, _ = steps(data, 1, 20, **options)
    assert of_second(whole)[0] == 0 and of_second(whole)[10:] == [5] * 10
    with labelled(data, **options) as loader:
        loader.set_epoch(3)
        assert [batch["label"].tolist() for batch in loader] == whole[15:]


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("stop", [3, 5, 7])
def test_a_run_on_one_dataset_goes_on_in_a_mix(tmp_path, two, index, stop):
    counts = {"shard-0000.tar": 30, "shard-0001.tar": 30}
    alone = sl.shards(tmp_path / "a", index=index, counts=counts)
    options = {"batch_size": 6, "shuffle": True, "shuffle_window": 8}
    before, state = steps(alone, 2, stop, **options)
    unbroken, _ = steps(alone, 2, stop + 2, **options)
    indexed = sl.shards(tmp_path / "a", counts=counts)  # a state that streamed it goes on so
    mixed = sl.mix({two[1]: 1, indexed: 1}, allow_changes=True)
    after, state = steps(mixed, 2, 2, state, **options)
    after += steps(mixed, 2, 2, state, **options)[0]
    assert of_second(after) == [6] * 4
    assert sorted(n for n in flat(before + after) if n < 1000) == sorted(flat(unbroken))


def test_a_change_must_be_asked_for_and_one_that_is_not_made_changes_nothing(two):
    weights = {two[0]: 3, two[1]: 1}
    whole, _ = steps(sl.mix(weights), 2, 6, shuffle=True)
    _, state = steps(sl.mix(weights), 2, 3, shuffle=True)
    assert steps(sl.mix(weights, allow_changes=True), 2, 3, state, shuffle=True)[0] == whole[3:]
    for other, problem in (
        ({two[0]: {0: 3, 9: 1}, two[1]: 1}, "follow another schedule"),
        (weights | {two[0].select(["000001"]): 1}, "it is of 2 datasets"),
    ):
        with pytest.raises(ValueError, match=f"{problem}.* pass allow_changes=True"):
            steps(sl.mix(other), 2, 1, state, shuffle=True)
    with pytest.raises(ValueError, match="it has seed=0"):
        steps(sl.mix(weights, allow_changes=True), 2, 1, state, shuffle=True, seed=1)


def test_a_small_dataset_is_still_shuffled_once_its_weight_has_grown(two, tmp_path):
    streamed = sl.shards(write_shards(tmp_path / "c", [200], first=1000), index=False)
    options = {"shuffle": True, "shuffle_window": 100, "batch_size": 20, "batches_per_epoch": 9}
    _, state = steps(sl.mix({two[0]: 99, streamed: 1}), 1, 2, **options)
    assert [source["window"] for source in state["sources"]] == [80, 20]
    grown = sl.mix({two[0]: 0, streamed: 1}, allow_changes=True)
    labels = flat(steps(grown, 1, 5, state, **options)[0])
    assert sum(abs(a - b) == 1 for a, b in itertools.pairwise(labels)) < 20


def test_parquet_whose_weight_has_fallen_keeps_its_window_in_memory(two, tmp_path):
    pa, pq = map(pytest.importorskip, ("pyarrow", "pyarrow.parquet"))
    table = pa.table({"cls": range(2000), "text": [f"{n:2000}" for n in range(2000)]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=100)
    rows, options = sl.parquet(tmp_path / "a.parquet"), {"shuffle": True, "memory": "256MiB"}
    options |= {"fields": {"label": sl.Int("cls"), "text": sl.Text("text", default="")}}
    _, state = steps(rows, 1, 2, **options)
    with labelled(sl.mix({rows: 1, two[0]: 99}, allow_changes=True), **options) as loader:
        loader.load_state_dict(state)
        assert "temporary files" not in loader.explain()


def test_a_dataset_that_has_left_is_named(two, tmp_path, caplog):
    _, state = steps(sl.mix({two[0]: 9, two[1]: 1}, names=["web", "books"]), 2, 3)
    grown = sl.shards(write_shards(tmp_path / "c", [41], first=1000))
    data = sl.mix({two[0]: 1, grown: 1}, names=["web", "more"], allow_changes=True)
    assert 1000 in flat(steps(data, 1, 1, state)[0])
    assert "'books' is not in this mix" in caplog.text and "begin anew: 'more'" in caplog.text
    with pytest.raises(ValueError, match="none of its datasets is in this mix"):
        steps(sl.mix({grown: 1}, allow_changes=True), 1, 1, state)


def test_a_replay_that_needs_a_dataset_which_has_left_is_refused(two, tmp_path):
    streamed = sl.shards(tmp_path / "a", index=False)
    _, state = steps(sl.mix({streamed: 1, two[1]: 1}), 2, 3, batches_per_epoch=9)
    with pytest.raises(ValueError, match="a replay would need a dataset that has left"):
        steps(sl.mix({streamed: 1}, allow_changes=True), 2, 1, state, batches_per_epoch=9)


def test_python_sources_are_told_apart_by_their_names():
    def source(first):
        def generate():
            yield from ({"cls": n} for n in range(first, first + 50))

        return sl.external(generate)

    options = {"batches_per_epoch": 9}
    _, state = steps(sl.mix({source(0): 3, source(100): 1}, names=["a", "b"]), 1, 2, **options)
    weights = {source(200): 1, source(100): 2, source(0): 1}
    data = sl.mix(weights, names=["c", "b", "a"], allow_changes=True)
    assert sorted(steps(data, 1, 1, state, **options)[0][0]) == [6, 102, 103, 200]


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 7, "last_batch": "pad", "on_error": "skip"},
        {"batch_size": None, "on_error": "skip"},
        {"batch_size": None, "fields": None},
        {"on_error": "skip", "stages": [sl.Filter(lambda s: s["__source__"] == "b" or s["label"])]},
        {"on_error": "skip", "stages": [sl.Map(lambda sample: {"label": sample["label"]})]},
    ],
)
def test_each_sample_has_the_name_of_its_dataset(tmp_path, two, options):
    def members(n):
        return [(f"{n:06d}.cls", b"bad" if n % 20 == 5 else b"%d" % n)]

    damaged = sl.shards(write_shards(tmp_path / "c", [40], members, first=2000))
    data = sl.mix({sl.mix({two[0]: 1, two[1]: 1}): 2, damaged: 1}, names=["a", "b"])
    with labelled(data, **options) as loader:
        batches = list(loader)
    keys, names = (flat([batch[name] for batch in batches]) for name in ("__key__", "__source__"))
    assert names == ["ab"[int(key) >= 2000] for key in keys] and len(keys) >= 136


def test_without_names_that_column_is_the_users(two):
    stages = [sl.Map(lambda sample: sample | {"__source__": "mine"})]
    with labelled(sl.mix(dict.fromkeys(two, 1)), stages=stages) as loader:
        assert next(iter(loader))["__source__"] == ["mine"] * 4
    with pytest.raises(ValueError, match="changed '__source__'"):
        steps(sl.mix(dict.fromkeys(two, 1), names=["a", "b"]), 1, 1, stages=stages)


def test_a_pipeline_keeps_schedules_names_and_leave_to_change(two):
    data = sl.mix({two[0]: {0: 1, 50: 0.25}, two[1]: 1}, names=["a", "b"], allow_changes=True)
    with labelled(data) as loader, sl.Loader.from_json(loader.to_json()) as again:
        entry = json.loads(again.to_json())["dataset"]
        assert entry["parts"][0]["weight"] == [[0, 1], [50, 0.25]] and entry["allow_changes"]
        assert list(map(plain, again)) == list(map(plain, loader))


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda a, b: sl.mix({a: {}, b: 1}), "needs a weight"),
        (lambda a, b: sl.mix({a: {0.5: 1}, b: 1}), "count of samples must be an int"),
        (lambda a, b: sl.mix({a: {0: 1, 9: -1}, b: 1}), "negative"),
        (lambda a, b: sl.mix({a: {0: 1, 9: 0}, b: {9: 0, 20: 1}}), "After 9 samples every"),
        (lambda a, b: sl.mix({a: dict.fromkeys(range(60_000), 1), b: 1}), "fewer points"),
        (lambda a, b: sl.mix({a: 1, b: 1}, names=["a"]), "2 datasets, and names has 1"),
        (lambda a, b: sl.mix({a: 1, b: 1}, names="ab"), "must be a list"),
        (lambda a, b: sl.mix({a: 1, sl.mix({a: 1, b: 1}): 1}, names=["x", "y"]), "only one name"),
        (lambda a, b: sl.mix({sl.mix({a: 1}, names=["a"]): 1, b: 1}), "outermost"),
        (lambda a, b: sl.Loader(sl.mix({a: 1}, allow_changes=True), level=False), "level=False"),
    ],
)
def test_bad_arguments_are_refused(make, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        make(sl.shards("a.tar"), sl.shards("b.tar"))


def stored_mix(is_streamed):
    whole = sl.shards(STORED / "v1", index=not is_streamed)
    first = sl.shards(STORED / "v1/shard-0000.tar", index=True)
    return sl.mix({first: {0: 0.1, 90: 2}, whole: 1}, names=["one", "all"], allow_changes=True)


@pytest.mark.parametrize("kind", ["indexed", "streamed"])
def test_the_stored_states_of_changed_mixes_resume(kind):
    stored = json.loads((STORED / "v2/changed-mixes.json").read_text())[kind]
    data = stored_mix(kind == "streamed")
    assert steps(data, 2, 6, stored["state"], **stored["options"])[0] == stored["steps"]
