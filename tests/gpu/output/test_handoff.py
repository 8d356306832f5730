"""A batch is the trainer's until its streams are past it. Each race is also run unguarded."""

import contextlib
import copy
import ctypes
import gc
import io
import itertools
import threading

import numpy as np
import pytest

import streamloader as sl
from rig.reading import epoch, labelled

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning"),
]

OPTIONS = {
    "fields": {"x": sl.Image("jpg", size=32)},
    "batch_size": 8,
    "prefetch": 2,
    "metadata": False,
}
LABELLED = {"image": sl.Image("jpg", size=32, dtype="bfloat16"), "label": sl.Int("cls")}
CYCLES_IN_100_MS = 200_000_000


@pytest.fixture(scope="module")
def expected(shards):
    return np.stack([batch["x"] for batch in epoch(shards, **OPTIONS)])


def on_gpu(shards, **options):
    return labelled(shards, **OPTIONS | {"device": "cuda", "output": "torch"} | options)


@pytest.fixture(params=["guarded", "unguarded"])
def guarded(request, monkeypatch):
    """Without the events on the trainer's streams, the race must be lost."""
    if request.param == "unguarded":
        from streamloader.gpu.device import driver
        from streamloader.gpu.output import handoff, tensors

        monkeypatch.setattr(handoff.OutputPool, "_events_on", lambda pool, streams: [])
        monkeypatch.setattr(driver, "can_record_everywhere", lambda: False)
        monkeypatch.setattr(tensors, "record", lambda *_: True)
        monkeypatch.setattr("torch.Tensor.record_stream", lambda *_: None)
    return request.param == "guarded"


@pytest.mark.parametrize(
    "way",
    [
        "default",
        "current",
        "record_stream",
        "method",
        "view",
        "view_method",
        "cupy_unnamed",
        "cupy_view_dlpack",
        "dlpack",
        "torch_dlpack",
        "copy_to",
        "stage",
    ],
)
def test_batches_dropped_at_once_are_right_on_a_stream_that_is_behind(
    shards, expected, torch, cupy, guarded, way
):
    side = torch.cuda.default_stream() if way == "default" else torch.cuda.Stream()
    seen = torch.zeros(expected.shape, dtype=torch.uint8, device="cuda")
    options = {"output": "cupy"} if way == "dlpack" or way.startswith("cupy") else {}
    if way == "stage":
        options["stages"] = [sl.OnDevice(lambda batch: {"x": batch["x"] + 0})]

    def read(x, out):
        if way == "copy_to":
            return sl.copy_to(x, out, stream=side, non_blocking=True)
        if way == "cupy_unnamed":
            with cupy.cuda.Stream.from_external(side):
                return cupy.copyto(cupy.asarray(out), x)
        if way == "cupy_view_dlpack":
            x = torch.from_dlpack(x[::1])
        elif way == "view_method":
            x.permute(0, 2, 3, 1).record_stream(side)
        elif way in ("record_stream", "view"):
            sl.record_stream(x[1:] if way == "view" else x, side)
        elif way == "method":
            x.record_stream(side)
        elif way == "torch_dlpack":
            x = torch.from_dlpack(x.__dlpack__(stream=side.cuda_stream))
        with torch.cuda.stream(side):
            out.copy_(torch.from_dlpack(x) if way == "dlpack" else x)

    if way.startswith("cupy") and guarded and cupy.cuda.runtime.driverGetVersion() < 12050:
        pytest.skip("needs a driver for CUDA 12.5")
    with on_gpu(shards, **options) as loader:
        list(map(len, loader))  # allocating would wait for the device, and hide the race
        torch.cuda.synchronize()
        with torch.cuda.stream(side if way in ("current", "stage") else None):
            for number, batch in enumerate(loader):
                if number % 10 == 0:
                    with torch.cuda.stream(side):
                        torch.cuda._sleep(CYCLES_IN_100_MS)
                read(batch.pop("x"), seen[number])
        torch.cuda.synchronize()
    assert np.array_equal(seen.cpu().numpy(), expected) == guarded


