"""The columns that say how much a row matters: its money, for the figures, and its weight, for training."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import _check_sample_weight

from sparring.core.errors import UsageError, first_line, require
from sparring.files.names import find_column
from sparring.files.reading import Note
from sparring_tabular.data.written_table import WrittenTable
from sparring_tabular.schema import numbers_in


def amounts_in(table: WrittenTable, column: str | None, note: Note) -> np.ndarray | None:
    """The size of each row's amount, as it is before any attack."""
    if column is None:
        return None
    amounts = _numbers(table, column, "value column", note)
    blank = np.isnan(amounts)
    require(not blank.all(), f"The value column {column!r} is empty.")
    if blank.any():
        note(f"{blank.sum():,} row(s) have no {column!r}, and count as 0 in the figures in money.")
    if (negative := amounts < 0).any():
        note(f"{negative.sum():,} row(s) have a negative {column!r}, and count by its size in the figures in money.")
    return np.nan_to_num(np.abs(amounts))


def check_value_column(column: str | None, classes: Sequence[str]) -> None:
    require(
        column is None or len(classes) == 2,
        f"--value-column sums the money of one class of two, and here there are {len(classes)} classes. Drop it.",
    )


def weights_in(table: WrittenTable, column: str | None, note: Note) -> np.ndarray | None:
    if column is None:
        return None
    weights = _numbers(table, column, "weight column", note)
    if len(bad := np.flatnonzero(~(weights >= 0))):
        raise UsageError(
            f"Row {table.cells.index[bad[0]]} of the weight column {column!r} is blank or negative. Give every row a "
            "weight of 0 or more."
        )
    require(weights.any(), f"The weight column {column!r} is 0 in every row, which leaves nothing to train on.")
    return weights


def sample_weights(sample_weight: ArrayLike | None, frame: pd.DataFrame) -> np.ndarray | None:
    """scikit-learn's argument of that name, for these rows."""
    if sample_weight is None:
        return None
    try:
        return _check_sample_weight(sample_weight, frame, dtype=np.float64, ensure_non_negative=True)
    except ValueError as error:
        raise UsageError(f"sample_weight needs a number, 0 or more, for each row. {first_line(error)}") from error


def _numbers(table: WrittenTable, column: str, role: str, note: Note) -> np.ndarray:
    name = find_column(column, table.cells.columns, role)
    cells = table.numbers([name], note, required=[name])[name] if table.holds_text(name) else table.cells[name]
    return numbers_in(name, cells)
