"""Writes small videos with PyAV, and decodes them whole, as the reference for `Video`."""

import functools
import io
from fractions import Fraction

import av
import numpy as np

from rig.shards import picture, tar_bytes
from rig.sounds import Pipe, tone
from streamloader.fields.video import colour

X264 = "keyint=12:min-keyint=12:scenecut=0:b-adapt=0"
X265 = "log-level=none:pools=none:frame-threads=1:keyint=12:min-keyint=12:scenecut=0:b-adapt=0"
_DEFAULTS = {
    "libx264": {"preset": "veryfast", "x264-params": X264},
    "libx265": {"preset": "ultrafast", "x265-params": X265},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "g": "12"},
}


def written(
    codec="libx264",
    container="mp4",
    *,
    count=40,
    size=(64, 48),
    pixels="yuv420p",
    stamps=None,
    options=(),
    muxing=(),
    tags=(),
    turn=None,
    seed=0,
    fade=0,
    piped=False,
    sound=None,
):
    """A pan over a picture. Each frame is `fade` levels brighter than the last.

    `stamps` are in 30ths of a second, and `tags` are the encoder's. `sound` is the codec of a
    second track.
    """
    (width, height), out = size, Pipe() if piped else io.BytesIO()
    scene = np.asarray(picture(seed, width + 2 * count, height + count))
    with av.open(out, "w", format=container, options=dict(muxing)) as file:
        stream = file.add_stream(codec, 30, _DEFAULTS.get(codec, {"g": "12"}) | dict(options))
        stream.width, stream.height, stream.pix_fmt = width, height, pixels
        for name, value in {"thread_count": 1, **dict(tags)}.items():
            setattr(stream.codec_context, name, value)
        if turn:
            stream.set_display_rotation(*turn)
        if sound:
            track = file.add_stream(sound, 48_000, layout="mono")
            wave = av.AudioFrame.from_ndarray(tone(1600 * count, 1).T, "flt", "mono")
            wave.rate, wave.pts = 48_000, 0
            file.mux(track.encode(wave) + track.encode())
        for at, stamp in enumerate(stamps or range(count)):
            window = scene[at : at + height, 2 * at : 2 * at + width]
            window = (window + fade * (at - count / 2)).clip(0, 255).astype(np.uint8)
            frame = av.VideoFrame.from_ndarray(window).reformat(format=pixels, threads=1)
            frame.pts, frame.time_base = stamp, Fraction(1, 30)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return out.getvalue()


def remuxed(content, container="mp4", change=lambda packets: packets, muxing=()):
    out = io.BytesIO()
    with av.open(io.BytesIO(content)) as source, av.open(out, "w", container, dict(muxing)) as file:
        stream = file.add_stream_from_template(source.streams.video[0])
        for packet in change([packet for packet in source.demux(video=0) if packet.size]):
            packet.stream = stream
            file.mux(packet)
    return out.getvalue()


@functools.cache
def whole(content):
    """Every frame as stored, in RGB, and its seconds since the first, with no seeking."""
    with av.open(io.BytesIO(content)) as file:
        file.streams.video[0].thread_count = 1
        frames = list(file.decode(video=0))
    look = colour.Look.of(frames[0], turns=False)
    pixels = np.array([np.frombuffer(colour.rgbx(frame, look), np.uint8) for frame in frames])
    times = np.sort([frame.time for frame in frames if frame.pts is not None] or [0])
    return pixels.reshape(len(frames), *look.size[::-1], 4)[..., :3], times - times[0]


def shard(folder, contents):
    """A tar whose samples have their numbers as `cls`, and these as `mp4`, but for None."""
    members = []
    for number, content in enumerate(contents):
        members.append((f"{number:04d}.cls", b"%d" % number))
        members += [] if content is None else [(f"{number:04d}.mp4", content)]
    (folder / "videos.tar").write_bytes(tar_bytes(members))
    return str(folder / "videos.tar")
