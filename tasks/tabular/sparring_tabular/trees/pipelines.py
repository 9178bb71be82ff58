"""The steps in front of a model. Trees can be solved exactly only behind steps that treat each column on its own."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from sparring_tabular.models.ensemble import NotExact
from sparring_tabular.models.foreign import ForeignModel
from sparring_tabular.models.sklearn import ENCODERS
from sparring_tabular.trees.columns import NativeColumns

RISING = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
    NativeColumns,
)


def transformed(steps: list[Any], rows: Any) -> Any:
    for step in steps:
        rows = step.transform(rows)
    return rows


def _walk(steps: list[Any], columns: list[str], in_order: bool) -> Iterator[tuple[Any, list[str], bool]]:
    """Each basic step, the table's columns that may reach it, and whether those are its inputs one for one."""
    for step in steps:
        if type(step) is Pipeline:
            yield from _walk([each for _, each in step.steps], columns, in_order)
        elif type(step) is ColumnTransformer:
            for name, each, _ in step.transformers_:
                chosen = [columns[at] for at in step._transformer_to_input_indices[name]] if in_order else columns
                yield from _walk([each] if chosen else [], chosen, in_order)
        elif step not in (None, "passthrough", "drop"):
            yield step, columns, in_order and getattr(step, "n_features_in_", len(columns)) == len(columns)
        in_order = (
            in_order
            and (type(step) in (*RISING, SimpleImputer) or _is_identity(step))
            and type(step) is not NativeColumns
        )


def _is_identity(step: Any) -> bool:
    return step in (None, "passthrough") or (type(step) is preprocessing.FunctionTransformer and step.func is None)


def check_per_column(model: ForeignModel, moving: set[str]) -> None:
    """Raise `NotExact` unless each feature comes from one column, and never falls as a `moving` number rises."""
    for step, columns, _ in _walk(model.model.steps, model.columns, True):
        moved = sorted(moving & {*columns})
        if type(step) in ENCODERS and moved:
            raise NotExact(f"the number {moved[0]!r} can move, and is encoded as categories")
        if type(step) is SimpleImputer and moved and not np.all(pd.isna(step.missing_values)):
            raise NotExact(f"its imputer takes {step.missing_values!r} for a missing value")
        if not (type(step) in (*ENCODERS, *RISING, SimpleImputer) or _is_identity(step)):
            raise NotExact(f"its pipeline has a {type(step).__name__}, which is no scaler, imputer or encoder")
