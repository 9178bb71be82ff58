"""The models that Sparring itself fits or puts together."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from torch import nn

from sparring.core.decision import Decision
from sparring.core.errors import require
from sparring_tabular.data.column_use import ColumnUse
from sparring_tabular.models.base import Step, TableModel
from sparring_tabular.models.ensemble import ModelInputs
from sparring_tabular.schema import Schema


class Staged(TableModel):
    """Fitted steps in front of a model.

    Args:
        schema: that of the run whose trees these are. The steps then take the table's own columns.
    """

    def __init__(self, steps: Sequence[Step], inner: TableModel, schema: Schema | None = None) -> None:
        super().__init__(inner.served)
        self.own_steps = list(steps)
        self.inner = inner
        self.run_schema = schema

    @property
    def gives_probabilities(self) -> bool:
        return self.inner.gives_probabilities

    def probabilities(self, inputs: ModelInputs) -> Any:
        for step in self.own_steps:
            inputs = step.transform(inputs)
        return self.inner.probabilities(inputs)

    @property
    def names(self) -> list[str] | None:
        return self.inner.names if self.run_schema is None else self.run_schema.used

    @property
    def schema(self) -> Schema | None:
        return self.run_schema

    def column_uses(self, rows: pd.DataFrame) -> dict[int, ColumnUse]:
        return {} if self.own_steps else self.inner.column_uses(rows)

    @property
    def steps(self) -> list[Step]:
        return self.own_steps + self.inner.steps

    @property
    def last(self) -> TableModel:
        return self.inner.last


class Fitted(Staged):
    """One of Sparring's estimators around a library's model. The estimator has the classes and the decision."""

    def __init__(self, estimator: Any, inner: TableModel) -> None:
        super().__init__([], inner)
        self.served = estimator

    @property
    def schema(self) -> Schema | None:
        return self.inner.schema

    @property
    def numbers_its_classes(self) -> bool:
        return False

    @property
    def width(self) -> int | None:
        return self.inner.width

    @property
    def prefers_arrays(self) -> bool:
        return self.inner.prefers_arrays

    def decision(self, inputs: ModelInputs, classes: Sequence[str]) -> Decision:
        return self.served.decision_.named(classes)


class NetworkModel(TableModel):
    """An `AdversarialClassifier`, whose gradients and weights can be used.

    Args:
        network: from rows that are encoded by `schema` to logits.
    """

    def __init__(self, estimator: Any, network: nn.Module, schema: Schema, class_names: Sequence[str]) -> None:
        super().__init__(estimator)
        self.network = network
        self.encoding = schema
        self.class_names = list(class_names)

    @property
    def classes(self) -> list[str]:
        return self.class_names

    @property
    def schema(self) -> Schema:
        return self.encoding

    def matched(self, frame: pd.DataFrame, *, has_names: bool) -> pd.DataFrame:
        """With the columns of training: by name if both tables have names, and otherwise by position."""
        if has_names and self.names is not None:
            return frame
        expected = len(self.encoding.columns)
        require(
            frame.shape[1] == expected,
            f"X has {frame.shape[1]} features, but {type(self.served).__name__} is expecting {expected} features as "
            "input.",
        )
        return frame.set_axis(self.encoding.columns, axis=1)
