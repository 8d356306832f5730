"""A cut or a hole is an error, or leaves every frame and its time. Files as recorded still read."""

import functools
import io

import av
import numpy as np
import pytest

from rig.damage import Damage, sweep
from rig.videos import X264, X265, remuxed, whole, written
from streamloader.fields.video.decoding import Decoder
from streamloader.fields.video.track import track_of
from streamloader.formats.media.framing import BadMedia

FRAGMENTS = {"muxing": {"movflags": "frag_keyframe+empty_moov"}, "piped": True}
TS = 188


def starts(content):
    with av.open(io.BytesIO(content)) as file:
        return [packet.pos for packet in file.demux(video=0) if packet.size and packet.pos]


def from_mid_gop(content):
    """As a tuner records it: from within a packet, a frame and a GOP, and before any table."""
    return content[starts(content)[4] + TS // 2 :]


QUICK = {
    "mp4": lambda: written(sound="aac"),
    "fragments": lambda: written(**FRAGMENTS),
    "matroska": lambda: written(container="matroska"),
    "live webm": lambda: written("libvpx", "webm", piped=True, muxing={"live": "1"}),
    "ts": lambda: written(container="mpegts"),
    "ts from mid-GOP": lambda: from_mid_gop(video("ts")),
    "avi": lambda: written("mpeg4", "avi"),
    "avi of h264 from a pipe": lambda: written(container="avi", piped=True),
}
KINDS = QUICK | {
    "fragments with sound": lambda: written(sound="aac", **FRAGMENTS),
    "hevc": lambda: written("libx265"),
    "mpeg4": lambda: written("mpeg4"),
    "av1": lambda: written("libsvtav1", size=(64, 64), options={"preset": "12"}),
    "prores": lambda: written("prores_ks", "mov", pixels="yuv422p10le", count=12),
    "interlacing": lambda: written(options={"x264-params": f"{X264}:interlaced=1"}),
    "matroska from a pipe": lambda: written("libx265", "matroska", sound="aac", piped=True),
    "ffv1": lambda: written("ffv1", "matroska", count=20),
    "vp9": lambda: written("libvpx-vp9", "webm", sound="libopus"),
    "ts with sound": lambda: written(container="mpegts", sound="aac"),
    "m2ts": lambda: written(container="mpegts", muxing={"mpegts_m2ts_mode": "1"}),
    "ts of hevc": lambda: written("libx265", "mpegts"),
    "ts of mpeg2": lambda: written("mpeg2video", "mpegts", options={"bf": "2"}),
    "avi with B-frames": lambda: written("mpeg4", "avi", options={"bf": "2"}, sound="mp3"),
    "avi of mjpeg": lambda: written("mjpeg", "avi", pixels="yuvj422p"),
}
# These do not say how long they are, so a cut between two parts leaves a whole file.
ENDLESS = ("ts", "m2ts", "fragments", "live", "pipe")


@functools.cache
def video(kind):
    return KINDS[kind]()


def times(content):
    """All that the choice of a clip rests on."""
    with track_of(content) as track:
        return track.times() if track.is_regular else Decoder(track).times()


def is_unseen(content, damage):
    try:
        found, expected = times(damage.to(content)), times(content)
    except BadMedia:
        return False
    return found.shape != expected.shape or not np.allclose(found, expected)


def assert_all_seen(kind, count):
    content, is_endless = video(kind), any(word in ENDLESS for word in kind.split())
    unseen = [one for one in sweep(content, count, starts(content)) if is_unseen(content, one)]
    holes = [one for one in unseen if one.kind != "cut"]
    assert is_endless or holes == unseen
    # By chance, a hole may leave a valid header that states something else.
    assert len(holes) <= count // 300, holes


@pytest.mark.parametrize("kind", QUICK)
def test_damage_is_an_error_or_loses_no_frame(kind):
    assert_all_seen(kind, 80)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_damage_at_many_more_places(kind):
    assert_all_seen(kind, 1500)


@pytest.mark.parametrize("kind", QUICK)
def test_a_hole_over_the_first_keyframe_is_no_later_start(kind):
    content = video(kind)
    first = starts(content)[0]
    for start in (0, first - 300, first - 8, first, first + 40, first + 700):
        for damage in (Damage(hole, max(start, 0), 1024) for hole in ("zeros", "noise")):
            assert not is_unseen(content, damage), damage


@pytest.mark.parametrize("kind", QUICK)
def test_a_whole_file_has_the_frames_of_a_full_decode(kind):
    content = video(kind)
    assert len(times(content)) == len(whole(content)[0]) == (28 if "mid-GOP" in kind else 40)


@pytest.mark.parametrize(
    ("codec", "container", "options"),
    [
        ("libx264", "mp4", {}),
        ("libx264", "matroska", {"x264-params": f"{X264}:bframes=3:open-gop=1"}),
        ("libx264", "mpegts", {"x264-params": f"{X264}:bframes=0:intra-refresh=1"}),
        ("libx265", "mpegts", {"x265-params": f"{X265}:open-gop=1"}),
        ("mpeg2video", "mpegts", {"bf": "2"}),
        ("mpeg4", "avi", {"bf": "2"}),
        ("libvpx-vp9", "webm", {}),
    ],
)
def test_a_recording_may_begin_between_keyframes(codec, container, options):
    content = written(codec, container, options=options)
    late = remuxed(content, container, lambda packets: packets[4:])
    assert 12 <= len(times(late)) <= 30


def test_segments_may_be_joined_but_no_packet_may_be_lost():
    parts = [written(container="mpegts", stamps=range(at, at + 13)) for at in (3, 16, 29)]
    joined = b"".join(parts)
    np.testing.assert_allclose(times(joined), np.arange(39) / 30)
    for at in starts(joined)[1:-1]:
        with pytest.raises(BadMedia, match="damaged at byte"):
            times(joined[:at] + joined[at + TS :])


def test_a_last_frame_that_states_its_size_may_not_be_cut():
    content = written(container="mpegts", count=13, muxing={"omit_video_pes_length": "0"})
    assert len(times(content)) == 13
    with pytest.raises(BadMedia, match="cut short"):
        times(content[:-TS])


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_counting_by_decoding_misses_no_frame_of_a_whole_file(kind):
    with track_of(content := video(kind)) as track:
        assert len(Decoder(track).times()) == len(whole(content)[0])


@pytest.mark.parametrize("kind", QUICK)
def test_the_line_end_that_an_upload_leaves_changes_nothing(kind):
    np.testing.assert_array_equal(times(video(kind) + b"\r\n"), times(video(kind)))


@pytest.mark.parametrize("kind", ["live webm", "ts", "avi of h264 from a pipe"])
def test_zeros_at_the_end_are_named_as_the_cause(kind):
    with pytest.raises(BadMedia, match=r"ends in 4,\d+ zeros.*only padding"):
        times(video(kind) + bytes(4096))


def test_an_avi_may_have_the_sizes_and_chunks_of_other_writers():
    avi = video("avi")
    first = avi.index(b"movi") + 4

    def sized(riff, frames=avi[first - 8 : first - 4]):
        return b"RIFF" + riff.to_bytes(4, "little") + avi[8 : first - 8] + frames + avi[first - 4 :]

    piped = sized(first - 8, b"\4\0\0\0")[: avi.rindex(b"idx1")]  # as GStreamer leaves it
    for content in (sized(len(avi)), piped, piped + b"7Fxx\2\0\0\0ab"):
        np.testing.assert_array_equal(times(content), times(avi))
        with pytest.raises(BadMedia, match="cut short"):
            times(content[:-3])
