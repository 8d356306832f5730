import contextlib
import gzip
import json
import os
from pathlib import Path

import numpy as np
import pytest

from cli.running import report, run
from rig.host.stream_context import HostStreamContext
from rig.images import jpegs
from rig.indexes import dali_index
from rig.proxy import Proxy
from rig.reading import labelled
from rig.shards import encoded, numbered, picture, tar_bytes, write_shards
from streamloader.cli.inspect import survey
from streamloader.cli.inspect.kernel_share import why_left_to_pillow
from streamloader.fields.image.field import Image
from streamloader.fields.image.kernel_images import recipe
from streamloader.gpu.image.batch import ImageBatch
from streamloader.sources.shards import modes


def test_a_small_set_is_described_exactly(tmp_path):
    photo = picture(0, 40, 30)
    files = [
        encoded(photo),
        encoded(photo.convert("CMYK")),
        encoded(photo, progressive=True),
        encoded(photo, "PNG"),
    ]
    paths = write_shards(tmp_path, [3, 1], lambda n: [*numbered(n, n), (f"{n:06d}.jpg", files[n])])
    found = report("inspect", tmp_path)
    assert (found["shards"], found["samples"], found["indexed"]) == (2, 4, 0)
    assert found["bytes"] == sum(map(os.path.getsize, paths))
    assert found["samples_exact"] and found["examined"]["everything"]
    assert found["fields"]["bin"] == {"samples": 4, "smallest": 0, "mean": 1.5, "largest": 3}
    assert found["images"]["by_pillow"] == {"CMYK JPEG": 1}
    shown = run("inspect", tmp_path, "--no-mmap").stdout
    assert "take 3 of 4 images (75.0%)" in shown and "2 of 2: mmap=False" in shown
    assert "Sampled" not in shown


@pytest.mark.parametrize(
    "kind", ["local", "compressed", "disguised", "small", "large", "stored", "dali"]
)
def test_its_mode_and_access_are_the_loaders(tmp_path, bucket, monkeypatch, kind):
    urls = write_shards(tmp_path, [3, 4])
    if kind == "compressed":
        Path(urls[0] + ".gz").write_bytes(gzip.compress(Path(urls[0]).read_bytes()))
        urls[0] += ".gz"
    elif kind == "disguised":
        Path(urls[0]).write_bytes(gzip.compress(Path(urls[0]).read_bytes()))
    elif kind != "local":
        for path in urls if kind == "dali" else ():
            bucket.put(Path(path).with_suffix(".idx").name, dali_index(path))
        urls = bucket.upload(urls)
    if kind in ("large", "stored", "dali"):
        monkeypatch.setattr(modes, "MAX_SCANNED_BYTES", 0)
    if kind == "stored":
        run("index", *urls)
    found = report("inspect", *urls)
    with labelled(urls) as loader:
        explained = loader.explain()
    assert found["mode"] == (
        "streamed" if kind in ("compressed", "disguised", "large") else "indexed"
    )
    assert f"\n{found['mode'].capitalize()}, as" in explained and found["samples"] == 7
    assert found["mode_reason"].partition(". ")[0] in explained
    assert all(explained.count(f"({w['reason']})") == w["shards"] for w in found["access"])


def test_a_large_remote_set_is_sampled_and_says_so(tmp_path, bucket, monkeypatch):
    monkeypatch.setattr(survey, "SCANNED_REMOTE_BYTES", 0)
    monkeypatch.setattr(survey, "READ_SHARDS", 2)
    monkeypatch.setattr(survey, "READ_BYTES", 2**21)
    content = tar_bytes(member for n in range(100) for member in numbered(n, 50_000))
    names = [f"{number:02d}.tar" for number in range(20)]
    for name in names:
        bucket.put(name, content)
    with Proxy(bucket.endpoint) as proxy:
        found = report("inspect", bucket.url + "/{00..19}.tar", "--endpoint-url", proxy.url)
        assert len(proxy.requests) < 12 and proxy.sent(".tar") <= 2 * 2**21
    assert found["samples"] == pytest.approx(2000, rel=0.02) and not found["samples_exact"]
    assert found["bytes"] == 20 * len(content) and not found["examined"]["everything"]
    shown = run("inspect", bucket.url).stdout
    assert "Samples  about " in shown and "from the start of 2 shards" in shown

    assert report("inspect", bucket.url + "/{00..02}.tar", "--full")["examined"]["samples"] == 300
    bucket.put("sizes.json", json.dumps(dict.fromkeys(names, 100)).encode())
    assert "Samples  2,000\n" in run("inspect", bucket.url).stdout


