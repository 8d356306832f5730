"""What the CPU and a GPU each make of videos with a few bytes changed within a frame."""

import argparse
import io
import logging
import random
import tempfile
from collections import Counter
from pathlib import Path

import av
import data
from video import H264, pan

import streamloader as sl

SIZE, FRAMES = (320, 176), 12
CODECS = {
    "H.264": H264,
    "HEVC": ("libx265", {"x265-params": "log-level=none"}),
    "VP9": ("libvpx-vp9", {"b": "600k", "deadline": "realtime"}),
}
_SMALLEST_PACKET, _NOISE = 120, 16  # bytes


def spoilt(content: bytes, count: int) -> list[bytes]:
    """Copies with a flipped bit, a little noise, or noise to the end, in a packet's second half."""
    with av.open(io.BytesIO(content)) as file:
        packets = [(one.pos, one.size) for one in file.demux() if one.size > _SMALLEST_PACKET]
    rng, copies = random.Random(0), []
    for start, size in rng.choices(packets, k=count):
        at = start + rng.randrange(size // 2, size - _NOISE)
        flipped = bytes([content[at] ^ 1 << rng.randrange(8)])
        new = rng.choice([flipped, rng.randbytes(_NOISE), rng.randbytes(start + size - at)])
        copies.append(content[:at] + new + content[at + len(new) :])
    return copies


def clips(urls: list[str], device: str) -> dict[int, int]:
    """A hash of each clip that is not refused, by its number."""
    fields = {"video": sl.Video("mp4", frames=FRAMES, size=SIZE[::-1]), "number": sl.Int("cls")}
    options = {"batch_size": 8, "device": device, "output": "numpy", "on_error": "skip"}
    with sl.Loader(sl.shards(urls), fields=fields, **options) as loader:
        return {
            int(number): hash(clip.tobytes())
            for batch in loader
            for number, clip in zip(batch["number"], batch["video"], strict=True)
        }


def outcome(cpu: int | None, gpu: int | None) -> str:
    if cpu is None:
        return "both refuse" if gpu is None else "only the CPU refuses"
    if gpu is None:
        return "only the GPU refuses"
    return "the same pixels" if cpu == gpu else "other pixels"


def compared(copies: list[bytes], device: str) -> Counter[str]:
    with tempfile.TemporaryDirectory() as folder:
        urls = data.shards(
            Path(folder), 1, len(copies), lambda n: [("cls", b"%d" % n), ("mp4", copies[n])]
        )
        cpu, gpu = clips(urls, "cpu"), clips(urls, device)
    return Counter(outcome(cpu.get(number), gpu.get(number)) for number in range(len(copies)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True, help="a folder of JPEG files")
    parser.add_argument("--copies", type=int, default=150, help="of each codec's video")
    parser.add_argument("--device", default="cuda", help="cpu tries it with no card")
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    for name, encoder in CODECS.items():
        content = pan(data.photos(given.photos)[0], SIZE, FRAMES, encoder)
        print(name, dict(compared(spoilt(content, given.copies), given.device)), flush=True)


if __name__ == "__main__":
    main()