@pytest.mark.parametrize("output", ["torch", "cupy"])
def test_labels_are_right_whichever_of_them_a_slow_stream_has(shards, torch, guarded, output):
    side = torch.cuda.Stream()
    seen = torch.zeros((20, 4), dtype=torch.int64, device="cuda")
    with labelled(shards, device="cuda", output=output, prefetch=4) as loader:
        for _ in range(2):
            list(map(len, loader))  # allocating would wait for the device, and hide the race
        with torch.cuda.stream(side):
            torch.cuda._sleep(10 * CYCLES_IN_100_MS)
        for number, batch in enumerate(loader):
            if number % 3 == 0:
                sl.record_stream(batch["label"], side)
                with torch.cuda.stream(side):
                    seen[number // 3].copy_(torch.from_dlpack(batch["label"]))
        torch.cuda.synchronize()
    assert (seen.tolist() == np.arange(240).reshape(60, 4)[::3].tolist()) == guarded


@pytest.mark.parametrize("output", ["torch", "cupy", "numpy"])
def test_small_arrays_are_on_the_card_before_a_stage_reads_them(shards, output):
    def widened(batch):
        wide = np.repeat(batch["label"][:, None], 500, 1)
        return batch | {f"wide{n}": wide + n for n in range(5)} | {"none": wide[:, :0]}

    stages = [
        sl.MapBatch(widened),
        sl.OnDevice(lambda batch: batch | {"sum": batch["label"] + batch["wide4"][:, -1]}),
        sl.OnDevice(lambda batch: batch | {"late": np.arange(3)}),
    ]
    batches = epoch(shards, stages=stages, device="cuda", output=output)
    assert [n for batch in batches for n in batch["sum"].tolist()] == list(range(4, 484, 2))
    assert all(b["late"].tolist() == [0, 1, 2] and b["none"].shape == (4, 0) for b in batches)


@pytest.mark.parametrize("waits", [True, False])
def test_a_slab_is_not_filled_again_before_the_card_has_read_it(torch, monkeypatch, waits):
    from streamloader.gpu.device import cuda_stream, uploader

    if not waits:
        never = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint64)(lambda _: 0)
        made = uploader.Calls
        monkeypatch.setattr(uploader, "Calls", lambda copy, record, _: made(copy, record, never))
    content = np.random.default_rng(0).integers(0, 256, 5 * uploader.SLAB_BYTES, np.uint8)
    span = np.array([content.ctypes.data]), np.array([len(content)])
    with contextlib.closing(cuda_stream.lone_context()) as one:
        one.gather(*span)  # allocating would wait for the device
        one.settle()
        with torch.cuda.stream(torch.cuda.ExternalStream(one.stream.ptr)):
            torch.cuda._sleep(5 * CYCLES_IN_100_MS)
        (address,) = one.gather(*span).tolist()
        assert np.array_equal(one.download(address, len(content), content.dtype), content) == waits


@pytest.mark.parametrize("output", ["torch", "cupy"])
def test_a_batch_may_be_dropped_on_a_thread_that_has_never_used_the_card(
    shards, expected, output, monkeypatch
):
    from streamloader.gpu.device import driver

    def drop(batch):
        batch.clear()
        contexts.append(driver.current_context())

    monkeypatch.setattr("streamloader.gpu.output.handoff._LARGEST_WITHOUT_EVENTS", 0)
    contexts = []
    with on_gpu(shards, output=output) as loader:
        for batch, wanted in zip(loader, expected, strict=True):
            assert batch["x"].tolist() == wanted.tolist()
            (dropper := threading.Thread(target=drop, args=[batch])).start()
            dropper.join()
    # On a machine with several cards, any that it were left with would be card 0's.
    assert output == "torch" or contexts == [0] * len(expected)


@pytest.mark.parametrize("tells", [True, False])
def test_other_threads_run_while_a_free_waits_for_the_card(torch, cupy, monkeypatch, tells):
    from streamloader.gpu.device import driver, memory

    if not tells:
        monkeypatch.setattr(driver, "held_up", contextlib.nullcontext)
    kept, dropped = memory.DeviceBlock(16), [memory.DeviceBlock(2**26)]
    stream = cupy.cuda.Stream(non_blocking=True)

    def clear():
        cupy.cuda.Device().use()
        driver.clear(kept.address, kept.size, stream.ptr)

    clear()
    torch.cuda._sleep(20 * CYCLES_IN_100_MS)
    threads = [threading.Thread(target=work) for work in (dropped.clear, clear)]
    for thread in threads:
        thread.start()
        thread.join(0.2)
    threads[0].join(0.2)
    assert threads[0].is_alive() == tells
    for thread in threads:
        thread.join()


