"""A text filter: a scikit-learn pipeline, behind its guard and at its threshold.

>>> from serve import Model
>>> Model().predict(["claim your prize"])
"""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import skops.io

from sparring_nlp.guard.readers import estimator_probabilities
from sparring_nlp.guard.screen import Reader, checked_texts
from sparring_nlp.serving.guarded import ServedFilter

HERE = Path(__file__).resolve().parent


class Model(ServedFilter):
    """`predict` and `predict_proba` take a list of strings."""

    def __init__(self) -> None:
        super().__init__(HERE)
        self.pipeline = skops.io.load(HERE / "pipeline.skops", trusted=self.details["trusted"])
        self.reader = Reader(partial(estimator_probabilities, self.pipeline), len(self.classes))

    def predict(self, raw: Iterable[str]) -> list[str]:
        if not self.decision.by_predict:
            return super().predict(raw)
        names = dict(zip(self.pipeline.classes_, self.classes, strict=True))
        return [names[label] for label in self.pipeline.predict(checked_texts(raw))]
