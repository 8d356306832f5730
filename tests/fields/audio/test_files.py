"""Each kind of file gives soundfile's and soxr's values, or an error. None gives a short clip."""

import os
import random
import struct
import tracemalloc

import av
import numpy as np
import pytest

import streamloader as sl
from rig import sounds
from rig.damage import sweep
from rig.sounds import BY_FFMPEG, BY_SOUNDFILE, KINDS, by_ffmpeg, by_soundfile, example, tone
from rig.videos import written
from streamloader.fields.audio import clips, ffmpeg, sndfile
from streamloader.fields.audio.clips import decoded
from streamloader.formats.media.framing import BadMedia

ID3 = b"ID3\3\0\0\0\0\x10\0" + b"\xff\xfb\x90\0".ljust(2048, b"\0")  # as a picture may hold
ID3V1 = b"TAG" + b"A title".ljust(125, b"\0")


def clip(data, draw=0.0, **options):
    wave = decoded(sl.Audio(**options), data, draw)
    return wave[:, 0] if wave.shape[1] == 1 else wave


def patched(data, at, new):
    return data[:at] + new + data[at + len(new) :]


def without_xing(data):
    return data[data.index(data[:2], 100) :]


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    for module in (sndfile, ffmpeg):
        monkeypatch.setattr(module, "BLOCK_VALUES", 20_001)


