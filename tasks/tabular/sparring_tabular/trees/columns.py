"""The frame that a run's trees take: numbers as float64, and categories in pandas' category dtype."""

import re

import numpy as np
import pandas as pd

from sparring.core.batches import Batch
from sparring_tabular.data.frames import as_frame, numbers_as_trained
from sparring_tabular.schema import Schema


class NativeColumns:
    """Reads a table as the run read its own. A category that training did not see is a missing one."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        frame = numbers_as_trained(as_frame(X), self.schema, lambda text: None)
        cells = self.schema.read(frame, lambda text: None)
        return self._frame(cells["numbers"].numpy(), cells["codes"].numpy())

    def of(self, batch: Batch) -> pd.DataFrame:
        return self._frame(batch.inputs["numbers"].cpu().numpy(), batch.inputs["codes"].cpu().numpy())

    def _frame(self, numbers: np.ndarray, codes: np.ndarray) -> pd.DataFrame:
        blocks = zip(codes.T, self.schema.categorical, strict=True)
        columns = [*numbers.T, *(pd.Categorical.from_codes(cells.clip(-1), c.categories) for cells, c in blocks)]
        names = [re.sub(r"""[\[\]<>{}":,\s]""", "_", name) for name in self.schema.used]  # The libraries refuse these.
        names = names if len({*names}) == len(names) else [f"{name}_{at}" for at, name in enumerate(names)]
        return pd.DataFrame(dict(zip(names, columns, strict=True)))
