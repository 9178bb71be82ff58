"""Hardening of a tree ensemble, as a scikit-learn estimator."""

import copy
from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, _safe_indexing, check_random_state, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sparring.adversary.balls import Norm
from sparring.adversary.checks import check_budget
from sparring.core.batches import Batch
from sparring.core.decision import Decision, positive_class
from sparring.core.errors import UsageError, require, unknown
from sparring.core.examples import stratified_split
from sparring.core.settings import check_decision
from sparring.evaluation.result import Evaluation
from sparring.runtime.seeds import seeded
from sparring_tabular.attacks.threat import RowThreat
from sparring_tabular.data.frames import as_frame, has_names
from sparring_tabular.data.labels import class_labels, label_numbers, names_of
from sparring_tabular.data.row_amounts import sample_weights
from sparring_tabular.measuring.figures import evaluate_rows, warn
from sparring_tabular.measuring.prepared_table import PreparedTable
from sparring_tabular.models.base import TableModel, TreeModel
from sparring_tabular.models.foreign import ForeignModel, FrameClassifier
from sparring_tabular.models.libraries import model_of
from sparring_tabular.models.own import Fitted, Staged
from sparring_tabular.schema import Schema
from sparring_tabular.threat import ThreatModel, as_threat
from sparring_tabular.trees.columns import NativeColumns
from sparring_tabular.trees.hardening import METHODS, Fit, Hardened, Hardening

HELD_OUT = 0.2


