"""`TextGuard`: a guard around any text model, with scikit-learn's interface."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from sparring.core.decision import Decision
from sparring.core.errors import UsageError, require
from sparring.core.settings import check_decision
from sparring_nlp.edits.allowed import attacked_number
from sparring_nlp.guard.classifier import Guarded, GuardedClassifier, classifier_of
from sparring_nlp.guard.folding import in_plain_characters
from sparring_nlp.guard.known_words import known_words
from sparring_nlp.guard.practice import Practice, Style
from sparring_nlp.guard.refitting import Refitting
from sparring_nlp.guard.screen import MAX_CHARACTERS, USUAL_WINDOW, Screen, checked_texts
from sparring_nlp.guard.vocabulary import Vocabulary
from sparring_nlp.models.classifiers import TextClassifier
from sparring_nlp.models.pipelines import UsersModel
from sparring_nlp.threat import TextThreat

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

AUTO = "auto"
HARMLESS_NAME = re.compile(
    r"(?i)(label_)?0(\.0)?|-1|false|no|ham|safe|benign|ok|okay|clean|harmless|legit|legitimate|normal|genuine|neutral"
    r"|(no|not|non)[-_ ].*|(not|non)(spam|toxic|hate)"
)


@dataclass(frozen=True)
class _Assembled:
    """What a guard's parameters come to. `made_from` tells whether they have changed since."""

    made_from: tuple[object, ...]
    guarded: Guarded


