"""The table model that a path names, whichever library wrote it."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sparring.core.errors import require
from sparring.files.labels import label_names
from sparring.files.models import open_typed_by_user
from sparring.files.reading import Note
from sparring.runs.audit import run_at
from sparring.runs.finished import load
from sparring.runtime.onnx import OnnxModel
from sparring_tabular.models.base import library_of
from sparring_tabular.trees.files import open_trees

LIBRARY_SUFFIXES = (".json", ".ubj", ".txt", ".model", ".xgb", ".lgb", ".bst")


def open_model(name: str, note: Note) -> Any:
    path = Path(name)
    if path.name in ("model", "last") and run_at(str(path.parent), "tabular"):
        return load(path.parent, checkpoint="best" if path.name == "model" else "last")
    if run_at(name, "tabular"):
        return load(path)
    require(path.is_file(), f"There is no model file or run {name}. --model takes the path of a saved model.")
    if path.suffix.lower() == ".onnx":
        return OnnxTable(path)
    with path.open("rb") as file:
        is_pickle = file.read(1) == b"\x80"
    model = open_trees(path) if path.suffix.lower() in LIBRARY_SUFFIXES and not is_pickle else open_typed_by_user(path)
    if "xgboost" in library_of(model) and (best := getattr(model, "best_iteration", None)) is not None:
        note(f"The model stopped early, at round {best + 1}. XGBClassifier predicts up to there; a Booster uses all.")
    return model


class OnnxTable:
    """A file with one input for each column, named after it; or with one matrix of all columns, in their order."""

    def __init__(self, path: Path) -> None:
        self.onnx = OnnxModel(path)
        inputs = self.onnx.inputs
        self.is_matrix = len(inputs) == 1 and len(inputs[0].shape) == 2 and inputs[0].shape[1] != 1
        if not self.is_matrix:
            self.feature_names_in_ = [each.name for each in inputs]
            self.text_columns = [each.name for each in inputs if each.type == "tensor(string)"]
        elif isinstance(inputs[0].shape[1], int):
            self.n_features_in_ = inputs[0].shape[1]

    @property
    def classes_(self) -> list[str] | None:
        return self.onnx.classes

    @property
    def _positive(self) -> int:
        return 1 if self.onnx.positive is None else (self.onnx.classes or []).index(self.onnx.positive)

    def _threshold_of(self, positive: int) -> float | None:
        threshold = self.onnx.threshold
        return threshold if threshold is None or positive == self._positive else 1 - threshold

    def predict_proba(self, frame: pd.DataFrame) -> np.ndarray:
        if self.is_matrix:
            return self.onnx({self.onnx.inputs[0].name: np.asarray(frame, float)})
        feeds = {}
        for each in self.onnx.inputs:
            cells = frame[each.name]
            values = label_names(cells).to_numpy() if each.name in self.text_columns else cells.to_numpy()
            feeds[each.name] = values[:, None] if len(each.shape) == 2 else values
        return self.onnx(feeds)
