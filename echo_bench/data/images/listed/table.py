"""Reads images whose labels are in CSV files, with a row for each image."""

import re
from pathlib import Path

from echo_bench.data.cache import digest
from echo_bench.data.formats import ImageFormat, OtherFormat
from echo_bench.data.images.listed.columns import Listed, read_listing
from echo_bench.data.images.listed.finder import ImageFinder, file_status
from echo_bench.data.images.stored import ImageFiles, ImageSet
from echo_bench.data.listing import composed, nearby
from echo_bench.data.split_names import SKIP, option_for, split_in
from echo_bench.data.summary import in_both_splits, not_read
from echo_bench.errors import InputError

# Each image's label.
_Labels = dict[Path, str]


def is_table(name: str) -> bool:
    return name.lower().endswith((".csv", ".tsv"))


def read_tables(place: Path) -> ImageSet:
    """One table, or those in a folder or one level down. The images are anywhere below it.

    A row's split is in its column `split`, or else in the name of its table or its folder.
    """
    place = place.absolute()
    root = place if place.is_dir() else place.parent
    finder, notes = ImageFinder(root), list[str]()
    tables = {x: _split_of(x, place) for x in nearby(place) if is_table(x.name)}
    # Beside train.csv, a table without a split in its name is something else.
    if "train" in tables.values():
        tables = {path: split or SKIP for path, split in tables.items()}
    splits: dict[str, _Labels] = {}
    sources: dict[str, Path] = {}
    for path, default in tables.items():
        for row in (read_listing(path, finder, notes) if default != SKIP else None) or ():
            split = row.split or default or "train"
            if split == SKIP or (split == "test" and not row.label):
                continue
            if sources.setdefault(split, path) != path and split != "test":
                raise InputError(
                    f"Both {sources[split]} and {path} list the {split} split. Give one as --data, "
                    f"or leave one out with {option_for('NAME', SKIP)}."
                )
            _add(splits.setdefault(split, {}), row, path, finder.find(row.image, path, split))
    if "train" not in splits:
        raise OtherFormat(
            f"{place} lists no training images that are in {root} or below it. Give a table with "
            "a column of images' names and a column `label`."
        )
    classes = _classes(splits, sources, notes)
    unused = [x.relative_to(root) for x in tables if x not in sources.values()]
    notes += not_read("Other tables", unused)
    if others := len(set(finder.paths).difference(*splits.values())):
        notes.append(f"Images that are not listed with a label are left out: {others:,}.")
    notes += in_both_splits(splits)
    found = {split: _in_order(labels, classes, root) for split, labels in splits.items()}
    identity = (
        (split, name, size, label)
        for split, x in sorted(found.items())
        for name, (_, size, _), label in zip(x.names, x.files, x.labels, strict=True)
        if split != "test"
    )
    shown = {split: sources[split].relative_to(root).as_posix() for split in found}
    return ImageSet(found, classes, digest(identity, 16), notes, shown)


def _split_of(path: Path, place: Path) -> str | None:
    if path == place:
        return None
    return split_in(path.stem) or (split_in(path.parent.name) if path.parent != place else None)


def _add(labels: _Labels, row: Listed, table: Path, image: Path | None) -> None:
    where = f"{table}, line {row.line},"
    if not row.image or not row.label:
        missing = "label" if row.image else "image"
        raise InputError(f"{where} has no {missing}. Add it, or remove the row.")
    # One that is missing is named when the images are checked, and can then be skipped.
    if (label := labels.setdefault(image or table.parent / row.image, row.label)) != row.label:
        raise InputError(
            f"{where} gives {row.image} the label {row.label!r}, and an earlier line {label!r}. "
            "Give each image one label."
        )


def _classes(splits: dict[str, _Labels], sources: dict[str, Path], notes: list[str]) -> list[str]:
    names, table = set(splits["train"].values()), sources["train"]
    spellings: dict[str, str] = {}
    for name in sorted(names):
        if re.fullmatch(r"-?\d*[.,]\d+", name):
            raise InputError(f"{table} has the label {name}, which is a quantity and no class.")
        # A single letter may well be a class in each case.
        if (other := spellings.setdefault(name.lower(), name)) != name and len(name) > 1:
            raise InputError(f"{table} has the labels {other!r} and {name!r}. Use one spelling.")
    if extra := sorted(set(splits.get("validation", {}).values()) - names):
        raise InputError(
            f"The label {extra[0]!r} is in the validation split of {sources['validation']}, but "
            "no training image has it. Add some, or remove it."
        )
    if set(splits.get("test", {}).values()) - names:
        del splits["test"]
        notes.append("The test split is not read: it has labels that no training image has.")
    numbered = all(re.fullmatch(r"-?\d{1,18}", name) for name in names)
    return sorted(sorted(names), key=int) if numbered else sorted(names)


def _in_order(labels: _Labels, classes: list[str], root: Path) -> ImageFiles:
    """By class and then by name, so that the order of the rows changes nothing."""
    numbers = {name: number for number, name in enumerate(classes)}
    rows = sorted(
        (numbers[label], composed(str(path).removeprefix(f"{root}/")), path)
        for path, label in labels.items()
    )
    return ImageFiles([x[1] for x in rows], [file_status(x[2]) for x in rows], [x[0] for x in rows])


FORMAT = ImageFormat(
    "a CSV file of images and labels", is_table, read_tables, beside_folders=False, last=True
)