class TextGuard(ClassifierMixin, BaseEstimator):
    """Undoes a text's disguises, reveals what is hidden in it, and gives it the score of its worst window.

    Around a trained model it works as it is, with the words that the model's tokenizer or vectoriser knows. `fit`
    learns the words from texts, and fits a clone of a scikit-learn model on what the guard will show it.

    >>> guard = TextGuard(spam_filter, attacked_class="spam")
    >>> guard.predict(["c l a i m   y o u r   ᴘʀɪᴢᴇ"])

    Args:
        model: a scikit-learn pipeline, a transformers classifier, or a function from a list of strings to scores.
        tokenizer: a transformers model's.
        attacked_class: the one to catch, by name or number. Of two, "auto" takes the other than 0, ham, safe or the
            like. With None there are no windows: the model gets the whole folded text, in parts if it must.
        window: in words. One that is too long for the model's tokenizer is cut further.
        threshold: with two classes, the attacked one's probability above which it is given. None keeps the model's.
        max_characters: a longer text is flagged unread; or with no attacked class, refused.
    """

    def __init__(
        self,
        model: UsersModel,
        tokenizer: "PreTrainedTokenizerBase | None" = None,
        *,
        attacked_class: object = AUTO,
        window: int = USUAL_WINDOW,
        threshold: float | None = None,
        max_characters: int = MAX_CHARACTERS,
    ) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.attacked_class = attacked_class
        self.window = window
        self.threshold = threshold
        self.max_characters = max_characters

    def fit(self, texts: Iterable[str], labels: Sequence[object] | None = None) -> Self:
        """Without labels, or for a model that is not scikit-learn's, it only learns the texts' words."""
        given = checked_texts(texts)
        self._forget()
        if labels is None or not isinstance(self.model, BaseEstimator):
            screen = self._guarded.screen
            assert screen is not None
            learned = Vocabulary.of_texts(map(in_plain_characters, given)).costs
            return self.holding(self.model, replace(screen, words=screen.words | learned))
        classes, numbers = np.unique(np.asarray(labels), return_inverse=True)
        require(len(numbers) == len(given), f"There are {len(given)} texts, and {len(numbers)} labels.")
        flagged = self._flagged([str(name) for name in classes])
        threat = TextThreat(2, evasions=() if flagged is None else "all", attacked_class=flagged)
        base = Screen(flagged=flagged, max_characters=self.max_characters)
        practice = Practice(given, numbers.tolist(), base, threat)
        style = Style(self.window)
        fitted = Refitting(self.model, practice, given, classes[numbers].tolist()).fitted(style)
        return self.holding(fitted, practice.screen(style))

    def holding(self, model: UsersModel, screen: Screen | None, decision: Decision | None = None) -> Self:
        """As it is after fitting. A run's guard comes with its decision, which names the classes."""
        self.model_ = model
        self.screen_ = screen
        self.own_decision_ = decision
        return self

    def predict_proba(self, texts: Iterable[str]) -> np.ndarray:
        """A row for each text, and a column for each of `classes_`."""
        return self._guarded.answers(checked_texts(texts))

    def predict(self, texts: Iterable[str]) -> np.ndarray:
        return self.classes_[self._guarded.labels(checked_texts(texts), self.decision_)]

    def pieces(self, text: str) -> list[str]:
        """The folded windows that the model is given of a text."""
        return self._guarded.pieces(text)

    def classifier(self) -> GuardedClassifier:
        """As Sparring's evaluator takes it."""
        guarded = self._guarded
        return GuardedClassifier(lambda: guarded, self.decision_.named([str(name) for name in self.classes_]))

    @property
    def classes_(self) -> np.ndarray:
        """Those of a scikit-learn model; or a transformers model's names; or for a function, numbers."""
        model: UsersModel = getattr(self, "model_", self.model)
        if hasattr(model, "classes_") and self._guarded.inner.label is None:
            return np.asarray(model.classes_)
        if isinstance(model, BaseEstimator) and not hasattr(model, "classes_"):
            raise AttributeError("The guard's model is not fitted yet, so it has no classes_.")
        names = list(self.decision_.classes)
        return np.arange(len(names)) if names == [str(number) for number in range(len(names))] else np.array(names)

    @property
    def decision_(self) -> Decision:
        guarded = self._guarded
        decision = getattr(self, "own_decision_", None) or guarded.inner.decision
        if guarded.screen is not None:
            decision = replace(decision, by_predict=False).about(guarded.screen.flagged)
        check_decision(self.threshold, None)
        return decision.at(self.threshold)

    @property
    def _guarded(self) -> Guarded:
        model = getattr(self, "model_", self.model)
        screen = getattr(self, "screen_", None)
        made_from = (id(model), id(screen), id(self.tokenizer), self.attacked_class, self.window, self.max_characters)
        assembled = getattr(self, "_assembled", None)
        if assembled is None or assembled.made_from != made_from:
            inner = classifier_of(model, self.tokenizer, None if self._is_auto else self.attacked_class)
            assembled = _Assembled(made_from, Guarded(inner, self._screen_for(inner)))
            self._assembled = assembled
        return assembled.guarded

    def _screen_for(self, inner: TextClassifier) -> Screen | None:
        if hasattr(self, "screen_"):
            return self.screen_ and replace(self.screen_, window=self.window, max_characters=self.max_characters)
        flagged = 1 if inner.label else self._flagged(inner.decision.classes)
        return Screen(flagged=flagged, window=self.window, max_characters=self.max_characters, words=known_words(inner))

    @property
    def _is_auto(self) -> bool:
        return isinstance(self.attacked_class, str) and self.attacked_class == AUTO

    def _flagged(self, classes: Sequence[str]) -> int | None:
        if not self._is_auto:
            return attacked_number(self.attacked_class, classes)
        others = [number for number, name in enumerate(classes) if not HARMLESS_NAME.fullmatch(name)]
        if len(classes) != 2 or len(others) != 1:
            raise UsageError(
                f"Say which class the guard is to catch: attacked_class is one of {', '.join(classes[:10])}; or None."
            )
        return others[0]

    def _forget(self) -> None:
        for name in ("model_", "screen_", "own_decision_", "_assembled"):
            self.__dict__.pop(name, None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: part for name, part in super().__getstate__().items() if name != "_assembled"}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        return tags
