"""Models as a guard's `Reader`, with no need of torch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sparring_nlp.guard.windows import Fits

Estimator = Any
"""A fitted scikit-learn classifier of strings."""

SPECIAL_TOKENS = 8  # More than any tokenizer adds to one text.


def estimator_probabilities(estimator: Estimator, texts: Sequence[str]) -> np.ndarray:
    """A classifier that has only margins, as a linear SVM does, gets their softmax."""
    if hasattr(estimator, "predict_proba"):
        return np.asarray(estimator.predict_proba(list(texts)), float)
    margins = np.asarray(estimator.decision_function(list(texts)), float)
    return softmax(margins if margins.ndim == 2 else np.column_stack([np.zeros(len(margins)), margins]))


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits.astype(float) - logits.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def within_tokens(count: Callable[[str], int], most: int) -> Fits:
    """For a tokenizer that gives so many tokens for a text. None gives more than one for an ASCII character."""
    return lambda text: (text.isascii() and len(text) + SPECIAL_TOKENS <= most) or count(text) <= most
