"""A clone of a scikit-learn model, fitted on what a guard will show it."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from sklearn.base import clone

from sparring_nlp.guard.practice import Practice, Style
from sparring_nlp.guard.readers import Estimator

VERSIONS = 2  # Noisy ones, of each text,
MOST_VERSIONS = 30_000  # and of all together.


@dataclass(frozen=True)
class Refitting:
    """The `labels` of the texts are the model's own."""

    estimator: Estimator
    practice: Practice
    texts: Sequence[str]
    labels: Sequence[object]
    seed: int = 0

    def fitted(self, style: Style) -> Estimator:
        pieces = [self.practice.piece(text, style) for text in self.texts]
        labels = list(self.labels)
        for row, version in self._versions:
            pieces.append(self.practice.piece(self.texts[row], style, version=version))
            labels.append(self.labels[row])
        return clone(self.estimator).fit(pieces, labels)

    @cached_property
    def _versions(self) -> list[tuple[int, str]]:
        draw = random.Random(self.seed)
        rows = list(range(len(self.texts))) * VERSIONS
        chosen = draw.sample(rows, min(MOST_VERSIONS, len(rows)))
        return [(row, self.practice.noisy(self.texts[row], draw)) for row in chosen]
