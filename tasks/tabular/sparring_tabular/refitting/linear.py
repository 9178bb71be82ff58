"""The learner of scikit-learn's linear models, and so of scorecards."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax
from sklearn import linear_model, svm
from sklearn.base import clone

from sparring_tabular.models.base import TableModel
from sparring_tabular.models.ensemble import ModelInputs
from sparring_tabular.refitting.inputs import without
from sparring_tabular.refitting.learner import Learner, weighted

LINEAR = (
    linear_model.LogisticRegression,
    linear_model.LogisticRegressionCV,
    linear_model.SGDClassifier,
    linear_model.RidgeClassifier,
    svm.LinearSVC,
)


@dataclass(frozen=True)
class LinearLearner(Learner):
    """`template` is the estimator itself. A monotone constraint is one on the sign of a coefficient."""

    def constraints(self, inputs: ModelInputs) -> np.ndarray:
        return np.zeros(inputs.shape[1], int)

    def fit(
        self, inputs: ModelInputs, targets: np.ndarray, weights: np.ndarray | None, constraints: np.ndarray | None
    ) -> Any:
        """A coefficient that turns round would reward the very move that it was trained against, so it becomes 0."""
        unused = np.zeros(inputs.shape[1], bool)
        while True:
            fitted = clone(self.template).fit(without(inputs, np.flatnonzero(unused)), targets, **weighted(weights))
            if constraints is None:
                return fitted
            turned = (fitted.coef_.ravel() * constraints < 0) & ~unused
            if not turned.any():
                return fitted
            unused |= turned

    def scorer(self, fitted: Any) -> Any:
        return _Margins(fitted)


class _Margins(TableModel):
    """Not every linear model has probabilities of its own."""

    @property
    def gives_probabilities(self) -> bool:
        return True

    def probabilities(self, inputs: ModelInputs) -> Any:
        margins = self.served.decision_function(inputs)
        return expit(margins) if margins.ndim == 1 else softmax(margins, axis=1)
