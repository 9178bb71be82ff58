"""Attacked cells, put back into the DataFrame or array that they came from."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from pandas.api import types
from pandas.api.extensions import ExtensionArray
from sklearn.utils import check_array
from torch import Tensor

from sparring.core.batches import Batch
from sparring.core.errors import require
from sparring.files.reading import Note, Reading
from sparring_tabular.data.number_formats import typed
from sparring_tabular.schema import NONE, Categorical, Schema

NUMBERS = ("integer", "floating", "mixed-integer-float")  # As pandas infers them.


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
        self.frame = frame
        self.schema = schema
        self.given = frame if given is None else given
        self.cells = schema.read(frame, note) | {"row": torch.arange(len(frame))}
        self.names = [schema.locate(name, frame) for name in schema.used]
        self.others = list(frame.columns.difference(self.names, sort=False))
        self.arrays = {name: cells.array for name, cells in frame.items()}
        # A frame of real numbers alone is written as one array, which is many times faster than column by column.
        self.block = frame.to_numpy() if {*map(str, frame.dtypes)} == {"float64"} and not schema.categorical else None
        self.places = frame.columns.get_indexer(self.names)
        self.categories = []
        for block in schema.categorical:
            columns = [each[schema.locate(block.name, each)] for each in (frame, reference) if each is not None]
            values = _category_values(columns, block)
            blank = _blank_of(columns, block)
            # In this order, so that the codes UNSEEN and MISSING index it.
            self.categories.append([*values, new_category(values, blank), blank])

    def __call__(self, rows: np.ndarray, numbers: np.ndarray, codes: np.ndarray) -> pd.DataFrame:
        changed = (numbers != self.cells["numbers"].numpy()[rows]) & ~np.isnan(numbers)
        if self.block is not None:
            block = self.block[rows]
            row, column = np.nonzero(changed)
            block[row, self.places[column]] = numbers[row, column]
            return pd.DataFrame(block, columns=self.frame.columns, copy=False)
        columns = {name: cells.take(rows) for name, cells in self.arrays.items()}
        for at in np.flatnonzero(changed.any(0)):
            columns[self.names[at]] = _with_numbers(columns[self.names[at]], changed[:, at], numbers[:, at])
        changed = codes != self.cells["codes"].numpy()[rows]
        for at in np.flatnonzero(changed.any(0)):
            used, which = np.unique(codes[changed[:, at], at], return_inverse=True)
            name = self.names[numbers.shape[1] + at]
            values = [self.categories[at][code] for code in used]
            columns[name] = with_categories(columns[name], changed[:, at], values, which)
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
        before = self.of(batch)
        after = pd.DataFrame(raw)
        require(after.shape == before.shape, f"The attack gave shape {after.shape} for rows of shape {before.shape}.")
        named = isinstance(raw, pd.DataFrame) and {*map(str, raw.columns)} == {*before.columns}
        after = after.rename(columns=str) if named else after.set_axis(before.columns, axis=1)
        cells = self.schema.read(after, lambda text: None)
        after = after.reset_index(drop=True)
        kept = (after[self.others].astype(str).fillna("") == before[self.others].astype(str).fillna("")).all(axis=1)
        cells["row"] = torch.where(torch.tensor(kept.to_numpy(bool)), batch.inputs["row"].cpu(), -1)
        return {name: part.to(batch.labels.device) for name, part in cells.items()}


def _with_numbers(cells: ExtensionArray, changed: np.ndarray, numbers: np.ndarray) -> ExtensionArray:
    dtype = getattr(cells.dtype, "numpy_dtype", cells.dtype)
    values = numbers[changed]
    if isinstance(dtype, np.dtype) and dtype.kind in "iu" and not _whole_within(values, dtype):
        return pd.array(np.where(changed, numbers, cells.to_numpy(float, na_value=np.nan)), dtype=np.float64)
    cells[changed] = values.astype(dtype) if isinstance(dtype, np.dtype) else values
    return cells


def with_categories(cells: ExtensionArray, changed: np.ndarray, values: list[Any], which: np.ndarray) -> ExtensionArray:
    """The changed cells become `values[which]`."""
    column = _holding(pd.Series(cells, dtype=cells.dtype), values)
    new = pd.Series(values, dtype=object).astype(column.dtype)
    positions = np.arange(len(column))
    positions[changed] = len(column) + which
    return pd.concat([column, new]).array.take(positions)


def _holding(column: pd.Series, values: list[Any]) -> pd.Series:
    """The column, in a dtype that has room for these values."""
    dtype = column.dtype
    filled = [value for value in values if not pd.isna(value)]
    if isinstance(dtype, pd.CategoricalDtype):
        return column.cat.add_categories([value for value in filled if value not in dtype.categories])
    if dtype.kind in "biuf" and any(isinstance(value, str) for value in filled):
        return column.astype(object)
    if dtype.kind in "iu" and not _whole_within(values, getattr(dtype, "numpy_dtype", dtype)):
        return column.astype("float64")
    if dtype.kind == "b" and len(filled) < len(values):
        return column.astype("boolean")
    return column


def _blank_of(columns: list[pd.Series], block: Categorical) -> float | None:
    """scikit-learn's encoders tell None from NaN, so a blank is written as the model or the last column has it."""
    if block.blank_is_none or NONE in block.categories:
        return None if block.blank_is_none else np.nan
    blanks = [cells[cells.isna()].iloc[0] for cells in columns if cells.hasnans]
    return None if blanks and blanks[-1] is None else np.nan


