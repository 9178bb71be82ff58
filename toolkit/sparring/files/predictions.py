"""Predictions as a table, and tables as CSV files that are safe to open in a spreadsheet."""

import re

import numpy as np
import pandas as pd

from sparring.core.decision import Decision

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def prediction_table(probabilities: np.ndarray, decision: Decision) -> pd.DataFrame:
    classes = decision.classes
    table = pd.DataFrame(probabilities.astype(float).round(6), columns=[f"probability_{name}" for name in classes])
    table.insert(0, "prediction", [classes[label] for label in decision.labels(probabilities)])
    return table


def _inert(cell: object) -> object:
    """A leading apostrophe makes a spreadsheet show the text, where it would otherwise run it."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell


def csv_content(table: pd.DataFrame) -> bytes:
    safe = table.apply(lambda cells: cells if pd.api.types.is_numeric_dtype(cells) else cells.map(_inert))
    return safe.rename(columns=_inert).to_csv(index=False).encode(errors="backslashreplace")
