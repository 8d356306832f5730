"""A damaged video, or one past a limit, is an error that can be skipped."""

import functools
import io
import random

import av
import numpy as np
import pytest

import streamloader as sl
from rig.videos import remuxed, whole, written
from streamloader.fields.image.host.task import Picture, anywhere
from streamloader.fields.video.bitstream import for_nvdec
from streamloader.fields.video.decoding import Decoder
from streamloader.fields.video.task import Clipping
from streamloader.fields.video.track import track_of
from streamloader.formats.media import mp4

from .loading import as_stored, loaded

FIELD = {"frames": 8, "clip": "uniform", "size": 16}
M2TS = {"container": "mpegts", "muxing": (("mpegts_m2ts_mode", "1"),)}
usual = functools.cache(written)


def refusal(folder, content, **options):
    with pytest.raises(sl.DataError, match=r"0000.*'mp4' cannot be read as a video") as caught:
        loaded(folder, [content], sl.Video("mp4", **FIELD), **options)
    return str(caught.value)


def spans(content):
    with av.open(io.BytesIO(content)) as file:
        return [(packet.pos, packet.size) for packet in file.demux(video=0) if packet.size]


def zeroed(content, start, size):
    return content[:start] + bytes(size) + content[start + size :]


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"muxing": (("movflags", "frag_keyframe+empty_moov"),)},
        {"container": "matroska"},
        {"container": "mpegts"},
        M2TS,
        {"codec": "mpeg4", "container": "avi"},
    ],
)
def test_a_cut_file_gives_no_short_clip(arguments, tmp_path):
    content = usual(**arguments)
    for end in (spans(content)[30][0] + 5, len(content) - 1):
        assert "cut short" in refusal(tmp_path, content[:end])


def test_a_hole_in_matroska_loses_no_frames_in_silence(tmp_path):
    content = usual(container="matroska")
    assert "damaged at byte" in refusal(tmp_path, zeroed(content, spans(content)[15][0] - 4, 64))


@pytest.mark.parametrize(
    "arguments",
    [
        {"muxing": (("movflags", "frag_keyframe+empty_moov"),)},
        {"container": "mpegts"},
        M2TS,
        {"codec": "mpeg4", "container": "avi"},
    ],
)
def test_an_unfinished_download_is_no_shorter_video(arguments, tmp_path):
    content = usual(**arguments)
    assert loaded(tmp_path, [content], as_stored(content, frames=41))[0]["video_count"] == 40
    start, stop = (spans(content)[at][0] for at in (23, 25))
    for end in (stop, len(content)):
        assert "damaged at byte" in refusal(tmp_path, zeroed(content, start, end - start))


def test_a_lost_first_keyframe_is_no_later_start(tmp_path):
    content = usual()
    start, _ = spans(content)[0]
    slice_at = start + 4 + int.from_bytes(content[start : start + 4])  # after x264's note
    assert "first keyframe is lost" in refusal(tmp_path, zeroed(content, slice_at, 64))


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_damage_in_a_frame_that_the_clip_only_depends_on(codec, on, tmp_path):
    content = usual(codec, size=(160, 144))
    start, size = spans(content)[0]
    assert "zeros fill" in refusal(tmp_path, zeroed(content, start + size - 300, 200), **on)
    start, size = spans(content)[1]
    assert "damaged" in refusal(tmp_path, zeroed(content, start, size), **on)


def test_a_frame_that_does_not_decode_whole(on, tmp_path):
    content = usual(size=(160, 144))
    start, size = spans(content)[0]
    assert "damaged" in refusal(tmp_path, zeroed(content, start + size - 600, 600), **on)