def test_delivery_does_not_wait_for_the_trainers_stream(shards, torch):
    with on_gpu(shards) as loader:
        warm = list(loader)
        del warm
        batches = iter(loader)
        next(batches)
        torch.cuda._sleep(20 * CYCLES_IN_100_MS)
        for _ in range(8):
            next(batches)
        assert not torch.cuda.current_stream().query()


@pytest.mark.parametrize("output", ["torch", "cupy", "jax"])
def test_kept_batches_stay_right_also_after_the_loader_is_closed(
    shards, expected, output, monkeypatch
):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    pytest.importorskip(output)
    with on_gpu(shards, output=output) as loader:
        kept = [batch["x"][1:] for _ in range(2) for batch in loader]
        list(map(len, loader))
    del loader
    gc.collect()
    epoch(shards, device="cuda", shuffle=True, **OPTIONS)
    assert [x.tolist() for x in kept] == expected[:, 1:].tolist() * 2


def test_a_batch_is_right_when_its_loader_is_closed_with_the_stream_behind(shards, expected, torch):
    with on_gpu(shards) as loader:
        x = next(iter(loader))["x"]
        torch.cuda._sleep(CYCLES_IN_100_MS)
        seen = x.clone()
        del x
    epoch(shards, device="cuda", shuffle=True, **OPTIONS)
    assert seen.tolist() == expected[0].tolist()


def test_memory_is_shared_and_not_copied(shards, torch, cupy):
    from streamloader.gpu.output import handoff, tensors

    with on_gpu(shards) as loader, on_gpu(shards, output="cupy") as other:
        tensor, array = next(iter(loader))["x"], next(iter(other))["x"]
    assert array.data.ptr in handoff._on_loan and tensor.data_ptr() in tensors._storages
    assert cupy.from_dlpack(tensor).data.ptr == cupy.asarray(tensor).data.ptr == tensor.data_ptr()
    assert torch.from_dlpack(array).data_ptr() == array.__cuda_array_interface__["data"][0]
    assert torch.as_tensor(array, device="cuda").data_ptr() == array.data.ptr


