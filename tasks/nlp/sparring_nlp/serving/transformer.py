"""A text classifier: a transformer under ONNX Runtime, behind any guard and at its threshold.

>>> from serve import Model
>>> Model().predict(["claim your prize"])
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from sparring_nlp.guard.screen import Reader
from sparring_nlp.serving.guarded import ServedFilter
from sparring_nlp.serving.onnx_transformer import Example, OnnxTransformer

HERE = Path(__file__).resolve().parent


class Model(ServedFilter):
    """`predict` and `predict_proba` take a list of strings; or for a model of pairs, a list of pairs."""

    def __init__(self) -> None:
        super().__init__(HERE)
        self.network = OnnxTransformer(HERE, len(self.classes), **self.details["network"])
        self.reader = Reader(self.network.probabilities, len(self.classes), self.network.fits)

    def predict_proba(self, raw: Iterable[Example]) -> np.ndarray:
        if self.details["takes_pairs"]:
            return self.network.probabilities_of_pairs(raw)
        return super().predict_proba(raw)  # type: ignore[arg-type]
