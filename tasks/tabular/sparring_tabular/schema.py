"""What the training rows say about each column, and how a row becomes the model's input.

The encoding is: standardised numbers, a flag for each numeric column that had gaps in training, then one-hot blocks.
"""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, TypedDict

import numpy as np
import pandas as pd
import torch
from pandas.api import types
from torch import Tensor

from sparring.core.errors import UsageError, require
from sparring.files.names import find_column, folded, simplified
from sparring.files.reading import Note
from sparring.files.spelling import label_names, spellings

MAX_COMBINATIONS = 10_000
IDENTIFIER = re.compile(r"(^|[\W_])(?i:id|uuid|index|row ?(no|number)?)$|[a-z]I[dD]$|^Unnamed: 0$")
NO_CATEGORY = ("", "?")
NONE = "(None)"  # The category of a None, in a column where a model tells it from NaN and both occur.
MISSING = -1  # The code of a cell with no category.
UNSEEN = -2  # The code of a category that is not in the schema.


@dataclass(frozen=True)
class Numeric:
    name: str
    mean: float
    std: float
    fill: float  # The median, which stands in for a missing cell.
    low: float
    high: float
    integer: bool
    gaps: bool
    unit: str = ""  # The sign that the training file wrote in its cells, such as € or %.
    decimal: str = ""  # The decimal mark that they showed.
    spread: float = 0.0  # The unit of ε, where other rows than the training rows give it.
    marker: float | None = None  # A number that the model takes for a blank.

    @classmethod
    def of(
        cls, name: str, cells: pd.Series, *, unit: str = "", decimal: str = "", marker: float | None = None
    ) -> "Numeric":
        values = numbers_in(name, cells, marker)
        present = values[~np.isnan(values)]
        gaps = len(present) < len(values)
        # A gap turns pandas' integers into floats, so whole floats beside gaps were integers.
        integer = bool(types.is_integer_dtype(cells) or (gaps and (present % 1 == 0).all()))
        low = float(present.min())
        high = float(present.max())
        return cls(
            name=name,
            mean=float(present.mean()),
            std=float(present.std()) if low < high else 1.0,
            fill=float(np.median(present)),
            low=low,
            high=high,
            integer=integer,
            gaps=gaps,
            unit=unit,
            decimal=decimal,
            marker=marker,
        )


@dataclass(frozen=True)
class Categorical:
    name: str
    categories: list[str]
    gaps: bool = False  # Whether the training or reference rows have a blank.
    verbatim: bool = False  # For a model that gets its cells as written: "web " is then neither "web" nor "Web".
    blank_is_none: bool = False  # The only blank that its model knows is None, which is not NaN to an encoder.

    def codes(self, cells: pd.Series) -> np.ndarray:
        """Each cell's place among the categories, or MISSING or UNSEEN."""
        if self.verbatim:
            places = pd.Index(self.categories, dtype=object).get_indexer(spellings(cells))
            codes = np.where(cells.isna(), MISSING, np.where(places < 0, UNSEEN, places))
            if NONE in self.categories:
                codes[np.array([cell is None for cell in cells], bool)] = self.categories.index(NONE)
            return codes
        found, names = pd.factorize(label_names(cells))
        known = dict.fromkeys(map(folded, NO_CATEGORY), MISSING)
        known |= {folded(name): code for code, name in enumerate(self.categories)}
        return np.array([known.get(folded(name), UNSEEN) for name in names], np.int64)[found]


class Combinations(TypedDict):
    """A group of tied columns, and the rows of cells that were seen in them."""

    columns: list[str]
    rows: list[list[float | None]]


