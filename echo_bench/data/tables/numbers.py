"""Tells a column of numbers from one of categories, and reads it."""

import numpy as np
import pandas as pd

from echo_bench.errors import InputError

_MISSING = ("", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none")
# Such as 1 234, $5, 12% or (3.5). One such cell is named, where it would else make a category.
_LIKE_A_NUMBER = r"[-+\u2212(']?[$€£]? ?[-\u2212]?[.,]?\d[\d.,' ]*([eE][-+]?\d+)? ?[$€£%)]?"
_DECIMAL_COMMA = r"[-+]?\d*,\d+([eE][-+]?\d+)?"
_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"
_SHARE_OF_NUMBERS = 0.9


def is_missing(cells: pd.Series) -> pd.Series:
    return cells.str.lower().isin(_MISSING)


def holds_numbers(cells: pd.Series) -> bool:
    """Whether nearly all cells look like numbers, or all but one in a short column."""
    present = cells[~is_missing(cells)]
    like = sum(present.astype(object).str.fullmatch(_LIKE_A_NUMBER))
    return like > len(present) / 2 and like >= min(
        _SHARE_OF_NUMBERS * len(present), len(present) - 1
    )


def as_numbers(cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The values, with NaN where one is missing, and which cells hold something else."""
    commas = cells[cells.str.fullmatch(_DECIMAL_COMMA)]
    if len(commas) and not cells.str.contains(".", regex=False).any():
        if commas.str.fullmatch(_THOUSANDS).all():
            raise InputError(
                f"{commas.index[0]}, has {commas.iloc[0]} in the column {cells.name!r}. Its comma "
                "could mark thousands or decimals. Save numbers with a point, and no separators."
            )
        cells = cells.str.replace(",", ".")
    values = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    missing = is_missing(cells).to_numpy()
    return np.where(missing, np.nan, values), ~missing & ~np.isfinite(values)
