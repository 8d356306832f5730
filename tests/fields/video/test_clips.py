"""Which frames make a clip, and what is made of them."""

import functools
import io
import json

import av
import numpy as np
import PIL.Image
import pytest

import streamloader as sl
from rig import videos
from rig.images import workers
from rig.reading import plain, saved
from rig.shards import encoded, tar_bytes
from rig.videos import whole, written
from streamloader import augment
from streamloader.fields.video import colour

from .loading import as_stored, loaded, numbers

usual = functools.cache(written)


@pytest.mark.parametrize(
    ("arguments", "expected", "count"),
    [
        ({"frames": 4, "stride": 3}, [15, 18, 21, 24], 4),
        ({"frames": 4, "clip": "uniform"}, [5, 15, 25, 35], 4),
        ({"frames": 42, "clip": "uniform"}, [*range(40), 39, 39], 40),
        ({"frames": 4, "fps": 10}, [15, 18, 21, 24], 4),
        ({"frames": 4, "fps": 60}, [19, 19, 20, 20], 4),
        ({"frames": 4, "fps": 2, "clip": "random"}, [0, 15, 30, 39], 3),
        ({"frames": 5, "stride": 15, "clip": "random"}, [0, 15, 30, 39, 39], 3),
    ],
)
def test_the_choice_of_frames(arguments, expected, count, tmp_path):
    contents = [usual(), usual(container="matroska")]
    batch, _ = loaded(tmp_path, contents, as_stored(usual(), **arguments))
    assert np.allclose(batch["video_times"], np.array(expected) / 30, atol=1e-3)
    assert np.array_equal(batch["video"][0], whole(usual())[0][expected])
    assert batch["video_count"].tolist() == [count, count]


def test_fps_goes_by_time_where_the_rate_varies(tmp_path):
    content = written(stamps=[0, 1, 2, 3, 10, 20, 21, 22, 23, 24], count=10)
    batch, _ = loaded(tmp_path, [content], as_stored(content, frames=5, fps=5))
    assert numbers(content, batch["video_times"]).tolist() == [[0, 3, 4, 4, 9]]


def test_a_random_clip_begins_anywhere_that_it_fits(tmp_path):
    content = usual(count=8)
    batch, _ = loaded(
        tmp_path, [content] * 30, as_stored(content, frames=3, stride=2, clip="random")
    )
    assert set(numbers(content, batch["video_times"])[:, 0]) == {0, 1, 2, 3}


STRONG = [augment.RandAugment(), augment.Erase(p=1)]


@pytest.mark.parametrize(
    "arguments",
    [
        {"crop": "random_resized", "flip": 0.5, "mean": 0.4, "std": 0.2, "dtype": "float16"},
        {"crop": "random_resized", "augment": STRONG, "dtype": "float32", "views": 2},
        {"crop": "pad", "fill": 9, "mode": "L", "layout": "NHWC", "views": 2, "flip": 0.5},
        {"resize": (26, 40), "crop": "random", "interpolation": "bicubic", "augment": STRONG[:1]},
    ],
)
def test_each_frame_is_what_image_makes_of_it_with_the_same_seed(arguments, on, tmp_path):
    """The batch mixes what NVDEC takes, what it leaves, a short video and none at all."""
    contents = [usual(), usual("mpeg4", size=(50, 70)), usual(count=3), None]
    arguments = {"size": (20, 24), "geometry": True, "default": (1, 2, 3)} | arguments
    field = sl.Video("mp4", frames=3, stride=2, clip="random", times=True, **arguments)
    batch, _ = loaded(tmp_path, contents, field, **on)
    assert batch["video_count"].tolist() == [3, 3, 2, 0]
    for at in range(3):
        stills = [
            content
            and encoded(PIL.Image.fromarray(whole(content)[0][numbers(content, times[at])]), "PNG")
            for content, times in zip(contents, batch["video_times"], strict=True)
        ]
        expected, _ = loaded(tmp_path, stills, sl.Image("mp4", **arguments))
        assert np.array_equal(batch["video"].take(at, -4), expected["video"])
        for name in ("video_size", "video_box", "video_flip"):
            assert np.array_equal(batch[name], expected[name])


