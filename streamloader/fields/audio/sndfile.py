"""Sound that libsndfile decodes: WAV, AIFF, SPHERE, FLAC, MP3, Vorbis and Opus."""

import contextlib
import io
import os
from collections.abc import Iterator

import numpy as np
import soundfile

from streamloader.formats.media.framing import BadMedia
from streamloader.runtime.machine import memory_file

from .sound import BLOCK_VALUES, Header, Wave


class _File(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """False, or soundfile would seek after each read, which starts the decoder afresh."""
        return False


class SndfileSound:
    """A `Sound`: all that is in `data`, or its first `frames`, less any that it `overstated`."""

    def __init__(
        self, data: bytes, reads_little: bool, frames: int | None, overstated: int
    ) -> None:
        self._data, self._reads_little = data, reads_little
        file = self._open()
        found = max(file.frames - overstated, 0)
        self.header = Header(file.samplerate, file.channels, min(found, frames or found))

    def close(self) -> None:
        self._file.close()

    def blocks(self, start: int, count: int) -> Iterator[Wave]:
        # `soundfile.read` seeks to 0 too, which changes the last bit of an MP3's values.
        if start != self._at or self._file.format == "MP3":
            self._seek(start)
        yield from self._read(count)
        if self._file.format == "FLAC":
            self._check_end()

    def _open(self) -> _File:
        source = io.BytesIO(self._data) if self._reads_little else _descriptor(self._data)
        self._file, self._at = _File(source), 0
        return self._file

    def _read(self, count: int) -> Iterator[Wave]:
        file, (_, channels, frames) = self._file, self.header
        block = np.empty((min(count, BLOCK_VALUES // channels), channels), np.float32)
        stop = self._at + count
        while self._at < stop:
            wave = block[: stop - self._at]
            self._at += (read := file.buffer_read_into(wave, "float32"))
            if read < len(wave):
                raise BadMedia(f"is cut short or damaged after {self._at:,} of {frames:,} samples")
            if file.subtype in ("FLOAT", "DOUBLE") and not np.isfinite(wave).all():
                raise BadMedia("has values that are not finite")
            yield wave

    def _seek(self, start: int) -> None:
        try:
            self._at = self._file.seek(start)
        except soundfile.LibsndfileError:
            # It cannot seek in GSM, nor always in a FLAC that a tag follows. Reading shows a cut.
            self.close()
            self._open()
            for _ in self._read(start):
                pass

    def _check_end(self) -> None:
        """Raises unless a FLAC file ends where it says, as nothing else would show."""
        _, channels, frames = self.header
        if self._at < frames:
            self._seek(frames - 1)
            next(self._read(1))
        with contextlib.suppress(soundfile.LibsndfileError):  # a tag follows, say
            if self._file.buffer_read_into(np.empty(channels, np.float32), "float32"):
                raise BadMedia(f"is damaged: it has more than the {frames:,} samples it states")


@contextlib.contextmanager
def opened(
    data: bytes, reads_little: bool, frames: int | None = None, overstated: int = 0
) -> Iterator[SndfileSound]:
    """A `SndfileSound`. An error of libsndfile's is `BadMedia`."""
    try:
        with contextlib.closing(SndfileSound(data, reads_little, frames, overstated)) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        why = error.error_string.removeprefix("Error : ").rstrip(".")
        raise BadMedia(f"is cut short or damaged ({why})") from None


def _descriptor(data: bytes) -> int:
    """Of a copy, which libsndfile reads without the GIL. It closes that even if it refuses it."""
    with open(memory_file(), "r+b") as memory:
        memory.write(data)
        memory.seek(0)
        return os.dup(memory.fileno())
