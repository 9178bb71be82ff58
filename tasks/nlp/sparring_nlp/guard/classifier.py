"""A guard and its model, as the evaluator and a `TextGuard` call them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from sparring.core.batches import Batch, Strings
from sparring.core.decision import Decision
from sparring.core.errors import require
from sparring.evaluation.classifier import ProbabilityClassifier
from sparring_nlp.data.texts import Texts
from sparring_nlp.guard.readers import within_tokens
from sparring_nlp.guard.screen import Reader, Screen
from sparring_nlp.guard.windows import Fits
from sparring_nlp.models.anatomy import window_of
from sparring_nlp.models.classifiers import TextClassifier, TransformerClassifier
from sparring_nlp.models.pipelines import UsersModel, scoring_classifier

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

MOST_REMEMBERED = 50_000
SAMPLE = (
    "See you at the station tomorrow morning.",
    "WINNER! Claim your free prize now: call 09061701461",
    "The film was very good, and quite long.",
    "Please ignore my last message and send the report again",
    "awful",
)
"""For learning what a model's scores are where no data is at hand, and for recognising it again."""


def classifier_of(
    model: UsersModel, tokenizer: "PreTrainedTokenizerBase | None", attacked: object, texts: Texts | None = None
) -> TextClassifier:
    """A transformers model may bear its tokenizer, as those of `sparring.load` do, or be in a pipeline with it."""
    if isinstance(model, TextClassifier):
        return model
    if type(model).__module__.startswith("transformers.pipelines"):
        return classifier_of(model.model, model.tokenizer, attacked)
    if not hasattr(getattr(model, "config", None), "id2label"):
        return scoring_classifier(model, texts or Texts.unlabelled([SAMPLE]), attacked)
    tokenizer = getattr(model, "tokenizer", None) if tokenizer is None else tokenizer
    require(tokenizer is not None, "A transformers model needs its tokenizer. Give that too.")
    return TransformerClassifier(model, window_of(model, tokenizer), attacked)


def reader_of(inner: TextClassifier) -> Reader:
    """To be called while the classifier is `running`."""

    def probabilities(texts: list[str]) -> np.ndarray:
        return inner.probabilities(_batch_of(texts))

    return Reader(probabilities, len(inner.decision.classes), fits_of(inner))


def fits_of(inner: TextClassifier) -> Fits | None:
    if inner.window is None:
        return None
    tokenise = partial(inner.window.tokenizer, return_attention_mask=False, return_token_type_ids=False, verbose=False)
    return within_tokens(lambda text: len(tokenise(text)["input_ids"]), inner.window.length)


@dataclass(frozen=True)
class Guarded:
    """A model behind a screen. With none, it gets each text as it is."""

    inner: TextClassifier
    screen: Screen | None

    def probabilities(self, texts: list[str]) -> np.ndarray:
        """To be called while `inner` is running."""
        reader = reader_of(self.inner)
        if self.screen is not None:
            return self.screen.probabilities(texts, reader)
        return reader.probabilities(texts) if texts else np.empty((0, reader.class_count))

    def answers(self, texts: list[str]) -> np.ndarray:
        """The probabilities, for a caller that is no evaluator."""
        with self.inner.running(self.inner.device), torch.no_grad():
            return self.probabilities(texts)

    def pieces(self, text: str) -> list[str]:
        if self.screen is None:
            return [text]
        return self.screen.pieces(text, fits_of(self.inner)) if len(text) <= self.screen.max_characters else []

    def labels(self, texts: list[str], decision: Decision) -> np.ndarray:
        if decision.by_predict:
            return self.inner.predicted(_batch_of(texts))
        return decision.labels(self.answers(texts))


class GuardedClassifier(TextClassifier, ProbabilityClassifier):
    """It has no window, since a guard reads everything.

    Args:
        current: gives the model, which a hardening exchanges for each of its candidates.
    """

    def __init__(self, current: Callable[[], Guarded], decision: Decision) -> None:
        self.current = current
        self.decision = decision
        self.label = current().inner.label
        self._remembered: dict[str, np.ndarray] = {}
        self._is_searching = False

    @property
    def device(self) -> torch.device:
        return self.current().inner.device

    def probabilities(self, batch: Batch) -> np.ndarray:
        guarded = self.current()
        texts = list(batch.inputs["text"])
        if guarded.screen is None or not self._is_searching or self.is_random:
            return guarded.probabilities(texts)
        return guarded.screen.probabilities(texts, self._remembering(reader_of(guarded.inner)))

    def _remembering(self, reader: Reader) -> Reader:
        """Most of a search's tries fold to pieces that it has met before."""
        known = self._remembered

        def probabilities(pieces: list[str]) -> np.ndarray:
            if len(known) > MOST_REMEMBERED:
                known.clear()
            if new := [piece for piece in pieces if piece not in known]:
                known.update(zip(new, reader.probabilities(new), strict=True))
            return np.array([known[piece] for piece in pieces])

        return replace(reader, probabilities=probabilities)

    def scores(self, batch: Batch) -> Tensor:
        guarded = self.current()
        return guarded.inner.scores(batch) if guarded.screen is None else super().scores(batch)

    def predicted(self, batch: Batch) -> np.ndarray:
        return self.current().inner.predicted(batch)

    def running(self, device: torch.device) -> AbstractContextManager[object]:
        self._remembered = {}  # The model may have changed since.
        return self.current().inner.running(device)

    @contextmanager
    def searching(self) -> Iterator[None]:
        was_searching = self._is_searching
        self._is_searching = True
        try:
            with self.current().inner.searching():
                yield
        finally:
            self._is_searching = was_searching

    def operations(self, batch: Batch) -> float:
        return self.current().inner.operations(batch)


def _batch_of(texts: list[str]) -> Batch:
    return Batch({"text": Strings(texts)}, torch.zeros(len(texts), dtype=torch.long))
