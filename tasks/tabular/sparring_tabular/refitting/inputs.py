"""What a model's last step is called with, which may be an array, a sparse matrix or a frame with text in it."""

import numpy as np
import pandas as pd
from scipy import sparse

from sparring_tabular.models.ensemble import ModelInputs
from sparring_tabular.models.features import has_category_dtype


def rows_of(inputs: ModelInputs, rows: np.ndarray) -> ModelInputs:
    if isinstance(inputs, pd.DataFrame):
        return inputs.iloc[rows]
    return sparse.csr_matrix(inputs)[rows] if sparse.issparse(inputs) else inputs[rows]


def feature_of(inputs: ModelInputs, at: int) -> np.ndarray:
    """One that is a number."""
    if sparse.issparse(inputs):
        return sparse.csc_matrix(inputs)[:, [at]].toarray().ravel()
    return pd.DataFrame(inputs).iloc[:, at].to_numpy(float, na_value=np.nan)


def differing_features(first: ModelInputs, second: ModelInputs) -> np.ndarray:
    """The positions of those that differ in any row. Two blanks are alike."""
    if sparse.issparse(first):
        one = sparse.csr_matrix(first, copy=True)
        other = sparse.csr_matrix(second, copy=True)
        for matrix in (one, other):
            matrix.data = np.nan_to_num(matrix.data, nan=np.inf)
        return np.unique((one != other).nonzero()[1])
    pairs = zip(pd.DataFrame(first).items(), pd.DataFrame(second).items(), strict=True)
    return np.flatnonzero([not _are_alike(one, other) for (_, one), (_, other) in pairs])


def _are_alike(one: pd.Series, other: pd.Series) -> bool:
    blank = one.isna().to_numpy()
    if not np.array_equal(blank, other.isna().to_numpy()):
        return False
    return np.array_equal(one.to_numpy()[~blank], other.to_numpy()[~blank])


def without(inputs: ModelInputs, features: np.ndarray) -> ModelInputs:
    """With those features the same in every row, so that no tree splits on them. Numbers are 0, and get no weight."""
    if len(features) == 0:
        return inputs
    if sparse.issparse(inputs):
        kept = sparse.csr_matrix(inputs, copy=True)
        kept.data[np.isin(kept.indices, features)] = 0
        kept.eliminate_zeros()
        return kept
    frame = pd.DataFrame(inputs).copy()
    for at in features:
        frame.isetitem(at, _constant(frame.iloc[:, at]))
    return frame if isinstance(inputs, pd.DataFrame) else frame.to_numpy(inputs.dtype)


def _constant(cells: pd.Series) -> pd.Series:
    is_number = not has_category_dtype(cells) and cells.infer_objects().dtype.kind in "iuf"
    filled = cells.dropna()
    if not is_number and filled.empty:
        return cells
    return pd.Series(0 if is_number else filled.iloc[0], cells.index, dtype=cells.dtype)
