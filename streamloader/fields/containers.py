"""Opens a member with PyAV, which is given the member's own bytes and nothing else."""

import contextlib
import io
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from streamloader.formats.media import avi, matroska, mp4, mpegts
from streamloader.formats.media.framing import BadMedia, Damaged

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.stream import Stream

# By FFmpeg's names for their demuxers.
_PARSERS = {"mov": mp4, "matroska": matroska, "avi": avi, "mpegts": mpegts}
_MANY_ZEROS = 64


def format_of(data: bytes) -> str | None:
    """FFmpeg's name for the container that `data` begins as, if it is one that may hold video."""
    return next((name for name, parser in _PARSERS.items() if parser.recognizes(data)), None)


class MediaFile(NamedTuple):
    """A file that is whole, as far as its own framing shows."""

    data: bytes
    format: str  # FFmpeg's name for its demuxer
    packets: Counter[int]  # the fewest that each stream has

    @classmethod
    def checked(cls, data: bytes, format: str) -> "MediaFile":
        """Raises `BadMedia` for a cut or a hole, which FFmpeg would pass over in silence."""
        parser = _PARSERS.get(format)
        try:
            return cls(data, format, parser.checked_packets(data) if parser else Counter())
        except BadMedia as error:
            if parser and data.endswith(b"\r\n"):  # which an upload may leave after a whole file
                return cls(data[:-2], format, parser.checked_packets(data[:-2]))
            zeros = len(data) - len(data.rstrip(b"\0"))
            if not isinstance(error, Damaged) or zeros < _MANY_ZEROS:
                raise
            raise BadMedia(
                f"{error}. It ends in {zeros:,} zeros, as an unfinished download does. If they "
                "are only padding, copy it with `ffmpeg -c copy`"
            ) from None

    def require_all(self, stream: "Stream", packets: int) -> None:
        """Raises `BadMedia` if FFmpeg, which found so many `packets`, passed over some."""
        stated = self.packets[stream.id if self.format in ("mov", "mpegts") else stream.index]
        if packets < stated:
            raise BadMedia(f"is damaged: only {packets:,} of its {stated:,} packets can be read")

    @contextlib.contextmanager
    def opened(self, options: Mapping[str, str], probes: bool = True) -> Iterator["InputContainer"]:
        """Its container. Any error of FFmpeg's in the block is `BadMedia`.

        Args:
            options: FFmpeg's, for the demuxer and for the decoders that probe the streams.
            probes: Whether FFmpeg may decode the start of each stream, to learn what headers omit.
        """
        import av

        # With no protocol allowed, a demuxer can open neither a file nor a URL.
        limits = {"protocol_whitelist": "none"} | ({} if probes else {"codec_whitelist": "none"})
        try:
            with av.open(
                _Member(self.data),
                "r",
                self.format,
                options=dict(options),
                container_options=limits,
                metadata_errors="replace",
            ) as container:
                yield container
        except av.FFmpegError as error:
            raise BadMedia(f"is damaged ({error.strerror})") from None


class _Member(io.BytesIO):
    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        """Refuses as FFmpeg expects, since PyAV would raise an exception in a later call."""
        try:
            return super().seek(offset, whence)
        except (ValueError, OverflowError):
            return -1
