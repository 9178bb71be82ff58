"""Cells as text. An exported folder may hold a copy of this module."""

import re

import numpy as np
import pandas as pd


def label_names(cells: pd.Series) -> pd.Series:
    """Labels as text, with 1.0 the same as 1 (but not 1,000), and the empty text where there is none."""
    codes, values = pd.factorize(cells)
    names = [re.sub(r"^([-+]?\d+)[.,](?!000$)0+$", r"\1", str(value).strip()) for value in values]
    return pd.Series(np.array([*names, ""], dtype=object)[codes], index=cells.index, name=cells.name, dtype=object)


def spellings(cells: pd.Series) -> pd.Series:
    """Cells as text, with nothing tidied: text stays as it is, a number 1.0 is "1", and a blank is empty."""
    codes, values = pd.factorize(cells)
    others = label_names(pd.Series(list(values), dtype=object))
    names = [value if isinstance(value, str) else name for value, name in zip(values, others, strict=True)]
    return pd.Series(np.array([*names, ""], dtype=object)[codes], index=cells.index, name=cells.name, dtype=object)