@pytest.mark.parametrize("keyframe", [0, 12, 24])
def test_no_keyframe_that_pyav_refuses_is_given_to_nvdec(keyframe):
    content, field = usual(size=(160, 144)), sl.Video("mp4", **FIELD)
    start, size = spans(content)[keyframe]
    noise = random.Random(0).randbytes(size // 2)
    content = content[: start + size - len(noise)] + noise + content[start + size :]
    task = Clipping(field, np.zeros(1, np.uint64), np.zeros(1, bool), has_nvdec=True)
    ((_, error),) = task.run([0], [content], anywhere)
    assert "cannot be decoded whole" in str(error)


def test_damage_in_a_later_frame_that_the_last_depends_on(on, tmp_path):
    content = written(size=(160, 144), count=5, options={"x264-params": "b-adapt=0:qp=10"})
    start, size = spans(content)[1]  # the P-frame, which is shown after the three B-frames
    content = zeroed(content, start + size // 2, size - size // 2)
    with pytest.raises(sl.DataError, match="damaged"):
        loaded(tmp_path, [content], sl.Video("mp4", frames=1, size=8), **on)


def test_padding_is_no_damage_but_is_left_to_pyav(on, has_nvdec, tmp_path):
    def padded(packets):
        old, unit = packets[1], bytes(packets[1])[4:] + bytes(32)
        packets[1] = new = av.Packet(len(unit).to_bytes(4) + unit)
        new.pts, new.dts, new.duration = old.pts, old.dts, old.duration
        new.time_base = old.time_base
        return packets

    content = remuxed(usual(count=8), change=padded)
    batch, stats = loaded(tmp_path, [content], as_stored(usual(count=8), frames=8), **on)
    assert np.array_equal(batch["video"][0], whole(usual(count=8))[0])
    assert stats["left_to_pyav"] == has_nvdec


def test_zeros_in_vp9_are_left_to_pyav():
    content = written("libvpx-vp9", size=(162, 130), count=4, options={"b": "4M"})
    start, size = max(spans(content)[1:], key=lambda span: span[1])
    for data, is_left in (content, False), (zeroed(content, start + size // 2, 64), True):
        with track_of(data) as track:
            assert (for_nvdec(track, Decoder(track), np.arange(4), True) is None) == is_left


def test_a_bad_video_is_skipped_and_counted(on, tmp_path):
    contents = [usual(), b"", usual(count=8), b"not a video"]
    field = as_stored(usual(), frames=8)
    batch, stats = loaded(tmp_path, contents, field, on_error="skip", **on)
    assert stats["skipped"] == 2
    expected = {0: whole(usual())[0][16:24], 2: whole(usual(count=8))[0]}
    assert np.array_equal(batch["video"], [expected[label] for label in batch["label"]])


def test_a_playlist_opens_no_file(tmp_path):
    (tmp_path / "a.ts").write_bytes(usual(container="mpegts"))
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{tmp_path}/a.ts\n#EXT-X-ENDLIST\n"
    for text in (playlist, f"ffconcat version 1.0\nfile {tmp_path}/a.ts\n"):
        assert "is not MP4" in refusal(tmp_path, text.encode())


def test_sound_alone(tmp_path):
    with av.open(out := io.BytesIO(), "w", format="mp4") as file:
        stream = file.add_stream("aac", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 2048), np.float32), "fltp", "mono")
        frame.rate = 8000
        file.mux([*stream.encode(frame), *stream.encode()])
    assert "no video stream" in refusal(tmp_path, out.getvalue())


def test_limits_come_before_any_frame_is_decoded(tmp_path, monkeypatch):
    monkeypatch.delattr("streamloader.fields.video.decoding.Decoder")
    huge = bytearray(
        remuxed(usual("libvpx-vp9", "webm", count=2), change=lambda packets: packets[1:])
    )
    at = huge.index(b"vp09", 40) + 28
    huge[at : at + 4] = (16000).to_bytes(2) * 2
    assert "33,554,432 in all is the limit" in refusal(tmp_path, bytes(huge))
    monkeypatch.setattr(mp4, "MAX_FRAMES", 39)
    for container in ("mp4", "matroska"):
        assert "over 39 frames" in refusal(tmp_path, usual(container=container))


@pytest.mark.parametrize(("size", "message"), [(10, "at least 400,000,000"), (0, "over 1,048,576")])
def test_a_vast_table_of_frames_never_reaches_ffmpeg(size, message, tmp_path, monkeypatch):
    content = bytearray(usual())
    at = content.rindex(b"stsz") + 8
    content[at : at + 8] = size.to_bytes(4) + (40_000_000).to_bytes(4)
    monkeypatch.delattr(av, "open")
    assert message in refusal(tmp_path, bytes(content))


def test_a_vast_edit_list_never_reaches_ffmpeg(tmp_path, monkeypatch):
    content = bytearray(usual())
    at = content.rindex(b"elst") + 8
    content[at : at + 4] = (500_000).to_bytes(4)
    monkeypatch.delattr(av, "open")
    assert "500,000 edits of 40 frames" in refusal(tmp_path, bytes(content))


@pytest.mark.parametrize("count", [8, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("has_nvdec", [False, True])
@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
def test_any_change_gives_a_clip_or_a_reason(container, has_nvdec, count):
    rng, field = random.Random(0), sl.Video("mp4", **FIELD)
    task = Clipping(field, np.zeros(1, np.uint64), np.zeros(1, bool), has_nvdec)
    for _ in range(count):
        content = bytearray(usual(container=container))
        for _ in range(rng.choice([1, 4, 30])):
            content[rng.randrange(len(content))] = rng.randrange(256)
        (made,) = task.run([0], [bytes(content)], anywhere)
        assert isinstance(made, Picture) or str(made[1]).startswith("it "), repr(made[1])