@pytest.mark.parametrize("kind", BY_SOUNDFILE)
def test_values_are_soundfiles_and_soxrs(kind):
    wave, rate = sounds.read(data := example(kind))
    np.testing.assert_array_equal(clip(data), sounds.mono(wave, rate))
    np.testing.assert_array_equal(clip(data, rate=rate, channels=2), wave)
    assert sl.Audio().length(data) == 24_000
    start = int(0.7 * (len(wave) - rate // 2 + 1))
    part = sounds.mono(wave[start : start + rate // 2], rate)
    np.testing.assert_allclose(clip(data, 0.7, seconds=0.5), part, atol=1e-6)


@pytest.mark.parametrize("kind", BY_FFMPEG)
def test_other_files_have_ffmpegs_values(kind):
    wave, rate = sounds.read_by_ffmpeg(data := example(kind))
    whole = clip(data, rate=rate, channels=2)
    np.testing.assert_array_equal(whole, wave if kind == "aac" else wave[: rate * 3 // 2])
    stated = sl.Audio(rate=rate).length(data)
    assert 0 <= stated - len(whole) <= (rate // 400 if "webm" in kind else 0)
    part = clip(data, 0.9, rate=rate, channels=2, seconds=0.2)
    start, slip = int(0.9 * (stated - len(part) + 1)), rate // 1000 if "webm" in kind else 0
    starts = range(start - slip, start + slip + 1)
    assert len(part) == rate // 5
    assert min(np.abs(whole[at : at + len(part)] - part).max() for at in starts) < 1e-3


def test_lengths_are_soxrs_at_any_rate():
    rng = random.Random(0)
    for _ in range(40):
        rate, to = (rng.choice([8000, 11_025, 16_000, 32_000, 44_100, 48_000]) for _ in "ab")
        wave = tone(rng.choice([0, 1, 3, rng.randrange(3000)]), rng.choice([1, 2, 3, 6]))
        data = by_soundfile(wave, rate, "WAV", "FLOAT")
        np.testing.assert_array_equal(clip(data, rate=to), expected := sounds.mono(wave, rate, to))
        assert sl.Audio(rate=to).length(data) == len(expected)
        assert len(clip(data, 0.99, rate=to, seconds=0.013)) == min(
            len(expected), round(to * 0.013)
        )


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_file_is_an_error(kind):
    data, rng = example(kind), random.Random(0)
    descriptors = len(os.listdir("/proc/self/fd"))
    for size in [0, 3, 11, 30, len(data) - 3, *rng.sample(range(len(data) - 3), 6)]:
        for options in ({}, {"seconds": 0.01}):
            with pytest.raises(BadMedia):
                clip(data[:size], **options)
    assert len(os.listdir("/proc/self/fd")) <= descriptors


MORE_KINDS = {
    "mp3 from a pipe": lambda: by_ffmpeg(tone(12_000), 8000, "mp3", "libmp3lame", True),
    "flac from a pipe": lambda: by_ffmpeg(tone(12_000), 8000, "flac", "flac", True),
    "m4a from a pipe": lambda: by_ffmpeg(
        tone(12_000), 8000, "mp4", "aac", True, movflags="empty_moov", frag_duration="300000"
    ),
    "video in mp4": lambda: written(sound="aac"),
    "video in webm from a pipe": lambda: written("libvpx", "webm", sound="libopus", piped=True),
}


def is_padded_cut(kind, data, damage):
    """Whether zeros replace whole frames at the end, which leaves a shorter file with padding."""
    is_at_frame = kind in ("aac", "mp3 from a pipe") and data.startswith(b"\xff", damage.start)
    return is_at_frame and not any(damage.to(data)[damage.start :])


def trimmed(kind, data, damage):
    """How far the length may move, at 8 kHz, if the hole is in what says how to trim the ends."""
    if "mp3" in kind:
        return 4096 * (damage.start < 200)
    is_in_note = "webm" in kind or damage.start >= data.rfind(b"moov") > 0
    return 170 * is_in_note


@pytest.mark.parametrize("count", [16, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", [*KINDS, *MORE_KINDS])
def test_damage_is_an_error_or_leaves_the_length(kind, count):
    data = MORE_KINDS[kind]() if kind in MORE_KINDS else example(kind)
    whole = clip(data, rate=8000)
    for damage in sweep(data, count):
        try:
            found = clip(damage.to(data), rate=8000)
        except BadMedia:
            continue
        is_cut = damage.kind == "cut" or is_padded_cut(kind, data, damage)
        if is_cut and (kind == "aac" or "pipe" in kind):  # which state no length
            np.testing.assert_allclose(found[:-2000], whole[: len(found)][:-2000], atol=1e-6)
        elif kind in ("flac", "vorbis", "opus", "flac in ogg"):  # which have checksums
            np.testing.assert_array_equal(found, whole)
        else:
            assert abs(len(found) - len(whole)) <= trimmed(kind, data, damage), damage


@pytest.mark.parametrize(
    ("table", "at", "numbers", "problem"),
    [
        (b"stsz", 8, [1, 400_000_000], "at least 400,000,000"),
        (b"stsz", 8, [0, 400_000_000], "over 8,388,608 packets"),
        (b"stsz", 8, [0, 8_000_000], "at least 8,000,000"),
        (b"stsz", 16, [20_000] * 8, "cut short"),
        (b"stts", 12, [400_000_000], "over 8,388,608 packets"),
        (b"elst", 8, [2**30], "1,073,741,824 edits"),
    ],
)
@pytest.mark.parametrize("start", [b"ftyp", b"junk"])
def test_a_vast_table_never_reaches_ffmpeg(table, at, numbers, problem, start, monkeypatch):
    m4a = patched(example("m4a"), 4, start)
    forged = patched(m4a, m4a.rindex(table) + at, b"".join(n.to_bytes(4) for n in numbers))
    monkeypatch.delattr(av, "open")
    for read in (clip, sl.Audio().length):
        with pytest.raises(BadMedia, match=problem):
            read(forged)


def test_quicktime_lists_single_samples_but_not_without_bound(monkeypatch):
    for codec in ("pcm_s16le", "adpcm_ima_qt"):
        assert len(clip(mov := by_ffmpeg(tone(16_000, 1), 16_000, "mov", codec))) == 16_000
    mov = by_ffmpeg(tone(16_000, 1), 16_000, "mov", "pcm_s16le")
    monkeypatch.delattr(av, "open")
    with pytest.raises(BadMedia, match="over 8,388,608 packets"):
        clip(patched(mov, mov.rindex(b"stsc") + 16, (2**31).to_bytes(4)))


def test_a_header_that_would_hide_sound_is_an_error():
    wav, flac, aiff, sphere, m4a = map(example, ("wav", "flac", "aiff", "sphere", "m4a"))
    stale = patched(patched(wav, 4, (4036).to_bytes(4, "little")), 40, (4000).to_bytes(4, "little"))
    webm, cluster = example("webm from a pipe"), b"\x1f\x43\xb6\x75"
    block = webm.index(b"\x81", webm.index(b"\xa3", webm.rindex(cluster)))
    for data, problem in [
        (stale, "out of date"),
        (patched(wav, 42, b"\0"), "no chunk"),
        (wav + wav, "several files"),
        (patched(flac, 22, (4096).to_bytes(4)), "more than the 4,096 samples"),
        (patched(flac, 22, (66_149).to_bytes(4)), "more than the 66,149 samples"),
        (patched(aiff, aiff.index(b"SSND") + 8, b"\0\0\1\0"), "of its 12,000 samples"),
        (sphere[:112] + sphere[612:], "in its header"),
        (sphere.replace(b"channel_count", b"channel_cnt  ")[:-48_000], "damaged"),
        (m4a.replace(b"stsz", b"free"), "damaged"),
        (patched(m4a, m4a.index(b"elst") + 16, b"\1"), "less sound"),
        (patched(webm, block, b"\x85"), "damaged at byte"),
        (patched(webm, block - 3, b"\xa5"), "damaged at byte"),
    ]:
        with pytest.raises(BadMedia, match=problem):
            clip(data, rate=8000)


def test_an_mp3_whose_count_is_wrong_or_misplaced_is_read_to_its_end():
    mp3 = example("mp3")
    for data in (patched(mp3, mp3.index(b"Xing") + 11, b"\x09"), patched(mp3, 3, b"\xc4")):
        assert len(clip(data)) >= 24_000


@pytest.mark.parametrize("tail", [b"LIST\4\0\0\0INFO", b"\r\n--upload--\r\n", bytes(5000)])
@pytest.mark.parametrize("padding", [b"", b"\0"])
def test_what_follows_a_whole_wav_changes_nothing(tail, padding):
    wav = by_soundfile(tone(101, 1), 16_000, "WAV", "PCM_U8")
    np.testing.assert_array_equal(clip(wav[:-1] + padding + tail), clip(wav))


def test_files_that_are_cut_between_their_parts_are_errors():
    mp3, opus = example("mp3"), example("opus")
    with pytest.raises(BadMedia, match=r"cut short: it has \d+ of its \d+ frames"):
        clip(mp3[: mp3.index(mp3[:2], len(mp3) // 2)], seconds=0.1)
    with pytest.raises(BadMedia, match="no last page"):
        clip(opus[: opus.rindex(b"OggS")])
    with pytest.raises(BadMedia, match="cut short"):
        clip(without_xing(mp3)[:-50])


@pytest.mark.parametrize("size", [0, 2**32 - 1, 2**31 - 1, 2**31, 0x7FFFF000])
def test_a_wav_from_a_pipe_is_read_to_its_end(size):
    data, stated = example("wav"), size.to_bytes(4, "little")
    piped = patched(patched(data, 4, stated), 40, stated)
    np.testing.assert_array_equal(clip(piped), clip(data))
    with pytest.raises(BadMedia, match="cut short"):
        clip(piped[:-1])


def test_a_part_of_a_flac_that_padding_follows():
    flac = by_soundfile(tone(8192, 1), 16_000)
    for draw in (0, 0.999):
        part = clip(flac + bytes(3000), draw, seconds=0.1)
        np.testing.assert_array_equal(part, clip(flac, draw, seconds=0.1))


def test_a_wav_may_hold_gsm_or_mp3():
    gsm = by_soundfile(tone(32_000, 1), 8000, "WAV", "GSM610")
    part = clip(gsm, rate=8000, seconds=1, clip="center")
    np.testing.assert_array_equal(part, clip(gsm, rate=8000)[12_000:20_000])
    mp3 = by_ffmpeg(tone(8000, 1), 16_000, "wav", "libmp3lame")
    np.testing.assert_allclose(clip(mp3), sounds.read_by_ffmpeg(mp3)[0][:, 0], atol=1e-5)


def test_a_flac_from_a_pipe_is_read_to_its_end():
    data = example("flac")
    piped = patched(data, 22, bytes(4))
    np.testing.assert_array_equal(clip(piped), clip(data))
    np.testing.assert_array_equal(clip(piped, 0.9, seconds=0.2), clip(data, 0.9, seconds=0.2))
    for options in ({}, {"seconds": 0.01}):
        with pytest.raises(BadMedia):
            clip(piped[:-500], **options)


@pytest.mark.parametrize("kind", ["mp3", "flac", "wav", "opus", "aac"])
def test_tags_change_nothing(kind):
    data = example(kind)
    np.testing.assert_array_equal(clip(ID3 + ID3 + data + ID3V1), clip(data))


APE_ITEM = (2000).to_bytes(8, "little") + b"Title\0" + b"a" * 2000
APE_FOOTER = b"APETAGEX" + struct.pack("<4I8x", 1000, len(APE_ITEM) + 32, 1, 0)


@pytest.mark.parametrize("kind", ["mp3 from a pipe", "aac"])
def test_padding_changes_nothing_but_an_unfinished_download_is_an_error(kind):
    data = MORE_KINDS[kind]() if kind in MORE_KINDS else example(kind)
    ape = APE_ITEM + APE_FOOTER
    for tail in (b"\0", bytes(5000), bytes(2000) + ID3V1, b"\r\n", ape, ape + ID3V1):
        np.testing.assert_array_equal(clip(data + tail), clip(data))
    for tail in (b"", ID3V1):
        with pytest.raises(BadMedia, match=r"unfinished download|damaged at byte"):
            clip(data[:-2].ljust(len(data) + 5000, b"\0") + tail)


@pytest.mark.parametrize("most_walked", [0, 2**22])
def test_an_mp3_may_count_the_frame_of_its_count_as_itunes_does(most_walked, monkeypatch):
    monkeypatch.setattr("streamloader.formats.media.mp3._MOST_WALKED", most_walked)
    mp3 = example("mp3")
    at = mp3.index(b"Xing") + 8
    count = int.from_bytes(mp3[at : at + 4]) + 1
    itunes = patched(patched(mp3, at, count.to_bytes(4)), mp3.index(b"LAME"), bytes(36))
    np.testing.assert_array_equal(clip(itunes), expected := sounds.mono(*sounds.read(itunes)))
    assert sl.Audio().length(itunes) == len(expected)
    for data in (mp3, itunes):
        with pytest.raises(BadMedia, match="cut short"):
            clip(data[: data.rindex(data[:2])], seconds=0.1)


def test_an_mp3_that_states_no_length_or_a_wrong_one_is_read_to_its_end():
    mp3 = example("mp3")
    np.testing.assert_array_equal(clip(ID3 + bytes(99) + mp3 + bytes(99)), clip(mp3))
    varied = without_xing(mp3)
    assert len(sounds.read(varied)[0]) < 60_000  # of 66,150
    np.testing.assert_array_equal(clip(varied), sounds.mono(*sounds.read_by_ffmpeg(varied)))
    steady = by_ffmpeg(tone(22_050), 44_100, "mp3", "libmp3lame", piped=True)
    np.testing.assert_array_equal(clip(steady), sounds.mono(*sounds.read(steady)))
    for joined in (mp3 + mp3, ID3 + mp3 + ID3V1 + ID3 + mp3 + ID3V1):
        assert 48_000 <= len(clip(joined)) <= sl.Audio().length(joined) < 51_000


def test_a_fragmented_m4a_is_read_to_its_end_and_joined_oggs_are_refused():
    options = {"movflags": "frag_keyframe", "frag_duration": "200000"}
    assert 16_000 <= len(clip(by_ffmpeg(tone(8000), 8000, "mp4", "aac", **options))) < 20_000
    other = by_soundfile(tone(24_000), 48_000, "OGG", "OPUS")
    with pytest.raises(BadMedia, match="several Ogg files"):
        clip(example("opus") + other)


def test_limits_are_checked_before_memory_is_set_aside():
    wav, ages = example("wav"), patched(example("flac"), 22, b"\xff" * 4)
    avi = written("mpeg4", "avi", count=4, sound="mp3")
    tracemalloc.start()
    try:
        for data, options, problem in [
            (ages, {}, r"lasts 97,391.5 s, over the limit of 600"),
            (ages, {"seconds": 1}, "cut short"),
            (wav, {"max_seconds": 1}, "lasts 1.5 s"),
            (wav, {"pad": 16_000}, "24,000 samples, over pad=16000"),
            (wav, {"channels": 6}, "has 2 channels, and the field has 6"),
            (patched(wav, 24, b"\1\0\0\0"), {}, "has 1 Hz"),
            (by_soundfile(tone(9, 65), 8000, "WAV"), {}, "has 65 channels"),
            (by_soundfile(tone(9) * np.nan, 8000, "WAV", "FLOAT"), {}, "not finite"),
            (avi, {}, "is AVI or MPEG-TS, whose sound is not read"),
            (b"#EXTM3U\n#EXTINF:1,\nother.mp3\n", {}, "is not WAV, .* it begins b'#EXTM3U"),
        ]:
            with pytest.raises(BadMedia, match=problem):
                clip(data, **options)
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()


def test_the_working_folder_is_not_read(tmp_path, monkeypatch):
    expected = clip(example("mp3"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "._").write_bytes(bytes(999))  # where libsndfile looks for a Mac's resource fork
    np.testing.assert_array_equal(clip(example("mp3")), expected)


@pytest.mark.parametrize("kind", ["wav", "flac", "mp3", "opus"])
def test_a_part_of_a_long_file_is_read_in_place(kind, monkeypatch):
    expected = clip(example(kind), 0.5, seconds=0.1)
    monkeypatch.setattr(clips, "_LONG_BYTES", 0)
    monkeypatch.delattr(sndfile, "memory_file")
    np.testing.assert_array_equal(clip(example(kind), 0.5, seconds=0.1), expected)
