"""A file's video track: its packets, the times of its frames, and which packets a frame needs."""

import contextlib
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from streamloader.fields.containers import MediaFile
from streamloader.formats.media import nal
from streamloader.formats.media.framing import BadMedia
from streamloader.order.hashing import Ints

from . import demuxing
from .demuxing import Packet, packet_of

# Those in which each packet gives one frame.
_REGULAR_CODECS = "h264", "hevc", "vp9", "av1", "mpeg4", "mjpeg", "prores", "ffv1"
_MAX_EMPTY_MPEG4 = 19  # bytes of a packet that may hold no frame
# Their start codes.
_MPEG2_SEQUENCE, _MPEG2_FRAME, _MPEG4_FRAME = b"\0\0\1\xb3", b"\0\0\1\0", b"\0\0\1\xb6"
_PROGRESSIVE = 0, 1  # FFmpeg's field orders


@contextlib.contextmanager
def track_of(content: bytes) -> Iterator["Track"]:
    file = demuxing.checked_file(content)
    with demuxing.opened(file) as container:
        yield Track(file, container)


class Track:
    """The first video stream that is no cover picture. Making one decodes nothing.

    A *place* is a packet's number in the file's order, and a *frame* is numbered as it is shown.
    """

    def __init__(self, file: MediaFile, container: InputContainer) -> None:
        self._file = file
        self.stream = stream = demuxing.video_stream(container)
        self.codec: str = stream.codec_context.codec.canonical_name
        demuxing.require_frame_size(stream.codec_context.width, stream.codec_context.height)
        self._has_units = self.codec in ("h264", "hevc")
        self._prefix = nal.length_bytes(self.codec, stream.codec_context.extradata or b"")
        self.packets = demuxing.all_packets(file, container, stream)
        self._stamps = [packet.pts or 0 for packet in self.packets]
        self._keyframes = [at for at, packet in enumerate(self.packets) if packet.is_keyframe]
        self.first_keyframe = self._keyframes[0] if self._keyframes else 0
        # An edit list leaves out frames that others still need.
        shown = [at for at, packet in enumerate(self.packets) if not packet.is_discard]
        if not shown:
            raise BadMedia("has no frames")
        self._require_first_keyframe()
        is_in_doubt = file.format == "mov" and demuxing.has_empty_frames(stream, len(self.packets))
        # Each frame's place, if the track `is_regular`.
        self.places = np.array(sorted(shown, key=self._stamps.__getitem__))
        # Whether the packets alone say which frames there are, and in what order.
        self.is_regular = not is_in_doubt and self._is_regular()

    def times(self) -> NDArray[np.float64]:
        """When each frame begins, in seconds since the first, if it is regular."""
        stamps = np.array(self._stamps, np.float64)[self.places]
        return np.asarray((stamps - stamps[0]) * float(self.stream.time_base or 0))

    def copy(self, place: int) -> Packet:
        """A packet with the same bytes, and with no times or flags."""
        return packet_of(bytes(self.checked(place)))

    def checked(self, place: int) -> Packet:
        """A packet that is about to be decoded."""
        if self._has_units and nal.has_hole(self.codec, bytes(self.packets[place]), self._prefix):
            raise BadMedia(f"is damaged: zeros fill a part of its packet {place:,}")
        return self.packets[place]

    def in_display_order(self, places: list[int]) -> list[int]:
        return sorted(places, key=self._stamps.__getitem__)

    def runs(self, wanted: Ints) -> list[list[int]]:
        """The places that a decoder needs for those `wanted`, in runs that begin at keyframes."""
        spans: list[list[int]] = []
        keys = np.searchsorted(self._keyframes, wanted, "right") - 1
        for place, number in zip(wanted.tolist(), keys.tolist(), strict=True):
            # In an open GOP, what is shown before a keyframe needs the frames before that too.
            while self._stamps[self._keyframes[number]] > self._stamps[place]:
                number -= 1
            start = self._keyframes[number]
            while spans and start <= spans[-1][1]:
                start, place = min(start, spans[-1][0]), max(place, spans.pop()[1])
            spans.append([start, place])
        return [self._needed(start, last, set(wanted.tolist())) for start, last in spans]

    def _needed(self, start: int, last: int, wanted: set[int]) -> list[int]:
        places = range(start, last + 1)
        if not self._has_units:
            return list(places)
        roles = [nal.role(self.codec, bytes(self.packets[place]), self._prefix) for place in places]
        top = max(role.layer for role in roles)

        def is_spare(place: int, role: nal.Role) -> bool:
            is_leading = self.codec == "hevc" and self.leads(place, start)
            return is_leading or (role.is_leaf and role.layer == top)

        pairs = zip(places, roles, strict=True)
        return [at for at, role in pairs if at in wanted or at == start or not is_spare(at, role)]

    def leads(self, place: int, keyframe: int) -> bool:
        """Whether it is shown before a keyframe, and so may be lost if decoding begins there."""
        return self._stamps[place] < self._stamps[keyframe]

    def owes_a_frame(self, place: int) -> bool:
        """Whether a full decode must give a frame for it, once it has given any."""
        packet = self.packets[place]
        number = bisect_right(self._keyframes, place)
        if packet.is_discard or (number and self.leads(place, self._keyframes[number - 1])):
            return False
        if self.codec == "mpeg4" and packet.size <= _MAX_EMPTY_MPEG4:
            return packet.size > 1 and _MPEG4_FRAME not in bytes(packet)
        return self.codec in _REGULAR_CODECS or self.codec == "mpeg2video"

    def _require_first_keyframe(self) -> None:
        """A recording may begin between keyframes, but one that has lost its first looks alike."""
        first, index = self.packets[0], self.stream.index_entries
        if first.is_keyframe:
            return
        if self._has_units:
            early = self.packets[: self.first_keyframe]
            is_lost = not all(nal.is_inter(self.codec, bytes(one), self._prefix) for one in early)
        elif self._file.format == "mpegts":
            head = bytes(first)
            is_inter = _MPEG2_FRAME in head and _MPEG2_SEQUENCE not in head
            is_lost = self.codec == "mpeg2video" and not is_inter
        else:  # FFmpeg goes by the packet's bytes, and the index by what the writer knew
            is_lost = bool(index) and index[0].is_keyframe and index[0].timestamp == first.dts
        if is_lost:
            raise BadMedia("is damaged: its first keyframe is lost")

    def _is_regular(self) -> bool:
        context, packets, stamps = self.stream.codec_context, self.packets, self._stamps
        if self.codec not in _REGULAR_CODECS or context.field_order not in _PROGRESSIVE:
            return False
        if any(packet.pts is None for packet in packets) or len(set(stamps)) < len(stamps):
            return False
        if not packets[0].is_keyframe or stamps[0] > stamps[self.places[0]]:
            return False
        # Where recordings are joined, the clock may go back.
        latest = np.maximum.accumulate(stamps)
        if any(stamps[at] < latest[at] for at in self._keyframes):
            return False
        if any(packets[at].has_sidedata("new_extradata") for at in self._keyframes):
            return False
        if self.codec == "mpeg4" and min(packet.size for packet in packets) <= _MAX_EMPTY_MPEG4:
            return False
        # Some files give the times of decoding in place of those of display.
        is_reordered = any(earlier > later for earlier, later in pairwise(stamps))
        return not context.has_b_frames or (is_reordered and self._file.format != "avi")
