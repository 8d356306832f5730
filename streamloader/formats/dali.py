"""DALI's text index of a shard, as its wds2idx writes it."""

from .archives.grouping import Sample, split_name
from .archives.tar import BLOCK
from .index import BadIndex

_GROUP = {b"v1.1": 3, b"v1.2": 4}  # words for each member: extension, offset, size and name


def parse(content: bytes | bytearray, stem: bytes) -> list[Sample]:
    """An index's samples. Version 1.1 has no names, so its keys are `stem` and a number."""
    head, *lines = [line.split() for line in bytes(content).splitlines() if line.strip()] or [[]]
    if len(head) != 2 or head[0] not in _GROUP or not head[1].isdigit():
        raise BadIndex("is not a DALI index of version 1.1 or 1.2")
    if head[1].lstrip(b"0") != (b"%d" % len(lines)).lstrip(b"0"):
        raise BadIndex(f"lists {len(lines):,} samples, which is not what its first line says")
    group, samples = _GROUP[head[0]], []
    for number, words in enumerate(lines):
        numbers = words[1::group] + words[2::group]
        name = (
            split_name(words[3])
            if group == 4 and len(words) > 3
            else (b"%s/%d" % (stem, number), "")
        )
        if len(words) % group or not all(n.isdigit() and len(n) < 16 for n in numbers) or not name:
            raise BadIndex(f"cannot be read at sample {number + 1:,}; a space in a name does that")
        sample = Sample(name[0].replace(b"\0", b""), 0)
        for extension, offset, size in zip(
            words[::group], words[1::group], words[2::group], strict=True
        ):
            if int(offset) % BLOCK or int(offset) == 0:
                raise BadIndex(f"has an offset that no tar can have, at sample {number + 1:,}")
            sample.members[extension.decode(errors="surrogateescape").lower()] = (
                int(offset),
                int(size),
            )
        sample.start = min(offset for offset, _ in sample.members.values()) - BLOCK
        samples.append(sample)
    return samples
