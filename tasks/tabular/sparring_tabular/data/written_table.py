"""A table's cells as its file has them, before anything is decided about what they mean."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas._libs.parsers import STR_NA_VALUES
from pandas.api import types

from sparring.files.cells import TEXT, read_cells
from sparring.files.layout import FileLayout
from sparring.files.reading import Note, Reading
from sparring.files.spacing import without_layout
from sparring_tabular.data.number_formats import typed
from sparring_tabular.schema import spellings

PLAIN_NUMBER = r"\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\s*"
BOOLEANS = {"True": True, "TRUE": True, "true": True, "False": False, "FALSE": False, "false": False}  # As in pandas.


class Kind(Enum):
    """What a column is handed over as."""

    TEXT = auto()
    BOOLEANS = auto()
    NUMBERS = auto()
    REALS = auto()  # Numbers that stay floats, though each is written as 3.0 is.
    AS_STORED = auto()  # In the type that the file itself gives it, such as Parquet's dates.


@dataclass(frozen=True)
class WrittenTable:
    """The cells of one file.

    Attributes:
        cells: without the spaces that are part of the file's layout, and with all others.
        spaced: the same with every space, if the layout has any.
        is_all_text: the file has no types and no blank of its own, as CSV has none.
    """

    cells: pd.DataFrame
    spaced: pd.DataFrame | None = None
    is_all_text: bool = False
    decimal: str | None = None
    reading: Reading = field(default_factory=Reading)

    @classmethod
    def read(cls, path: Path, layout: FileLayout, note: Note, expected: Collection[str] = ()) -> Self:
        reading = Reading(trimmed=False)
        written = read_cells(path, layout, note, list(expected), reading).rename(columns=str)
        is_all_text = reading.header is not None
        cells = without_layout(written, reading.separator or ",") if is_all_text else written
        return cls(cells, None if cells is written else written, is_all_text, layout.decimal, reading)

    def part(self, rows: pd.Index, columns: Mapping[str, str]) -> Self:
        """Those rows and columns, the latter under new names."""

        def cut(frame: pd.DataFrame) -> pd.DataFrame:
            return frame.loc[rows, list(columns)].set_axis(list(columns.values()), axis=1)

        return replace(self, cells=cut(self.cells), spaced=None if self.spaced is None else cut(self.spaced))

    def holds_text(self, name: str) -> bool:
        return types.infer_dtype(self.cells[name]) in ("string", "mixed", "mixed-integer")

    def filled(self, name: str) -> pd.Series:
        """A column of text, without the cells that pandas takes for blanks."""
        cells = self.cells[name].dropna().astype(TEXT)
        return cells[~cells.isin(STR_NA_VALUES)] if self.is_all_text else cells

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """What pandas makes of each column of text."""
        return {name: _kind_of(self.filled(name)) for name in self.cells if self.holds_text(name)}

    def as_pandas_reads(self, name: str) -> pd.Series:
        kind = self.kinds.get(name)
        if kind is Kind.NUMBERS:
            numbers = self.filled(name).str.strip().str.removeprefix("+").astype("float64[pyarrow]").astype(float)
            numbers = numbers.reindex(self.cells.index)
            return numbers.astype(int) if (numbers % 1 == 0).all() and numbers.abs().max() < 2**53 else numbers
        if kind is Kind.BOOLEANS:
            return self.booleans(name)
        return self.text(name) if kind is Kind.TEXT else self.cells[name]

    def text(self, name: str, categories: Collection[object] = ()) -> pd.Series:
        """With a blank wherever pandas reads one, unless the cell is one of a model's `categories`."""
        cells = self.cells[name]
        if not self.holds_text(name):
            return spellings(cells).where(cells.notna())
        if not self.is_all_text:
            return cells
        is_blank = cells.isin(STR_NA_VALUES - {*categories})
        return pd.Series(np.where(is_blank, np.nan, cells.to_numpy(object)), cells.index, name=name)

    def booleans(self, name: str) -> pd.Series:
        """Any other word stays as it is."""
        cells = self.text(name)
        return cells.astype(object).map(lambda cell: BOOLEANS.get(cell, cell)).infer_objects()

    def numbers(self, names: Collection[str], note: Note, *, required: Collection[str] = ()) -> pd.DataFrame:
        """Those columns, as numbers wherever they hold some. It is an error if a `required` one does not."""
        trimmed = pd.DataFrame({name: self.cells[name].astype(TEXT).str.strip() for name in names}, self.cells.index)
        for name in required:  # What pandas takes for a blank is one, and its other cells must be numbers.
            trimmed[name] = trimmed[name].mask(trimmed[name].isin(STR_NA_VALUES), "")
        return typed(trimmed, self.decimal, note, numeric=required, reading=replace(self.reading, columns={}))


def matches(filled: pd.Series, pattern: str) -> np.ndarray:
    """By Arrow, which is many times faster than pandas' own methods are with a regular expression."""
    return np.asarray(pc.match_substring_regex(pa.array(filled), pattern))


def _kind_of(filled: pd.Series) -> Kind:
    if matches(filled, f"^{PLAIN_NUMBER}$").all():
        return Kind.NUMBERS
    return Kind.BOOLEANS if filled.isin(list(BOOLEANS)).all() else Kind.TEXT
