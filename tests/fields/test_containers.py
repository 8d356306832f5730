"""A member that PyAV opens is whole, and is all that it reads."""

import io

import av
import numpy as np
import pytest

from streamloader.fields.containers import MediaFile, format_of
from streamloader.formats.media.framing import BadMedia
from streamloader.runtime.extras import require_extra


def encoded(form, **options):
    file = io.BytesIO()
    with av.open(file, "w", format=form, options=options) as container:
        stream = container.add_stream("flac", rate=8000, layout="mono")
        noise = np.random.default_rng(0).integers(-999, 999, (1, 8000), np.int16)
        frame = av.AudioFrame.from_ndarray(noise, format="s16", layout="mono")
        frame.rate, frame.pts = 8000, 0
        container.mux(stream.encode(frame) + stream.encode())
    return file.getvalue()


def count(data):
    with MediaFile.checked(data, format_of(data)).opened({}) as container:
        return sum(frame.samples for frame in container.decode(audio=0))


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("mp4", {}),
        ("mp4", {"movflags": "empty_moov", "frag_duration": "300000"}),
        ("matroska", {}),
        ("matroska", {"live": "1"}),
    ],
)
def test_a_cut_file_is_refused_and_a_padded_one_is_read(form, options):
    data = encoded(form, **options)
    assert count(data) == 8000
    if "live" in options:  # which cannot be told from an unfinished download
        with pytest.raises(BadMedia, match="damaged at byte"):
            count(data + bytes(100))
    else:
        assert count(data + bytes(100)) == 8000
    for size in range(501, len(data) - 500, 997):
        with pytest.raises(BadMedia, match="cut short"):
            count(data[:size])


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.mp4").write_bytes(encoded("mp4"))
    playlist = b"ffconcat version 1.0\nfile other.mp4\n"
    with av.open(io.BytesIO(playlist)) as container:
        assert container.streams.audio  # which is what PyAV does by itself
    assert format_of(playlist) is None
    with pytest.raises(BadMedia), MediaFile.checked(playlist, "concat").opened({}):
        pass


def test_a_missing_package_names_its_extra():
    with pytest.raises(ImportError, match=r'needs absent: pip install "streamloader\[audio\]"'):
        require_extra("audio", "sl.Audio", "av", "absent")
