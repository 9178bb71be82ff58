"""The frame that a run's trees take: numbers as float64, and categories in pandas' category dtype."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sparring.core.batches import Batch
from sparring_tabular.data.frames import as_frame
from sparring_tabular.models.base import ForeignModel
from sparring_tabular.schema import Schema


class NativeColumns:
    """Reads a table as the run read its own. A category that training did not see is a missing one."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        cells = self.schema.read(X, lambda text: None)
        return self._frame(cells["numbers"].numpy(), cells["codes"].numpy())

    def of(self, batch: Batch) -> pd.DataFrame:
        return self._frame(batch.inputs["numbers"].cpu().numpy(), batch.inputs["codes"].cpu().numpy())

    def _frame(self, numbers: np.ndarray, codes: np.ndarray) -> pd.DataFrame:
        blocks = zip(codes.T, self.schema.categorical, strict=True)
        columns = [*numbers.T, *(pd.Categorical.from_codes(cells.clip(-1), c.categories) for cells, c in blocks)]
        names = [re.sub(r"""[\[\]<>{}":,\s]""", "_", name) for name in self.schema.used]  # The libraries refuse these.
        names = names if len({*names}) == len(names) else [f"{name}_{at}" for at, name in enumerate(names)]
        return pd.DataFrame(dict(zip(names, columns, strict=True)))


@dataclass(frozen=True)
class RunTrees:
    """A run's trees behind their columns."""

    columns: NativeColumns
    trees: Any

    @property
    def feature_names_in_(self) -> np.ndarray:
        return np.array(self.columns.schema.used, dtype=object)

    def predict_proba(self, X: Any) -> np.ndarray:
        frame = self.columns.transform(as_frame(X))
        return ForeignModel(self.trees, frame)(frame)
