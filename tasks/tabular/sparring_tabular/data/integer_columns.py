"""The numbers that a frame holds as integers, and whether an attacked row still fits their dtypes.

Dtypes matter to the last bit. scikit-learn scales a frame of int16 and float32 in float32, and the same frame in
float64 once a fraction has made one column float64. A tree's threshold often lies exactly on a value of the training
rows, so that is enough to send a row the other way. A row is therefore served in one of two forms, whatever rows come
with it: in the user's own dtypes if its cells fit them, and otherwise with every integer column widened to float64.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd


class IntegerColumns:
    """`numeric` names the columns of `frame` that are read as numbers, in the order of a batch's `numbers`."""

    def __init__(self, frame: pd.DataFrame, numeric: Sequence[str]) -> None:
        dtypes = frame.dtypes
        self.positions = np.flatnonzero([dtypes[name].kind in "iu" for name in numeric])
        self.names = [numeric[at] for at in self.positions.tolist()]
        ranges = [np.iinfo(getattr(dtypes[name], "numpy_dtype", dtypes[name].type)) for name in self.names]
        self.least = np.array([each.min for each in ranges], float)
        # The greatest int64 is no float64, and would be rounded up.
        self.most = np.floor(np.nextafter(np.array([each.max + 1 for each in ranges], float), 0))

    def fitted(self, numbers: np.ndarray) -> np.ndarray:
        """With each integer cell at the next value that its dtype holds. No value overtakes another."""
        result = numbers.copy()
        result[:, self.positions] = np.ceil(numbers[:, self.positions]).clip(self.least, self.most)
        return result

    def fit(self, numbers: np.ndarray) -> np.ndarray:
        """Whether each row's cells fit their dtypes as they are. A blank one has not changed, and so does."""
        cells = numbers[:, self.positions]
        return ~((np.ceil(cells) > cells) | (cells < self.least) | (cells > self.most)).any(1)

    def widened(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.astype(dict.fromkeys(self.names, float))
