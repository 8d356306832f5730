"""Whole loaders on a card, held to the same loader on the CPU."""

import logging

import numpy as np
import PIL.Image
import pytest

import streamloader as sl
from rig.reading import epoch, labelled, plain
from rig.shards import encoded, picture, pictured, tar_bytes, write_shards
from streamloader.fields.image import pixels

pytestmark = pytest.mark.gpu

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def on_both(data, **options):
    """Asserts that the GPU's epoch is the CPU's, and gives it."""
    batches = epoch(data, device="cuda", **options)
    options["output"] = options.get("output", "auto").replace("cupy", "numpy")
    assert list(map(plain, batches)) == list(map(plain, epoch(data, **options)))
    return batches


async def test_the_main_job_on_photos_half_on_disk_and_half_in_s3(
    tmp_path, bucket, photos, torch, monkeypatch
):
    def members(n):
        return [(f"{n:03d}.cls", b"%d" % n), (f"{n:03d}.jpg", photos[n % 200].read_bytes())]

    paths = write_shards(tmp_path, [150] * 4, members)
    bucket.upload(paths[:2])
    data = sl.shards(bucket.url + "/shard-{0000..0001}.tar", f"{tmp_path}/*[23].tar")
    image = sl.Image(
        "jpg;jpeg;png",
        size=224,
        crop="random_resized",
        flip=0.5,
        mean=MEAN,
        std=STD,
        dtype="float16",
    )
    options = {"fields": {"image": image, "label": sl.Int("cls")}, "batch_size": 256}
    options |= {"shuffle": True, "seed": 0, "output": "torch"}
    expected = epoch(data, **options)
    monkeypatch.delattr(pixels, "render")  # no photo may be left to Pillow
    async with sl.Loader(data, **options) as loader:
        batches = [batch async for batch in loader]
    assert [len(batch["label"]) for batch in batches] == [256, 256, 88]
    for batch, reference in zip(batches, expected, strict=True):
        assert batch["image"].is_cuda and type(batch["image"]) is torch.Tensor
        assert torch.equal(batch["image"].cpu(), reference["image"])
        assert torch.equal(batch["label"].cpu(), reference["label"])


