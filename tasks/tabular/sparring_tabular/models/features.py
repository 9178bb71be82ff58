"""What the readers of trees share: a model's inputs as the numbers that its trees compare."""

import ast
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from sparring_tabular.models.ensemble import ModelInputs


def dense(inputs: ModelInputs, categories: Sequence[Sequence[object]] | None = None) -> np.ndarray:
    """As float64. A frame's columns of the category dtype become codes: their own, or by the next of `categories`."""
    if not isinstance(inputs, pd.DataFrame):
        return np.asarray(inputs.toarray() if isinstance(inputs, sparse.sparray | sparse.spmatrix) else inputs, float)
    known = iter(categories or ())
    columns = []
    for _, cells in inputs.items():
        if has_category_dtype(cells):
            codes = cells.cat.set_categories(next(known, cells.cat.categories)).cat.codes.to_numpy()
            columns.append(np.where(codes < 0, np.nan, codes))
        else:
            columns.append(cells.to_numpy(float, na_value=np.nan))
    return np.column_stack(columns)


def by_value(inputs: ModelInputs) -> np.ndarray:
    """As float64, for scikit-learn's models, which read a column of the category dtype as its values, not its codes."""
    return inputs.to_numpy(float, na_value=np.nan) if isinstance(inputs, pd.DataFrame) else dense(inputs)


def has_category_dtype(cells: pd.Series) -> bool:
    return isinstance(cells.dtype, pd.CategoricalDtype)


def single(values: np.ndarray) -> np.ndarray:
    """Rounded to float32, and held as float64."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32).astype(float)


def in_output(values: ArrayLike, output: int, outputs: int) -> np.ndarray:
    """[nodes, outputs], for a tree whose values all go to one output."""
    return np.outer(np.asarray(values, float), np.arange(outputs) == output)


def listed_constraints(given: str | Mapping[str, int] | Sequence[int] | None, inputs: ModelInputs) -> np.ndarray:
    """Monotone constraints in any of the forms that the libraries take, as one for each column."""
    if given is None:
        return np.zeros(inputs.shape[1], int)
    listed = ast.literal_eval(given) if isinstance(given, str) else given
    if isinstance(listed, Mapping):
        return np.array([listed.get(name, 0) for name in pd.DataFrame(inputs).columns], int)
    return np.array(listed, int, ndmin=1)
