"""A tar parser that is handed bytes and says which it wants next: v7, ustar, GNU and PAX.

It never takes damage for the end of the archive.

Any run of zeros from 1,024 bytes up may end a tar, unless it begins inside the last member. Between
members, zeros must be an end mark, alone or with the padding that tar and `tar -A` leave. Tar has
no checksum of data and no count, so a cut exactly between two joined tars, and zeros that look like
an end or a joint, can be told only by a stated count.
"""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

from .sparse import BadMap, MapReader, SparseMap

BLOCK = 512
MAX_EXTENDED_HEADER_BYTES = 2**20
MAX_EXTENDED_HEADERS = 64  # in a row
MAX_NAME_BYTES = 4096
MAX_MEMBER_BYTES = 2**40
MAX_SAMPLE_BYTES = 2**32  # of the members that are read into memory
MAX_END_BYTES = 2**28  # of the zeros that close an archive

FILE, HARD_LINK, SYMBOLIC_LINK, SPARSE, OTHER = "file", "hard link", "symlink", "sparse", "other"

_END_MARK = 2 * BLOCK
_RECORD = 20 * BLOCK
_OTHER_RECORDS = tuple(BLOCK << n for n in range(1, 14))  # that tar -b is mostly given
_PAGE = 4096  # storage loses whole ones
_GNU_MAGIC = b"ustar  \0"
_TEXT_SUFFIXES = (b".json", b".txt")  # not .cls, which some write as a binary number
_ZEROS, _MANY_ZEROS = bytes(BLOCK), bytes(_RECORD)
_KINDS = {
    **dict.fromkeys(b"0\x007", FILE),
    ord("1"): HARD_LINK,
    ord("2"): SYMBOLIC_LINK,
    ord("S"): SPARSE,
}
_WITHOUT_DATA = frozenset(b"123456")
_EXTENDED = frozenset(b"xXgLK")
_OVERRIDES = frozenset(
    [b"path", b"linkpath", b"size"]
    + [b"GNU.sparse." + name for name in (b"name", b"size", b"realsize", b"major")]
)
_MAP_RECORDS = (b"GNU.sparse.map", b"GNU.sparse.offset", b"GNU.sparse.numbytes")

_COMPRESSIONS = {
    b"\x1f\x8b\x08": "gzip",
    b"\xfd7zXZ\x00": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    **{bytes([first]) + b"\x2a\x4d\x18": "zstd" for first in range(0x50, 0x60)},  # to be skipped
    **{b"BZh%d" % level: "bzip2" for level in range(1, 10)},
}
_UNREAD_COMPRESSIONS = {b"\x04\x22\x4d\x18": "lz4", b"\x5d\0\0": "lzma", b"LZIP": "lzip"}


class TarError(Exception):
    """A tar that is damaged or cut short. The message follows its name."""


class DoubtfulJoint(TarError):
    """Zeros between members that may be the padding of an appended tar. What follows can tell."""


class Member(NamedTuple):
    """One entry of a tar, and where it lies."""

    name: bytes
    kind: str
    start: int  # of its first header, extended ones included
    offset: int  # of its data
    size: int  # as it is stored
    link: bytes
    holes: SparseMap | None = None  # if it is sparse


class _Unmapped(NamedTuple):
    """A sparse member whose map has not all been read."""

    member: Member
    size: int  # with its holes
    in_data: bool  # whether the map is text before its data, or else further header blocks


def compression(start: bytes) -> str | None:
    """What a file's first block says that it is compressed with."""
    if len(start) >= BLOCK and _checksum_holds(start[:BLOCK]):
        return None
    return next((name for magic, name in _COMPRESSIONS.items() if start.startswith(magic)), None)


