"""What `sparring.load` gives for a run of `sparring harden tabular`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparring.core.decision import Decision
from sparring_tabular.models.base import TableModel
from sparring_tabular.models.libraries import model_of
from sparring_tabular.models.own import Fitted
from sparring_tabular.serving.columns import Columns, both_classes


class HardenedModel:
    """A hardened model with its run's threshold. It takes a frame with the table's own columns.

    Attributes:
        estimator_: the model itself, of the kind that was hardened. It serves without Sparring, and does not know the
            threshold.
        classes_: the labels that `predict` gives, in the order of `predict_proba`.
        threshold_: the positive class's probability at which the answer changes, or None for the likeliest class.
    """

    def __init__(self, estimator: Any, columns: Columns, classes: Sequence[Any], decision: Decision) -> None:
        self.estimator_ = estimator
        self.classes_ = np.asarray(classes)
        self.decision_ = decision
        self._columns = columns

    @property
    def threshold_(self) -> float | None:
        return self.decision_.stated_threshold

    def predict_proba(self, X: Any) -> np.ndarray:
        return both_classes(model_of(self.estimator_).probabilities(self._columns.of(X)))

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.decision_.labels(self.predict_proba(X))]

    def table_model(self) -> TableModel:
        """What an evaluation needs to know about it."""
        return Fitted(self, model_of(self.estimator_))
