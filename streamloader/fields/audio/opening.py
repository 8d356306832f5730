"""Finds a file's format by its bytes, checks that it is whole, and opens it within the limits."""

import contextlib
from collections.abc import Iterator
from contextlib import AbstractContextManager

from streamloader.fields.containers import MediaFile, format_of
from streamloader.formats.media import adts, flac, mp3, ogg, pcm, tags
from streamloader.formats.media.framing import BadMedia, cut_short

from . import sndfile
from .sound import MAX_CHANNELS, MAX_RATE, MIN_RATE, Header, Sound

_OGG_CODECS = (b"OpusHead", b"\x01vorbis")
_MP3_IN_WAV = b"\x55\0"  # whose length libsndfile only guesses
# With no tag before an MP3, libsndfile would look in the working folder for a Mac's resource fork.
_EMPTY_TAG = b"ID3\3\0\0\0\0\0\x10" + bytes(16)


@contextlib.contextmanager
def opened(data: bytes, reads_little: bool = False) -> Iterator[Sound]:
    """The sound in `data`, of which nothing is decoded yet. Raises `BadMedia`.

    `reads_little` says that so little will be decoded that a copy of the file would cost more.
    """
    with _by_format(data, reads_little) as sound:
        _require_within_limits(sound.header)
        yield sound


def header_of(data: bytes) -> Header:
    """The same header, with as little work as its format allows."""
    if stated := flac.stated(data):
        _require_within_limits(header := Header(*stated))
        return header
    with opened(data, reads_little=True) as sound:
        return sound.header


def _require_within_limits(header: Header) -> None:
    rate, channels, _ = header
    if not MIN_RATE <= rate <= MAX_RATE:
        raise BadMedia(f"has {rate:,} Hz, outside the limits of {MIN_RATE:,} and {MAX_RATE:,}")
    if not 1 <= channels <= MAX_CHANNELS:
        raise BadMedia(f"has {channels:,} channels, outside the limits of 1 and {MAX_CHANNELS}")


def _by_format(data: bytes, reads_little: bool) -> AbstractContextManager[Sound]:
    if (start := tags.after_tags(data)) > len(data):
        raise cut_short(len(data), start)
    data = data[start:]
    if data.startswith((b"RIFF", b"RF64")) and data[8:12] == b"WAVE":
        data = pcm.whole_wav(data)
        if not (data.startswith(b"fmt ", 12) and data.startswith(_MP3_IN_WAV, 20)):
            return sndfile.opened(data, reads_little)
    if data.startswith(b"fLaC"):
        if not (stated := flac.stated(data)):
            return _by_ffmpeg(data, "flac")
        data = data if reads_little else flac.overstated(data)
        return sndfile.opened(data, reads_little, Header(*stated).frames)
    if data.startswith(b"OggS"):
        is_plain = ogg.checked_streams(data) == 1 and data.startswith(_OGG_CODECS, 28)
        return sndfile.opened(data, reads_little) if is_plain else _by_ffmpeg(data, "ogg")
    if data.startswith(b"FORM") and data[8:12] in (b"AIFF", b"AIFC"):
        return _of_at_least(pcm.aiff_frames(data), data, reads_little)
    if data.startswith(b"NIST_1A"):
        return _of_at_least(pcm.sphere_frames(data), data, reads_little)
    if data.startswith(adts.STARTS):
        return _by_ffmpeg(adts.checked_frames(data), "aac")
    if (container := format_of(data)) in ("mov", "matroska"):
        return _by_ffmpeg(data, container)
    if container:
        raise BadMedia("is AVI or MPEG-TS, whose sound is not read. Copy it to Matroska")
    if (first := mp3.first_frame(data, 0)) is not None:
        return _mp3(data, mp3.checked_frames(data, first), reads_little)
    raise BadMedia(
        f"is not WAV, FLAC, MP3, Ogg, AAC, MP4, Matroska, AIFF or SPHERE: it begins {data[:16]!r}"
        if data
        else "is empty"
    )


@contextlib.contextmanager
def _of_at_least(frames: int, data: bytes, reads_little: bool) -> Iterator[Sound]:
    with sndfile.opened(data, reads_little) as sound:
        if (found := sound.header.frames) < frames:
            raise BadMedia(f"is cut short or damaged: it has {found:,} of its {frames:,} samples")
        yield sound


@contextlib.contextmanager
def _mp3(data: bytes, frames: mp3.Frames, reads_little: bool) -> Iterator[Sound]:
    data = _EMPTY_TAG + data[frames.start : frames.end]
    with sndfile.opened(data, reads_little, frames.samples, frames.overstated) as sound:
        # With no true length stated, libsndfile guesses one by the first frame, and stops there.
        if frames.samples in (None, sound.header.frames) and sound.header.frames >= frames.least:
            yield sound
            return
    with _by_ffmpeg(data, "mp3") as other:
        yield other


def _by_ffmpeg(data: bytes, format: str) -> AbstractContextManager[Sound]:
    from .ffmpeg import FfmpegSound  # whose libraries take long to load

    return contextlib.nullcontext(FfmpegSound(MediaFile.checked(data, format)))