class TarScanner:
    """Finds a tar's members from their headers alone.

    Call `scan` with at least `needed` bytes from `position` on, until there are no more. Given the
    block before `position` too, it sees zeros that begin inside a member.

    Args:
        defers: Passes a `DoubtfulJoint`, and raises it only if the next zeros do not bear it out.
    """

    def __init__(self, position: int = 0, archive: int = 0, defers: bool = False) -> None:
        self.position = position
        self.archive = archive  # where the present one began, of several laid end to end
        self.needed = BLOCK
        self.doubt: DoubtfulJoint | None = None  # that has been deferred
        self._start, self._defers = position, defers
        self._overrides: dict[bytes, bytes] = {}
        self._extended = 0  # headers since the last member
        self._zeros_from: int | None = None
        self._ends_in_zeros = False  # whether the member before those zeros does
        self._map: MapReader | None = None
        self._unmapped: _Unmapped | None = None
        self._last: Member | None = None

    @property
    def stopped_at(self) -> int:
        """Where the damage begins, after a `TarError`."""
        return self.position if self._zeros_from is None else self._zeros_from

    @property
    def is_between_members(self) -> bool:
        """Whether nothing before `position` bears on the header there."""
        return self._start == self.position and self._zeros_from is None

    def scan(self, data: bytes | memoryview, base: int) -> Iterator[Member]:
        """Yields each member whose headers are in `data`, which holds the bytes from `base` on."""
        try:
            yield from self._scan(data, base)
        except BadMap as error:
            raise self._error(str(error)) from None

    def _scan(self, data: bytes | memoryview, base: int) -> Iterator[Member]:
        while (at := self.position - base) + self.needed <= len(data):
            header = bytes(data[at : at + BLOCK])
            if self._unmapped:
                if member := self._read_map(header, self._unmapped):
                    yield member
                continue
            if header == _ZEROS:
                self._pass_zeros(data, at)
                continue
            if self._zeros_from is not None:
                self._check_joint(self._zeros_from, header)
            if not _checksum_holds(header):
                raise self._bad_header(header)
            size, flag = self._number(header[124:136]), header[156]
            if flag not in _EXTENDED:
                if member := self._member(header, flag, size):
                    yield member
            elif size > MAX_EXTENDED_HEADER_BYTES:
                raise self._error(f"an extended header of {size:,} bytes, far more than any needs")
            elif self._extended == MAX_EXTENDED_HEADERS:
                raise self._error(f"over {MAX_EXTENDED_HEADERS} extended headers in a row")
            elif at + BLOCK + size > len(data):
                self.needed = BLOCK + size
            else:
                self._extend(flag, bytes(data[at + BLOCK : at + BLOCK + size]))
                self.position += BLOCK + _padded(size)
                self.needed, self._extended = BLOCK, self._extended + 1

    def finish(self, size: int, rest: bytes) -> None:
        """Checks that the archive is whole. `rest` is what lies from `position` to its `size`."""
        if size == 0:
            raise TarError("is an empty file, not a tar archive. Copy it again")
        if self._zeros_from is not None and not rest.strip(b"\0"):
            if size - self._zeros_from < _END_MARK:
                raise TarError(
                    f"ends inside its end mark at byte {size:,}: the file is cut short. "
                    "Copy it again"
                )
            self._check_end(self._zeros_from, size)
            return
        if self.position == 0 and rest[257:262] != b"ustar":
            raise self._bad_header(rest)
        last = self._last
        if last is None:
            place = "inside a header"
        else:
            inside = size < last.offset + last.size
            place = f"{'inside' if inside else 'after'} {shown(last.name)}"
        raise TarError(f"ends {place} at byte {size:,}: the file is cut short. Copy it again")

    def _member(self, header: bytes, flag: int, size: int) -> Member | None:
        name, link, kind = header[:100].partition(b"\0")[0], b"", _KINDS.get(flag, OTHER)
        if header[345] and header[257:263] == b"ustar\0":
            name = header[345:500].partition(b"\0")[0] + b"/" + name
        if kind != FILE:
            link = header[157:257].partition(b"\0")[0]
        if overrides := self._overrides:
            name, link = overrides.get(b"path", name), overrides.get(b"linkpath", link)
            if b"size" in overrides:
                size = self._number(overrides[b"size"], 10)
            if b"GNU.sparse.size" in overrides or b"GNU.sparse.realsize" in overrides:
                name, kind = overrides.get(b"GNU.sparse.name", name), SPARSE
            self._overrides = {}
            if max(len(name), len(link)) > MAX_NAME_BYTES or b"\0" in name:
                raise self._error(f"a name with a NUL in it, or of over {MAX_NAME_BYTES:,} bytes")
        if flag in _WITHOUT_DATA:
            size = 0
        if size > MAX_MEMBER_BYTES:
            raise self._too_large(size)
        member = Member(name, kind, self._start, self.position + BLOCK, size, link)
        if kind == SPARSE:
            return self._sparse(member, header, overrides)
        return self.pass_member(member)

    def pass_member(self, member: Member) -> Member:
        """Moves on to the end of a member's data."""
        if member.name.endswith(b"/"):
            member = member._replace(kind=OTHER)
        self._start = self.position = member.offset + _padded(member.size)
        self._last, self._map, self._extended, self.needed = member, None, 0, BLOCK
        return member

    def _sparse(self, member: Member, header: bytes, pax: dict[bytes, bytes]) -> Member | None:
        """The member with its map, or None if that goes on after the header."""
        reader = self._map = self._map or MapReader()
        if is_pax := header[156] != ord("S"):
            size = self._number(
                pax.get(b"GNU.sparse.realsize", pax.get(b"GNU.sparse.size", b"")), 10
            )
            goes_on = pax.get(b"GNU.sparse.major", b"0") != b"0"
        else:
            size, goes_on = self._number(header[483:495]), header[482] != 0
            self._add_extents(header[386:482], reader)
        if size > MAX_MEMBER_BYTES:
            raise self._too_large(size)
        if not goes_on:
            return self.pass_member(member._replace(holes=reader.finish(size, member.size)))
        self._unmapped, self.position = _Unmapped(member, size, is_pax), member.offset
        return None

    def _read_map(self, block: bytes, unmapped: _Unmapped) -> Member | None:
        (member, size, in_data), reader = unmapped, self._map
        assert reader is not None
        self.position += BLOCK
        if in_data:
            goes_on, stored = reader.add_lines(block), member.offset + member.size - self.position
        else:
            self._add_extents(block[:504], reader)
            goes_on, stored = block[504] != 0, member.size
        if goes_on:
            return None
        self._unmapped, holes = None, reader.finish(size, stored)
        return self.pass_member(member._replace(offset=self.position, size=stored, holes=holes))

    def _add_extents(self, fields: bytes, reader: MapReader) -> None:
        for at in range(0, len(fields), 12):
            reader.add(self._number(fields[at : at + 12]))

    def _extend(self, flag: int, body: bytes) -> None:
        if flag in b"LK":
            self._overrides[b"path" if flag == ord("L") else b"linkpath"] = body.partition(b"\0")[0]
        elif flag != ord("g"):
            at = 0
            while at < len(body) and body[at]:
                space = body.find(b" ", at, at + 12)
                end = at + self._number(body[at:space] if space > at else b"?", 10)
                key, equals, value = body[space + 1 : end].partition(b"=")
                if not equals or end > len(body) or not value.endswith(b"\n"):
                    raise self._error("a malformed PAX record")
                if key in _OVERRIDES:
                    self._overrides[key] = value[:-1]
                elif key in _MAP_RECORDS:
                    self._map = self._map or MapReader()
                    for number in filter(None, value[:-1].split(b",")):
                        self._map.add_text(number)
                at = end

    def _pass_zeros(self, data: bytes | memoryview, at: int) -> None:
        if self._zeros_from is None:
            if self._start != self.position:
                raise self._error("zeros where a member's header should be")
            self._zeros_from = self.position
            last = self._last
            self._ends_in_zeros = at >= BLOCK and bytes(data[at - BLOCK : at]) == _ZEROS
            if last is None or last.offset + _padded(last.size) != self.position or not last.size:
                self._ends_in_zeros = False
            # Any member but text may really end in zeros.
            elif self._ends_in_zeros and last.name.lower().endswith(_TEXT_SUFFIXES):
                raise self._zeroed_member(self.position)
        self.position += _RECORD if bytes(data[at : at + _RECORD]) == _MANY_ZEROS else BLOCK
        self._start = self.position
        if self.position - self._zeros_from > MAX_END_BYTES:
            raise TarError(
                f"has zeros in place of data from byte {self._zeros_from:,}, as an unfinished "
                "download does: an archive ends in at most 256 MiB of them. Copy it again"
            )

    def _padded_end(self, start: int, record: int) -> int:
        """Where the present archive ends, if its end mark is at `start`."""
        marked = start + _END_MARK
        return marked + (self.archive - marked) % record

    def _closes(self, start: int, end: int, *records: int) -> bool:
        """Whether zeros are an end mark, alone or with padding to a record of one of the sizes."""
        return any(end == self._padded_end(start, record) for record in (BLOCK, *records))

    def _check_joint(self, start: int, header: bytes) -> None:
        """Checks that the zeros before a header close an archive.

        Padding to an unusual record is refused here, since a zeroed page looks the same. But GNU's
        tar -A of several tars leaves each one's padding. The first is counted from a place that
        nothing marks, and the next from the end of the first, which is what bears that out.
        """
        end, doubt = self.position, None
        is_padding = _END_MARK <= end - start < _END_MARK + _RECORD
        is_plainly_appended = (
            is_padding
            and header[257:265] == _GNU_MAGIC
            and not self._ends_in_zeros
            and (start % _PAGE or end % _PAGE)
        )
        if not self._closes(start, end, _RECORD):
            if self.doubt:
                raise self.doubt
            if not is_padding:
                raise TarError(_no_joint(start))
            if not is_plainly_appended:
                doubt = DoubtfulJoint(_no_joint(start))
                if not self._defers:
                    raise doubt
        self._zeros_from, self.archive, self.doubt = None, end, doubt

    def _check_end(self, start: int, end: int) -> None:
        """Checks the zeros at the end. Any number will do, unless they begin inside a member."""
        if start == 0 and end > _RECORD:  # more than an empty archive has
            raise TarError("has nothing but zeros, as a download that never began. Copy it again")
        # After the last tar's own padding, tar -A writes an end mark and pads the whole again.
        appended = _padded(self._padded_end(start, _RECORD) + _END_MARK, _RECORD)
        if self.archive and end == appended != _padded(start + _END_MARK, _RECORD):
            self.doubt = None
        elif self.doubt:
            raise self.doubt
        elif self._ends_in_zeros and not self._closes(start, end, _RECORD, *_OTHER_RECORDS):
            raise self._zeroed_member(
                start, ". If that member really ends in zeros, unpack the shard and pack it again"
            )

    def _zeroed_member(self, end: int, advice: str = "") -> TarError:
        assert self._last is not None
        return TarError(
            f"has zeros in place of data from inside {shown(self._last.name)}, before byte "
            f"{end:,}, as an unfinished download does. Copy it again{advice}"
        )

    def _too_large(self, size: int) -> TarError:
        return self._error(f"a member of {size:,} bytes, over the limit of 1 TiB")

    def _number(self, field: bytes, base: int = 8) -> int:
        if base == 8 and field[0] == 0x80:
            return int.from_bytes(field[1:])
        digits = field.partition(b"\0")[0].strip() or b"0"
        try:
            if digits.isdigit():
                return int(digits, base)
        except ValueError:
            pass
        raise self._error("a malformed number in a header")

    def _bad_header(self, header: bytes) -> TarError:
        if self.position > 0 or header[257:262] == b"ustar":
            return self._error("a header with a wrong checksum")
        start = header.lstrip(b"\xef\xbb\xbf \t\r\n")
        if start.startswith(b"<"):
            found = "an HTML or XML page, probably an error from a download. Fetch it again"
        elif start.startswith(b"version https://git-lfs"):
            found = "a Git LFS pointer. Run git lfs pull"
        elif header.startswith(b"PAR1"):
            found = "Parquet. Read it with sl.parquet"
        elif kind := compression(header):
            found = f"{kind} data, so it was compressed twice. Decompress it once"
        elif kind := next((k for m, k in _UNREAD_COMPRESSIONS.items() if header.startswith(m)), ""):
            found = f"{kind} data. Decompress it, or name it as 'pipe:{kind} -dc FILE'"
        else:
            found = f"something that starts with {header[:16]!r}. Check the file"
        return TarError(f"is not a tar archive: at byte 0 it holds {found}")

    def _error(self, what: str) -> TarError:
        after = f", after {shown(self._last.name)}" if self._last else ""
        return TarError(f"has {what} at byte {self.position:,}{after}. Copy or pack it again")


