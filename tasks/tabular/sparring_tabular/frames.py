"""Attacked cells, put back into the DataFrame or array that they came from."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from torch import Tensor

from sparring.files.labels import label_names
from sparring.files.names import folded
from sparring_tabular.schema import Schema


def with_cells(
    frame: pd.DataFrame, schema: Schema, before: dict[str, Tensor], numbers: Tensor, codes: Tensor
) -> pd.DataFrame:
    """A copy with the cells that changed, and only those, replaced. Its columns are named as text.

    A column keeps its dtype unless that cannot hold a new cell, such as a fraction or a blank among integers.
    """
    result = frame.copy()

    def put(name: str, changed: np.ndarray, values: Any) -> None:
        cells, kind = result[name].copy(), result[name].dtype.kind
        if isinstance(cells.dtype, pd.CategoricalDtype):
            new = [value for value in dict.fromkeys(values) if value is not None and value not in cells.cat.categories]
            cells = cells.cat.add_categories(new)
        elif kind in "iu" and not _whole_within(values, getattr(cells.dtype, "numpy_dtype", cells.dtype)):
            cells = cells.astype("float64")
        elif kind == "b" and any(value is None for value in values):
            cells = cells.astype("boolean")
        cells.iloc[np.flatnonzero(changed)] = pd.Series(values).astype(cells.dtype).array
        result[name] = cells

    for at, column in enumerate(schema.numeric):
        if (changed := ((numbers[:, at] - before["numbers"][:, at]).abs() > 0).numpy()).any():
            put(schema.locate(column.name, frame), changed, numbers[:, at].numpy()[changed])
    for at, block in enumerate(schema.categorical):
        if (changed := (codes[:, at] != before["codes"][:, at]).numpy()).any():
            name = schema.locate(block.name, frame)
            values = [*_category_values(frame[name], block.categories), None]  # The code -1 is a blank.
            put(name, changed, [values[code] for code in codes[:, at].numpy()[changed]])
    return result


def _category_values(cells: pd.Series, categories: list[str]) -> list[Any]:
    """Each category as this column writes it: by its own example if it has one, and otherwise by its type."""
    known = pd.Series(cells.cat.categories if isinstance(cells.dtype, pd.CategoricalDtype) else cells.dropna().unique())
    examples = dict(zip(label_names(known).map(folded), known, strict=True))
    kind = types.infer_dtype(known)

    def value(name: str) -> Any:
        if kind == "boolean":
            return name.casefold() == "true"
        return pd.to_numeric(name) if kind in ("integer", "floating") else name

    return [examples[folded(name)] if folded(name) in examples else value(name) for name in categories]


def _whole_within(values: Any, dtype: np.dtype) -> bool:
    numbers, limits = np.array(values, dtype=float), np.iinfo(dtype)
    return bool(((numbers % 1 == 0) & (numbers >= limits.min) & (numbers <= limits.max)).all())


def single_precision(frame: pd.DataFrame, schema: Schema) -> frozenset[str]:
    """The numeric columns that the frame holds as float32."""
    dtypes = {column.name: frame[schema.locate(column.name, frame)].dtype for column in schema.numeric}
    return frozenset(name for name, dtype in dtypes.items() if getattr(dtype, "numpy_dtype", dtype) == np.float32)
