"""Samples that are found in bulk, by C, are those that the tar parser finds one by one."""

import io
import random
import tarfile

import pytest

from streamloader.formats.archives import tar, walk
from streamloader.formats.archives.grouping import Runs
from streamloader.formats.archives.parts import joined_parts
from streamloader.formats.archives.tar_stream import Bulk, TarStream

pytestmark = pytest.mark.skipif(not walk.IS_COMPILED, reason="needs a C compiler")

FOLDERS = ["", "", "./", "v1.0/", "é/", "d" * 120 + "/", "a__b/", "__meta__/", "x/__MACOSX/"]
ODD_ENDS = [".A", ".a", ".seg.b", ".É", "", ".", ".d/", "/._a"]
ODD_KINDS = [tarfile.DIRTYPE, tarfile.LNKTYPE, tarfile.SYMTYPE, tarfile.CONTTYPE, tarfile.AREGTYPE]
ODD_RECORDS = [{"mtime": "1.5"}, {"comment": "c" * 2000}, {"size": "3"}, {"path": "other.a"}]


def archive(chance):
    form = chance.choice([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", format=form) as written:
        for number in range(30):
            key = f"{chance.choice(FOLDERS)}{number}"
            for end in [".a", ".b", ".c", *chance.choices(ODD_ENDS, k=chance.random() < 0.15)]:
                info = tarfile.TarInfo(key + end)
                if chance.random() < 0.03:
                    info.type, info.linkname = chance.choice(ODD_KINDS), "0.a"
                if chance.random() < 0.1:
                    info.pax_headers = chance.choice(ODD_RECORDS)
                info.size = chance.choice([0, 3, 512, 700]) if info.isreg() else 0
                written.addfile(info, io.BytesIO(chance.randbytes(info.size)))
    return out.getvalue()


def spoilt(content, chance):
    """With one byte changed in a header or its records. Mostly, the checksum is put right."""
    blocks = [bytearray(content[at : at + 512]) for at in range(0, len(content), 512)]
    block = chance.choice([b for b in blocks if b[257:262] == b"ustar" or b"=" in b[:12]])
    at = chance.choice([*range(20), *range(124, 136), *range(148, 157), 262, 345])
    block[at] = chance.choice(b"\0 /.=\n_078xLS\x80")
    if block[257:262] == b"ustar" and not 148 <= at < 156 and chance.random() < 0.9:
        block[148:156] = b"%06o\0 " % (sum(block) - sum(block[148:156]) + 8 * 32)
    return b"".join(blocks)


def described(found):
    if not isinstance(found, Bulk):
        contents = {name: joined_parts(parts) for name, parts in found.contents.items()}
        yield found.row, found.key, found.start, found.extensions, contents, found.fault
        return
    spans, (extensions, keys, starts) = iter(found.spans), found.runs
    for row, key, start in zip(found.rows, keys, starts, strict=True):
        contents = {n: found.part[next(spans) - found.base :][: next(spans)] for n in found.wanted}
        yield row, key, start, extensions, contents, ""


def everything(content, step, in_bulk):
    """What a stream gives and says after each part, and how many bulks it gave."""
    log, runs, bulks = [], [], 0
    stream = TarStream(
        0, 0, lambda row: row % 5 != 3, "b".__ne__, note=lambda run: runs.append(Runs.of(run))
    )
    try:
        for at in range(0, len(content), step):
            part = memoryview(content)[at : at + step]
            for found in stream.feed_in_bulk(part, runs.append) if in_bulk else stream.feed(part):
                log += described(found)
                bulks += isinstance(found, Bulk)
            log.append((stream.row, stream.pending, stream.archive, stream.ignored))
        log += [one for found in stream.finish() for one in described(found)]
    except tar.TarError as error:
        log.append(str(error))
    log += [(r.extensions, *run) for r in runs for run in zip(r.keys, r.starts, strict=True)]
    return log, bulks


@pytest.mark.parametrize("archives", [20, pytest.param(500, marks=pytest.mark.slow)])
def test_odd_and_damaged_tars_give_the_same(archives):
    chance, bulks = random.Random(0), 0
    for _ in range(archives):
        whole = archive(chance)
        for content in (whole, whole * 2, *(spoilt(whole, chance) for _ in range(8))):
            step = chance.choice([700, 5000, 2**14, 2**20])
            log, count = everything(content, step, in_bulk=True)
            assert log == everything(content, step, in_bulk=False)[0]
            bulks += count
    assert bulks > 10 * archives
