import asyncio
import dataclasses
import io
import itertools
import queue
import subprocess
import sys
import threading
import time
import traceback

import numpy as np
import PIL.Image
import pytest

import streamloader as sl
from rig.reading import epoch, labelled, labels, plain, saved, valid_labels
from rig.shards import encoded, picture, write_shards


def numbered(info):
    return {"cls": info.idx_in_epoch, "json": dataclasses.astuple(info)}


def ten(info):
    if info.idx_in_epoch >= 10:
        raise StopIteration
    return numbered(info)


async def ten_async(info):
    await asyncio.sleep(0.001 * (info.idx_in_epoch % 3))
    return ten(info)


def generate():
    yield from ({"cls": number} for number in range(10))


async def generate_async():
    for sample in generate():
        yield sample


class Stream:
    def __aiter__(self):
        return generate_async()


INFO = {"label": sl.Int("cls"), "info": sl.Json("json")}
TEN = [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
UNCOUNTED = [ten, ten_async, generate, generate_async, list(generate()), Stream()]


def one(sample, **options):
    data = sl.external(lambda info: sample, length=1)
    (batch,) = epoch(data, **{"fields": None} | options)
    return {name: column[0] for name, column in batch.items()}


def test_values_pass_the_seam_as_bytes():
    array = np.arange(6, dtype=np.float16).reshape(2, 3).T
    sample = {"bin": b"\0\1", "view": memoryview(b"ab"), "CLS": np.int8(-3), "flag": True}
    sample |= {"txt": "né", "json": {"a": [np.int64(1)]}, "list": (1, 2), "real": 0.5, "gone": None}
    got = one(sample | {"npy": array, "__key__": "a/b", "__local_path__": object()})
    assert np.array_equal(np.load(io.BytesIO(got.pop("npy"))), array)
    assert got == {
        "bin": b"\0\1",
        "view": b"ab",
        "cls": b"-3",
        "flag": b"1",
        "txt": "né".encode(),
        "json": b'{"a": [1]}',
        "list": b"[1, 2]",
        "real": b"0.5",
        "__key__": "a/b",
        "__url__": "external(<lambda>)",
        "__valid__": True,
    }


def test_fields_decode_them_as_they_would_a_tars():
    image, array = picture(0, 7, 5), np.arange(4.0)
    fields = {"i": sl.Image("jpg;png", layout="NHWC"), "a": sl.Array(), "n": sl.Int("x", default=7)}
    got = one({"png": encoded(image, "PNG"), "npy": array}, fields=fields)
    assert np.array_equal(got["i"], image) and np.array_equal(got["a"], array)
    assert (got["n"], got["__key__"]) == (7, "0")
    with pytest.raises(sl.DataError, match=r"it has no 'cls' for field 'label'\. It has 'txt'"):
        one({"txt": "a"}, fields={"label": sl.Int("cls")})


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ((1, 2), "must be a dict"),
        ({1: 2}, "keys are extensions"),
        ({"x": {1, 2}}, "'x' is a set"),
        ({"x": PIL.Image.new("L", (1, 1))}, "encode it yourself"),
        ({"x": np.array([None])}, "'x' cannot be encoded"),
        ({"x": [np.zeros(2)]}, "JSON cannot hold a ndarray"),
        ({"x": 1, "X": 2}, "'x' twice"),
        ({"__key__": "a\0b"}, "without NUL"),
    ],
)
def test_other_values_are_refused_even_when_skipping(sample, message):
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        one(sample, on_error="skip")
    assert "external(<lambda>), sample '0'" in caught.value.__notes__[-1]


