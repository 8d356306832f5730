"""A clip's frames are those that a full decode gives, and no more is decoded than they need."""

import functools

import numpy as np
import pytest

import streamloader as sl
from rig.videos import X264, X265, remuxed, whole, written
from streamloader.fields.video import decoding
from streamloader.fields.video.bitstream import for_nvdec
from streamloader.fields.video.colour import Look
from streamloader.fields.video.track import track_of

from .loading import as_stored, loaded, numbers

LARGE = (160, 144)  # NVDEC takes no smaller HEVC
HIDDEN_FRAMES = {
    "cpu-used": "5",
    "auto-alt-ref": "1",
    "lag-in-frames": "25",
    "b": "200k",
    "g": "30",
}
UNEVEN = np.cumsum(np.random.default_rng(0).integers(1, 6, 40)).tolist()


def cut_open():
    """It begins at a keyframe whose leading frames refer to what is gone."""

    def from_second_keyframe(packets):
        return packets[[at for at, packet in enumerate(packets) if packet.is_keyframe][1] :]

    return remuxed(video("hevc with open GOPs"), "matroska", from_second_keyframe)


def all_marked_as_keyframes():
    def marked(packets):
        for packet in packets:
            packet.is_keyframe = True
        return packets

    return remuxed(video("hevc"), "matroska", marked)


def with_times_of_decoding():
    def stripped(packets):
        for at, packet in enumerate(packets):
            packet.pts = packet.dts = at * packet.duration
        return packets

    return remuxed(video("B-frames"), "mp4", stripped)


def x264(parameters, **more):
    return written(options={"x264-params": f"{X264}:{parameters}"}, **more)


def x265(parameters, **more):
    return written("libx265", size=LARGE, options={"x265-params": f"{X265}:{parameters}"}, **more)


FOR_NVDEC = {
    "B-frames": lambda: x264("bframes=3"),
    "no B-frames": lambda: x264("bframes=0"),
    "open GOPs": lambda: x264("bframes=3:open-gop=1:b-pyramid=none"),
    "an edit list": lambda: written(stamps=range(-7, 33)),
    "a variable rate": lambda: written(container="matroska", stamps=UNEVEN),
    "fragments": lambda: written(muxing={"movflags": "frag_keyframe+empty_moov"}),
    "MPEG-TS": lambda: written(container="mpegts"),
    "a cropped picture": lambda: written(size=(70, 50)),
    "BT.709 in full range": lambda: written(tags={"colorspace": 1, "color_range": 2}),
    "hevc": lambda: x265("open-gop=0"),
    "hevc with open GOPs": lambda: x265("open-gop=1:bframes=4"),
    "hevc in 10 bits": lambda: x265("temporal-layers=3", pixels="yuv420p10le", count=26),
    "vp9": lambda: written("libvpx-vp9", "webm", size=(162, 130)),
}
FOR_EITHER = {
    "open GOPs with a pyramid": lambda: x264("bframes=4:open-gop=1:b-pyramid=normal"),
    "intra refresh": lambda: x264("bframes=0:intra-refresh=1"),
    "wrong keyframes": all_marked_as_keyframes,
}
FOR_THE_CPU = {
    "odd sides": lambda: written("libvpx-vp9", "webm", size=(65, 47)),
    "4:4:4": lambda: written(pixels="yuv444p", size=(65, 47)),
    "interlacing": lambda: x264("interlaced=1"),
    "a start in an open GOP": cut_open,
    "times of decoding": with_times_of_decoding,
    "AVI": lambda: written("mpeg4", "avi", options={"bf": "2"}),
    "mpeg4": lambda: written("mpeg4"),
    "vp8": lambda: written("libvpx", "webm"),
    "mjpeg": lambda: written("mjpeg", "avi", pixels="yuvj422p"),
    "RGB": lambda: written("libx264rgb", pixels="rgb24"),
}
# These take longer to write.
MORE_FOR_NVDEC = {
    "slices and many references": lambda: x264("slices=3:ref=16:bframes=8:keyint=30", size=LARGE),
    "vp9 with hidden frames": lambda: written(
        "libvpx-vp9", "webm", size=(162, 130), count=60, options=HIDDEN_FRAMES
    ),
    "hevc in 12 bits": lambda: x265("bframes=2", pixels="yuv420p12le"),
}
MORE_FOR_THE_CPU = {
    "av1": lambda: written("libsvtav1", size=(64, 64), options={"preset": "12"}),
    "prores": lambda: written("prores_ks", "mov", pixels="yuv422p10le"),
    "grey": lambda: written("ffv1", "matroska", pixels="gray"),
    "mpeg2": lambda: written("mpeg2video", "mpegts", options={"bf": "2"}),
    "too small for NVDEC": lambda: written(size=(16, 16)),
}
QUICK = FOR_NVDEC | FOR_EITHER | FOR_THE_CPU
KINDS = QUICK | MORE_FOR_NVDEC | MORE_FOR_THE_CPU


@functools.cache
def video(kind):
    return KINDS[kind]()