def test_tensors_are_ordinary_ones(shards, torch):
    with on_gpu(shards) as loader:
        x = next(iter(loader))["x"]
    torch.save(x, stored := io.BytesIO())
    stored.seek(0)
    for other in (torch.load(stored), copy.deepcopy(x), copy.copy(x)):
        assert torch.equal(other, x) and not other.__dict__
    assert x.untyped_storage().nbytes() == x.nbytes and x._base is None
    assert torch.equal(torch.compile(lambda t: t // 2, backend="aot_eager")(x), x // 2)


@pytest.mark.parametrize("name", ["image", "label", "__valid__"])
def test_a_temporary_tensor_can_be_exported(shards, torch, name):
    with labelled(shards, device="cuda", output="torch", fields=LABELLED) as loader:
        batch = next(iter(loader))
    values, export = batch[name].clone(), batch.pop(name).__dlpack__
    assert torch.equal(torch.from_dlpack(export()), values)


def test_device_memory_is_steady_and_comes_back(shards, cupy):
    def used():
        free, total = cupy.cuda.runtime.memGetInfo()
        return total - free

    options = {"fields": {"x": sl.Image("jpg", size=512, dtype="float32")}, "output": "cupy"}
    batch_bytes = 8 * 3 * 512 * 512 * 4
    list(map(len, epoch(shards, **OPTIONS, device="cuda")))
    gc.collect()
    before, during = used(), []
    with on_gpu(shards, **options) as loader:
        for _ in range(12):
            list(map(len, loader))
            during.append(used() - before)
    assert batch_bytes < during[1] and during[-1] <= min(
        during[1] + 3 * batch_bytes, 12 * batch_bytes
    )
    assert used() - before < batch_bytes / 2


def test_the_memory_of_many_dropped_batches_goes_back_to_the_card(shards, cupy, monkeypatch):
    monkeypatch.setattr("streamloader.devices.cuda._PREFETCH_SHARE", 10**6)
    with on_gpu(shards, fields={"x": sl.Image("jpg", size=1024)}, output="cupy") as loader:
        kept = [batch for _ in range(3) for batch in loader]
        free = cupy.cuda.runtime.memGetInfo()[0]
        size = kept.pop()["x"].nbytes
        del kept
        list(map(len, loader))
        assert cupy.cuda.runtime.memGetInfo()[0] > free + 60 * size


def test_tensors_count_in_pytorchs_statistics_while_they_live(shards, torch):
    gc.collect()
    before = torch.cuda.memory_allocated()
    with on_gpu(shards) as loader:
        kept = [batch["x"] for batch in loader]
    assert torch.cuda.memory_allocated() - before == sum(x.nbytes for x in kept)
    del kept, loader
    assert torch.cuda.memory_allocated() == before


def test_a_trainer_whose_stream_is_far_behind_does_not_pile_up_batches(shards, torch, monkeypatch):
    fields, size = {"x": sl.Image("jpg", size=1024)}, 8 * 3 * 2**20
    share = torch.cuda.mem_get_info()[1] // (4 * size)
    monkeypatch.setattr("streamloader.devices.cuda._PREFETCH_SHARE", share)
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    with on_gpu(shards, fields=fields, batches_per_epoch=120) as loader:
        for _ in loader:
            torch.cuda._sleep(CYCLES_IN_100_MS // 4)
        assert size < torch.cuda.memory_reserved() - before < 40 * size


@pytest.mark.parametrize("output", ["torch", "cupy"])
@pytest.mark.parametrize("kind", [sl.OnDevice, sl.MapBatch])
def test_a_stage_may_reuse_a_buffer_on_the_card(shards, torch, cupy, output, kind):
    buffer = torch.zeros(4, dtype=torch.int64, device="cuda")
    torch.cuda.synchronize()
    delays = itertools.cycle([CYCLES_IN_100_MS // 10, 0, 0])

    def through_buffer(batch):
        buffer.copy_(torch.as_tensor(batch["label"], device="cuda"))
        torch.cuda._sleep(next(delays))
        return batch | {"label": buffer if output == "torch" else cupy.asarray(buffer)}

    fields = OPTIONS["fields"] | {"label": sl.Int("cls")}
    options = {"fields": fields, "stages": [kind(through_buffer)], "prefetch": 8}
    batches = epoch(shards, device="cuda", output=output, **options)
    assert [n for batch in batches for n in batch["label"].tolist()] == list(range(240))


def test_a_stage_that_permutes_gives_channels_last_tensors(shards, expected, torch):
    stages = [sl.OnDevice(lambda batch: {"x": batch["x"].permute(0, 3, 1, 2) + 0})]
    with on_gpu(shards, fields={"x": sl.Image("jpg", size=32, layout="NHWC")}, stages=stages) as it:
        x = next(iter(it))["x"]
    assert x.is_contiguous(memory_format=torch.channels_last) and x.tolist() == expected[0].tolist()


@pytest.mark.parametrize("output", ["torch", "cupy"])
def test_running_out_of_device_memory_says_what_to_lower(shards, output):
    fields = {"x": sl.Image("jpg", size=16384, dtype="float32")}
    with pytest.raises(MemoryError, match="Lower prefetch or batch_size"):
        epoch(shards, fields=fields, batch_size=240, device="cuda", output=output)


@pytest.mark.parametrize("output", ["torch", "cupy", "numpy"])
@pytest.mark.parametrize("each", [False, True])
def test_copy_to_any_memory(shards, expected, torch, cupy, output, each):
    with on_gpu(shards, output=output) as loader:
        x = next(iter(loader))["x"]
    for destination in (
        torch.zeros(x.shape, dtype=torch.uint8, device="cuda"),
        torch.zeros(x.shape, dtype=torch.uint8, pin_memory=True),
        torch.zeros(x.shape, dtype=torch.uint8),
        cupy.zeros(x.shape, np.uint8),
        np.zeros(x.shape, np.uint8),
    ):
        sl.copy_to(x, list(destination) if each else destination)
        assert destination.tolist() == expected[0].tolist()
    with pytest.raises(ValueError, match="not a column of a batch"):
        sl.record_stream(cupy.zeros(3), cupy.cuda.Stream())
