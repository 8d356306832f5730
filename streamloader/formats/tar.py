"""A tar parser that is handed bytes and says which it wants next: v7, ustar, GNU and PAX.

It never takes damage for the end of the archive.
"""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

BLOCK = 512
MAX_EXTENDED_HEADER_BYTES = 2**20
MAX_NAME_BYTES = 4096
MAX_MEMBER_BYTES = 2**40
MAX_SAMPLE_BYTES = 2**32  # of the members that are read into memory

FILE, HARD_LINK, SYMBOLIC_LINK, SPARSE, OTHER = "file", "hard link", "symlink", "sparse", "other"

_END_MARK = 2 * BLOCK
_RECORD = 20 * BLOCK
_TEXT_SUFFIXES = (b".json", b".txt")  # not .cls, which some write as a binary number
_ZEROS = bytes(BLOCK)
_KINDS = {
    **dict.fromkeys(b"0\x007", FILE),
    ord("1"): HARD_LINK,
    ord("2"): SYMBOLIC_LINK,
    ord("S"): SPARSE,
}
_WITHOUT_DATA = frozenset(b"123456")
_EXTENDED = frozenset(b"xXgLK")

_COMPRESSIONS = {
    b"\x1f\x8b\x08": "gzip",
    b"\xfd7zXZ\x00": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",
    **{b"BZh%d" % level: "bzip2" for level in range(1, 10)},
}


class TarError(Exception):
    """A tar that is damaged or cut short. The message follows its name."""


class Member(NamedTuple):
    """One entry of a tar, and where it lies."""

    name: bytes
    kind: str
    start: int  # of its first header, extended ones included
    offset: int  # of its data
    size: int
    link: bytes


def compression(start: bytes) -> str | None:
    """What a file's first block says that it is compressed with."""
    if len(start) >= BLOCK and _checksum_holds(start[:BLOCK]):
        return None
    return next((name for magic, name in _COMPRESSIONS.items() if start.startswith(magic)), None)


