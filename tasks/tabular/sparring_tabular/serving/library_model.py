"""Serves a table model as it was measured: `Model().predict(frame)` and `Model().predict_proba(frame)`."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from sparring.core.served import ServedModel
from sparring_tabular.serving.columns import Columns, both_classes

HERE = Path(__file__).parent


class Model(ServedModel):
    """Takes a pandas DataFrame with the table's own columns. `estimator` is the library's own object."""

    def __init__(self) -> None:
        super().__init__(HERE)
        self.columns = Columns.from_dict(self.details["columns"])
        self.estimator = self._open(HERE / self.details["file"])

    def predict_proba(self, raw: Any) -> np.ndarray:
        if len(raw) == 0:
            return np.empty((0, len(self.classes)))
        answers = (getattr(self.estimator, name, None) for name in ("predict_proba", "inplace_predict", "predict"))
        return both_classes(next(filter(None, answers))(self.columns.of(raw)))

    def _open(self, path: Path) -> Any:
        if path.suffix == ".skops":
            return import_module("skops.io").load(path, trusted=self.details["trusted"])
        if path.suffix == ".joblib":  # It holds code of your own, which must be on the path.
            return import_module("joblib").load(path)
        library = import_module(path.stem)
        if path.stem == "lightgbm":
            return library.Booster(model_str=path.read_text(encoding="utf-8"))
        is_xgboost = path.stem == "xgboost"
        estimator = library.XGBClassifier(enable_categorical=True) if is_xgboost else library.CatBoostClassifier()
        estimator.load_model(str(path))
        return estimator