@pytest.mark.parametrize("output", ["auto", "cupy", "torch", "numpy", "jax"])
@pytest.mark.parametrize("dtype", ["uint8", "bfloat16"])
def test_outputs(shards, output, dtype, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    library = pytest.importorskip(output.replace("auto", "cupy"))
    fields = {"x": sl.Image("jpg", size=(5, 7), dtype=dtype, layout="NHWC"), "y": sl.Int("cls")}
    batch = on_both(shards, fields=fields, output=output, batch_size=100, last_batch="pad")[-1]
    kind = getattr(library, {"torch": "Tensor", "jax": "Array"}.get(output, "ndarray"))
    for name in ("x", "y", "__valid__"):
        assert isinstance(batch[name], kind)
        assert output == "numpy" or "cuda" in str(batch[name].device).lower()
    assert str(batch["x"].dtype).endswith(dtype)


@pytest.mark.parametrize("size", [None, 16])
@pytest.mark.parametrize("batch_size", [None, 3, 64])
@pytest.mark.parametrize("index", [True, False])
def test_odd_images_take_their_slots_and_bad_ones_are_replaced(tmp_path, size, batch_size, index):
    image = picture(1, 31, 22)
    odd = {
        1: encoded(image, progressive=True),
        2: encoded(image, keep_rgb=True),
        3: encoded(image, "PNG"),
        5: encoded(image.convert("CMYK")),
        7: encoded(image)[:-200],
        11: b"",
        12: encoded(image, "WEBP", lossless=True),
        13: encoded(image, "WEBP"),
    }
    paths = write_shards(tmp_path, [20], lambda n: [(f"{n}.jpg", odd.get(n, pictured(n)[1][1]))])
    fields = {"x": sl.Image("jpg", size=size, flip=0.5, geometry=True)}
    data, options = sl.shards(paths, index=index), {"fields": fields, "batch_size": batch_size}
    on_both(data, on_error="skip", last_batch="pad", **options)
    with pytest.raises(sl.DataError, match="sample '7'"):
        epoch(data, device="cuda", **options)
    with labelled(data, device="cuda", on_error="skip", **options) as loader:
        list(loader)
    assert loader.stats()["left_to_pillow"] >= 4


def test_masks_defaults_and_mapped_images(tmp_path):
    mask = encoded(PIL.Image.fromarray(np.arange(40 * 40, dtype=np.uint8).reshape(40, 40)), "PNG")
    members = [("0.jpg", pictured(0)[1][1]), ("0.png", mask), ("1.txt", b"")]
    (tmp_path / "s.tar").write_bytes(tar_bytes(members))
    image = sl.Image("jpg", size=9, crop="random_resized", mode="L", default=7)
    fields = {"image": image, "mask": sl.Mask("png", default=255)}
    on_both(tmp_path, fields=fields)
    other = encoded(picture(9, 40, 40))
    on_both(tmp_path, fields=fields, stages=[sl.Map(lambda sample: sample | {"image": other})])


@pytest.mark.parametrize("output", ["cupy", "torch", "numpy"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_normalize_after_a_device_stage_equals_the_images_own(shards, output, dtype):
    def inverted(batch):
        return batch | {"image": 255 - batch["image"], "twice": batch["label"] * 2}

    stages = [sl.OnDevice(inverted), sl.OnDevice(inverted), sl.Normalize(MEAN, STD, dtype=dtype)]
    fields = {"image": sl.Image("jpg", size=6), "label": sl.Int("cls")}
    options = {"output": output, "batch_size": 100}
    batches = on_both(shards, fields=fields, stages=stages, **options)
    direct = {"image": sl.Image("jpg", size=6, mean=MEAN, std=STD, dtype=dtype)}
    assert (
        plain(batches[0])["image"]
        == plain(epoch(shards, fields=direct, device="cuda", **options)[0])["image"]
    )


def test_a_device_stage_runs_on_the_loaders_stream_and_keeps_channels_last(shards, torch, cupy):
    streams = set()

    def stage(batch):
        streams.add((torch.cuda.current_stream().cuda_stream, cupy.cuda.get_current_stream().ptr))
        return {"x": batch["x"].float().contiguous(memory_format=torch.channels_last)}

    options = {"fields": {"x": sl.Image("jpg", size=6)}, "output": "torch", "device": "cuda"}
    batch = epoch(shards, stages=[sl.OnDevice(stage)], **options)[0]
    assert batch["x"].is_contiguous(memory_format=torch.channels_last)
    assert all(ours == theirs != 0 for ours, theirs in streams)


def test_raw_bytes_reach_the_users_kernel_packed(shards, cupy):
    def first_bytes(batch):
        assert isinstance(batch["raw"], cupy.ndarray)
        return {"first": batch["raw"][batch["raw_offsets"][:-1]]}

    options = {"fields": {"raw": sl.Bytes("cls", device=True)}, "batch_size": 240, "device": "cuda"}
    (batch,) = epoch(shards, stages=[sl.OnDevice(first_bytes)], **options)
    assert batch["first"].tolist() == [ord(str(n)[0]) for n in range(240)]


def test_host_stages_see_host_columns_only(shards):
    def stage(columns):
        assert "x" not in columns and isinstance(columns["y"], np.ndarray)
        return {"y": columns["y"] + 1, "z": {"nested": np.ones(2)}}

    fields = {"x": sl.Image("jpg", size=6), "y": sl.Int("cls")}
    batch = epoch(
        shards, fields=fields, stages=[sl.MapBatch(stage)], device="cuda", output="torch"
    )[0]
    assert (
        batch["x"].is_cuda and batch["z"]["nested"].is_cuda and batch["y"].tolist() == [1, 2, 3, 4]
    )


def test_auto_follows_the_local_rank_and_leaves_the_callers_stream_alone(
    shards, cupy, torch, caplog
):
    side, theirs = cupy.cuda.Stream(), torch.cuda.Stream()
    with caplog.at_level(logging.INFO), side, torch.cuda.stream(theirs):
        with labelled(
            shards, device="auto", rank=5, world_size=8, stages=[sl.OnDevice(dict)]
        ) as loader:
            assert all(batch["label"].device.id == 0 for batch in loader)
        assert cupy.cuda.get_current_stream() == side and torch.cuda.current_stream() == theirs
    assert caplog.text.count('device="auto" chose cuda:0') == 1
    with pytest.raises(RuntimeError, match="the last GPU is"):
        epoch(shards, device="cuda:99")


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((100, 7), "f4"), ((100, 1025), "u1"), ((50, 3, 1024), "f2"), ((20, 100_000), "i8")],
)
def test_rows_of_arrays_come_whole_through_several_slabs(tmp_path, shape, dtype, mmap):
    for number in range(2):
        values = np.random.default_rng(number).integers(0, 255, shape).astype(dtype)
        np.save(tmp_path / f"{number}.npy", values)
    fields = {
        "x": sl.Array(),
        "cast": sl.Array(dtype="float32"),
        "cut": sl.Array(region=np.s_[:2,]),
    }
    options = {"fields": fields, "batch_size": 64, "storage": sl.Storage(mmap=mmap)}
    on_both(sl.arrays(tmp_path, rows=True), shuffle=True, last_batch="pad", **options)
