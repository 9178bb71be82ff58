"""Training on real edits: each example gives way to the worst of a few random versions of itself."""

import random
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from sparring.adversary import Domain
from sparring.core.batches import Batch
from sparring.core.errors import UsageError
from sparring_nlp.data.texts import Example, Texts, columns_of
from sparring_nlp.data.tokens import Tokenised
from sparring_nlp.edits.allowed import AllowedEdits
from sparring_nlp.edits.attacks import seeded_draw
from sparring_nlp.edits.neighbours import Neighbours
from sparring_nlp.models.adapter import TokenAdapter, tokens_of
from sparring_nlp.models.anatomy import pad_id_of

EDITS_PER_BUDGET = 2  # Training edits more words than the attacker may, since most random edits are harmless.

Versions = Callable[[random.Random], Example]
"""Draws random versions of one example."""


def randomly_edited(around: Neighbours, draw: random.Random) -> Example:
    return around.as_read(around.random_edits(draw, EDITS_PER_BUDGET * around.edits))


class EditAdapter(TokenAdapter):
    """A batch holds its strings under "text". δ is the tokens that stand in for them, [examples, names, positions].

    Args:
        candidates: random versions of each example to choose from. With one, training is on random edits.
    """

    def __init__(
        self, model: nn.Module, allowed: AllowedEdits, candidates: int, wrapper: nn.Module | None = None
    ) -> None:
        super().__init__(model, wrapper)
        assert allowed.window is not None
        self.window = allowed.window
        self.allowed = allowed
        self.candidates = candidates
        self.names = [*self.window.tokens([[""]], 0), "attention_mask"]

    def domain(self, batch: Batch) -> Domain:
        raise UsageError("This method moves embeddings, and cannot train on edits. Use at, a3t, trades or mart.")

    def forward(self, batch: Batch, delta: Tensor | None = None) -> Tensor:
        return self.logits(tokens_of(batch) if delta is None else self._unpacked(delta))

    def random_versions(self, batch: Batch) -> list[Versions | None]:
        """None for an example that cannot change."""
        arounds = (self.allowed.within_window(batch, row) for row in range(len(batch)))
        return [partial(randomly_edited, around) if around.sites else None for around in arounds]

    def worst_candidate(
        self, batch: Batch, loss: Callable[[Tensor], Tensor], forward: Callable[[Batch, Tensor], Tensor]
    ) -> Tensor:
        draw = seeded_draw()
        device = batch.labels.device
        sources = self.random_versions(batch)
        versions = [
            example if source is None else source(draw)
            for _ in range(self.candidates)
            for source, example in zip(sources, batch.inputs["text"], strict=True)
        ]
        packed = self._packed(versions).to(device)
        # Examples of a class that is not attacked have one version, which needs no scoring.
        is_editable = [source is not None for source in sources]
        if self.candidates == 1 or not any(is_editable):
            return packed[: len(batch)]
        editable = torch.tensor(is_editable * self.candidates, device=device)
        with torch.no_grad():
            found = forward(batch, packed[editable])
            logits = found.new_zeros(len(versions), found.shape[1]).index_put_((editable,), found)
            worst = torch.stack([loss(part) for part in logits.split(len(batch))]).argmax(0)
        return packed[worst * len(batch) + torch.arange(len(batch), device=device)]

    def _packed(self, versions: list[Example]) -> Tensor:
        examples = Tokenised(Texts.unlabelled(columns_of(versions)), self.window, pad_id_of(self.model))
        tokens = examples.inputs(torch.arange(len(versions)))
        return torch.stack([tokens[name] for name in self.names], dim=1)

    def _unpacked(self, packed: Tensor) -> dict[str, Tensor]:
        """Without the padding that all rows share. The attention mask comes last."""
        longest = int(packed[:, -1].sum(1).max())
        return dict(zip(self.names, packed[:, :, :longest].unbind(1), strict=True))
