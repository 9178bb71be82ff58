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
    """A copy with the cells that changed, and only those, replaced. Its columns are named as text."""
    result = frame.copy()

    def put(name: str, changed: np.ndarray, values: Any) -> None:
        cells = result[name].copy()
        if isinstance(cells.dtype, pd.CategoricalDtype):
            cells = cells.cat.add_categories(
                [value for value in dict.fromkeys(values) if value not in cells.cat.categories]
            )
        cells.iloc[np.flatnonzero(changed)] = pd.Series(values).astype(cells.dtype).array
        result[name] = cells

    for at, column in enumerate(schema.numeric):
        if (changed := ((numbers[:, at] - before["numbers"][:, at]).abs() > 0).numpy()).any():
            put(schema.locate(column.name, frame), changed, numbers[:, at].numpy()[changed])
    for at, block in enumerate(schema.categorical):
        if (changed := (codes[:, at] != before["codes"][:, at]).numpy()).any():
            name = schema.locate(block.name, frame)
            values = _category_values(frame[name], block.categories)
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


def limits_of(frame: pd.DataFrame, schema: Schema) -> tuple[dict[str, tuple[int, int]], frozenset[str]]:
    """What the frame's dtypes can hold: the range of each integer column, and the columns of float32."""
    whole, single = {}, set()
    for column in schema.numeric:
        dtype = frame[schema.locate(column.name, frame)].dtype
        dtype = getattr(dtype, "numpy_dtype", dtype)
        if dtype.kind in "iu":
            whole[column.name] = (np.iinfo(dtype).min, np.iinfo(dtype).max)
        elif dtype == np.float32:
            single.add(column.name)
    return whole, frozenset(single)
