"""Loads a table as examples with `numbers`, `categories` and a `label`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from echo_bench.data.batch import Batch
from echo_bench.data.dataset import Data, hold_out, hold_out_note
from echo_bench.data.finding import find_files
from echo_bench.data.summary import Unreadable, listed, not_read
from echo_bench.data.tables import cells
from echo_bench.data.tables.numbers import as_numbers, holds_numbers, is_missing
from echo_bench.errors import InputError

MAX_CLASSES = 1000
# Below this, a column of text may differ in every row by chance.
_ROWS_TO_TELL_IDS = 50
_NAMES_SHOWN = 12


def load_table(
    path: str | None,
    label: str | None = None,
    categories: Sequence[str] = (),
    ignore: Sequence[str] = (),
    encoding: str = "utf-8",
    skip_unreadable: bool = False,
    splits: str | None = None,
) -> Data:
    """Classification of rows. `info` has the widths `numbers` and `categories`, and `ids`.

    `numbers` are standardised by the training rows. A missing one is 0, and each column that lacks
    any gets a further one that says where. `categories` are indices into one table of `ids` rows,
    in which each column has a row for the values that training never saw.

    Args:
        path: A CSV or Parquet file, or a folder of them whose names tell the splits.
        label: The column of the class, by default the last.
        categories: Columns to take as categories although they hold numbers.
        ignore: Columns to leave out.
        encoding: That of files that are not UTF-8.
        skip_unreadable: Leave out and count bad rows, instead of refusing the data.
        splits: Settles what names mean, as in `extra:validation,old:skip` or `ignore_names`.
    """
    found = find_files(path, cells.WANTED, cells.is_table, splits)
    unreadable, notes = Unreadable("rows", skip_unreadable), list(found.notes)
    tables = {k: cells.read_tables(x, encoding, unreadable, notes) for k, x in found.files.items()}
    first = tables["train"]
    label = cells.column_called(first.columns[-1] if label is None else label, first)
    if "test" in tables and label not in tables["test"]:
        notes.append(f"The test split is not read, since it has no column {label!r}.")
        del tables["test"]
    for each in tables.values():
        cells.check_same_columns(each, first)
    table = pd.concat(tables.values())
    split_of = np.repeat(list(tables), list(map(len, tables.values()))).astype(object)
    numeric, categorical = _kinds(table, label, categories, ignore, notes)

    numbers, sound = np.zeros((len(table), len(numeric))), ~is_missing(table[label]).to_numpy()
    causes = dict.fromkeys(np.flatnonzero(~sound), f"has no {label!r}")
    for at, name in enumerate(numeric):
        numbers[:, at], wrong = as_numbers(table[name])
        for row in np.flatnonzero(wrong):
            causes[row] = f"has {table[name].iloc[row]!r} in {name!r}, a column of numbers"
    for row, cause in sorted(causes.items()):
        unreadable.add(table.index[row], cause)
        sound[row] = False
    table, numbers, split_of = table[sound], numbers[sound], split_of[sound]
    if len(rows := np.flatnonzero(split_of == "train")) < 2:
        raise InputError(f"{path} has fewer than two rows to train on. Add rows.")
    if "validation" not in tables:
        split_of[rows[held := hold_out(len(rows))[1]]] = "validation"
        notes.append(hold_out_note(len(held), len(rows), "rows"))

    train, (labels, classes) = split_of == "train", _classes(table[label])
    indices, ids = _indices(table[categorical], train)
    examples = {"numbers": _standardized(numbers, train), "categories": indices, "label": labels}
    by_split: dict[str, Batch] = {
        split: {name: x[split_of == split] for name, x in examples.items()}
        for split in dict.fromkeys(["train", "validation", *tables])
    }
    return Data(
        **by_split,  # type: ignore[arg-type]
        classes=classes,
        info={"numbers": examples["numbers"].shape[1], "categories": len(categorical), "ids": ids},
        notes=(*dict.fromkeys(notes), *unreadable.notes),
        sources={split: x for split, x in found.sources.items() if split in tables},
    )


def _kinds(
    table: pd.DataFrame, label: str, forced: Sequence[str], ignore: Sequence[str], notes: list[str]
) -> tuple[list[str], list[str]]:
    """The columns of numbers, and those of categories."""
    forced, ignore = ([cells.column_called(x, table) for x in xs] for xs in (forced, ignore))
    names = [x for x in table.columns if x != label and x not in ignore]
    numeric = [x for x in names if x not in forced and holds_numbers(table[x])]
    others = [x for x in names if x not in numeric]
    ids = [x for x in others if len(table) >= _ROWS_TO_TELL_IDS and table[x].is_unique]
    categorical = [x for x in others if x not in ids]
    if not numeric and not categorical:
        raise InputError(f"The table has no column to learn {label!r} from. Check its delimiter.")
    shown = (listed(x, _NAMES_SHOWN) or "none" for x in (numeric, categorical))
    notes.append("Label: {}. Numbers: {}. Categories: {}.".format(label, *shown))
    notes += not_read("Columns whose text differs in every row", ids)
    return numeric, categorical


def _classes(column: pd.Series) -> tuple[np.ndarray, tuple[str, ...]]:
    """Numbers are sorted by their value, and 1 is 1.0."""
    numbers = pd.to_numeric(column.str.replace(",", "."), errors="coerce")
    labels, classes = pd.factorize(column if numbers.isna().any() else numbers, sort=True)
    if not 1 < len(classes) <= MAX_CLASSES or (numbers.dropna() % 1).any():
        raise InputError(
            f"The column {column.name!r} has {len(classes):,} value(s), such as {classes[0]}, so "
            f"it holds no classes: those are 2 to {MAX_CLASSES:,} names or whole numbers. Name "
            "the right column with --set label=NAME."
        )
    spelt: dict[str, str] = {}
    for name in map(str, classes):
        if (other := spelt.setdefault(name.casefold().rstrip("."), name)) != name:
            raise InputError(f"{column.name!r} has both {other!r} and {name!r}. Spell them alike.")
    names = [x if isinstance(x, str) else str(int(x)) for x in classes]
    return labels.astype(np.int32), tuple(names)


def _standardized(numbers: np.ndarray, train: np.ndarray) -> np.ndarray:
    masked = np.ma.masked_invalid(numbers)
    mean, deviation = masked[train].mean(axis=0), masked[train].std(axis=0).filled(1)
    values = ((masked - mean) / np.where(deviation > 0, deviation, 1)).filled(0)
    missing = np.isnan(numbers)
    # A model's first layer needs at least one input.
    blank = np.zeros((len(numbers), 0 if numbers.shape[1] else 1))
    return np.hstack([values, missing[:, missing[train].any(axis=0)], blank], dtype=np.float32)


def _indices(columns: pd.DataFrame, train: np.ndarray) -> tuple[np.ndarray, int]:
    indices, ids = np.zeros(columns.shape, np.int32), 0
    for at, (_, column) in enumerate(columns.items()):
        column = column.mask(is_missing(column), "")
        seen = pd.Index(sorted(set(column[train])))
        indices[:, at] = ids + 1 + seen.get_indexer(column)
        ids += 1 + len(seen)
    return indices, max(ids, 1)
