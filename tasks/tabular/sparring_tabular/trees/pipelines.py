"""The steps in front of a model. Trees can be solved exactly only behind steps that treat each column on its own.

A step is accepted by what it is, never by how it behaves on some rows: trying cannot show that a function has no bend.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from sparring.files.names import simplified
from sparring_tabular.constraints import tolerances
from sparring_tabular.formulas import Span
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
    """What comes to a step."""

    columns: Sequence[str]  # Those of the table whose cells may.
    in_order: bool = True  # They are its inputs, one for one.
    unchanged: bool = True  # No step has yet changed a value.

    def of(self, positions: Sequence[int]) -> "_Arrival":
        return replace(self, columns=[self.columns[at] for at in positions]) if self.in_order else self

    def after(self, step: object) -> "_Arrival":
        return _Arrival(self.columns, self.in_order and _keeps_columns(step), self.unchanged and _is_identity(step))


def check_per_column(model: ForeignModel, moving: Mapping[str, Span]) -> None:
    """Raise `NotExact` unless each feature comes from one column, and never turns back as a number rises.

    Args:
        moving: the numbers that can change, with the ends of each.
    """
    movable = {simplified(name): ends for name, ends in moving.items()}
    for step, arrival in _basic_steps(model.model.steps, _Arrival(model.columns)):
        moved = [name for name in arrival.columns if simplified(name) in movable]
        if isinstance(step, ENCODERS):
            _refuse_as_categories(moved)
        elif type(step) is NativeColumns:
            categorical = {simplified(column.name) for column in step.schema.categorical}
            _refuse_as_categories([name for name in moved if simplified(name) in categorical])
        elif isinstance(step, SimpleImputer):
            for name in moved:
                if _may_be_imputed(step.missing_values, movable[simplified(name)], arrival):
                    raise NotExact(f"{name!r} can be moved to {step.missing_values!r}, which its imputer replaces")
        elif not (isinstance(step, SCALERS) or _is_identity(step)):
            raise NotExact(f"its pipeline has a {type(step).__name__}, which is no scaler, imputer or encoder")


def _may_be_imputed(marker: object, ends: Span, arrival: _Arrival) -> bool:
    """Whether a number can become the marker for a blank, where its feature would jump."""
    if not isinstance(marker, int | float | np.number) or np.isnan(marker):
        return False
    value = float(marker)
    room = tolerances.SINGLE * abs(value)  # The imputer may compare in float32.
    return not arrival.unchanged or bool(ends.low - room <= value <= ends.high + room)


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
        arrival = arrival.after(step)


def _keeps_columns(step: object) -> bool:
    if isinstance(step, SimpleImputer):  # It drops the columns that were empty in training, and may add flags.
        return not step.add_indicator and len(step.get_feature_names_out()) == step.n_features_in_
    return isinstance(step, SCALERS) or _is_identity(step)


def _is_identity(step: object) -> bool:
    return isinstance(step, preprocessing.FunctionTransformer) and step.func is None
