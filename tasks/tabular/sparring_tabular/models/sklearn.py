"""scikit-learn's models that are made of others: pipelines, searches, thresholds and committees."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble, model_selection, multiclass, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.validation import check_is_fitted

from sparring.files.reading import Note
from sparring_tabular.data.column_use import ColumnUse
from sparring_tabular.models.base import Step, TableModel, TreeModel, overridden
from sparring_tabular.models.libraries import model_of

ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder, preprocessing.TargetEncoder)
THRESHOLDS = (model_selection.FixedThresholdClassifier, model_selection.TunedThresholdClassifierCV)
PACKAGES = ("sklearn", "imblearn")

Sources = list[int | None]
"""For each column that reaches a step: the model's column whose cells it still holds as they were, or else None."""


class Wrapper(TableModel):
    """A model whose probabilities are those of another: a search, a threshold, or a frozen model."""

    @classmethod
    def takes(cls, served: object) -> bool:
        return isinstance(served, (BaseSearchCV, FrozenEstimator, *THRESHOLDS))

    @property
    def inner(self) -> TableModel:
        fitted = "best_estimator_" if isinstance(self.served, BaseSearchCV) else "estimator_"
        return model_of(vars(self.served).get(fitted, self.served.estimator))

    def remarks(self, note: Note) -> None:
        self.inner.remarks(note)

    def column_uses(self, rows: pd.DataFrame) -> dict[int, ColumnUse]:
        uses = self._inner_uses(rows)
        return _all_read(uses) if self._overridden else uses

    def _inner_uses(self, rows: pd.DataFrame) -> dict[int, ColumnUse]:
        return self.inner.column_uses(rows)

    @property
    def steps(self) -> list[Step]:
        return [] if self._overridden else self._own_steps + self.inner.steps

    @property
    def last(self) -> TableModel:
        return self if self._overridden else self.inner.last

    @property
    def hidden_trees(self) -> str | None:
        if self._overridden and _holds_trees(self.inner):
            return f"it is in a {type(self.served).__name__}, whose own {self._overridden} may change its answers"
        return self.inner.hidden_trees

    @property
    def _own_steps(self) -> list[Step]:
        return []

    @property
    def _overridden(self) -> str | None:
        return overridden(self.served, PACKAGES)


class PipelineModel(Wrapper):
    """Also imbalanced-learn's, whose samplers only act in fitting."""

    @classmethod
    def takes(cls, served: object) -> bool:
        return isinstance(served, Pipeline)

    @property
    def inner(self) -> TableModel:
        return model_of(self.served.steps[-1][1])

    def _inner_uses(self, rows: pd.DataFrame) -> dict[int, ColumnUse]:
        uses: dict[int, ColumnUse] = {}
        sources = _follow(self._own_steps, list(range(rows.shape[1])), uses)
        if sources:
            unknown = pd.Series(0.0, rows.index)
            reaching = pd.concat([unknown if at is None else rows.iloc[:, at] for at in sources], axis=1)
            for place, use in _all_read(self.inner.column_uses(reaching)).items():
                _record(uses, sources[place], use)
        first = next(iter(self._own_steps), None)
        if type(first) is ColumnTransformer:  # Further in, another branch may read what one drops.
            uses |= dict.fromkeys(_dropped(first), ColumnUse(is_read=False))
        return uses

    @property
    def _own_steps(self) -> list[Step]:
        return acting([step for _, step in self.served.steps[:-1]])


class Committee(TableModel):
    """A model that combines the answers of others, each of which gets the same columns."""

    @classmethod
    def takes(cls, served: object) -> bool:
        voting = (ensemble.VotingClassifier, ensemble.StackingClassifier, multiclass.OneVsRestClassifier)
        return isinstance(served, (ensemble.AdaBoostClassifier, ensemble.BaggingClassifier, *voting))

    def column_uses(self, rows: pd.DataFrame) -> dict[int, ColumnUse]:
        uses: dict[int, ColumnUse] = {}
        drawn = getattr(self.served, "estimators_features_", None)  # Bagging gives each member some of the columns.
        for number, member in enumerate(self._members):
            columns = range(rows.shape[1]) if drawn is None else drawn[number].tolist()
            for place, use in _all_read(member.column_uses(rows.iloc[:, columns])).items():
                _record(uses, columns[place], use)
        return uses

    @property
    def hidden_trees(self) -> str | None:
        if not any(map(_holds_trees, self._members)):
            return None
        return f"it is in a {type(self.served).__name__}, which reshapes its answers"

    @property
    def _members(self) -> list[TableModel]:
        check_is_fitted(self.served)
        return [model_of(each) for each in self.served.estimators_]