def new_category(values: list[Any], blank: float | None) -> Any:
    """One that nobody has seen. True and false leave room for none, so there it is a blank."""
    kind = types.infer_dtype(values)
    if kind in NUMBERS:
        return max(values) + 1
    return blank if kind == "boolean" else "(new category)"


def _category_values(columns: list[pd.Series], block: Categorical) -> list[Any]:
    """Each category as these columns write it: by an example, best from the first; or else by their type."""
    known = pd.Series([value for cells in columns[::-1] for value in cells.value_counts().index[::-1]], dtype=object)
    examples = dict(zip(block.codes(known).tolist(), known, strict=True))
    kind = types.infer_dtype(known)

    def value(name: str) -> Any:
        if name == NONE:
            return None
        if kind == "boolean":
            return name.casefold() in ("true", "1")
        number = pd.to_numeric(name, errors="coerce") if kind in (*NUMBERS, "empty") else np.nan
        return name if pd.isna(number) else number

    return [examples[code] if code in examples else value(name) for code, name in enumerate(block.categories)]


def _whole_within(values: ArrayLike, dtype: np.dtype) -> bool:
    numbers = np.array(values, dtype=float)
    limits = np.iinfo(dtype)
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


def numbers_as_trained(
    frame: pd.DataFrame, schema: Schema, note: Note, decimal: str | None = None, reading: Reading | None = None
) -> pd.DataFrame:
    """For a model that Sparring trained: text such as 11% or $1,200 in its numeric columns, read as in training."""
    marks = {schema.locate(column.name, frame): column.decimal for column in schema.numeric}
    written = [name for name in marks if types.infer_dtype(frame[name]) in ("string", "mixed", "mixed-integer")]
    if not written:
        return frame
    trained = {name: mark for name, mark in marks.items() if mark}
    others = frame.columns.difference(written)
    return typed(frame, decimal, note, text=others, numeric=written, reading=reading, trained=trained)


def single_precision(frame: pd.DataFrame, schema: Schema) -> frozenset[str]:
    """The numeric columns that the frame holds as float32."""
    dtypes = {column.name: frame[schema.locate(column.name, frame)].dtype for column in schema.numeric}
    return frozenset(name for name, dtype in dtypes.items() if getattr(dtype, "numpy_dtype", dtype) == np.float32)
