"""Tells which folders of images are splits and which are classes."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from echo_bench.data.listing import composed, subfolders
from echo_bench.data.split_names import (
    IGNORE_NAMES,
    SKIP,
    Named,
    Sign,
    clearest,
    one_for_each_split,
    option_for,
    split_in,
    splits_of,
)
from echo_bench.data.summary import listed
from echo_bench.errors import InputError

# The names on the way from the root to a folder.
Folder = tuple[str, ...]
_AS_CLASSES = f"--set splits={IGNORE_NAMES}"


class Role(NamedTuple):
    """The split that a folder's images are in, and how many names come before that of the class."""

    split: str
    depth: int


def roles(root: Path, folders: list[Folder]) -> dict[Folder, Role]:
    """What the `folders` that hold images are for. Those that are in no split are left out."""
    tops = {composed(path.name): path for path in subfolders(root)}
    names = {name: x for (name,), x in splits_of((name,) for name in tops).items()}
    filled = {folder[0] for folder in folders}
    if 2 * len(names) < len(filled):  # Among many classes, there may be bullet_train and test_tube.
        names = {name: x for name, x in names.items() if x.sign}
    skipped = {name for name, x in names.items() if x.split == SKIP}
    names = {name: x for name, x in names.items() if name not in skipped}
    folders = [folder for folder in folders if folder[0] not in skipped]
    if not _are_splits(root, names, folders):
        return _within_classes(root, folders)
    chosen = {name: x for name, x in names.items() if x.sign == Sign.CHOSEN}
    others = {name: x for name, x in names.items() if not clearest(chosen, x.split)}
    splits = {name: split for split, name in one_for_each_split(others, root).items()}
    splits |= {name: x.split for name, x in chosen.items()}
    found: dict[Folder, Role] = {}
    for name, split in splits.items():
        # Unpacking train.zip into a folder of its own gives train/train.
        depth = 2 if subfolders(tops[name]) == [tops[name] / tops[name].name] else 1
        own = [folder for folder in folders if folder[0] == name]
        if split != "test" and not any(len(folder) > depth for folder in own):
            # A name such as val_labels need not be the split's images.
            if split == "train" or names[name].sign >= Sign.ALONE:
                raise no_class_folders(tops[name])
            continue
        found |= dict.fromkeys(own, Role(split, depth))
    return found


def nesting_note(layout: Mapping[Folder, Role]) -> list[str]:
    """Splits with names that we do not know look like classes that all hold the same folders."""
    inside: dict[str, set[str]] = {}
    for folder, role in layout.items():
        if role != Role("train", 0):
            return []
        inside.setdefault(folder[0], set()).update(folder[1:2])
    first, *others = inside.values()
    if len(first) < 2 or any(each != first for each in others):
        return []
    return [
        f"Warning: every class holds the folders {listed(sorted(first))}. If those are the "
        f"classes, name the splits, as in {option_for(next(iter(inside)), 'train')}."
    ]


def no_class_folders(folder: Path) -> InputError:
    return InputError(
        f"{folder} has no class folders with images. Put each image in a folder named after its "
        "class, as in cats/1.jpg and dogs/2.jpg."
    )


def _are_splits(root: Path, names: Mapping[str, Named], folders: list[Folder]) -> bool:
    """Whether the folders at the top are splits, and not classes such as `train` and `bus`."""
    if not names:
        return False
    others = sorted({folder[0] for folder in folders} - set(names))
    below = {folder[1] for folder in folders if folder[0] in names and len(folder) > 1}
    splits = {x.split for x in names.values()}
    certain = any(x.sign == Sign.CHOSEN for x in names.values())
    below_others = {folder[1] for folder in folders if folder[0] in others and len(folder) > 1}
    if not certain and any(map(split_in, below_others)) and all(map(split_in, below)):
        return False  # They are classes that have their splits inside.
    if "train" not in splits:
        # A split has the same class folders as the rest of the data.
        if not others or certain or below & {*others, *below_others}:
            raise InputError(
                f"{root} has no train folder beside {' and '.join(names)}. Put the training "
                f"classes into one, name it with {option_for('NAME', 'train')}, or add "
                f"{_AS_CLASSES} if these are classes."
            )
        return False
    if certain:
        return True
    if not below:
        if len(splits) > 1 and len(others) < len(names) and any(x.sign for x in names.values()):
            raise InputError(
                f"{root} has no class folders in {listed(list(names))}, which are named like "
                f"splits. Put each image in a folder named after its class, or add {_AS_CLASSES} "
                "if these are the classes."
            )
        return not others
    doubtful = any(names[name].doubtful for split in splits for name in clearest(names, split))
    if doubtful or (len(splits) == 1 and len(others) > 1):
        train = clearest(names, "train")[0]
        raise InputError(
            f"In {root}, {train} could be the training split, or a class beside "
            f"{listed(others or [x for x in names if x != train])}. Add "
            f"{option_for(train, 'train')} for a split, or {_AS_CLASSES} for a class."
        )
    return True


def _within_classes(root: Path, folders: list[Folder]) -> dict[Folder, Role]:
    """The folders at the top are classes, which may have their splits inside, as in cat/val."""
    inner = splits_of({folder[1:] for folder in folders})
    named = {x: inner[x[1:]] for x in folders if x[1:] in inner and not inner[x[1:]].doubtful}
    apart = [folder for folder, x in named.items() if x.split != "train"]
    classes, divided = ({folder[0] for folder in each} for each in (folders, named))
    if apart and len(apart) == len(folders):
        raise InputError(
            f"All images of {root} are in folders such as {'/'.join(apart[0])}, which are named "
            f"as validation or test splits. Add training images, or {_AS_CLASSES}."
        )
    if apart and 2 * len(divided) <= len(classes) and named[apart[0]].sign < Sign.CHOSEN:
        raise InputError(
            f"{root.joinpath(*apart[0])} is named like a split, but most classes have none. Add "
            f"{option_for(apart[0][-1], named[apart[0]].split)} if it is one, or {_AS_CLASSES} to "
            "train on all images."
        )
    splits = {x: named[x].split if x in named else "train" for x in folders}
    return {folder: Role(split, 0) for folder, split in splits.items() if split != SKIP}
