"""What a model says about one of the columns that it takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True, kw_only=True)
class ColumnUse:
    """By default it is read, and nothing more is known.

    Attributes:
        is_read: false if the model takes the column only to drop it.
        categories: those that the model knows, each as it is spelled, in the order of their codes; if it stores them.
        category_dtype: the column must come in pandas' category dtype.
        is_text: the column must come as text, though its cells may look like numbers.
        missing: a number that stands for a blank, such as -999.
    """

    is_read: bool = True
    is_category: bool = False
    categories: Sequence[object] | None = None
    category_dtype: bool = False
    is_text: bool = False
    missing: float | None = None

    @classmethod
    def of_categories(cls, categories: np.ndarray) -> "ColumnUse":
        """From an encoder's list, which may end in a blank."""
        return cls(is_category=True, categories=categories.tolist())

    @property
    def known(self) -> list[object]:
        """Its categories, without the blank."""
        return [each for each in self.categories or () if not pd.isna(each)]

    def joined(self, other: "ColumnUse") -> "ColumnUse":
        """For a column that two parts of a model read."""
        categories = list(dict.fromkeys([*(self.categories or ()), *(other.categories or ())]))
        return ColumnUse(
            is_category=self.is_category or other.is_category,
            categories=categories or None,
            category_dtype=self.category_dtype or other.category_dtype,
            is_text=self.is_text or other.is_text,
            missing=other.missing if self.missing is None else self.missing,
        )
