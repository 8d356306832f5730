"""Opens a video file, and reads the packets of its first video stream, within the limits."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeAlias

import av
import numpy as np
from av.container import InputContainer

from streamloader.fields.containers import MediaFile, format_of
from streamloader.formats.media import mp4
from streamloader.formats.media.framing import BadMedia

MAX_PIXELS = 2**25  # of a frame: 8K has a little less
# FFmpeg's own check, for a frame that is larger than its file says. It counts padding too.
PIXEL_LIMIT = {"max_pixels": str(MAX_PIXELS + MAX_PIXELS // 8)}

_MAX_REUSE = 4  # an edit list may play a file's bytes several times

Packet: TypeAlias = "av.Packet[Any]"


def checked_file(content: bytes) -> MediaFile:
    if format := format_of(content):
        return MediaFile.checked(content, format)
    raise BadMedia(
        f"is not MP4, MOV, Matroska, WebM, AVI or MPEG-TS: it begins {content[:16]!r}"
        if content
        else "is empty"
    )


@contextlib.contextmanager
def opened(file: MediaFile) -> Iterator[InputContainer]:
    """FFmpeg decodes frames as it opens a file, which is spared where headers tell of B-frames."""
    if file.format in ("mov", "matroska"):
        with file.opened(PIXEL_LIMIT, probes=False) as container:
            context = video_stream(container).codec_context
            is_told = context.name == "vp9" or (context.name == "h264" and context.has_b_frames)
            if is_told and context.width * context.height:
                yield container
                return
    with file.opened(PIXEL_LIMIT) as container:
        yield container


def video_stream(container: InputContainer) -> av.VideoStream:
    """The first that is no cover picture."""
    cover = av.stream.Disposition.attached_pic
    streams = [one for one in container.streams.video if not one.disposition & cover]
    if not streams:
        raise BadMedia("has no video stream")
    if streams[0].codec_context is None:
        raise BadMedia("is of a codec that PyAV cannot decode")
    return streams[0]


def require_frame_size(width: int, height: int) -> None:
    limit = f"{MAX_PIXELS:,} in all is the limit"
    if not width * height:  # which is what FFmpeg makes of a size that is far over it
        raise BadMedia(f"is damaged, or has frames of too many pixels: {limit}")
    if width * height > MAX_PIXELS:
        raise BadMedia(f"has frames of {width:,} x {height:,} pixels, and {limit}")


def packet_of(content: bytes) -> Packet:
    packet = av.Packet(len(content))  # which pads it, as FFmpeg needs
    packet.update(content)
    return packet


def all_packets(file: MediaFile, container: InputContainer, stream: av.VideoStream) -> list[Packet]:
    """Those that are not empty, in the file's order. Raises `BadMedia` if any is lost."""
    for other in container.streams:
        if other is not stream:
            other.discard = av.stream.Discard.all
    packets: list[Packet] = []
    room = _MAX_REUSE * len(file.data)
    for packet in container.demux(stream):
        # FFmpeg also marks where the segments of an MPEG-TS were joined.
        if packet.is_corrupt and file.format != "mpegts":
            raise BadMedia(f"is damaged or cut short, after {len(packets):,} frames")
        if packet.size:
            packets.append(packet)
            room -= packet.size
        elif packet.pts is None and packet.dts is None:
            break  # the end, past which PyAV trips over any stream that began late
        if room < 0:
            raise BadMedia("is damaged: its frames have far more bytes than the file")
        if len(packets) > mp4.MAX_FRAMES:
            break
    mp4.require_few_frames(len(packets))
    file.require_all(stream, len(packets))
    return packets


def has_empty_frames(stream: av.VideoStream, packets: int) -> bool:
    """Whether an MP4 lists frames of no bytes. Only decoding tells those from a hole in its table.

    Raises `BadMedia` if other frames are missing, or several at the end, where Android leaves one.
    """
    if packets == len(stream.index_entries):
        return False
    sizes = [entry.size for entry in stream.index_entries]
    if packets < np.count_nonzero(sizes) or not any(sizes[-2:]):
        raise BadMedia(f"is damaged or cut short: it has {packets:,} of {len(sizes):,} frames")
    return not all(sizes[:-1])
