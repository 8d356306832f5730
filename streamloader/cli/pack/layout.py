"""Makes samples of file names. Each file ends up in a sample, or is named as left out. No I/O."""

import enum
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from streamloader.cli.commands import Failure
from streamloader.cli.members import is_image
from streamloader.runtime.arguments import counted

CURES = (
    "For labels, put each class in a folder of its own, take it from the file's name with "
    "--label REGEX, or pack a list with lines like 'cat/1.jpg 0'."
)

_RESERVED = re.compile(r"__[^/]*__/")  # readers pass over such folders
_FEW_STRAYS = 16  # files, such as a README, that do not make a folder one of other data


class Layout(enum.StrEnum):
    """What makes a sample."""

    auto = enum.auto()
    classes = enum.auto()  # each image is a sample, labelled by its top folder
    images = enum.auto()  # each image is a sample
    stems = enum.auto()  # the files of each stem are a sample
    listed = enum.auto()  # each line of a list is a sample, with its label


@dataclass(slots=True)
class Sample:
    """The files that go into one sample, with its label and key."""

    stem: str  # with its folders
    files: dict[str, str]  # names, by extension
    label: int | None = None
    key: str = ""


@dataclass
class Arrangement:
    """The samples that a layout makes, and what to tell the user of them."""

    layout: Layout
    samples: list[Sample] = field(default_factory=list)
    classes: list[str] | None = None
    left_out: dict[str, str] = field(default_factory=dict)  # name: why
    notes: list[str] = field(default_factory=list)
    class_notes: list[str] = field(default_factory=list)  # void once labels are given anew


Stems = dict[str, list[tuple[str, str]]]  # each one's extensions and names


def arrange(
    names: Sequence[str], folders: Iterable[str], layout: Layout, first_dot: bool
) -> Arrangement:
    """Makes samples of the files under a root.

    `names` are relative to it. `folders` are the root's own, empty ones included.
    """
    result = Arrangement(layout)
    stems: Stems = defaultdict(list)
    for name in sorted(names):
        stem, extension = _split(name, first_dot)
        if _is_hidden(name):
            result.left_out[name] = "it is hidden"
        elif not extension:
            result.left_out[name] = "it has no extension"
        else:
            stems[stem].append((extension, name))
    pictured = {stem for stem, files in stems.items() if any(is_image(e) for e, _ in files)}
    if layout is Layout.auto:
        result.layout = _guess(stems, pictured)
    by_stem = result.layout is Layout.stems
    needs_image = not by_stem or 2 * len(pictured) > len(stems)

    for stem, files in stems.items():
        if needs_image and stem not in pictured:
            result.left_out |= {name: "no image has its stem" for _, name in files}
        elif result.layout is Layout.classes and "/" not in stem:
            result.left_out |= {name: "it is in no class folder" for _, name in files}
        elif by_stem:
            result.samples.append(_sample(stem, files))
        else:
            images = [file for file in files if is_image(file[0])]
            others = [file for file in files if not is_image(file[0])]
            result.samples += [_sample(stem, [image, *others]) for image in images]

    if result.layout is Layout.classes:
        _label_by_folder(result, folders)
    elif layout is Layout.auto and result.samples and all("/" in s.stem for s in result.samples):
        result.notes.append("The folders are not taken for classes. --layout classes would.")
    _note_doubts(result, stems, pictured)
    return result


def arrange_listed(entries: Sequence[tuple[str, int]], classes: list[str] | None) -> Arrangement:
    """Makes a sample of each name and label. `classes` are what the labels stand for, if known."""
    result = Arrangement(Layout.listed, classes=classes)
    for name, label in entries:
        stem, extension = _split(name, first_dot=False)
        if not extension:
            raise Failure(f"{name} has no extension, so it cannot be a field. Rename it.")
        result.samples.append(Sample(stem, {extension: name}, label))
    return result


def label_by_pattern(result: Arrangement, pattern: re.Pattern[str]) -> None:
    """Labels each sample by the class that `pattern` finds in its file's name."""
    class_names = []
    for sample in result.samples:
        name = next(iter(sample.files.values()))
        match = pattern.search(name.rpartition("/")[2])
        if not match or not (class_name := match[min(pattern.groups, 1)]):
            raise Failure(f"--label finds no class in the name of {name}. Correct one of them.")
        class_names.append(class_name)
    _label(result, class_names, sorted(set(class_names)))


def renumber(result: Arrangement, classes: list[str]) -> None:
    """Gives each class its number in another set. A list's own numbers are only checked."""
    labels = [sample.label for sample in result.samples if sample.label is not None]
    if not labels:
        raise Failure(f"--classes numbers the labels that pack gives, and it gives none. {CURES}")
    if result.classes is None:
        if beyond := [label for label in labels if not 0 <= label < len(classes)]:
            raise Failure(
                f"The list has the label {beyond[0]}, and --classes names only 0 to "
                f"{len(classes) - 1}. Correct one of them."
            )
        result.classes = classes
        return
    class_names = [result.classes[label] for label in labels]
    if unknown := sorted(set(class_names) - set(classes)):
        raise Failure(
            f"--classes lacks {counted(len(unknown), 'class')} of these files: "
            f"{', '.join(unknown[:5])}. Add to the end of its list, or leave those files out."
        )
    _label(result, class_names, classes)


