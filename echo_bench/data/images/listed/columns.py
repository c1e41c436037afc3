"""Reads one table of images: which of its columns names them, and which has their labels."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from echo_bench import values
from echo_bench.data.images.folders import IMAGE_SUFFIXES
from echo_bench.data.images.listed.finder import ImageFinder
from echo_bench.data.split_names import split_in
from echo_bench.errors import InputError
from echo_bench.storage.sheets import Row, read_sheet

MAX_TABLE_BYTES = 200_000_000
_SAMPLED_ROWS = 50
_IMAGE = re.compile(r"(image|img|file|photo|picture)?(id|name|path|file|filename|code)?s?")
# The first of these that a table has.
_LABELS = ("label", "labels", "class", "classname", "category", "target", "y")
_SPLITS = ("split", "set", "subset", "partition")
_NO_LABEL = {"", "na", "n/a", "#n/a", "nan", "null", "?"}


class Listed(NamedTuple):
    """A row. `split` is None where the table does not say."""

    line: int
    image: str
    label: str
    split: str | None


def read_listing(path: Path, finder: ImageFinder, notes: list[str]) -> list[Listed] | None:
    """None if the table names no image that is there."""
    _, rows = read_sheet(path, notes, MAX_TABLE_BYTES)
    sample = [row for _, row in rows[:_SAMPLED_ROWS]]
    if (image := _image_column(sample, finder, path)) is None:
        return None
    first = next(i for i, row in enumerate(sample) if _is_image(row[image], finder))
    # Titles may stand above the header, and the first images may be missing.
    start = max(range(first), key=lambda i: sum(map(bool, sample[i])), default=-1)
    header = sample[start] if start >= 0 else [""] * len(sample[0])
    body = [(line, row) for line, row in rows[start + 1 :] if row != header]
    names = list(map(_plain, header))
    split = next((names.index(x) for x in _SPLITS if x in names), None)
    others = [i for i in range(len(header)) if i not in (image, split)]
    label_of = _labels(header, body, others, path)
    return list(_listed(body, image, label_of, split, path))


def _listed(
    body: list[Row], image: int, label_of: Callable[[Row], str], split: int | None, path: Path
) -> Iterator[Listed]:
    for line, row in body:
        if split is not None and not split_in(row[split]):
            raise InputError(
                f"{path}, line {line}, has the split {row[split]!r}. Write train, val or test, or "
                "say what it means, as in --set splits=NAME:train."
            )
        part = None if split is None else split_in(row[split])
        label = "" if label_of((line, row)).lower() in _NO_LABEL else label_of((line, row))
        yield Listed(line, row[image], label, part)


def _is_image(cell: str, finder: ImageFinder) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES) or finder.has(cell)


def _image_column(sample: list[list[str]], finder: ImageFinder, path: Path) -> int | None:
    """Labels and row numbers can be images' names too, so without extensions a header must say."""
    columns = list(zip(*sample, strict=True))
    found = [i for i, cells in enumerate(columns) if any(map(finder.has, cells))]
    certain = [i for i in found if any(x.lower().endswith(IMAGE_SUFFIXES) for x in columns[i])]
    called = [
        i for i in certain or found if columns[i][0] and _IMAGE.fullmatch(_plain(columns[i][0]))
    ]
    worded = [i for i in found if not any(x.isdigit() for x in columns[i])]
    chosen = called or certain or worded
    if len(chosen) > 1 and len({tuple(Path(x).stem for x in columns[i][1:]) for i in chosen}) == 1:
        return max(chosen, key=lambda i: len(columns[i][-1]))  # A path, beside the name in it.
    if found and len(chosen) != 1:
        raise InputError(
            f"Cannot tell which column of {path} names the images: its first row is "
            f"{sample[0][:10]}. Call that column `image`, and no other."
        )
    return chosen[0] if found else None


def _labels(
    header: list[str], body: list[Row], others: list[int], path: Path
) -> Callable[[Row], str]:
    """What gives a row's label: a column, or the header of the one column that holds a 1."""
    if any(header) and (
        stray := [x for x in body if any(x[1][i] for i in others if i and not header[i])]
    ):
        raise InputError(
            f"{path}, line {stray[0][0]}, has more columns than its header. Put a name or a label "
            "that holds the delimiter into quotes."
        )
    names = {_plain(header[i]): i for i in others}
    # pandas leaves the header of its row numbers empty.
    filled = [i for i in others if (header[i] or not any(header)) and any(x[i] for _, x in body)]
    column = next((names[x] for x in _LABELS if x in names), None)
    if column is not None or len(filled) < 2:
        at = column if column is not None else next(iter(filled), None)
        return lambda row: "" if at is None else _spelt(row[1][at])
    if not any(header) or not all(_spelt(x[i]) in ("0", "1") for _, x in body for i in filled):
        raise InputError(
            f"Cannot tell which column of {path} has the labels, of "
            f"{[header[i] or i + 1 for i in filled][:10]}. Call that column `label`."
        )

    def one_hot(row: Row) -> str:
        if len(ones := [header[i] for i in filled if _spelt(row[1][i]) == "1"]) != 1:
            raise InputError(
                f"{path}, line {row[0]}, has {len(ones)} classes. Give it exactly one."
            )
        return ones[0]

    return one_hot


def _spelt(cell: str) -> str:
    """One spelling for 3 and 3.0."""
    number = values.literal(cell) if re.fullmatch(r"-?\d+\.0*", cell) else cell
    return str(int(number)) if isinstance(number, float) else cell


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
