"""Sound that FFmpeg decodes: AAC, that of videos, and what libsndfile would not read to its end."""

import contextlib
from collections.abc import Generator, Iterator
from fractions import Fraction
from itertools import chain

import av
import numpy as np
from av.container import InputContainer

from streamloader.fields.containers import MediaFile
from streamloader.formats.media.framing import BadMedia, cut_short

from .sound import BLOCK_VALUES, Header, Wave

_RUN_UP = Fraction(1, 2)  # seconds that are decoded before a part, for the decoder to settle
# Opening a file decodes a picture of any video in it, unless that is over this limit.
_SMALL_PICTURES = {"max_pixels": "1"}


class FfmpegSound:
    """A `Sound`: the first stream of it in a file. Its length is the span of its timestamps."""

    def __init__(self, file: MediaFile) -> None:
        self._file = file
        with self._opened() as (container, stream):
            rate, channels = stream.codec_context.sample_rate, stream.codec_context.channels
            self._has_table = file.format == "mov" and stream.frames > 0
            self._origin = stream.start_time or 0
            assert stream.time_base is not None
            self._tick = stream.time_base * rate  # in frames
            if self._has_table and not file.packets and stream.duration and stream.index_entries:
                last = stream.index_entries[len(stream.index_entries) - 1]
                if last.pos + last.size > len(file.data):
                    raise cut_short(len(file.data), last.pos + last.size)
                ticks = stream.duration
            else:
                ticks = self._span(container, stream)
        self.header = Header(rate, channels, round(ticks * self._tick))

    def blocks(self, start: int, count: int) -> Iterator[Wave]:
        rate, channels, frames = self.header
        # Encoders add some frames at each end, and a recorder's clock drifts.
        slack = 4096 + rate // 20 + count // 1000
        stop, reached, waves, held = start + count, start, [], 0
        with contextlib.closing(self._decoded(start)) as decoded:
            for at, wave in decoded:
                reached = at + len(wave)
                waves.append(wave[max(start - at, 0) : max(stop - at, 0)])
                if (held := held + waves[-1].size) >= BLOCK_VALUES:
                    yield np.concatenate(waves)
                    waves, held = [], 0
                if reached >= (stop if stop < frames else stop + slack):
                    break
        is_short = reached < stop - slack or reached == 0 < stop
        if is_short or (stop == frames and reached >= stop + slack):
            amount = "less" if reached < stop else "more"
            raise BadMedia(
                f"is damaged, or has gaps: it has {amount} sound than the {frames / rate:.2f} s "
                "that its timestamps span"
            )
        if stop < frames and self._file.format == "flac":
            list(self._decoded(frames))  # which fails if it is cut, as nothing else would show
        yield np.concatenate([np.empty((0, channels), np.float32), *waves])

    def _decoded(self, start: int) -> Generator[tuple[int, Wave], None, None]:
        """Each piece of sound from a little before frame `start` on, after its place."""
        rate, channels, _ = self.header
        ticks = int((start - _RUN_UP * rate) / self._tick)
        first, at = self._origin + ticks, None if ticks > 0 else 0
        with self._opened() as (container, stream):
            stream.codec_context.options = {"err_detect": "crccheck+explode"}
            stream.codec_context.thread_count = 1
            if ticks > 0 and self._has_table:
                container.seek(first, stream=stream)
            packets = (
                packet
                for packet in container.demux(stream)
                if packet.size and (ticks <= 0 or packet.pts is None or packet.pts >= first)
            )
            for packet in chain(packets, [None]):  # which flushes the decoder
                for frame in stream.codec_context.decode(packet):
                    if (frame.sample_rate, frame.layout.nb_channels) != (rate, channels):
                        raise BadMedia("changes its rate or its channels midway")
                    if at is None:
                        at = round(((frame.pts or 0) - self._origin) * self._tick)
                    yield at, _values(frame)
                    at += frame.samples

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[InputContainer, av.AudioStream]]:
        with self._file.opened(_SMALL_PICTURES) as container:
            if not container.streams.audio:
                raise BadMedia("has no sound")
            if (stream := container.streams.audio[0]).codec_context is None:
                raise BadMedia("has sound in a codec that FFmpeg does not decode")
            yield container, stream

    def _span(self, container: InputContainer, stream: av.AudioStream) -> int:
        """The ticks up to the end of the last packet."""
        end, packets = self._origin, 0
        for packet in container.demux(stream):
            if packet.pts is not None:
                end = max(end, packet.pts + (packet.duration or 0))
            packets += packet.size > 0
        if not packets:
            raise BadMedia("is damaged, or has no sound")
        self._file.require_all(stream, packets)
        return end - self._origin + (self._file.format == "matroska")  # which rounds timestamps


def _values(frame: av.AudioFrame) -> Wave:
    """As (frames, channels), on libsndfile's scale."""
    values = frame.to_ndarray()
    values = values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
    wave = values.astype(np.float32, copy=False)
    if values.dtype.kind == "f":
        return wave
    full = 2 ** (frame.format.bits - 1)
    return np.asarray((wave - (full if values.dtype.kind == "u" else 0)) / full, np.float32)
