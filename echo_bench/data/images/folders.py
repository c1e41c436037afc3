"""A folder for each class, with any splits above or inside those, for images and for clips."""

from collections.abc import Mapping
from typing import NamedTuple

from echo_bench.data.cache import digest
from echo_bench.data.images.stored import ImageFiles, ImageSet, usable_splits
from echo_bench.data.intake import Intake
from echo_bench.data.split_names import IGNORE_NAMES, SKIP, SPLIT_OF, Names, cannot_tell, option_for
from echo_bench.errors import InputError, listed


class Role(NamedTuple):
    """The split that a folder's images are in, and how many names come before that of the class."""

    split: str
    depth: int


def roles(intake: Intake, kind: type[ImageFiles] = ImageFiles) -> dict[Names, Role]:
    """What each folder of images is for. It is an error if they are not two classes or more."""
    splits, depth = intake.splits, 0
    folders = sorted({x.folder for x in intake.files if kind.fits(x)} - {()})
    found = {folder: Role(SKIP, 0) for folder in folders if splits.skips(folder)}
    folders = [folder for folder in folders if folder not in found]
    # Unpacking an archive wraps the data in one more folder.
    while len(tops := {x[depth] for x in folders}) == 1 and any(x[depth + 1 :] for x in folders):
        if min(tops).lower() in SPLIT_OF or getattr(splits.named(min(tops)), "chosen", False):
            break
        depth, folders = depth + 1, [x for x in folders if x[depth + 1 :]]
    named = {top: each for top in tops if (each := splits.named(top))}
    sure = {top for top, each in named.items() if not each.subject or 2 * len(named) > len(tops)}
    # A class may be called train, and have its splits inside.
    inside = all(any(map(splits.named, x[depth + 1 :])) for x in folders) and named.keys() != tops
    if any(x[depth] in sure and x[depth + 1 :] for x in folders) and not inside:
        found |= _below_splits(intake, folders, depth)
    elif len({x.split for x in named.values() if not x.subject}) > 1 and 2 * len(sure) > len(tops):
        raise InputError(
            f"{intake.place} has no class folders in {listed(sorted(sure))}, which are named like "
            "splits. Put each file in a folder named after its class, or add "
            f"--set splits={IGNORE_NAMES} if these are the classes."
        )
    elif folders:
        found |= _inside_classes(intake, folders, depth)
    classes = {x[role.depth] for x, role in found.items() if role.split == "train"}
    if len(classes) < 2:
        has = (
            f"only the class {min(classes)!r}"
            if classes
            else f"no class folders with {intake.unit}"
        )
        raise InputError(
            f"{intake.place} has {has}. Put each file in a folder named after its class, as in "
            f"cats/1{kind.SUFFIXES[0]} and dogs/2{kind.SUFFIXES[0]}."
        )
    return found


def read_folders(
    intake: Intake, layout: Mapping[Names, Role], kind: type[ImageFiles] = ImageFiles
) -> ImageSet:
    """Classes are the folders that hold images at any depth, in the order of their names."""
    images = list(filter(kind.fits, intake.files))
    intake.set_aside(
        [x for x in images if x.folder not in layout], f"{intake.unit.title()} outside any class"
    )
    images = [file for file in images if file.folder in layout]
    files = intake.read_as(images, [layout[file.folder].split for file in images])
    names = {k: [x.name.split("/", layout[x.folder].depth)[-1] for x in files[k]] for k in files}
    seen = {split: {name.partition("/")[0] for name in each} for split, each in names.items()}
    labels, splits = {name: at for at, name in enumerate(sorted(seen["train"]))}, {}
    for split in usable_splits(intake, seen):
        own = [labels[name.partition("/")[0]] for name in names[split]]
        order = sorted(range(len(own)), key=own.__getitem__)
        ordered = [files[split][x] for x in order]
        splits[split] = kind(ordered, sorted(own), [names[split][x] for x in order])
    identity = (
        (split, name, file.size)
        for split in sorted(splits.keys() - {"test"})
        for name, file in zip(splits[split].names, splits[split].files, strict=True)
    )
    # Splits with names that we do not know look like classes that all hold the same folders.
    below = {x[role.depth : role.depth + 2] for x, role in layout.items() if x[role.depth + 1 :]}
    if len(splits) == 1 and 1 < len(inner := {x[1] for x in below}) == len(below) / len(labels):
        intake.notes.append(
            f"Warning: every class holds the folders {listed(sorted(inner))}. If those are the "
            f"classes, name the splits, as in {option_for(min(labels), 'train')}."
        )
    return ImageSet(splits, list(labels), digest(identity, 16))


def _below_splits(intake: Intake, folders: list[Names], depth: int) -> dict[Names, Role]:
    found, tops = dict[Names, Role](), sorted({folder[depth] for folder in folders})
    for top in tops:
        if not intake.splits.named(top):
            raise cannot_tell(top, intake.place)
    for (top,), split in intake.splits.of_paths([(top,) for top in tops], intake.place).items():
        own = [folder for folder in folders if folder[depth] == top]
        # Unpacking train.zip into a folder of its own gives train/train.
        start = depth + 1 + all(x[depth + 1 : depth + 2] == (top,) for x in own)
        if not (own := [x for x in own if x[start:]]) and split != "test":
            raise InputError(f"{intake.place}: {top} has no class folders, such as {top}/cats.")
        found |= dict.fromkeys(own, Role(split, start))
    return found


def _inside_classes(intake: Intake, folders: list[Names], depth: int) -> dict[Names, Role]:
    """The folders at the top are classes, which may have their splits inside, as in cat/val."""
    splits = intake.splits.of_paths([folder[depth + 1 :] for folder in folders], intake.place)
    found = {folder: Role(splits[folder[depth + 1 :]], depth) for folder in folders}
    divided = {x[depth] for x in folders if any(map(intake.splits.named, x[depth + 1 :]))}
    apart = [x[-1] for x in folders if found[x].split != "train"]
    rare = 2 * len(divided) <= len({x[depth] for x in folders})
    if apart and rare and not getattr(intake.splits.named(apart[0]), "chosen", False):
        raise cannot_tell(apart[0], intake.place)
    return found
