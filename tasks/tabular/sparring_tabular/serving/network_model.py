"""Serves a table network as it was measured: `Model().predict(frame)` and `Model().predict_proba(frame)`."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from sparring.core.served import ServedModel
from sparring_tabular.serving.columns import Columns

HERE = Path(__file__).parent


class Model(ServedModel):
    """Takes a pandas DataFrame with the table's own columns."""

    def __init__(self) -> None:
        super().__init__(HERE)
        self.columns = Columns.from_dict(self.details["columns"])
        self.session = onnxruntime.InferenceSession(HERE / "model.onnx", providers=["CPUExecutionProvider"])

    def predict_proba(self, raw: Any) -> np.ndarray:
        if len(raw) == 0:
            return np.empty((0, len(self.classes)))
        frame = self.columns.of(raw)
        feed = {}
        for column in self.columns.columns:
            cells = frame[column.model_name]
            if column.kind == "number":
                feed[column.name] = cells.to_numpy(float, na_value=np.nan)
            else:
                feed[column.name] = cells.astype(object).fillna("").to_numpy()
        return self.session.run(None, feed)[0].astype(float)
