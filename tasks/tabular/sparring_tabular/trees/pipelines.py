"""The steps in front of a model. Trees can be solved exactly only behind steps that treat each column on its own.

A step is accepted by what it is, never by how it behaves on some rows: trying cannot show that a function has no bend.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from sparring.files.names import simplified
from sparring_tabular.models.base import overridden
from sparring_tabular.models.ensemble import NotExact
from sparring_tabular.models.foreign import ForeignModel
from sparring_tabular.models.sklearn import ENCODERS, PACKAGES, acting
from sparring_tabular.trees.columns import NativeColumns

SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)


@dataclass(frozen=True)
class _Arrival:
    """The table's columns whose cells may come to a step, and whether those are its inputs, one for one."""

    columns: Sequence[str]
    in_order: bool

    def of(self, positions: Sequence[int]) -> "_Arrival":
        return _Arrival([self.columns[at] for at in positions], in_order=True) if self.in_order else self


def check_per_column(model: ForeignModel, moving: Collection[str]) -> None:
    """Raise `NotExact` unless each feature comes from one column, and never turns back as a `moving` number rises."""
    movable = {*map(simplified, moving)}
    for step, arrival in _basic_steps(model.model.steps, _Arrival(model.columns, in_order=True)):
        moved = [name for name in arrival.columns if simplified(name) in movable]
        if isinstance(step, ENCODERS):
            _refuse_as_categories(moved)
        elif type(step) is NativeColumns:
            categorical = {simplified(column.name) for column in step.schema.categorical}
            _refuse_as_categories([name for name in moved if simplified(name) in categorical])
        elif isinstance(step, SimpleImputer):
            if moved and not np.all(pd.isna(step.missing_values)):
                raise NotExact(f"its imputer takes {step.missing_values!r} for a missing value")
        elif not (isinstance(step, SCALERS) or _is_identity(step)):
            raise NotExact(f"its pipeline has a {type(step).__name__}, which is no scaler, imputer or encoder")


def _refuse_as_categories(moved: Sequence[str]) -> None:
    if moved:
        raise NotExact(f"the number {moved[0]!r} can move, and is encoded as categories")


def _basic_steps(steps: Sequence[object], arrival: _Arrival) -> Iterator[tuple[object, _Arrival]]:
    """Each step that holds no others. None of them, nor any that holds them, has a method of its own."""
    for step in acting(steps):
        if changed := overridden(step, PACKAGES):
            raise NotExact(f"its pipeline has a {type(step).__name__}, whose own {changed} may change its answers")
        if isinstance(step, Pipeline):
            yield from _basic_steps([each for _, each in step.steps], arrival)
        elif isinstance(step, ColumnTransformer):
            for name, branch, _ in step.transformers_:
                positions = step._transformer_to_input_indices[name]
                if len(positions) and branch != "drop":
                    yield from _basic_steps([branch], arrival.of(positions))
        else:
            yield step, arrival
        arrival = _Arrival(arrival.columns, arrival.in_order and _keeps_columns(step))


def _keeps_columns(step: object) -> bool:
    if isinstance(step, SimpleImputer):  # It drops the columns that were empty in training, and may add flags.
        return not step.add_indicator and len(step.get_feature_names_out()) == step.n_features_in_
    return isinstance(step, SCALERS) or _is_identity(step)


def _is_identity(step: object) -> bool:
    return isinstance(step, preprocessing.FunctionTransformer) and step.func is None