def test_the_function_may_reuse_its_array():
    scratch = np.zeros(3)

    def fill(info):
        scratch[:] = info.idx_in_epoch
        return {"npy": scratch}

    (batch,) = epoch(sl.external(fill, length=4), fields={"x": sl.Array()})
    assert batch["x"][:, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("length", [10, None])
def test_info_is_dalis(length):
    with labelled(sl.external(ten, length=length, workers=3), fields=INFO) as loader:
        for epoch_idx in range(3):
            assert [batch["info"] for batch in loader] == [
                [[n, place, iteration, epoch_idx] for place, n in enumerate(batch)]
                for iteration, batch in enumerate(TEN)
            ]


def test_a_length_gives_ranks_a_shuffle_and_padding():
    options = {"shuffle": True, "world_size": 3, "last_batch": "pad"}
    ranks = [epoch(sl.external(numbered, length=25), rank=r, **options) for r in range(3)]
    assert [[len(batch["label"]) for batch in batches] for batches in ranks] == [[4] * 3] * 3
    seen = [n for batches in ranks for n in valid_labels(batches)]
    assert sorted(seen) == list(range(25)) and valid_labels(ranks[0]) != sorted(seen[:9])


def test_len_calls_nothing_and_an_epoch_makes_each_sample_once():
    calls = []
    data = sl.external(lambda info: calls.append(info.idx_in_epoch) or numbered(info), length=10)
    with labelled(data, last_batch="pad") as loader:
        assert (len(loader), calls) == (3, [])
        assert "external(<lambda>) has a length" in loader.explain()
        assert labels(loader)[-1] == [8, 9, 9, 9]
    assert sorted(calls) == list(range(10))


@pytest.mark.parametrize("shuffle", [False, True])
def test_info_is_the_same_after_an_exact_or_elastic_resume(shuffle):
    def infos(batches):
        return [info for b in batches for info in itertools.compress(b["info"], b["__valid__"])]

    def rank(rank, world_size, state=None):
        options = {"fields": INFO, "shuffle": shuffle, "rank": rank, "world_size": world_size}
        loader = labelled(sl.external(numbered, length=41), **options)
        loader.load_state_dict(state) if state else loader.set_epoch(2)
        return loader

    seen = []
    for r in range(2):
        with rank(r, 2) as loader:
            batches = iter(loader)
            seen += infos(itertools.islice(batches, 2))
            state, rest = saved(loader), infos(batches)
        with rank(r, 2, state) as loader:
            assert infos(loader) == rest
    for r in range(3):
        with rank(r, 3, state) as loader:
            seen += infos(loader)
    assert sorted(seen) == [[n, n % 4, n // 4, 2] for n in range(41)]


def test_stopping_short_of_the_length_is_an_error():
    with pytest.raises(RuntimeError, match="StopIteration short of length=11"):
        epoch(sl.external(ten, length=11))


@pytest.mark.parametrize("length", [20, None])
def test_an_error_comes_with_its_traceback_after_the_batches_before_it(length):
    def fragile(info):
        return {"cls": info.idx_in_epoch + 0 // (info.idx_in_epoch - 9)}

    seen = []
    with labelled(sl.external(fragile, length=length, workers=2)) as loader:  # noqa: SIM117
        with pytest.raises(ZeroDivisionError) as caught:
            seen.extend(loader)
    assert labels(seen) == TEN[:2]
    text = "".join(traceback.format_exception(caught.value))
    assert "in fragile" in text and "external(fragile), sample '9'" in text


@pytest.mark.parametrize("length", [10, None])
def test_a_data_error_can_be_skipped(length):
    def spoiled(info):
        if info.idx_in_epoch in (2, 9):
            raise sl.DataError("it is spoiled")
        return ten(info)

    with labelled(sl.external(spoiled, length=length), on_error="skip") as loader:
        assert valid_labels(loader) == [0, 1, 3, 4, 5, 6, 7, 8]
        assert loader.stats()["last_skips"][0] == "external(spoiled), sample '2': it is spoiled"


def test_workers_run_at_once():
    everyone = threading.Barrier(4, timeout=20)

    def meet(info):
        everyone.wait()
        return numbered(info)

    assert labels(epoch(sl.external(meet, length=4, workers=4))) == TEN[:1]


def test_a_slow_trainer_holds_the_function_back():
    made = []

    def large(info):
        made.append(info.idx_in_epoch)
        return {"cls": info.idx_in_epoch, "bin": bytes(2**20)}

    with labelled(sl.external(large, length=500), memory="4MiB", prefetch=2) as loader:
        batches = iter(loader)
        next(batches)
        time.sleep(0.3)
        assert len(made) <= 24
        assert len(list(batches)) == 124


@pytest.mark.parametrize("source", UNCOUNTED)
def test_without_a_length_each_epoch_runs_to_the_end(source):
    with labelled(sl.external(source)) as loader:
        assert [labels(loader), labels(loader)] == [TEN, TEN]
        with pytest.raises(TypeError, match="has no length"):
            len(loader)


@pytest.mark.parametrize("source", UNCOUNTED)
def test_without_a_length_ranks_share_the_samples(source):
    with pytest.raises(ValueError, match="Pass batches_per_epoch="):
        epoch(sl.external(source), rank=1, world_size=3)
    options = {"world_size": 3, "batches_per_epoch": 1, "batch_size": 5}
    ranks = [labels(epoch(sl.external(source), rank=rank, **options)) for rank in range(3)]
    assert ranks == [[[0, 3, 6, 9, 0]], [[1, 4, 7, 1, 4]], [[2, 5, 8, 2, 5]]]


def test_ranks_are_told_what_an_iterable_must_do(caplog):
    epoch(sl.external(generate), rank=0, world_size=2, batches_per_epoch=1)
    assert "same order on every rank" in caplog.text


@pytest.mark.parametrize("source", [ten, generate, generate_async])
@pytest.mark.parametrize("batches_per_epoch", [None, 4])
def test_without_a_length_the_window_shuffles_and_resumes_anywhere(source, batches_per_epoch):
    def make():
        options = {"shuffle": True, "shuffle_window": 4, "batches_per_epoch": batches_per_epoch}
        return labelled(sl.external(source), **options)

    with make() as loader:
        steps = [(b["label"].tolist(), saved(loader)) for _ in range(3) for b in loader]
    order = [batch for batch, _ in steps]
    first, second = (list(itertools.chain(*order))[at : at + 10] for at in (0, 10))
    assert sorted(first) == sorted(second) == list(range(10)) and first != second
    for done, (_, state) in enumerate(steps[:5], 1):
        with make() as loader:
            loader.load_state_dict(state)
            rest = labels(loader) + labels(loader)
        assert len(rest) > 3 and rest == order[done : done + len(rest)]


def test_set_epoch_goes_to_where_an_endless_stream_would_be():
    with labelled(sl.external(generate), batches_per_epoch=2) as loader:
        third = [labels(loader) for _ in range(3)][-1]
    with labelled(sl.external(generate), batches_per_epoch=2) as loader:
        loader.set_epoch(2)
        assert labels(loader) == third == [[6, 7, 8, 9], [0, 1, 2, 3]]


@pytest.mark.parametrize("make", [generate, generate_async])
def test_a_spent_iterator_is_an_error(make):
    data = sl.external(make())
    with labelled(data) as loader:
        assert labels(loader) == TEN
        with pytest.raises(RuntimeError, match="can be read only once"):
            list(loader)
    with pytest.raises(RuntimeError, match="can be read only once"):
        epoch(data)
    with pytest.raises(RuntimeError, match="can be read only once"):
        epoch(sl.external(make()), batches_per_epoch=3)


def test_an_iterable_that_hides_a_spent_iterator_is_an_error():
    class Wrapper:
        items = generate()

        def __iter__(self):
            return self.items

    with labelled(sl.external(Wrapper())) as loader:
        assert labels(loader) == TEN
        with pytest.raises(RuntimeError, match="no sample in pass 1"):
            list(loader)


def test_an_endless_iterator_goes_on_from_epoch_to_epoch():
    data = sl.external({"cls": n} for n in itertools.count())
    with labelled(data, batches_per_epoch=1) as loader:
        assert [labels(loader) for _ in range(2)] == [TEN[:1], TEN[1:2]]


def test_resuming_a_shorter_iterable_is_an_error():
    with labelled(sl.external(generate)) as loader:
        next(iter(loader))
        state = saved(loader)
    with labelled(sl.external([{"cls": 0}])) as loader:
        loader.load_state_dict(state)
        with pytest.raises(RuntimeError, match="short of where the loader stood"):
            list(loader)


@pytest.mark.parametrize("error", [OSError("lost"), SystemExit(3)])
def test_an_iterables_error_comes_after_the_batches_before_it(error):
    def failing():
        yield from generate()
        raise error

    seen = []
    with labelled(sl.external(failing)) as loader, pytest.raises(Exception) as caught:
        seen.extend(loader)
    assert labels(seen) == TEN[:2] and error in (caught.value, caught.value.__cause__)


def test_a_generator_runs_and_is_closed_on_one_thread():
    threads, closed = set(), threading.Event()

    def endless():
        try:
            while True:
                threads.add(threading.current_thread())
                yield {"cls": 0}
        finally:
            threads.add(threading.current_thread())
            closed.set()

    with labelled(sl.external(endless)) as loader:
        list(itertools.islice(loader, 20))
    (thread,) = threads
    assert closed.is_set() and not thread.is_alive()


def test_an_async_iterable_that_waits_gives_what_it_has_and_can_be_closed():
    async def live():
        for number in range(4):
            yield {"cls": number}
        await asyncio.Event().wait()

    with labelled(sl.external(live)) as loader:
        assert labels([next(iter(loader))]) == TEN[:1]


@pytest.mark.timeout(30)
@pytest.mark.parametrize("is_generator", [False, True])
def test_an_idle_iterable_is_left_behind_with_a_warning(is_generator, caplog):
    items, idle, threads = queue.Queue(), threading.Event(), []

    def get():
        threads.append(threading.current_thread())
        if len(threads) <= 4:
            return {"cls": len(threads) - 1}
        idle.set()
        return items.get()

    def live():
        yield from iter(get, None)

    data = sl.external(live if is_generator else iter(get, None))
    with labelled(data) as loader:
        batches = iter(loader)
        assert labels([next(batches)]) == TEN[:1] and idle.wait(20)
    assert f"{data.name} is still waiting" in caplog.text
    items.put({"cls": 4})
    threads[0].join()
    assert len(threads) == 5


def test_an_idle_iterable_does_not_hold_up_the_exit():
    script = """
import threading
import streamloader as sl
idle = threading.Event()
def live():
    yield {"cls": 0}
    idle.set()
    threading.Event().wait()
batches = iter(sl.Loader(sl.external(live), batch_size=1, device="cpu"))
next(batches)
idle.wait()
"""
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=30)
    assert child.returncode == 0 and b"external(live) is still waiting" in child.stderr


@pytest.mark.parametrize("value", [np.float32(1.5), np.int16(3), 0.25, 7, True, [1.5, 2.0]])
def test_an_array_field_reads_numbers_and_lists(value):
    fields, expected = {"x": sl.Array("x")}, np.asarray([value])
    for data in (sl.external(lambda info: {"x": value}, length=1), sl.external([{"X": value}])):
        (batch,) = epoch(data, fields=fields)
        assert batch["x"].dtype == expected.dtype and np.array_equal(batch["x"], expected)


def test_it_mixes_with_shards(tmp_path):
    shards = sl.shards(write_shards(tmp_path, [10], first=100))
    batches = epoch(sl.mix({shards: 1, sl.external(numbered, length=10): 1}))
    assert sorted(valid_labels(batches)) == [*range(10), *range(100, 110)]


def test_augmentation_follows_the_sample_and_not_the_workers():
    jpg = encoded(picture(0, 40, 40))
    fields = {"image": sl.Image("jpg", size=4, crop="random_resized")}
    first, second = (
        plain(epoch(sl.external(lambda _: {"jpg": jpg}, length=4, workers=n), fields=fields)[0])
        for n in (1, 3)
    )
    assert first == second and first["image"][0] != first["image"][1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sl.external("a.tar"), "a function or an iterable"),
        (lambda: sl.external(ten, length=0), "at least 1"),
        (lambda: sl.external(lambda: 1), "called with one argument"),
        (lambda: sl.external(lambda info: (yield)), "called without arguments"),
        (lambda: sl.external([], length=3), "need a function"),
        (lambda: sl.external(generate, workers=2), "need a function"),
        (lambda: sl.external(ten_async, processes=True), "drop processes=True"),
        (lambda: sl.Loader(sl.external(ten), shuffle="full"), "needs a length"),
    ],
)
def test_bad_arguments_fail_at_construction(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_loader_is_an_iterable_though_it_can_be_called():
    with sl.Loader(sl.external([{"cls": n} for n in range(6)])) as inner:
        assert labels(epoch(sl.external(inner))) == [[0, 1, 2, 3], [4, 5]]
