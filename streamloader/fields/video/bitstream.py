"""The packets of a clip, in the form in which NVDEC takes them."""

import numpy as np
from av.bitstream import BitStreamFilterContext

from streamloader.formats.media import nal
from streamloader.gpu.video.records import CODECS, PACKET, UNWANTED, Bitstream, Form
from streamloader.order.hashing import Ints

from .colour import Look, planar_form
from .decoding import Decoder
from .track import Track

_DEPTHS = {"h264": (8,), "hevc": (8, 10, 12), "vp9": (8, 10, 12)}
_VP9_HOLE = bytes(64)
_MAX_FRAME_BYTES = 2**30  # that a clip may take on the card before it is resized


def for_nvdec(track: Track, decoder: Decoder, frames: Ints, turns: bool) -> Bitstream | None:
    """What gives `frames`, which rise, or None if NVDEC would not give just what PyAV does."""
    if not track.is_regular or track.codec not in CODECS:
        return None
    wanted = track.places[frames]
    runs = track.runs(wanted)
    # Only a decoded frame tells PyAV of the rotation, and of colours that change on the way.
    ((_, first),) = decoder.run(runs[0][:1])
    look, (sampling, depth) = Look.of(first, turns), planar_form(first) or ("", 0)
    if sampling != "420" or depth not in _DEPTHS[track.codec] or first.interlaced_frame:
        return None
    form = Form(CODECS[track.codec], depth, *look.size, look.orientation, look.matrix(depth))
    if form.width % 2 or form.height % 2 or len(frames) * form.frame_bytes > _MAX_FRAME_BYTES:
        return None
    if track.codec == "h264":
        _check_later_keyframes(track, decoder, runs)

    slots = {place: slot for slot, place in enumerate(wanted.tolist())}
    parts, records = [], []
    for run in runs:
        turn_of = {place: turn for turn, place in enumerate(track.in_display_order(run))}
        for place, part in zip(run, _with_start_codes(track, run), strict=True):
            parts.append(part)
            records.append((len(part), place == run[0], turn_of[place], slots.get(place, UNWANTED)))
    content = b"".join(parts)
    # NVDEC reports no damage in VP9, and need not tell padding from a frame whose end is lost.
    if _VP9_HOLE in content if track.codec == "vp9" else nal.has_zeros(track.codec, content):
        return None
    return Bitstream(form, np.frombuffer(content, np.uint8), np.array(records, PACKET))


def _check_later_keyframes(track: Track, decoder: Decoder, runs: list[list[int]]) -> None:
    """Decodes them, since that is where NVDEC overlooks damage that PyAV would find."""
    for place in [place for run in runs for place in run][1:]:
        if track.packets[place].is_keyframe:
            list(decoder.run([place]))


def _with_start_codes(track: Track, run: list[int]) -> list[bytes]:
    """The packets of a run, the first of which then has the parameter sets."""
    if track.codec == "vp9":
        return [bytes(track.packets[place]) for place in run]
    converter = BitStreamFilterContext(f"{track.codec}_mp4toannexb,dump_extra", track.stream)
    parts: list[bytes] = []
    for packet in map(track.copy, run):
        packet.is_keyframe = not parts
        parts.append(b"".join(map(bytes, converter.filter(packet))))
    return parts