class HardenedTrees(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Trains a tree ensemble against an attacker who edits rows. The result is an ordinary model of its library.

    Args:
        estimator: a classifier of XGBoost or LightGBM, a scikit-learn forest or boosting model, or a `Pipeline` that
            ends in one. It is cloned.
        threat: a `ThreatModel`, or the path of a TOML file with one.
        eps: the budget of the columns that have none of their own, in standard deviations.
        method: "at" attacks each row's label, "a3t" the label that a plain fit predicts, and "standard" nothing.
        categorical: columns of numbers that stand for categories. Those that the model itself encodes are found.
        threshold: with two classes, `predict` gives the positive class when its probability is above this. That class
            is the attacked one, or else the second, unless the first is clearly rarer.
        false_positive_rate: sets the threshold, on a fifth of the rows, which is then not trained on.

    Attributes:
        estimator_: the fitted model, of the same kind as `estimator`, which serves without Sparring. XGBoost takes
            only class numbers, so its classes are the positions in `classes_`.
        directions_: for each movable number, 1 or -1 if the second class's probability now only rises or falls with
            it, and 0 if it was left free.
        threshold_: the threshold, or None for the likeliest class. `estimator_` does not know it.
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        threat: ThreatModel | str | PathLike[str] | None = None,
        eps: float = 0.2,
        norm: Norm = "linf",
        method: Literal["standard", "at", "a3t"] = "at",
        categorical: Sequence[str | int] | None = None,
        threshold: float | None = None,
        false_positive_rate: float | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.estimator = estimator
        self.threat = threat
        self.eps = eps
        self.norm = norm
        self.method = method
        self.categorical = categorical
        self.threshold = threshold
        self.false_positive_rate = false_positive_rate
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        is_booster = not hasattr(self.estimator, "get_params")  # A run's LightGBM file opens as one.
        tags.input_tags.allow_nan = is_booster or get_tags(self.estimator).input_tags.allow_nan
        return tags

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, **fit_params: object) -> Self:
        """`fit_params`, such as `eval_set`, go to each fit of the trees."""
        check_budget(self.eps, self.norm, None)
        check_decision(self.threshold, self.false_positive_rate)
        if self.method not in METHODS:
            raise unknown("method for trees", self.method, METHODS)
        pilot = _unfitted(self.estimator)
        trees = _trees_of(pilot)
        threat = as_threat(self.threat)
        frame = as_frame(X)
        classes, numbers = class_labels(y, frame, "HardenedTrees")
        weights = sample_weights(sample_weight, frame)
        decision = Decision(names_of(classes))
        if self.threshold is not None or self.false_positive_rate is not None:
            decision.require_two_classes()

        seed = int(check_random_state(self.random_state).randint(2**31))
        labels = torch.from_numpy(numbers).long()
        held_count = 0 if self.false_positive_rate is None else int(HELD_OUT * len(labels))
        held, kept = (rows.numpy() for rows in stratified_split(labels, held_count, seed, spare=True))
        given = X if hasattr(X, "iloc") else frame.to_numpy()
        rows = _safe_indexing(given, kept)
        fit = Fit(
            targets=(numbers if trees.takes_class_numbers else classes[numbers])[kept],
            weights=None if weights is None else weights[kept],
            parameters=fit_params,
        )
        fit.plainly(pilot, rows)

        table = PreparedTable(pilot, rows, None, warn)
        table.classes = list(decision.classes)
        table.under(threat, self.eps, self.categorical or ())
        attacked = table.rules.threat.attacked_among(decision.classes)
        hardened = Hardened(trees.served, {})
        if self.method != "standard":
            classifier = FrameClassifier(table.foreign, table.writer.of, table.writer)
            classifier.decision = decision
            row_threat = RowThreat(rules=table.rules, attacked=attacked, eps=self.eps, norm=self.norm)
            batch = Batch(table.writer.cells, labels[kept])
            with seeded(torch.device("cpu"), seed, "hardening"):
                hardened = Hardening(classifier, row_threat, batch, fit, np.random.default_rng(seed)).run(self.method)

        self.estimator_ = _with_last(pilot, hardened.model)
        self.directions_ = hardened.directions
        self.classes_ = classes
        self.n_features_in_ = frame.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if has_names(X):
            self.feature_names_in_ = np.array(frame.columns, dtype=object)
        self._schema = table.rules.schema
        self._threat = table.rules.threat
        self._budget_eps = self.eps
        self._columns: NativeColumns | None = None  # For a run's trees, which take the table as the run read it.
        self._positive = positive_class(attacked, numbers)
        self.threshold_ = self.threshold
        if self.false_positive_rate is not None:
            negatives = self.predict_proba(_safe_indexing(given, held))[numbers[held] != self._positive]
            by_rate = decision.about(self._positive).at_rate(self.false_positive_rate, negatives)
            self.threshold_ = by_rate.positive_threshold
        return self

    def as_run(self, schema: Schema, classes: np.ndarray, decision: Decision, budget_eps: float) -> Self:
        """In place of `fit`, where `estimator` is a run's fitted trees, and `threat` that run's."""
        self.estimator_ = self.estimator
        self.classes_ = classes
        self.threshold_ = decision.stated_threshold
        self._positive = decision.positive
        self._schema = schema
        self._threat = as_threat(self.threat)
        self._budget_eps = budget_eps
        self._columns = NativeColumns(schema)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Class probabilities, [rows, classes], in the order of `classes_`."""
        check_is_fitted(self)
        if self._columns is None:
            if isinstance(X, np.ndarray):  # Some libraries would take too few columns, or end in a stack trace of C++.
                validate_data(self, X, reset=False, dtype=None, ensure_all_finite=False)
            return self.estimator_.predict_proba(X)
        frame = self._columns.transform(X)
        return ForeignModel(self.estimator_, frame)(frame)

    def predict(self, X: Any) -> np.ndarray:
        probabilities = self.predict_proba(X)
        return self.classes_[self.decision_.labels(probabilities)]

    @property
    def decision_(self) -> Decision:
        """How `predict` turns probabilities into a class."""
        check_is_fitted(self)
        threshold = self.threshold_ if self.threshold is None else self.threshold
        return Decision(names_of(self.classes_), self._positive).at(threshold)

    def table_model(self) -> TableModel:
        """What an evaluation needs to know about it."""
        check_is_fitted(self)
        trees = model_of(self.estimator_)
        return Fitted(self, trees if self._columns is None else Staged([self._columns], trees, self._columns.schema))

    def evaluate(self, X: Any, y: Any, *, eps: float | None = None, cheapest: bool = False) -> Evaluation:
        """Exact figures under the threat model of training. `evaluate_table` takes any other."""
        check_is_fitted(self)
        table = PreparedTable(self, X, None, warn)
        table.under_fitted(self._schema, self._threat, self._budget_eps)
        labels = label_numbers(y, table.classes, table.frame)
        subject = table.subject(labels, self._budget_eps if eps is None else eps, self.norm, None)
        return evaluate_rows(subject, table.writer, labels, "auto", cheapest=cheapest)

    def robust_score(self, X: Any, y: Any, *, eps: float | None = None) -> float:
        """The accuracy under attack."""
        return self.evaluate(X, y, eps=eps).robust_accuracy


def _trees_of(estimator: BaseEstimator) -> TreeModel:
    """The last step. Anything but a pipeline around it, such as a search or a threshold, would be lost in hardening."""
    if isinstance(estimator, Pipeline):
        samplers = [name for name, step in estimator.steps if hasattr(step, "fit_resample")]
        require(
            not samplers,
            f"HardenedTrees does not resample. Take {', '.join(samplers)} out of the pipeline, and resample the rows "
            "first, or give sample_weight.",
        )
        return _trees_of(estimator.steps[-1][1])
    trees = model_of(estimator)
    if not isinstance(trees, TreeModel):
        raise UsageError(
            f"HardenedTrees takes XGBoost, LightGBM, CatBoost or scikit-learn's trees, not {type(estimator).__name__}."
        )
    return trees


def _unfitted(estimator: BaseEstimator) -> BaseEstimator:
    """`clone`, but the trees are copied as their library needs."""
    if not isinstance(estimator, Pipeline):
        return _trees_of(estimator).unfitted()
    *steps, (name, last) = estimator.steps
    pipeline = clone(copy.copy(estimator).set_params(steps=[*steps, (name, "passthrough")]))
    pipeline.steps[-1] = (name, _unfitted(last))
    return pipeline


def _with_last(model: BaseEstimator, last: BaseEstimator) -> BaseEstimator:
    if not isinstance(model, Pipeline):
        return last
    name, old = model.steps[-1]
    model.steps[-1] = (name, _with_last(old, last))
    return model
