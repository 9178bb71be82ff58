"""Predictions as a table, and tables as CSV files that are safe to open in a spreadsheet."""

import numpy as np
import pandas as pd

from sparring.core.decision import Decision
from sparring.core.spreadsheets import inert


def prediction_table(probabilities: np.ndarray, decision: Decision) -> pd.DataFrame:
    classes = decision.classes
    table = pd.DataFrame(probabilities.astype(float).round(6), columns=[f"probability_{name}" for name in classes])
    table.insert(0, "prediction", [classes[label] for label in decision.labels(probabilities)])
    return table


def csv_content(table: pd.DataFrame) -> bytes:
    safe = table.apply(lambda cells: cells if pd.api.types.is_numeric_dtype(cells) else cells.map(inert))
    return safe.rename(columns=inert).to_csv(index=False).encode(errors="backslashreplace")
