"""Decodes chosen frames of a track with PyAV. They are those that a full decode would give."""

from collections.abc import Iterable, Iterator, Sequence

import av
import numpy as np
from numpy.typing import NDArray

from streamloader.formats.media.framing import BadMedia
from streamloader.order.hashing import Ints

from .demuxing import PIXEL_LIMIT, Packet, require_frame_size
from .track import Track

_USUAL_RATE = 25  # FFmpeg's, for a file that states none
_MAX_REORDERING = 16  # frames


class Decoder:
    """A track's decoder, on the calling thread."""

    def __init__(self, track: Track) -> None:
        self._track, self._context = track, track.stream.codec_context
        self._context.thread_count, self._context.copy_opaque = 1, True
        # H.264's marks a damaged frame, and would explode at any open GOP. Others may do neither.
        strictness = {} if track.codec == "h264" else {"err_detect": "explode"}
        self._context.options = PIXEL_LIMIT | strictness

    def run(self, places: list[int]) -> Iterator[tuple[int, av.VideoFrame]]:
        """Each place and its frame, in the order of display. The track must be regular."""
        track = self._track
        order = track.in_display_order(places)
        leading = {place for place in places if track.leads(place, places[0])}
        due = [place for place in reversed(order) if place not in leading]
        for frame in self._decoded(map(self._named, places)):
            if frame.pts in leading:
                continue
            if not due or frame.pts != due[-1]:
                break
            yield due.pop(), _whole(frame)
        if due:
            raise BadMedia(f"is damaged: its packet {due[-1]:,} gives no frame in its turn")

    def everything(self) -> Iterator[av.VideoFrame]:
        """All the frames of any track, from its first keyframe."""
        track = self._track
        places = range(track.first_keyframe, len(track.packets))
        return map(_whole, self._decoded(map(self._tagged, places)))

    def times(self) -> NDArray[np.float64]:
        """When each frame of `everything` begins, in seconds since the first."""
        stream = self._track.stream
        made = [(frame.pts, frame.opaque, frame.interlaced_frame) for frame in self.everything()]
        if not made:
            raise BadMedia("is damaged: none of its frames can be decoded")
        stamps, places, interlacings = zip(*made, strict=True)
        self._require_all(places, any(interlacings))
        if None in stamps or len(set(stamps)) < len(stamps) or _goes_back(np.array(stamps)):
            return np.arange(len(stamps)) / float(stream.guessed_rate or _USUAL_RATE)
        rising = np.sort(np.array(stamps, np.float64))
        return np.asarray((rising - rising[0]) * float(stream.time_base or 0))

    def _require_all(self, places: Sequence[int | None], is_interlaced: bool) -> None:
        """Raises `BadMedia` if the decoder passed over a packet. `places` gave its frames."""
        track, found = self._track, {place for place in places if place is not None}
        if len(places) > len(track.packets):
            raise BadMedia("is damaged: it gives more frames than it has")
        if is_interlaced and track.codec == "h264":  # each field may be a packet
            found |= {place + 1 for place in found}
        # A decoder may need some frames to begin: those of an open GOP, or of H.264's refresh.
        start = track.first_keyframe
        if start in found or track.codec == "h264":
            start = min((place for place in found if place > start), default=len(track.packets))
        for place in range(start, len(track.packets)):
            if place not in found and track.owes_a_frame(place):
                raise BadMedia(f"is damaged: its packet {place:,} gives no frame")

    def _tagged(self, place: int) -> Packet:
        """The packet itself, whose frame will have the place as its `opaque`."""
        packet = self._track.checked(place)
        packet.opaque = place
        return packet

    def _named(self, place: int) -> Packet:
        """A copy whose frame will have the place for its time, and which no edit list hides."""
        packet = self._track.copy(place)
        packet.pts, packet.is_keyframe = place, self._track.packets[place].is_keyframe
        return packet

    def _decoded(self, packets: Iterable[Packet]) -> Iterator[av.VideoFrame]:
        self._context.flush_buffers()
        for packet in packets:
            yield from self._context.decode(packet)
        yield from self._context.decode(None)


def by_seeking(decoder: Decoder, track: Track, frames: Ints) -> Iterator[av.VideoFrame]:
    """The first frame that is decoded, and then each of `frames`, which rise."""
    wanted = track.places[frames]
    return _picked((made for run in track.runs(wanted) for made in decoder.run(run)), wanted)


def from_the_start(decoder: Decoder, track: Track, frames: Ints) -> Iterator[av.VideoFrame]:
    """The same with no trust in keyframes, which files sometimes mark wrongly."""
    if not track.is_regular:
        return _picked(zip(range(frames[-1] + 1), decoder.everything(), strict=False), frames)
    wanted = track.places[frames]
    return _picked(decoder.run(list(range(wanted.max() + 1))), wanted)


def _picked(made: Iterable[tuple[int, av.VideoFrame]], wanted: Ints) -> Iterator[av.VideoFrame]:
    """Holds the last back until the end, since it may depend on a later one that is damaged."""
    due, last = wanted.tolist()[::-1], None
    for count, (name, frame) in enumerate(made):
        if not count:
            yield frame
        if due and name == due[-1]:
            due.pop()
            if due:
                yield frame
            else:
                last = frame
    if last is None:
        raise BadMedia("is damaged: some of its frames cannot be decoded")
    yield last


def _goes_back(stamps: Ints) -> bool:
    """Whether the clock was set back, and the stamps are not merely in the order of decoding."""
    return bool(np.abs(stamps.argsort() - np.arange(len(stamps))).max() > _MAX_REORDERING)


def _whole(frame: av.VideoFrame) -> av.VideoFrame:
    require_frame_size(frame.width, frame.height)
    if frame.is_corrupt:
        raise BadMedia("is damaged: a frame cannot be decoded whole")
    return frame
