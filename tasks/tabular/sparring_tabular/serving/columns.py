"""A frame of raw rows, as the model that was measured takes them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from sparring.core.errors import require
from sparring.files.names import find_column, folded
from sparring.files.spelling import label_names, spellings


@dataclass(frozen=True)
class Column:
    """One that the model takes.

    Attributes:
        name: in the table; `model_name` is the model's own for it.
        kind: a column of the kind "other" is passed on as it comes.
        categories: those of pandas' category dtype, if the model needs that. Any other cell is a blank to it.
        any_spelling: case and spacing do not tell its categories apart, as in a model that Sparring trained.
        decimal: the mark that its numbers had in training, if they were written as text.
    """

    name: str
    model_name: str
    kind: Literal["number", "text", "other"]
    categories: Sequence[Any] | None = None
    any_spelling: bool = False
    decimal: str = ""

    @classmethod
    def like(cls, name: str, cells: pd.Series) -> Self:
        """From the cells that a model was given."""
        has_categories = isinstance(cells.dtype, pd.CategoricalDtype)
        values = cells.cat.categories if has_categories else cells
        kinds = {"string": "text", "integer": "number", "floating": "number"}
        kind: Any = kinds.get(pd.api.types.infer_dtype(values), "other")
        return cls(name, str(cells.name), kind, values.tolist() if has_categories else None)

    def of(self, cells: pd.Series) -> pd.Series:
        if isinstance(cells.dtype, pd.CategoricalDtype):
            cells = cells.astype(object).infer_objects()
        if self.any_spelling:
            known = {folded(name): name for name in self.categories or ()}
            cells = label_names(cells).map(lambda name: known.get(folded(name)))
        elif self.kind == "number":
            cells = self._numbers(cells)
        elif self.kind == "text" and pd.api.types.infer_dtype(cells) != "string":
            cells = spellings(cells).where(cells.notna())
        if self.categories is None:
            return cells
        return cells.astype(object).where(cells.isin(self.categories)).astype(pd.CategoricalDtype(self.categories))

    def _numbers(self, cells: pd.Series) -> pd.Series:
        """Text such as 4% or $1,200 is read as it was in measuring."""
        if cells.dtype.kind in "biuf":
            return cells
        if pd.api.types.infer_dtype(cells) not in ("string", "mixed", "mixed-integer"):
            return cells.astype(float)
        from sparring_tabular.data.number_formats import typed

        marks = {self.name: self.decimal} if self.decimal else {}
        written = cells.astype("string").str.strip().to_frame(self.name)
        return typed(written, None, lambda note: None, numeric=[self.name], trained=marks)[self.name]


@dataclass(frozen=True)
class Columns:
    """All that the model takes, in its order. With `as_array`, it gets an array and not a frame."""

    columns: Sequence[Column]
    as_array: bool = False

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls([Column(**column) for column in stored["columns"]], stored["as_array"])

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def of(self, raw: Any) -> Any:
        """A frame's columns go by name, and it may have more. Those of an array go by position."""
        frame = pd.DataFrame(raw)
        is_named = any(isinstance(name, str) for name in frame.columns)
        if not is_named and not {*self.names} <= {*map(str, frame.columns)}:
            require(
                frame.shape[1] == len(self.columns),
                f"The rows have {frame.shape[1]} columns, and the model takes {len(self.columns)}: {self.names}.",
            )
            frame = frame.set_axis(self.names, axis=1)
        frame = frame.rename(columns=str).reset_index(drop=True)
        given = {each.model_name: each.of(frame[find_column(each.name, frame.columns)]) for each in self.columns}
        return pd.DataFrame(given).to_numpy() if self.as_array else pd.DataFrame(given)


def both_classes(probabilities: Any) -> np.ndarray:
    """[rows, classes]. A bare booster gives only the second of two."""
    given = np.asarray(probabilities, float)
    return np.column_stack([1 - given, given]) if given.ndim == 1 else given
