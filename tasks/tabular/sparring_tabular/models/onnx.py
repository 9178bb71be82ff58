"""A table model in an ONNX file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from sparring.core.decision import Decision
from sparring.runtime.onnx import OnnxModel
from sparring_tabular.data.column_use import ColumnUse
from sparring_tabular.models.base import TableModel
from sparring_tabular.models.ensemble import ModelInputs
from sparring_tabular.schema import spellings


class OnnxTable(TableModel):
    """A file with one input for each column, named after it; or with one matrix of all columns, in their order."""

    served: OnnxModel

    @classmethod
    def opens(cls, path: Path, start: bytes) -> bool:
        return path.suffix.lower() == ".onnx"

    @classmethod
    def open(cls, path: Path) -> Self:
        return cls(OnnxModel(path))

    def probabilities(self, inputs: ModelInputs) -> np.ndarray:
        return self.served(self._feeds(pd.DataFrame(inputs)))

    def predicted(self, inputs: ModelInputs, classes: Sequence[str]) -> np.ndarray:
        return self.served.predicted(self._feeds(pd.DataFrame(inputs)))

    def decision(self, inputs: ModelInputs, classes: Sequence[str]) -> Decision:
        """The threshold in its metadata; or else the labels that it gives, which an SVM's scores need not follow."""
        stated = self.served.decision(classes)
        if stated.threshold is not None or self.served.label_output is None:
            return stated
        if "SVMClassifier" in self.served.operators:
            return replace(stated, by_predict=True)
        return stated.checked_against(self.probabilities(inputs), self.predicted(inputs, classes))

    @property
    def hidden_trees(self) -> str | None:
        has_trees = any(operator.startswith("TreeEnsemble") for operator in self.served.operators)
        return "trees are not read from ONNX files; audit the library's own file" if has_trees else None

    @property
    def classes(self) -> list[str] | None:
        return self.served.classes

    @property
    def names(self) -> list[str] | None:
        return None if self._takes_matrix else [each.name for each in self.served.inputs]

    @property
    def width(self) -> int | None:
        width = self.served.inputs[0].shape[1] if self._takes_matrix else len(self.served.inputs)
        return width if isinstance(width, int) else None

    def column_uses(self, rows: pd.DataFrame) -> dict[int, ColumnUse]:
        inputs = self.served.inputs * rows.shape[1] if self._takes_matrix else self.served.inputs
        return {at: ColumnUse(is_category=True, is_text=True) for at, each in enumerate(inputs) if _is_text(each.type)}

    def category_lists(self, cells: pd.Series) -> list[list[object]]:
        return self.served.category_lists

    @property
    def _takes_matrix(self) -> bool:
        inputs = self.served.inputs
        return len(inputs) == 1 and len(inputs[0].shape) == 2 and inputs[0].shape[1] != 1

    def _feeds(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        if self._takes_matrix:
            (only,) = self.served.inputs
            return {only.name: frame.apply(spellings).to_numpy() if _is_text(only.type) else np.asarray(frame, float)}
        feeds = {}
        for each in self.served.inputs:
            cells = spellings(frame[each.name]) if _is_text(each.type) else frame[each.name]
            feeds[each.name] = cells.to_numpy()[:, None] if len(each.shape) == 2 else cells.to_numpy()
        return feeds


def _is_text(kind: str) -> bool:
    return kind == "tensor(string)"
