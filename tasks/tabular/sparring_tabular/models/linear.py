"""scikit-learn's linear classifiers, whose score is a sum of one term for each feature."""

import numpy as np
from scipy import sparse
from sklearn.linear_model._base import LinearClassifierMixin

from sparring_tabular.models.base import ReadableModel
from sparring_tabular.models.ensemble import Ensemble
from sparring_tabular.models.features import by_value


class LinearModel(ReadableModel):
    """Logistic regression and its kin. One that gives no probabilities, as `LinearSVC`, comes behind a calibration."""

    packages = ("sklearn",)

    @classmethod
    def takes(cls, served: object) -> bool:
        return isinstance(served, LinearClassifierMixin)

    @property
    def single_precision_sums(self) -> bool:
        return bool(self.served.coef_.dtype == np.float32)

    def read(self, is_sparse: bool) -> Ensemble:
        weights = self.served.coef_
        slopes = np.atleast_2d(weights.toarray() if sparse.issparse(weights) else weights).T.astype(float)
        return Ensemble([], by_value, self.served.decision_function, np.full(len(slopes), np.nan), slopes=slopes)
