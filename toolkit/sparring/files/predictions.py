"""Predictions as a table, and tables as CSV files that are safe to open in a spreadsheet."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def decisions(probabilities: np.ndarray, threshold: float | None, positive: int) -> np.ndarray:
    """Class numbers: the likeliest, or by the positive class's threshold."""
    if threshold is None:
        return probabilities.argmax(1)
    return np.where(probabilities[:, positive].astype(float) > threshold, positive, 1 - positive)


def prediction_table(
    probabilities: np.ndarray, classes: Sequence[object], threshold: float | None = None, positive: int = 1
) -> pd.DataFrame:
    table = pd.DataFrame(probabilities.astype(float).round(6), columns=[f"probability_{name}" for name in classes])
    table.insert(0, "prediction", [classes[best] for best in decisions(probabilities, threshold, positive)])
    return table


def _inert(cell: object) -> object:
    """A leading apostrophe makes a spreadsheet show the text, where it would otherwise run it."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell


def csv_content(table: pd.DataFrame) -> bytes:
    safe = table.apply(lambda cells: cells if pd.api.types.is_numeric_dtype(cells) else cells.map(_inert))
    return safe.rename(columns=_inert).to_csv(index=False).encode(errors="backslashreplace")
