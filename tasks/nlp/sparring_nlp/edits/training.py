"""Training on real edits: each example gives way to the worst of a few random versions of itself."""

import random
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from sparring.adversary import Domain
from sparring.core.batches import Batch
from sparring.core.errors import UsageError, require
from sparring.methods import A3T, AT, MART, TRADES, Method, Standard
from sparring.methods.names import METHODS, name_of
from sparring_nlp.data.tokens import Tokenised, encoded, pad_id_of
from sparring_nlp.edits.neighbours import fields_of
from sparring_nlp.edits.threat import EditThreat
from sparring_nlp.embeddings.adapter import EmbeddingAdapter

APPLICABLE = (Standard, AT, A3T, TRADES, MART)
EDITS_PER_BUDGET = 2  # Training edits more words than the attacker may, since most random edits are harmless.


def check_method(method: Method) -> None:
    """The others move an input by gradients, or adapt a radius. A method of the user's own may try."""
    kind = next((kind for kind in type(method).__mro__ if kind in METHODS.values()), AT)
    require(
        kind in APPLICABLE,
        f"The method {name_of(method)} works on embeddings, and cannot train on edits. Choose from: standard, at, a3t, "
        "trades, mart; or drop the edits.",
    )


class EditAdapter(EmbeddingAdapter):
    """A batch holds its strings under "text". δ is the tokens that stand in for them, [examples, names, positions].

    Args:
        candidates: random versions of each example to choose from. With one, training is on random edits.
    """

    def __init__(
        self,
        model: nn.Module,
        tokenizer: Any,
        threat: EditThreat,
        max_length: int,
        candidates: int,
        wrapper: nn.Module | None = None,
    ) -> None:
        super().__init__(model, wrapper)
        self.tokenizer, self.threat, self.max_length, self.candidates = tokenizer, threat, max_length, candidates
        self.names = [*encoded(tokenizer, [[""]], max_length, 0), "attention_mask"]

    def domain(self, batch: Batch) -> Domain:
        raise UsageError("This method moves embeddings, and cannot train on edits. Use at, a3t, trades or mart.")

    def forward(self, batch: Batch, delta: Tensor | None = None) -> Tensor:
        if delta is None:
            tokens = {name: part for name, part in batch.inputs.items() if name != "text"}
        else:
            tokens = dict(zip(self.names, _trimmed(delta).unbind(1), strict=True))
        return super().forward(Batch(tokens, batch.labels.new_zeros(len(tokens["input_ids"]))))

    def worst_candidate(
        self, batch: Batch, loss: Callable[[Tensor], Tensor], forward: Callable[[Batch, Tensor], Tensor]
    ) -> Tensor:
        draw, count, device = random.Random(int(torch.randint(2**62, ()))), self.candidates, batch.labels.device
        arounds = [self.threat.neighbours(batch, row) for row in range(len(batch))]
        texts = [
            fields_of(around.applied(around.random_edits(draw, EDITS_PER_BUDGET * around.edits)))
            for _ in range(count)
            for around in arounds
        ]
        rows = torch.arange(len(texts))
        examples = Tokenised(self.tokenizer, [*zip(*texts, strict=True)], rows, self.max_length, pad_id_of(self.model))
        tokens = examples.inputs(rows)
        packed = torch.stack([tokens[name] for name in self.names], dim=1).to(device)
        if count == 1:
            return packed
        # Examples of a class that is not attacked have one version, which needs no scoring.
        editable = torch.tensor([bool(around.edits and around.sites) for around in arounds], device=device).repeat(
            count
        )
        if not editable.any():
            return packed[: len(batch)]
        with torch.no_grad():
            found = forward(batch, packed[editable])
            logits = found.new_zeros(len(texts), found.shape[1]).index_put_((editable,), found)
            worst = torch.stack([loss(part) for part in logits.split(len(batch))]).argmax(0)
        return packed[worst * len(batch) + torch.arange(len(batch), device=device)]


def _trimmed(packed: Tensor) -> Tensor:
    """Without the padding that all rows share. The attention mask comes last."""
    return packed[:, :, : int(packed[:, -1].sum(1).max())]
