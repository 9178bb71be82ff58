"""Fine-tuning a transformer behind a guard."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from torch import Tensor

from sparring.core.batches import Batch
from sparring_nlp.edits.adapter import EditAdapter, Versions
from sparring_nlp.edits.allowed import AllowedEdits
from sparring_nlp.edits.attacks import seeded_draw
from sparring_nlp.guard.classifier import fits_of
from sparring_nlp.guard.practice import Practice, Style
from sparring_nlp.models.classifiers import TransformerClassifier


class GuardAdapter(EditAdapter):
    """Each text is shown in one of the styles, at random. So one fine-tuning serves them all."""

    def __init__(
        self,
        inner: TransformerClassifier,
        allowed: AllowedEdits,
        candidates: int,
        practice: Practice,
        styles: Sequence[Style],
    ) -> None:
        super().__init__(inner.model, replace(allowed, window=inner.window), candidates)
        self.practice = practice
        self.styles = styles
        self.fits = fits_of(inner)

    def forward(self, batch: Batch, delta: Tensor | None = None) -> Tensor:
        if delta is None and "input_ids" not in batch.inputs:
            draw = seeded_draw()
            pieces = [self.practice.piece(text, draw.choice(self.styles), self.fits) for text in batch.inputs["text"]]
            delta = self._packed(list(pieces)).to(batch.labels.device)
        return super().forward(batch, delta)

    def random_versions(self, batch: Batch) -> list[Versions | None]:
        draw = seeded_draw()
        return [partial(self._noisy_piece, text, draw.choice(self.styles)) for text in batch.inputs["text"]]

    def _noisy_piece(self, text: str, style: Style, draw: random.Random) -> str:
        return self.practice.piece(text, style, self.fits, self.practice.noisy(text, draw))