def sparse_content(stored: bytes) -> bytes:
    """The content of the sparse member that `stored` holds, from its first header on."""
    member = next(TarScanner().scan(stored, 0), None)
    if member is None or member.holes is None or member.offset + member.size > len(stored):
        raise TarError("does not have the sparse member that it had")
    return b"".join(member.holes.filled([memoryview(stored)[member.offset :]]))


def shown(name: bytes) -> str:
    """A name from the data, quoted and safe to print."""
    return repr(name.decode(errors="replace"))


def _no_joint(start: int) -> str:
    return (
        f"has zeros in place of data from byte {start:,}, as an unfinished download does: they "
        "are neither an end mark nor the usual padding, and more follows. Copy it again. If it is "
        "whole, and was joined from tars that were padded otherwise or by one tar -A of several, "
        "unpack it with tar --ignore-zeros and pack it again"
    )


def _padded(size: int, unit: int = BLOCK) -> int:
    return size + -size % unit


def _checksum_holds(header: bytes) -> bool:
    field = header[148:156]
    try:
        stated = int(field.partition(b"\0")[0], 8)
    except ValueError:
        return False
    # Adler-32's low half is a byte sum, exact for 256 bytes, and far quicker than sum().
    total = (zlib.adler32(header[:256], 0) & 0xFFFF) + (zlib.adler32(header[256:], 0) & 0xFFFF)
    total += 8 * ord(" ") - sum(field)
    return stated == total or stated == total - 256 * sum(byte > 127 for byte in header)
