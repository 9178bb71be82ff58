"""A scikit-learn pipeline, or a function from strings to scores, as a classifier."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparring.adversary.outputs import ROUNDED
from sparring.core.batches import Batch, Strings
from sparring.core.errors import UsageError, require
from sparring.core.model_errors import model_failed
from sparring.evaluation.classifier import ProbabilityClassifier, checked_probabilities
from sparring.evaluation.multi_label import OneLabel
from sparring.evaluation.own_decision import own_decision, predicted_classes
from sparring_nlp.data.texts import Example, Texts
from sparring_nlp.models.classifiers import NAME_ONE_LABEL, TextClassifier

UsersModel = Any
"""Anything with `predict_proba` or `decision_function`, or that can be called."""
Scorer = Callable[[list[Example]], object]

SAMPLE = 32
STOPPED_ADDING_UP = (
    "The model's scores added up to 1 on the first texts, but not on a later one. If each is one label's own "
    "probability, give evaluate_text a function that returns only that of the label to measure."
)


def scoring_classifier(model: UsersModel, texts: Texts, attacked: object = None) -> TextClassifier:
    """Its answers to the first texts show what its scores are, and how it decides.

    Args:
        attacked: the label to measure, by number, if the model is a multi-label one.
    """
    require(
        callable(_scorer_of(model)) and not hasattr(getattr(model, "config", None), "id2label"),
        f"With no tokenizer, the model is a scikit-learn pipeline, or a function from a list of strings to scores; "
        f"not a {type(model).__name__}.",
    )
    sample = texts.first(SAMPLE)
    label = None
    if count := _count_of_labels(model, sample):
        label = OneLabel.named(attacked, [str(number) for number in range(count)], "The model", NAME_ONE_LABEL)
        model = _OneOutput(model, label.output) if hasattr(model, "predict") else _one_score(model, label.output)
    classifier = _by_its_scores(model, sample)
    count = classifier.scores(Batch({"text": Strings(sample[:2])}, torch.zeros(len(sample[:2])))).shape[1]
    classes = label.classes if label else [str(name) for name in getattr(model, "classes_", range(count))]
    require(len(classes) == count, f"The model gives {count} scores for the classes {classes}.")
    classifier.label = label
    classifier.decision = own_decision(model, classes, sample)
    return classifier


def _scorer_of(model: UsersModel) -> Scorer:
    if hasattr(model, "predict_proba"):
        return model.predict_proba
    return model.decision_function if hasattr(model, "decision_function") else model


def _answer(function: Scorer, texts: Sequence[Example], dtype: type | None = float) -> np.ndarray:
    try:
        answer = function(list(texts))
        return np.asarray(answer.detach().cpu().double() if isinstance(answer, Tensor) else answer, dtype)
    except UsageError:
        raise
    except Exception as error:  # It is the user's code.
        advice = "It must be fitted, take a list of strings, and give an array with a score for each class."
        raise model_failed(error, "these texts", advice) from error


class _Scored(TextClassifier):
    def __init__(self, model: UsersModel) -> None:
        self.model = model
        self.scorer = _scorer_of(model)

    def predicted(self, batch: Batch) -> np.ndarray:
        return predicted_classes(self.model, list(batch.inputs["text"]), self.decision.classes)


class _ByProbabilities(_Scored, ProbabilityClassifier):
    def probabilities(self, batch: Batch) -> np.ndarray:
        answer = _answer(self.scorer, batch.inputs["text"])
        chances = checked_probabilities(answer, len(batch), len(self.decision.classes) or None)
        require(hasattr(self.model, "predict") or _add_up(chances), STOPPED_ADDING_UP)
        return chances


class _ByLogits(_Scored):
    def scores(self, batch: Batch) -> Tensor:
        values = _answer(self.scorer, batch.inputs["text"])
        require(
            values.ndim in (1, 2) and len(values) == len(batch),
            f"The model gave an array of shape {values.shape} for {len(batch)} texts. It must give a row for each.",
        )
        if values.size == len(batch):
            values = np.column_stack([np.zeros(len(batch)), values])
        relative = values - np.nanmax(values, axis=1, keepdims=True)
        return torch.from_numpy(relative).to(batch.labels.device, torch.float32)


def _by_its_scores(model: UsersModel, sample: list[Example]) -> _Scored:
    if _scorer_of(model) is not model:
        return _ByProbabilities(model) if hasattr(model, "predict_proba") else _ByLogits(model)
    return _ByProbabilities(model) if are_probabilities(np.atleast_1d(_answer(model, sample))) else _ByLogits(model)


def are_probabilities(scores: np.ndarray) -> bool:
    """Of one score for each text, or of a row of them."""
    return _within_unit(scores) and (scores.size == len(scores) or _add_up(scores))


def _within_unit(values: np.ndarray) -> bool:
    return bool(((values >= 0) & (values <= 1)).all())


def _add_up(values: np.ndarray) -> bool:
    return not (np.abs(values.sum(-1) - 1) > ROUNDED).any()


def _count_of_sigmoids(scorer: Scorer, sample: list[Example]) -> int:
    """Of scores that stay within [0, 1] and do not add up to 1; or else 0.

    Garbled texts are tried too: on its own kind of text, a confident model gives one label 1 and the others 0.
    """
    values = _answer(scorer, sample)
    if values.ndim != 2 or values.shape[1] == 1 or not _within_unit(values):
        return 0
    garbled = [each[::-1] if isinstance(each, str) else tuple(text[::-1] for text in each) for each in sample]
    values = np.concatenate([values, _answer(scorer, garbled)])
    return values.shape[1] if _within_unit(values) and not _add_up(values) else 0


def _one_score(model: UsersModel, output: int) -> Scorer:
    return lambda texts: _answer(_scorer_of(model), texts)[:, output]


def _count_of_labels(model: UsersModel, sample: list[Example]) -> int:
    """Of a multi-label model, or else 0. Its `predict` gives 0 or 1 for each label; with none, its scores tell."""
    if not hasattr(model, "predict"):
        return _count_of_sigmoids(_scorer_of(model), sample)
    if _scorer_of(model) is model:
        return 0
    flags = _answer(model.predict, sample, None)
    is_multi_label = flags.ndim == 2 and flags.shape[1] > 1 and set(flags.ravel().tolist()) <= {0, 1}
    return flags.shape[1] if is_multi_label else 0


class _OneOutput:
    """One label of a multi-label scikit-learn model, with the methods of a binary one."""

    classes_ = (0, 1)

    def __init__(self, model: UsersModel, output: int) -> None:
        self.model = model
        self.output = output
        if hasattr(model, "predict_proba"):
            self.predict_proba = self._probabilities
        else:
            self.decision_function = self._margins

    def predict(self, texts: list[Example]) -> np.ndarray:
        return np.asarray(self.model.predict(texts))[:, self.output]

    def _margins(self, texts: list[Example]) -> np.ndarray:
        return np.asarray(self.model.decision_function(texts))[:, self.output]

    def _probabilities(self, texts: list[Example]) -> np.ndarray:
        answer = self.model.predict_proba(texts)
        if isinstance(answer, list):  # Forests and MultiOutputClassifier give a pair of columns for each label.
            return answer[self.output]
        return np.column_stack([1 - answer[:, self.output], answer[:, self.output]])