class TarScanner:
    """Finds a tar's members from their headers alone.

    Call `scan` with at least `needed` bytes from `position` on, until there are no more. Given the
    block before `position` too, it sees zeros that begin inside a member.
    """

    def __init__(self, position: int = 0, archive: int = 0) -> None:
        self.position = position
        self.archive = archive  # where the present one began, of several laid end to end
        self.needed = BLOCK
        self._start = position
        self._overrides: dict[bytes, bytes] = {}
        self._zeros_from: int | None = None
        self._sparse_map_goes_on = False
        self._last: Member | None = None

    @property
    def stopped_at(self) -> int:
        """Where the damage begins, after a `TarError`."""
        return self.position if self._zeros_from is None else self._zeros_from

    def scan(self, data: bytes, base: int) -> Iterator[Member]:
        """Yields each member whose headers are in `data`, which holds the bytes from `base` on."""
        while (at := self.position - base) + self.needed <= len(data):
            header = data[at : at + BLOCK]
            if self._sparse_map_goes_on:
                self._skip_sparse_map(header)
                continue
            if header == _ZEROS:
                self._pass_zeros(data, at)
                continue
            if self._zeros_from is not None:
                self._check_zeros(self.position)
            if not _checksum_holds(header):
                raise self._bad_header(header)
            size, flag = self._number(header[124:136]), header[156]
            if flag not in _EXTENDED:
                self._last = self._member(header, flag, size)
                yield self._last
            elif size > MAX_EXTENDED_HEADER_BYTES:
                raise self._error(f"an extended header of {size:,} bytes, far more than any needs")
            elif at + BLOCK + size > len(data):
                self.needed = BLOCK + size
            else:
                self._extend(flag, data[at + BLOCK : at + BLOCK + size])
                self.position += BLOCK + _padded(size)
                self.needed = BLOCK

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
            self._check_zeros(size)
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

    def _member(self, header: bytes, flag: int, size: int) -> Member:
        name, link, kind = header[:100].partition(b"\0")[0], b"", _KINDS.get(flag, OTHER)
        if header[345] and header[257:263] == b"ustar\0":
            name = header[345:500].partition(b"\0")[0] + b"/" + name
        if kind != FILE:
            link = header[157:257].partition(b"\0")[0]
        if overrides := self._overrides:
            name, link = overrides.get(b"path", name), overrides.get(b"linkpath", link)
            if b"size" in overrides:
                size = self._number(overrides[b"size"], 10)
            if any(key.startswith(b"GNU.sparse.") for key in overrides):
                name, kind = overrides.get(b"GNU.sparse.name", name), SPARSE
            self._overrides = {}
            if len(name) > MAX_NAME_BYTES or b"\0" in name:
                raise self._error(f"a name with a NUL in it, or of over {MAX_NAME_BYTES:,} bytes")
        if flag in _WITHOUT_DATA:
            size = 0
        if size > MAX_MEMBER_BYTES:
            raise self._error(f"a member of {size:,} bytes, over the limit of 1 TiB")
        if name.endswith(b"/"):
            kind = OTHER
        member = Member(name, kind, self._start, self.position + BLOCK, size, link)
        self._sparse_map_goes_on = flag == ord("S") and header[482] != 0
        self.position += BLOCK + (0 if self._sparse_map_goes_on else _padded(size))
        self._start = self.position
        return member

    def _skip_sparse_map(self, block: bytes) -> None:
        assert self._last is not None
        self._sparse_map_goes_on = block[504] != 0
        self.position += BLOCK + (0 if self._sparse_map_goes_on else _padded(self._last.size))
        self._start = self.position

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
                if key in (b"path", b"linkpath", b"size") or key.startswith(b"GNU.sparse."):
                    self._overrides[key[:32]] = value[:-1]
                at = end

    def _pass_zeros(self, data: bytes, at: int) -> None:
        if self._zeros_from is None:
            if self._start != self.position:
                raise self._error("zeros where a member's header should be")
            self._zeros_from = self.position
            if at >= BLOCK and data[at - BLOCK : at] == _ZEROS and (text := self._text_before()):
                raise TarError(
                    f"has zeros in place of data from inside {shown(text.name)}, before byte "
                    f"{self.position:,}, as an unfinished download does. Copy it again"
                )
        ahead = data[at : at + _END_MARK + _RECORD]
        self.position += (len(ahead) - len(ahead.lstrip(b"\0"))) // BLOCK * BLOCK
        self._start = self.position
        if self.position - self._zeros_from >= _END_MARK + _RECORD:
            raise self._stray_zeros()

    def _text_before(self) -> Member | None:
        """The member that ends here, if it is text. Any other may really end in zeros."""
        last = self._last
        if last and last.kind == FILE and last.offset + _padded(last.size) == self.position:
            return last if last.name.lower().endswith(_TEXT_SUFFIXES) else None
        return None

    def _check_zeros(self, end: int) -> None:
        """Checks that the zeros up to `end` close an archive, which another may follow.

        Writers end an archive with a mark, and some fill its last record.
        Padding to any other record size is refused, since a zeroed page or tail looks the same.
        """
        assert self._zeros_from is not None
        marked = self._zeros_from + _END_MARK
        if end not in (marked, marked + (self.archive - marked) % _RECORD):
            raise self._stray_zeros()
        self._zeros_from, self.archive = None, end

    def _stray_zeros(self) -> TarError:
        return TarError(
            f"has zeros in place of data from byte {self._zeros_from:,}, as an unfinished "
            "download does: they are neither an end mark nor the usual padding. Copy it again. "
            "If it is whole, and was padded by tar -b or the like, pack it again with tar -b 20"
        )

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
        else:
            found = f"something that starts with {header[:16]!r}. Check the file"
        return TarError(f"is not a tar archive: at byte 0 it holds {found}")

    def _error(self, what: str) -> TarError:
        after = f", after {shown(self._last.name)}" if self._last else ""
        return TarError(f"has {what} at byte {self.position:,}{after}. Copy or pack it again")


class TarWalk:
    """A `TarScanner` for bytes that come in order, cut anywhere."""

    def __init__(self, position: int, archive: int = 0) -> None:
        self.position = position
        self._scanner = TarScanner(position, archive)
        self._tail = b""  # a header that is not whole yet, and the block before it

    @property
    def archive(self) -> int:
        return self._scanner.archive

    def feed(self, data: bytes) -> Iterator[Member]:
        self.position += len(data)
        data = self._tail + data if self._tail else data
        base = self.position - len(data)
        yield from self._scanner.scan(data, base)
        self._tail = data[max(self._scanner.position - BLOCK - base, 0) :]

    def finish(self) -> None:
        base = self.position - len(self._tail)
        self._scanner.finish(self.position, self._tail[self._scanner.position - base :])


def shown(name: bytes) -> str:
    """A name from the data, quoted and safe to print."""
    return repr(name.decode(errors="replace"))


def _padded(size: int) -> int:
    return (size + BLOCK - 1) & -BLOCK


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
