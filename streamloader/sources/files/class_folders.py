"""Labels the files in class folders as ImageFolder does, and names those that are left out."""

import array
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from streamloader.runtime.errors import DataError
from streamloader.runtime.quantities import counted
from streamloader.runtime.tasks import on_thread
from streamloader.storage.errors import MissingError
from streamloader.storage.files import File
from streamloader.storage.naming.hidden import is_hidden
from streamloader.storage.redaction import redacted
from streamloader.storage.stores import Stores
from streamloader.storage.urls import scheme

from .file_list import RELATIVE
from .walking import Folder, walk

log = logging.getLogger("streamloader")

_EXAMPLES = 5


@dataclass
class Labelled:
    """The files of class folders with their labels, and what is no sample."""

    root: str  # as it may be shown
    names: list[str] = field(default_factory=list)
    labels: "array.array[int]" = field(default_factory=lambda: array.array("q"))
    files: list[File] = field(default_factory=list)  # if a remote listing gave them
    classes: list[str] = field(default_factory=list)  # in the order of their labels
    empty_classes: list[str] = field(default_factory=list)
    # Paths that are left out.
    outside: list[str] = field(default_factory=list)
    of_other_types: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)

    def left_out(self) -> list[str]:
        """A sentence for each reason to leave something out, with the first names."""
        reasons = [
            (self.outside, "file", "in no class folder"),
            (self.of_other_types, "file", "of a type that extensions= does not name"),
            (self.hidden, "name", "hidden"),
        ]
        return [
            f"Left out as {why}: {counted(len(paths), noun)} ({_some(paths)})."
            for paths, noun, why in reasons
            if paths
        ]

    def warn(self) -> None:
        if sentences := self.left_out():
            log.warning("Not all of %s is read. %s", self.root, " ".join(sentences))
        if log.isEnabledFor(logging.DEBUG):
            for path in (*self.outside, *self.of_other_types, *self.hidden):
                log.debug("%s%s is left out.", self.root, path)
        if hidden := list(filter(is_hidden, self.classes)):
            log.warning(
                "Hidden folders of %s count as classes, and shift the labels (%s). Unless a model "
                "rests on that, set hidden_folders to False, in a pipeline of version 1 too.",
                self.root,
                _some(hidden),
            )
        if self.empty_classes:
            log.warning(
                "No sample is in %s of %s (%s). They keep their labels.",
                counted(len(self.empty_classes), "class folder"),
                self.root,
                _some(self.empty_classes),
            )


async def find(
    stores: Stores, root: str, suffixes: tuple[str, ...], hidden_folders: bool
) -> Labelled:
    """The samples under `root`, which ends with a slash. Raises if there are none."""
    shown = redacted(root)
    listed = await (await stores.store(root)).under(root, True) if scheme(root) else []
    if scheme(root) and not listed:
        raise MissingError(f"Nothing is under {shown}. Check the bucket and the prefix.")

    def enters(path: str) -> bool:
        return hidden_folders or not is_hidden(path)

    def label() -> Labelled:
        by_path = {file.url[len(shown) :]: file for file in listed}
        found = Labelled(shown)
        folders = _folders_of(by_path) if listed else walk(root, enters)
        _label(found, folders, suffixes, hidden_folders)
        found.files = [by_path[name.removeprefix(RELATIVE)] for name in found.names if listed]
        return found

    found = await on_thread(label, abandon=True)
    if not found.names:
        raise DataError(
            f"{shown} has no class folder with files of type {', '.join(suffixes)}. It should be "
            "like root/cat/1.jpg. For other types pass extensions=, or else file_list=. "
            f"{' '.join(found.left_out())}".rstrip()
        )
    return found


def _folders_of(paths: Iterable[str]) -> list[Folder]:
    files = defaultdict(list)
    for path in paths:
        folder, slash, name = path.rpartition("/")
        files[folder + slash].append(name)
    return [Folder(*pair) for pair in files.items()]


def _label(
    found: Labelled, folders: Iterable[Folder], suffixes: tuple[str, ...], hidden_folders: bool
) -> None:
    """Sorts the files of `folders` into `found`."""
    classes: dict[str, list[str]] = defaultdict(list)
    for path, files in sorted(folders, key=lambda folder: folder.path[:-1]):
        if is_hidden(path) and not hidden_folders:
            found.hidden.append(_outermost_hidden(path))
            continue
        in_class = bool(path[:-1])
        samples = classes[path.partition("/")[0]] if in_class else []
        for name in sorted(files):
            is_wanted = name.lower().endswith(suffixes)
            if name.startswith("."):
                # The likes of .DS_Store and ._1.jpg are nobody's data.
                if is_wanted and not name.startswith("._"):
                    found.hidden.append(path + name)
            elif in_class and is_wanted:
                samples.append(RELATIVE + path + name)
            elif name:
                (found.of_other_types if in_class else found.outside).append(path + name)
    # Even where hidden folders count, the likes of .git are no classes.
    names = sorted(name for name, some in classes.items() if some or not name.startswith("."))
    for label, name in enumerate(names):
        found.names += classes[name]
        found.labels.extend([label] * len(classes[name]))
    found.classes = names
    found.empty_classes = [name for name in names if not classes[name]]
    found.hidden = list(dict.fromkeys(found.hidden))


def _outermost_hidden(folder: str) -> str:
    parts = folder.split("/")
    depth = next(number for number, part in enumerate(parts, 1) if is_hidden(part))
    return "/".join(parts[:depth]) + "/"


def _some(paths: list[str]) -> str:
    """The first few paths, with each extension before any comes twice."""
    seen: Counter[str] = Counter()

    def turn(path: str) -> int:
        seen[extension := path.rpartition(".")[2]] += 1
        return seen[extension]

    more = ", and more, which the debug log names" if len(paths) > _EXAMPLES else ""
    return ", ".join(sorted(paths, key=turn)[:_EXAMPLES]) + more