def _holds_trees(model: TableModel) -> bool:
    return isinstance(model.last, TreeModel) or model.hidden_trees is not None


def acting(steps: Sequence[Any]) -> list[Step]:
    return [step for step in steps if step not in (None, "passthrough") and not hasattr(step, "fit_resample")]


def _all_read(uses: dict[int, ColumnUse]) -> dict[int, ColumnUse]:
    """For a part of a model, as another part may read the columns that this one drops."""
    return {at: use for at, use in uses.items() if use.is_read}


def _dropped(step: ColumnTransformer) -> set[int]:
    inputs = step._transformer_to_input_indices
    read = {at for name, branch, _ in step.transformers_ if branch != "drop" for at in inputs[name]}
    return {*range(step.n_features_in_)} - read


def _record(uses: dict[int, ColumnUse], column: int | None, use: ColumnUse) -> None:
    if column is not None:
        uses[column] = uses[column].joined(use) if column in uses else use


def _follow(steps: Sequence[Any], sources: Sources, uses: dict[int, ColumnUse]) -> Sources:
    """Follow columns through the steps, and record what those say about them. Gives [] once all trace is lost."""
    for step in acting(steps):
        if sources:
            sources = _through(step.estimator if isinstance(step, FrozenEstimator) else step, sources, uses)
    return sources


def _through(step: Any, sources: Sources, uses: dict[int, ColumnUse]) -> Sources:
    if isinstance(step, Pipeline):
        return _follow([each for _, each in step.steps], sources, uses)
    if isinstance(step, (ColumnTransformer, SimpleImputer, KNNImputer, *ENCODERS)):
        check_is_fitted(step)
    if isinstance(step, ColumnTransformer):
        return _through_branches(step, sources, uses)
    if isinstance(step, FeatureUnion):
        for _, branch in step.transformer_list:
            _follow([branch], sources, uses)
        return []
    if isinstance(step, ENCODERS):
        for column, categories in zip(sources, step.categories_, strict=True):
            _record(uses, column, ColumnUse.of_categories(categories))
        return []
    if isinstance(step, SimpleImputer | KNNImputer):
        return _through_imputer(step, sources, uses)
    if isinstance(step, preprocessing.FunctionTransformer) and step.func is None:
        return sources
    if hasattr(step, "get_support"):  # A selector of features.
        return [sources[at] for at in step.get_support(indices=True)]
    return []


def _through_branches(step: ColumnTransformer, sources: Sources, uses: dict[int, ColumnUse]) -> Sources:
    outputs: Sources = [None] * max(span.stop for span in step.output_indices_.values())
    for name, branch, _ in step.transformers_:
        chosen = [sources[at] for at in step._transformer_to_input_indices[name]]
        if branch != "drop" and chosen:
            passed = _follow([branch], chosen, uses)
            span = step.output_indices_[name]
            if len(passed) == span.stop - span.start:
                outputs[span] = passed
    return outputs


def _through_imputer(step: SimpleImputer | KNNImputer, sources: Sources, uses: dict[int, ColumnUse]) -> Sources:
    marker = step.missing_values
    if isinstance(marker, int | float | np.number) and not pd.isna(marker) and marker != 0:
        for column in sources:
            _record(uses, column, ColumnUse(missing=float(marker)))
    if step.add_indicator and isinstance(step, SimpleImputer) and step.statistics_.dtype == object:
        for at in step.indicator_.features_:  # Its flag sets a blank apart from every category.
            _record(uses, sources[at], ColumnUse(categories=[marker]))
    outputs = len(step.get_feature_names_out())
    flags = len(step.indicator_.features_) if step.add_indicator else 0
    if outputs - flags < len(sources):  # It drops the columns that were empty in training.
        kept = ~pd.isna(step.statistics_) if isinstance(step, SimpleImputer) else step._valid_mask
        sources = [column for column, is_kept in zip(sources, kept, strict=True) if is_kept]
    return [*sources, *[None] * flags]