def assert_exact(batch, contents):
    for clip, times, content in zip(batch["video"], batch["video_times"], contents, strict=True):
        chosen = numbers(content, times)
        assert np.allclose(times, whole(content)[1][chosen], atol=1e-5)
        assert np.array_equal(clip, whole(content)[0][chosen]), chosen


@pytest.mark.parametrize("kind", QUICK)
def test_the_frames_are_those_of_a_full_decode(kind, on, has_nvdec, tmp_path):
    content = video(kind)
    field = as_stored(content, frames=3, stride=5, clip="random")
    batch, stats = loaded(tmp_path, [content] * 4, field, **on)
    assert_exact(batch, [content] * 4)
    assert (np.diff(numbers(content, batch["video_times"])) == 5).all()
    if has_nvdec and kind not in FOR_EITHER:
        assert stats["left_to_pyav"] == 4 * (kind in FOR_THE_CPU)


@pytest.mark.parametrize(
    "on",
    [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)],
    indirect=True,
)
@pytest.mark.parametrize("kind", KINDS)
def test_from_every_start_and_across_every_gap(kind, on, has_nvdec, tmp_path):
    content = video(kind)
    for frames, stride in (1, 1), (2, 14), (4, 2):
        field = as_stored(content, frames=frames, stride=stride, clip="random")
        batch, stats = loaded(tmp_path, [content] * 80, field, **on)
        assert_exact(batch, [content] * 80)
        if has_nvdec and kind in FOR_NVDEC | MORE_FOR_NVDEC:
            assert stats["left_to_pyav"] == 0


@pytest.mark.parametrize("kind", [*FOR_NVDEC, "open GOPs with a pyramid"])
def test_it_decodes_only_what_the_clip_needs(kind, tmp_path, monkeypatch):
    fed, named = [], decoding.Decoder._named
    monkeypatch.setattr(
        decoding.Decoder, "_named", lambda self, at: fed.append(at) or named(self, at)
    )
    monkeypatch.delattr(decoding, "from_the_start")
    content = video(kind)
    batch, _ = loaded(tmp_path, [content] * 8, as_stored(content, frames=1, clip="random"))
    assert_exact(batch, [content] * 8)
    has_leaves = kind not in ("no B-frames", "vp9")
    assert 8 <= len(fed) <= 8 * (7 if has_leaves else 12)


def test_a_size_that_changes_becomes_the_first(on, tmp_path):
    first = written(container="mpegts", count=12)
    second = written(container="mpegts", size=(96, 64), stamps=range(15, 27), count=12)
    content = remuxed(first + second, "mpegts")
    field = as_stored(content, frames=4, clip="uniform")
    assert_exact(loaded(tmp_path, [content], field, **on)[0], [content])


def test_joined_recordings_whose_clock_goes_back(on, tmp_path):
    def between_frames(packets):
        for packet in packets:
            packet.pts, packet.dts = packet.pts + 4500, packet.dts + 4500
        return packets

    muxing = {"mpegts_flags": "initial_discontinuity"}
    second = remuxed(written(container="mpegts", seed=1), "mpegts", between_frames, muxing)
    content = video("MPEG-TS") + second
    batch, _ = loaded(tmp_path, [content], as_stored(content, frames=8, clip="uniform"), **on)
    assert np.array_equal(batch["video"][0], whole(content)[0][5::10])
    assert np.allclose(batch["video_times"], np.arange(5, 80, 10) / 30)


@pytest.mark.parametrize("kind", ["B-frames", "vp9"])
def test_opening_decodes_nothing(kind):
    with track_of(video(kind)) as track:
        assert track.is_regular
        assert track.stream.codec_context.pix_fmt is None  # which only a decoded frame tells


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
def test_h264_goes_to_nvdec_with_its_look(container):
    tags = {"colorspace": 1, "color_range": 2}
    content = written(container=container, count=20, size=(70, 50), tags=tags, turn=(90,))
    with track_of(content) as track:
        decoder = decoding.Decoder(track)
        ((_, frame),) = decoder.run([12])
        look = Look.of(frame, turns=True)
        form = for_nvdec(track, decoder, np.array([15]), turns=True).form
    assert (look.space, look.is_full_range, look.size) == (1, True, (70, 50))
    assert form[1:] == (8, 70, 50, look.orientation, look.matrix(8))
    assert container != "mp4" or look.orientation != 1


@pytest.mark.gpu
def test_kept_decoders_follow_every_change_of_size_and_codec(tmp_path):
    sizes = (320, 180), (176, 320), (640, 360), (160, 144), (426, 240), (1280, 720)
    codecs = ("libx264", "mp4"), ("libx265", "mp4"), ("libvpx-vp9", "webm")
    contents = [written(*codec, size=size, count=20) for size in sizes for codec in codecs]
    field = sl.Video("mp4", frames=4, stride=3, clip="random", size=200, crop=None)
    expected, _ = loaded(tmp_path, contents * 12, field)
    batch, stats = loaded(tmp_path, contents * 12, field, device="cuda")
    assert np.array_equal(batch["video"], expected["video"])
    assert stats["left_to_pyav"] == 0
