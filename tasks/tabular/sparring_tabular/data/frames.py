"""Attacked cells, put back into the DataFrame or array that they came from."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api import types
from sklearn.utils import check_array
from torch import Tensor

from sparring.core.batches import Batch
from sparring.core.errors import require
from sparring.files.labels import label_names
from sparring.files.names import folded
from sparring.files.reading import Note
from sparring_tabular.schema import Schema


class FrameWriter:
    """Makes frames from changed cells, with the columns and dtypes of the frame that the cells were read from.

    A batch names its rows of that frame under `row`. Only the cells that changed are replaced. A column keeps its dtype
    unless that cannot hold a new cell, such as a fraction or a blank among integers.

    Args:
        given: the table as the user gave it, which `frame` is with its columns named as text.
        reference: further rows, which show how categories are written.
    """

    def __init__(
        self, frame: pd.DataFrame, schema: Schema, note: Note, given: Any = None, reference: pd.DataFrame | None = None
    ) -> None:
        self.frame, self.schema, self.given = frame, schema, frame if given is None else given
        self.cells = schema.read(frame, note) | {"row": torch.arange(len(frame))}
        self.names = [schema.locate(name, frame) for name in schema.used]
        self.others = [name for name in frame.columns if name not in {*self.names}]
        self.arrays = {name: cells.array for name, cells in frame.items()}
        # A frame of real numbers alone is written as one array, which is many times faster than column by column.
        self.block = frame.to_numpy() if {*map(str, frame.dtypes)} == {"float64"} and not schema.categorical else None
        self.places = frame.columns.get_indexer(self.names)
        self.categories = []
        for block in schema.categorical:
            columns = [each[schema.locate(block.name, each)] for each in (frame, reference) if each is not None]
            values = _category_values(columns, block.categories)
            self.categories.append([*values, _new_category(values), None])  # So that the codes -2 and -1 index it.

    def __call__(self, rows: np.ndarray, numbers: np.ndarray, codes: np.ndarray) -> pd.DataFrame:
        changed = (numbers != self.cells["numbers"].numpy()[rows]) & ~np.isnan(numbers)
        if self.block is not None:
            block, (row, column) = self.block[rows], np.nonzero(changed)
            block[row, self.places[column]] = numbers[row, column]
            return pd.DataFrame(block, columns=self.frame.columns, copy=False)
        columns, count = {name: cells.take(rows) for name, cells in self.arrays.items()}, numbers.shape[1]
        for at in np.flatnonzero(changed.any(0)):
            columns[self.names[at]] = _with_numbers(columns[self.names[at]], changed[:, at], numbers[:, at])
        changed = codes != self.cells["codes"].numpy()[rows]
        for at in np.flatnonzero(changed.any(0)):
            used, which = np.unique(codes[changed[:, at], at], return_inverse=True)
            name, values = self.names[count + at], [self.categories[at][code] for code in used]
            columns[name] = _with_categories(columns[name], changed[:, at], values, which)
        return pd.DataFrame(
            {name: pd.Series(cells, dtype=cells.dtype, copy=False) for name, cells in columns.items()}, copy=False
        )

    def of(self, batch: Batch) -> pd.DataFrame:
        return self(*(batch.inputs[name].cpu().numpy() for name in ("row", "numbers", "codes")))

    def as_given(self, batch: Batch) -> Any:
        """With the user's own index and names, or as an array if they gave one."""
        frame = self.of(batch)
        if not isinstance(self.given, pd.DataFrame):
            return frame.to_numpy()
        return frame.set_axis(self.given.columns, axis=1).set_axis(self.given.index[batch.inputs["row"].cpu().numpy()])

    def read(self, raw: Any, batch: Batch) -> dict[str, Tensor]:
        """The cells of changed rows. `row` is -1 where they changed what cannot be expressed in cells."""
        before, after = self.of(batch), pd.DataFrame(raw)
        require(after.shape == before.shape, f"The attack gave shape {after.shape} for rows of shape {before.shape}.")
        named = isinstance(raw, pd.DataFrame) and {*map(str, raw.columns)} == {*before.columns}
        after = after.rename(columns=str) if named else after.set_axis(before.columns, axis=1)
        after, cells = after.reset_index(drop=True), self.schema.read(after, lambda text: None)
        kept = (after[self.others].astype(str).fillna("") == before[self.others].astype(str).fillna("")).all(axis=1)
        cells["row"] = torch.where(torch.tensor(kept.to_numpy(bool)), batch.inputs["row"].cpu(), -1)
        return {name: part.to(batch.labels.device) for name, part in cells.items()}


def _with_numbers(cells: Any, changed: np.ndarray, numbers: np.ndarray) -> Any:
    dtype, values = getattr(cells.dtype, "numpy_dtype", cells.dtype), numbers[changed]
    if isinstance(dtype, np.dtype) and dtype.kind in "iu" and not _whole_within(values, dtype):
        return pd.array(numbers, dtype=np.float64)
    cells[changed] = values.astype(dtype) if isinstance(dtype, np.dtype) else values
    return cells


def _with_categories(cells: Any, changed: np.ndarray, values: list[Any], which: np.ndarray) -> Any:
    column, blank = pd.Series(cells, dtype=cells.dtype), any(value is None for value in values)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.add_categories([v for v in values if v is not None and v not in column.cat.categories])
    elif column.dtype.kind in "iu" and not _whole_within(values, getattr(column.dtype, "numpy_dtype", column.dtype)):
        column = column.astype("float64")
    elif column.dtype.kind == "b" and blank:
        column = column.astype("boolean")
    new = pd.Series([np.nan if value is None else value for value in values], dtype=object).astype(column.dtype)
    positions = np.arange(len(column))
    positions[changed] = len(column) + which
    return pd.concat([column, new]).array.take(positions)


def _new_category(values: list[Any]) -> Any:
    """One that nobody has seen. True and false leave room for none, so there it is a blank."""
    kind = types.infer_dtype(values)
    return max(values) + 1 if kind in ("integer", "floating") else None if kind == "boolean" else "(new category)"


def _category_values(columns: list[pd.Series], categories: list[str]) -> list[Any]:
    """Each category as these columns write it: by an example, best from the first; or else by their type."""
    known = pd.Series([value for cells in columns[::-1] for value in cells.value_counts().index[::-1]], dtype=object)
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


def has_names(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)


def as_frame(X: Any) -> pd.DataFrame:
    """With its columns named as text."""
    if not isinstance(X, pd.DataFrame):
        X = pd.DataFrame(check_array(X, dtype="numeric", ensure_all_finite="allow-nan"))
    require(len(X) > 0, "X has no rows.")
    frame = X.rename(columns=str)
    require(
        frame.columns.is_unique, f"X has two columns named {frame.columns[frame.columns.duplicated()][:1].tolist()}."
    )
    return frame


def single_precision(frame: pd.DataFrame, schema: Schema) -> frozenset[str]:
    """The numeric columns that the frame holds as float32."""
    dtypes = {column.name: frame[schema.locate(column.name, frame)].dtype for column in schema.numeric}
    return frozenset(name for name, dtype in dtypes.items() if getattr(dtype, "numpy_dtype", dtype) == np.float32)