def test_damage_strays_and_a_stale_index_are_shown(tmp_path):
    paths = write_shards(tmp_path, [3, 9])
    run("index", paths[0])
    Path(paths[0]).write_bytes(tar_bytes([*numbered(7), ("README", b"x" * 20_000)]))
    os.truncate(paths[1], 5000)
    found = report("inspect", tmp_path)
    stale, cut = found["faults"]
    assert "is not the shard that" in stale and "cut short" in cut and found["indexed"] == 0
    assert found["ignored"] == [f"{paths[0]}: 'README' (no extension)"]


def _assert_the_kernels_agree(files):
    buffer = np.frombuffer(b"".join(files.values()), np.uint8)
    sizes = np.array([len(file) for file in files.values()])
    with contextlib.closing(HostStreamContext()) as context:
        covered = ImageBatch(
            context,
            buffer.ctypes.data + np.cumsum(sizes) - sizes,
            sizes,
            sizes[None],
            recipe(Image("jpg", size=8)),
        ).covered
    foreseen = {name: why_left_to_pillow(file) is None for name, file in files.items()}
    assert foreseen == dict(zip(files, covered.tolist(), strict=True))
    assert 0 < np.count_nonzero(covered) < len(files)


def test_the_share_is_the_kernels_verdict_on_real_files(corpus, photos):
    _assert_the_kernels_agree({p.name: p.read_bytes() for p in [*corpus.glob("jpeg/*"), *photos]})


def test_the_share_is_the_kernels_verdict_on_every_kind_of_header():
    samplings = jpegs.SAMPLINGS | {
        "411": [(4, 1), (1, 1), (1, 1)],
        "unlike chroma": [(2, 2), (2, 1), (1, 1)],
        "chroma over luma": [(1, 1), (2, 1), (2, 1)],
        "twelve blocks": [(2, 2)] * 3,
        "grey stated as 3x3": [(3, 3)],
    }
    files = {name: jpegs.synthetic(0, 40, 30, sampling) for name, sampling in samplings.items()}
    photo, plain = picture(0, 40, 30), jpegs.saved(0, 40, 30)
    tables = [(a, b) for marker, a, b in jpegs.segments(plain) if marker == jpegs.HUFFMAN]
    _, scan, data = jpegs.segments(plain)[-1]
    luma_scan = jpegs.segment(jpegs.SCAN, bytes([1, 1, 0, 0, 63, 0]))
    files |= {
        "wide tables": jpegs.synthetic(0, 40, 30, samplings["420"], restart=2, wide=True),
        "WebP": encoded(photo, "WEBP"),
        "WebP with a profile": encoded(photo, "WEBP", icc_profile=b"odd"),
        "lossless WebP": encoded(photo, "WEBP", lossless=True),
        "WebP with alpha": encoded(photo.convert("RGBA").rotate(9), "WEBP"),
        "animated WebP": encoded(photo, "WEBP", save_all=True, append_images=[photo.rotate(9)]),
        "progressive": encoded(photo, progressive=True),
        "progressive, restarts": encoded(photo, progressive=True, restart_marker_rows=1),
        "progressive, large": encoded(photo, progressive=True) + bytes(2**23),
        "rgb": encoded(photo, keep_rgb=True),
        "cmyk": encoded(photo.convert("CMYK")),
        "mpo": encoded(photo, "MPO", save_all=True, append_images=[photo]),
        "arithmetic": jpegs.patched(plain, jpegs.body_of(plain, jpegs.FRAME) - 3, b"\xc9"),
        "no tables": plain[: tables[0][0]] + plain[tables[-1][1] :],
        "several scans": plain[:scan] + luma_scan + plain[data:],
        "png": encoded(photo, "PNG"),
        "empty": b"",
    }
    _assert_the_kernels_agree(files)
