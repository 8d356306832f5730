"""Groups a tar's members into samples, splitting names as webdataset does."""

import functools
import hashlib
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from .sparse import MAX_EXTENTS
from .tar import FILE, HARD_LINK, OTHER, SPARSE, Member, shown

MAX_MEMBERS = 2**16  # of one sample
MAX_NAMES = 2**22  # that are kept of one streamed shard, to join its members or follow its links

_RESERVED = re.compile(rb"__[^/]*__(?:$|/)")


@dataclass(slots=True)
class Sample:
    """Where a sample's members lie in a tar."""

    key: bytes
    start: int  # of its first header
    members: dict[str, tuple[int, int]] = field(default_factory=dict)  # extension: offset, size
    fault: str = ""  # why it cannot be delivered; follows "<shard> "
    links: dict[str, Member] = field(default_factory=dict)  # hard links yet to be resolved
    # Sparse members, of which `members` has only what is stored, and hard links that are resolved.
    # A link to a sparse member has that member here.
    indirect: dict[str, Member] = field(default_factory=dict)


class Runs(NamedTuple):
    """Runs of members with one key each, which follow each other and have the same extensions."""

    extensions: tuple[str, ...]
    keys: list[bytes]
    starts: list[int]

    @classmethod
    def of(cls, run: Sample) -> "Runs":
        return cls(tuple(run.members), [run.key], [run.start])


def split_name(name: bytes) -> tuple[bytes, str] | None:
    """The key and the extension, cut at the first dot after the last slash."""
    dot = name.find(b".", name.rfind(b"/") + 1)
    return None if dot < 0 else (name[:dot], _extension(name[dot + 1 :]))


def short_name(name: bytes) -> bytes:
    """What stands for a name where millions are kept, however long they are."""
    return name if len(name) < 32 else hashlib.sha256(name).digest()


@functools.lru_cache(1024)
def _extension(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape").lower()


def _is_clutter(name: bytes) -> bool:
    """Hidden files (macOS's ._x and .DS_Store among them), and webdataset's __meta__ names."""
    if name.startswith(b".", name.rfind(b"/") + 1):
        return True
    return b"__" in name and (bool(_RESERVED.match(name)) or b"/__MACOSX/" in b"/" + name)


class Grouper:
    """Makes a sample of each run of members with one key."""

    def __init__(self, resolve_links: bool) -> None:
        self.current: Sample | None = None
        self.has_folders = False  # as a tar of a folder has, and a shard's writer never makes
        self._extents = 0  # in the sparse maps of the current sample
        self._ignored = 0  # members that might have been meant as data
        self._first_ignored = ""
        self._places: dict[bytes, tuple[int, int]] | None = {} if resolve_links else None
        self._sparse: dict[int, Member] = {}  # by offset, for links to find

    def add(self, member: Member) -> Sample | None:
        """Takes the next member, and returns the sample before it if that is now complete."""
        name, kind, start, offset, size, link, holes = member
        if self._places is not None and kind in (FILE, SPARSE):
            self._places[name] = offset, size
            if holes:
                self._sparse[offset] = member
        if kind == OTHER or _is_clutter(name):
            self.has_folders |= name.endswith(b"/")
            return None
        parts = split_name(name)
        if parts is None or kind not in (FILE, HARD_LINK, SPARSE):
            self._ignored += 1
            why = "no extension" if kind in (FILE, SPARSE) else f"a {kind}"
            self._first_ignored = self._first_ignored or f"{shown(name)} ({why})"
            return None

        key, extension = parts
        sample, complete = self.current, None
        if sample is None or sample.key != key:
            complete = self.begin(sample := Sample(key, start))
        if holes:
            self._extents += len(holes.extents) // 2
        if extension in sample.members:
            sample.fault = f"repeats {shown(name)} at byte {start:,}. Pack it again"
        elif len(sample.members) == MAX_MEMBERS:
            sample.fault = sample.fault or too_many_members(sample)
        elif kind == FILE:
            sample.members[extension] = offset, size
        elif kind == SPARSE and self._extents > MAX_EXTENTS:
            sample.members[extension] = 0, 0
            sample.fault = sample.fault or (
                f"has sample {shown(key)} at byte {sample.start:,} in more than the limit of "
                f"{MAX_EXTENTS:,} sparse stretches. Pack it again without tar --sparse"
            )
        elif kind == SPARSE:
            sample.members[extension], sample.indirect[extension] = (offset, size), member
        elif self._places is None:
            sample.members[extension] = 0, 0
            sample.links[extension] = member
        elif link in self._places:
            sample.members[extension] = span = self._places[link]
            sample.indirect[extension] = self._sparse.get(span[0], member)
        else:
            sample.fault = out_of_reach(member)
        return complete

    def begin(self, sample: Sample) -> Sample | None:
        """Goes on to another sample, and returns the one before it."""
        complete, self.current, self._extents = self.current, sample, 0
        return complete

    def ignored_in_words(self) -> str:
        if self._ignored <= 1:
            return self._first_ignored
        return f"{self._first_ignored} and {self._ignored - 1:,} more"


def out_of_reach(link: Member) -> str:
    return (
        f"has {shown(link.name)} at byte {link.start:,} as a hard link to {shown(link.link)}, "
        "which is out of reach. Pack it again with tar --hard-dereference"
    )


def too_many_members(sample: Sample) -> str:
    return (
        f"has more than the limit of {MAX_MEMBERS:,} members in sample {shown(sample.key)} at "
        f"byte {sample.start:,}. Names are cut at their first dot: give keys that have none"
    )


def repeat_in_words(later: Sample) -> str:
    name = later.key + b"." + min(later.members).encode(errors="surrogateescape")
    return (
        f"repeats {shown(name)} at byte {later.start:,}, apart from the rest of its sample, as "
        "tar -r leaves it. Unpack it and pack it again with tar --sort=name"
    )


def return_in_words(later: Sample) -> str:
    return f"{shown(later.key)} comes back at byte {later.start:,}"


class Joined(NamedTuple):
    """A shard's samples once their members are brought together, and what is wrong with it."""

    samples: list[Sample]  # the sound ones
    faults: list[str]
    returned: str  # the first key that is two samples, in words


def joined(runs: list[Sample]) -> Joined:
    """Joins runs of one key that lie apart, as `tar cf x.tar folder` leaves them.

    A key that comes back with an extension that it already has is another sample. If it brings
    only some of its extensions, those are repeated members, and neither copy can be trusted.
    """
    latest: dict[bytes, Sample] = {}
    samples = []
    for run in runs:
        earlier = latest.get(run.key)
        if earlier is not None and earlier.members.keys().isdisjoint(run.members.keys()):
            earlier.members |= run.members
            earlier.indirect |= run.indirect
            earlier.fault = earlier.fault or run.fault
            if len(earlier.members) > MAX_MEMBERS:
                earlier.fault = earlier.fault or too_many_members(earlier)
        else:
            latest[run.key] = run
            samples.append(run)
    whole: dict[bytes, Sample] = {}
    kept, returned = [], ""
    for sample in samples:
        earlier = whole.get(sample.key)
        if earlier is not None and sample.members.keys() < earlier.members.keys():
            earlier.fault = earlier.fault or sample.fault or repeat_in_words(sample)
            continue
        if earlier is not None:
            returned = returned or return_in_words(sample)
        whole[sample.key] = sample
        kept.append(sample)
    return Joined([s for s in kept if not s.fault], [s.fault for s in kept if s.fault], returned)