@dataclass(frozen=True)
class Schema:
    numeric: list[Numeric]
    categorical: list[Categorical]
    columns: list[str]  # All of the training table's, in order, used or not.
    combinations: Sequence[Combinations] = ()

    @property
    def width(self) -> int:
        return sum(1 + column.gaps for column in self.numeric) + sum(len(c.categories) for c in self.categorical)

    @property
    def used(self) -> list[str]:
        return [column.name for column in self.numeric] + [column.name for column in self.categorical]

    def read(self, frame: pd.DataFrame, note: Note) -> dict[str, Tensor]:
        """`numbers`, float64 with NaN where missing, and `codes`, also MISSING or UNSEEN. Columns go by name."""
        numbers = np.empty((len(frame), len(self.numeric)))
        codes = np.empty((len(frame), len(self.categorical)), np.int64)
        gaps = {}
        unseen = {}
        for position, column in enumerate(self.numeric):
            name = self.locate(column.name, frame)
            values = numbers_in(column.name, frame[name], column.marker)
            _check_unit(column, frame.attrs.get("units", {}).get(name, ""), values)
            numbers[:, position] = values
            gaps[column.name] = int(np.isnan(values).sum())
        for position, block in enumerate(self.categorical):
            codes[:, position] = block.codes(frame[self.locate(block.name, frame)])
            gaps[block.name] = int((codes[:, position] == MISSING).sum())
            unseen[block.name] = int((codes[:, position] == UNSEEN).sum())
        for counts, what in (
            (gaps, "missing cell(s) are imputed or encoded as missing"),
            (unseen, "cell(s) hold a category not seen in training, and are encoded as missing"),
        ):
            if listed := [f"{name} {count:,}" for name, count in counts.items() if count]:
                note(f"{sum(counts.values()):,} {what}: {', '.join(listed[:10])}{', ...' * (len(listed) > 10)}.")
        return {"numbers": torch.from_numpy(numbers), "codes": torch.from_numpy(codes)}

    def with_combinations(self, groups: Sequence[Sequence[str]], frame: pd.DataFrame) -> "Schema":
        """Knowing which cells occur together in each group of columns. Categories are codes, and a gap is None."""
        if not groups:
            return self
        cells = self.read(frame, lambda text: None)
        table = pd.DataFrame(np.column_stack([cells["numbers"], cells["codes"]]), columns=self.used)
        found: list[Combinations] = []
        for group in groups:
            seen = table[list(group)].drop_duplicates()
            require(
                len(seen) <= MAX_COMBINATIONS,
                f"The tied columns {', '.join(group)} have {len(seen):,} combinations; the limit is "
                f"{MAX_COMBINATIONS:,}. For real numbers, use a relation or a derived column.",
            )
            found.append(
                {"columns": list(group), "rows": seen.astype(object).where(seen.notna(), None).to_numpy().tolist()}
            )
        return replace(self, combinations=found)

    def combinations_of(self, group: Sequence[str]) -> np.ndarray:
        """[combinations, columns], with infinity for a missing number."""
        rows = next((each["rows"] for each in self.combinations if each["columns"] == list(group)), None)
        require(
            rows is not None,
            f"The model was fitted without tying {', '.join(group)}, so their combinations are not known. Fit it "
            "again, or call evaluate_table with the training rows as reference.",
        )
        return np.nan_to_num(np.array(rows, float), nan=np.inf) + 0.0

    def within(self, reference: pd.DataFrame) -> "Schema":
        """This encoding, with the ranges, the standard deviations and the blanks of other rows as the attacker's."""
        numeric = []
        for own in self.numeric:
            cells = reference[self.locate(own.name, reference)]
            if cells.isna().all():
                numeric.append(own)
            else:
                seen = Numeric.of(own.name, cells)
                numeric.append(replace(own, low=seen.low, high=seen.high, spread=seen.std))
        categorical = [
            replace(own, gaps=bool((own.codes(reference[self.locate(own.name, reference)]) == MISSING).any()))
            for own in self.categorical
        ]
        return replace(self, numeric=numeric, categorical=categorical)

    def with_categories_of(self, reference: pd.DataFrame) -> "Schema":
        """With the further categories that these rows have."""
        categorical = []
        for own in self.categorical:
            cells = reference[self.locate(own.name, reference)]
            further = {folded(name): name for name in label_names(cells[own.codes(cells) == UNSEEN]).unique()}
            categorical.append(replace(own, categories=[*own.categories, *further.values()]))
        return replace(self, categorical=categorical)

    @staticmethod
    def locate(name: str, frame: pd.DataFrame) -> str:
        if name not in frame.columns and simplified(name) not in map(simplified, frame.columns):
            raise UsageError(
                f"The column {name!r} is missing. The table has: {', '.join(map(str, frame.columns[:40]))}."
            )
        return name if name in frame.columns else find_column(name, frame.columns)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Schema":
        numeric = [Numeric(**column) for column in saved["numeric"]]
        categorical = [Categorical(**column) for column in saved["categorical"]]
        return cls(numeric, categorical, saved["columns"], saved["combinations"])


def holds_numbers(cells: pd.Series) -> bool:
    if cells.dtype == object:  # Decimals from a database, or numbers beside None.
        return types.infer_dtype(cells) in ("integer", "floating", "mixed-integer-float", "decimal")
    return types.is_numeric_dtype(cells) and not types.is_bool_dtype(cells)


def numbers_in(name: str, cells: pd.Series, marker: float | None = None) -> np.ndarray:
    """As float64, with NaN for a blank and for the `marker`."""
    try:
        values = cells.to_numpy(np.float64, na_value=np.nan)
    except (ValueError, TypeError):
        row = int((pd.to_numeric(cells, errors="coerce").isna() & cells.notna()).to_numpy().argmax())
        raise UsageError(
            f"The column {name!r} must hold numbers, but row {cells.index[row]} has {cells.iloc[row]!r}."
        ) from None
    if marker is not None:
        with np.errstate(over="ignore"):  # The cells or the model may hold it in single precision.
            values = np.where(values.astype(np.float32) == np.float32(marker), np.nan, values)
    if (huge := np.abs(values) > 1e30).any():
        raise UsageError(
            f"Row {cells.index[huge][0]} of the column {name!r} is infinite, or beyond 1e30. Mend or empty it."
        )
    return values


def _check_unit(column: Numeric, unit: str, values: np.ndarray) -> None:
    require(
        "" in (unit, column.unit) or unit == column.unit,
        f"The column {column.name!r} is in {unit}, but the model was trained on {column.unit}. Convert it.",
    )
    if (unit == "%") == (column.unit == "%"):
        return
    # With the sign in one file only, 4 could be 4% or 400%. The training rows say which is likelier.
    values = values[~np.isnan(values)]
    other = values * (100 if unit == "%" else 0.01)
    if ((values < column.low) | (values > column.high)).any():
        require(
            np.abs(values - column.mean).mean() <= np.abs(other - column.mean).mean(),
            f"The column {column.name!r} has {'a' if unit else 'no'} % sign here, and had {'none' if unit else 'one'} "
            f"in training, so its values are a hundred times too {'small' if unit else 'large'}: 4% is read as 0.04. "
            "Write them as the training file did.",
        )