def give_keys(result: Arrangement) -> None:
    """Gives each sample a unique key with no dot.

    Readers cut a member's name at its first dot, and join neighbours with equal keys.
    """
    taken: Counter[str] = Counter()
    for sample in result.samples:
        if sample.label is not None and "cls" in sample.files:
            raise Failure(
                f"{sample.files['cls']} is a label, and its sample is being given another. "
                "Pass --layout stems, without --label."
            )
        folder, slash, stem = sample.stem.rpartition("/")
        key = "".join(
            c if c.isprintable() else "_" for c in folder + slash + stem.replace(".", "_")
        )
        sample.key = key = f"x{key}" if _RESERVED.match(key) else key
        while taken[sample.key]:
            taken[key] += 1
            sample.key = f"{key}~{taken[key]}"
        taken[sample.key] = 1
    if renamed := [sample for sample in result.samples if sample.key != sample.stem]:
        result.notes.append(
            f"Keys must be unique and have no dot, so some differ from their stems "
            f"({len(renamed):,}): "
            f"{next(iter(renamed[0].files.values()))} has the key {renamed[0].key}."
        )


def _split(name: str, first_dot: bool) -> tuple[str, str]:
    folder, slash, base = name.rpartition("/")
    stem, _, extension = base.partition(".") if first_dot else base.rpartition(".")
    # One spelling, so that one field reads them all.
    return folder + slash + stem, re.sub(r"\bjpeg$", "jpg", extension.lower()) if stem else ""


def _is_hidden(name: str) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in name.split("/"))


def _guess(stems: Stems, pictured: set[str]) -> Layout:
    alone = sum(len(stems[stem]) == 1 for stem in pictured)
    if 2 * alone <= len(pictured) or len(stems) - len(pictured) > max(len(pictured), _FEW_STRAYS):
        return Layout.stems
    at_root = [stem for stem in pictured if "/" not in stem]
    if 0 < len(at_root) < len(pictured):
        raise Failure(
            f"There are images both in folders and outside them, such as {min(at_root)}. "
            "Pass --layout classes to label by folder, or --layout images for no labels."
        )
    return Layout.images if at_root else Layout.classes


def _sample(stem: str, files: Sequence[tuple[str, str]]) -> Sample:
    by_extension: dict[str, str] = {}
    for extension, name in files:
        if (other := by_extension.setdefault(extension, name)) != name:
            cure = ", or pass --layout images" if is_image(extension) else ""
            raise Failure(
                f"{other} and {name} would both be the {extension!r} of one sample. "
                f"Rename one{cure}."
            )
    return Sample(stem, by_extension)


def _label_by_folder(result: Arrangement, folders: Iterable[str]) -> None:
    class_names = [sample.stem.partition("/")[0] for sample in result.samples]
    folders = set(folders)
    classes = sorted(folder for folder in folders if not _is_hidden(folder))
    _label(result, class_names, classes)
    if empty := sorted(set(classes) - set(class_names)):
        result.class_notes.append(
            f"Class folders without images keep their numbers: {', '.join(empty[:5])}."
        )
    if hidden := sorted(folders - set(classes)):
        result.class_notes.append(f"{hidden[0]} is not a class, though ImageFolder would count it.")


def _label(result: Arrangement, class_names: Sequence[str], classes: list[str]) -> None:
    numbers = {class_name: number for number, class_name in enumerate(classes)}
    result.classes, result.class_notes = classes, []
    for sample, class_name in zip(result.samples, class_names, strict=True):
        sample.label = numbers[class_name]


def _note_doubts(result: Arrangement, stems: Stems, pictured: set[str]) -> None:
    """Adds a note wherever the names could as well be read in another way."""
    twins = sorted(stem for stem in pictured if sum(is_image(e) for e, _ in stems[stem]) > 1)
    if twins:
        what = "one sample each. --layout images makes a sample of each image"
        if result.layout is not Layout.stems:
            what = "a sample for each image. --layout stems makes one of each stem"
        result.notes.append(
            f"Stems with several images ({len(twins):,}, such as {twins[0]}) are {what}."
        )
    cuts = ((stem, stem.find(".", stem.rfind("/") + 1)) for stem in stems)
    if longer := [stem for stem, dot in cuts if dot > 0 and stem[:dot] in stems]:
        result.notes.append(
            f"Stems that extend another ({len(longer):,}, such as {longer[0]}) are kept apart "
            "from it. --layout stems --first-dot joins them, as x.jpg and x.seg.png."
        )