@pytest.mark.parametrize("turn", [(90,), (180,), (-90,), (0, True), (90, True), (90, False, True)])
def test_frames_are_turned_upright(turn, on, tmp_path):
    content = usual(turn=turn, count=3)
    upright = np.rot90(whole(content)[0], turn[0] // 90, (1, 2))
    upright = np.flip(upright, [2 - at for at, flips in enumerate(turn[1:]) if flips])
    field = sl.Video("mp4", frames=3, size=upright.shape[1:3], layout="NHWC")
    assert np.array_equal(loaded(tmp_path, [content], field, **on)[0]["video"][0], upright)


@pytest.mark.parametrize("pixels", ["yuv420p", "yuv422p", "yuv444p", "yuv420p10le"])
@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize(
    ("space", "red", "blue"), [(2, 0.299, 0.114), (1, 0.2126, 0.0722), (9, 0.2627, 0.0593)]
)
def test_colours_are_the_standard_s_rounded(pixels, is_full, space, red, blue, monkeypatch):
    frame, rng = av.VideoFrame(37, 21, pixels), np.random.default_rng(0)
    frame.colorspace, frame.color_range = space, 1 + is_full
    unit, planes = 4 if "10" in pixels else 1, []
    for plane in frame.planes:
        dtype = np.dtype("u2" if unit > 1 else "u1")
        samples = rng.integers(
            0, 256 * unit, (plane.height, plane.line_size // dtype.itemsize), dtype
        )
        plane.update(samples)
        across, down = (1 + (a < b) for a, b in ((plane.width, 37), (plane.height, 21)))
        planes.append(samples.repeat(down, 0).repeat(across, 1)[:21, :37].astype(float))
    y = planes[0] / (256 * unit - 1) if is_full else (planes[0] - 16 * unit) / (219 * unit)
    u, v = ((p - 128 * unit) / (256 * unit - 1 if is_full else 224 * unit) for p in planes[1:])
    r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
    exact = 255 * np.stack([r, (y - red * r - blue * b) / (1 - red - blue), b], 2).clip(0, 1)

    made = colour.rgbx(frame, colour.Look.of(frame, True))
    assert np.abs(np.frombuffer(made, np.uint8).reshape(21, 37, 4)[..., :3] - exact).max() < 0.502
    monkeypatch.setattr(colour, "IS_COMPILED", False)
    assert colour.rgbx(frame, colour.Look.of(frame, True)) == made


@pytest.mark.parametrize(
    "tags", [(), (("colorspace", 1),), (("colorspace", 1), ("color_range", 2))]
)
def test_a_file_s_tags_choose_the_colours_as_in_ffmpeg(tags, tmp_path):
    content = usual(tags=tags, count=1, pixels="yuv444p")
    with av.open(io.BytesIO(content)) as file:
        expected = next(file.decode()).to_ndarray(format="rgb24")
    batch, _ = loaded(tmp_path, [content], as_stored(content, frames=1))
    assert np.abs(batch["video"][0, 0] - expected.astype(int)).max() <= 1


def test_it_resumes_from_json_with_stages(tmp_path):
    field = sl.Video("mp4", frames=2, fps=7.5, clip="random", size=8, flip=0.5, times=True)
    stages = [sl.Normalize((0.1, 0.2, 0.3), 0.5, field="video"), sl.Mixup(9, field="video")]
    data = sl.shards(videos.shard(tmp_path, [usual()] * 7))
    options = {"batch_size": 2, "shuffle": True, "device": "cpu", "output": "numpy"}
    fields = {"video": field, "label": sl.Int("cls")}
    with sl.Loader(data, fields=fields, stages=stages, **options) as loader:
        batches = iter(loader)
        assert next(batches)["video"].shape == (2, 2, 3, 8, 8)
        text, state = loader.to_json(), saved(loader)
        rest = list(map(plain, batches))
    assert json.loads(text)["fields"]["video"]["fps"] == 7.5
    with sl.Loader.from_json(text) as loader:
        loader.load_state_dict(state)
        assert list(map(plain, loader)) == rest


@pytest.mark.slow
def test_worker_processes_give_the_same(on, tmp_path, monkeypatch):
    contents = [usual(), usual("mpeg4"), None]
    field = sl.Video("mp4", frames=3, clip="random", size=16, times=True, default=7)
    expected, _ = loaded(tmp_path, contents, field)
    on_threads = workers.at_once(monkeypatch.setattr)
    assert plain(loaded(tmp_path, contents, field, **on)[0]) == plain(expected)
    assert not on_threads


def test_hugging_face_s_video_column(tmp_path):
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rows = [{"bytes": usual(), "path": "a.mp4"}, {"bytes": usual(count=8), "path": None}]
    parquet.write_table(pa.table({"video": rows}), tmp_path / "a.parquet")
    fields = {"video": sl.Video("video", frames=8, size=(48, 64), layout="NHWC")}
    data = sl.parquet(str(tmp_path / "a.parquet"))
    with sl.Loader(data, fields=fields, batch_size=2, device="cpu", output="numpy") as loader:
        (batch,) = loader
    assert np.array_equal(batch["video"], [whole(usual())[0][16:24], whole(usual(count=8))[0]])


def test_clips_count_towards_the_memory_bounds():
    field = sl.Video("mp4", frames=16, size=224, dtype="float16", views=2)
    assert field.decoded_bytes(1000, 8, {}) == 8 * 2 * 16 * 3 * 224 * 224 * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": None}, "needs size="),
        ({"size": sl.AspectBuckets(area=2**16)}, "is for Image"),
        ({"frames": 0}, "frames"),
        ({"fps": 0}, "positive"),
        ({"fps": 2, "stride": 2}, "Pass one"),
        ({"clip": "uniform", "stride": 2}, "leave out stride"),
        ({"clip": "start"}, "clip"),
        ({"like": "image"}, "no like="),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        sl.Video("mp4", **{"frames": 2, "size": 8} | arguments)


def test_no_field_can_follow_a_video(tmp_path):
    (tmp_path / "a.tar").write_bytes(tar_bytes([]))
    fields = {"video": sl.Video("mp4", frames=2, size=8), "mask": sl.Mask("png", like="video")}
    with pytest.raises(ValueError, match="like='video'"):
        sl.Loader(sl.shards(str(tmp_path / "a.tar")), fields=fields, batch_size=1)


def test_without_pyav_it_names_the_extra(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"streamloader\[video\]"):
        sl.Video("mp4", frames=2, size=8)
